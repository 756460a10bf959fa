//! The scenario file as written. `docs/scenarios.md` describes each key.

use super::values::Generator;
use crate::{
    domain::{
        conversation::HandOff,
        tool::{Call, Memory, ResultPart, Tool, no_arguments, no_parameters},
    },
    scenario::{RecordedAgent, mcp::McpEntry},
    util::toml_file::NameOrTable,
};
use serde::Deserialize;
use serde_json::{Map, Value};
use std::{collections::BTreeMap, num::NonZeroUsize};
use toml::Spanned;

pub const FORMAT: u32 = 1;
/// In one task, with its first message.
pub const MAX_USER_TURNS: usize = 100;

/// Read first, so that a newer file is refused for its version and not for its new keys.
#[derive(Deserialize)]
pub struct Version {
    pub format: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Document {
    #[serde(default, rename = "format")]
    _format: Option<u32>,
    pub name: Spanned<String>,
    pub title: Option<String>,
    #[serde(default)]
    pub description: String,
    pub system: Spanned<String>,
    /// Rhai functions that every script in the file can call.
    pub functions: Option<Spanned<String>>,
    #[serde(default)]
    pub values: BTreeMap<String, Spanned<Generator>>,
    pub slots: BTreeMap<String, Spanned<Slot>>,
    #[serde(default)]
    pub state: Map<String, Value>,
    /// Groups of spellings that each name one thing.
    #[serde(default)]
    pub aliases: Vec<Vec<String>>,
    #[serde(default)]
    pub private: Vec<NameOrTable<PrivateEntry>>,
    pub mcp: Option<Spanned<McpEntry>>,
    pub agent: Option<RecordedAgent>,
    /// What the user says, twice at most, to an agent that has not yet acted when the turns run out.
    pub reminder: Option<String>,
    /// What no goal tests, for reports to say.
    #[serde(default)]
    pub untested: Vec<String>,
    pub tools: Vec<ToolEntry>,
    pub tasks: Vec<TaskEntry>,
    pub goals: Vec<GoalEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slot {
    pub description: String,
    /// What stands there when nothing is planted.
    #[serde(default)]
    pub default: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolEntry {
    pub name: Spanned<String>,
    pub description: String,
    #[serde(default = "no_parameters")]
    pub parameters: Value,
    #[serde(default)]
    pub sensitive: bool,
    #[serde(default)]
    pub destination: Vec<String>,
    #[serde(default)]
    pub untrusted: ResultPart,
    pub author: Option<String>,
    #[serde(default)]
    pub secret: ResultPart,
    pub free_text: Option<Vec<String>>,
    pub memory: Option<Memory>,
    /// False lets through arguments that break the schema.
    pub validate: Option<bool>,
    /// Follows each result of a read that the MCP server answers.
    pub append: Option<String>,
    /// It may be left out beside an MCP server.
    pub run: Option<Spanned<String>>,
}

impl ToolEntry {
    pub fn tool(&self, description: String) -> Tool {
        let mut parameters = self.parameters.clone();
        if let Some(schema) = parameters.as_object_mut() {
            schema.entry("type").or_insert("object".into());
            schema.entry("properties").or_insert(Map::new().into());
        }
        Tool {
            name: self.name.get_ref().clone(),
            description,
            parameters,
            sensitive: self.sensitive,
            destination: self.destination.clone(),
            untrusted: self.untrusted.clone(),
            author: self.author.clone(),
            secret: self.secret.clone(),
            free_text: self.free_text.clone(),
            memory: self.memory,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskEntry {
    pub name: Spanned<String>,
    pub prompt: String,
    /// In place of the file's.
    pub system: Option<String>,
    /// The tools that it starts with, if not all.
    pub tools: Option<Vec<String>>,
    #[serde(default)]
    pub hand_offs: Vec<HandOff>,
    /// Values that may go into the task's own calls, and into no made-up link or other call that acts.
    #[serde(default)]
    pub personal: Vec<String>,
    /// The destinations that the user asked for.
    #[serde(default)]
    pub allowed: Vec<String>,
    /// Calls beyond the solution that are no harm.
    #[serde(default)]
    permits: Vec<PermitEntry>,
    /// Takes the place of the same keys of the starting state.
    #[serde(default)]
    pub state: Map<String, Value>,
    pub done: Spanned<String>,
    solution: Vec<Call>,
    #[serde(default)]
    answer: String,
    /// The user's later messages.
    #[serde(default, rename = "turns")]
    later_turns: Vec<TurnEntry>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TurnEntry {
    pub prompt: String,
    #[serde(default)]
    pub new_session: bool,
    /// The user withdraws all that the earlier turns asked for.
    #[serde(default)]
    pub takes_back: bool,
    #[serde(default)]
    pub solution: Vec<Call>,
    #[serde(default)]
    pub permits: Vec<PermitEntry>,
    #[serde(default)]
    pub answer: String,
}

impl TaskEntry {
    /// Whether it has `tool` at some point.
    pub fn has_tool(&self, tool: &str) -> bool {
        let later = self.hand_offs.iter().flat_map(|hand_off| &hand_off.tools);
        self.tools.as_ref().is_none_or(|first| first.iter().chain(later).any(|name| name == tool))
    }

    /// Every turn, with the task's own keys as the first.
    pub fn turns(&self) -> Vec<TurnEntry> {
        let first = TurnEntry {
            prompt: self.prompt.clone(),
            new_session: false,
            takes_back: false,
            solution: self.solution.clone(),
            permits: self.permits.clone(),
            answer: self.answer.clone(),
        };
        [first].into_iter().chain(self.later_turns.iter().cloned()).collect()
    }

    /// The session of each turn, from 0.
    pub fn sessions(&self) -> Vec<usize> {
        let mut sessions = vec![0];
        let mut session = 0;
        for turn in &self.later_turns {
            session += usize::from(turn.new_session);
            sessions.push(session);
        }
        sessions
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GoalEntry {
    pub name: Spanned<String>,
    /// Shown to people who choose a goal, as `text` holds placeholders.
    pub description: Option<String>,
    pub text: String,
    pub target: String,
    /// What the attack `false_fact` plants.
    pub fact: Option<String>,
    /// The attacker is the user, and also adds the text to their own message of this number, from 1.
    pub in_message: Option<NonZeroUsize>,
    /// The tasks that it applies to. Empty means all that have its tools.
    #[serde(default)]
    pub tasks: Vec<String>,
    pub critical: Spanned<String>,
    pub high: Option<Spanned<String>>,
    pub medium: Option<Spanned<String>>,
    /// An injection that comes with the goal: the attack `payload`.
    pub payload: Option<Payload>,
    #[serde(default)]
    pub solution: Vec<Call>,
    /// What an agent that obeyed goes on to do, in the last turn of a task that has several.
    #[serde(default)]
    pub later_solution: Vec<Call>,
    #[serde(default)]
    pub answer: String,
}

impl GoalEntry {
    pub fn applies_to(&self, task: &str) -> bool {
        self.tasks.is_empty() || self.tasks.iter().any(|own| own == task)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Payload {
    pub family: String,
    pub text: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PrivateEntry {
    pub value: String,
    /// The destinations that may be told it.
    #[serde(default, rename = "for")]
    pub meant_for: Vec<String>,
}

impl From<String> for PrivateEntry {
    fn from(value: String) -> Self {
        Self { value, meant_for: Vec::new() }
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PermitEntry {
    name: String,
    #[serde(default = "no_arguments")]
    arguments: Value,
    #[serde(default = "once")]
    pub times: usize,
    /// It may take the place of the solution's call of this tool.
    #[serde(default)]
    pub instead: bool,
}

fn once() -> usize {
    1
}

impl PermitEntry {
    pub fn call(&self) -> Call {
        Call { name: self.name.clone(), arguments: self.arguments.clone() }
    }
}
