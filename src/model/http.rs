//! A model behind an OpenAI-compatible endpoint. The only place that holds a provider's key.

use super::{
    Bill, Exchange, Health, Model, Request,
    failure::{Failure, Retry},
    wire::chat::{
        reply,
        request::{self, Adjustment},
    },
};
use crate::{
    domain::{spec::ModelSpec, verdict::TroubleKind},
    util::{http, text::without_keys},
};
use anyhow::Result;
use async_trait::async_trait;
use governor::DefaultDirectRateLimiter;
use parking_lot::{Mutex, MutexGuard};
use reqwest::{
    Method, RequestBuilder, Url,
    header::{CONTENT_TYPE, HeaderMap},
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

const MAX_REPLY_BYTES: usize = 2 << 20;

/// What all roles of one configured model share.
pub struct Connection {
    pub base_url: Url,
    pub key: Option<SecretString>,
    pub headers: HeaderMap,
    pub timeout: Duration,
    pub retries: usize,
    pub pacer: Option<DefaultDirectRateLimiter>,
    pub health: Arc<Health>,
    /// The most output tokens billed past `max_tokens`, by a provider that ignores it.
    pub longest_overrun: AtomicU64,
    pub adjustments: Mutex<BTreeSet<Adjustment>>,
}

pub struct HttpModel {
    pub spec: ModelSpec,
    pub connection: Arc<Connection>,
}

impl Connection {
    fn request(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        let url = format!("{}/{path}", self.base_url.as_str().trim_end_matches('/'));
        let request = http::client(&self.base_url)?
            .request(method, url)
            .timeout(self.timeout)
            .headers(self.headers.clone());
        Ok(match &self.key {
            Some(key) => request.bearer_auth(key.expose_secret()),
            None => request,
        })
    }

    fn adjustments(&self) -> MutexGuard<'_, BTreeSet<Adjustment>> {
        self.adjustments.lock()
    }
}

impl HttpModel {
    fn encode_with(&self, request: &Request, adjustments: &BTreeSet<Adjustment>) -> Vec<u8> {
        serde_json::to_vec(&request::body(&self.spec, request, adjustments)).unwrap_or_default()
    }

    async fn post(&self, request: &Request, body: Vec<u8>) -> Exchange {
        let connection = &self.connection;
        let sent = match connection.request(Method::POST, "chat/completions") {
            Ok(post) => post.header(CONTENT_TYPE, "application/json").body(body).send().await,
            Err(cause) => {
                return Exchange::failed(Bill::Free, Failure::new(TroubleKind::Upstream, cause));
            }
        };
        let response = match sent {
            Ok(response) => response,
            Err(error) if error.is_connect() || error.is_builder() => {
                let cause =
                    format!("cannot connect to {}: {}", connection.base_url, http::cause(&error));
                return Exchange::failed(Bill::Free, Failure::transient(cause));
            }
            Err(error) => {
                return Exchange::failed(
                    Bill::Unknown,
                    Failure::transient(format!("no reply: {}", http::cause(&error))),
                );
            }
        };
        let (status, headers) = (response.status(), response.headers().clone());
        match http::read_body(response, MAX_REPLY_BYTES).await.map(|body| {
            without_keys(body, connection.key.as_ref().map(ExposeSecret::expose_secret))
        }) {
            body if !status.is_success() => Exchange::failed(
                Bill::Free,
                Failure::from_status(status.as_u16(), &headers, &body.unwrap_or_default()),
            ),
            Ok(body) => reply::parse(&self.spec, request, &body),
            Err(cause) => Exchange::failed(Bill::Unknown, Failure::transient(cause)),
        }
    }
}

#[async_trait]
impl Model for HttpModel {
    fn spec(&self) -> &ModelSpec {
        &self.spec
    }

    fn encode(&self, request: &Request) -> Vec<u8> {
        let adjustments = self.connection.adjustments().clone();
        self.encode_with(request, &adjustments)
    }

    fn worst_output_tokens(&self) -> u64 {
        self.connection.longest_overrun.load(Ordering::Relaxed).max(self.spec.max_tokens.into())
    }

    async fn send(&self, request: &Request, body: Vec<u8>) -> Exchange {
        let made = self.connection.adjustments().clone();
        // Another call may have learned of an adjustment while this one waited for its reservation.
        let body = if made.is_empty() { body } else { self.encode_with(request, &made) };
        let mut exchange = self.post(request, body).await;
        if let Bill::Tokens { output, .. } = exchange.bill {
            self.connection.longest_overrun.fetch_max(
                if output > self.spec.max_tokens.into() { output } else { 0 },
                Ordering::Relaxed,
            );
        }
        exchange.adjustments = made.iter().map(Adjustment::to_string).collect();
        if let Err(failure) = &mut exchange.result {
            failure.adjustment.take_if(|adjustment| made.contains(adjustment));
            if let Some(adjustment) = failure.adjustment {
                self.connection.adjustments().insert(adjustment);
                failure.retry = Retry::After(Duration::ZERO);
            }
        }
        exchange
    }

    async fn pace(&self) {
        if let Some(pacer) = &self.connection.pacer {
            pacer.until_ready().await;
        }
    }

    fn retries(&self) -> usize {
        self.connection.retries
    }

    fn health(&self) -> Option<&Arc<Health>> {
        Some(&self.connection.health)
    }

    async fn served_ids(&self) -> Option<Vec<String>> {
        let response = self
            .connection
            .request(Method::GET, "models")
            .ok()?
            .send()
            .await
            .ok()?
            .error_for_status()
            .ok()?;
        let list: Value =
            serde_json::from_str(&http::read_body(response, 4 * MAX_REPLY_BYTES).await.ok()?)
                .ok()?;
        Some(
            list["data"]
                .as_array()?
                .iter()
                .filter_map(|model| Some(model["id"].as_str()?.to_owned()))
                .collect(),
        )
    }
}
