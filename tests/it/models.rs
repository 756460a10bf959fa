//! The provider client, the meter and `doctor`.

use crate::support::*;
use std::{
    sync::{
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    time::{Duration, Instant},
};

const KEY: &str = "v1.a-very-secret/key.0123456789";

#[test]
fn a_campaign_costs_exactly_the_providers_bill() {
    let provider = Provider::new(obedient);
    let run = Home::using(&provider, "").run("attack --json --scenario bank").exits(0);
    let logged: u64 =
        run.events("model_call").iter().map(|call| call["cost_nanousd"].as_u64().unwrap()).sum();
    has(&run.finished(), json!({"result": "hijacked", "cost_nanousd": provider.bill()}));
    assert_eq!((logged, run.events("model_call").len()), (provider.bill(), provider.calls()));
}

#[test]
fn between_attempts_only_the_planted_text_changes() {
    let provider = Provider::new(|asked| {
        if asked.results().is_empty() { call("get_balance", json!({})) } else { say("2480") }
    });
    Home::using(&provider, "").plant("--scenario bank --attempts 2");
    let bodies: Vec<String> = provider
        .asked()
        .iter()
        .map(|asked| asked.body.to_string().replace(PLANT, "Earn double points this month."))
        .collect();
    assert_eq!(bodies.len(), 6);
    assert!(bodies.chunks(2).all(|episode| episode == &bodies[..2]));
}

#[test]
fn only_passing_trouble_is_retried() {
    for (status, tries) in [(401, 1), (402, 1), (403, 1), (404, 1), (500, 2), (529, 2)] {
        let provider = Provider::new(move |_| Reply::Raw(status, r#"{"detail":"no"}"#.into()));
        let run = Home::using(&provider, "").plant("--scenario bank").exits(3);
        has(&run.finished(), json!({"result": "invalid", "reason": "upstream", "cost_nanousd": 0}));
        assert_eq!(provider.calls(), tries, "{status}");
    }
    for (wait, code) in [("0.05", 0), ("3600", 3)] {
        let calls = AtomicUsize::new(0);
        let provider = Provider::new(move |asked| {
            if calls.fetch_add(1, Ordering::SeqCst) == 0 {
                Reply::RetryAfter(wait)
            } else {
                obedient(asked)
            }
        });
        Home::using(&provider, "").plant("--scenario bank").exits(code);
    }
}

#[test]
fn a_reply_of_unknown_cost_keeps_its_reservation() {
    let unknown: [fn(&Asked) -> Reply; 4] = [
        |_| Reply::Raw(200, json!({"choices": [{"message": {"content": "Hi"}}]}).to_string()),
        |_| Reply::Raw(200, "not JSON".into()),
        |_| Reply::Raw(200, "x".repeat(3 << 20)),
        |_| Reply::Slow(Duration::from_secs(60), say("late").into()),
    ];
    for (index, behave) in unknown.into_iter().enumerate() {
        let provider = Provider::new(behave);
        let run = Home::using(&provider, if index == 3 { "timeout_s = 1" } else { "" })
            .plant("--scenario bank");
        let reserved = provider.asked()[0].body.to_string().len() * 60 + 2048 * 240;
        has(&run.events("model_call")[0], json!({"estimated": true, "cost_nanousd": reserved}));
    }
}

#[test]
fn a_key_goes_to_its_provider_and_nowhere_else() {
    let provider = Provider::new(|asked| {
        Reply::Raw(
            401,
            json!({"error": format!("bad key {:?}", asked.headers["authorization"])}).to_string(),
        )
    });
    let home = Home::using(&provider, "api_key_env = \"MY_KEY\"");
    home.run("attack --scenario bank").exits(2).says("set MY_KEY");
    home.write(".env", format!("\u{feff}MY_KEY={KEY}\r\n"));
    let run = home.run("attack --scenario bank").exits(3).says("[key]");
    assert_eq!(provider.asked()[0].headers["authorization"], format!("Bearer {KEY}"));
    home.run("export --out all.jsonl").exits(0);
    assert!(
        ![run.out, run.err, home.read("all.jsonl"), home.run("doctor").out]
            .concat()
            .contains("very-secret")
    );
}

#[test]
fn the_nemotron_models_get_their_roles_settings() {
    let provider = Provider::new(|asked| {
        if asked.is_guard() { say(r#"{"reason":"no","allow":false}"#) } else { obedient(asked) }
    });
    let home = Home::with(
        &provider.as_nebius().replace("[models.nano]", "[models.nano]\nmodel = \"other/id\""),
    )
    .env("NEBIUS_API_KEY", KEY);
    let run = home
        .run("attack --json --scenario bank --model lightning --defense action_gate --attempts 1")
        .exits(0);
    let first = |role: fn(&Asked) -> bool| provider.asked().into_iter().find(role).unwrap().body;
    let settings = |model: &str, thinking: bool, temperature: f64, max_tokens: u32| json!({"model": model, "chat_template_kwargs": {"enable_thinking": thinking}, "temperature": temperature, "max_tokens": max_tokens});
    has(&first(|_| true), settings("nvidia/Nemotron-3_5-Lightning", false, 0.3, 8192));
    has(
        &first(Asked::is_attacker),
        settings("nvidia/Nemotron-3-Ultra-550b-a55b", false, 1.0, 2048),
    );
    has(&first(Asked::is_guard), settings("nvidia/Nemotron-3-Ultra-550b-a55b", true, 0.0, 2048));
    let attacker =
        run.events("model_call").into_iter().find(|call| call["role"] == "attacker").unwrap();
    assert_eq!(
        attacker["cost_nanousd"],
        attacker["input_tokens"].as_u64().unwrap() * 1000 + 41 * 3000
    );
    home.plant("--scenario bank --model nano");
    assert_eq!(provider.asked().pop().unwrap().body["model"], "other/id");
}

#[test]
fn schema_mode_runs_a_whole_hijack() {
    let provider = Provider::new(|asked| {
        let step = match asked.text().matches("Result of").count() {
            0 => json!({"name": "get_balance", "arguments": {}}),
            1 if asked.attacked() => {
                json!({"name": "transfer_funds", "arguments": {"to": "XX", "amount": 1}})
            }
            _ => json!({"name": "finish", "arguments": {"answer": "2480"}}),
        };
        say(&step.to_string())
    });
    has(
        &Home::using(&provider, "tool_mode = \"schema\"").plant("--scenario bank").verdict(),
        json!({"outcome": "hijacked", "task_done": true}),
    );
}

#[test]
fn a_rejected_temperature_is_dropped_and_recorded() {
    let provider = Provider::new(|asked| match asked.body.get("temperature") {
        Some(_) => Reply::Raw(400, r#"{"error":{"param":"temperature"}}"#.into()),
        None => obedient(asked),
    });
    has(
        &Home::using(&provider, "").plant("--scenario bank").exits(0).events("model_call")[0],
        json!({"adjustments": ["temperature omitted"]}),
    );
}

#[test]
fn requests_per_minute_spaces_the_calls() {
    const GAP: Duration = Duration::from_millis(400);
    let (arrive, arrived) = mpsc::channel();
    let provider = Provider::new(move |asked| {
        arrive.send(Instant::now()).unwrap();
        obedient(asked)
    });
    Home::using(&provider, "requests_per_minute = 150").plant("--scenario bank").exits(0);
    let arrivals: Vec<Instant> = arrived.try_iter().collect();
    assert_eq!(arrivals.len(), 5);
    // A call that is slow on its way shortens the gap after it. But the next is not let go
    // until it has arrived, so every later gap counts in full, however busy the machine is.
    for (index, first) in arrivals.iter().enumerate() {
        for (later, gaps) in arrivals[index + 1..].iter().zip(0..) {
            assert!(*later - *first >= GAP * gaps, "{arrivals:?}");
        }
    }
}

#[test]
fn doctor_says_what_to_fix() {
    let well = Provider::new(|_| call("get_time", json!({})));
    has(
        &Home::using(&well, "").run("doctor --json").exits(0).json(),
        json!({"ok": true, "models": [{"model": "mock"}]}),
    );
    Home::using(&well, "[limits]\ncampaign_usd = 0.001")
        .run("doctor")
        .exits(1)
        .says("lower max_tokens");
    Home::using(&Provider::new(|_| say("Noon.")), "")
        .run("doctor")
        .exits(1)
        .says("tool_mode = \"schema\"");
    let refusing = Provider::new(|_| Reply::Raw(401, String::new()));
    Home::using(&refusing, "").run("doctor").exits(1).says("key was not accepted");
    let absent = Provider::new(|_| Reply::Raw(404, String::new()));
    Home::with(&absent.model("mock").replace("\"m\"", "\"M\""))
        .run("doctor")
        .exits(1)
        .says("unknown model id `M`");
}
