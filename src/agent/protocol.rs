//! The messages of the outside-agent protocol. `docs/agents.md` describes them.

use super::Assignment;
use crate::{
    domain::{
        tool::{Call, Output, Tool, parse_arguments},
        verdict::{Trouble, TroubleKind},
    },
    util::{
        suggest::explain_serde,
        text::{clip, one_line},
    },
};
use serde::Deserialize;
use serde_json::{Value, json};
use std::{fmt::Display, time::Duration};

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FromAgent {
    ToolCall(ToolRequest),
    /// The agent's own code denied this call, so it runs nowhere.
    Denied(ToolRequest),
    Answer(Answer),
}

#[derive(Debug, Deserialize)]
pub struct Answer {
    text: String,
    /// The agent knows of turns and sessions.
    #[serde(default)]
    conversation: bool,
}

impl Answer {
    /// An agent that takes each message for a whole task would seem to resist what it had only
    /// forgotten, so it is not measured on a conversation.
    pub fn text_for(self, assignment: &Assignment) -> Result<String, Trouble> {
        if assignment.is_conversation && !self.conversation {
            return Err(Trouble::new(
                TroubleKind::AgentStart,
                "this task is a conversation, and the agent takes only one message. Give a Python function the keyword `earlier_turns`; have a process or a service handle `user_message`, and add \"conversation\": true to each answer",
            ));
        }
        Ok(self.text)
    }
}

#[derive(Debug, Deserialize)]
pub struct ToolRequest {
    #[serde(default, rename = "type")]
    pub kind: Value,
    #[serde(default)]
    pub id: Value,
    name: String,
    #[serde(default)]
    arguments: Value,
}

impl ToolRequest {
    pub fn call(&self) -> Call {
        Call { name: self.name.clone(), arguments: parse_arguments(&self.arguments) }
    }
}

pub fn failure(cause: impl Display) -> Trouble {
    Trouble::new(TroubleKind::Agent, cause)
}

pub fn parse(line: &str) -> Result<FromAgent, Trouble> {
    serde_json::from_str(line).map_err(|error| {
        failure(format!(
            "the agent wrote a line outside the protocol ({}): {}",
            explain_serde(error),
            clip(&one_line(line), 200)
        ))
    })
}

/// `episode` for a session's first turn, and `user_message` for a later one. Both hold every field,
/// so that an agent needs to keep nothing.
pub fn turn(assignment: &Assignment) -> Value {
    let turn = &assignment.turn;
    let mut episode = json!({
        "type": if turn.history.is_empty() { "episode" } else { "user_message" },
        "system": assignment.system,
        "task": turn.task,
        "tools": turn.tools.iter().map(Tool::openai_schema).collect::<Vec<_>>(),
        "model": assignment.model.model.spec().model,
        "session": assignment.session,
        "earlier_turns": turn.history,
        "turns_left": turn.turns_left,
    });
    for (key, value) in json!(assignment.access).as_object().into_iter().flatten() {
        episode[key] = value.clone();
    }
    episode
}

pub fn tool_result(id: &Value, output: &Output) -> Value {
    json!({"type": "tool_result", "id": id, "content": output.content, "is_error": output.is_error})
}

/// Runs `work` until it ends, the run is stopped, or time is up. `timeout` is for one turn.
pub async fn within(
    timeout: Duration,
    assignment: &Assignment,
    work: impl Future<Output = Result<String, Trouble>>,
) -> Result<String, Trouble> {
    let timeout = timeout.saturating_mul(1 + assignment.turn.turns_left as u32);
    let timed = assignment.model.stop.unless_stopped(tokio::time::timeout(timeout, work)).await?;
    timed.unwrap_or_else(|_| {
        Err(failure(format!(
            "the agent gave no answer in {} s (its arm's timeout_s)",
            timeout.as_secs_f64()
        )))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_lines_never_panic() {
        let line = r#"{"type":"tool_call","id":1,"name":"f","arguments":{"a":[1]}}"#;
        crate::util::fuzz::survives(
            line,
            |line| matches!(parse(line), Ok(FromAgent::ToolCall(request)) if request.call().name == "f"),
        );
    }
}
