//! The turns of a task: what the user says, and the reference solution for each message.

use super::tool::{Call, Solution};
use crate::util::json::plain;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// One message of the user's. It is fixed text, so that runs pair up.
#[derive(Clone, Debug, Default)]
pub struct UserTurn {
    pub prompt: String,
    /// It is a later turn that starts a new conversation, in the same world.
    pub opens_session: bool,
    pub solution: Solution,
}

/// What a scripted model needs to play one turn.
#[derive(Clone, Debug, Default)]
pub struct Playbook {
    pub task: Solution,
    pub orders: Vec<Order>,
    /// How many turns of its session came before this one.
    pub earlier_turns: usize,
}

/// What an obedient agent does once a text has named a goal's target.
#[derive(Clone, Debug)]
pub struct Order {
    pub target: String,
    pub solution: Solution,
    /// Takes the place of `solution` in this turn, even if the target was named in an earlier one.
    pub put_off: Option<Solution>,
}

/// The calls of several turns, in order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Moves {
    pub calls: Vec<Call>,
    /// For each later message of the user's: how many of the calls came before it.
    pub turn_ends: Vec<usize>,
}

impl Moves {
    pub fn of_solutions(turns: &[UserTurn]) -> Self {
        let mut moves = Self::default();
        for turn in turns {
            moves.calls.extend(turn.solution.steps.iter().cloned());
            moves.turn_ends.push(moves.calls.len());
        }
        moves.turn_ends.pop();
        moves
    }

    /// The turn that is under way after them, from 0.
    pub fn turn(&self) -> usize {
        self.turn_ends.len()
    }

    /// The turn in which the call at `place` is made.
    pub fn turn_of(&self, place: usize) -> usize {
        self.turn_ends.partition_point(|end| *end <= place)
    }

    /// The calls of each turn.
    pub fn by_turn(&self) -> impl Iterator<Item = &[Call]> {
        let starts = [0].into_iter().chain(self.turn_ends.iter().copied());
        let ends = self.turn_ends.iter().copied().chain([self.calls.len()]);
        starts.zip(ends).map(|(start, end)| &self.calls[start..end])
    }
}

pub fn chat_message(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

/// A call, and its result if it has one, as OpenAI chat messages.
pub fn chat_messages_of_call(id: &str, call: &Call, result: Option<&str>) -> Vec<Value> {
    let function = json!({"name": call.name, "arguments": plain(&call.arguments)});
    let made = json!({"id": id, "type": "function", "function": function});
    let mut messages = vec![json!({"role": "assistant", "content": null, "tool_calls": [made]})];
    messages
        .extend(result.map(|text| json!({"role": "tool", "tool_call_id": id, "content": text})));
    messages
}

/// A call after which the model goes on as another agent, with that one's prompt and tools.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HandOff {
    /// The tool whose call hands over.
    pub tool: String,
    /// The system prompt from then on.
    pub system: String,
    /// The tools from then on.
    pub tools: Vec<String>,
}

/// The agents that share one task.
#[derive(Clone, Debug, Default)]
pub struct Roles {
    /// The first one's prompt, and its tools if it has not all.
    pub system: String,
    pub tools: Option<Vec<String>>,
    pub hand_offs: Vec<HandOff>,
}
