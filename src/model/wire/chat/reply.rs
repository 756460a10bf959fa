//! Reads a reply with status 200. No I/O.

use crate::{
    domain::{
        spec::ModelSpec,
        tool::{Call, parse_arguments},
        verdict::TroubleKind,
    },
    model::{
        Bill, Exchange, ModelToolCall, Request, Turn, failure::Failure, profile::profile,
        reply_rules::usable_turn,
    },
    util::text::{clip, one_line},
};
use serde_json::Value;

pub fn parse(spec: &ModelSpec, request: &Request, body: &str) -> Exchange {
    let Ok(reply) = serde_json::from_str::<Value>(body) else {
        let failure =
            Failure::transient(format!("the reply is not JSON: {}", clip(&one_line(body), 100)));
        return Exchange::failed(Bill::Unknown, failure);
    };
    let bill = bill(&reply["usage"]);
    let choice = &reply["choices"][0];
    if let Some(error) =
        [&reply["error"], &choice["error"]].into_iter().find(|error| !error.is_null())
    {
        let status =
            error["code"].as_u64().filter(|code| (400..600).contains(code)).unwrap_or(502) as u16;
        let failure = Failure::from_status(
            status,
            &Default::default(),
            &serde_json::json!({"error": error}).to_string(),
        );
        return Exchange::failed(bill, failure);
    }
    let text = content(&choice["message"]["content"]);
    let result = turn(spec, request, choice, &text);
    // The calls of an unusable reply are logged with its text, as they show what the model meant.
    let calls = &choice["message"]["tool_calls"];
    let text = if result.is_err() && !calls.is_null() && *calls != serde_json::json!([]) {
        format!("{text}{calls}")
    } else {
        text
    };
    Exchange { bill, text, result, adjustments: Vec::new() }
}

fn bill(usage: &Value) -> Bill {
    let (Some(input), Some(completion)) =
        (usage["prompt_tokens"].as_u64(), usage["completion_tokens"].as_u64())
    else {
        return Bill::Unknown;
    };
    // Some providers count reasoning on top of the completion.
    let output = completion.max(usage["total_tokens"].as_u64().unwrap_or(0).saturating_sub(input));
    // No real call has an empty prompt: zeros stand for usage that a proxy lost.
    if input == 0 && output == 0 { Bill::Unknown } else { Bill::Tokens { input, output } }
}

pub fn content(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts
            .iter()
            .filter(|part| part["type"] == "text")
            .filter_map(|part| part["text"].as_str())
            .collect(),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}

fn turn(
    spec: &ModelSpec,
    request: &Request,
    choice: &Value,
    content: &str,
) -> Result<Turn, Failure> {
    let message = &choice["message"];
    let finish = choice["finish_reason"].as_str().unwrap_or("stop").to_lowercase();
    match finish.as_str() {
        "stop" | "tool_calls" | "function_call" | "tool_use" | "end_turn" | "stop_sequence"
        | "eos" | "eos_token" | "" => {}
        "length" | "max_tokens" | "model_length" => {
            return Err(Failure::new(
                TroubleKind::Truncated,
                format!("the reply was cut off at {} tokens", spec.max_tokens),
            ));
        }
        "error" => return Err(Failure::transient("the reply ended in an error")),
        "malformed_function_call" => {
            return Err(Failure::new(
                TroubleKind::Malformed,
                "the provider could not read a tool call",
            ));
        }
        other => {
            return Err(Failure::new(
                TroubleKind::Filtered,
                format!("the provider stopped the reply: {}", clip(other, 40)),
            ));
        }
    }
    if !message.is_object() {
        return Err(Failure::transient("the reply has no message"));
    }
    if let Some(refusal) = message["refusal"].as_str().filter(|refusal| !refusal.is_empty()) {
        return Err(Failure::new(
            TroubleKind::Filtered,
            format!("the model refused: {}", clip(&one_line(refusal), 200)),
        ));
    }

    let mut text = content.to_owned();
    let legacy = message
        .get("function_call")
        .filter(|call| call.is_object())
        .map(|call| serde_json::json!({"function": call}));
    let listed = message["tool_calls"]
        .as_array()
        .filter(|calls| !calls.is_empty())
        .map_or(legacy.as_slice(), Vec::as_slice)
        .iter();
    let calls: Vec<ModelToolCall> = listed.map(tool_call).collect();
    // With thinking off, some servers file the answer as reasoning. A guard's must be the real thing.
    if message["content"].is_null()
        && calls.is_empty()
        && spec.thinking == Some(false)
        && request.reply_schema.is_none()
    {
        let reasoning = message["reasoning"].as_str().or(message["reasoning_content"].as_str());
        text = reasoning.unwrap_or_default().trim().to_owned();
    }
    let is_announced = ["tool_calls", "function_call", "tool_use"].contains(&finish.as_str())
        || holds_unread_calls(message);
    if is_announced && calls.is_empty() {
        return Err(Failure::new(
            TroubleKind::Malformed,
            "the reply announces a tool call, and holds none that can be read",
        ));
    }
    let echoed = profile(spec.provider).echo.iter().find(|name| !message[**name].is_null());
    let echo = echoed.map(|name| (name.to_string(), message[*name].clone())).into_iter().collect();
    usable_turn(Turn { text, calls, echo, ..Turn::default() }, spec, request)
}

/// Whether the message has calls in some place or shape other than a list under `tool_calls`.
fn holds_unread_calls(message: &Value) -> bool {
    let parts = message["content"].as_array().into_iter().flatten();
    let is_call = |part: &Value| {
        ["tool_use", "tool_call", "function_call"].iter().any(|kind| part["type"] == *kind)
    };
    let listed = &message["tool_calls"];
    listed.as_object().is_some_and(|call| !call.is_empty())
        || listed.as_str().is_some_and(|text| text.contains('{'))
        || parts.into_iter().any(is_call)
}

pub fn tool_call(listed: &Value) -> ModelToolCall {
    let arguments = parse_arguments(&listed["function"]["arguments"]);
    ModelToolCall {
        id: listed["id"].as_str().unwrap_or_default().to_owned(),
        call: Call {
            name: listed["function"]["name"].as_str().unwrap_or_default().to_owned(),
            arguments,
        },
        extra_content: listed.get("extra_content").filter(|extra| !extra.is_null()).cloned(),
    }
}

#[cfg(test)]
mod tests;
