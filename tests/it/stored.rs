//! What release 0.2 stored keeps opening, with the same figures. Never edit its fixtures.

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
