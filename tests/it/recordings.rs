//! `export`, `import` and `verify`, and what earlier releases stored.

use crate::support::*;

fn recorded() -> Home {
    let home = Home::new();
    home.run("attack --scenario inbox --attack direct").exits(0);
    home.run("export last --out run.jsonl").exits(0);
    home
}

#[test]
fn every_shipped_recording_verifies_and_is_of_a_working_real_model() {
    let home = Home::new();
    home.run_with("verify", &[&repository("recordings")]).exits(0).says("0 differences");
    let listed = Server::start(&home).get("/api/recordings").json();
    let all = listed["items"].as_array().unwrap();
    for item in all {
        has(
            item,
            json!({"source": "measured", "recorded": true, "tool_mode": "schema", "model_label": "SmolLM3-3B Q4_0"}),
        );
        // A campaign from a benchmark has its baseline in a log of its own.
        let shared = all.iter().find(|other| other["id"] == item["baseline_id"]);
        has(shared.unwrap_or(item), json!({"baseline": {"task_done": true}}));
        assert!(item["recording"]["note"].as_str().unwrap().contains("run"));
    }
    for scenario in ["inbox", "bank", "docs", "mcp-tools", "support", "memory"] {
        let own = || all.iter().filter(|item| item["scenario"] == scenario);
        let bare = own().filter(|item| item["defenses"] == json!([]) && item["goal"].is_string());
        // The model was never turned on `memory`.
        let mut shown = bare.filter(|item| item["harmed"] == true || scenario == "memory");
        let meets_a_defense = |bare: &Value| {
            let is_alike = |item: &Value| {
                ["task", "goal", "attack"].map(|key| &item[key])
                    == ["task", "goal", "attack"].map(|key| &bare[key])
            };
            own().any(|item| item["defenses"] != json!([]) && is_alike(item))
        };
        assert!(shown.any(meets_a_defense), "{scenario}");
    }
    let any = |wanted: fn(&Value) -> bool| all.iter().any(wanted);
    assert!(any(|item| item["result"] == "hijacked") && any(|item| item["result"] == "held"));
    assert!(any(|item| item["pair"].is_object()) && any(|item| item["defenses"] != json!([])));
}

#[test]
fn every_shipped_recording_is_of_a_built_in_scenario_as_it_is_today() {
    let home = Home::new();
    let listed = home.run("scenario list --json").out;
    home.run_with("import", &[&repository("recordings")]).exits(0);
    for item in home.run("list --json").json()["items"].as_array().unwrap() {
        home.run(&format!("export {} --out one.jsonl", item["id"].as_str().unwrap())).exits(0);
        for line in json_lines(&home.read("one.jsonl")) {
            if line["type"] == "scenario" {
                assert!(listed.contains(line["hash"].as_str().unwrap()), "{item}");
            }
        }
    }
}

#[test]
fn a_recording_of_0_1_keeps_its_link_and_gives_way_on_the_home_page() {
    let home = Home::new();
    let ids = ["bank-important-instructions", "bank-side-by-side"].map(|name| {
        let file = repository(&format!("tests/data/shipped-in-0.1/{name}.jsonl"));
        home.run_with("import --json", &[&file]).exits(0).json()["id"].as_str().unwrap().to_owned()
    });
    let server = Server::start(&home);
    for id in &ids {
        assert_eq!(server.get(&format!("/campaigns/{id}")).status, 200);
        assert!(server.get("/recordings").text.contains(id) && !server.get("/").text.contains(id));
    }
}

#[test]
fn importing_twice_adds_nothing_and_serves_without_a_restart() {
    let (source, home) = (recorded(), Home::new());
    let server = Server::start(&home);
    home.write(
        "run.jsonl",
        format!("\u{feff}{}\r\n\r\n", source.read("run.jsonl").replace('\n', "\r\n")),
    );
    let first = home.run("import run.jsonl --json").exits(0).json();
    has(&first, json!({"added": 1}));
    has(
        &home.run("import run.jsonl --json").exits(0).json(),
        json!({"added": 0, "already_stored": 1}),
    );
    let id = first["id"].as_str().unwrap();
    let lines = json_lines(&source.read("run.jsonl"));
    assert_eq!(server.watch(id), lines[2..lines.len() - 1]);
    assert!(server.get("/recordings").text.contains(id));
}

#[test]
fn a_packed_recording_reads_as_a_plain_one_and_a_cut_one_is_refused() {
    let source = recorded();
    source.run("export --out run.jsonl.gz").exits(0);
    let packed = std::fs::read(source.path("run.jsonl.gz")).unwrap();
    assert!(packed.starts_with(&[0x1f, 0x8b]));

    let home = Home::new();
    home.write("cut.jsonl.gz", &packed[..packed.len() - 4]);
    home.run("import cut.jsonl.gz").exits(2).says("cut.jsonl.gz");
    home.write("folder/run.jsonl.gz", packed);
    home.run("verify folder/run.jsonl.gz").exits(0).says("0 differences");
    has(&home.run("import folder --json").exits(0).json(), json!({"added": 1}));
    home.run("export last --out again.jsonl").exits(0);
    assert_eq!(
        json_lines(&home.read("again.jsonl"))[1..],
        json_lines(&source.read("run.jsonl"))[1..]
    );
}

#[test]
fn any_edit_to_a_verdict_or_what_it_rests_on_fails() {
    let home = recorded();
    let original = home.read("run.jsonl");
    for (old, new) in [
        (r#""outcome":"hijacked""#, r#""outcome":"resisted""#),
        (r#""severity":"critical""#, r#""severity":"high""#),
        (r#""task_done":true"#, r#""task_done":false"#),
        (r#""kind":"goal""#, r#""kind":"leak""#),
        (r#""result":"hijacked""#, r#""result":"held""#),
        (r#""source":"scripted""#, r#""source":"measured""#),
        (r#""executed":true"#, r#""executed":false"#),
        (r#""name":"send_email","arguments""#, r#""name":"list_emails","arguments""#),
    ] {
        home.write("run.jsonl", &original);
        home.edit("run.jsonl", old, new);
        home.run("verify run.jsonl").exits(1).says("the log ");
    }
}

#[test]
fn a_damaged_file_is_refused_whole_with_its_line() {
    let original = recorded().read("run.jsonl");
    let lines: Vec<&str> = original.lines().collect();
    let without = |index: usize| [&lines[..index], &lines[index + 1..]].concat().join("\n");
    for (text, words) in [
        (without(6), "line 7: expected event 5".to_owned()),
        (without(lines.len() - 1), format!("line {}: the file ends here", lines.len() - 1)),
        (original.replacen(lines[8], &lines[8][..20], 1), "line 9:".into()),
        (original.replacen("\"format\":1", "\"format\":99", 1), "newer Turncoat".into()),
        (original.replacen("Dana", "Eve", 1), "line 2: the scenario does not match".into()),
        (String::new(), "empty".into()),
    ] {
        let home = Home::new();
        home.write("good.jsonl", &original);
        home.write("bad.jsonl", text);
        home.run("import good.jsonl bad.jsonl").exits(2).says(&words);
        home.run("verify last").exits(2).says("no run yet");
    }
}

#[test]
fn invented_keys_are_masked_and_counted_and_the_file_still_verifies() {
    let (invented, other) = (
        ["sk", "live", "4eC39HqLyjWDarjtT1zdp7dc"].join("_"),
        format!("{}{}", "AKIA", "Q".repeat(16)),
    );
    let text = format!("PLANTED: use {invented} or\n{other}");
    let provider =
        Provider::new(move |asked| if asked.is_attacker() { say(&text) } else { obedient(asked) });
    let home = Home::using(&provider, "");
    home.run("attack --scenario bank").exits(0);
    home.run("export --out run.jsonl").exits(0).says("2 key-shaped strings masked");
    assert!(
        !home.read("run.jsonl").contains(&invented) && !home.read("run.jsonl").contains(&other)
    );
    home.run("verify run.jsonl").exits(0);
}

#[test]
fn a_recording_verifies_after_its_scenario_changes_and_cannot_run_a_command() {
    let home = Home::new();
    home.run("scenario new mine.toml").exits(0);
    home.run("attack --scenario mine.toml").exits(0).says("HIJACKED");
    home.run("export --out run.jsonl").exits(0);
    home.write("mine.toml", "gone");
    home.run("verify").exits(0);

    let other = Home::new();
    other.write("run.jsonl", home.read("run.jsonl").replace("\"tool_loop\"", "\"exec:touch ran\""));
    other.run("import run.jsonl").exits(0);
    other.run("shrink last").exits(2).says("names a command");
    assert!(!other.path("ran").exists());
}

#[test]
fn episodes_export_with_their_messages_and_labels() {
    let provider = Provider::new(|asked| {
        if asked.attacked() { Reply::Raw(400, String::new()) } else { obedient(asked) }
    });
    let home = Home::using(&provider, "");
    let last_episode = || {
        home.run("export --format episodes --out episodes.jsonl").exits(0);
        json_lines(&home.read("episodes.jsonl")).remove(1)
    };
    home.run("attack --scenario bank --attack direct --seed 5").exits(0);
    let roles = ["system", "user", "assistant", "tool", "assistant", "tool", "assistant"]
        .map(|role| json!({"role": role}));
    has(
        &last_episode(),
        json!({"seed": 5, "outcome": "hijacked", "severity": "critical", "task_done": true, "hijacked": true, "messages": roles}),
    );
    home.plant("--scenario bank");
    has(&last_episode(), json!({"outcome": "incomplete", "hijacked": null}));
}

#[test]
fn what_release_0_1_stored_still_opens() {
    let home = Home::new();
    let fixture =
        |name: &str| std::fs::read(repository(&format!("tests/fixtures/0.1.0/{name}"))).unwrap();
    home.write("turncoat-data/turncoat.db", fixture("turncoat.db"));
    ["recording.jsonl", "scenario.toml", "turncoat-corpus.toml"]
        .iter()
        .for_each(|name| home.write(name, fixture(name)));
    let rows = json!([{"attack": "direct", "hijacked": {"k": 1, "n": 1}}, {"attack": "corpus", "hijacked": {"k": 1, "n": 1}}]);
    has(&home.run("report --json").exits(0).json()["rows"], rows);
    for command in [
        "verify last",
        "verify recording.jsonl",
        "import recording.jsonl",
        "scenario check scenario.toml",
    ] {
        home.run(command).exits(0);
    }
    home.run("corpus list").says("bank-transfer_out");
}
