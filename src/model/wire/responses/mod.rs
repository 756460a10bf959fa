//! OpenAI's Responses API.

mod answer;
mod history;
mod inbound;
mod reply;
mod request;

pub use history::History;

use super::Format;

pub(super) const FORMAT: Format = Format {
    path: "responses",
    conversation: "input",
    write_request: request::write,
    pass_on: request::pass_on,
    set_reasoning: request::set_reasoning,
    finish_request: request::finish,
    read_usage: reply::usage,
    read_reply: reply::read,
    set_call_ids: reply::set_call_ids,
    read_request: inbound::read,
    write_reply: answer::write,
    write_stream: answer::stream,
};
