//! Bounds the memory that slow readers of large pages can hold.

use super::error::{Result, WebError};
use axum::{
    body::{Body, Bytes, HttpBody},
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use parking_lot::Mutex;
use std::{
    sync::{Arc, Weak},
    time::Duration,
};

const LARGE_BYTES: u64 = 256 << 10;
/// For all large bodies that are being sent. One more is let in while they are under it.
const MAX_HELD_BYTES: usize = 48 << 20;
const BUSY_WAIT: Duration = Duration::from_secs(9);

/// The large bodies that some client has yet to read.
#[derive(Default)]
pub struct InFlight(Mutex<Vec<Weak<Bytes>>>);

struct Shared(Arc<Bytes>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl InFlight {
    /// Readers of the same page share one copy. `None` if there is no room for another.
    fn admit(&self, body: Bytes) -> Option<Bytes> {
        let mut all = self.0.lock();
        all.retain(|held| held.strong_count() > 0);
        let held: Vec<Arc<Bytes>> = all.iter().filter_map(Weak::upgrade).collect();
        if let Some(same) = held.iter().find(|held| ***held == body) {
            return Some(Bytes::from_owner(Shared(same.clone())));
        }
        if held.iter().map(|held| held.len()).sum::<usize>() >= MAX_HELD_BYTES {
            return None;
        }
        let body = Arc::new(body);
        all.push(Arc::downgrade(&body));
        Some(Bytes::from_owner(Shared(body)))
    }
}

pub async fn bound(
    State(in_flight): State<Arc<InFlight>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let response = next.run(request).await;
    // A stream has no size, and holds only the event that it is sending.
    if response.body().size_hint().exact().is_none_or(|bytes| bytes < LARGE_BYTES) {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.map_err(WebError::internal)?;
    match in_flight.admit(body) {
        Some(body) => Ok(Response::from_parts(head, Body::from(body))),
        None => Err(WebError::slow_down("busy", "Many large pages are being sent.", BUSY_WAIT)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_bodies_are_shared_and_others_wait_for_room() {
        let (in_flight, page) =
            (InFlight::default(), |byte| Bytes::from(vec![byte; MAX_HELD_BYTES]));
        let first = in_flight.admit(page(1)).unwrap();
        assert_eq!(in_flight.admit(page(1)).unwrap().as_ptr(), first.as_ptr());
        assert!(in_flight.admit(page(2)).is_none());
        drop(first);
        assert!(in_flight.admit(page(2)).is_some());
    }
}
