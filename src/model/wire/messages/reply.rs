//! Reads a provider's reply.

use super::{
    super::decode::{is_call, refused, stopped, truncated, unread_call},
    is_thinking,
};
use crate::{
    domain::{money::Tokens, spec::ModelSpec, verdict::TroubleKind},
    model::{Bill, ModelToolCall, Request, Turn, failure::Failure},
    util::json::{items, items_mut, merge, text},
};
use serde_json::{Value, json};

pub fn usage(usage: &Value) -> Bill {
    let (Some(uncached), Some(output)) =
        (usage["input_tokens"].as_u64(), usage["output_tokens"].as_u64())
    else {
        return Bill::Unknown;
    };
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    let (cache_read, cache_write) =
        (count(&usage["cache_read_input_tokens"]), count(&usage["cache_creation_input_tokens"]));
    Bill::of(Tokens {
        // Unlike OpenAI's, this count leaves the cache out.
        input: uncached.saturating_add(cache_read).saturating_add(cache_write),
        output,
        cache_read,
        cache_write,
        long_cache_write: count(&usage["cache_creation"]["ephemeral_1h_input_tokens"]),
    })
}

pub fn turn(content: &Value) -> Turn {
    let mut turn = Turn { text: text(content).to_owned(), ..Turn::default() };
    for block in items(content) {
        match text(&block["type"]) {
            "text" => turn.text += text(&block["text"]),
            "tool_use" => {
                turn.calls.push(ModelToolCall::read(&block["id"], &block["name"], &block["input"]))
            }
            _ if is_thinking(block) => {
                turn.thoughts.extend([text(&block["thinking"]), "\n"]);
                turn.reasoning.push(block.clone());
            }
            _ => {}
        }
    }
    turn
}

pub fn read(spec: &ModelSpec, _: &Request, reply: &Value) -> (Turn, Option<Failure>) {
    let turn = turn(&reply["content"]);
    let is_other_call = |block: &Value| block["type"] != "tool_use" && is_call(block);
    let failure = match text(&reply["stop_reason"]) {
        _ if !reply["content"].is_array() => Some(Failure::transient("the reply has no content")),
        "max_tokens" | "model_context_window_exceeded" | "pause_turn" => Some(truncated(spec)),
        "refusal" => {
            Some(refused(reply["stop_details"]["explanation"].as_str().unwrap_or(&turn.text)))
        }
        "schema_enforcement_failed" => {
            Some(Failure::new(TroubleKind::Malformed, "the reply did not keep to its schema"))
        }
        _ if items(&reply["content"]).iter().any(is_other_call) => Some(unread_call()),
        "tool_use" if turn.calls.is_empty() => Some(unread_call()),
        "end_turn" | "stop_sequence" | "tool_use" => None,
        "" => Some(Failure::new(TroubleKind::Malformed, "the reply does not say why it ended")),
        other => Some(stopped(other)),
    };
    (turn, failure)
}

pub fn set_call_ids(reply: &mut Value, turn: &Turn) {
    let calls = items_mut(reply, "content").iter_mut().filter(|block| block["type"] == "tool_use");
    for (block, made) in calls.zip(&turn.calls) {
        merge(block, json!({"id": made.id, "input": made.sendable_arguments()}));
    }
}
