//! The agent's own provider. The agent's key goes there in its own header, and nowhere else.

use crate::{model::wire::refuse, util::http};
use anyhow::{Context, Result, anyhow};
use axum::{
    body::Bytes,
    http::{HeaderMap, HeaderValue, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use reqwest::Url;
use std::time::Duration;

const MAX_REPLY_BYTES: usize = 64 << 20;
/// The providers' own clients wait this long.
const TIMEOUT: Duration = Duration::from_secs(600);
/// These describe one connection, or a body that is no longer the same.
const NOT_PASSED_ON: [&str; 12] = [
    "host",
    "connection",
    "keep-alive",
    "content-length",
    "content-encoding",
    "transfer-encoding",
    "accept",
    "accept-encoding",
    "expect",
    "upgrade",
    "proxy-authorization",
    // A retry under the same key would be given the denied reply again.
    "idempotency-key",
];

pub struct Upstream(Url);

pub struct Returned {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: String,
}

impl IntoResponse for Returned {
    fn into_response(self) -> Response {
        (self.status, self.headers, self.body).into_response()
    }
}

fn passed_on(headers: &HeaderMap) -> HeaderMap {
    let mut headers = headers.clone();
    // A client that followed a redirect would leave the guard out.
    for name in NOT_PASSED_ON.into_iter().chain(["location"]) {
        headers.remove(name);
    }
    headers
}

/// An error that the agent's client may retry, as it would without the guard.
pub fn unreachable(cause: &anyhow::Error) -> Response {
    let mut response = refuse(StatusCode::BAD_GATEWAY, cause);
    response.headers_mut().remove("x-should-retry");
    response
}

impl Upstream {
    pub fn new(base_url: &str) -> Result<Self> {
        let mut url = http::parse_url(base_url).map_err(|cause| anyhow!("--upstream {cause}"))?;
        if url.path() == "/" {
            url.set_path("/v1");
        }
        http::client(&url)?;
        Ok(Self(url))
    }

    pub async fn send(&self, path: &str, head: &Parts, body: Bytes) -> Result<Returned> {
        let mut url = self.0.clone();
        url.set_path(&format!("{}/{path}", self.0.path().trim_end_matches('/')));
        url.set_query(head.uri.query());
        let mut headers = passed_on(&head.headers);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let request = http::client(&url)?.request(head.method.clone(), url);
        let sent = request.headers(headers).body(body).timeout(TIMEOUT).send().await;
        let response = sent
            .map_err(|error| anyhow!(http::cause(&error.without_url())))
            .context("the guard cannot reach the provider")?;
        let (status, headers) = (response.status(), passed_on(response.headers()));
        Ok(Returned { status, headers, body: http::read_body(response, MAX_REPLY_BYTES).await? })
    }
}
