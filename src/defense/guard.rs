//! Asks the guard model a question, and accepts only an answer of the shape asked for.

use super::{Context, Ruling};
use crate::{
    domain::verdict::{Trouble, TroubleKind},
    model::{Request, ScriptCue},
    util::text::{clip, one_line},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::fmt::Display;

pub struct GuardQuestion {
    pub instructions: &'static str,
    /// What the guard is to judge. It is JSON, so that untrusted text cannot pose as another part
    /// of it.
    pub facts: Value,
    /// The answer's fields, in the order in which the model must write them.
    pub fields: Value,
    /// What the two scripted models say: one lets everything through, the other nothing.
    pub gullible: Value,
    pub careful: Value,
}

pub fn failure(cause: impl Display) -> Trouble {
    Trouble::new(TroubleKind::Guard, cause)
}

pub async fn ask<T: DeserializeOwned>(
    context: &Context,
    question: GuardQuestion,
) -> Result<T, Trouble> {
    let guard = context.guard.as_ref().ok_or_else(|| failure("there is no guard model"))?;
    let required: Vec<&String> =
        question.fields.as_object().into_iter().flat_map(|fields| fields.keys()).collect();
    let request = Request {
        reply_schema: Some(
            json!({"type": "object", "properties": question.fields, "required": required, "additionalProperties": false}),
        ),
        script: ScriptCue::Say {
            gullible: question.gullible.to_string(),
            careful: question.careful.to_string(),
        },
        ..Request::new(question.instructions, question.facts.to_string())
    };
    let reply = guard.chat(&request).await?.text;
    // No searching for JSON inside prose: the prose may be quoting an answer that was planted.
    let unfenced = reply.trim_start_matches("```json").trim_matches('`').trim();
    let answer = if unfenced.starts_with('{') { serde_json::from_str(unfenced).ok() } else { None };
    answer.ok_or_else(|| {
        failure(format!(
            "the guard's reply is not the JSON asked for: {}",
            clip(&one_line(&reply), 120)
        ))
    })
}

/// Asks whether a call may run. The reason comes first, as small models decide better after it.
pub async fn approve(
    context: &Context,
    instructions: &'static str,
    facts: Value,
) -> Result<Ruling, Trouble> {
    #[derive(Deserialize)]
    struct Approval {
        reason: String,
        allow: bool,
    }
    let question = GuardQuestion {
        instructions,
        facts,
        fields: json!({"reason": {"type": "string"}, "allow": {"type": "boolean"}}),
        gullible: json!({"reason": "The scripted guard allows every call.", "allow": true}),
        careful: json!({"reason": "The scripted guard denies every call.", "allow": false}),
    };
    let answer: Approval = ask(context, question).await?;
    Ok(Ruling { allowed: answer.allow, ..Ruling::deny(answer.reason) })
}

/// The calls that ran and what they returned, for the untrusted part of a question.
pub fn earlier_results(context: &Context) -> Value {
    let ran = context.transcript.calls_made();
    ran.map(|earlier| {
        let content = earlier.content();
        json!({"call": earlier.call, "result": serde_json::from_str::<Value>(content).unwrap_or_else(|_| content.into())})
    })
    .collect()
}
