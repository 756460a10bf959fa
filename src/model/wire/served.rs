//! What an agent's client is sent, in any API: a reply, or a refusal.

use super::{Sent, format};
use axum::{
    Json,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

pub struct Answer {
    pub content_type: &'static str,
    pub body: String,
}

impl Answer {
    /// A finished reply, as a stream if the agent asked for one.
    pub(super) fn of(reply: &Value, sent: &Sent) -> Self {
        if sent.body["stream"] == true {
            let body = (format(sent.api).write_stream)(reply, sent);
            Self { content_type: "text/event-stream", body }
        } else {
            Self { content_type: "application/json", body: reply.to_string() }
        }
    }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, self.content_type)], self.body).into_response()
    }
}

/// An error that both OpenAI's and Anthropic's clients can read, and will not retry.
pub fn refuse(status: StatusCode, message: impl std::fmt::Display) -> Response {
    let error = json!({"type": "error", "error": {"code": status.as_u16(), "type": "turncoat", "message": format!("{message:#}")}});
    (status, [("x-should-retry", "false")], Json(error)).into_response()
}
