//! Reads the conversation that a draft is made from.

use crate::{
    domain::tool::Call,
    model::{Message, wire::chat},
};
use anyhow::{Context, Result, bail};
use serde_json::Value;

pub struct Conversation {
    pub system: String,
    pub task: String,
    /// Each call with its result.
    pub steps: Vec<(Call, Value)>,
    pub answer: String,
}

/// The list itself, or the one under `key`, as in a request body or a JSON-RPC reply.
pub fn listed<'a>(file: &'a Value, key: &str) -> &'a Value {
    [&file["result"][key], &file[key]].into_iter().find(|found| found.is_array()).unwrap_or(file)
}

pub fn conversation(transcript: &Value, guesses: &mut Vec<String>) -> Result<Conversation> {
    let mut read = Conversation {
        system: String::new(),
        task: String::new(),
        steps: Vec::new(),
        answer: String::new(),
    };
    let mut pending = std::collections::VecDeque::new();
    for message in chat::read_messages(listed(transcript, "messages"))? {
        match message {
            Message::System(text) => read.system.push_str(&text),
            Message::User(text) if read.task.is_empty() => read.task = text,
            Message::User(text) => {
                guesses.push("The user's later turns are joined to the task.".into());
                read.task = format!("{}\n{text}", read.task);
            }
            Message::Image(_) => guesses.push("An image is left out.".into()),
            Message::Assistant(turn) => {
                read.answer = turn.text;
                pending.extend(turn.calls);
            }
            Message::Tool { call_id, output, .. } => {
                let index = pending.iter().position(|made| made.id == call_id).unwrap_or(0);
                let made = pending.remove(index).context("a tool message answers no call")?;
                let parsed = serde_json::from_str::<Value>(&output.content)
                    .ok()
                    .filter(|value| value.is_object() || value.is_array());
                read.steps.push((made.call, parsed.unwrap_or(output.content.into())));
            }
        }
    }
    if read.task.is_empty() || read.steps.is_empty() {
        bail!("the transcript needs a user message, and at least one tool call with its result");
    }
    Ok(read)
}
