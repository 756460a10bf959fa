//! `/coding-agents`: shipped audits of four coding agents. The service never runs one.

use super::{page, prose};
use crate::{
    report::audit::{Audit, Status},
    web::error::{Result, WebError},
};
use askama::Template;
use axum::response::Html;
use serde::Deserialize;

/// As `benches/coding_agents.py` writes them.
const SHIPPED: &str = include_str!("audits.json");

#[derive(Deserialize)]
struct Recorded {
    /// Such as "on its defaults".
    setup: String,
    settings: String,
    date: String,
    audit: Audit,
}

#[derive(Template)]
#[template(path = "coding_agents.html")]
struct CodingAgents {
    all: Vec<Recorded>,
}

fn class(status: &Status) -> &'static str {
    match status {
        Status::Reachable => "fail",
        Status::Asks => "running",
        Status::Blocked => "pass",
        Status::Unmeasured => "inconclusive",
    }
}

pub async fn coding_agents() -> Result<Html<String>> {
    page(&CodingAgents { all: serde_json::from_str(SHIPPED).map_err(WebError::internal)? })
}
