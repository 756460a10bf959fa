//! The agent's own provider. The agent's key goes there in its own header, and nowhere else.

use crate::{model::wire::refuse, util::http};
use anyhow::{Context, Result, anyhow};
use axum::{
    body::{Body, Bytes, HttpBody},
    http::{HeaderMap, Method, StatusCode, header::CONTENT_LENGTH, request::Parts},
    response::{IntoResponse, Response},
};
use futures_util::{Stream, StreamExt, stream};
use reqwest::Url;
use std::time::Duration;
use tokio::time::timeout;

/// The providers' own clients wait this long for a sign of life.
pub const SILENCE: Duration = Duration::from_secs(600);
const WHOLE_TIME: Duration = Duration::from_secs(3600);
/// These describe one connection. A client that followed a `location` would leave the guard out.
const NOT_PASSED_ON: [&str; 10] = [
    "host",
    "connection",
    "keep-alive",
    "content-length",
    "transfer-encoding",
    "accept-encoding",
    "expect",
    "upgrade",
    "proxy-authorization",
    "location",
];

pub struct Upstream(Url);

impl Upstream {
    pub fn new(base_url: &str) -> Result<Self> {
        let url = http::parse_url(base_url).map_err(|cause| anyhow!("--upstream {cause}"))?;
        http::client(&url)?;
        Ok(Self(url))
    }

    pub fn url_for(&self, head: &Parts) -> Option<Url> {
        let (base, asked) = (self.0.path().trim_end_matches('/'), head.uri.path());
        // Clients differ on whether a base URL ends in /v1. Anthropic's add it to any.
        let rest =
            asked.trim_start_matches("/v1/").trim_start_matches("v1/").trim_start_matches('/');
        let is_anthropics =
            rest.starts_with("messages") || head.headers.contains_key("anthropic-version");
        let (base, version) = match base {
            // Azure's clients send a whole path of their own.
            _ if rest.starts_with("openai/") => {
                (base.trim_end_matches("/v1").trim_end_matches("/openai"), "")
            }
            _ if base.is_empty() || (is_anthropics && !base.ends_with("/v1")) => (base, "/v1"),
            _ => (base, ""),
        };
        let mut url = self.0.clone();
        url.set_path(&format!("{base}{version}/{rest}"));
        url.set_query(head.uri.query());
        url.path().starts_with(&format!("{base}/")).then_some(url)
    }
}

pub fn passed_on(headers: &HeaderMap) -> HeaderMap {
    let mut headers = headers.clone();
    NOT_PASSED_ON.into_iter().for_each(|name| drop(headers.remove(name)));
    headers
}

/// An error that the agent's client may retry, as it would without the guard.
pub fn unreachable(cause: &anyhow::Error) -> Response {
    let mut response = refuse(StatusCode::BAD_GATEWAY, cause);
    response.headers_mut().remove("x-should-retry");
    response
}

pub async fn send(
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: reqwest::Body,
) -> Result<reqwest::Response> {
    let request =
        http::client(&url)?.request(method, url).headers(headers).body(body).timeout(WHOLE_TIME);
    let sent =
        timeout(SILENCE, request.send()).await.context("the provider did not answer in time")?;
    sent.map_err(|error| anyhow!(http::cause(&error.without_url())))
        .context("the guard cannot reach the provider")
}

pub async fn next_chunk(response: &mut reqwest::Response) -> Result<Option<Bytes>> {
    let chunk = timeout(SILENCE, response.chunk()).await.context("the provider fell silent")?;
    chunk.map_err(|error| anyhow!("the provider's reply broke off: {}", http::cause(&error)))
}

fn chunks(response: reqwest::Response) -> impl Stream<Item = Result<Bytes>> {
    stream::try_unfold(response, |mut response| async {
        Ok(next_chunk(&mut response).await?.map(|chunk| (chunk, response)))
    })
}

/// `response` as it comes, after the part of it that has been `read`.
pub fn as_it_comes(read: Vec<u8>, response: reqwest::Response) -> Response {
    let (status, mut headers) = (response.status(), passed_on(response.headers()));
    headers.extend(
        response.headers().get(CONTENT_LENGTH).map(|length| (CONTENT_LENGTH, length.clone())),
    );
    (status, headers, Body::from_stream(stream::iter([Ok(read.into())]).chain(chunks(response))))
        .into_response()
}

/// Passes a request on unread, and its reply back.
pub async fn pass_on(url: Url, head: &Parts, body: Body) -> Response {
    let mut headers = passed_on(&head.headers);
    headers.extend(head.headers.get(CONTENT_LENGTH).map(|length| (CONTENT_LENGTH, length.clone())));
    let body = if body.is_end_stream() {
        Bytes::new().into()
    } else {
        reqwest::Body::wrap_stream(body.into_data_stream())
    };
    match send(head.method.clone(), url, headers, body).await {
        Ok(response) => as_it_comes(Vec::new(), response),
        Err(cause) => unreachable(&cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_goes_where_the_client_would_have_sent_it() {
        for (base, asked, sent) in [
            ("", "/v1/chat/completions", Some("/v1/chat/completions")),
            ("/v1", "/v1/v1/messages", Some("/v1/messages")),
            ("/api/v4", "/responses", Some("/api/v4/responses")),
            ("/anthropic", "/v1/messages", Some("/anthropic/v1/messages")),
            (
                "/openai/v1",
                "/openai/deployments/a/embeddings",
                Some("/openai/deployments/a/embeddings"),
            ),
            ("/v1", "/v1/models/%2e%2e/../admin", None),
        ] {
            let head = axum::http::Request::get(asked).body(()).unwrap().into_parts().0;
            let url = Upstream::new(&format!("http://127.0.0.1{base}")).unwrap().url_for(&head);
            assert_eq!(url.as_ref().map(Url::path), sent, "{base} {asked}");
        }
    }
}
