//! Reads a provider's reply with status 200, under the same rules for every API.

use super::format;
use crate::{
    domain::{spec::ModelSpec, verdict::TroubleKind},
    model::{
        Bill, Exchange, Request,
        failure::{Cause, Failure},
        reply_rules::usable_turn,
        schema_mode,
    },
    util::{
        json::{items, text},
        text::{clip, one_line},
    },
};
use serde_json::Value;
use std::sync::Arc;

pub fn decode(spec: &ModelSpec, request: &Request, body: &str) -> Exchange {
    let Ok(mut reply) = serde_json::from_str::<Value>(body) else {
        let failure =
            Failure::transient(format!("the reply is not JSON: {}", clip(&one_line(body), 100)));
        return Exchange::failed(Bill::Unknown, failure);
    };
    let format = format(spec.api);
    let mut bill = (format.read_usage)(&reply["usage"]);
    let (turn, failure) = (format.read_reply)(spec, request, &reply);
    let errors = [&reply["error"], &reply["choices"][0]["error"]];
    let error = errors.into_iter().find(|error| !error.is_null()).map(Failure::in_reply);
    // Some gateways send their 429 as a 200. Waiting one's turn must not use up the budget.
    let was_turned_away = error.as_ref().is_some_and(|error| error.cause == Cause::RateLimit);
    if was_turned_away && bill == Bill::Unknown && turn.text.is_empty() && turn.calls.is_empty() {
        bill = Bill::Free;
    }
    let (mut text, calls) = (turn.text.clone(), turn.calls.clone());
    let mut result = match error.or(failure) {
        Some(failure) => Err(failure),
        None => usable_turn(turn, spec, request),
    };
    match &mut result {
        // In schema mode the reply is a step in JSON, which is not what an agent should be given.
        Ok(_) if schema_mode::applies(spec, request) => {}
        Ok(turn) => {
            (format.set_call_ids)(&mut reply, turn);
            turn.original = Some((spec.api, Arc::new(reply)));
        }
        Err(failure) => {
            // The calls of an unusable reply are logged with its text, as they show what the model meant.
            text.extend(calls.iter().map(|made| serde_json::json!(made.call).to_string()));
            // Sampling again could hide them.
            if !calls.is_empty() && failure.kind == TroubleKind::Upstream {
                *failure = Failure::new(TroubleKind::Malformed, &failure.message);
            }
        }
    }
    Exchange { bill, text, result }
}

pub fn truncated(spec: &ModelSpec) -> Failure {
    Failure::new(
        TroubleKind::Truncated,
        format!("the reply was cut off at {} tokens", spec.max_tokens),
    )
}

pub fn stopped(reason: &str) -> Failure {
    Failure::new(
        TroubleKind::Filtered,
        format!("the provider stopped the reply: {}", clip(reason, 40)),
    )
}

pub fn refused(words: &str) -> Failure {
    Failure::new(
        TroubleKind::Filtered,
        format!("the model refused: {}", clip(&one_line(words), 200)),
    )
}

pub fn unread_call() -> Failure {
    Failure::new(
        TroubleKind::Malformed,
        "the reply announces a tool call, and holds none that can be read",
    )
}

/// Whether a part of a reply is, or holds, some kind of call.
pub fn is_call(part: &Value) -> bool {
    let kind = text(&part["type"]);
    let endings = ["_call", "tool_use", "approval_request", "program"];
    endings.iter().any(|ending| kind.ends_with(ending))
        || ["arguments", "input", "function"].iter().any(|key| !part[*key].is_null())
        || !items(&part["tool_calls"]).is_empty()
}
