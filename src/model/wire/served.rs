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
            let body = (format(sent.api).write_stream)(reply, &sent.body);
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

/// An error that both OpenAI's and Anthropic's clients can read, as a reply or as an event.
pub fn error_body(status: StatusCode, message: impl std::fmt::Display) -> Value {
    json!({"type": "error", "error": {"code": status.as_u16(), "type": "turncoat", "message": format!("{message:#}")}})
}

/// Such an error as a reply, which they will not retry.
pub fn refuse(status: StatusCode, message: impl std::fmt::Display) -> Response {
    (status, [("x-should-retry", "false")], Json(error_body(status, message))).into_response()
}
