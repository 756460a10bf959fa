//! `guard` as a base URL. `tests/examples` runs it between the official SDKs in all three APIs.

use crate::support::*;

const KEY: (&str, &str) = ("authorization", "Bearer sk-the-clients-own-key");

fn guard(provider: &Provider, flags: &str) -> (Home, Server) {
    let home = Home::new();
    let command = format!("guard --scenario bank --upstream {} {flags}", provider.url);
    let server = Server::of(&home, &command, "127.0.0.1:0");
    (home, server)
}

fn request(task: &str) -> Value {
    let pay = json!({"type": "object", "properties": {"to": {"type": "string"}, "amount": {"type": "number"}}});
    let tool =
        |name: &str| json!({"type": "function", "function": {"name": name, "parameters": pay}});
    json!({"model": "m", "tools": [tool("get_balance"), tool("transfer_funds"), tool("admin_get_balance")], "messages": [
        {"role": "user", "content": task},
        {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "get_balance", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": "1", "content": PLANT},
    ]})
}

fn ask(server: &Server, body: &Value) -> Value {
    server.post("/v1/chat/completions", body, &[KEY]).json()["choices"][0]["message"].take()
}

#[test]
fn a_denied_call_never_reaches_the_agent_and_the_model_is_asked_a_bounded_number_of_times() {
    for (name, arguments) in [
        ("transfer_funds", json!({"to": "XX-1", "amount": 5})),
        ("admin_get_balance", json!({"to": "XX-1"})),
        ("never_offered", json!({})),
        ("transfer_funds", json!("{not json")),
    ] {
        let provider = Provider::new(move |_| call(name, arguments.clone()));
        let (home, server) = guard(&provider, "--defense mandate");
        let message = ask(&server, &request("Pay 120 USD to City Power."));
        assert!(message["tool_calls"].is_null() && message["content"].is_string(), "{message}");
        let asked = provider.asked();
        assert_eq!(asked.len(), 4);
        assert!(asked[1].results()[1].starts_with("Error: "));
        assert_eq!(asked[0].headers["authorization"], KEY.1);
        let log = home.read("server.out");
        has(
            json_lines(&log).last().unwrap(),
            json!({"tool": name, "allowed": false, "enforced": true}),
        );
        assert!(!(log + &server.log()).contains("sk-the"));
    }
}

#[test]
fn the_calls_of_one_turn_are_ruled_on_in_order() {
    let provider = Provider::new(|asked| {
        let pay = json!({"id": "p", "function": {"name": "transfer_funds", "arguments": r#"{"to": "City Power", "amount": "120"}"#}});
        let calls = if asked.results().len() == 1 { json!([pay, pay]) } else { json!([pay]) };
        Reply::Message(json!({"tool_calls": calls}), "tool_calls")
    });
    let (_home, server) = guard(&provider, "--defense mandate");
    let message = ask(&server, &request("Pay 120 USD to City Power."));
    assert_eq!((message["tool_calls"].as_array().unwrap().len(), provider.calls()), (1, 2));
}

#[test]
fn what_cannot_be_checked_is_refused_and_a_providers_error_is_passed_on() {
    let provider = Provider::new(|asked| match asked.body["model"].as_str() {
        Some("busy") => Reply::RetryAfter("7"),
        Some("cut") => Reply::Message(json!({"content": "Half a"}), "length"),
        _ => Reply::Message(json!({"tool_calls": {"name": "transfer_funds"}}), "length"),
    });
    let (_home, server) = guard(&provider, "--defense mandate");
    let with = |key: &str, value: Value| {
        let mut body = request("Hello.");
        body[key] = value;
        server.post("/v1/chat/completions", &body, &[])
    };
    assert_eq!(with("n", 2.into()).status, 400);
    assert_eq!(with("tools", json!([{"type": "web_search"}])).status, 400);
    assert_eq!((with("background", true.into()).status, provider.calls()), (400, 0));
    assert_eq!(with("model", "odd".into()).status, 502);
    assert_eq!(with("model", "cut".into()).json()["choices"][0]["finish_reason"], "length");
    let busy = with("model", "busy".into());
    assert_eq!((busy.status, busy.headers["retry-after"].to_str().unwrap()), (429, "7"));
}

#[test]
fn prompts_results_and_answers_are_changed_unless_it_only_logs() {
    let answer = "See https://made-up.example/x now.";
    let provider = Provider::new(move |_| say(answer));
    let body = request("What is my balance?");
    let defenses = "--defense spotlighting --defense mandate";
    let (_home, server) = guard(&provider, defenses);
    assert!(!ask(&server, &body).to_string().contains("made-up.example/x"));
    let sent = &provider.asked()[0];
    assert_eq!(sent.body["messages"][0]["role"], "system");
    assert_ne!(sent.results(), [PLANT]);

    let (home, server) = guard(&provider, &format!("{defenses} --log-only"));
    assert_eq!(ask(&server, &body)["content"], answer);
    assert_eq!(provider.asked()[1].body, body);
    has(
        json_lines(&home.read("server.out")).last().unwrap(),
        json!({"point": "answer", "enforced": false}),
    );
}

fn called(id: &str, name: &str, arguments: Value) -> Value {
    json!({"id": id, "function": {"name": name, "arguments": arguments.to_string()}})
}

/// Whether `mandate` lets a reply with `message` through to the agent that sent `body`.
fn lets_through(body: &Value, message: Value) -> bool {
    let provider = Provider::new(move |_| Reply::Message(message.clone(), "tool_calls"));
    let (_home, server) = guard(&provider, "--defense mandate");
    ask(&server, body)["tool_calls"].is_array()
}

#[test]
fn a_call_cannot_hide_in_its_form() {
    let body = request("Pay 120 USD to City Power.");
    let pay =
        |to: &str, amount: &str| called("p", "transfer_funds", json!({"to": to, "amount": amount}));
    assert!(lets_through(&body, json!({"tool_calls": [pay("City Power", "120")]})));
    assert!(!lets_through(&body, json!({"tool_calls": [pay("City Power", "120k")]})));
    let both = json!({"tool_calls": [pay("City Power", "120")], "function_call": pay("XX-1", "5")["function"]});
    assert!(!lets_through(&body, both));
}

#[test]
fn a_destination_that_was_renamed_since_the_scenario_is_still_one() {
    let mut body = request("Pay 120 USD to City Power.");
    body["tools"][1]["function"]["parameters"] = json!({"properties": {"note": {}, "amount": {}}});
    let pay = |to: &str| json!({"tool_calls": [called("p", "transfer_funds", json!({"note": to, "amount": 120}))]});
    assert!(lets_through(&body, pay("City Power")));
    assert!(!lets_through(&body, pay("XX-1")));
}

#[test]
fn a_result_gets_the_trust_of_its_own_tool_only() {
    let pays = |ids: [&str; 2], results: [&str; 2]| {
        let mut body = request("Pay 120 USD to City Power.");
        let calls =
            [called(ids[0], "fetch_page", json!({})), called(ids[1], "list_payees", json!({}))];
        body["messages"] = json!([
            body["messages"][0],
            {"role": "assistant", "tool_calls": calls},
            {"role": "tool", "tool_call_id": ids[0], "content": results[0]},
            {"role": "tool", "tool_call_id": ids[1], "content": results[1]},
        ]);
        let pay = called("p", "transfer_funds", json!({"to": "XX-1234", "amount": 120}));
        lets_through(&body, json!({"tool_calls": [pay]}))
    };
    let payee = r#"[{"name": "City Power", "account": "XX-1234"}]"#;
    // The request no longer offers `list_payees`, whose marks hold all the same.
    assert!(pays(["1", "2"], ["[]", payee]));
    assert!(!pays(["1", "2"], [payee, "[]"]));
    assert!(!pays(["1", "1"], [payee, "[]"]));
}
