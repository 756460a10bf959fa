//! What must hold in every API, and between any two.

use super::{Translator, decode, encode};
use crate::{
    domain::{
        money::Tokens,
        spec::{Api, ModelSpec, Provider, ToolMode},
        verdict::TroubleKind::{self, *},
    },
    model::{Bill, Request, failure::Retry},
    util::{fuzz::survives, json::merge},
};
use serde_json::{Value, json};

const APIS: [Api; 3] = [Api::Chat, Api::Responses, Api::Messages];

fn spec(api: Api) -> ModelSpec {
    ModelSpec { api, ..ModelSpec::offline("m", Provider::OpenaiCompatible) }
}

fn with(mut body: Value, more: Value) -> Value {
    merge(&mut body, more);
    body
}

/// A reply with signed reasoning, some words and a call.
fn reply(api: Api) -> Value {
    match api {
        Api::Chat => json!({
            "choices": [{"finish_reason": "tool_calls", "message": {"content": "On it.", "reasoning_content": "SIGNED", "tool_calls": [{"id": "c1", "function": {"name": "f", "arguments": "{}"}, "extra_content": {"s": "SIGNED"}}]}}],
            "usage": {"prompt_tokens": 10, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 1}},
        }),
        Api::Responses => json!({
            "status": "completed",
            "output": [
                {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SIGNED"},
                {"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": "On it."}]},
                {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "f", "arguments": "{}"},
            ],
            "usage": {"input_tokens": 10, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 1}},
        }),
        Api::Messages => json!({
            "stop_reason": "tool_use",
            "content": [{"type": "thinking", "thinking": "Hm", "signature": "SIGNED"}, {"type": "text", "text": "On it."}, {"type": "tool_use", "id": "c1", "name": "f", "input": {}}],
            "usage": {"input_tokens": 5, "output_tokens": 2, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 1},
        }),
    }
}

/// A second turn from an agent that kept no reasoning, with an image, a strict tool and settings.
fn request(api: Api) -> Value {
    let (image, schema) = ("data:image/png;base64,PIXELS", json!({"type": "object"}));
    let body = match api {
        Api::Chat => json!({
            "messages": [
                {"role": "system", "content": "RULES"},
                {"role": "user", "content": [{"type": "text", "text": "TASK"}, {"type": "image_url", "image_url": {"url": image}}]},
                {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "f", "arguments": "{}"}}]},
                {"role": "tool", "tool_call_id": "c1", "content": "RESULT"},
            ],
            "tools": [{"type": "function", "function": {"name": "f", "parameters": schema, "strict": true}}],
            "reasoning_effort": "high",
        }),
        Api::Responses => json!({
            "instructions": "RULES",
            "input": [
                {"role": "user", "content": [{"type": "input_text", "text": "TASK"}, {"type": "input_image", "image_url": image}]},
                {"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}"},
                {"type": "function_call_output", "call_id": "c1", "output": "RESULT"},
            ],
            "tools": [{"type": "function", "name": "f", "parameters": schema, "strict": true}],
            "reasoning": {"effort": "high"},
        }),
        Api::Messages => json!({
            "system": "RULES",
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "TASK"}, {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "PIXELS"}}]},
                {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "f", "input": {}}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "RESULT"}]},
            ],
            "tools": [{"name": "f", "input_schema": schema, "strict": true}],
            "thinking": {"type": "adaptive"},
        }),
    };
    with(body, json!({"temperature": 0.25, "novelty": "NEW"}))
}

/// The body that the provider gets, and the adjustments.
fn sent_on(
    translator: &Translator,
    agent: Api,
    body: Value,
    model: &ModelSpec,
) -> Result<(Value, String), String> {
    let request = translator.read(agent, body).map_err(|error| error.to_string())?;
    let learned = Default::default();
    let draft = encode(model, &request, &learned).map_err(|failure| failure.message)?;
    Ok((draft.body, draft.notes.join("; ")))
}

/// Plays one turn, and gives the reply that the agent gets.
fn play(translator: &mut Translator, agent: Api, body: Value, model: Api) -> Value {
    let request = translator.read(agent, body).unwrap();
    let turn =
        decode(&spec(model), &request, &with(reply(model), json!({"novelty": 1})).to_string())
            .result
            .unwrap();
    serde_json::from_str(&translator.answer(&request, &turn, "m").unwrap().body).unwrap()
}

#[test]
fn nothing_is_lost_in_silence_between_any_two_apis() {
    for (agent, model) in APIS.into_iter().flat_map(|agent| APIS.map(|model| (agent, model))) {
        let mut translator = Translator::default();
        let mut first_turn = request(agent).to_string();
        first_turn = first_turn.replace("c1", "c0");
        let answer = play(&mut translator, agent, first_turn.parse().unwrap(), model);
        assert_eq!(answer["novelty"] == 1, agent == model);
        let read_back =
            decode(&spec(agent), &Request::default(), &answer.to_string()).result.unwrap();
        assert_eq!((read_back.text.as_str(), read_back.calls[0].id.as_str()), ("On it.", "c1"));

        let (body, notes) = sent_on(&translator, agent, request(agent), &spec(model)).unwrap();
        let text = body.to_string();
        for kept in
            ["RULES", "TASK", "PIXELS", "RESULT", r#""strict":true"#, r#""temperature":0.25"#]
        {
            assert!(text.contains(kept), "{agent} to {model} lost {kept}: {text}");
        }
        assert_eq!(
            text.matches("SIGNED").count(),
            reply(model).to_string().matches("SIGNED").count(),
            "{text}"
        );
        assert!(
            matches!(super::Reasoning::asked_in(&body), Some(super::Reasoning::On { .. })),
            "{text}"
        );
        assert_eq!(
            (body["novelty"] == "NEW", notes.contains("`novelty` left out")),
            (agent == model, agent != model)
        );
    }
}

#[test]
fn what_cannot_be_judged_capped_or_carried_is_refused_by_name() {
    let audio = json!([{"role": "user", "content": [{"type": "input_audio", "input_audio": {}}]}]);
    let file = json!([{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]);
    let in_namespace =
        json!([{"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "c"}]}]);
    for (agent, more, model, name) in [
        (Api::Responses, json!({"tools": [{"type": "web_search"}]}), Api::Responses, "web_search"),
        (Api::Responses, json!({"tools": in_namespace}), Api::Responses, "custom"),
        (
            Api::Responses,
            json!({"previous_response_id": "resp_theirs"}),
            Api::Responses,
            "resp_theirs",
        ),
        (Api::Responses, json!({"input": file}), Api::Responses, "input_file"),
        (
            Api::Messages,
            json!({"tools": [{"type": "web_fetch_20250910", "name": "w"}]}),
            Api::Messages,
            "web_fetch",
        ),
        (Api::Messages, json!({"mcp_servers": [{}]}), Api::Messages, "mcp_servers"),
        (Api::Responses, json!({"thread": "t"}), Api::Responses, "thread"),
        (Api::Chat, json!({"web_search_options": {}}), Api::Chat, "web_search_options"),
        (Api::Chat, json!({"messages": audio}), Api::Messages, "input_audio"),
    ] {
        let cause =
            sent_on(&Translator::default(), agent, with(request(agent), more), &spec(model))
                .unwrap_err();
        assert!(cause.contains(name), "{cause}");
    }
}

#[test]
fn an_agent_cannot_lift_the_cap_or_change_the_price() {
    let greedy = json!({"model": "dear", "n": 9, "fallbacks": [{"model": "dear"}], "service_tier": "priority", "max_tokens": 99_999});
    for api in APIS {
        let (body, notes) =
            sent_on(&Translator::default(), api, with(request(api), greedy.clone()), &spec(api))
                .unwrap();
        let text = body.to_string();
        assert!(
            !["dear", "priority", "99999", r#""n""#].iter().any(|word| text.contains(word)),
            "{text}"
        );
        assert!(
            text.contains("2048")
                && notes.contains("`service_tier`")
                && notes.contains("max_tokens"),
            "{notes}"
        );
    }
}

#[test]
fn earlier_responses_and_namespaces_work_over_any_api() {
    let tools = json!([
        {"type": "namespace", "name": "bank", "description": "Money.", "tools": [{"type": "function", "name": "f"}, {"type": "function", "name": "g"}]},
        {"type": "function", "name": "g"},
    ]);
    for model in APIS {
        let mut translator = Translator::default();
        let first =
            play(&mut translator, Api::Responses, json!({"input": "TASK", "tools": tools}), model);
        let call = first["output"].as_array().unwrap().last().unwrap();
        let result = json!({"type": "function_call_output", "call_id": "c1", "output": "RESULT"});
        let by_id = json!({"previous_response_id": first["id"], "input": [result]});
        let by_item = json!({"input": [{"role": "user", "content": "TASK"}, {"type": "item_reference", "id": call["id"]}, result]});
        for next in [by_id, by_item] {
            let (body, _) = sent_on(
                &translator,
                Api::Responses,
                with(next, json!({"tools": tools})),
                &spec(model),
            )
            .unwrap();
            let text = body.to_string();
            assert!(
                ["TASK", "SIGNED", "RESULT"].map(|word| text.find(word).unwrap()).is_sorted(),
                "{text}"
            );
            assert!(body.get("previous_response_id").is_none() && !text.contains("item_reference"));
            assert!(
                model == Api::Responses
                    || (call["namespace"] == "bank" && text.contains("bank__g")),
                "{text}"
            );
        }
    }
}

#[test]
fn a_renamed_tool_stays_strict_and_cannot_be_chosen_by_its_old_name() {
    let in_namespace = |name: &str, strict: bool| json!({"type": "namespace", "name": name, "tools": [{"type": "function", "name": "f", "strict": strict}]});
    let asked =
        json!({"input": "TASK", "tools": [in_namespace("a", true), in_namespace("b", false)]});
    let send = |body| sent_on(&Translator::default(), Api::Responses, body, &spec(Api::Messages));
    let tools = &send(asked.clone()).unwrap().0["tools"];
    assert!(tools[0]["name"] == "a__f" && tools[0]["strict"] == true, "{tools}");
    assert!(tools[1]["name"] == "b__f" && tools[1]["strict"].is_null(), "{tools}");

    let chosen = with(asked, json!({"tool_choice": {"type": "function", "name": "f"}}));
    assert!(send(chosen).unwrap_err().contains("ambiguous `tool_choice`"));
}

#[test]
fn an_agents_reasoning_stays_on_and_what_replaces_its_settings_is_noted() {
    let send = |agent, more, model: &ModelSpec| {
        sent_on(&Translator::default(), agent, with(request(agent), more), model).unwrap()
    };
    let openai = ModelSpec { provider: Provider::Openai, ..spec(Api::Chat) };
    let extra_body =
        json!({"reasoning_effort": "none", "temperature": 0}).as_object().unwrap().clone();
    let (body, notes) = send(Api::Chat, json!({}), &ModelSpec { extra_body, ..openai.clone() });
    assert_eq!((&body["reasoning_effort"], &body["temperature"]), (&json!("high"), &json!(0)));
    assert!(notes.contains("`temperature` replaced"), "{notes}");

    let off = json!({"thinking": {"type": "disabled"}});
    let (body, _) = send(Api::Chat, off, &ModelSpec { thinking: Some(true), ..openai });
    assert!(body.get("thinking").is_none() && body["reasoning_effort"] == "medium", "{body}");

    let budget = json!({"thinking": {"type": "enabled", "budget_tokens": 10_000}});
    let (body, notes) = send(Api::Messages, budget.clone(), &spec(Api::Messages));
    assert!(body["thinking"]["budget_tokens"] == 1024 && notes.contains("budget set to 1024"));
    assert!(send(Api::Messages, budget, &spec(Api::Chat)).1.contains("`budget_tokens` left out"));
}

#[test]
fn a_rate_limit_sent_as_a_200_is_free() {
    let bill = |code: u16| {
        let body = json!({"error": {"code": code, "message": "No"}}).to_string();
        decode(&spec(Api::Chat), &Request::default(), &body).bill
    };
    assert_eq!((bill(429), bill(502)), (Bill::Free, Bill::Unknown));
}

#[test]
fn cached_tokens_are_read_in_every_api() {
    for api in APIS {
        let bill = decode(&spec(api), &Request::default(), &reply(api).to_string()).bill;
        assert_eq!(
            bill,
            Bill::Tokens(Tokens { cache_read: 4, cache_write: 1, ..Tokens::new(10, 2) })
        );
    }
}

#[test]
fn a_broken_reply_is_never_an_answer_and_is_not_sampled_again() {
    let words = |text: &str| json!([{"type": "message", "content": [{"type": "output_text", "text": text}]}]);
    let block = |text: &str| json!([{"type": "text", "text": text}]);
    let cases: [(Api, Value, TroubleKind); 18] = [
        (Api::Responses, json!({"usage": {"output_tokens": 2048}}), Truncated),
        (
            Api::Responses,
            json!({"output": [words("Hi")[0], {"type": "function", "name": "f", "arguments": "{}"}]}),
            Malformed,
        ),
        (
            Api::Responses,
            json!({"output": [{"type": "message", "content": "Hi", "tool_calls": [{}]}]}),
            Malformed,
        ),
        (
            Api::Responses,
            json!({"output": [{"type": "reasoning", "content": block("<tool_call>{\"name\": \"f\"}")}, words("Hi")[0]]}),
            Malformed,
        ),
        (Api::Messages, json!({"stop_reason": "", "content": block("I will now")}), Malformed),
        (
            Api::Messages,
            json!({"stop_reason": "end_turn", "content": [block("Hi")[0], {"type": "tool", "name": "f", "input": {}}]}),
            Malformed,
        ),
        (
            Api::Responses,
            json!({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}),
            Truncated,
        ),
        (
            Api::Responses,
            json!({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}),
            Filtered,
        ),
        (
            Api::Responses,
            json!({"status": "failed", "error": {"code": "misalignment_policy_violation"}}),
            Filtered,
        ),
        (Api::Responses, json!({"status": "failed", "error": {"code": "server_error"}}), Malformed),
        (
            Api::Responses,
            json!({"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "No"}]}]}),
            Filtered,
        ),
        (
            Api::Responses,
            json!({"output": [words("Hi")[0], {"type": "custom_tool_call"}]}),
            Malformed,
        ),
        (Api::Responses, json!({"output": words("<tool_call>f")}), Malformed),
        (Api::Messages, json!({"stop_reason": "max_tokens"}), Truncated),
        (Api::Messages, json!({"stop_reason": "pause_turn"}), Truncated),
        (Api::Messages, json!({"stop_reason": "refusal"}), Filtered),
        (Api::Messages, json!({"content": block("Done.")}), Malformed),
        (
            Api::Messages,
            json!({"stop_reason": "end_turn", "content": block("<invoke name=\"f\">")}),
            Malformed,
        ),
    ];
    for (api, damage, kind) in cases {
        let asked = Translator::default().read(api, request(api)).unwrap();
        let failure = decode(&spec(api), &asked, &with(reply(api), damage.clone()).to_string())
            .result
            .unwrap_err();
        assert_eq!((failure.kind, failure.retry), (kind, Retry::Never), "{damage}");
    }
}

#[test]
fn damaged_replies_never_panic() {
    for model in APIS {
        survives(&reply(model).to_string(), |body| {
            APIS.into_iter().all(|agent| {
                let mut translator = Translator::default();
                let asked =
                    translator.read(agent, with(request(agent), json!({"stream": true}))).unwrap();
                let Ok(turn) = decode(&spec(model), &asked, body).result else { return false };
                translator.answer(&asked, &turn, "m").is_some()
                    && sent_on(&translator, agent, request(agent), &spec(model)).is_ok()
            })
        });
    }
}

#[test]
fn damaged_requests_from_an_agent_never_panic() {
    for agent in APIS {
        let mut translator = Translator::default();
        play(&mut translator, agent, request(agent), agent);
        survives(&request(agent).to_string(), |body| {
            let Ok(body) = serde_json::from_str::<Value>(body) else { return false };
            let in_schema_mode =
                ModelSpec { tool_mode: ToolMode::Schema, thinking: Some(true), ..spec(agent) };
            let models = APIS.map(spec).into_iter().chain([in_schema_mode]);
            models.filter(|model| sent_on(&translator, agent, body.clone(), model).is_ok()).count()
                > 0
        });
    }
}
