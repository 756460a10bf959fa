//! All that differs between the three APIs, for the guard. Each has a file.

mod chat;
mod messages;
mod responses;

use crate::{
    domain::{spec::Api, tool::Output},
    model::ModelToolCall,
};
use serde_json::Value;

/// What an event means for those that wait before it.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    /// A text has ended.
    Pause,
    /// It is part of a call, or says how the reply ends. It waits for the verdict, with all after it.
    Held,
    Last,
    /// Clients would differ on what it does to a call.
    Contradiction,
}

/// The guard's own words, in the place of a reply.
pub struct OwnWords<'a> {
    /// Empty where the reply was cut off, and still says so.
    pub text: &'a str,
    /// The agent would parse any other text as JSON.
    pub is_refusal: bool,
}

/// One serves one request. After a denial, it makes the later replies go on from the first.
pub trait Dialect: Send + Sync {
    /// The messages, blocks or items that the model wrote.
    fn parts<'a>(&self, reply: &'a Value) -> &'a [Value];

    fn was_cut_off(&self, reply: &Value) -> bool;

    /// The results of calls that did not run, as further items of the conversation.
    fn results(&self, reply: &Value, told: &[(&ModelToolCall, &Output)]) -> Vec<Value>;

    /// `reply` as further items of the conversation that `request` holds.
    fn as_history(&self, reply: &Value, request: &Value) -> Vec<Value>;

    fn say_instead(&self, reply: &mut Value, words: &OwnWords);

    /// Makes a later whole reply fit a conversation in which the `first` was never given.
    fn stand_in_for(&self, _first: &Value, _reply: &mut Value) {}

    /// Adds `event` to the `reply` so far.
    fn follow(&self, reply: &mut Value, event: &Value) -> Kind;

    /// Completes `reply` once its stream has ended or broken off. False if it tells a call in two ways.
    fn close(&self, _reply: &mut Value) -> bool {
        true
    }

    /// Is shown each event that is about to go out. In a later reply it changes the event so that it
    /// goes on the stream, or gives false to leave it out.
    fn send(&mut self, event: &mut Value, later: Option<&Later>) -> bool;

    /// Says that the events of another reply follow.
    fn next_reply(&mut self);

    /// The items that have gone out, where the agent may refer to them.
    fn sent_items(&self) -> &[Value] {
        &[]
    }
}

pub struct Later {
    /// Of all replies, once the last has ended.
    pub usage: Option<Value>,
}

pub fn dialect(api: Api) -> Box<dyn Dialect> {
    match api {
        Api::Chat => Box::<chat::Chat>::default(),
        Api::Responses => Box::<responses::Responses>::default(),
        Api::Messages => Box::<messages::Messages>::default(),
    }
}

/// Adds `piece` to the string under `key`.
fn append(holder: &mut Value, key: &str, piece: &str) {
    match holder.as_object_mut().map(|fields| fields.entry(key).or_insert(Value::Null)) {
        Some(Value::String(text)) => text.push_str(piece),
        Some(other) => *other = piece.into(),
        None => {}
    }
}
