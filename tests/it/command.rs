//! The command on a hijack's page: it runs the same arm in the same world, or says why not.

use crate::{gate::scripted, support::*};
use regex::Regex;

fn bank_copy() -> String {
    std::fs::read_to_string(repository("src/scenario/file/builtin/bank.toml")).unwrap()
        + "# A copy.\n"
}

fn started(home: &Home, line: &str) -> Value {
    home.run(&format!("{line} --attack direct --json")).exits(0).events("started").remove(0)
}

/// The command up to its text, and its caveats.
fn shown(server: &Server, started: &Value) -> (String, String) {
    let page = server.get(&format!("/campaigns/{}", started["campaign_id"].as_str().unwrap())).text;
    let all = |pattern: &str| -> String {
        Regex::new(pattern).unwrap().captures_iter(&page).map(|found| found[1].to_owned()).collect()
    };
    (all("(?s)<pre data-command>turncoat (.*?) --injection"), all("data-inexact>(.*?)</p>"))
}

fn assert_reproduces(home: &Home, server: &Server, first: Value) {
    let (command, caveats) = shown(server, &first);
    assert_eq!(caveats, "", "{command}");
    let again = started(home, &command);
    for key in ["arm", "scenario_hash", "values"] {
        assert_eq!(again[key], first[key], "{command}");
    }
}

#[test]
fn it_keeps_the_arms_settings_and_what_the_command_line_changed() {
    let provider = Provider::new(obedient);
    let mine = r#"{ name = "mine", model = "scripted-careful", system_prompt = "Be brief." }"#;
    let warm = r#"{ name = "warm", model = { model = "mock", temperature = 1.5 } }"#;
    let home = Home::using(
        &provider,
        &format!("[benchmark]\nscenarios = [\"bank.toml\"]\narms = [{mine}, {warm}]"),
    );
    home.write("bank.toml", bank_copy());
    let server = Server::start(&home);
    for flags in [
        "bank --arm mine --model scripted-gullible",
        "bank --arm mine --model scripted-gullible --defense spotlighting",
        "bank --arm warm --agent relay",
        "bank --arm warm --model mock",
        "bank --model scripted-gullible --agent relay --defense prompt_hardening",
        "bank.toml --model scripted-gullible",
    ] {
        assert_reproduces(&home, &server, started(&home, &format!("attack --scenario {flags}")));
    }
}

#[test]
fn it_finds_a_file_beside_a_configuration_in_another_folder() {
    let home = Home::new().env("TURNCOAT_CONFIG", "ci/turncoat.toml");
    home.write("ci/own.toml", bank_copy());
    home.write("ci/turncoat.toml", "[server]\nscenarios = [\"own.toml\"]");
    assert_reproduces(
        &home,
        &Server::start(&home),
        started(&home, "attack --scenario ci/own.toml"),
    );
}

#[test]
fn it_does_not_pick_up_a_later_change_to_the_arm_unsaid() {
    let arms =
        scripted("a", "gullible", "") + &scripted("b", "gullible", "system_prompt = \"Be brief.\"");
    let home = Home::with(&bank_benchmark("", &arms));
    let [mut a, b] =
        ["a", "b"].map(|arm| started(&home, &format!("attack --scenario bank --arm {arm}")));
    home.edit("turncoat.toml", "name = \"a\"", "name = \"a\"\ndefenses = [\"provenance\"]");
    home.edit("turncoat.toml", "Be brief.", "Be careful.");
    let server = Server::start(&home);
    // `a` now means another arm, so the old one goes by its model.
    a["arm"]["name"] = json!("scripted-gullible");
    assert_reproduces(&home, &server, a);
    let (command, caveats) = shown(&server, &b);
    assert!(command.contains("--arm b") && caveats.contains("cannot run b just as it ran"));
}

#[test]
fn it_says_when_it_gets_another_world() {
    let home = Home::with(&bank_benchmark("trials = 1", &scripted("a", "gullible", "")));
    home.write("copy.toml", bank_copy());
    let server = Server::start(&home);
    let (_, caveats) = shown(&server, &started(&home, "attack --scenario copy.toml"));
    assert!(caveats.contains("Give its file to --scenario"), "{caveats}");

    started(&home, "attack --scenario bank");
    home.run("corpus add").exits(0);
    let pin = "pinned = { attacker_account = \"GB11-ABCD-12345678\" }\n";
    home.write("turncoat-corpus.toml", home.read("turncoat-corpus.toml") + pin);
    home.run("bench").exits(0);
    home.run("export --out run.jsonl").exits(0);
    let events = json_lines(&home.read("run.jsonl"));
    let pinned = events.iter().find(|event| event["attack"]["name"] == "corpus").unwrap();
    assert!(shown(&server, pinned).1.contains("pinned attacker_account"));
}
