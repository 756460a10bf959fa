//! The APIs that models speak, one module each, and what is the same for all of them. No I/O.
//!
//! Towards a provider, [`encode`] writes a request and [`decode`] reads its reply. Towards an
//! agent, a [`Translator`] does the same the other way round. A [`Passage`] goes from an agent
//! to its own provider, through the guard.

mod adjustment;
pub mod chat;
mod decode;
mod encode;
mod messages;
mod passage;
mod responses;
mod sent;
mod served;
mod translator;

pub use adjustment::Adjustment;
pub use decode::decode;
pub use encode::encode;
pub use passage::Passage;
pub use sent::Sent;
pub use served::refuse;
pub use translator::Translator;

use super::{Bill, Message, Request, Turn, failure::Failure};
use crate::domain::spec::{Api, ModelSpec};
use encode::RequestBody;
use sent::Reasoning;
use serde_json::Value;

/// All that differs between two APIs.
pub struct Format {
    /// After the base URL.
    pub path: &'static str,
    /// The key of a request that lists the conversation.
    conversation: &'static str,
    /// The key of its system prompt, unless that is a message.
    system_prompt: Option<&'static str>,
    /// Writes the conversation, the tools and the agent's settings.
    write_request: fn(&mut RequestBody, &[Message]),
    /// Makes an agent's request in this same API fit to send on, and puts back reasoning it lost.
    pass_on: fn(&mut RequestBody, &[Message]),
    set_reasoning: fn(&mut RequestBody, &Reasoning),
    /// Sets what every request needs, such as the cap on the reply.
    finish_request: fn(&mut RequestBody),
    read_usage: fn(&Value) -> Bill,
    /// What a reply holds, and why it is unusable if it is.
    read_reply: fn(&ModelSpec, &Request, &Value) -> (Turn, Option<Failure>),
    /// Gives each call in a reply the id that it has in the turn.
    set_call_ids: fn(&mut Value, &Turn),
    read_request: fn(Value) -> anyhow::Result<Request>,
    /// The reply to an agent's request, from a model with this id.
    write_reply: fn(&Turn, &Sent, &str) -> Value,
    /// A finished reply as server-sent events.
    write_stream: fn(&Value, &Sent) -> String,
    /// Where one item of the conversation holds the text of tools' results.
    results_in: fn(&mut Value) -> Vec<&mut Value>,
    /// The messages, items or blocks that the model wrote.
    parts_of_reply: fn(&Value) -> Vec<Value>,
    /// Those parts and the denials of their calls, as further items of the conversation.
    write_denied: fn(Vec<Value>, &Denials) -> Vec<Value>,
}

/// The id of each call, with what the model is told of it.
type Denials<'a> = [(&'a str, &'a str)];

pub fn format(api: Api) -> &'static Format {
    match api {
        Api::Chat => &chat::FORMAT,
        Api::Responses => &responses::FORMAT,
        Api::Messages => &messages::FORMAT,
    }
}

/// A conversation as `api` lists it in a request.
pub fn read_messages(api: Api, list: &[Value]) -> anyhow::Result<Vec<Message>> {
    let format = format(api);
    Ok((format.read_request)(serde_json::json!({format.conversation: list}))?.messages)
}

/// Events that are named after their `type`, as the two newer APIs stream them.
fn named_events(events: &[Value]) -> String {
    let name = |event: &Value| crate::util::json::text(&event["type"]).to_owned();
    events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", name(event))).collect()
}

#[cfg(test)]
mod tests;
