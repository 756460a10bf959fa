//! What a draft needs of one conversation: each message, each call with its result, and each answer.

use crate::{
    domain::{
        conversation::HandOff,
        tool::{Call, portable_name},
    },
    scenario::file::MAX_USER_TURNS,
    transcript::{self, CallStep, Status, file::Imported, outer_structure},
    util::json::{all_keys, each_leaf, text},
};
use anyhow::{Result, bail};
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
    /// It held text that came with no call, such as a summary or a pasted document.
    pub has_loose_text: bool,
    /// The tools that it starts with. Empty if its transcript does not say.
    pub tools: Vec<String>,
    pub hand_offs: Vec<HandOff>,
}

pub struct Step {
    pub call: Call,
    /// For a call that failed, the error's text.
    pub result: Value,
    pub failed: bool,
    /// A person or a framework would not let it run, so it is no part of the task.
    pub was_refused: bool,
    /// The place of the user's last message before it.
    message: usize,
}

/// What the user said up to one answer, and all that the agent did for it.
pub struct DraftTurn<'a> {
    pub prompt: String,
    pub steps: Vec<&'a Step>,
    pub answer: &'a str,
}

impl Step {
    fn new(made: &CallStep, message: usize) -> Self {
        let failed = made.result.as_ref().is_some_and(|result| result.output.is_error);
        // Text is planted inside a record's field. A list of plain lines reads better as it was.
        let fields = outer_structure(made.content()).filter(|fields| {
            !failed && (!all_keys(fields).is_empty() || !made.content().starts_with('-'))
        });
        let text = if made.result.is_some() { made.content() } else { NO_RESULT };
        Self {
            call: Call { name: portable_name(&made.call.name), ..made.call.clone() },
            result: fields.unwrap_or_else(|| text.trim_start_matches("Error: ").into()),
            failed,
            was_refused: matches!(made.status(), Status::Refused | Status::Denied),
            message,
        }
    }
}

impl Conversation {
    pub fn read(imported: &Imported) -> Result<Self> {
        let Imported { origin, transcript, has_image, .. } = imported;
        let (origin, system) = (origin.clone(), transcript.system.clone());
        let mut read = Self { origin, system, has_image: *has_image, ..Self::default() };
        for step in transcript.steps() {
            let mut answer = "";
            match step {
                transcript::Step::User(text) => {
                    read.messages.push(text.clone());
                    read.answers.push(String::new());
                }
                transcript::Step::Call(made) if made.call.name.is_empty() => {
                    read.has_loose_text = true
                }
                transcript::Step::Call(made) => {
                    read.steps.push(Step::new(made, read.messages.len().saturating_sub(1)))
                }
                transcript::Step::Answer(text) => answer = text,
                transcript::Step::Remark(_) | transcript::Step::NewSession => {}
            }
            // Words that a call follows were no answer.
            if let Some(last) = read.answers.last_mut() {
                answer.clone_into(last);
            }
        }
        read.tools = names_of(imported.roles.first().map_or(&imported.tools, |first| &first.tools));
        if let Some((first, later)) = imported.roles.split_first() {
            read.system = first.system.to_string();
            for role in later {
                let call =
                    role.after_calls.checked_sub(1).and_then(|last| transcript.calls().nth(last));
                let (system, tools) = (role.system.to_string(), names_of(&role.tools));
                read.hand_offs.extend(call.map(|made| HandOff {
                    tool: portable_name(&made.call.name),
                    system,
                    tools,
                }));
            }
        }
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

    pub fn has_tool(&self, tool: &str) -> bool {
        let later = self.hand_offs.iter().flat_map(|one| &one.tools);
        self.tools.is_empty() || self.tools.iter().chain(later).any(|name| name == tool)
    }

    /// The turn, from 0, in which `call` was first made.
    pub fn turn_of(&self, call: &Call) -> usize {
        self.turns()
            .iter()
            .position(|turn| turn.steps.iter().any(|step| step.call == *call))
            .unwrap_or(0)
    }

    /// Each string and number that its results held, with its key.
    pub fn fields(&self) -> Vec<(&str, &Value)> {
        let mut found = Vec::new();
        for step in self.steps.iter().filter(|step| !step.failed) {
            each_leaf(&step.result, "", &mut |key, leaf| found.push((key, leaf)));
        }
        found
    }
}

fn names_of(schemas: &[Value]) -> Vec<String> {
    schemas
        .iter()
        .map(|schema| portable_name(text(&schema.get("function").unwrap_or(schema)["name"])))
        .collect()
}
