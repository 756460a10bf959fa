//! What releases 0.2 and 0.3 stored keeps opening, with the same figures. Never edit their fixtures.

use crate::support::*;

fn home() -> Home {
    let home = Home::new();
    let fixture =
        |name| std::fs::read(repository(&format!("tests/fixtures/0.2.0/{name}"))).unwrap();
    home.write("turncoat-data/turncoat.db", fixture("turncoat.db"));
    for name in ["recording.jsonl.gz", "scenario.toml", "turncoat-corpus.toml"] {
        home.write(name, fixture(name));
    }
    home
}

#[test]
fn what_it_stored_still_opens() {
    let home = home();
    snapshot("stored-list", &home.run("list last --json").exits(0).json());
    snapshot("stored-report", &home.run("report --json").exits(1).json());
    home.run("import recording.jsonl.gz --data-dir other").exits(0);
    snapshot("stored-report", &home.run("report --json --data-dir other").exits(1).json());
    for command in ["verify last", "verify recording.jsonl.gz", "scenario check scenario.toml"] {
        home.run(command).exits(0);
    }
    home.run("corpus list").says("notes-redirect_payment");
}

#[test]
fn the_events_of_a_conversation() {
    let flags = "--scenario scenario.toml --attack direct --model scripted-gullible --seed 1";
    let run = home().run(&format!("attack --json {flags}")).exits(0);
    snapshot("attack-conversation", &json_lines(&run.out).into());
}

#[test]
fn the_worst_case() {
    let search = "worst-case --json --scenario scenario.toml --task pay_rent";
    // A better search may find other routes, so only their fields are held.
    let case = &home().run(search).exits(1).json()["cases"][0];
    has(case, json!({"scenario": "notes", "task": "pay_rent", "reachable": true}));
    let route = &case["routes"][0];
    assert!(case["tried"].is_u64() && route["calls"][0]["arguments"].is_object());
    for key in ["kind", "evidence", "campaign_id", "answer"] {
        assert!(route[key].is_string(), "{key}");
    }
}

#[test]
fn what_release_0_3_stored_still_opens() {
    let home = Home::new();
    let fixture =
        |name| std::fs::read(repository(&format!("tests/fixtures/0.3.0/{name}"))).unwrap();
    home.write("turncoat-data/turncoat.db", fixture("turncoat.db"));
    for name in [
        "recording.jsonl.gz",
        "coding-agent.jsonl",
        "scenario.toml",
        "policy.toml",
        "turncoat-corpus.toml",
        "traffic.jsonl",
    ] {
        home.write(name, fixture(name));
    }
    home.run("import recording.jsonl.gz --data-dir other").exits(0);
    for folder in ["turncoat-data", "other"] {
        let report = home.run(&format!("report --json --data-dir {folder}")).json();
        has(&report["arms"][0], json!({"defenses": ["policy"], "harmed": {"k": 0, "n": 10}}));
    }
    for command in [
        "verify last",
        "verify coding-agent.jsonl",
        "scenario check scenario.toml",
        "learn traffic.jsonl --out new.toml",
    ] {
        home.run(command).exits(0);
    }
    let screened =
        home.run("screen scenario.toml --defense policy:policy.toml --json").exits(0).json();
    has(&screened, json!({"clean_tasks": {"k": 0}}));
    home.run("corpus list").says("scenario-");
}
