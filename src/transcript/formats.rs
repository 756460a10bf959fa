//! Finds conversations anywhere in a JSON value: a request, a trace of any vendor, or a list of messages.

use super::items::{call_in, words};
use crate::util::json::{items, merge, text};
use serde_json::{Map, Value, json};

pub const FORMATS: &str = "OpenAI chat messages, Responses items, Anthropic, Gemini, LangChain and \
Vercel AI SDK messages, and traces that hold any of those";
const ROLES: [&str; 7] = ["system", "developer", "user", "assistant", "model", "tool", "function"];
/// A framework offers this so that the provider takes its deferred tools. No model may call it.
const PLACEHOLDER_TOOL: &str = "DeferredToolPlaceholder";

/// A list of messages, with what stood beside it.
#[derive(Default)]
pub struct Found {
    pub list: Vec<Value>,
    pub system: String,
    pub tools: Vec<Value>,
    /// It is one request of a log or a trace, which may hold the same conversation many times.
    pub is_logged: bool,
    has_its_reply: bool,
}

/// `item` as a message or an item of some API, without what a framework or a log put around it.
pub fn as_message(item: &Value) -> Option<Value> {
    let inner = ["kwargs", "data", "message", "payload"]
        .iter()
        .map(|key| &item[*key])
        .find(|inner| inner.is_object());
    let class = items(&item["id"]).last().unwrap_or(&item["type"]);
    let langchain_role = match text(class).trim_end_matches("Chunk") {
        "system" | "SystemMessage" => Some("system"),
        "human" | "HumanMessage" => Some("user"),
        "ai" | "AIMessage" => Some("assistant"),
        "tool" | "ToolMessage" => Some("tool"),
        _ => None,
    };
    let (fields, kind) = (inner.unwrap_or(item), text(&item["type"]));
    let is_an_item = ["reasoning", "compaction", "item_reference"].contains(&kind)
        || kind.ends_with("call_output")
        || (kind.ends_with("_call") && call_in(item).is_some());
    if ROLES.contains(&text(&item["role"])) || is_an_item {
        return Some(item.clone());
    }
    let Some(role) = langchain_role.filter(|_| fields.get("content").is_some()) else {
        return as_message(inner?);
    };
    let mut message = fields.clone();
    merge(&mut message, json!({"role": role}));
    Some(message)
}

fn any_value(value: &Value) -> Value {
    match value.as_object().and_then(|fields| fields.iter().next()) {
        Some((kind, list)) if kind == "arrayValue" => {
            items(&list["values"]).iter().map(any_value).collect()
        }
        Some((kind, list)) if kind == "kvlistValue" => key_values(items(&list["values"])),
        Some((_, plain)) => plain.clone(),
        None => Value::Null,
    }
}

/// OTLP writes an object as a list of keys and values.
fn key_values(list: &[Value]) -> Value {
    list.iter().map(|pair| (text(&pair["key"]).to_owned(), any_value(&pair["value"]))).collect()
}

/// Traces flatten `{"a": [{"b": 1}]}` into `{"a.0.b": 1}`.
fn nested(fields: &Map<String, Value>) -> Value {
    let mut whole = json!({});
    for (key, value) in fields {
        let steps = key.split('.').filter(|step| !["tool_call", "message_content"].contains(step));
        let steps: Vec<&str> =
            steps.map(|step| if step == "contents" { "content" } else { step }).collect();
        let value = if let Value::Array(list) = value {
            list.iter().map(|item| item.as_object().map_or(item.clone(), nested)).collect()
        } else {
            value.clone()
        };
        merge(&mut whole, steps.iter().rev().fold(value, |inner, step| json!({*step: inner})));
    }
    with_lists(whole)
}

fn with_lists(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let mut numbered: Vec<(usize, &String)> =
        fields.keys().filter_map(|key| Some((key.parse().ok()?, key))).collect();
    if numbered.is_empty() || numbered.len() < fields.len() {
        return fields.into_iter().map(|(key, field)| (key, with_lists(field))).collect();
    }
    numbered.sort();
    numbered.iter().map(|(_, key)| with_lists(fields[*key].clone())).collect()
}

/// What `value` stands for, if it is JSON text or one of those flat forms.
fn unfolded(value: &Value) -> Option<Value> {
    match value {
        Value::String(json) if json.starts_with(['{', '[']) => serde_json::from_str(json).ok(),
        Value::Array(list)
            if !list.is_empty()
                && list.iter().all(|pair| pair["key"].is_string() && pair["value"].is_object()) =>
        {
            Some(key_values(list))
        }
        Value::Array(list) if list.iter().any(|item| item.get("message.role").is_some()) => {
            Some(list.iter().filter_map(Value::as_object).map(nested).collect())
        }
        Value::Object(fields) if fields.keys().any(|key| key.contains('.')) => Some(nested(fields)),
        _ => None,
    }
}

/// Adds each tool's schema in `value`, however it is wrapped.
pub fn find_tools(value: &Value, found: &mut Vec<Value>) {
    if let Some(inner) = unfolded(value) {
        return find_tools(&inner, found);
    }
    let function = value.get("function").unwrap_or(value);
    let is_hosted = !["", "function", "custom"].contains(&text(&value["type"]));
    match value {
        Value::Array(list) => list.iter().for_each(|item| find_tools(item, found)),
        Value::Object(_) if function["name"].is_string() && !value["tools"].is_array() => {
            found.extend(
                (!is_hosted && function["name"] != PLACEHOLDER_TOOL).then(|| value.clone()),
            );
        }
        Value::Object(fields) => {
            let lists = fields.iter().filter(|(key, _)| {
                ["tools", "tool", "definitions", "json_schema", "functionDeclarations"]
                    .contains(&key.as_str())
            });
            lists.for_each(|(_, inner)| find_tools(inner, found));
        }
        _ => {}
    }
}

/// The prompt and the tools that `holder` keeps beside a conversation.
fn fill_from(holder: &Map<String, Value>, found: &mut Found) {
    for (key, value) in holder {
        match key.as_str() {
            "tools" | "tool" | "functions" | "tool_definitions"
                if found.tools.is_empty() && !value["name"].is_string() =>
            {
                find_tools(value, &mut found.tools)
            }
            "system" | "instructions" | "system_instructions" | "systemInstruction"
                if found.system.is_empty() =>
            {
                let value = unfolded(value).unwrap_or_else(|| value.clone());
                // In a trace, `system` names the provider.
                let prompt = Some(words(value.get("parts").unwrap_or(&value))).filter(|prompt| {
                    key != "system" || prompt.contains(|c: char| c == ' ' || !c.is_ascii())
                });
                found.system = prompt.unwrap_or_default();
            }
            _ => {}
        }
    }
}

/// Adds all the messages in a logged reply.
fn find_reply(value: &Value, reply: &mut Found) {
    match (unfolded(value), as_message(value), value) {
        (Some(inner), ..) => find_reply(&inner, reply),
        (_, Some(message), _) => reply.list.push(message),
        (.., Value::Array(list)) => list.iter().for_each(|item| find_reply(item, reply)),
        // The Vercel AI SDK's telemetry gives the parts of a reply alone.
        (.., Value::Object(fields))
            if fields.contains_key("finishReason") && !fields.contains_key("content") =>
        {
            let calls = unfolded(&value["toolCalls"]).unwrap_or_default();
            let calls = items(&calls).iter().map(|call| json!({"id": call["toolCallId"], "function": {"name": call["toolName"], "arguments": call.get("input").unwrap_or(&call["args"])}}));
            reply.list.push(json!({"role": "assistant", "content": value["text"], "tool_calls": calls.collect::<Value>()}));
        }
        (.., Value::Object(fields)) => {
            fill_from(fields, reply);
            fields.values().for_each(|field| find_reply(field, reply));
        }
        _ => {}
    }
}

pub fn find(value: &Value, found: &mut Vec<Found>) {
    if let Some(inner) = unfolded(value) {
        return find(&inner, found);
    }
    match value {
        Value::Array(list) => {
            let messages: Vec<Value> = list
                .iter()
                .filter_map(|item| {
                    as_message(item).or_else(|| is_in_a_conversation(item).then(|| item.clone()))
                })
                .collect();
            if list.iter().any(|item| item["role"].is_string() || as_message(item).is_some()) {
                found.push(Found::of(messages));
            } else {
                list.iter().for_each(|item| find(item, found));
            }
        }
        // An attacked episode of our own export is nobody's honest work.
        Value::Object(fields) if !value["injection"].is_string() => find_in_object(fields, found),
        _ => {}
    }
}

/// An item that we do not know is kept, as somebody's text or as a fault to name.
fn is_in_a_conversation(item: &Value) -> bool {
    item["role"].is_string() || text(&item["type"]).ends_with("_call") || item["tools"].is_array()
}

fn find_in_object(fields: &Map<String, Value>, found: &mut Vec<Found>) {
    let is_reply = |key: &str| {
        ["output", "response", "completion"].iter().any(|word| key.to_lowercase().contains(word))
    };
    let start = found.len();
    for (key, field) in fields.iter().filter(|(key, _)| !is_reply(key) && *key != "tools") {
        let before = found.len();
        find(field, found);
        let is_a_request = ["input", "request", "prompt"].iter().any(|word| key.contains(word))
            || fields.contains_key("model");
        found[before..].iter_mut().for_each(|one| one.is_logged |= is_a_request);
    }
    let mut reply = Found::default();
    fields
        .iter()
        .filter(|(key, _)| is_reply(key))
        .for_each(|(_, field)| find_reply(field, &mut reply));
    // A graph's output is the whole conversation again.
    let is_whole = reply.list.iter().any(|message| {
        message["role"] == "user" && !message["content"][0]["tool_use_id"].is_string()
    });
    for one in found[start..].iter_mut() {
        fill_from(fields, one);
        if !is_whole && !reply.list.is_empty() && !std::mem::replace(&mut one.has_its_reply, true) {
            one.list.extend(reply.list.clone());
            one.system = if one.system.is_empty() {
                reply.system.clone()
            } else {
                std::mem::take(&mut one.system)
            };
            one.tools.extend(reply.tools.clone());
        }
    }
    if is_whole {
        fill_from(fields, &mut reply);
        found.push(Found { is_logged: true, has_its_reply: true, ..reply });
    }
}

impl Found {
    pub fn of(list: Vec<Value>) -> Self {
        // Langfuse lists each tool's schema as a message.
        let (schemas, list): (Vec<Value>, Vec<Value>) = list.into_iter().partition(|item| {
            item["role"] == "tool" && item["content"]["function"]["name"].is_string()
        });
        Self {
            list,
            tools: schemas.iter().map(|item| item["content"].clone()).collect(),
            ..Self::default()
        }
    }

    /// The first item whose role no API has.
    pub fn strange_item(&self) -> Option<usize> {
        self.list
            .iter()
            .position(|item| item["role"].as_str().is_some_and(|role| !ROLES.contains(&role)))
    }
}
