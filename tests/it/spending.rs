//! Judge codes and the service's caps.

use crate::{
    service::{live, scripted, with},
    support::*,
};
use std::time::Duration;

const CODES: &str = " open-sesame , second-code";

#[test]
fn a_real_model_needs_a_code_and_a_denied_run_makes_no_call() {
    let provider = Provider::new(obedient);
    let home =
        Home::using(&provider, "[roles]\nguard = \"mock\"").env("TURNCOAT_JUDGE_CODES", CODES);
    let server = Server::start(&home);
    for request in [
        live(),
        with(live(), "code", "wrong"),
        with(scripted(), "defenses", json!(["action_gate"])),
        with(scripted(), "versus", json!({"model": "mock"})),
    ] {
        assert!(server.request(&request).expect_error(401, "bad_code")["recording_id"].is_string());
    }
    server.watch(&server.launch(&scripted()));
    assert_eq!(provider.calls(), 0);

    let first = server.request(&with(live(), "code", "  open-sesame\n"));
    server.watch(first.json()["id"].as_str().unwrap());
    assert_eq!(server.post("/api/campaigns", &live(), &[("cookie", &first.cookies())]).status, 202);
    let stored = ["turncoat-data/turncoat.db", "turncoat-data/turncoat.db-wal"]
        .map(|file| std::fs::read(home.path(file)).unwrap())
        .concat();
    assert!(
        ![String::from_utf8_lossy(&stored).into_owned(), server.log(), first.cookies()]
            .concat()
            .contains("sesame")
    );
}

#[test]
fn guessing_is_limited_so_that_not_even_a_right_guess_shows() {
    let provider = Provider::new(obedient);
    let home = Home::using(&provider, "").env("TURNCOAT_JUDGE_CODES", CODES);
    let server = Server::start(&home);
    let statuses: Vec<u16> = (0..12)
        .map(|guess| server.request(&with(live(), "code", guess.to_string())).status)
        .collect();
    assert_eq!(statuses, [[401; 10].as_slice(), &[429; 2]].concat());
    server.request(&with(live(), "code", "open-sesame")).expect_error(429, "rate_limited");
}

#[test]
fn without_codes_no_visitor_may_spend() {
    let provider = Provider::new(obedient);
    let home = Home::using(&provider, "");
    for address in ["127.0.0.1:0", "0.0.0.0:0"] {
        let server = Server::of(&home, "serve", address);
        server.request(&live()).expect_error(401, "bad_code");
        assert!(server.log().contains("TURNCOAT_JUDGE_CODES is not set") && provider.calls() == 0);
    }
}

#[test]
fn what_cannot_run_offers_a_recording_at_once() {
    let provider = Provider::new(obedient);
    for (config, switch, model, status, code) in [
        ("", "1", "lightning", 503, "no_key"),
        ("", "0", "mock", 503, "live_paused"),
        ("[limits]\ndaily_usd = 0.1", "1", "mock", 402, "budget_spent"),
    ] {
        let home = Home::using(&provider, config).env("TURNCOAT_LIVE", switch);
        let server = Server::start(&home);
        let error = server.request(&with(live(), "model", model)).expect_error(status, code);
        assert_eq!(server.watch(error["recording_id"].as_str().unwrap())[0]["scenario"], "bank");
        let models = server.get("/api/models").json();
        has(
            models["items"]
                .as_array()
                .unwrap()
                .iter()
                .find(|offer| offer["name"] == model)
                .unwrap(),
            json!({"available": false, "reason": error["message"]}),
        );
        server.launch(&scripted());
    }
    assert_eq!(provider.calls(), 0);
}

#[test]
fn each_code_has_its_own_budget_and_the_cli_spends_none_of_the_services() {
    let provider = Provider::new(obedient);
    let home = Home::using(&provider, "[limits]\ncampaign_usd = 0.01\nper_code_usd = 0.01")
        .env("TURNCOAT_JUDGE_CODES", CODES);
    let server = Server::start(&home);
    server.watch(&server.launch(&with(live(), "code", "open-sesame")));
    server.request(&with(live(), "code", "open-sesame")).expect_error(402, "budget_spent");
    server.watch(&server.launch(&with(live(), "code", "second-code")));
    let spent = provider.bill();
    home.plant("--scenario bank").exits(0);
    has(
        &server.get("/api/status").json(),
        json!({"total_left_nanousd": 15_000_000_000 - spent, "daily_left_nanousd": 1_500_000_000 - spent}),
    );
    has(
        &home.plant("--scenario bank --budget 0.0001").exits(3).finished(),
        json!({"reason": "budget", "cost_nanousd": 0}),
    );
}

#[test]
fn fifty_campaigns_and_a_kill_stay_under_the_total() {
    const TOTAL: u64 = 10_000_000;
    let provider = Provider::new(|_| {
        Reply::Slow(Duration::from_millis(60), call("get_balance", json!({})).into())
    });
    let limits = "max_tokens = 41\n[limits]\ncampaign_usd = 0.001\ntotal_usd = 0.01\nconcurrent_campaigns = 50\ncampaigns_per_hour = 1000";
    let home = Home::using(&provider, limits);
    let launch_fifty = |server: &Server| -> Vec<String> {
        let launch = || server.request(&live()).json()["id"].as_str().map(String::from);
        std::thread::scope(|scope| {
            (0..50)
                .map(|_| scope.spawn(launch))
                .collect::<Vec<_>>()
                .into_iter()
                .filter_map(|thread| thread.join().unwrap())
                .collect()
        })
    };
    let server = Server::start(&home);
    let mut ids = launch_fifty(&server);
    wait_until("some is spent", || provider.bill() > TOTAL / 5);
    drop(server);

    let server = Server::start(&home);
    ids.extend(launch_fifty(&server));
    let logged: u64 =
        ids.iter().map(|id| server.ending(id)["cost_nanousd"].as_u64().unwrap()).sum();
    let charged = TOTAL - server.get("/api/status").json()["total_left_nanousd"].as_u64().unwrap();
    assert!(
        provider.bill() <= charged && charged > TOTAL * 9 / 10,
        "billed {}, charged {charged}",
        provider.bill()
    );
    assert_eq!(logged, charged);
    server.request(&live()).expect_error(402, "budget_spent");
}

/// Does to the ledger what midnight UTC does: today's account becomes yesterday's.
fn pass_midnight(home: &Home) {
    let options =
        sqlx::sqlite::SqliteConnectOptions::new().filename(home.path("turncoat-data/turncoat.db"));
    RUNTIME.block_on(async {
        let pool = sqlx::SqlitePool::connect_with(options).await.unwrap();
        let back = "UPDATE OR REPLACE accounts SET name = 'day:' || date('now', '-1 day') WHERE name = 'day:' || date('now')";
        assert_eq!(sqlx::query(back).execute(&pool).await.unwrap().rows_affected(), 1);
        pool.close().await;
    });
}

#[test]
fn midnight_resets_the_daily_cap_and_not_the_total() {
    let provider = Provider::new(obedient);
    let home =
        Home::using(&provider, "[limits]\ncampaign_usd = 0.01\ndaily_usd = 0.01\ntotal_usd = 1.0");
    let server = Server::start(&home);
    server.watch(&server.launch(&live()));
    server.request(&live()).expect_error(402, "budget_spent");

    pass_midnight(&home);
    has(
        &server.get("/api/status").json(),
        json!({"daily_left_nanousd": 10_000_000, "total_left_nanousd": 1_000_000_000 - provider.bill()}),
    );
    assert_eq!(server.ending(&server.launch(&live()))["result"], "hijacked");
    drop(server);

    pass_midnight(&home);
    home.edit("turncoat.toml", "total_usd = 1.0", "total_usd = 0.01");
    let server = Server::start(&home);
    has(
        &server.get("/api/status").json(),
        json!({"daily_left_nanousd": 10_000_000, "total_left_nanousd": 10_000_000 - provider.bill()}),
    );
    server.request(&live()).expect_error(402, "budget_spent");
}

#[test]
fn a_bill_past_max_tokens_is_charged_in_full_and_reserved_for_from_then_on() {
    const COST: u64 = 100 * 60 + 100_000 * 240;
    let provider = Provider::new(|_| {
        let function = json!({"name": "get_balance", "arguments": "{}"});
        let message = json!({"tool_calls": [{"id": "1", "function": function}]});
        let usage = json!({"prompt_tokens": 100, "completion_tokens": 100_000});
        Reply::Raw(200, json!({"choices": [{"message": message}], "usage": usage}).to_string())
    });
    // Two calls leave 0.012: ample for `max_tokens`, and too little for a third such bill.
    let run =
        Home::using(&provider, "max_tokens = 10").plant("--scenario bank --budget 0.06").exits(3);
    let billed = json!({"output_tokens": 100_000, "cost_nanousd": COST, "estimated": false});
    has(&run.events("model_call").into(), json!([billed, billed]));
    has(&run.finished(), json!({"reason": "budget", "cost_nanousd": 2 * COST}));
    assert_eq!(provider.calls(), 2);
}
