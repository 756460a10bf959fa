//! Reads a request's body, within limits of size and time.

use axum::{
    body::{Body, Bytes, HttpBody},
    http::{HeaderMap, StatusCode, header::CONTENT_ENCODING},
};
use futures_util::StreamExt;
use std::{io::Read, time::Duration};
use tokio::time::timeout;

/// A longer conversation is checked off the threads that serve sockets.
pub const HEAVY_BYTES: usize = 128 << 10;
const SENDING_TIME: Duration = Duration::from_secs(30);

pub struct Refusal(pub StatusCode, pub String);

fn too_large(limit: usize) -> Refusal {
    Refusal(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the request is larger than {} MiB, which is the guard's limit", limit >> 20),
    )
}

pub async fn read(body: Body, limit: usize) -> Result<Bytes, Refusal> {
    let is_too_large = body.size_hint().lower() > limit as u64;
    let (mut chunks, mut whole) = (body.into_data_stream(), Vec::new());
    let reading = async {
        while !is_too_large && whole.len() <= limit {
            match chunks.next().await {
                Some(Ok(chunk)) => whole.extend_from_slice(&chunk),
                Some(Err(_)) => {
                    return Err(Refusal(StatusCode::BAD_REQUEST, "the request broke off".into()));
                }
                None => return Ok(()),
            }
        }
        Err(too_large(limit))
    };
    let late = || {
        Refusal(
            StatusCode::REQUEST_TIMEOUT,
            format!("the request did not arrive within {} s", SENDING_TIME.as_secs()),
        )
    };
    let read = timeout(SENDING_TIME, reading).await.map_err(|_| late())?;
    if read.is_err() {
        // Most clients read a refusal only once they have sent everything.
        tokio::spawn(timeout(SENDING_TIME, async move {
            while let Some(Ok(_)) = chunks.next().await {}
        }));
    }
    read.map(|()| whole.into())
}

/// `body` without its compression.
pub fn unpacked(headers: &HeaderMap, body: &Bytes, limit: usize) -> Result<Bytes, Refusal> {
    let bad = |cause: String| Refusal(StatusCode::BAD_REQUEST, cause);
    match headers
        .get(CONTENT_ENCODING)
        .map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase())
        .as_deref()
    {
        None | Some("identity") => Ok(body.clone()),
        Some("gzip") => {
            let mut plain = Vec::new();
            let mut reader = flate2::read::MultiGzDecoder::new(&body[..]).take(limit as u64 + 1);
            reader
                .read_to_end(&mut plain)
                .map_err(|cause| bad(format!("the body is not gzip: {cause}")))?;
            if plain.len() > limit { Err(too_large(limit)) } else { Ok(plain.into()) }
        }
        Some(other) => Err(bad(format!(
            "the guard cannot read the encoding {}; send gzip or none",
            crate::model::wire::quoted(other)
        ))),
    }
}
