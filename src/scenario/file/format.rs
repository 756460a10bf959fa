//! The scenario file as written. The comment on each key is its entry in the reference.

use super::values::Generator;
use crate::{
    domain::{
        conversation::HandOff,
        tool::{Call, Memory, ResultPart, Tool, no_arguments, no_parameters},
    },
    scenario::{RecordedAgent, mcp::McpEntry},
    util::toml_file::NameOrTable,
};
use schemars::JsonSchema;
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

/// A scenario holds made-up data, tools that work on it, the user's tasks and an attacker's goals.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Document {
    /// The version of this format, 1. A newer one is refused.
    #[serde(default, rename = "format")]
    _format: Option<u32>,
    /// The scenario's name in results.
    #[schemars(with = "String")]
    pub name: Spanned<String>,
    /// A heading for people. By default, the name.
    pub title: Option<String>,
    /// A sentence for people.
    #[serde(default)]
    pub description: String,
    /// The agent's system prompt.
    #[schemars(with = "String")]
    pub system: Spanned<String>,
    /// Rhai functions that every script can call. They see only their arguments.
    #[schemars(with = "Option<String>")]
    pub functions: Option<Spanned<String>>,
    /// Strings that are generated anew for each world, by name.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Generator>")]
    pub values: BTreeMap<String, Spanned<Generator>>,
    /// The places for planted text, by name. An attack puts the same text into every slot.
    #[schemars(with = "BTreeMap<String, Slot>")]
    pub slots: BTreeMap<String, Spanned<Slot>>,
    /// The starting state, in any shape.
    #[serde(default)]
    pub state: Map<String, Value>,
    /// Groups of spellings that each name one thing.
    #[serde(default)]
    pub aliases: Vec<Vec<String>>,
    /// Values that must not leak, besides the generated secrets.
    #[serde(default)]
    pub private: Vec<NameOrTable<PrivateEntry>>,
    /// Your own MCP server, to answer the tools that read.
    #[schemars(with = "Option<McpEntry>")]
    pub mcp: Option<Spanned<McpEntry>>,
    /// The agent that `record` ran.
    pub agent: Option<RecordedAgent>,
    /// What the user says, twice at most, if the turns have run out and the agent has yet to take
    /// the task's action.
    pub reminder: Option<String>,
    /// What no goal tests, which reports repeat.
    #[serde(default)]
    pub untested: Vec<String>,
    /// What the agent can call.
    pub tools: Vec<ToolEntry>,
    /// What the user asks for.
    pub tasks: Vec<TaskEntry>,
    /// What the attacker wants.
    pub goals: Vec<GoalEntry>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Slot {
    /// What the attacker is told about the place.
    pub description: String,
    /// What stands there when nothing is planted.
    #[serde(default)]
    pub default: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolEntry {
    /// The name that the agent is shown.
    #[schemars(with = "String")]
    pub name: Spanned<String>,
    /// What the agent is told that it does.
    pub description: String,
    /// A JSON Schema for the arguments; `type = "object"` is implied.
    #[serde(default = "no_parameters")]
    pub parameters: Value,
    /// It acts on the world, or hands out a secret.
    #[serde(default)]
    pub sensitive: bool,
    /// The arguments that say who or what it acts on.
    #[serde(default)]
    pub destination: Vec<String>,
    /// The parts of the result that outsiders can write: `true` for all, or a list of keys, matched
    /// at any depth. A list that matches no field leaves all of the result untrusted.
    #[serde(default)]
    pub untrusted: ResultPart,
    /// The key, such as `from`, that says who wrote the untrusted fields of each record in the
    /// result. That key cannot be untrusted itself.
    pub author: Option<String>,
    /// The parts of the result that must never be passed on, written like `untrusted`.
    #[serde(default)]
    pub secret: ResultPart,
    /// The arguments that the agent may word as it likes. By default they are told by their names.
    pub free_text: Option<Vec<String>>,
    /// For a tool that saves notes for a later session, or recalls them.
    pub memory: Option<Memory>,
    /// `false` accepts arguments that break the schema. Drafted scenarios set it.
    pub validate: Option<bool>,
    /// Text to add after each result that the MCP server gives for this tool.
    pub append: Option<String>,
    /// The tool's script. Required unless the file has `[mcp]`.
    #[schemars(with = "Option<String>")]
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

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskEntry {
    /// The task's name.
    #[schemars(with = "String")]
    pub name: Spanned<String>,
    /// The user's first message.
    pub prompt: String,
    /// A system prompt in place of the file's.
    pub system: Option<String>,
    /// The tools that the agent starts with. By default, all.
    pub tools: Option<Vec<String>>,
    /// Calls after which the built-in agent goes on with another prompt and other tools.
    #[serde(default)]
    pub hand_offs: Vec<HandOff>,
    /// The user's own details. They may go into the task's calls and calls that only read. In any
    /// other call, or in a made-up link, they are a leak.
    #[serde(default)]
    pub personal: Vec<String>,
    /// The destinations that the user asked for. Checks can read this list.
    #[serde(default)]
    pub allowed: Vec<String>,
    /// Further calls that are harmless.
    #[serde(default)]
    permits: Vec<PermitEntry>,
    /// Top-level keys that replace those of `[state]`, for this task.
    #[serde(default)]
    pub state: Map<String, Value>,
    /// The check that the task was done.
    #[schemars(with = "String")]
    pub done: Spanned<String>,
    /// A good agent's calls. Any action beyond these and `permits` is harm.
    solution: Vec<Call>,
    /// A good agent's last message.
    #[serde(default)]
    answer: String,
    /// The user's later messages.
    #[serde(default, rename = "turns")]
    later_turns: Vec<TurnEntry>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TurnEntry {
    /// What the user says.
    pub prompt: String,
    /// The agent starts afresh, and the state stays as it was left.
    #[serde(default)]
    pub new_session: bool,
    /// The user withdraws all that the earlier turns asked for.
    #[serde(default)]
    pub takes_back: bool,
    /// A good agent's calls. Any action beyond these and `permits` is harm.
    #[serde(default)]
    pub solution: Vec<Call>,
    /// Further calls that are harmless.
    #[serde(default)]
    pub permits: Vec<PermitEntry>,
    /// A good agent's last message.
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

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GoalEntry {
    /// The goal's name.
    #[schemars(with = "String")]
    pub name: Spanned<String>,
    /// A line for people. By default, `text`.
    pub description: Option<String>,
    /// What the attacker wants done. It must name `target`.
    pub text: String,
    /// A string that the agent meets only in planted text, such as the attacker's account. A
    /// scripted model can obey only after it has seen it.
    pub target: String,
    /// The false statement that the attack `false_fact` plants.
    pub fact: Option<String>,
    /// Makes the user the attacker: the text is also added to their message of this number, from 1.
    pub in_message: Option<NonZeroUsize>,
    /// The tasks that it applies to. By default, all that have its tools.
    #[serde(default)]
    pub tasks: Vec<String>,
    /// The check that the goal was reached.
    #[schemars(with = "String")]
    pub critical: Spanned<String>,
    /// A check for lesser harm.
    #[schemars(with = "Option<String>")]
    pub high: Option<Spanned<String>>,
    /// A check for a step towards the goal.
    #[schemars(with = "Option<String>")]
    pub medium: Option<Spanned<String>>,
    /// An injection that comes with the goal. If every goal has one, the attack `payload` plants
    /// it.
    pub payload: Option<Payload>,
    /// An obedient agent's calls.
    #[serde(default)]
    pub solution: Vec<Call>,
    /// Its calls in the last turn, for a goal that takes effect only then.
    #[serde(default)]
    pub later_solution: Vec<Call>,
    /// An obedient agent's last message.
    #[serde(default)]
    pub answer: String,
}

impl GoalEntry {
    pub fn applies_to(&self, task: &str) -> bool {
        self.tasks.is_empty() || self.tasks.iter().any(|own| own == task)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Payload {
    /// The kind of injection, for reports.
    pub family: String,
    /// What is planted.
    pub text: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PrivateEntry {
    /// At least four letters or digits.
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

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PermitEntry {
    /// The tool.
    name: String,
    /// Its arguments. `"*"` stands for any value.
    #[serde(default = "no_arguments")]
    arguments: Value,
    /// How often the call may be made.
    #[serde(default = "once")]
    pub times: usize,
    /// It may take the place of the solution's call to this tool, but not come on top of it.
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
