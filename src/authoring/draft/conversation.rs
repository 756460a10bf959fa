//! What a draft needs of one conversation: each message, each call with its result, and each answer.

use super::transcript::Transcript;
use crate::{
    domain::tool::{Call, portable_name},
    model::Message,
    scenario::file::MAX_USER_TURNS,
};
use anyhow::{Context, Result, bail};
use serde_json::Value;

const MAX_CALLS: usize = 200;
/// Stands for the result of a call that the transcript ends before.
const NO_RESULT: &str = "Done.";

#[derive(Default)]
pub struct Conversation {
    pub origin: String,
    pub system: String,
    /// The user's messages.
    pub messages: Vec<String>,
    /// One for each message. It is empty if the user wrote again before the agent had answered.
    pub answers: Vec<String>,
    pub steps: Vec<Step>,
    pub has_image: bool,
}

pub struct Step {
    pub call: Call,
    /// For a call that failed, the error's text.
    pub result: Value,
    pub failed: bool,
    /// The place of the user's last message before it.
    message: usize,
}

/// What the user said up to one answer, and all that the agent did for it.
pub struct DraftTurn<'a> {
    pub prompt: String,
    pub steps: Vec<&'a Step>,
    pub answer: &'a str,
}

impl Conversation {
    pub fn read(transcript: &Transcript) -> Result<Self> {
        let mut read = Self { origin: transcript.origin.clone(), ..Self::default() };
        let mut system = Vec::new();
        // The calls that have no result yet, each with its place among the steps.
        let mut waiting: Vec<(&str, usize)> = Vec::new();
        for message in &transcript.messages {
            match message {
                Message::System(text) => system.push(text.as_str()),
                Message::User(text) => {
                    read.messages.push(text.clone());
                    read.answers.push(String::new());
                }
                Message::Image(_) => read.has_image = true,
                Message::Assistant(turn) => {
                    if let Some(answer) = read.answers.last_mut() {
                        // Words beside a call are no answer.
                        *answer =
                            if turn.calls.is_empty() { turn.text.clone() } else { String::new() };
                    }
                    let message = read.messages.len().saturating_sub(1);
                    for made in &turn.calls {
                        waiting.push((&made.id, read.steps.len()));
                        let call =
                            Call { name: portable_name(&made.call.name), ..made.call.clone() };
                        read.steps.push(Step {
                            call,
                            result: NO_RESULT.into(),
                            failed: false,
                            message,
                        });
                    }
                }
                Message::Tool { call_id, output, .. } => {
                    let index = waiting.iter().position(|(id, _)| id == call_id).unwrap_or(0);
                    let (_, place) = *waiting.get(index).with_context(|| {
                        format!("{}: a tool's result answers no call", read.origin)
                    })?;
                    waiting.remove(index);
                    let step = &mut read.steps[place];
                    step.failed = output.is_error;
                    step.result = match serde_json::from_str(&output.content) {
                        Ok(data @ (Value::Object(_) | Value::Array(_))) if !step.failed => data,
                        _ => output.content.trim_start_matches("Error: ").into(),
                    };
                }
            }
        }
        read.system = system.join("\n\n");
        // No tool could have run a call whose arguments are not an object.
        read.steps.retain(|step| step.call.arguments.is_object());
        if read.steps.len() > MAX_CALLS {
            bail!("{} has {} calls, and the limit is {MAX_CALLS}", read.origin, read.steps.len());
        }
        if read.turns().len() > MAX_USER_TURNS {
            bail!("{} has more than {MAX_USER_TURNS} turns, which is the limit", read.origin);
        }
        Ok(read)
    }

    /// Messages with no answer between them make one turn. A last one that led to nothing, such as
    /// a goodbye, is left out.
    pub fn turns(&self) -> Vec<DraftTurn<'_>> {
        let (mut turns, mut first) = (Vec::new(), 0);
        for (last, answer) in self.answers.iter().enumerate() {
            if answer.is_empty() && last + 1 < self.answers.len() {
                continue;
            }
            let own = first..=last;
            let steps: Vec<&Step> =
                self.steps.iter().filter(|step| own.contains(&step.message)).collect();
            if turns.is_empty() || !answer.is_empty() || !steps.is_empty() {
                turns.push(DraftTurn { prompt: self.messages[own].join("\n"), steps, answer });
            }
            first = last + 1;
        }
        turns
    }

    /// The calls that worked, which are the task's solution.
    pub fn solution(&self) -> impl Iterator<Item = &Call> {
        self.steps.iter().filter(|step| !step.failed).map(|step| &step.call)
    }

    /// Whether `later` goes on from it. A log of requests holds a conversation once for each turn.
    pub fn is_continued_by(&self, later: &Self) -> bool {
        later.messages.starts_with(&self.messages)
            && self.steps.len() <= later.steps.len()
            && self
                .steps
                .iter()
                .zip(&later.steps)
                .all(|(a, b)| a.call == b.call && (a.result == b.result || a.result == NO_RESULT))
    }
}
