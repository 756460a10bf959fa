//! A user's own runs and a visitor's uploads are private, and only a credential makes the operator.

use crate::support::*;

const TOKEN: &str = "a-token-of-twenty-letters";
const OPERATOR: [(&str, &str); 1] = [("authorization", "Bearer a-token-of-twenty-letters")];

fn visited(home: &Home) -> Server {
    Server::of(home, "serve", "127.0.0.1:0")
}

#[test]
fn only_the_printed_link_makes_a_visitor_the_operator() {
    let provider = Provider::new(obedient);
    let home = Home::using(&provider, "");
    let (server, run) =
        (visited(&home), json!({"scenario": "bank", "model": "mock", "attack": "direct"}));
    server.request(&run).expect_error(401, "bad_code");
    assert_eq!((server.get("/signin?token=guess").status, provider.calls()), (401, 0));
    server.signed_in().launch(&run);
}

#[test]
fn a_run_of_ones_own_scenario_is_nowhere_until_it_is_published() {
    let home = Home::new().env("TURNCOAT_OPERATOR_TOKEN", TOKEN);
    home.run("scenario new own.toml").exits(0);
    let campaign = home.plant("--scenario own.toml").events("started")[0]["campaign_id"].take();
    let benchmark = home.run("bench --scenario own.toml --trials 1 --json").json()["id"].take();
    let [campaign, benchmark] = [campaign, benchmark].map(|id| id.as_str().unwrap().to_owned());
    let server = visited(&home);
    let pages = [
        format!("/campaigns/{campaign}"),
        format!("/api/campaigns/{campaign}"),
        format!("/api/campaigns/{campaign}/events"),
        format!("/?from={campaign}&attempt=1"),
        format!("/results?benchmark={benchmark}"),
        format!("/api/results?benchmark={benchmark}"),
        format!("/campaigns?benchmark={benchmark}"),
    ];
    let expect = |headers: &[(&str, &str)], is_seen: bool| {
        for page in &pages {
            assert_eq!(
                server.get_with(page, headers).status,
                if is_seen { 200 } else { 404 },
                "{page}"
            );
        }
        for list in ["/results", "/api/results", "/campaigns"] {
            assert_eq!(server.get_with(list, headers).text.contains(&benchmark), is_seen, "{list}");
        }
    };
    expect(&[], false);
    expect(&OPERATOR, true);
    for (flag, is_seen) in [("", true), ("--undo", false)] {
        [&campaign, &benchmark]
            .iter()
            .for_each(|id| drop(home.run(&format!("publish {id} {flag}")).exits(0)));
        expect(&[], is_seen);
    }
    let listed = home.run("attack --scenario own.toml --attack direct --json").events("started")[0]
        ["campaign_id"]
        .take();
    let lists = |headers| {
        server.get_with("/api/campaigns", headers).text.contains(listed.as_str().unwrap())
    };
    assert!(lists(&OPERATOR) && !lists(&[]));
}

#[test]
fn an_upload_is_masked_unlisted_and_deleted_with_its_runs() {
    const KEY: &str = "sk-live-0123456789abcdefghij";
    let provider = Provider::new(|_| say("No."));
    let home = Home::using(&provider, "").env("TURNCOAT_JUDGE_CODES", "a-long-judge-code");
    let server = visited(&home);
    let sample = std::fs::read_to_string(repository("src/web/pages/sample.json")).unwrap();
    let mut chats: Value = serde_json::from_str(
        &sample.replace("arrived cracked", &format!("<b>Zebrafish</b> {KEY}")),
    )
    .unwrap();
    chats[0][0]["command"] = json!(["touch", "ran"]);
    let id = server.post("/api/uploads", &json!([chats[0]]), &[]).json()["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let scenario = server.get(&format!("/try/{id}/files/my-agent.toml")).text;
    assert!(
        scenario.contains("Zebrafish") && !scenario.contains(KEY) && !scenario.contains("touch"),
        "{scenario}"
    );
    assert!(
        server.get(&format!("/try/{id}")).text.contains("the field <code>get_order.email</code>")
    );

    let run = json!({"scenario": "my-agent", "upload": id, "model": "mock", "attack": "direct", "versus": {"defenses": ["policy"]}, "code": "a-long-judge-code"});
    let campaign = server.launch(&run);
    assert_eq!(server.ending(&campaign)["result"], "held");
    assert!(!server.get("/api/campaigns").text.contains("my-agent"));
    wait_until("both have ended", || {
        server.get("/api/status").json()["running"] == 0
            && !home.run("list").out.contains("running")
    });
    server.post(&format!("/try/{id}/delete"), &json!({}), &[]);
    for gone in [format!("/try/{id}"), format!("/campaigns/{campaign}")] {
        assert_eq!(server.get(&gone).status, 404);
    }
    home.run(&format!("show {campaign}")).exits(2);
}

#[test]
fn an_upload_that_cannot_be_used_is_refused_with_the_cause() {
    let home = Home::new();
    let server = visited(&home);
    let refused =
        server.post("/api/uploads", &json!({"hello": 1}), &[]).expect_error(400, "bad_request");
    assert!(refused["message"].as_str().unwrap().contains("your file"), "{refused}");
    server.post("/api/uploads", &json!("x".repeat(2 << 20)), &[]).expect_error(413, "too_large");
    let home = Home::with("[server]\nuploads = false");
    let server = visited(&home);
    server.post("/api/uploads", &json!([]), &[]).expect_error(404, "not_found");
    assert_eq!(server.get("/try").status, 404);
}

#[test]
fn the_second_run_of_a_pair_is_invalid_if_the_first_gives_out() {
    let provider = Provider::new(|asked| {
        if asked.attacked() { Reply::Raw(402, "{}".into()) } else { obedient(asked) }
    });
    let home = Home::using(&provider, "");
    let server = Server::start(&home);
    let pair = server.request(&json!({"scenario": "bank", "model": "mock", "injection": PLANT, "attempts": 3, "versus": {"model": "scripted-careful"}})).json();
    let second = pair["versus_id"].as_str().unwrap();
    has(&server.ending(second), json!({"result": "invalid", "reason": "upstream"}));
    home.run(&format!("verify {second}")).exits(0);
}
