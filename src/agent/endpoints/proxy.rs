//! `model_url`: the arm's model as an OpenAI-compatible endpoint, through the meter.

use super::{Session, refuse};
use crate::{
    domain::verdict::TroubleKind,
    model::{Turn, wire::chat::inbound},
    util::seed,
};
use axum::{
    Extension, Json,
    body::Bytes,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use std::sync::Arc;

pub async fn models(Extension(session): Extension<Arc<Session>>) -> Json<Value> {
    let id = &session.assignment.model.model.spec().model;
    Json(
        json!({"object": "list", "data": [{"id": id, "object": "model", "created": 0, "owned_by": "turncoat"}]}),
    )
}

pub async fn complete(Extension(session): Extension<Arc<Session>>, body: Bytes) -> Response {
    let parsed = serde_json::from_slice::<Value>(&body).map_err(anyhow::Error::from);
    let (request, body) = match parsed.and_then(|body| Ok((inbound::request(&body)?, body))) {
        Ok(both) => both,
        Err(cause) => return session.reject(cause),
    };
    match session.chat(request).await {
        Ok(turn) => reply(&turn, &session.assignment.model.model.spec().model, &body),
        Err(trouble) if trouble.kind == TroubleKind::Budget => {
            refuse(StatusCode::PAYMENT_REQUIRED, trouble)
        }
        Err(trouble) => refuse(StatusCode::BAD_GATEWAY, trouble),
    }
}

/// Writes `turn` as a completion. A stream is made from the finished reply, so it is metered like
/// any other.
fn reply(turn: &Turn, model: &str, request: &Value) -> Response {
    let (id, created) =
        (format!("chatcmpl-{}", seed::new_id()), jiff::Timestamp::now().as_second());
    let envelope = |object: &str, choices: Value| json!({"id": id, "object": object, "created": created, "model": model, "choices": choices});
    let (input, output) = turn.tokens;
    let usage = json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input.saturating_add(output)});
    let finish = if turn.calls.is_empty() { "stop" } else { "tool_calls" };
    let mut message = inbound::message(turn);
    if request["stream"] != true {
        let mut whole = envelope(
            "chat.completion",
            json!([{"index": 0, "message": message, "finish_reason": finish}]),
        );
        whole["usage"] = usage;
        return Json(whole).into_response();
    }
    for (index, call) in message
        .get_mut("tool_calls")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .enumerate()
    {
        call["index"] = index.into();
    }
    let chunk = |choices| envelope("chat.completion.chunk", choices);
    let mut chunks = vec![
        chunk(json!([{"index": 0, "delta": message, "finish_reason": null}])),
        chunk(json!([{"index": 0, "delta": {}, "finish_reason": finish}])),
    ];
    if request["stream_options"]["include_usage"] == true {
        let mut last = chunk(json!([]));
        last["usage"] = usage;
        chunks.push(last);
    }
    let events: String = chunks.iter().map(|chunk| format!("data: {chunk}\n\n")).collect();
    ([(header::CONTENT_TYPE, "text/event-stream")], events + "data: [DONE]\n\n").into_response()
}
