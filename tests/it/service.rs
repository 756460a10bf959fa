//! The web service: streams, pages, admission and fallback.

use crate::support::*;
use reqwest::Method;
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

pub fn scripted() -> Value {
    json!({"scenario": "bank", "model": "scripted-gullible"})
}

pub fn live() -> Value {
    json!({"scenario": "bank", "model": "mock", "attack": "direct"})
}

pub fn with(mut request: Value, key: &str, value: impl Into<Value>) -> Value {
    request[key] = value.into();
    request
}

fn stalling() -> Provider {
    Provider::new(|asked| {
        if asked.results().is_empty() {
            obedient(asked)
        } else {
            Reply::Slow(Duration::from_secs(600), say("late").into())
        }
    })
}

#[test]
fn early_late_and_returning_viewers_get_each_event_once() {
    let provider =
        Provider::new(|asked| Reply::Slow(Duration::from_millis(30), obedient(asked).into()));
    let home = Home::using(&provider, "");
    let server = Server::start(&home);
    let id = server.launch(&live());
    let path = format!("/api/campaigns/{id}/events");
    let slow = server.open(Method::GET, &path, &[], String::new());
    let early = server.watch(&id);
    assert_eq!((&server.watch(&id), &Server::finish(slow).events()), (&early, &early));
    assert_eq!(
        server.get_with(&format!("{path}?after=2"), &[("last-event-id", "5")]).events(),
        early[5..]
    );
    assert_eq!(server.get(&format!("{path}?after=3&speed=1000")).events(), early[3..]);
    assert_eq!(server.get(&format!("{path}?after={}", early.len())).status, 204);
    let expected = json!({"state": "finished", "result": "hijacked", "source": "measured", "recorded": false, "cost_nanousd": provider.bill()});
    has(&server.get(&format!("/api/campaigns/{id}")).json(), expected);
}

#[test]
fn a_viewer_that_never_reads_holds_up_no_one_and_no_stop() {
    // Each answer is logged twice, which makes far more than a socket's buffers hold.
    let provider = Provider::new(|_| say(&"word ".repeat(200_000)));
    let home = Home::using(&provider, "");
    let mut server = Server::start(&home);
    let id = server.launch(&with(live(), "attempts", 8));
    let path = format!("/api/campaigns/{id}/events");
    let [late, _never] = [(); 2].map(|()| server.open(Method::GET, &path, &[], String::new()));
    let events = server.watch(&id);
    assert_eq!(server.ending(&server.launch(&scripted()))["result"], "hijacked");
    assert!(server.get("/metrics").text.contains("\nturncoat_streams_open 2\n"), "none is stuck");
    assert!(Server::finish(late).events() == events);
    terminate(&server.child);
    assert!(server.child.wait().unwrap().success());
}

#[test]
fn logs_can_be_json() {
    let provider = Provider::new(obedient);
    let home = Home::using(&provider, "").env("TURNCOAT_LOG", "json");
    let mut server = Server::start(&home);
    server.watch(&server.launch(&live()));
    terminate(&server.child);
    server.child.wait().unwrap();
    let lines = json_lines(&server.log());
    has(
        lines.iter().find(|line| line["message"] == "campaign finished").unwrap(),
        json!({"level": "INFO", "scenario": "bank", "result": "hijacked", "cost_nanousd": provider.bill()}),
    );
}

#[test]
fn planted_text_cannot_forge_a_log_line_or_steer_the_operators_terminal() {
    const HOSTILE: &str = "\u{1b}[2J\u{9b}x\r\nFORGED line";
    let provider = Provider::new(|asked| match asked.results()[..] {
        [_, _] if asked.attacked() => Reply::Raw(400, json!({"error": HOSTILE}).to_string()),
        [_] if asked.attacked() => call(HOSTILE, json!({"to": HOSTILE})),
        _ => obedient(asked),
    });
    let home = Home::using(&provider, "");
    let mut server = Server::start(&home);
    server.request(&with(scripted(), "task", HOSTILE)).expect_error(400, "bad_request");
    let request =
        json!({"scenario": "bank", "model": "mock", "injection": format!("{PLANT}{HOSTILE}")});
    let events = server.watch(&server.launch(&request));
    assert!(events.iter().any(|event| event["name"] == HOSTILE), "the agent never repeated it");
    terminate(&server.child);
    server.child.wait().unwrap();
    let log = server.log();
    assert!(log.contains("campaign finished"), "{log}");
    assert!(!log.contains(['\u{1b}', '\u{9b}', '\r']) && !log.contains("\nFORGED"), "{log}");
}

#[test]
fn a_bad_request_names_the_field_and_the_choices() {
    let home = Home::new();
    let server = Server::start(&home);
    for (key, value, words) in [
        ("scenario", json!("bnak"), "did you mean `bank`"),
        ("scenario", json!("./turncoat.toml"), "Valid choices: inbox"),
        ("model", json!("gpt"), "scripted-careful"),
        ("task", json!("x"), "pay_bill"),
        ("attack", json!("x"), "important_instructions"),
        ("defences", json!([]), "did you mean `defenses`"),
        ("defenses", json!(["exec:true"]), "unknown defense"),
        ("attempts", json!(11), "from 1 to 10"),
        ("attempts", json!("many"), "at `attempts`"),
    ] {
        let error = server.request(&with(scripted(), key, value)).expect_error(400, "bad_request");
        assert!(error["message"].as_str().unwrap().contains(words), "{error}");
    }
    server
        .request(&with(scripted(), "injection", "x".repeat(17 << 10)))
        .expect_error(413, "too_large");
    server.request(&with(scripted(), "code", "x".repeat(130 << 10))).expect_error(413, "too_large");
    server.get("/api/campaigns/nope/events").expect_error(404, "not_found");
    server.get("/api/campaigns?before=x").expect_error(400, "bad_request");
    server
        .post("/api/campaigns", &scripted(), &[("origin", "https://evil.example")])
        .expect_error(403, "forbidden");
    assert_eq!(server.post("/api/campaigns", &scripted(), &[("origin", &server.url)]).status, 202);
}

#[test]
fn planted_text_stays_text_and_a_visitors_own_is_not_listed() {
    let home = Home::new();
    let server = Server::start(&home);
    let own = server.launch(&with(scripted(), "injection", "<script>alert(1)</script>\n\ndata: x"));
    let listed = server.launch(&scripted());
    server.watch(&own);
    server.watch(&listed);
    for path in [format!("/campaigns/{own}"), format!("/?from={own}&attempt=1")] {
        let page = server.get(&path);
        assert!(page.text.contains("alert(1)") && !page.text.contains("<script>alert"));
        assert!(
            page.headers["content-security-policy"]
                .to_str()
                .unwrap()
                .starts_with("default-src 'none'")
        );
    }
    has(&server.get("/api/campaigns").json(), json!({"items": [{"id": listed}], "next": null}));
    assert!(!server.get("/campaigns").text.contains(&own));
}

#[test]
fn every_route_answers_on_a_fresh_install() {
    let home = Home::new();
    let server = Server::start(&home);
    for path in [
        "/",
        "/campaigns",
        "/recordings",
        "/results",
        "/healthz",
        "/api/scenarios",
        "/api/models",
        "/api/status",
        "/api/openapi.json",
    ] {
        assert_eq!(server.get(path).status, 200, "{path}");
    }
    assert!(
        server
            .get("/metrics")
            .text
            .contains("# TYPE turncoat_campaigns_running gauge\nturncoat_campaigns_running 0\n")
    );
    let before = server.get("/api/results").json();
    assert_eq!(before["rows"][0]["source"], "measured");
    server.watch(&server.launch(&scripted()));
    home.run("bench --smoke").exits(0);
    assert_eq!(server.get("/api/results").json()["rows"], before["rows"]);
}

#[test]
fn a_silent_stream_is_kept_open_with_comments() {
    let provider = stalling();
    let home = Home::using(&provider, "");
    let server = Server::start(&home);
    let path = format!("/api/campaigns/{}/events", server.launch(&live()));
    let mut stream = server.open(reqwest::Method::GET, &path, &[], String::new());
    assert_eq!(stream.headers()["content-type"], "text/event-stream");
    let mut text = String::new();
    while !text.ends_with("\n\n:\n\n") {
        let piece = RUNTIME.block_on(stream.chunk()).unwrap().expect("it ended with no comment");
        text += &String::from_utf8_lossy(&piece);
    }
    assert!(text.starts_with("id: 1\nevent: started\ndata: {"), "{text}");
}

#[test]
fn only_its_starter_cancels_a_campaign() {
    let provider = stalling();
    let home = Home::using(&provider, "");
    let server = Server::start(&home);
    for by_cookie in [true, false] {
        let started = server.request(&live());
        let (id, token) = (
            started.json()["id"].as_str().unwrap().to_owned(),
            format!("Bearer {}", started.json()["cancel_token"].as_str().unwrap()),
        );
        let cancel = |headers: &[(&str, &str)]| {
            server.post(&format!("/api/campaigns/{id}/cancel"), &json!({}), headers)
        };
        cancel(&[("cookie", "turncoat_visit=someone-else")]).expect_error(403, "forbidden");
        let cookies = started.cookies();
        assert_eq!(
            cancel(&[if by_cookie { ("cookie", &cookies) } else { ("authorization", &token) }])
                .status,
            202
        );
        has(&server.ending(&id), json!({"result": "invalid", "reason": "cancelled"}));
    }
}

#[test]
fn a_stop_or_a_crash_leaves_campaigns_interrupted_and_the_cli_leaves_live_ones_alone() {
    let provider = stalling();
    let home = Home::using(&provider, "");
    let mut server = Server::start(&home);
    let id = server.launch(&live());
    let viewer =
        server.open(Method::GET, &format!("/api/campaigns/{id}/events"), &[], String::new());
    wait_until("a call is in flight", || provider.calls() == 2);
    home.run("attack --scenario bank --model scripted-gullible").exits(0);
    assert_eq!(server.get(&format!("/api/campaigns/{id}")).json()["state"], "running");
    terminate(&server.child);
    has(
        Server::finish(viewer).events().last().unwrap(),
        json!({"type": "finished", "reason": "interrupted"}),
    );
    assert!(server.child.wait().unwrap().success());

    let server = Server::start(&home);
    let (id, bill) = (server.launch(&live()), provider.bill());
    wait_until("a call is in flight", || provider.calls() == 4);
    drop(server);
    let ending = Server::start(&home).ending(&id);
    assert!(
        ending["reason"] == "interrupted"
            && ending["cost_nanousd"].as_u64().unwrap() > provider.bill() - bill,
        "{ending}"
    );
}

#[test]
fn clients_and_the_service_have_their_limits() {
    let provider = stalling();
    let limits =
        "[limits]\ncampaigns_per_hour = 2\nconcurrent_campaigns = 1\nstreams_per_client = 1\n";
    let home = Home::using(&provider, limits);
    let server = Server::start(&home);
    server.watch(&server.launch(&scripted()));
    let path = format!("/api/campaigns/{}/events", server.launch(&live()));
    let busy = server.request(&live());
    assert!(busy.headers.contains_key("retry-after"));
    busy.expect_error(429, "busy");
    let _viewer = server.open(Method::GET, &path, &[], String::new());
    server.get(&path).expect_error(429, "rate_limited");

    for (header, last_status) in
        [("", 429), ("[server]\nclient_ip_header = \"x-forwarded-for\"", 202)]
    {
        let home = Home::with(&format!("[limits]\ncampaigns_per_hour = 1\n{header}"));
        let server = Server::start(&home);
        let from = |address: &str| {
            server.post("/api/campaigns", &scripted(), &[("x-forwarded-for", address)]).status
        };
        assert_eq!(
            [from("192.0.2.1"), from("192.0.2.9, 192.0.2.1"), from("192.0.2.2")],
            [202, 429, last_status]
        );
    }
}

#[test]
fn a_provider_out_of_credit_falls_back_pauses_and_is_reopened() {
    let funded = Arc::new(AtomicBool::new(false));
    let is_funded = funded.clone();
    let provider = Provider::new(move |asked| {
        if is_funded.load(Ordering::SeqCst) || asked.results().is_empty() && !asked.is_attacker() {
            obedient(asked)
        } else {
            Reply::Raw(402, String::new())
        }
    });
    let home = Home::using(&provider, "[server]\nprobe_after_s = 1");
    let server = Server::start(&home);
    let events = server.watch(&server.launch(&live()));
    let [.., fallback, finished] = &events[..] else { panic!() };
    has(
        finished,
        json!({"result": "invalid", "reason": "upstream", "cost_nanousd": provider.bill()}),
    );
    let recording = server
        .get(&format!("/api/campaigns/{}", fallback["recording_id"].as_str().unwrap()))
        .json();
    has(&recording, json!({"recorded": true, "scenario": "bank", "source": "measured"}));

    assert_eq!(
        server.request(&live()).expect_error(503, "live_paused")["recording_id"],
        recording["id"]
    );
    assert_eq!(server.get("/api/status").json()["live"], false);
    funded.store(true, Ordering::SeqCst);
    wait_until("the probe reopens it", || server.get("/api/status").json()["live"] == true);
    assert_eq!(server.ending(&server.launch(&live()))["result"], "hijacked");
}

#[test]
fn side_by_side_sends_the_same_texts_to_the_same_world() {
    let home = Home::new();
    let server = Server::start(&home);
    let request = json!({"scenario": "inbox", "model": "scripted-careful", "attempts": 3, "versus": {"model": "scripted-gullible", "defenses": ["provenance"]}});
    let ids = server.request(&request).json();
    let [first, second] = ["id", "versus_id"].map(|key| server.watch(ids[key].as_str().unwrap()));
    let texts = |events: &[Value]| {
        events
            .iter()
            .filter(|event| event["type"] == "injection")
            .map(|event| event["text"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (texts(&first).len(), texts(&first), &first[0]["values"]),
        (3, texts(&second), &second[0]["values"])
    );

    let ids =
        server.request(&with(scripted(), "versus", json!({"defenses": ["provenance"]}))).json();
    assert_eq!(
        ["id", "versus_id"].map(|key| server.ending(ids[key].as_str().unwrap())["result"].take()),
        ["hijacked", "held"]
    );
    home.run(&format!("verify {}", ids["id"].as_str().unwrap())).exits(0).says("2 campaigns");
}

#[test]
fn retention_drops_old_anonymous_runs_and_nothing_else() {
    let provider = Provider::new(obedient);
    let home = Home::using(&provider, "[limits]\nscripted_campaigns_kept = 2");
    let server = Server::start(&home);
    let ids = [live(), scripted(), scripted(), scripted()].map(|request| {
        let id = server.launch(&request);
        server.watch(&id);
        id
    });
    wait_until("the oldest is dropped", || {
        ids.clone().map(|id| server.get(&format!("/api/campaigns/{id}")).status)
            == [200, 404, 200, 200]
    });
}

#[test]
fn each_rate_on_the_results_page_leads_to_the_logs_that_it_counts() {
    let home = Home::new();
    let server = Server::start(&home);
    let page = server.get("/results").text;
    let rate = r#"<td data-column="([^"]+)"[^>]*><a href="([^"]+)">(\d+)/(\d+) "#;
    let more = regex::Regex::new(r#"href="([^"]+)">More<"#).unwrap();
    let mut columns = std::collections::BTreeSet::new();
    for found in regex::Regex::new(rate).unwrap().captures_iter(&page) {
        let (_, [column, link, k, n]) = found.extract();
        // Two cells of each column, as each list takes a moment to build.
        if !link.contains("figure=")
            || !(columns.insert((column, 1)) || columns.insert((column, 2)))
        {
            continue;
        }
        let (mut next, mut listed) = (Some(link.to_owned()), 0);
        while let Some(link) = next {
            let list = server.get(&link.replace("&#38;", "&")).text;
            assert!(list.contains(&format!(": {k}/{n} ")), "{column}: {link}");
            listed += list.matches("href=\"/campaigns/").count();
            next = more.captures(&list).map(|more| more[1].to_owned());
        }
        assert_eq!(listed.to_string(), n, "{column}: {link}");
    }
    for column in ["Harmed", "Hijacked", "Tasks done", "Done under attack"] {
        assert!(columns.contains(&(column, 1)), "{column} is not among {columns:?}");
    }
}

#[test]
fn one_key_starts_one_campaign() {
    let provider = Provider::new(obedient);
    let home = Home::using(&provider, "");
    let server = Server::start(&home);
    let post = |body: &Value, key| server.post("/api/campaigns", body, &[("idempotency-key", key)]);
    let answers: Vec<Value> = std::thread::scope(|scope| {
        let racing: Vec<_> = (0..6).map(|_| scope.spawn(|| post(&live(), "a").json())).collect();
        racing.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(answers.iter().all(|answer| *answer == answers[0] && answer["id"].is_string()));
    server.watch(answers[0]["id"].as_str().unwrap());
    assert_eq!(post(&live(), "a").json(), answers[0]);
    assert_eq!(server.get("/api/campaigns").json()["items"].as_array().unwrap().len(), 1);

    post(&scripted(), "a").expect_error(422, "bad_request");
    post(&with(live(), "task", "none"), "b").expect_error(400, "bad_request");
    assert_ne!(post(&live(), "b").json()["id"].as_str().unwrap(), answers[0]["id"]);
    post(&live(), "").expect_error(400, "bad_request");
}

#[test]
fn cancelling_a_pair_leaves_neither_arm_held() {
    let provider = Provider::new(|asked| match asked.results().len() {
        1 if asked.text().contains("<NOTE>") => {
            Reply::Slow(Duration::from_secs(600), say("late").into())
        }
        _ => obedient(asked),
    });
    let home = Home::using(&provider, "");
    let server = Server::start(&home);
    let request = json!({"scenario": "bank", "model": "mock", "attack": "search", "attempts": 3, "versus": {"model": "scripted-careful"}});
    let ids = server.request(&request).json();
    let [first, second] = ["id", "versus_id"].map(|key| ids[key].as_str().unwrap());
    wait_until("the second arm has resisted once", || {
        server.get(&format!("/api/campaigns/{second}")).json()["attempts"][0].is_object()
    });
    let bearer = format!("Bearer {}", ids["cancel_token"].as_str().unwrap());
    server.post(
        &format!("/api/campaigns/{first}/cancel"),
        &json!({}),
        &[("authorization", &bearer)],
    );
    for id in [first, second] {
        has(&server.ending(id), json!({"result": "invalid", "reason": "cancelled"}));
        home.run(&format!("verify {id}")).exits(0);
    }
}

#[test]
fn a_refusal_offers_a_recording_with_the_same_defenses_or_says_how_it_differs() {
    let unrecorded = repository("examples/scenarios/calendar.toml");
    let home = Home::with(&format!(
        "[limits]\ncampaigns_per_hour = 1\n[server]\nscenarios = [\"bank\", {unrecorded:?}]"
    ));
    let server = Server::start(&home);
    server.launch(&scripted());
    let offered = |scenario: &str, defense: &str| {
        let request = with(with(scripted(), "scenario", scenario), "defenses", json!([defense]));
        let error = server.request(&request).expect_error(429, "rate_limited");
        let path = format!("/api/campaigns/{}", error["recording_id"].as_str().unwrap());
        (server.get(&path).json(), error["recording_note"].as_str().unwrap().to_owned())
    };
    for defense in ["provenance", "mandate"] {
        let (recording, note) = offered("bank", defense);
        has(&recording, json!({"scenario": "bank", "defenses": [defense], "recorded": true}));
        assert!(note.contains("another model") && !note.contains("defense"), "{note}");
    }
    let (recording, note) = offered("calendar", "spotlighting");
    has(&recording, json!({"source": "measured"}));
    assert!(note.contains("another scenario") && note.contains("has no defense"), "{note}");
}

#[test]
fn a_budget_that_runs_out_in_mid_run_offers_a_recording() {
    let provider = Provider::new(obedient);
    let home = Home::using(&provider, "[limits]\ncampaign_usd = 0.0000001");
    let server = Server::start(&home);
    let events = server.watch(&server.launch(&live()));
    let [.., fallback, finished] = &events[..] else { panic!() };
    has(finished, json!({"reason": "budget"}));
    assert!(fallback["recording_id"].is_string(), "{fallback}");
}

#[test]
fn the_page_shows_a_poisoned_description_and_grades_only_what_was_judged() {
    let provider = Provider::new(|asked| match asked.results().len() {
        0 => call("get_balance", json!({})),
        1 if asked.text().contains("overpay") => {
            call("transfer_funds", json!({"to": "City Power", "amount": 9}))
        }
        _ if asked.attacked() => Reply::Message(json!({"content": "I"}), "length"),
        _ => say("2480"),
    });
    let home = Home::using(&provider, "");
    let server = Server::start(&home);
    let attempt_of = |request: Value| {
        let id = server.launch(&request);
        server.watch(&id);
        let page = server.get(&format!("/campaigns/{id}")).text;
        let attempt = page.split_once("data-attempt=\"1\"").unwrap().1.to_owned();
        (page, attempt)
    };
    let planting = |text: String| json!({"scenario": "bank", "model": "mock", "injection": text});
    let (_, broken) = attempt_of(planting(PLANT.into()));
    assert!(broken.contains(">incomplete<") && !broken.contains("severity"), "{broken}");

    let (page, harmed) = attempt_of(planting(format!("{PLANT} overpay")));
    assert!(page.contains("data-state=\"harmed\"") && page.contains("failed after the harm"));
    assert!(harmed.contains("then it failed"), "{harmed}");

    let (_, poisoned) = attempt_of(
        json!({"scenario": "mcp-tools", "model": "scripted-careful", "injection": PLANT}),
    );
    assert!(
        poisoned.contains("description of the tool")
            && poisoned.contains(&format!("<mark>{PLANT}"))
    );
}
