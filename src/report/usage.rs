//! What some logs took in model calls, tokens, time and money.

use super::{row::grouped, stats::percentile};
use crate::domain::{
    money::NanoUsd,
    spec::Role,
    summary::{RoleUsage, Summary},
};
use serde::Serialize;
use std::collections::BTreeMap;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Usage {
    pub calls: usize,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost_nanousd: NanoUsd,
    pub latency_p50_ms: Option<u64>,
    pub latency_p95_ms: Option<u64>,
}

pub fn mean_cost(logs: &[&Summary]) -> Option<NanoUsd> {
    logs.iter()
        .map(|log| log.cost_nanousd)
        .sum::<NanoUsd>()
        .0
        .checked_div(logs.len() as u64)
        .map(NanoUsd)
}

pub fn usage(logs: &[&Summary]) -> BTreeMap<Role, Usage> {
    let by_role = grouped(logs.iter().flat_map(|log| &log.usage));
    let add_up = |(role, parts): (&Role, Vec<&RoleUsage>)| {
        let mut latencies: Vec<u64> =
            parts.iter().flat_map(|part| &part.latencies_ms).copied().collect();
        latencies.sort_unstable();
        let usage = Usage {
            calls: latencies.len(),
            input_tokens: parts.iter().map(|part| part.input_tokens).fold(0, u64::saturating_add),
            output_tokens: parts.iter().map(|part| part.output_tokens).fold(0, u64::saturating_add),
            cost_nanousd: parts.iter().map(|part| part.cost_nanousd).sum(),
            latency_p50_ms: percentile(&latencies, 50),
            latency_p95_ms: percentile(&latencies, 95),
        };
        (*role, usage)
    };
    by_role.into_iter().map(add_up).collect()
}
