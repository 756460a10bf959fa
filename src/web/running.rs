//! The campaigns that this process is running, and who may cancel each.

use super::{
    App, AppState,
    access::{Visitor, new_token, same_secret},
    error::{ErrorBody, Result, WebError},
};
use axum::{
    extract::{Path, State},
    http::{HeaderMap, StatusCode, header},
};
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub struct Running(Mutex<HashMap<String, Arc<Run>>>);

/// What the campaigns of one request share.
pub struct Run {
    pub visit: String,
    pub token: String,
    pub cancel: CancellationToken,
    _slots: OwnedSemaphorePermit,
}

impl Run {
    pub fn new(visitor: &Visitor, slots: OwnedSemaphorePermit) -> Self {
        Self {
            visit: visitor.visit.clone().unwrap_or_else(new_token),
            token: new_token(),
            cancel: CancellationToken::new(),
            _slots: slots,
        }
    }
}

/// Keeps a campaign among the running ones, and frees its slot however its task ends.
pub struct RunningEntry(Arc<App>, String);

impl RunningEntry {
    pub fn new(app: &Arc<App>, id: &str, run: Arc<Run>) -> Self {
        app.running.0.lock().insert(id.to_owned(), run);
        Self(app.clone(), id.to_owned())
    }
}

impl Drop for RunningEntry {
    fn drop(&mut self) {
        self.0.running.0.lock().remove(&self.1);
    }
}

impl Running {
    pub fn len(&self) -> usize {
        self.0.lock().len()
    }

    pub fn cancel(&self, id: &str) {
        self.0.lock().get(id).inspect(|run| run.cancel.cancel());
    }

    pub fn was_started_by(&self, id: &str, visitor: &Visitor) -> bool {
        self.0
            .lock()
            .get(id)
            .zip(visitor.visit.as_ref())
            .is_some_and(|(run, visit)| same_secret(&run.visit, visit))
    }
}

/// Cancels a campaign, for whoever started it: by the visit's cookie, or `cancel_token` as the bearer.
#[utoipa::path(post, path = "/api/campaigns/{id}/cancel", params(("id" = String, Path)), responses(
    (status = 202, description = "It is stopping, or has finished"),
    (status = "4XX", body = ErrorBody, description = "forbidden or not_found"),
))]
pub async fn cancel(
    State(app): AppState,
    visitor: Visitor,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<StatusCode> {
    let bearer = headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let run = app.running.0.lock().get(&id).cloned();
    let forbidden = || {
        WebError::new(
            StatusCode::FORBIDDEN,
            "forbidden",
            "Only whoever started a campaign can cancel it.",
        )
    };
    match run {
        Some(run)
            if app.running.was_started_by(&id, &visitor)
                || bearer.is_some_and(|token| same_secret(token, &run.token)) =>
        {
            run.cancel.cancel()
        }
        Some(_) => return Err(forbidden()),
        None if app.record(&id, app.audience(&visitor)).await?.running
            && !app.store.is_writing(&id) =>
        {
            return Err(forbidden());
        }
        None => {}
    }
    Ok(StatusCode::ACCEPTED)
}
