//! A model behind an HTTP API. The only place that holds a provider's key.

use super::{
    Bill, Encoded, Exchange, Health, Model, Request, context,
    failure::{Failure, Retry},
    pace::Pace,
    wire::{self, Adjustment},
};
use crate::{
    domain::{
        money::Tokens,
        spec::{Api, ModelSpec, Provider},
        verdict::TroubleKind,
    },
    util::{http, json::each_leaf, text::without_keys},
};
use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;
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
/// An image's size in bytes says nothing of its tokens. No model that we know of counts more.
const MAX_IMAGE_TOKENS: u64 = 50_000;
const ANTHROPIC_VERSION: &str = "2023-06-01";

const THINKING_BINDING_BETA: &str = "thinking-binding-controls-2026-08-01";

/// What all roles of one configured model share.
pub struct Connection {
    pub base_url: Url,
    pub key: Option<SecretString>,
    pub headers: HeaderMap,
    pub timeout: Duration,
    pub retries: usize,
    pub pace: Pace,
    pub health: Arc<Health>,
    /// The most output tokens billed past `max_tokens`, by a provider that ignores it.
    pub longest_overrun: AtomicU64,
    pub adjustments: Mutex<BTreeSet<Adjustment>>,
}

pub struct HttpModel {
    pub spec: ModelSpec,
    pub connection: Arc<Connection>,
}

impl HttpModel {
    fn request(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        let Connection { base_url, key, headers, timeout, .. } = &*self.connection;
        let url = format!("{}/{path}", base_url.as_str().trim_end_matches('/'));
        let mut request = http::client(base_url)?.request(method, url).timeout(*timeout);
        let speaks_messages = self.spec.api == Api::Messages;
        if speaks_messages {
            request = request.header("anthropic-version", ANTHROPIC_VERSION);
        }
        request = request.headers(headers.clone());
        if let Some(key) = key.as_ref().map(ExposeSecret::expose_secret) {
            if speaks_messages {
                request = request.header("x-api-key", key);
            }
            // Others who offer that API may take either header.
            if !(speaks_messages && self.spec.provider == Provider::Anthropic) {
                request = request.bearer_auth(key);
            }
        }
        Ok(request)
    }

    /// No token is shorter than a byte.
    fn worst_tokens(&self, body: &Value, bytes: usize) -> Tokens {
        let (mut images, mut asks_for_long_cache) = (0, false);
        each_leaf(body, "", &mut |key, value| {
            images += u64::from(
                key == "type"
                    && ["image", "image_url", "input_image"].iter().any(|kind| value == kind),
            );
            asks_for_long_cache |= key == "ttl";
        });
        let input = bytes as u64 + images * MAX_IMAGE_TOKENS;
        let overrun = self.connection.longest_overrun.load(Ordering::Relaxed);
        let ModelSpec { api, provider, price, max_tokens, .. } = self.spec;
        let may_write_cache = api != Api::Chat
            || price.cache_write.is_some()
            || [Provider::Openai, Provider::Openrouter, Provider::Anthropic].contains(&provider);
        let is_dearer = price.cache_write.is_none_or(|write| write > price.input);
        Tokens {
            cache_write: if (may_write_cache && is_dearer) || asks_for_long_cache {
                input
            } else {
                0
            },
            long_cache_write: if asks_for_long_cache { input } else { 0 },
            ..Tokens::new(input, overrun.max(max_tokens.into()))
        }
    }

    /// Takes up the first change that the provider suggests and that would alter this request.
    fn learn(
        &self,
        request: &Request,
        learned: &BTreeSet<Adjustment>,
        suggested: &[Adjustment],
    ) -> bool {
        let body = |made: &BTreeSet<Adjustment>| {
            wire::encode(&self.spec, request, made).ok().map(|draft| draft.body)
        };
        let helps = |next: &&Adjustment| {
            body(&learned.iter().chain([*next]).copied().collect()) != body(learned)
        };
        let Some(next) = suggested.iter().find(helps) else { return false };
        self.connection.adjustments.lock().insert(*next);
        true
    }

    async fn post(
        &self,
        request: &Request,
        body: Vec<u8>,
        learned: &BTreeSet<Adjustment>,
    ) -> Exchange {
        let connection = &self.connection;
        let same_api = request.sent.as_ref().filter(|sent| sent.api == self.spec.api);
        let sent = match self.request(Method::POST, wire::format(self.spec.api).path) {
            Ok(mut post) => {
                let ours =
                    learned.contains(&Adjustment::UnboundThinking).then_some(THINKING_BINDING_BETA);
                let betas: Vec<&str> = same_api
                    .and_then(|sent| sent.betas.as_deref())
                    .into_iter()
                    .chain(ours)
                    .collect();
                if !betas.is_empty() {
                    post = post.header("anthropic-beta", betas.join(","));
                }
                post.header(CONTENT_TYPE, "application/json").body(body).send().await
            }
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
            Ok(body) => wire::decode(&self.spec, request, &body),
            Err(cause) => Exchange::failed(Bill::Unknown, Failure::transient(cause)),
        }
    }
}

#[async_trait]
impl Model for HttpModel {
    fn spec(&self) -> &ModelSpec {
        &self.spec
    }

    fn encode(&self, request: &Request) -> Result<Encoded, Failure> {
        let learned = self.connection.adjustments.lock().clone();
        let draft = wire::encode(&self.spec, request, &learned)?;
        let body = draft.body.to_string().into_bytes();
        let (worst, adjustments) = (self.worst_tokens(&draft.body, body.len()), draft.notes);
        Ok(Encoded { body, worst, adjustments, learned })
    }

    async fn send(&self, request: &Request, encoded: Encoded) -> Exchange {
        let mut exchange = self.post(request, encoded.body, &encoded.learned).await;
        if let Bill::Tokens(tokens) = exchange.bill {
            if tokens.output > self.spec.max_tokens.into() {
                self.connection.longest_overrun.fetch_max(tokens.output, Ordering::Relaxed);
            }
            exchange.result = context::require_whole(request, tokens).and(exchange.result);
        }
        if let Err(failure) = &mut exchange.result
            && self.learn(request, &encoded.learned, &failure.suggested)
        {
            failure.retry = Retry::Adjusted;
        }
        exchange
    }

    fn pace(&self) -> Option<&Pace> {
        Some(&self.connection.pace)
    }

    fn retries(&self) -> usize {
        self.connection.retries
    }

    fn health(&self) -> Option<&Arc<Health>> {
        Some(&self.connection.health)
    }

    async fn post_unmetered(&self, path: &str, body: Vec<u8>) -> Result<(u16, String)> {
        let sent = self
            .request(Method::POST, path)?
            .header(CONTENT_TYPE, "application/json")
            .body(body)
            .send()
            .await;
        let response =
            sent.map_err(|error| anyhow::anyhow!("no reply: {}", http::cause(&error)))?;
        let (status, body) =
            (response.status().as_u16(), http::read_body(response, 16 * MAX_REPLY_BYTES).await?);
        Ok((
            status,
            without_keys(body, self.connection.key.as_ref().map(ExposeSecret::expose_secret)),
        ))
    }

    async fn listed(&self) -> Option<Vec<Value>> {
        let path =
            if self.spec.provider == Provider::Nebius { "models?verbose=true" } else { "models" };
        let response =
            self.request(Method::GET, path).ok()?.send().await.ok()?.error_for_status().ok()?;
        let body = http::read_body(response, 4 * MAX_REPLY_BYTES).await.ok()?;
        serde_json::from_str::<Value>(&body).ok()?["data"].as_array().cloned()
    }
}
