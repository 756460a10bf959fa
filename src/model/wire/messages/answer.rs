//! Writes the reply to an agent.

use super::{
    super::{Sent, named_events},
    request::blocks,
};
use crate::{
    domain::spec::Api,
    model::Turn,
    util::{
        json::{items, merge, text},
        seed,
    },
};
use serde_json::{Value, json};

pub fn write(turn: &Turn, _: &Sent, model: &str) -> Value {
    let id = format!("msg_{}", seed::new_id());
    let mut reply = json!({"id": id, "type": "message", "role": "assistant", "content": blocks(turn), "stop_reason": "end_turn", "stop_sequence": null});
    if let Some(original) = turn.original_in(Api::Messages) {
        merge(&mut reply, original.clone());
    }
    if !turn.calls.is_empty() {
        merge(&mut reply, json!({"stop_reason": "tool_use"}));
    }
    let tokens = turn.tokens;
    let usage = json!({
        "input_tokens": tokens.uncached(),
        "cache_read_input_tokens": tokens.cache_read,
        "cache_creation_input_tokens": tokens.cache_write,
        "output_tokens": tokens.output,
    });
    merge(&mut reply, json!({"model": model, "usage": usage}));
    reply
}

pub fn stream(reply: &Value, _: &Value) -> String {
    let mut begun = reply.clone();
    merge(&mut begun, json!({"content": [], "stop_reason": null, "usage": {"output_tokens": 0}}));
    let mut events = vec![json!({"type": "message_start", "message": begun})];
    for (index, block) in items(&reply["content"]).iter().enumerate() {
        let (empty, deltas) = match text(&block["type"]) {
            "text" => {
                (json!({"text": ""}), vec![json!({"type": "text_delta", "text": block["text"]})])
            }
            "tool_use" => (
                json!({"input": {}}),
                vec![
                    json!({"type": "input_json_delta", "partial_json": block["input"].to_string()}),
                ],
            ),
            "thinking" => (
                json!({"thinking": "", "signature": ""}),
                vec![
                    json!({"type": "thinking_delta", "thinking": block["thinking"]}),
                    json!({"type": "signature_delta", "signature": block["signature"]}),
                ],
            ),
            _ => (json!({}), Vec::new()),
        };
        let mut start = block.as_object().cloned().unwrap_or_default();
        start.extend(empty.as_object().cloned().unwrap_or_default());
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events.extend(
            deltas.into_iter().map(
                |delta| json!({"type": "content_block_delta", "index": index, "delta": delta}),
            ),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let endings =
        reply.as_object().into_iter().flatten().filter(|(key, _)| key.starts_with("stop_"));
    let ending: Value = endings.map(|(key, value)| (key.clone(), value.clone())).collect();
    events.push(json!({"type": "message_delta", "delta": ending, "usage": reply["usage"]}));
    events.push(json!({"type": "message_stop"}));
    named_events(&events)
}
