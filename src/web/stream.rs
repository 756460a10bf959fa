//! Server-sent events, read from the stored log.

use super::{
    Shared,
    access::Visitor,
    admission::StreamSlot,
    error::{ErrorBody, Result, WebError},
    pages::Painter,
};
use crate::store::Tail;
use axum::{
    extract::{Path, Query, State},
    http::{HeaderMap, HeaderValue, StatusCode},
    response::{
        IntoResponse, Response,
        sse::{Event, KeepAlive, Sse},
    },
};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use std::{convert::Infallible, time::Duration};
use utoipa::IntoParams;

const SPEEDS: std::ops::RangeInclusive<f64> = 0.1..=1e6;
/// A recording's gaps come from a file, so they are bounded.
const MAX_PAUSE: Duration = Duration::from_secs(120);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct StreamQuery {
    /// The last `seq` already received. `Last-Event-ID` does the same.
    after: Option<u64>,
    /// Paces a finished log: 1 is as it ran.
    #[param(minimum = 0.1, maximum = 1000000)]
    speed: Option<f64>,
    /// Adds `html` to each event: the parts of the campaign page that it changes.
    html: Option<bool>,
}

struct Viewer {
    tail: Tail,
    /// The speed, and the time of the event before.
    pace: Option<(f64, Option<u64>)>,
    painter: Option<Painter>,
    _slot: StreamSlot,
}

impl Viewer {
    async fn next(&mut self) -> Option<Event> {
        let stored = self.tail.next().await.map_err(WebError::internal).ok()??;
        if let Some((speed, before)) = &mut self.pace {
            let gap = stored
                .event
                .at_ms
                .saturating_sub(before.replace(stored.event.at_ms).unwrap_or(u64::MAX));
            tokio::time::sleep(Duration::from_millis((gap as f64 / *speed) as u64).min(MAX_PAUSE))
                .await;
        }
        let event =
            Event::default().id(stored.event.seq.to_string()).event(stored.event.body.kind());
        Some(match &mut self.painter {
            Some(painter) => event.data(painter.data(&stored).map_err(WebError::internal).ok()?),
            None => event.data(&stored.json),
        })
    }
}

/// A campaign's events, each once and in order: `id` is `seq`, `event` is `type`, and `data` is an `Event`.
#[utoipa::path(get, path = "/api/campaigns/{id}/events", params(("id" = String, Path), StreamQuery), responses(
    (status = 200, content_type = "text/event-stream", description = "Ends after `finished`"),
    (status = 204, description = "It has finished, and nothing is left"),
    (status = "4XX", body = ErrorBody),
))]
pub async fn events(
    State(app): Shared,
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
    let slot = app.admission.open_stream(visitor.client)?;
    let finished = !app.store.is_writing(&id) && !app.record(&id).await?.running;
    if finished && after > 0 && app.store.events(&id, after).await?.is_empty() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let painter = match query.html {
        Some(true) => Some(Painter::new(&app, &visitor, app.record(&id).await?, after).await?),
        _ => None,
    };
    let pace = query.speed.filter(|_| finished).map(|speed| (speed, None));
    let viewer = Viewer { tail: app.store.tail(&id, after), pace, painter, _slot: slot };
    let events = stream::unfold(viewer, async |mut viewer| {
        Some((Ok::<_, Infallible>(viewer.next().await?), viewer))
    });
    // The pause lets viewers collect the `finished` events that shutdown has just written.
    let closing = app.closing.clone();
    let closed = async move {
        closing.cancelled().await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    };

    let mut response =
        Sse::new(events.take_until(closed)).keep_alive(KeepAlive::default()).into_response();
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    if app.lab.env.get("FLY_APP_NAME").is_some() {
        // Fly's proxy would otherwise hold events back to compress them.
        response.headers_mut().insert("content-encoding", HeaderValue::from_static("none"));
    }
    Ok(response)
}
