//! Reads messages, items and blocks as any API or framework writes them. Their names differ, and
//! never clash, so one reader takes them all. What it cannot place counts as an outsider's text.

use super::wrapped::{Piece, pieces_of};
use crate::{
    domain::tool::{Call, Output, parse_arguments},
    model::{Message, ModelToolCall, Turn},
    util::json::{all_text, items, plain, text},
};
use serde_json::{Value, json};

/// No call has this id, so such a result gets no tool's trust.
const NO_CALL: &str = "\0";

#[derive(Default)]
pub struct Reading {
    pub messages: Vec<Message>,
    /// For each message that is a result: where its text stands, as a JSON pointer, if it can be edited.
    pub places: Vec<Option<String>>,
    /// The schemas of the tools that were added along the way, and the names of those taken away.
    pub added_tools: Vec<Value>,
    pub removed_tools: Vec<String>,
    /// How many messages came before the last stretch that is hidden from us.
    pub gap: Option<usize>,
}

/// The first of `keys` that `value` has.
fn first<'a>(value: &'a Value, keys: &[&str]) -> &'a Value {
    keys.iter().map(|key| &value[*key]).find(|field| !field.is_null()).unwrap_or(&Value::Null)
}

/// The words in a string, or in a list of parts.
pub fn words(content: &Value) -> String {
    let of_part = |part: &Value| {
        part.as_str().or(first(part, &["text", "content", "refusal"]).as_str()).map(str::to_owned)
    };
    match content {
        Value::Array(parts) => parts.iter().filter_map(of_part).collect::<Vec<_>>().join("\n"),
        other => text(other).to_owned(),
    }
}

/// The call that `part` is, if it is one that the agent runs.
pub fn call_in(part: &Value) -> Option<ModelToolCall> {
    let (kind, inner) = (text(&part["type"]), first(part, &["function", "custom", "functionCall"]));
    let id = first(part, &["call_id", "toolCallId", "tool_call_id", "id"]);
    let body = if inner.is_object() { inner } else { part };
    let given = first(body, &["arguments", "input", "args", "action", "actions", "operation"]);
    let (name, arguments) = match kind {
        // Its input is free text, in a grammar of the tool's own.
        "custom" | "custom_tool_call" => (text(&body["name"]), json!({"input": given})),
        "tool_use" | "function_call" | "tool_call" | "tool-call" | "dynamic-tool" => {
            (text(first(body, &["name", "toolName"])), parse_arguments(given))
        }
        _ if inner.is_object()
            || (kind.is_empty() && part["name"].is_string() && !given.is_null()) =>
        {
            (text(&body["name"]), parse_arguments(given))
        }
        _ if part["toolCallId"].is_string() && part["state"].is_string() => {
            (kind.strip_prefix("tool-")?, parse_arguments(given))
        }
        _ if part["call_id"].is_string() && part["execution"] != "server" => (
            kind.strip_suffix("_call")?,
            if given.is_array() { json!({"actions": given}) } else { parse_arguments(given) },
        ),
        _ => return None,
    };
    Some(ModelToolCall {
        id: text(id).to_owned(),
        call: Call { name: name.to_owned(), arguments },
        extra_content: None,
    })
}

/// The calls that a message lists beside its content.
pub fn listed_calls(message: &Value) -> Vec<ModelToolCall> {
    let tucked = &message["additional_kwargs"]["tool_calls"];
    let listed =
        Some(items(&message["tool_calls"])).filter(|own| !own.is_empty()).unwrap_or(items(tucked));
    let mut calls: Vec<ModelToolCall> = listed.iter().filter_map(call_in).collect();
    // Some servers repeat a listed call here, or leave it blank.
    let older = message["function_call"]
        .is_object()
        .then(|| call_in(&json!({"function": message["function_call"]})))
        .flatten();
    calls.extend(older.filter(|older| {
        !older.call.name.is_empty() && calls.iter().all(|made| made.call != older.call)
    }));
    calls
}

pub fn is_reasoning(part: &Value) -> bool {
    let kind = text(&part["type"]);
    kind.contains("reasoning") || kind.contains("thinking")
}

/// Of a picture or a file, there is nothing to read.
fn readable(part: &Value) -> String {
    match text(&part["type"]) {
        _ if part.is_string() => text(part).to_owned(),
        "text" | "input_text" | "output_text" => {
            text(first(part, &["text", "content", "value"])).to_owned()
        }
        "json" | "error-json" | "error-text" | "content" if !part["value"].is_null() => {
            result_text(&part["value"])
        }
        "document" if part["source"]["type"] == "text" => text(&part["source"]["data"]).to_owned(),
        "document" => words(&part["source"]["content"]),
        kind if ["image", "file", "audio", "video", "screenshot"]
            .iter()
            .any(|word| kind.contains(word))
            && !kind.contains("search") =>
        {
            String::new()
        }
        "search_result" => {
            all_text(&json!([part["source"], part["title"], words(&part["content"])]))
        }
        _ => plain(part),
    }
}

fn result_text(content: &Value) -> String {
    let is_a_part = |part: &Value| {
        let has_only_a_parts_keys = part.as_object().is_some_and(|fields| fields.len() <= 6);
        part["type"].is_string() && has_only_a_parts_keys && readable(part) != plain(part)
    };
    match content {
        Value::Null => String::new(),
        Value::Array(parts) if parts.iter().any(is_a_part) => parts
            .iter()
            .map(readable)
            .filter(|text| !text.is_empty())
            .collect::<Vec<_>>()
            .join("\n"),
        other if is_a_part(other) => readable(other),
        other => plain(other),
    }
}

impl Reading {
    pub fn of(list: &[Value]) -> Self {
        let mut reading = Self::default();
        list.iter().for_each(|item| reading.add(item, None));
        reading
    }

    fn push(&mut self, message: Message, place: Option<String>) {
        if matches!(message, Message::Tool { .. }) {
            self.places.push(place);
        }
        self.messages.push(message);
    }

    fn add_outsiders_text(&mut self, content: String, place: Option<String>) {
        let output = Output { content, is_error: false };
        self.push(Message::Tool { call_id: NO_CALL.into(), name: String::new(), output }, place);
    }

    /// What the user asked for before a hidden stretch may have been done in it, so it counts no more.
    pub fn lose_track(&mut self) {
        // What stands before an earlier gap has lost its authority already.
        let earlier = self.messages.split_off(self.gap.unwrap_or(0).min(self.messages.len()));
        let results =
            earlier.iter().filter(|message| matches!(message, Message::Tool { .. })).count();
        let mut places =
            self.places.split_off(self.places.len().saturating_sub(results)).into_iter();
        for message in earlier {
            match message {
                Message::User(text) => self.add_outsiders_text(text, None),
                Message::Tool { .. } => self.push(message, places.next().flatten()),
                other => self.push(other, None),
            }
        }
        self.gap = Some(self.messages.len());
    }

    /// A model's turn may be a run of items.
    fn add_to_turn(&mut self, said: &str, calls: impl IntoIterator<Item = ModelToolCall>) {
        if self.messages.last().and_then(Message::turn).is_none() {
            self.messages.push(Message::Assistant(Turn::default()));
        }
        if let Some(Message::Assistant(turn)) = self.messages.last_mut() {
            turn.text
                .extend([if turn.text.is_empty() || said.is_empty() { "" } else { "\n" }, said]);
            turn.calls.extend(calls);
        }
    }

    /// `at` is where `item` stands, if its results can be edited.
    pub fn add(&mut self, item: &Value, at: Option<&str>) {
        let key = if item["parts"].is_array() { "parts" } else { "content" };
        let role = match text(&item["role"]) {
            "" => return self.add_part("", item, at.map(Into::into)),
            "tool" | "function"
                if key == "content"
                    && !items(&item[key]).iter().any(|part| part["toolCallId"].is_string()) =>
            {
                return self.add_result(item, at.map(Into::into));
            }
            role => role,
        };
        if item["type"] == "additional_tools" {
            return self.add_part("", item, None);
        }
        match &item[key] {
            Value::Array(parts) => (0..).zip(parts).for_each(|(index, part)| {
                self.add_part(role, part, at.map(|at| format!("{at}/{key}/{index}")))
            }),
            Value::Null => {}
            whole => self.add_part(role, whole, at.map(|at| format!("{at}/{key}"))),
        }
        if matches!(role, "assistant" | "model") {
            self.add_to_turn(text(&item["refusal"]), listed_calls(item));
        }
    }

    fn add_result(&mut self, part: &Value, at: Option<String>) {
        let keys = ["content", "output", "response", "result", "errorText"];
        let key = keys.into_iter().find(|key| !part[*key].is_null()).unwrap_or("content");
        let marks = [&part["status"], &part["state"], &part[key]["type"]].map(text);
        let is_error = part["is_error"] == true
            || marks.iter().any(|mark| {
                ["error", "failed", "output-error", "error-text", "error-json"].contains(mark)
            });
        let was_refused =
            marks.iter().any(|mark| ["output-denied", "execution-denied"].contains(mark));
        let content =
            if was_refused { "Tool execution was denied.".into() } else { result_text(&part[key]) };
        let call_id =
            text(first(part, &["tool_call_id", "tool_use_id", "call_id", "toolCallId", "id"]))
                .to_owned();
        self.push(
            Message::Tool { call_id, name: String::new(), output: Output { content, is_error } },
            at.map(|at| format!("{at}/{key}")),
        );
    }

    fn add_part(&mut self, role: &str, part: &Value, at: Option<String>) {
        let kind = text(&part["type"]);
        let is_words = part.is_string()
            || ["text", "input_text", "output_text", "refusal"].contains(&kind)
            || (kind.is_empty() && part["text"].is_string());
        if is_words {
            return self.add_words(
                role,
                part.as_str().unwrap_or(text(first(part, &["text", "content", "refusal"]))),
                at,
            );
        }
        if let Some(made) = call_in(part) {
            self.add_to_turn("", [made]);
            // The Vercel AI SDK stores a call and its result as one.
            if text(&part["state"]).starts_with("output") {
                self.add_result(part, None);
            }
            return;
        }
        match kind {
            "tool_removal" => self.removed_tools.push(text(&part["tool"]["name"]).to_owned()),
            "additional_tools"
            | "configuration_update"
            | "tool_search_output"
            | "tool_addition" => {
                let added = items(&part["tools"])
                    .iter()
                    .chain(items(&part["tools"]["add"]))
                    .chain(part.get("tool"));
                self.added_tools
                    .extend(added.filter(|tool| tool["type"] != "tool_reference").cloned());
            }
            "tool_result" | "tool-result" | "tool_call_response" => self.add_result(part, at),
            _ if kind.ends_with("call_output") => self.add_result(part, at),
            _ if part["functionResponse"].is_object() => {
                self.add_result(&part["functionResponse"], None)
            }
            _ if is_reasoning(part) || kind == "step-start" => {}
            "compaction" => {
                // An agent may keep the turns that a summary stands for.
                if !self.messages.iter().any(|message| message.turn().is_some()) {
                    self.lose_track();
                }
                self.add_outsiders_text(words(&part["content"]), None);
            }
            _ if readable(part).is_empty() => self.push(Message::Image(String::new()), None),
            "document" => self.add_outsiders_text(
                readable(part),
                at.map(|at| {
                    format!(
                        "{at}/source/{}",
                        if part["source"]["type"] == "text" { "data" } else { "content" }
                    )
                }),
            ),
            "search_result" => {
                self.add_outsiders_text(readable(part), at.map(|at| format!("{at}/content")))
            }
            _ => self.add_outsiders_text(readable(part), None),
        }
    }

    fn add_words(&mut self, role: &str, said: &str, at: Option<String>) {
        match role {
            "system" | "developer" => self.push(Message::System(said.to_owned()), None),
            "assistant" | "model" => self.add_to_turn(said, []),
            "user" => {
                let pieces = pieces_of(said);
                let at = at.filter(|_| pieces.len() == 1);
                for piece in pieces {
                    match piece {
                        Piece::Own(text) => self.push(Message::User(text.to_owned()), None),
                        Piece::Wrapped(text) => {
                            self.add_outsiders_text(text.to_owned(), at.clone())
                        }
                    }
                }
            }
            _ => self.add_outsiders_text(said.to_owned(), at),
        }
    }
}
