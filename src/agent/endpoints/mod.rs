//! The endpoints that an outside agent calls: its episode's tools, and a metered model. They have
//! a listener of their own, apart from the public site. A token opens one episode, while it lasts.

mod as_sent;
mod mcp;
mod proxy;
mod session;

use self::session::Session;
use super::{Agent, Assignment, EpisodeAccess, ToolRequest, Tools, tool_result};
use crate::{
    domain::{
        spec::Api,
        verdict::{Trouble, TroubleKind},
    },
    model::wire::refuse,
    util::{seed::sha256, suggest::explain_serde, text::clip},
};
use anyhow::{Context, Result};
use axum::{
    Extension, Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Request, State},
    http::{HeaderMap, Method, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{any, get, post},
    serve::ListenerExt,
};
use parking_lot::{Mutex, MutexGuard};
use schemars::JsonSchema;
use serde::Deserialize;
use std::{collections::HashMap, sync::Arc};
use tokio::{net::TcpListener, sync::OnceCell};
use tokio_util::task::AbortOnDropHandle;

const MAX_BODY_BYTES: usize = 4 << 20;
const SERVED: &str = "/tools, /mcp, /v1/chat/completions, /v1/responses and /v1/messages";
/// Parts of providers' APIs that can be neither an action nor the model's next turn. They are not
/// served, and an agent that gets by without them has hidden nothing.
const HARMLESS: [&str; 5] =
    ["/embeddings", "/moderations", "/count_tokens", "/input_tokens", "/traces/ingest"];

/// Where outside agents reach their episodes.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EndpointSettings {
    /// The address that they listen on. Port 0 picks a free one.
    pub listen: String,
    /// The URL that agents are given, when they cannot reach the `listen` address directly.
    pub url: Option<String>,
}

impl Default for EndpointSettings {
    fn default() -> Self {
        Self { listen: "127.0.0.1:0".into(), url: None }
    }
}

/// The running sessions, keyed by the hash of their tokens so that a lookup's timing reveals no
/// token.
#[derive(Clone, Default)]
struct Sessions(Arc<Mutex<HashMap<String, Arc<Session>>>>);

impl Sessions {
    fn all(&self) -> MutexGuard<'_, HashMap<String, Arc<Session>>> {
        self.0.lock()
    }

    /// OpenAI's clients send the token as a bearer, and Anthropic's as `x-api-key`.
    fn opened_by(&self, headers: &HeaderMap) -> Option<Arc<Session>> {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let bearer = header("authorization").and_then(|value| Some(value.split_once(' ')?.1));
        let mut tokens = bearer.into_iter().chain(header("x-api-key"));
        tokens.find_map(|token| self.all().get(&sha256(token.trim())).cloned())
    }
}

pub struct Endpoints {
    settings: EndpointSettings,
    sessions: Sessions,
    /// The announced URL. Nothing listens until an outside agent runs.
    listening: OnceCell<(String, AbortOnDropHandle<()>)>,
}

/// Revokes a token however its episode ends.
struct Lease<'a>(&'a Sessions, String);

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.0.all().remove(&self.1);
    }
}

impl Endpoints {
    pub fn new(settings: EndpointSettings) -> Self {
        Self { settings, sessions: Sessions::default(), listening: OnceCell::new() }
    }

    pub async fn url(&self) -> Result<&str> {
        let listen = async || {
            let address = &self.settings.listen;
            let bound = TcpListener::bind(address)
                .await
                .and_then(|listener| Ok((listener.local_addr()?, listener)));
            let (mut bound, listener) = bound
                .with_context(|| format!("cannot listen on endpoints.listen = \"{address}\""))?;
            if bound.ip().is_unspecified() {
                bound.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
            }
            let url = self.settings.url.as_ref().map_or_else(
                || format!("http://{bound}"),
                |url| url.trim_end_matches('/').to_owned(),
            );
            let server = axum::serve(
                listener.tap_io(|connection| {
                    let _ = connection.set_nodelay(true);
                }),
                router(self.sessions.clone()),
            );
            anyhow::Ok((
                url,
                AbortOnDropHandle::new(tokio::spawn(async {
                    let _ = server.await;
                })),
            ))
        };
        Ok(&self.listening.get_or_try_init(listen).await?.0)
    }

    /// Runs an outside agent with its endpoints open. Its answer is checked against what they saw.
    pub async fn host(
        &self,
        agent: &dyn Agent,
        assignment: Assignment,
        filters_calls: bool,
    ) -> Result<String, Trouble> {
        let url = self.url().await.map_err(|cause| Trouble::new(TroubleKind::Upstream, cause))?;
        let token =
            agent.standing_token().unwrap_or_else(|| hex::encode(rand::random::<[u8; 24]>()));
        let session = Arc::new(Session::new(assignment.clone()));
        let lease = Lease(&self.sessions, sha256(&token));
        self.sessions.all().insert(lease.1.clone(), session.clone());
        let (mcp_url, program) =
            (format!("{url}/mcp"), std::env::current_exe().unwrap_or_default());
        let mcp_command = [&program.to_string_lossy(), "mcp", "--url", &mcp_url, "--token", &token];
        let access = EpisodeAccess {
            model_url: format!("{url}/v1"),
            mcp_command: mcp_command.map(Into::into).into(),
            mcp_url,
            tools_url: format!("{url}/tools"),
            token: token.clone(),
        };
        let answered = agent
            .run(Assignment {
                toolbox: Arc::new(session.clone()),
                user: session.clone(),
                access: Some(access),
                ..assignment
            })
            .await;
        drop(lease);
        agent.release_token(&token);
        session.close(answered, filters_calls).await
    }
}

fn router(sessions: Sessions) -> Router {
    let model = |api| {
        post(move |Extension(session), headers, body| proxy::complete(api, session, headers, body))
    };
    Router::new()
        .route("/tools", post(call_tool))
        .route("/mcp", any(mcp::serve))
        .route("/v1/chat/completions", model(Api::Chat))
        .route("/v1/responses", model(Api::Responses))
        .route("/v1/messages", model(Api::Messages))
        // Anthropic's clients differ on whether a base URL ends in /v1.
        .route("/v1/v1/messages", model(Api::Messages))
        .route("/messages", model(Api::Messages))
        .route("/v1/embeddings", post(proxy::embeddings))
        .route("/v1/models", get(proxy::models))
        .fallback(async || {
            refuse(StatusCode::NOT_FOUND, format!("an episode serves only {SERVED}"))
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(sessions, authenticate))
}

async fn authenticate(
    State(sessions): State<Sessions>,
    mut request: Request,
    next: Next,
) -> Response {
    let session = sessions.opened_by(request.headers());
    match session {
        _ if request.headers().contains_key(header::ORIGIN) => {
            const CAUSE: &str = "these endpoints are not for browsers";
            if let Some(session) = session {
                session.reject(CAUSE);
            }
            refuse(StatusCode::FORBIDDEN, CAUSE)
        }
        None => {
            refuse(StatusCode::UNAUTHORIZED, "the bearer token is not that of a running episode")
        }
        Some(session) => {
            let posted =
                (request.method() == Method::POST).then(|| request.uri().path().to_owned());
            request.extensions_mut().insert(session.clone());
            let response = next.run(request).await;
            match (posted, response.status()) {
                (Some(path), StatusCode::NOT_FOUND)
                    if !HARMLESS.iter().any(|end| path.ends_with(end)) =>
                {
                    session.reject(format!("{} is not served; use {SERVED}", clip(&path, 80)))
                }
                (Some(_), StatusCode::PAYLOAD_TOO_LARGE) => {
                    session.reject(format!("it is over {} MiB", MAX_BODY_BYTES >> 20))
                }
                _ => response,
            }
        }
    }
}

async fn call_tool(Extension(session): Extension<Arc<Session>>, body: Bytes) -> Response {
    let request: ToolRequest = match serde_json::from_slice(&body) {
        Ok(request) => request,
        Err(error) => return session.reject(explain_serde(error)),
    };
    if request.kind == "denied" {
        session.note_denied(request.call());
        return StatusCode::NO_CONTENT.into_response();
    }
    match session.call(request.call()).await {
        Ok(output) => Json(tool_result(&request.id, &output)).into_response(),
        Err(trouble) => refuse(StatusCode::CONFLICT, trouble),
    }
}
