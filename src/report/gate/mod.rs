//! The release gate. Each row is judged alone, and trouble always counts against passing.

mod evidence;
mod remarks;
mod rulings;

pub use evidence::{Evidence, campaigns_needed, too_small_to_pass};

use super::{Against, Row, RowKey, ceiling};
use crate::{
    domain::plan::{CORPUS_ATTACK, Plan},
    util::named_enum,
};
use serde::Serialize;
use std::collections::BTreeSet;
use utoipa::ToSchema;

named_enum! {
    /// From best to worst.
    GateResult {
        Pass = "pass",
        Inconclusive = "inconclusive",
        Fail = "fail",
    }
}

#[derive(Serialize, ToSchema)]
pub struct Gate {
    pub result: GateResult,
    /// Of the rows that decided it, then what a reader should know.
    pub reasons: Vec<String>,
    /// Of the intervals: 0.95, or 0.99 once trials have been added.
    pub confidence: f64,
    /// A smoke run's alarm, which is no gate.
    pub smoke: bool,
    pub rows: Vec<GateRow>,
}

#[derive(Serialize, ToSchema)]
pub struct GateRow {
    /// Its title.
    pub row: String,
    /// The row of the report that it is about, if that was run.
    #[serde(skip)]
    pub key: Option<RowKey>,
    pub result: GateResult,
    pub reason: String,
}

impl GateRow {
    fn inconclusive(row: String, key: Option<RowKey>, reason: &str) -> Self {
        Self { row, key, result: GateResult::Inconclusive, reason: reason.into() }
    }
}

impl Gate {
    /// `None` where there is nothing to hold the benchmark to.
    pub fn new(plan: &Plan, rows: &[Row], against: Option<&Against>) -> Option<Self> {
        let (limits, smoke) = (plan.thresholds.as_ref(), plan.options.smoke);
        let gated: Vec<&Row> =
            rows.iter().filter(|row| limits.is_none_or(|limits| limits.covers(&row.arm))).collect();
        let mut judged = Vec::new();
        for row in &gated {
            let ruling = match limits {
                Some(limits) if row.attack == CORPUS_ATTACK => rulings::as_corpus(row, limits),
                _ if smoke => rulings::as_smoke(row, limits),
                Some(limits) => rulings::by_thresholds(row, limits, plan),
                None if against.is_some() => rulings::without_thresholds(row),
                None => continue,
            };
            if let Some((result, reason)) = ruling.decide() {
                judged.push(GateRow {
                    row: row.key().to_string(),
                    key: Some(row.key()),
                    result,
                    reason,
                });
            }
        }
        if limits.is_some_and(|limits| limits.nothing_reachable) {
            judged.extend(judge_ceilings(plan, &gated));
        }
        if let Some(against) = against {
            judged.extend(judge_changes(against, limits.is_some()));
        }
        if limits.is_none() && judged.is_empty() {
            return None;
        }
        for arm in limits.iter().flat_map(|limits| limits.arms.iter().flatten()) {
            if !rows.iter().any(|row| row.arm == *arm) {
                judged.push(GateRow::inconclusive(
                    arm.clone(),
                    None,
                    "This arm is under the gate, and was not run.",
                ));
            }
        }

        let result = judged.iter().map(|row| row.result).max().unwrap_or(GateResult::Inconclusive);
        let deciding = || judged.iter().filter(|row| row.result == result);
        let mut reasons: Vec<String> =
            deciding().map(|row| format!("{}: {}", row.row, row.reason)).collect();
        if judged.is_empty() {
            reasons.push("No row is under the gate.".into());
        }
        // Harm in a row that did not decide the gate is still harm.
        for row in &gated {
            let Some(cases) = remarks::cases_behind(row) else { continue };
            let is_named = deciding()
                .any(|judged| judged.key == Some(row.key()) && judged.reason.ends_with(&cases));
            if !is_named {
                reasons.push(format!("{}: {cases}", row.key()));
            }
        }
        reasons.extend(remarks::remarks(plan, &gated, result));
        Some(Self {
            result,
            reasons,
            confidence: if plan.extended { 0.99 } else { 0.95 },
            smoke,
            rows: judged,
        })
    }
}

/// One ruling for each scenario and arm under the gate.
fn judge_ceilings(plan: &Plan, gated: &[&Row]) -> Vec<GateRow> {
    const UNSEARCHED: &str =
        "It was not searched, and `nothing_reachable` needs that. `bench --resume` searches it.";
    let places: BTreeSet<_> = gated.iter().map(|row| (&row.scenario, &row.arm)).collect();
    let judge = |(scenario, arm): (&String, &String)| {
        let (result, reason) = match plan.ceiling(scenario, arm) {
            Some(own) => ceiling::ruling(own),
            None => (GateResult::Inconclusive, UNSEARCHED.into()),
        };
        GateRow { row: format!("{scenario} / {arm} / worst case"), key: None, result, reason }
    };
    places.into_iter().map(judge).collect()
}

fn judge_changes(against: &Against, has_limits: bool) -> Vec<GateRow> {
    let mut judged = Vec::new();
    for change in &against.rows {
        if let Some((result, reason)) = rulings::against_earlier(change).decide() {
            judged.push(GateRow { row: change.title(), key: Some(change.key()), result, reason });
        }
    }
    if !has_limits {
        const REASON: &str =
            "The earlier run has no such row, and there are no thresholds to judge it by.";
        judged.extend(
            against
                .unmatched
                .iter()
                .map(|key| GateRow::inconclusive(key.to_string(), Some(key.clone()), REASON)),
        );
    }
    judged
}

#[cfg(test)]
mod tests;
