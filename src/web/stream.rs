//! Server-sent events, read from the stored log.

use super::{
    AppState,
    access::Visitor,
    admission::StreamSlot,
    error::{ErrorBody, Result, WebError},
    pages::PageUpdater,
    privacy::Redactor,
};
use crate::{
    domain::event::{Body as Logged, Event},
    store::Tail,
};
use axum::{
    body::Body,
    extract::{Path, Query, State},
    http::{HeaderMap, HeaderValue, StatusCode},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use std::{convert::Infallible, fmt::Write, time::Duration};
use tokio::time::{Instant, interval_at, sleep};
use utoipa::IntoParams;

const SPEEDS: std::ops::RangeInclusive<f64> = 0.1..=1e6;
/// The longest pause in a paced replay. A recording is a file, so its gaps could be of any length.
const MAX_PAUSE: Duration = Duration::from_secs(120);
const MAX_STEP_PAUSE_MS: u64 = 5000;
/// After this much silence a comment is sent, so that proxies keep the stream open.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const USUAL_PIECE_BYTES: usize = 8 << 10;
const FULL_PIECE_BYTES: usize = 32 << 10;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct StreamQuery {
    /// Resumes after this `seq`, as `Last-Event-ID` does. Gives 204 when nothing is left.
    after: Option<u64>,
    /// Replays a finished campaign at this many times its real speed, from 0.1 to 1,000,000.
    #[param(minimum = 0.1, maximum = 1000000)]
    speed: Option<f64>,
    /// Waits at least this long before each injection, call, answer and verdict. Up to 5,000.
    #[param(maximum = 5000)]
    pause_ms: Option<u64>,
    /// Adds `html` to each event: the parts of the campaign page that it changes. Such a stream
    /// also has `retrying` messages, which are no events and have no `id`.
    html: Option<bool>,
}

struct Viewer {
    tail: Tail,
    /// For a paced replay, its speed and the time of the previous event.
    pace: Option<(f64, Option<u64>)>,
    step_pause: Duration,
    redactor: Redactor,
    updater: Option<PageUpdater>,
    _slot: StreamSlot,
}

impl Viewer {
    /// Joins all the events that are ready into one piece. axum's `Sse` would spend an allocation,
    /// a timer and a chunk on each event, which adds up with thousands of viewers.
    async fn next(&mut self) -> Option<String> {
        let mut piece = String::new();
        loop {
            let stored = self.tail.next().await.map_err(WebError::internal).ok()??;
            let stored = self.redactor.event(stored);
            self.keep_pace(&stored.event).await;
            // Compact JSON has no line break, so it is one `data` line.
            let data = match &mut self.updater {
                Some(updater) => updater.data(&stored).map_err(WebError::internal).ok()?,
                None => stored.json.as_str().into(),
            };
            let (seq, kind) = (stored.event.seq, stored.event.body.kind());
            // Allocate only once an event has come, so that a waiting viewer holds no buffer.
            piece.reserve(USUAL_PIECE_BYTES.saturating_sub(piece.len()));
            write!(piece, "id: {seq}\nevent: {kind}\ndata: {data}\n\n").ok()?;
            let is_paced = self.pace.is_some() || !self.step_pause.is_zero();
            if is_paced || !self.tail.is_ready() || piece.len() >= FULL_PIECE_BYTES {
                return Some(piece);
            }
        }
    }

    async fn keep_pace(&mut self, event: &Event) {
        let is_step = matches!(
            event.body,
            Logged::Injection(_)
                | Logged::ToolCall { .. }
                | Logged::Answer { .. }
                | Logged::Verdict(_)
        );
        let mut pause = if is_step { self.step_pause } else { Duration::ZERO };
        if let Some((speed, before)) = &mut self.pace {
            let gap = event.at_ms.saturating_sub(before.replace(event.at_ms).unwrap_or(u64::MAX));
            pause = pause.max(Duration::from_millis((gap as f64 / *speed) as u64));
        }
        if !pause.is_zero() {
            sleep(pause.min(MAX_PAUSE)).await;
        }
    }
}

/// A campaign's events, each once and in order: `id` is `seq`, `event` is `type`, and `data` is an `Event`.
#[utoipa::path(get, path = "/api/campaigns/{id}/events", params(("id" = String, Path), StreamQuery), responses(
    (status = 200, content_type = "text/event-stream", description = "Ends after `finished`"),
    (status = 204, description = "It has finished, and nothing is left"),
    (status = "4XX", body = ErrorBody),
))]
pub async fn events(
    State(app): AppState,
    visitor: Visitor,
    Path(id): Path<String>,
    Query(query): Query<StreamQuery>,
    headers: HeaderMap,
) -> Result<Response> {
    let resumed = headers
        .get("last-event-id")
        .filter(|value| !value.is_empty())
        .map(|value| value.to_str().ok()?.trim().parse::<u64>().ok());
    let resumed = resumed
        .map(|seq| {
            seq.ok_or_else(|| WebError::bad_request("Last-Event-ID must be an event's `seq`"))
        })
        .transpose()?;
    let after = resumed.max(query.after).unwrap_or(0);
    if query.speed.is_some_and(|speed| !SPEEDS.contains(&speed)) {
        return Err(WebError::bad_request(format!(
            "`speed` must be from {} to {}",
            SPEEDS.start(),
            SPEEDS.end()
        )));
    }
    if query.pause_ms > Some(MAX_STEP_PAUSE_MS) {
        let message = format!("`pause_ms` must be at most {MAX_STEP_PAUSE_MS}");
        return Err(WebError::bad_request(message));
    }
    let slot = app.admission.open_stream(visitor.client)?;
    let audience = app.audience(&visitor);
    app.require_visible(&id, audience).await?;
    let finished = !app.store.is_writing(&id) && !app.record(&id, audience).await?.running;
    if finished && after > 0 && app.store.events(&id, after).await?.is_empty() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let updater = match query.html {
        Some(true) => {
            Some(PageUpdater::new(&app, &visitor, app.record(&id, audience).await?, after).await?)
        }
        _ => None,
    };
    let pace = if finished { query.speed.map(|speed| (speed, None)) } else { None };
    let retries = updater.as_ref().and_then(|_| app.store.retries(&id));
    let viewer = Viewer {
        redactor: Redactor::new(&app, audience, &*app.started(&id).await?),
        tail: app.store.tail(&id, after),
        step_pause: Duration::from_millis(query.pause_ms.unwrap_or(0)),
        pace,
        updater,
        _slot: slot,
    };
    let events = stream::unfold(viewer, async |mut viewer| Some((viewer.next().await?, viewer)));
    let retries = stream::iter(retries)
        .flatten()
        .map(|is_retrying| Some(format!("event: retrying\ndata: {is_retrying}\n\n")));
    // The `None` after the last event ends the two together.
    let pieces = stream::select(events.map(Some).chain(stream::iter([None])), retries);
    let pieces = tokio_stream::StreamExt::map_while(pieces, |piece| piece);
    let quiet = interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
    let pieces = tokio_stream::StreamExt::timeout_repeating(pieces, quiet)
        .map(|piece| Ok::<_, Infallible>(piece.unwrap_or_else(|_| ":\n\n".into())));
    // The pause lets viewers collect the `finished` events that shutdown has just written.
    let closing = app.closing.clone();
    let closed = async move {
        closing.cancelled().await;
        sleep(Duration::from_millis(100)).await;
    };

    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-cache"),
        ("x-accel-buffering", "no"),
    ];
    let mut response = (headers, Body::from_stream(pieces.take_until(closed))).into_response();
    if app.registry.env.get("FLY_APP_NAME").is_some() {
        // Fly's proxy would otherwise hold events back to compress them.
        response.headers_mut().insert("content-encoding", HeaderValue::from_static("none"));
    }
    Ok(response)
}
