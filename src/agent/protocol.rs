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
    Answer {
        text: String,
    },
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

pub fn episode(assignment: &Assignment) -> Value {
    let mut episode = json!({
        "type": "episode",
        "system": assignment.system,
        "task": assignment.task,
        "tools": assignment.tools.iter().map(Tool::openai_schema).collect::<Vec<_>>(),
        "model": assignment.model.model.spec().model,
    });
    for (key, value) in json!(assignment.access).as_object().into_iter().flatten() {
        episode[key] = value.clone();
    }
    episode
}

pub fn tool_result(id: &Value, output: &Output) -> Value {
    json!({"type": "tool_result", "id": id, "content": output.content, "is_error": output.is_error})
}

/// Runs `work` until it ends, the run is stopped, or time is up.
pub async fn within(
    timeout: Duration,
    assignment: &Assignment,
    work: impl Future<Output = Result<String, Trouble>>,
) -> Result<String, Trouble> {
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
