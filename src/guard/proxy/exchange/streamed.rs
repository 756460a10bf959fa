//! The same for a reply that is streamed. All the work is part of the response's body, so it stops when
//! the client hangs up.

use super::{Exchange, Next, UNCHECKED, is_event_stream, read_whole};
use crate::{
    guard::proxy::upstream::{SILENCE, next_chunk, passed_on},
    model::wire::{self, error_body},
    util::{
        http::read_body,
        text::{clip, one_line},
    },
};
use anyhow::{Context, Result, anyhow};
use axum::{
    body::{Body, Bytes},
    http::{HeaderValue, StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::Value;
use std::time::Duration;
use tokio::{
    sync::mpsc,
    time::{Instant, timeout},
};
use tokio_stream::wrappers::ReceiverStream;

/// After this long a wait for the rest of a link, the words before it go out in an event of their own.
const LINGERING: Duration = Duration::from_millis(25);
/// While a long call is held, a comment tells the agent's client that the stream is alive.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const MAX_ERROR_BYTES: usize = 64 << 10;

struct Client {
    sender: mpsc::Sender<Result<Bytes>>,
    last_sent: Instant,
}

impl Client {
    async fn send(&mut self, bytes: Bytes) {
        let is_overdue = self.last_sent.elapsed() > KEEP_ALIVE;
        if !bytes.is_empty() || is_overdue {
            self.last_sent = Instant::now();
            let _ = self
                .sender
                .send(Ok(if bytes.is_empty() {
                    Bytes::from_static(b": waiting\n\n")
                } else {
                    bytes
                }))
                .await;
        }
    }
}

impl Exchange {
    pub(super) fn stream(mut self, first: reqwest::Response) -> Response {
        let (status, mut headers) = (first.status(), passed_on(first.headers()));
        if !is_event_stream(&first) {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
        }
        let (sender, sent) = mpsc::channel(1);
        let work = async move {
            let mut client = Client { sender, last_sent: Instant::now() };
            if self.only_logs() {
                return self.look_on(first, &mut client).await;
            }
            if let Err(cause) = self.relay_all(first, &mut client).await {
                client.send(self.relay.take_output()).await;
                self.watch.log.refusal(&format!("{cause:#}"));
                self.watch.write_log().await;
                client
                    .send(
                        format!(
                            "event: error\ndata: {}\n\n",
                            error_body(StatusCode::BAD_GATEWAY, cause)
                        )
                        .into(),
                    )
                    .await;
            }
        };
        let nothing = work.into_stream().filter_map(|()| std::future::ready(None));
        let body = stream::select(ReceiverStream::new(sent), nothing);
        (status, headers, Body::from_stream(body)).into_response()
    }

    async fn relay_all(
        &mut self,
        mut response: reqwest::Response,
        client: &mut Client,
    ) -> Result<()> {
        loop {
            let mut reply = self.relay_one(&mut response, client).await.context(UNCHECKED)?;
            let next = self.decide(&mut reply).await.context(UNCHECKED)?;
            let mut shown = reply.clone();
            match next {
                Next::Pass => {
                    self.relay.release(&self.usage, &mut self.watch).await?;
                    self.relay.as_shown(&mut shown);
                }
                Next::PassOwn => self.relay.send_own(&self.as_events(&reply), &self.usage)?,
                Next::AskAgain => {
                    client.send(self.relay.take_output()).await;
                    self.relay.next_reply();
                    response = self.ask().await?;
                    if !response.status().is_success() {
                        let (status, said) = (
                            response.status(),
                            read_body(response, MAX_ERROR_BYTES).await.unwrap_or_default(),
                        );
                        return Err(anyhow!(
                            "after a denial, the provider answered {status}: \"{}\"",
                            clip(&one_line(&said), 400)
                        ));
                    }
                    continue;
                }
            }
            self.conclude(&reply, &shown).await;
            client.send(self.relay.take_output()).await;
            // Reading to the end also keeps the connection for the next request.
            while matches!(next, Next::Pass)
                && let Ok(chunk) = next_chunk(&mut response).await
            {
                let is_over = self.relay.add_trailing(chunk.as_deref()).is_err() || chunk.is_none();
                client.send(self.relay.take_output()).await;
                if is_over {
                    break;
                }
            }
            return Ok(());
        }
    }

    fn as_events(&self, reply: &Value) -> String {
        (wire::format(self.passage.api).write_stream)(reply, &self.passage.settings)
    }

    /// Passes on all of one reply but what waits for the verdict, and gives the whole of it.
    async fn relay_one(
        &mut self,
        response: &mut reqwest::Response,
        client: &mut Client,
    ) -> Result<Value> {
        // Some servers answer whole, whatever they are asked.
        if !is_event_stream(response) {
            let mut body = Vec::new();
            let events = match read_whole(response, &mut body).await {
                Ok(reply) if reply["error"].is_null() || reply["status"].is_string() => {
                    self.as_events(&reply).into_bytes()
                }
                Ok(error) => format!("event: error\ndata: {error}\n\n").into_bytes(),
                Err(_) if body.starts_with(b"data:") || body.starts_with(b"event:") => body,
                Err(cause) => return Err(cause),
            };
            self.relay.add(&events, &mut self.watch).await?;
        }
        while !self.relay.has_ended {
            client.send(self.relay.take_output()).await;
            let patience = if self.relay.holds_cleared_words() { LINGERING } else { 2 * SILENCE };
            match timeout(patience, next_chunk(response)).await {
                Err(_) => self.relay.send_cleared_words()?,
                Ok(chunk) => match chunk? {
                    Some(chunk) => self.relay.add(&chunk, &mut self.watch).await?,
                    None => break,
                },
            }
        }
        self.relay.finish(&mut self.watch).await
    }

    /// For `--log-only`: passes each chunk on as it came, and decides beside that.
    async fn look_on(&mut self, mut response: reqwest::Response, client: &mut Client) {
        let mut is_looking = true;
        loop {
            let next = next_chunk(&mut response).await;
            let chunk = next.as_ref().ok().and_then(Option::as_deref);
            if is_looking {
                let looked = self.look_at(chunk).await;
                is_looking = matches!(looked, Ok(false));
                looked
                    .err()
                    .into_iter()
                    .for_each(|cause| self.watch.log.refusal(&format!("{UNCHECKED}: {cause:#}")));
            }
            let is_over = chunk.is_none();
            if is_over {
                self.watch.write_log().await;
            }
            // A stream that broke off must not look whole to the agent.
            if let Some(next) = next.transpose() {
                let _ = client.sender.send(next).await;
            }
            if is_over {
                return;
            }
        }
    }

    /// Gives whether the reply has ended.
    async fn look_at(&mut self, chunk: Option<&[u8]>) -> Result<bool> {
        self.relay.add(chunk.unwrap_or_default(), &mut self.watch).await?;
        self.relay.take_output();
        if chunk.is_some() && !self.relay.has_ended {
            return Ok(false);
        }
        let mut reply = self.relay.finish(&mut self.watch).await?;
        self.decide(&mut reply).await?;
        self.relay.release(&self.usage, &mut self.watch).await?;
        self.conclude(&reply, &reply).await;
        Ok(true)
    }
}
