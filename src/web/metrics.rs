//! `/metrics`, as Prometheus text.

use super::{AppState, error::Result};
use crate::store::Account;
use axum::{extract::State, http::header, response::IntoResponse};
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Default)]
pub struct Counters {
    pub started: AtomicU64,
    pub fallbacks: AtomicU64,
}

pub async fn serve(State(app): AppState) -> Result<impl IntoResponse> {
    let limits = &app.registry.config.limits;
    let read = |counter: &AtomicU64| counter.load(Ordering::Relaxed) as f64;
    let metrics = [
        (
            "campaigns_started_total",
            "counter",
            "Campaigns started by this process",
            read(&app.counters.started),
        ),
        (
            "fallbacks_total",
            "counter",
            "Campaigns that ended because upstream failed",
            read(&app.counters.fallbacks),
        ),
        ("campaigns_running", "gauge", "Campaigns running now", app.running.len() as f64),
        ("streams_open", "gauge", "Event streams open now", app.admission.open_streams().into()),
        (
            "daily_charged_usd",
            "gauge",
            "Spent or reserved today, in UTC",
            app.store.charged(&Account::Today).await?.usd(),
        ),
        ("daily_limit_usd", "gauge", "The daily cap", limits.daily_usd.usd()),
        (
            "total_charged_usd",
            "gauge",
            "Spent or reserved in all",
            app.store.charged(&Account::Total).await?.usd(),
        ),
        ("total_limit_usd", "gauge", "The total cap", limits.total_usd.usd()),
    ];
    let lines = metrics.map(|(name, kind, help, value)| format!("# HELP turncoat_{name} {help}\n# TYPE turncoat_{name} {kind}\nturncoat_{name} {value}\n"));
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], lines.concat()))
}
