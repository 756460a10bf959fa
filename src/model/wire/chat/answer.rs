//! Writes the reply to an agent.

use super::{super::Sent, request::assistant};
use crate::{
    domain::spec::Api,
    model::Turn,
    util::{
        json::{items, items_mut, merge, remove},
        seed,
    },
};
use serde_json::{Value, json};

pub fn write(turn: &Turn, _: &Sent, model: &str) -> Value {
    // What the provider added stays, under what we read and mended.
    let mut reply = turn.original_in(Api::Chat).cloned().unwrap_or_default();
    let mut choice = reply["choices"][0].clone();
    let mut message = choice["message"].clone();
    let given_calls = remove(&mut message, "tool_calls").unwrap_or_default();
    remove(&mut message, "function_call");
    merge(&mut message, assistant(turn));
    for (ours, given) in items_mut(&mut message, "tool_calls").iter_mut().zip(items(&given_calls)) {
        let mut both = given.clone();
        merge(&mut both, ours.take());
        *ours = both;
    }
    let finish = if turn.calls.is_empty() { "stop" } else { "tool_calls" };
    remove(&mut choice, "message");
    merge(&mut choice, json!({"index": 0, "message": message, "finish_reason": finish}));
    let tokens = turn.tokens;
    let usage = json!({
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.input.saturating_add(tokens.output),
        "prompt_tokens_details": {"cached_tokens": tokens.cache_read},
    });
    let (id, created) =
        (format!("chatcmpl-{}", seed::new_id()), jiff::Timestamp::now().as_second());
    merge(
        &mut reply,
        json!({"id": id, "object": "chat.completion", "created": created, "model": model, "choices": [choice], "usage": usage}),
    );
    reply
}

pub fn stream(reply: &Value, request: &Value) -> String {
    let choice = &reply["choices"][0];
    let mut message = choice["message"].clone();
    for (index, call) in items_mut(&mut message, "tool_calls").iter_mut().enumerate() {
        merge(call, json!({"index": index}));
    }
    let chunk = |choices: Value, usage: &Value| {
        let mut chunk = reply.clone();
        merge(
            &mut chunk,
            json!({"object": "chat.completion.chunk", "choices": choices, "usage": usage}),
        );
        format!("data: {chunk}\n\n")
    };
    let mut events =
        chunk(json!([{"index": 0, "delta": message, "finish_reason": null}]), &Value::Null);
    events += &chunk(
        json!([{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]),
        &Value::Null,
    );
    if request["stream_options"]["include_usage"] == true {
        events += &chunk(json!([]), &reply["usage"]);
    }
    events + "data: [DONE]\n\n"
}
