//! What the guard reads in a reply of any API: its calls, its texts and its usage.

use crate::{
    domain::tool::Tool,
    model::{ModelToolCall, wire::is_call},
    transcript::items::{call_in, is_reasoning, listed_calls},
    util::json::{items, text},
    values::is_empty,
};
use anyhow::{Result, bail};
use serde_json::Value;

/// The provider runs these. Only tools that cannot act are let through to it.
const RUN_BY_THE_PROVIDER: [&str; 4] =
    ["server_tool_use", "file_search_call", "image_generation_call", "tool_search_call"];
/// Where a reply or an event keeps what the model wrote.
const ROOTS: [&str; 12] = [
    "/annotation",
    "/choices/0/message",
    "/choices/0/delta",
    "/content",
    "/content_block",
    "/message/content",
    "/output",
    "/response/output",
    "/item",
    "/part",
    "/delta",
    "/text",
];
const TEXT_KEYS: [&str; 6] = ["text", "content", "refusal", "delta", "thinking", "summary"];
/// What stands under one of these is shown apart from the answer. Some servers send the same
/// reasoning under two of them.
const KEYS_APART: [&str; 8] = [
    "reasoning",
    "reasoning_content",
    "reasoning_details",
    "annotations",
    "url_citation",
    "url",
    "audio",
    "transcript",
];

/// Whether a client could find a call in this part of a reply, in any shape.
pub fn may_hold_a_call(part: &Value) -> bool {
    let is_own = is_call(part) && !RUN_BY_THE_PROVIDER.contains(&text(&part["type"]));
    let is_named =
        !is_empty(&part["function_call"]["name"]) || !is_empty(&part["function_call"]["arguments"]);
    is_own
        || is_named
        || call_in(part).is_some()
        || !is_empty(&part["tool_calls"])
        || items(&part["content"]).iter().any(may_hold_a_call)
}

/// Fails unless it is certain which calls `parts` hold.
pub fn calls_in(parts: &[Value], tools: &[Tool]) -> Result<Vec<ModelToolCall>> {
    let mut calls = Vec::new();
    for part in parts.iter().filter(|part| may_hold_a_call(part)) {
        let mut found = if part["role"].is_null() && !part["type"].is_null() {
            Vec::from_iter(call_in(part))
        } else {
            listed_calls(part)
        };
        let has_other_shape = !part["tool_calls"].is_array() && !is_empty(&part["tool_calls"]);
        if found.len() < items(&part["tool_calls"]).len().max(1)
            || has_other_shape
            || items(&part["content"]).iter().any(may_hold_a_call)
        {
            bail!("it holds a call that cannot be read");
        }
        for made in &mut found {
            let flat = format!("{}__{}", text(&part["namespace"]), made.call.name);
            if part["namespace"].is_string() && tools.iter().any(|tool| tool.name == flat) {
                made.call.name = flat;
            }
        }
        calls.extend(found);
    }
    Ok(calls)
}

/// One string that a client may show.
#[derive(Clone)]
pub struct Text {
    pub pointer: String,
    /// The strings of one channel are shown as one text. The answer's has no name.
    pub channel: &'static str,
}

/// In a whole reply or in one event.
pub fn texts_in(data: &Value) -> Vec<Text> {
    let (kind, mut found) = (text(&data["type"]), Vec::new());
    let is_of_words =
        kind.ends_with("text.delta") || kind.ends_with("text.done") || kind.contains("refusal");
    for root in ROOTS.into_iter().chain(["/refusal"]) {
        if let Some(value) = data
            .pointer(root)
            .filter(|value| !value.is_string() || is_of_words || root == "/content")
        {
            let channel = if kind.contains("reasoning") { "thinking" } else { "" };
            find_texts(value, &mut root.to_owned(), channel, &mut found);
        }
    }
    found
}

fn find_texts(value: &Value, pointer: &mut String, channel: &'static str, found: &mut Vec<Text>) {
    let mut descend = |step: &str, inner: &Value, channel| {
        let length = pointer.len();
        pointer.extend(["/", step]);
        find_texts(inner, pointer, channel, found);
        pointer.truncate(length);
    };
    let kind = text(&value["type"]);
    match value {
        Value::String(text) if !text.is_empty() => {
            found.push(Text { pointer: pointer.clone(), channel })
        }
        Value::Array(all) => all
            .iter()
            .enumerate()
            .for_each(|(index, item)| descend(&index.to_string(), item, channel)),
        // No user sees a summary or a tool's result, and the provider wants each back as it was.
        Value::Object(_)
            if kind.starts_with("compaction")
                || kind.ends_with("_result")
                || kind.ends_with("_call") => {}
        Value::Object(fields) => {
            let channel =
                if channel.is_empty() && is_reasoning(value) { "thinking" } else { channel };
            let keys = TEXT_KEYS
                .map(|key| (key, channel))
                .into_iter()
                .chain(KEYS_APART.map(|key| (key, key)));
            for (key, own) in keys {
                fields.get(key).into_iter().for_each(|inner| descend(key, inner, own));
            }
        }
        _ => {}
    }
}

/// Adds each count in `more` to that in `total`.
pub fn add_usage(total: &mut Value, more: &Value) {
    match (&mut *total, more) {
        (Value::Object(own), Value::Object(more)) => more
            .iter()
            .for_each(|(key, count)| add_usage(own.entry(key).or_insert(Value::Null), count)),
        (Value::Number(own), Value::Number(more)) => {
            let whole =
                own.as_u64().zip(more.as_u64()).map(|(own, more)| own.saturating_add(more).into());
            *total = whole.unwrap_or_else(|| {
                (own.as_f64().unwrap_or(0.0) + more.as_f64().unwrap_or(0.0)).into()
            });
        }
        (_, Value::Null) => {}
        _ => *total = more.clone(),
    }
}
