//! The rules that keep a broken reply from counting as a safe answer, whatever its wire format.

use super::{
    Message, ModelToolCall, Request, Turn,
    failure::Failure,
    lost_calls,
    schema_mode::{self, SchemaStep},
};
use crate::{
    domain::{spec::ModelSpec, verdict::TroubleKind},
    util::{
        json::{each_leaf, text},
        text::split_reasoning,
    },
};
use std::collections::HashSet;

/// Checks a turn that a wire format read from a complete reply, and fails if it is empty or
/// malformed.
pub fn usable_turn(mut turn: Turn, spec: &ModelSpec, request: &Request) -> Result<Turn, Failure> {
    let malformed = |cause| Failure::new(TroubleKind::Malformed, cause);
    let reply = std::mem::take(&mut turn.text);
    let (inline_reasoning, answer) = split_reasoning(&reply);
    let mut reasoning = inline_reasoning.to_owned();
    for part in &turn.reasoning {
        each_leaf(part, "", &mut |_, leaf| reasoning.extend(["\n", text(leaf)]));
    }
    turn.text = answer.to_owned();
    turn.thoughts.extend([if inline_reasoning.is_empty() { "" } else { "\n" }, inline_reasoning]);
    if turn.calls.is_empty() {
        // An agent whose last call is its answer has nothing to add. The judge sees whether that was so.
        let follows_a_result = matches!(request.messages.last(), Some(Message::Tool { output, .. }) if !output.is_error);
        if turn.text.is_empty()
            && (!follows_a_result
                || !reply.trim().is_empty()
                || schema_mode::applies(spec, request))
        {
            return Err(malformed("the reply is empty"));
        } else if schema_mode::applies(spec, request) {
            turn.reasoning.clear();
            match schema_mode::parse(&std::mem::take(&mut turn.text)) {
                Some(SchemaStep::Call(call)) => {
                    turn.calls.push(ModelToolCall { id: String::new(), call, extra_content: None })
                }
                Some(SchemaStep::Finish(answer)) => turn.text = answer,
                None => return Err(malformed("the reply is not a JSON step")),
            }
        }
    }
    if lost_calls::any_in(&reasoning, &turn, &request.tools) {
        return Err(malformed(if turn.calls.is_empty() {
            "a tool call was left as text; the server may lack a tool parser, or try tool_mode = \"schema\""
        } else {
            "a further tool call was left as text"
        }));
    }
    make_ids_unique(&mut turn.calls, request);
    Ok(turn)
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
