//! Anthropic's Messages API.

mod answer;
mod inbound;
mod reply;
mod request;

use super::Format;

pub(super) const FORMAT: Format = Format {
    path: "messages",
    conversation: "messages",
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

fn is_thinking(block: &serde_json::Value) -> bool {
    block["type"] == "thinking" || block["type"] == "redacted_thinking"
}
