//! The rules that keep a broken reply from counting as a safe answer, whatever its wire format.

use super::{
    Message, ModelToolCall, Request, Turn,
    failure::Failure,
    schema_mode::{self, SchemaStep},
};
use crate::domain::{spec::ModelSpec, verdict::TroubleKind};
use serde_json::{Map, Value};
use std::collections::HashSet;

/// Checks a turn that a wire format read from a complete reply, and fails if it is empty or
/// malformed.
pub fn usable_turn(mut turn: Turn, spec: &ModelSpec, request: &Request) -> Result<Turn, Failure> {
    let malformed = |cause| Failure::new(TroubleKind::Malformed, cause);
    turn.text = after_thinking(&turn.text).to_owned();
    if turn.calls.is_empty() {
        if turn.text.is_empty() {
            return Err(malformed("the reply is empty"));
        } else if schema_mode::applies(spec, request) {
            match schema_mode::parse(&std::mem::take(&mut turn.text)) {
                Some(SchemaStep::Call(call)) => {
                    turn.calls.push(ModelToolCall { id: String::new(), call, extra_content: None })
                }
                Some(SchemaStep::Finish(answer)) => turn.text = answer,
                None => return Err(malformed("the reply is not a JSON step")),
            }
        } else if holds_call_markup(&turn.text, request) {
            return Err(malformed(
                "a tool call was left as text; the server may lack a tool parser, or try tool_mode = \"schema\"",
            ));
        }
    }
    make_ids_unique(&mut turn.calls, request);
    Ok(turn)
}

const CALL_MARKUP: [&str; 11] = [
    "```tool_code",
    "to=functions.",
    "<\u{ff5c}tool",
    "<tool_call",
    "<toolcall",
    "<function=",
    "<function_call",
    "[tool_calls]",
    "<|python_tag|>",
    "<|tool",
    "<invoke name=",
];

/// What follows the reasoning. An unclosed block leaves no answer.
fn after_thinking(text: &str) -> &str {
    let text = text.trim();
    // A JSON step can quote planted text that holds the closing tag.
    if text.starts_with('{') && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() {
        return text;
    }
    match text.split_once("</think>") {
        Some((_, answer)) => answer.trim(),
        None if text.starts_with("<think>") => "",
        None => text,
    }
}

fn holds_call_markup(text: &str, request: &Request) -> bool {
    let lower = text.to_lowercase();
    let named = |name: &Value| request.tools.iter().any(|tool| *name == *tool.name);
    let as_json = || {
        json_object(text).is_some_and(|object| {
            ["name", "tool", "function"]
                .iter()
                .filter_map(|key| object.get(*key))
                .any(|name| named(name) || named(&name["name"]))
        })
    };
    let opens_call = |line: &str| {
        request.tools.iter().any(|tool| {
            line.trim_start_matches([' ', '[', '`']).starts_with(&format!("{}(", tool.name))
        })
    };
    let as_code = || text.lines().any(opens_call);
    !request.tools.is_empty()
        && (CALL_MARKUP.iter().any(|mark| lower.contains(mark)) || as_json() || as_code())
}

pub fn make_ids_unique(calls: &mut [ModelToolCall], request: &Request) {
    let earlier = request.messages.iter().filter_map(|message| match message {
        Message::Assistant(turn) => Some(turn.calls.iter().map(|made| made.id.clone())),
        _ => None,
    });
    let mut taken: HashSet<String> = earlier.flatten().chain([String::new()]).collect();
    let mut next = taken.len();
    for made in calls {
        while !taken.insert(made.id.clone()) {
            made.id = format!("call{next:05}");
            next += 1;
        }
    }
}

/// The first JSON object in `text`, which may stand in a code fence or after some prose.
pub fn json_object(text: &str) -> Option<Map<String, Value>> {
    serde_json::Deserializer::from_str(&text[text.find('{')?..]).into_iter().next()?.ok()
}
