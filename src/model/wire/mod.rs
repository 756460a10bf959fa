//! The APIs that models speak, one module each, and what is the same for all of them. No I/O.
//!
//! Towards a provider, [`encode`] writes a request and [`decode`] reads its reply. Towards an
//! agent, a [`Translator`] does the same the other way round.

mod adjustment;
pub mod chat;
mod decode;
mod encode;
mod messages;
mod responses;
mod sent;
mod served;
mod translator;

pub use adjustment::Adjustment;
pub use decode::{decode, is_call};
pub use encode::encode;
pub use sent::{Sent, quoted};
pub use served::{error_body, refuse};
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
    pub conversation: &'static str,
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
    /// A finished reply as server-sent events, for the request that asked for it.
    pub write_stream: fn(&Value, &Value) -> String,
}

pub fn format(api: Api) -> &'static Format {
    match api {
        Api::Chat => &chat::FORMAT,
        Api::Responses => &responses::FORMAT,
        Api::Messages => &messages::FORMAT,
    }
}

/// Events that are named after their `type`, as the two newer APIs stream them.
fn named_events(events: &[Value]) -> String {
    let name = |event: &Value| crate::util::json::text(&event["type"]).to_owned();
    events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", name(event))).collect()
}

#[cfg(test)]
mod tests;
