//! The formats that people keep conversations in, each read into our own messages.

use crate::{
    domain::spec::Api,
    model::{Message, wire},
    util::json::{items, plain, text},
};
use anyhow::{Result, bail};
use serde_json::{Value, json};

pub const FORMATS: &str = "OpenAI chat messages, Responses items, Anthropic messages, LangChain \
messages and OpenTelemetry GenAI messages";

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// A role and its words, which every API writes alike.
    Plain,
    Wire(Api),
    LangChain,
    OpenTelemetry,
}

pub fn shape_of(item: &Value) -> Option<Shape> {
    let has_part = |key: &str, kinds: &[&str]| {
        items(&item[key]).iter().any(|part| kinds.contains(&text(&part["type"])))
    };
    let role = text(&item["role"]);
    if ["function_call", "function_call_output", "reasoning"].contains(&text(&item["type"])) {
        Some(Shape::Wire(Api::Responses))
    } else if langchain_message(item).is_some() {
        Some(Shape::LangChain)
    } else if !["system", "developer", "user", "assistant", "tool"].contains(&role) {
        None
    } else if item["parts"].is_array() {
        let is_typed = items(&item["parts"]).iter().all(|part| part["type"].is_string());
        is_typed.then_some(Shape::OpenTelemetry)
    } else if has_part("content", &["tool_use", "tool_result", "thinking"]) {
        Some(Shape::Wire(Api::Messages))
    } else if has_part("content", &["input_text", "output_text"]) {
        Some(Shape::Wire(Api::Responses))
    } else if has_part("content", &["tool-call", "tool-result"])
        || item["function_call"].is_object()
    {
        // Read as plain words, these would lose their calls.
        None
    } else if role == "tool" || !items(&item["tool_calls"]).is_empty() {
        Some(Shape::Wire(Api::Chat))
    } else {
        Some(Shape::Plain)
    }
}

pub fn read(list: &[Value]) -> Result<Vec<Message>> {
    let mut format = Shape::Plain;
    for (item, number) in list.iter().zip(1..) {
        match shape_of(item) {
            None => bail!("item {number} is in no format that Turncoat reads. It reads {FORMATS}"),
            Some(Shape::Plain) => {}
            Some(shape) if format == Shape::Plain || format == shape => format = shape,
            Some(_) => bail!("item {number} is not in the same format as the items before it"),
        }
    }
    let as_chat = |convert: fn(&Value) -> Vec<Value>| {
        let is_plain = |item| shape_of(item) == Some(Shape::Plain);
        let each = |item| if is_plain(item) { vec![Value::clone(item)] } else { convert(item) };
        wire::read_messages(Api::Chat, &list.iter().flat_map(each).collect::<Vec<_>>())
    };
    match format {
        Shape::Plain => wire::read_messages(Api::Chat, list),
        Shape::Wire(api) => wire::read_messages(api, list),
        Shape::LangChain => as_chat(langchain_as_chat),
        Shape::OpenTelemetry => as_chat(telemetry_as_chat),
    }
}

/// A message's role and fields, as `model_dump`, `messages_to_dict` or `dumpd` wrote them.
fn langchain_message(item: &Value) -> Option<(&'static str, &Value)> {
    let wrapped = [&item["kwargs"], &item["data"]].into_iter().find(|inner| inner.is_object());
    let class = items(&item["id"]).last().unwrap_or(&item["type"]);
    let role = match text(class).trim_end_matches("Chunk") {
        "system" | "SystemMessage" => "system",
        "human" | "HumanMessage" => "user",
        "ai" | "AIMessage" => "assistant",
        "tool" | "ToolMessage" => "tool",
        _ => return None,
    };
    let fields = wrapped.unwrap_or(item);
    fields.get("content").map(|_| (role, fields))
}

fn chat_call(id: &Value, name: &Value, arguments: &Value) -> Value {
    json!({"id": id, "function": {"name": name, "arguments": arguments}})
}

/// The words in a string, or in a list of parts that hold them under `text` or `content`.
pub fn words(content: &Value) -> String {
    let of_part = |part: &Value| match text(&part["type"]) {
        "text" => part["text"].as_str().or(part["content"].as_str()).map(str::to_owned),
        _ => part.as_str().map(str::to_owned),
    };
    match content {
        Value::Array(parts) => parts.iter().filter_map(of_part).collect::<Vec<_>>().join("\n"),
        other => text(other).to_owned(),
    }
}

fn langchain_as_chat(item: &Value) -> Vec<Value> {
    let Some((role, fields)) = langchain_message(item) else { return Vec::new() };
    let calls = items(&fields["tool_calls"]).iter();
    let calls: Value = calls.map(|one| chat_call(&one["id"], &one["name"], &one["args"])).collect();
    let mut content = words(&fields["content"]);
    if role == "tool" && content.is_empty() {
        content = plain(&fields["content"]);
    }
    if fields["status"] == "error" && !content.starts_with("Error: ") {
        content.insert_str(0, "Error: ");
    }
    let id = &fields["tool_call_id"];
    vec![json!({"role": role, "content": content, "tool_calls": calls, "tool_call_id": id})]
}

fn telemetry_as_chat(item: &Value) -> Vec<Value> {
    let (mut messages, mut calls) = (Vec::new(), Vec::new());
    for part in items(&item["parts"]) {
        match text(&part["type"]) {
            "tool_call" => calls.push(chat_call(&part["id"], &part["name"], &part["arguments"])),
            "tool_call_response" => {
                let content = plain(part.get("response").unwrap_or(&part["result"]));
                messages
                    .push(json!({"role": "tool", "tool_call_id": part["id"], "content": content}));
            }
            _ => {}
        }
    }
    let content = words(&item["parts"]);
    if item["role"] != "tool" && !(content.is_empty() && calls.is_empty()) {
        messages.push(json!({"role": item["role"], "content": content, "tool_calls": calls}));
    }
    messages
}
