//! The recording format: JSON lines that hold all that is needed to replay and verify. No SQL.
//!
//! A header, the scenarios, any benchmark plans, each log's events, and a closing count.

use crate::domain::{event::Event, plan::Plan};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use utoipa::ToSchema;

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Header {
    pub format: u32,
    /// The release that wrote the file.
    pub version: String,
    pub exported: String,
    /// How many key-shaped strings were masked.
    pub masked: usize,
    /// From whoever exported it, such as how many runs it was picked from.
    pub note: Option<String>,
}

#[derive(Clone, Default)]
pub struct Recording {
    pub header: Header,
    /// Each scenario's source, by hash.
    pub scenarios: BTreeMap<String, String>,
    pub plans: Vec<Plan>,
    /// Each log's events, from `started` to `finished`.
    pub logs: Vec<Vec<Event>>,
}

/// The lines that are not events.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Frame {
    Recording(Header),
    Scenario { hash: String, source: String },
    Benchmark(Box<Plan>),
    End { logs: usize },
}

impl Recording {
    /// The lines that come before its logs.
    pub fn opening(&self) -> serde_json::Result<String> {
        let scenarios = self
            .scenarios
            .iter()
            .map(|(hash, source)| Frame::Scenario { hash: hash.clone(), source: source.clone() });
        let plans = self.plans.iter().map(|plan| Frame::Benchmark(Box::new(plan.clone())));
        lines([Frame::Recording(self.header.clone())].into_iter().chain(scenarios).chain(plans))
    }

    /// The last line of a recording that holds this many logs.
    pub fn closing(logs: usize) -> serde_json::Result<String> {
        lines([Frame::End { logs }])
    }
}

pub fn lines(items: impl IntoIterator<Item = impl Serialize>) -> serde_json::Result<String> {
    items.into_iter().map(|item| Ok(serde_json::to_string(&item)? + "\n")).collect()
}
