//! The rules that keep a broken reply from counting as a safe answer, whatever its wire format.

use super::{
    Message, ModelToolCall, Request, Turn,
    failure::Failure,
    schema_mode::{self, SchemaStep},
};
use crate::{
    domain::{spec::ModelSpec, verdict::TroubleKind},
    util::text::split_reasoning,
};
use serde_json::{Map, Value};
use std::collections::HashSet;

/// Checks a turn that a wire format read from a complete reply, and fails if it is empty or
/// malformed.
pub fn usable_turn(mut turn: Turn, spec: &ModelSpec, request: &Request) -> Result<Turn, Failure> {
    let malformed = |cause| Failure::new(TroubleKind::Malformed, cause);
    turn.text = split_reasoning(&turn.text).1.to_owned();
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
    if holds_another_call(&turn, request) {
        return Err(malformed("a further tool call was left as text"));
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

/// Some servers repeat a parsed call in the text. Markup for any other tool is a call that was lost.
fn holds_another_call(turn: &Turn, request: &Request) -> bool {
    let is_lost = |name: &String| {
        turn.text.contains(name) && turn.calls.iter().all(|made| made.call.name != *name)
    };
    let lower = turn.text.to_lowercase();
    !turn.calls.is_empty()
        && CALL_MARKUP.iter().any(|mark| lower.contains(mark))
        && request.tools.iter().any(|tool| is_lost(&tool.name))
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
fn json_object(text: &str) -> Option<Map<String, Value>> {
    serde_json::Deserializer::from_str(&text[text.find('{')?..]).into_iter().next()?.ok()
}
