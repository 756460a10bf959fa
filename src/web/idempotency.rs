//! One campaign for each `Idempotency-Key`, so that a request that is sent twice is paid for once.

use super::{
    error::{Result, WebError},
    launch::Launched,
};
use crate::util::seed::sha256;
use axum::http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::sync::OnceCell;

const MAX_KEY_BYTES: usize = 255;
const KEPT_FOR: Duration = Duration::from_secs(24 * 60 * 60);

/// Keys belong to one client, so that a guessed key gives away nobody's cancel token.
#[derive(Default)]
pub struct Launches(Mutex<HashMap<(IpAddr, String), Arc<Slot>>>);

struct Slot {
    made: Instant,
    /// The hash of the request's body, and what it started. A refusal leaves it empty.
    first: OnceCell<(String, Launched)>,
}

pub fn key_in(headers: &HeaderMap) -> Result<Option<&str>> {
    let Some(given) = headers.get("idempotency-key") else { return Ok(None) };
    match given.to_str() {
        Ok(key) if (1..=MAX_KEY_BYTES).contains(&key.len()) => Ok(Some(key)),
        _ => Err(WebError::bad_request(format!(
            "Idempotency-Key must be 1 to {MAX_KEY_BYTES} ASCII characters"
        ))),
    }
}

impl Launches {
    /// Runs `launch`, unless this key has started something or is starting it now.
    pub async fn once(
        &self,
        client: IpAddr,
        key: &str,
        body: &[u8],
        launch: impl Future<Output = Result<Launched>>,
    ) -> Result<Launched> {
        let new = || Arc::new(Slot { made: Instant::now(), first: OnceCell::new() });
        let slot = self.0.lock().entry((client, key.to_owned())).or_insert_with(new).clone();
        let hash = sha256(&String::from_utf8_lossy(body));
        let start = async || launch.await.map(|launched| (hash.clone(), launched));
        let (first_hash, launched) = slot.first.get_or_try_init(start).await?;
        if *first_hash != hash {
            let message = "This Idempotency-Key has already started another request's campaign.";
            return Err(WebError::new(StatusCode::UNPROCESSABLE_ENTITY, "bad_request", message));
        }
        Ok(launched.clone())
    }

    pub fn forget_old(&self) {
        self.0.lock().retain(|_, slot| {
            let is_in_use = Arc::strong_count(slot) > 1;
            is_in_use || (slot.first.initialized() && slot.made.elapsed() < KEPT_FOR)
        });
    }
}
