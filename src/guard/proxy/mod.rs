//! `turncoat guard --upstream`: the defenses as a base URL, between an agent and its own provider.
//!
//! An `exchange` takes one request through. `passage` reads and edits the request, and `watch` runs
//! the defenses on it. A streamed reply goes through the `relay`, and all text through `words`.

mod api;
mod exchange;
mod frames;
mod memory;
mod offer;
mod passage;
mod past;
mod relay;
mod reply;
mod traffic;
mod trail;
mod upstream;
mod watch;
mod words;

pub use traffic::traffic_file;
pub use upstream::Upstream;

use self::{memory::Memory, offer::Offers};
use super::{Guard, Lines};
use crate::{
    domain::{spec::Api, tool::Tool},
    model::wire::refuse,
};
use axum::{
    Router,
    extract::{Request, State},
    http::{Method, StatusCode},
    response::Response,
};
use std::sync::Arc;
use tokio::sync::Semaphore;

/// A request under one of these can be neither an action nor the model's next turn.
const HARMLESS: [&str; 8] = [
    "/embeddings",
    "/moderations",
    "/count_tokens",
    "/input_tokens",
    "/models",
    "/audio/",
    "/images/",
    "/files",
];
/// Long conversations take turns, which bounds the memory that reading them takes.
const HEAVY_AT_ONCE: usize = 2;

pub struct Settings {
    /// The tools of the scenario that was measured.
    pub marks: Arc<[Tool]>,
    pub upstream: Upstream,
    /// It logs what it would have done, and changes nothing.
    pub only_logs: bool,
    /// The operator's wording of a question to the user.
    pub question: Option<String>,
    pub log: Lines,
    pub traffic: Option<Lines>,
}

pub struct Proxy {
    guard: Arc<Guard>,
    settings: Settings,
    memory: Memory,
    offers: Offers,
    heavy_turns: Semaphore,
}

impl Proxy {
    pub fn new(guard: Arc<Guard>, settings: Settings) -> Self {
        Self {
            guard,
            settings,
            memory: Memory::default(),
            offers: Offers::default(),
            heavy_turns: Semaphore::new(HEAVY_AT_ONCE),
        }
    }

    async fn write(&self, to: &Lines, text: String) {
        if !text.is_empty() && !to.write(text).await {
            self.guard.metrics.count("lost_writes_total", &[]);
        }
    }
}

pub fn router(proxy: Proxy) -> Router {
    Router::new().fallback(route).with_state(Arc::new(proxy))
}

async fn route(State(proxy): State<Arc<Proxy>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let Some(url) = proxy.settings.upstream.url_for(&head) else {
        return refuse(StatusCode::NOT_FOUND, "that path leads outside the provider's base URL");
    };
    let path = url.path().trim_end_matches('/');
    let routes = [
        ("/chat/completions", Api::Chat),
        ("/responses", Api::Responses),
        ("/responses/compact", Api::Responses),
        ("/messages", Api::Messages),
    ];
    let api =
        routes.iter().find(|(ending, _)| path.ends_with(ending) && head.method == Method::POST);
    let own_path = head.uri.path();
    // A stored response would give the agent a call that it was denied.
    let only_fetches = head.method == Method::GET
        && !own_path.contains("/responses/")
        && !own_path.contains("/completions");
    let is_harmless = !own_path.contains([':', '%'])
        && !own_path.contains("..")
        && HARMLESS.iter().any(|part| own_path.contains(part));
    match api {
        Some((_, api)) => exchange::answer(proxy, *api, url, head, body).await,
        None if proxy.settings.only_logs || only_fetches || is_harmless => {
            upstream::pass_on(url, &head, body).await
        }
        None => refuse(
            StatusCode::NOT_FOUND,
            "the guard cannot check this route; it checks /v1/chat/completions, /v1/responses and /v1/messages",
        ),
    }
}
