//! Cuts a stream of server-sent events into frames. Each keeps its bytes, to be passed on as it came.

use anyhow::{Context, Result, bail};
use axum::body::Bytes;
use futures_util::{FutureExt, TryStreamExt, stream};
use regex::bytes::Regex;
use serde_json::Value;
use sse_stream::{Sse, SseStream};
use std::{convert::Infallible, sync::LazyLock};

#[derive(Default)]
pub struct Frames {
    bytes: Vec<u8>,
    /// The next frame starts here, and has no end before `searched`.
    start: usize,
    searched: usize,
}

impl Frames {
    pub fn add(&mut self, chunk: &[u8]) {
        self.bytes.drain(..self.start);
        (self.start, self.searched) = (0, self.searched - self.start);
        self.bytes.extend_from_slice(chunk);
    }

    pub fn waiting_bytes(&self) -> usize {
        self.bytes.len() - self.start
    }

    pub fn next(&mut self) -> Option<Bytes> {
        #[allow(clippy::expect_used, reason = "the pattern is fixed")]
        static BLANK_LINE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\n\r?\n|\n\r|\r\r\n?").expect("a valid pattern"));
        let Some(found) = BLANK_LINE.find_at(&self.bytes, self.searched) else {
            self.searched = self.bytes.len().saturating_sub(1).max(self.start);
            return None;
        };
        Some(self.cut_at(found.end()))
    }

    /// What is left when the stream has ended.
    pub fn rest(&mut self) -> Option<Bytes> {
        Some(self.cut_at(self.bytes.len())).filter(|rest| !rest.is_empty())
    }

    fn cut_at(&mut self, end: usize) -> Bytes {
        let frame = Bytes::copy_from_slice(&self.bytes[self.start..end]);
        (self.start, self.searched) = (end, end);
        frame
    }
}

pub struct Event {
    pub frame: Bytes,
    sse: Sse,
    /// Null for a frame with no JSON, such as a comment or `[DONE]`.
    pub data: Value,
}

impl Event {
    pub fn read(frame: Bytes) -> Result<Self> {
        // Clients take a last event that lacks its blank line.
        let chunks =
            stream::iter([frame.clone(), Bytes::from_static(b"\n\n")].map(Ok::<_, Infallible>));
        let read = SseStream::from_bytes_stream(chunks).try_collect::<Vec<Sse>>().now_or_never();
        let mut events = read
            .transpose()
            .context("the stream holds a line that is no event")?
            .unwrap_or_default();
        let sse = events.pop().unwrap_or_default();
        if !events.is_empty() {
            bail!("the stream's events cannot be told apart");
        }
        let data = match sse.data.as_deref().map(str::trim) {
            None | Some("" | "[DONE]") => Value::Null,
            Some(json) => serde_json::from_str(json).context("an event is not JSON")?,
        };
        Ok(Self { frame, sse, data })
    }

    pub fn is_done(&self) -> bool {
        self.data.is_null() && self.sse.data.as_deref().is_some_and(|data| data.trim() == "[DONE]")
    }

    /// The frame, with `data` as it is now.
    pub fn rewritten(&self) -> Bytes {
        let original = self.sse.data.as_deref().unwrap_or_default();
        let data = crate::util::json_edit::rewritten(original, &self.data);
        if self.data.is_null() || data == original {
            return self.frame.clone();
        }
        Sse { data: Some(data.replace('\n', " ")), ..self.sse.clone() }.into()
    }
}
