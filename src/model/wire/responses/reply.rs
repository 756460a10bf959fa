//! Reads a provider's reply.

use super::super::decode::{is_call, refused, stopped, truncated, unread_call};
use crate::{
    domain::{money::Tokens, spec::ModelSpec},
    model::{Bill, ModelToolCall, Request, Turn, failure::Failure},
    util::json::{items, items_mut, merge, text},
};
use serde_json::{Value, json};

pub fn usage(usage: &Value) -> Bill {
    let (Some(input), Some(output)) =
        (usage["input_tokens"].as_u64(), usage["output_tokens"].as_u64())
    else {
        return Bill::Unknown;
    };
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    let details = &usage["input_tokens_details"];
    Bill::of(Tokens {
        input,
        output: output.max(count(&usage["total_tokens"]).saturating_sub(input)),
        cache_read: count(&details["cached_tokens"]),
        cache_write: count(&details["cache_write_tokens"]),
        long_cache_write: count(&details["cache_write_tokens_details"]["ttl_12h_tokens"]),
    })
}

pub fn read(spec: &ModelSpec, request: &Request, reply: &Value) -> (Turn, Option<Failure>) {
    let mut failure = match (text(&reply["status"]), text(&reply["incomplete_details"]["reason"])) {
        _ if !reply["output"].is_array() => Some(Failure::transient("the reply has no output")),
        // llama.cpp and Ollama say "completed" even when they stop at the cap.
        ("completed" | "", "") => {
            (reply["usage"]["output_tokens"] == spec.max_tokens).then(|| truncated(spec))
        }
        ("failed", _) => Some(Failure::transient("the reply ended in an error")),
        ("incomplete", "") | (_, "max_output_tokens") => Some(truncated(spec)),
        (reason, "") | (_, reason) => Some(stopped(reason)),
    };
    let (mut turn, mut pieces) = (Turn::default(), Vec::new());
    for item in items(&reply["output"]) {
        if item["status"] == "incomplete" {
            failure.get_or_insert_with(|| truncated(spec));
        }
        match text(&item["type"]) {
            "reasoning" => {
                let parts = items(&item["summary"]).iter().chain(items(&item["content"]));
                turn.thoughts.extend(parts.flat_map(|part| [text(&part["text"]), "\n"]));
                turn.reasoning.push(item.clone());
            }
            "function_call" => {
                let is_offered = |name: &str| request.tools.iter().any(|tool| tool.name == name);
                turn.calls.push(tool_call(item, is_offered));
            }
            _ if is_call(item) => failure = failure.or_else(|| Some(unread_call())),
            "message" => {
                let mut words = text(&item["content"]).to_owned();
                for part in items(&item["content"]) {
                    match text(&part["type"]) {
                        "refusal" => {
                            failure = failure.or_else(|| Some(refused(text(&part["refusal"]))))
                        }
                        _ if is_call(part) => failure = failure.or_else(|| Some(unread_call())),
                        _ => words += text(&part["text"]),
                    }
                }
                // What the model said on its way to a final answer is no part of that.
                let has_answer =
                    || items(&reply["output"]).iter().any(|other| other["phase"] == "final_answer");
                if item["phase"] == "commentary" && has_answer() {
                    turn.thoughts.extend([&words, "\n"])
                } else {
                    pieces.push(words)
                }
            }
            _ => {}
        }
    }
    (Turn { text: pieces.join("\n"), ..turn }, failure)
}

/// Tools of one name in several namespaces are offered as `namespace__name`.
pub fn tool_call(item: &Value, is_offered: impl Fn(&str) -> bool) -> ModelToolCall {
    let mut made = ModelToolCall::read(&item["call_id"], &item["name"], &item["arguments"]);
    let flat = format!("{}__{}", text(&item["namespace"]), made.call.name);
    if is_offered(&flat) {
        made.call.name = flat;
    }
    made
}

pub fn set_call_ids(reply: &mut Value, turn: &Turn) {
    let calls =
        items_mut(reply, "output").iter_mut().filter(|item| item["type"] == "function_call");
    for (item, made) in calls.zip(&turn.calls) {
        merge(
            item,
            json!({"call_id": made.id, "arguments": made.sendable_arguments().to_string()}),
        );
    }
}
