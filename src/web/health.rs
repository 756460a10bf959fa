//! Whether the service can store anything now.

use super::{
    App, AppState,
    error::{Result, WebError},
};
use axum::{extract::State, http::StatusCode};
use std::time::Duration;

/// A write takes milliseconds, so one that waits this long is behind another program's.
const PATIENCE: Duration = Duration::from_secs(3);

fn locked() -> WebError {
    WebError::new(
        StatusCode::SERVICE_UNAVAILABLE,
        "database_locked",
        "Another program is holding the database, so no run can start. It may be a suspended `turncoat` command, or a large import.",
    )
}

impl App {
    pub async fn require_writable(&self) -> Result<()> {
        if self.store.waiting_for_lock() > PATIENCE {
            return Err(locked());
        }
        Ok(tokio::time::timeout(PATIENCE, self.store.probe()).await.map_err(|_| locked())??)
    }
}

/// It makes no write of its own, so that it always answers at once.
pub async fn check(State(app): AppState) -> Result<&'static str> {
    if app.store.waiting_for_lock() > PATIENCE { Err(locked()) } else { Ok("ok\n") }
}
