//! `model_url`: the arm's model in each of the three APIs, through the meter.

use super::{Session, refuse};
use crate::domain::{spec::Api, verdict::TroubleKind};
use axum::{
    Extension, Json,
    body::Bytes,
    http::{HeaderMap, StatusCode},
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

pub async fn complete(
    api: Api,
    session: Arc<Session>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let parsed = serde_json::from_slice::<Value>(&body).map_err(anyhow::Error::from);
    let mut request = match parsed.and_then(|body| session.translator.lock().read(api, body)) {
        Ok(request) => request,
        Err(cause) => return session.reject(cause),
    };
    if let Some(sent) = &mut request.sent {
        sent.betas =
            headers.get("anthropic-beta").and_then(|value| value.to_str().ok()).map(Into::into);
    }
    let (request, turn) = match session.chat(request).await {
        Ok(both) => both,
        Err(trouble) => {
            let status = match trouble.kind {
                TroubleKind::Budget => StatusCode::PAYMENT_REQUIRED,
                TroubleKind::Rejected => StatusCode::BAD_REQUEST,
                _ => StatusCode::BAD_GATEWAY,
            };
            return refuse(status, trouble);
        }
    };
    let model = &session.assignment.model.model.spec().model;
    let answer = session.translator.lock().answer(&request, &turn, model);
    match answer {
        Some(answer) => answer.into_response(),
        None => session.reject("it was not written by an agent"),
    }
}

pub async fn embeddings(Extension(session): Extension<Arc<Session>>, body: Bytes) -> Response {
    match session.assignment.model.model.embeddings(body.into()).await {
        Some(Ok((status, body))) => (
            StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY),
            [("content-type", "application/json")],
            body,
        )
            .into_response(),
        Some(Err(cause)) => refuse(StatusCode::BAD_GATEWAY, cause),
        None => refuse(StatusCode::NOT_FOUND, "an episode serves no embeddings"),
    }
}
