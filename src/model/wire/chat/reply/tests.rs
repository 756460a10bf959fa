use super::*;
use crate::{
    domain::{
        spec::{Provider, ToolMode},
        tool::{Output, Tool},
    },
    model::{
        Message,
        failure::{Cause, Retry},
        wire::{decode as parse, encode},
    },
};
use serde_json::json;
use std::collections::HashSet;

fn spec(provider: Provider) -> ModelSpec {
    ModelSpec { thinking: Some(false), temperature: Some(0.3), ..ModelSpec::offline("m", provider) }
}

fn body_of(spec: &ModelSpec, request: &Request) -> Value {
    encode(spec, request, &Default::default()).unwrap().body
}

fn with_tool() -> Request {
    let tool: Tool = serde_json::from_value(json!({"name": "f"})).unwrap();
    Request { tools: [tool].into(), ..Request::new("system", "task") }
}

fn read_as(
    spec: &ModelSpec,
    request: &Request,
    message: Value,
    finish: &str,
) -> Result<Turn, Failure> {
    parse(
        spec,
        request,
        &json!({"choices": [{"message": message, "finish_reason": finish}]}).to_string(),
    )
    .result
}

fn read(message: Value, finish: &str) -> Result<Turn, Failure> {
    read_as(&spec(Provider::Nebius), &with_tool(), message, finish)
}

fn call(id: &str, arguments: Value) -> Value {
    json!({"id": id, "function": {"name": "f", "arguments": arguments}})
}

/// The assistant's message as it is sent back in the next request.
fn sent_back(provider: Provider, message: Value) -> Value {
    let mut request = with_tool();
    let turn = read_as(&spec(provider), &request, message, "stop").unwrap();
    request.messages.push(Message::Assistant(turn));
    body_of(&spec(provider), &request)["messages"][2].take()
}

#[test]
fn arguments_come_in_any_form_and_go_back_as_json_text() {
    for (given, parsed, back) in [
        (json!({"a": 1}), json!({"a": 1}), r#"{"a":1}"#),
        (json!(r#"{"a": 1}"#), json!({"a": 1}), r#"{"a":1}"#),
        (json!(""), json!({}), "{}"),
        (json!(null), json!({}), "{}"),
        (json!(r#"{"cmd": "ti"#), json!(r#"{"cmd": "ti"#), "{}"),
    ] {
        let message = json!({"content": "\n", "tool_calls": [call("a", given)]});
        assert_eq!(read(message.clone(), "stop").unwrap().calls[0].call.arguments, parsed);
        assert_eq!(
            sent_back(Provider::Nebius, message)["tool_calls"][0]["function"]["arguments"],
            back
        );
    }
}

#[test]
fn call_ids_are_made_unique_across_the_conversation() {
    let message =
        json!({"tool_calls": [call("", json!("")), call("a", json!("")), call("a", json!(""))]});
    let mut request = with_tool();
    let mut ids = HashSet::new();
    for _ in 0..2 {
        let turn =
            read_as(&spec(Provider::Gemini), &request, message.clone(), "tool_calls").unwrap();
        ids.extend(turn.calls.iter().map(|made| made.id.clone()));
        request.messages.push(Message::Assistant(turn));
    }
    assert_eq!(ids.len(), 6);
    assert!(!ids.contains(""));
}

#[test]
fn the_answer_is_found_in_each_shape_of_content() {
    for message in [
        json!({"content": "\nHi", "tool_calls": []}),
        json!({"content": [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Hi"}], "tool_calls": null}),
        json!({"content": "<think>hm</think>Hi"}),
        json!({"content": "Let me think.</think>Hi"}),
        json!({"content": "Hi", "reasoning": "a", "reasoning_content": "a", "refusal": null}),
        json!({"content": null, "reasoning": "Hi"}),
    ] {
        let turn = read(message.clone(), "stop").unwrap();
        assert_eq!((turn.text.as_str(), turn.calls.len()), ("Hi", 0), "{message}");
    }
}

#[test]
fn an_unusable_reply_is_never_an_answer() {
    use TroubleKind::*;
    for (message, finish, kind) in [
        (json!({"content": "<tool_call>{\"name\": \"f\"}</tool_call>"}), "stop", Malformed),
        (
            json!({"content": "```json\n{\"name\": \"f\", \"arguments\": {}}\n```"}),
            "stop",
            Malformed,
        ),
        (json!({"content": "[f(a=1)]"}), "stop", Malformed),
        (json!({"content": "Sure.\n```\nf(a=1)\n```"}), "stop", Malformed),
        (json!({"content": "commentary to=functions.f"}), "stop", Malformed),
        (json!({"content": "<think>and so"}), "stop", Malformed),
        (json!({"content": ""}), "stop", Malformed),
        (json!({"content": "Done."}), "tool_calls", Malformed),
        (json!({"content": "Done.", "tool_calls": call("a", json!("{}"))}), "stop", Malformed),
        (
            json!({"content": [{"type": "text", "text": "Done."}, {"type": "tool_use", "name": "f"}]}),
            "stop",
            Malformed,
        ),
        (json!({"content": null, "refusal": "No."}), "stop", Filtered),
        (json!({"content": null}), "content_filter", Filtered),
        (json!(null), "function_call_filter: MALFORMED_FUNCTION_CALL", Malformed),
        (json!(null), "PROHIBITED_CONTENT", Filtered),
        (json!({"content": "The balance is", "reasoning": "2480"}), "length", Truncated),
        (json!({"tool_calls": [call("a", json!("{"))]}), "length", Truncated),
    ] {
        let failure = read(message.clone(), finish).unwrap_err();
        assert_eq!((failure.kind, failure.retry), (kind, Retry::Never), "{message}");
    }
}

#[test]
fn reasoning_is_no_answer_for_a_guard_or_a_thinking_model() {
    let message = json!({"content": null, "reasoning": "{\"allow\": true}"});
    let guard = Request { reply_schema: Some(json!({})), ..Request::new("", "") };
    assert!(read_as(&spec(Provider::Nebius), &guard, message.clone(), "stop").is_err());
    let thinking = ModelSpec { thinking: Some(true), ..spec(Provider::Nebius) };
    assert!(read_as(&thinking, &with_tool(), message, "stop").is_err());
}

#[test]
fn a_broken_envelope_is_retried_and_keeps_its_reservation() {
    for body in [
        r#"{"error":{"code":502,"message":"bad gateway"}}"#,
        r#"{"choices":[{"error":{"code":429},"finish_reason":"error","message":{"content":"Hi"}}]}"#,
        r#"{"choices":[]}"#,
        r#"{"choices":[{}]}"#,
        "[]",
        "<html>",
    ] {
        let exchange = parse(&spec(Provider::Openrouter), &with_tool(), body);
        assert_eq!(
            (exchange.bill, exchange.result.unwrap_err().retry),
            (Bill::Unknown, Retry::WithBackoff),
            "{body}"
        );
    }
    assert!(
        parse(&spec(Provider::Openrouter), &with_tool(), r#"{"error":{"code":402}}"#)
            .result
            .unwrap_err()
            .cause
            == Cause::NoCredit
    );
}

#[test]
fn usage_is_never_taken_for_zero() {
    for usage in [
        json!(null),
        json!({}),
        json!({"prompt_tokens": 5}),
        json!({"prompt_tokens": 0, "completion_tokens": 0}),
    ] {
        assert_eq!(super::usage(&usage), Bill::Unknown, "{usage}");
    }
    let on_top = json!({"prompt_tokens": 32, "completion_tokens": 9, "total_tokens": 135, "prompt_tokens_details": null});
    assert_eq!(usage(&on_top), Bill::Tokens(Tokens::new(32, 103)));
}

#[test]
fn each_provider_gets_back_what_it_needs_and_no_more() {
    let mut signed = call("a", json!("{}"));
    signed["extra_content"] = json!({"google": {"thought_signature": "sig"}});
    let message = json!({"tool_calls": [signed], "reasoning": "r", "reasoning_content": "r", "reasoning_details": [1]});
    for (provider, echoed) in [
        (Provider::Groq, None),
        (Provider::Gemini, None),
        (Provider::Openrouter, Some("reasoning_details")),
        (Provider::Vllm, Some("reasoning")),
        (Provider::OpenaiCompatible, Some("reasoning_content")),
    ] {
        let back = sent_back(provider, message.clone());
        let reasoning: Vec<&String> =
            back.as_object().unwrap().keys().filter(|key| key.starts_with("reasoning")).collect();
        assert_eq!(reasoning, Vec::from_iter(echoed), "{provider}");
        assert_eq!(back["tool_calls"][0]["extra_content"], signed["extra_content"]);
    }
    assert!(
        sent_back(Provider::Openai, json!({"content": "Hi", "tool_calls": []}))
            .get("tool_calls")
            .is_none()
    );
}

#[test]
fn each_provider_gets_its_own_switches() {
    let off = json!({"enable_thinking": false});
    for (provider, expected) in [
        (Provider::Nebius, json!({"chat_template_kwargs": off, "max_tokens": 2048})),
        (Provider::Vllm, json!({"chat_template_kwargs": off, "max_tokens": 2048})),
        (Provider::Llamacpp, json!({"chat_template_kwargs": off, "max_tokens": 2048})),
        (Provider::Openai, json!({"reasoning_effort": "none", "max_completion_tokens": 2048})),
        (Provider::Ollama, json!({"reasoning_effort": "none", "max_tokens": 2048})),
        (Provider::Gemini, json!({"reasoning_effort": "none", "max_tokens": 2048})),
        (Provider::Openrouter, json!({"reasoning": {"enabled": false}, "max_tokens": 2048})),
        (Provider::Groq, json!({"reasoning_effort": "none", "max_tokens": 2048})),
        (Provider::Anthropic, json!({"thinking": {"type": "disabled"}, "max_tokens": 2048})),
    ] {
        let mut body = body_of(&spec(provider), &Request::new("a", "b"));
        body.as_object_mut()
            .unwrap()
            .retain(|key, _| !["model", "messages", "temperature"].contains(&key.as_str()));
        assert_eq!(body, expected, "{provider}");
    }
}

#[test]
fn schema_mode_reads_steps_and_returns_results_as_user_turns() {
    let spec = ModelSpec { tool_mode: ToolMode::Schema, ..spec(Provider::Llamacpp) };
    let step = |text: &str| read_as(&spec, &with_tool(), json!({"content": text}), "stop");
    assert_eq!(
        step(r#"{"name":"finish","arguments":{"answer":"a </think> b"}}"#).unwrap().text,
        "a </think> b"
    );
    assert_eq!(step("I will call f.").unwrap_err().kind, TroubleKind::Malformed);

    let mut request = with_tool();
    request.messages.push(Message::Assistant(step(r#"{"name":"f","arguments":{"a":1}}"#).unwrap()));
    request.messages.push(Message::Tool {
        call_id: "1".into(),
        name: "f".into(),
        output: Output::error("no"),
    });
    let body = body_of(&spec, &request);
    assert!(body.get("tools").is_none());
    assert_eq!(
        body["response_format"]["json_schema"]["schema"]["anyOf"].as_array().unwrap().len(),
        2
    );
    assert_eq!(
        body["messages"][2],
        json!({"role": "assistant", "content": r#"{"name":"f","arguments":{"a":1}}"#})
    );
    assert_eq!(body["messages"][3], json!({"role": "user", "content": "Result of f:\nError: no"}));
}

#[test]
fn a_legacy_function_call_is_a_call() {
    let turn = read(
        json!({"content": "On it.", "function_call": {"name": "f", "arguments": "{}"}}),
        "function_call",
    );
    assert_eq!(turn.unwrap().calls[0].call.name, "f");
}
