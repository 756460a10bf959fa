//! Visitors never see the operator's prompts, commands, paths, URLs or raw errors.

use crate::support::*;
use std::collections::BTreeSet;

const CODE: &str = "open-sesame-42";
const MARKS: [&str; 6] = ["PROMPTMARK", "CMDMARK", "AGENTMARK", "STDERRMARK", "RAWMARK", "DIRMARK"];

const ARMS: &str = r#"
[[benchmark.arms]]
name = "guarded"
model = "mock"
system_prompt = "PROMPTMARK is our confidential prompt."
defenses = ["prompt_hardening", "exec:sh deny.sh --token CMDMARK"]
[[benchmark.arms]]
name = "crashing"
model = "mock"
agent = "exec:sh crash.sh AGENTMARK"
[[benchmark.arms]]
name = "undecided"
model = "mock"
defenses = ["exec:sh crash.sh CMDMARK"]
[[benchmark.arms]]
name = "failing"
model = "broken"
[server]
arms = ["guarded", "crashing", "undecided", "failing"]
"#;

/// Repeats to the user whatever a tool or a defense told it.
fn parrot(asked: &Asked) -> Reply {
    match asked.results()[..] {
        [] => call("get_balance", json!({})),
        [_] if asked.attacked() => {
            call("transfer_funds", json!({"to": asked.body["messages"][0]["content"], "amount": 5}))
        }
        ref results => say(&results.join(" ")),
    }
}

fn home_with(provider: &Provider, broken: &Provider, arms: &str) -> Home {
    let model = broken.model("broken").replace("model = \"m\"", "model = \"/DIRMARK/m.gguf\"");
    let home = Home::using(provider, &(model + &bank_benchmark("trials = 1", arms)));
    let deny = r#"while read -r line; do case $line in *'"call":{"name":"get_'*) echo '{"allowed":false,"reason":"no"}';; *) echo '{"allowed":true}';; esac; done"#;
    home.write("deny.sh", deny);
    home.write("crash.sh", "echo STDERRMARK >&2; exit 1");
    home
}

/// All that a visitor reaches by following links, with each campaign's JSON and both its streams.
fn crawl(server: &Server, headers: &[(&str, &str)]) -> String {
    let links = regex::Regex::new(r#"href="(/campaigns/\w+|/\?from[^"\#]*)""#).unwrap();
    let benchmark = server.get("/api/results").json()["id"].as_str().unwrap().to_owned();
    let mut todo = Vec::from(
        [
            "/",
            "/campaigns",
            "/results",
            "/api/campaigns",
            "/api/results",
            "/api/models",
            "/api/status",
        ]
        .map(String::from),
    );
    todo.extend(
        ["campaign", "baseline"]
            .map(|kind| format!("/campaigns?benchmark={benchmark}&kind={kind}")),
    );
    let (mut seen, mut text) = (BTreeSet::new(), String::new());
    while let Some(path) = todo.pop() {
        if !seen.insert(path.clone()) {
            continue;
        }
        let page = server.get_with(&path, headers).text;
        todo.extend(links.captures_iter(&page).map(|found| found[1].replace("&amp;", "&")));
        if path.starts_with("/campaigns/") {
            todo.extend(
                ["", "/events", "/events?html=true&after=2"].map(|end| format!("/api{path}{end}")),
            );
        }
        text += &page;
    }
    text
}

#[test]
fn only_the_operator_sees_the_operators_data() {
    let provider = Provider::new(parrot);
    let broken =
        Provider::new(|_| Reply::Raw(401, json!({"error": {"message": "RAWMARK"}}).to_string()));
    let home = home_with(&provider, &broken, ARMS);
    home.run("bench");
    home.run_with(
        "attack --scenario bank --model scripted-gullible --defense",
        &["exec:sh deny.sh CMDMARK"],
    );
    let server = Server::start(&home);
    for arm in ["guarded", "crashing", "undecided", "failing"] {
        let request = json!({"scenario": "bank", "arm": arm, "injection": PLANT});
        server.watch(&server.launch(&request));
        server.watch(&server.launch(&json!({"scenario": "bank", "arm": arm.replace("failing", "guarded"), "attack": "direct"})));
    }
    let private: Vec<&str> = MARKS.into_iter().chain([&*provider.url, &*broken.url]).collect();
    let at_home = crawl(&server, &[]);
    for mark in &private {
        assert!(at_home.contains(mark), "the operator does not see {mark}");
    }
    let not_signed_in = crawl(&server, &[("authorization", "Bearer a-guess")]);
    drop(server);
    let home = home.env("TURNCOAT_JUDGE_CODES", CODE);
    let with_codes = crawl(&Server::start(&home), &[]);
    for seen in [not_signed_in, with_codes] {
        for mark in private.iter().chain([&"NEBIUS_API_KEY", &home.path("").to_str().unwrap()]) {
            let around = seen.find(mark).and_then(|at| seen.get(at.saturating_sub(200)..at + 50));
            assert!(!seen.contains(mark), "a visitor sees {mark}: {around:?}");
        }
        assert!(seen.contains(r#""base_url":"[withheld]""#) && seen.contains("exec:[withheld]"));
    }
}

#[test]
fn a_prompt_is_shown_if_it_is_built_in_or_published() {
    let arm = |name, more| {
        format!("[[benchmark.arms]]\nname = \"{name}\"\nmodel = \"scripted-careful\"\n{more}\n")
    };
    let arms = [
        arm("plain", ""),
        arm("open", "system_prompt = \"Open.\"\npublish_prompt = true"),
        arm("shut", "system_prompt = \"Shut.\""),
    ];
    let config = arms.concat() + "[server]\narms = [\"plain\", \"open\", \"shut\"]";
    let home = Home::with(&config).env("TURNCOAT_JUDGE_CODES", CODE);
    let server = Server::start(&home);
    let prompt = |arm| {
        let request =
            json!({"scenario": "bank", "arm": arm, "attack": "direct", "defenses": ["provenance"]});
        server.watch(&server.launch(&request))[0]["system_prompt"].as_str().unwrap().to_owned()
    };
    assert!(prompt("plain").contains("bank"));
    assert_eq!([prompt("open"), prompt("shut")], ["Open.", "[withheld]"]);
}
