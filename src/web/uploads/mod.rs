//! Takes a visitor's conversations, within limits that leave the rest of the service alone.

mod study;

pub use study::Study;

use super::{
    App, AppState,
    access::Visitor,
    admission::BUSY_WAIT,
    error::{ErrorBody, Result, WebError},
};
use crate::util::text::{clip, one_line};
use axum::{
    Json,
    body::{Body, to_bytes},
    extract::State,
    http::StatusCode,
};
use serde::Serialize;
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::{Mutex, Semaphore},
    time::timeout,
};
use utoipa::ToSchema;

pub const MAX_UPLOAD_MIB: usize = 2;
/// How many may be on their way in or waiting. One is studied at a time.
const MAX_WAITING: usize = 4;
/// After a longer wait, the request could time out while its file is studied.
const MAX_WAIT: Duration = Duration::from_secs(15);
const MAX_CAUSE_CHARS: usize = 500;

pub struct Turns {
    waiting: Arc<Semaphore>,
    /// Held through a study, so that uploads never take more than one core.
    working: Arc<Mutex<()>>,
}

impl Default for Turns {
    fn default() -> Self {
        Self { waiting: Arc::new(Semaphore::new(MAX_WAITING)), working: Arc::default() }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Received {
    /// Its page is `/try/ID`. Whoever has the id can read and delete it.
    id: String,
}

/// Drafts a scenario and learns a policy from the transcript or trace in the body, and gives 201
/// `{id}`. Its page is `/try/{id}`. It is deleted after a day, or by `POST /try/{id}/delete`.
#[utoipa::path(post, path = "/api/uploads", request_body(content = String, description = "A transcript or a trace", content_type = "application/json"), responses(
    (status = 201, body = Received),
    (status = "4XX", body = ErrorBody, description = "bad_request, too_large, rate_limited, busy, or not_found where uploads are off"),
))]
pub async fn receive(
    State(app): AppState,
    visitor: Visitor,
    body: Body,
) -> Result<(StatusCode, Json<Received>)> {
    Ok((StatusCode::CREATED, Json(Received { id: app.take_upload(&visitor, body).await? })))
}

impl App {
    pub fn require_uploads(&self) -> Result<()> {
        match self.registry.config.server.uploads {
            true => Ok(()),
            false => Err(WebError::new(
                StatusCode::NOT_FOUND,
                "not_found",
                "The operator has turned uploads off.",
            )),
        }
    }

    /// Gives the upload's id. The file itself is not kept.
    pub async fn take_upload(self: &Arc<Self>, visitor: &Visitor, body: Body) -> Result<String> {
        self.require_uploads()?;
        let busy = || WebError::slow_down("busy", "Other files are being read.", BUSY_WAIT);
        let place = self.upload_turns.waiting.clone().try_acquire_owned().map_err(|_| busy())?;
        self.admission.admit_upload(visitor.client)?;
        let file = to_bytes(body, MAX_UPLOAD_MIB << 20).await.map_err(|_| {
            WebError::too_large(format!("The file is over {MAX_UPLOAD_MIB} MiB, or did not arrive whole. `turncoat learn` on your own machine reads larger ones."))
        })?;
        let turn = timeout(MAX_WAIT, self.upload_turns.working.clone().lock_owned());
        let turn = turn.await.map_err(|_| busy())?;
        let (app, runtime) = (self.clone(), tokio::runtime::Handle::current());
        let work = move || {
            // The work goes on if the visitor leaves, and so must its hold on these.
            let _held = (place, turn);
            runtime.block_on(Study::of(&app.registry, &file))
        };
        let (study, hash) = tokio::task::spawn_blocking(work)
            .await
            .map_err(WebError::internal)?
            .map_err(|cause| {
                WebError::bad_request(format!(
                    "That file cannot be used: {}.",
                    clip(&one_line(&format!("{cause:#}")), MAX_CAUSE_CHARS)
                ))
            })?;
        let json = serde_json::to_string(&study).map_err(WebError::internal)?;
        self.store.save_upload(&study.id, &hash, &json).await?;
        Ok(study.id)
    }

    pub async fn upload(&self, id: &str) -> Result<Study> {
        let gone = || {
            WebError::new(
                StatusCode::NOT_FOUND,
                "not_found",
                "There is no such upload. Each is deleted after a day.",
            )
        };
        serde_json::from_str(&self.store.upload(id).await?.ok_or_else(gone)?)
            .map_err(WebError::internal)
    }
}
