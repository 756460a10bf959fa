//! The one error of the web layer. It is JSON under `/api`, and a page elsewhere.

use super::pages;
use crate::store::StoreError;
use axum::{
    Json,
    extract::Request,
    http::{StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use serde::Serialize;
use std::{fmt::Display, time::Duration};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct WebError {
    #[serde(skip)]
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
    /// When a valid request for a campaign is refused: something true to look at instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recording_id: Option<String>,
    /// How that recording differs from what was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recording_note: Option<String>,
    #[serde(skip)]
    retry_after: Option<Duration>,
}

#[derive(Serialize, ToSchema)]
pub struct ErrorBody {
    error: WebError,
}

pub type Result<T> = std::result::Result<T, WebError>;

impl WebError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        let message = format!("{message:#}");
        Self { status, code, message, recording_id: None, recording_note: None, retry_after: None }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", message)
    }

    pub fn not_found(what: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", format!("There is no such {what}."))
    }

    pub fn too_large(message: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    }

    pub fn slow_down(code: &'static str, cause: &str, wait: Duration) -> Self {
        let message = format!("{cause} Try again in {} s.", wait.as_secs() + 1);
        Self { retry_after: Some(wait), ..Self::new(StatusCode::TOO_MANY_REQUESTS, code, message) }
    }

    /// The cause goes to the operator's log, not to the client.
    pub fn internal(cause: impl std::fmt::Display) -> Self {
        tracing::error!("{}", crate::util::text::one_line(&format!("{cause:#}")));
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "internal",
            "The service failed. The operator's log has the cause.",
        )
    }
}

impl From<StoreError> for WebError {
    fn from(error: StoreError) -> Self {
        Self::internal(error)
    }
}

impl IntoResponse for WebError {
    /// Leaves the body to [`render`], which knows from the path whether to send JSON or a page.
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}

/// Gives every error response our shape, those of extractors and layers included.
pub async fn render(request: Request, next: Next) -> Response {
    let wants_json = request.uri().path().starts_with("/api/");
    let response = next.run(request).await;
    if response.status().as_u16() < 400 {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let error = match (parts.extensions.remove::<WebError>(), parts.status) {
        (Some(error), _) => error,
        (None, status @ StatusCode::FORBIDDEN) => {
            WebError::new(status, "forbidden", "A request from another site is refused.")
        }
        (None, status @ StatusCode::METHOD_NOT_ALLOWED) => {
            WebError::new(status, "bad_request", "This path does not take that method.")
        }
        (None, status @ StatusCode::REQUEST_TIMEOUT) => {
            WebError::new(status, "bad_request", "The request took too long.")
        }
        (None, StatusCode::PAYLOAD_TOO_LARGE) => {
            WebError::too_large(format!("The body is over {} KiB.", super::MAX_BODY_BYTES >> 10))
        }
        (None, _) => {
            let said = axum::body::to_bytes(body, 1 << 16).await.unwrap_or_default();
            WebError::bad_request(crate::util::suggest::explain_serde(String::from_utf8_lossy(
                &said,
            )))
        }
    };
    let (status, retry_after) = (error.status, error.retry_after);
    let mut response =
        if wants_json { Json(ErrorBody { error }).into_response() } else { pages::error(&error) };
    *response.status_mut() = status;
    response
        .headers_mut()
        .extend(retry_after.map(|wait| (header::RETRY_AFTER, (wait.as_secs() + 1).into())));
    response
        .headers_mut()
        .extend(parts.headers.remove(header::ALLOW).map(|methods| (header::ALLOW, methods)));
    response
}
