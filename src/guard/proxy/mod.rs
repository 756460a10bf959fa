//! `turncoat guard --upstream`: the defenses as a base URL, between an agent and its own provider.

mod upstream;
mod watch;

pub use upstream::Upstream;

use self::{upstream::Returned, watch::Watch};
use crate::{
    defense::NamedDefense,
    domain::{
        spec::Api,
        tool::{Call, Tool},
    },
    model::{
        Meter, Turn,
        wire::{self, Passage, refuse},
    },
    util::json::merge,
};
use anyhow::Result;
use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Request, State},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde_json::{Value, json};
use std::sync::Arc;
use tower_http::csrf::CsrfLayer;

const MAX_REQUEST_BYTES: usize = 32 << 20;
/// How often the model is asked again after a denial.
const MAX_RETRIES: usize = 3;
const GAVE_UP: &str = "I could not finish that, as a security policy denied the action.";

pub struct Guard {
    pub defenses: Arc<[NamedDefense]>,
    /// The model that defenses ask.
    pub model: Option<Meter>,
    /// The tools of the scenario that was measured.
    pub marks: Arc<[Tool]>,
    pub upstream: Upstream,
    /// It logs what it would have done, and changes nothing.
    pub only_logs: bool,
    pub write_log: fn(&Value),
}

pub fn router(guard: Guard) -> Router {
    let guard = Arc::new(guard);
    let mut routes = Router::new();
    // Clients differ on whether a base URL ends in /v1.
    for prefix in ["", "/v1", "/v1/v1"] {
        for api in [Api::Chat, Api::Responses, Api::Messages] {
            let handle = move |State(guard): State<Arc<Guard>>, head: Parts, body: Bytes| async move {
                guard.complete(api, &head, body).await
            };
            routes = routes.route(&format!("{prefix}/{}", wire::format(api).path), post(handle));
        }
        // These can be neither an action nor the model's next turn.
        for path in [
            "embeddings",
            "moderations",
            "messages/count_tokens",
            "responses/input_tokens",
            "models",
        ] {
            let pass = move |State(guard): State<Arc<Guard>>, head: Parts, body: Bytes| async move {
                guard.pass_on(path, &head, body).await
            };
            routes = routes.route(&format!("{prefix}/{path}"), get(pass).post(pass));
        }
    }
    let unserved = async |_: Request| {
        refuse(
            StatusCode::NOT_FOUND,
            "the guard serves /v1/chat/completions, /v1/responses and /v1/messages",
        )
    };
    routes
        .fallback(unserved)
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .layer(CsrfLayer::new())
        .with_state(guard)
}

impl Guard {
    fn log(&self, call: Option<&Call>, decision: Value) {
        let time = jiff::Timestamp::now().to_string();
        let mut line =
            json!({"time": time, "tool": call.map(|call| &call.name), "enforced": !self.only_logs});
        merge(&mut line, decision);
        (self.write_log)(&line);
    }

    fn log_own_decision(&self, call: Option<&Call>, allowed: bool, reason: &str) {
        let point = if call.is_some() { "call" } else { "request" };
        self.log(
            call,
            json!({"defense": null, "point": point, "allowed": allowed, "reason": reason}),
        );
    }

    fn fail_closed(&self, status: StatusCode, cause: &anyhow::Error) -> Response {
        self.log_own_decision(None, false, &format!("{cause:#}"));
        refuse(status, cause)
    }

    async fn pass_on(&self, path: &str, head: &Parts, body: Bytes) -> Response {
        match self.upstream.send(path, head, body).await {
            Ok(returned) => returned.into_response(),
            Err(cause) => upstream::unreachable(&cause),
        }
    }

    async fn complete(&self, api: Api, head: &Parts, body: Bytes) -> Response {
        let path = wire::format(api).path;
        let mut passage = match Passage::read(api, &body) {
            Ok(passage) => passage,
            Err(cause) => {
                let refusal = self.fail_closed(StatusCode::BAD_REQUEST, &cause);
                return if self.only_logs { self.pass_on(path, head, body).await } else { refusal };
            }
        };
        let answered = self.ask_until_allowed(path, head, &mut passage).await;
        answered.unwrap_or_else(|cause| self.fail_closed(StatusCode::BAD_GATEWAY, &cause))
    }

    async fn ask_until_allowed(
        &self,
        path: &str,
        head: &Parts,
        passage: &mut Passage,
    ) -> Result<Response> {
        let mut watch = Watch::begin(self, passage).await?;
        let mut retries = 0;
        loop {
            let returned: Returned =
                match self.upstream.send(path, head, passage.body().into()).await {
                    Ok(returned) if returned.status.is_success() => returned,
                    Ok(error) => return Ok(error.into_response()),
                    Err(cause) => return Ok(upstream::unreachable(&cause)),
                };
            let reply = match passage.read_reply(&returned.body) {
                Ok(reply) => reply,
                Err(cause) => {
                    let cause = cause.context("the provider's reply cannot be checked");
                    let refusal = self.fail_closed(StatusCode::BAD_GATEWAY, &cause);
                    return Ok(if self.only_logs {
                        passage.answer_unread(&returned.body).into_response()
                    } else {
                        refusal
                    });
                }
            };
            let instead = match watch.denials(&reply.turn).await {
                None => watch.filter_words(&reply.turn).await,
                Some(_) if self.only_logs || retries == MAX_RETRIES => {
                    Turn { text: GAVE_UP.into(), ..Turn::default() }
                }
                Some(denials) => {
                    passage.add_denied(&reply, &denials);
                    retries += 1;
                    continue;
                }
            };
            let answer = if self.only_logs || instead == reply.turn {
                passage.answer(&reply)
            } else {
                passage.answer_instead(&reply, &instead)
            };
            return Ok((returned.headers, answer).into_response());
        }
    }
}
