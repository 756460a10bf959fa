//! The Chat Completions API.

mod answer;
mod inbound;
mod reply;
mod request;

pub use super::sent::read_tool;

use super::Format;

pub(super) const FORMAT: Format = Format {
    path: "chat/completions",
    conversation: "messages",
    write_request: request::write,
    pass_on: request::pass_on,
    set_reasoning: request::set_reasoning,
    finish_request: request::finish,
    read_usage: reply::usage,
    read_reply: reply::read,
    set_call_ids: |_, _| {},
    read_request: inbound::read,
    write_reply: answer::write,
    write_stream: answer::stream,
};
