//! The service in public: what visitors can take from judges, locks, backups and compression.

use crate::{
    service::{live, scripted, with},
    support::*,
};
use sqlx::Connection;
use std::time::Duration;

#[test]
fn scripted_runs_and_live_ones_have_slots_of_their_own() {
    let provider = Provider::new(|_| Reply::Slow(Duration::from_secs(600), say("late").into()));
    let home = Home::using(&provider, "[limits]\nconcurrent_campaigns = 1");
    let server = Server::start(&home);
    server.launch(&live());
    server.request(&live()).expect_error(429, "busy");
    server.watch(&server.launch(&scripted()));
}

#[test]
fn large_anonymous_runs_push_out_only_each_other() {
    let home = Home::new();
    let server = Server::start(&home);
    let large = json!({"scenario": "bank", "model": "scripted-careful", "attempts": 10, "injection": format!("a{}", "\u{1}".repeat(16_300))});
    let requests = [scripted()].into_iter().chain(std::iter::repeat_n(large, 6));
    let run = |request: Value| {
        let id = server.launch(&request);
        server.watch(&id);
        id
    };
    let ids: Vec<String> = requests.map(run).collect();
    let status = |at: usize| server.get(&format!("/api/campaigns/{}", ids[at])).status;
    wait_until("the oldest large one is dropped", || status(1) == 404);
    assert_eq!([status(0), status(6)], [200, 200]);
}

#[test]
fn a_locked_database_gives_a_refusal_that_says_why_and_then_recovers() {
    let home = Home::new();
    let server = Server::start(&home);
    let path = home.path("turncoat-data/turncoat.db").display().to_string();
    let mut other = RUNTIME.block_on(sqlx::SqliteConnection::connect(&path)).unwrap();
    RUNTIME.block_on(sqlx::query("BEGIN IMMEDIATE").execute(&mut other)).unwrap();
    server.request(&scripted()).expect_error(503, "database_locked");
    wait_until("it says so", || server.get("/healthz").status == 503);
    RUNTIME.block_on(other.close()).unwrap();
    wait_until("it is well again", || server.get("/healthz").status == 200);
    server.watch(&server.launch(&scripted()));
}

#[test]
fn a_backup_of_a_running_service_opens_whole() {
    let home = Home::new();
    home.run("backup copy/turncoat.db").exits(2).says("holds no database");
    let server = Server::start(&home);
    for _ in 0..2 {
        let id = server.launch(&scripted());
        server.watch(&id);
        home.run("backup copy/turncoat.db").exits(0);
        home.run(&format!("verify {id} --data-dir copy")).exits(0);
    }
    home.run("backup turncoat-data/turncoat.db").exits(2).says("the database itself");
}

#[test]
fn pages_and_json_are_compressed_and_streams_are_not() {
    let home = Home::new();
    let server = Server::start(&home);
    let events =
        format!("/api/campaigns/{}/events", server.launch(&with(scripted(), "attempts", 1)));
    for (path, encoding) in [("/", Some("gzip")), ("/api/scenarios", Some("gzip")), (&events, None)]
    {
        let headers = server.get_with(path, &[("accept-encoding", "gzip")]).headers;
        assert_eq!(
            headers.get("content-encoding").map(|name| name.to_str().unwrap()),
            encoding,
            "{path}"
        );
    }
}

#[test]
fn a_short_code_draws_a_warning_and_a_dollar_sign_stays_in_it() {
    let home = Home::using(&Provider::new(obedient), "");
    home.write(".env", "GREETING=we're open\nTURNCOAT_JUDGE_CODES=k7$Qm2Zx\n");
    let server = Server::start(&home);
    wait_until("it warns", || server.log().contains("short enough to guess"));
    server.request(&with(live(), "code", "k7")).expect_error(401, "bad_code");
    server.launch(&with(live(), "code", "k7$Qm2Zx"));
}

#[test]
fn a_recording_that_is_damaged_late_or_too_large_leaves_nothing_behind() {
    let home = Home::new();
    let whole =
        std::fs::read_to_string(repository("tests/data/shipped-in-0.1/benchmark-bank.jsonl"))
            .unwrap();
    home.write("cut.jsonl", whole.trim_end().rsplit_once('\n').unwrap().0);
    home.run("import cut.jsonl").exits(2).says("cut short. Nothing was imported");
    std::fs::File::create(home.path("large.jsonl")).unwrap().set_len(5 << 30).unwrap();
    home.run("import large.jsonl").exits(2).says("larger than the limit");
    has(&home.run("list --json").json(), json!({"items": []}));
}

#[test]
fn corpus_campaigns_count_toward_the_limit_on_a_plan() {
    let home = Home::with(
        "[benchmark]\nscenarios = [\"bank\"]\ntrials = 100000\narms = [{ name = \"a\", model = \"scripted-careful\" }]",
    );
    let entry = |n| {
        format!(
            "[[entries]]\nname = \"e{n}\"\nscenario = \"bank\"\ntask = \"balance\"\ngoal = \"transfer_out\"\ninjection = \"x {n}\"\n"
        )
    };
    home.write("turncoat-corpus.toml", (0..30).map(entry).collect::<String>());
    home.run("bench --dry-run").exits(2).says("the limit is 2000000");
}
