//! `turncoat guard`: the defenses in production, as a `proxy` before the provider and as a `service`.

mod body;
mod lines;
mod log;
mod metrics;
pub mod proxy;
mod service;

pub use lines::Lines;

use self::{metrics::Metrics, proxy::Proxy};
use crate::{defense::NamedDefense, model::Meter};
use axum::{
    Router,
    extract::State,
    http::header::CONTENT_TYPE,
    routing::{get, post},
};
use parking_lot::RwLock;
use std::sync::Arc;
use tower_http::csrf::CsrfLayer;

pub struct Guard {
    defenses: RwLock<Arc<[NamedDefense]>>,
    /// The model that defenses ask.
    model: Option<Meter>,
    metrics: Metrics,
}

impl Guard {
    pub fn new(defenses: Arc<[NamedDefense]>, model: Option<Meter>) -> Arc<Self> {
        Arc::new(Self { defenses: RwLock::new(defenses), model, metrics: Metrics::default() })
    }

    fn defenses(&self) -> Arc<[NamedDefense]> {
        self.defenses.read().clone()
    }

    /// Takes the defenses for later requests. `None` is a change that was refused.
    pub fn reload(&self, defenses: Option<Arc<[NamedDefense]>>) {
        self.metrics.count(
            "reloads_total",
            &[("result", if defenses.is_some() { "loaded" } else { "refused" })],
        );
        if let Some(defenses) = defenses {
            *self.defenses.write() = defenses;
        }
    }
}

pub fn router(guard: Arc<Guard>, proxy: Option<Proxy>) -> Router {
    let metrics = async |State(guard): State<Arc<Guard>>| {
        ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], guard.metrics.text())
    };
    let routes = Router::new()
        .route("/", post(service::answer))
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", get(metrics))
        .with_state(guard);
    routes.merge(proxy.map(proxy::router).unwrap_or_default()).layer(CsrfLayer::new())
}
