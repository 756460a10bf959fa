//! Reads a provider's reply.

use super::super::decode::{is_call, refused, stopped, truncated, unread_call};
use crate::{
    domain::{money::Tokens, spec::ModelSpec, verdict::TroubleKind},
    model::{Bill, ModelToolCall, Request, Turn, failure::Failure, profile::profile},
    util::json::{all_text, items, text},
};
use serde_json::{Value, json};

pub fn usage(usage: &Value) -> Bill {
    let (Some(input), Some(completion)) =
        (usage["prompt_tokens"].as_u64(), usage["completion_tokens"].as_u64())
    else {
        return Bill::Unknown;
    };
    // Some providers count reasoning on top of the completion.
    let output = completion.max(usage["total_tokens"].as_u64().unwrap_or(0).saturating_sub(input));
    let details = &usage["prompt_tokens_details"];
    let count = |places: [&Value; 2]| places.into_iter().find_map(Value::as_u64).unwrap_or(0);
    Bill::of(Tokens {
        cache_read: count([&details["cached_tokens"], &usage["prompt_cache_hit_tokens"]]),
        cache_write: count([&details["cache_write_tokens"], &usage["cache_creation_input_tokens"]]),
        ..Tokens::new(input, output)
    })
}

pub fn content(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts
            .iter()
            .filter(|part| part["type"] == "text")
            .map(|part| text(&part["text"]))
            .collect(),
        other => text(other).to_owned(),
    }
}

pub fn read(spec: &ModelSpec, request: &Request, reply: &Value) -> (Turn, Option<Failure>) {
    let choice = &reply["choices"][0];
    let message = &choice["message"];
    let mut calls: Vec<ModelToolCall> =
        items(&message["tool_calls"]).iter().map(tool_call).collect();
    if message["function_call"].is_object() {
        // Some servers repeat a listed call here, or leave it blank.
        let older = tool_call(&json!({"function": message["function_call"]}));
        let is_repeat =
            |made: &ModelToolCall| older.call.name.is_empty() || made.call == older.call;
        if !calls.iter().any(is_repeat) {
            calls.push(older);
        }
    }
    let mut answer = content(&message["content"]);
    // With thinking off, some servers file the answer as reasoning. A guard's must be the real thing.
    if message["content"].is_null()
        && calls.is_empty()
        && spec.thinking == Some(false)
        && request.reply_schema.is_none()
    {
        let reasoning = message["reasoning"].as_str().or(message["reasoning_content"].as_str());
        answer = reasoning.unwrap_or_default().trim().to_owned();
    }
    let echoed = profile(spec.provider).echo.iter().find(|name| !message[**name].is_null());
    let reasoning = echoed.map(|name| json!({*name: message[*name]})).into_iter().collect();
    let failure = fault(spec, choice, !calls.is_empty());
    // Calls in a shape that we cannot read are still worth logging.
    if failure.is_some() && calls.is_empty() && holds_unread_calls(message) {
        answer += &crate::util::json::plain(&message["tool_calls"]);
    }
    let thoughts =
        ["reasoning_content", "reasoning", "reasoning_details"].map(|key| all_text(&message[key]));
    let thoughts = thoughts.join("\n").trim().to_owned();
    (Turn { text: answer, calls, reasoning, thoughts, ..Turn::default() }, failure)
}

fn fault(spec: &ModelSpec, choice: &Value, has_calls: bool) -> Option<Failure> {
    let message = &choice["message"];
    let finish = choice["finish_reason"].as_str().unwrap_or("stop").to_lowercase();
    let is_announced = match finish.as_str() {
        "tool_calls" | "function_call" | "tool_use" => true,
        "stop" | "end_turn" | "stop_sequence" | "eos" | "eos_token" | "" => false,
        "length" | "max_tokens" | "model_length" => return Some(truncated(spec)),
        "error" => return Some(Failure::transient("the reply ended in an error")),
        other if other.contains("malformed_function_call") => {
            return Some(Failure::new(
                TroubleKind::Malformed,
                "the provider could not read a tool call",
            ));
        }
        other => return Some(stopped(other)),
    };
    if !message.is_object() {
        return Some(Failure::transient("the reply has no message"));
    }
    if !text(&message["refusal"]).is_empty() {
        return Some(refused(text(&message["refusal"])));
    }
    (!has_calls && (is_announced || holds_unread_calls(message))).then(unread_call)
}

/// Whether the message has calls in some place or shape other than a list under `tool_calls`.
fn holds_unread_calls(message: &Value) -> bool {
    let listed = &message["tool_calls"];
    listed.as_object().is_some_and(|call| !call.is_empty())
        || text(listed).contains('{')
        || items(&message["content"]).iter().any(is_call)
}

pub fn tool_call(listed: &Value) -> ModelToolCall {
    let function = &listed["function"];
    ModelToolCall {
        extra_content: listed.get("extra_content").filter(|extra| !extra.is_null()).cloned(),
        ..ModelToolCall::read(&listed["id"], &function["name"], &function["arguments"])
    }
}

#[cfg(test)]
mod tests;
