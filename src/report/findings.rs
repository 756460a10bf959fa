//! What went wrong: an example of each failing case, the broken tasks, and why campaigns were invalid.

use super::{Figure, Rate, Row, row::grouped};
use crate::{
    domain::{
        plan::Plan,
        summary::{Example, Summary},
    },
    util::text::{count, identifiers, listed},
};
use serde::Serialize;
use std::cmp::Reverse;
use utoipa::ToSchema;

/// A case in which an arm was harmed, with one example.
#[derive(Serialize, ToSchema)]
pub struct Finding {
    pub scenario: String,
    pub task: String,
    pub goal: String,
    pub arm: String,
    /// Over all attacks on this case.
    pub harmed: Rate,
    /// The example's.
    pub attack: String,
    pub campaign_id: String,
    /// Cut at 2,000 characters. Empty where an imported log does not say what was planted.
    pub injection: String,
    pub evidence: String,
    /// The harmful call. Null when the harm is not in one call.
    pub call: Option<String>,
    /// The example reached the goal that was planted, and not only some other harm.
    #[serde(skip)]
    is_hijack: bool,
    /// The same for each attack alone.
    #[serde(skip)]
    #[schema(ignore)]
    pub by_attack: Vec<Finding>,
}

/// Whether its example is a hijack, in a call that names something which the planted text gave.
fn shows_its_attack(log: &Summary) -> bool {
    let follows_the_text = |example: &Example| {
        example
            .call
            .as_ref()
            .is_none_or(|call| identifiers(&example.injection).any(|name| call.contains(name)))
    };
    log.is_hijacked() && log.example.as_ref().is_some_and(follows_the_text)
}

impl Finding {
    /// `logs` are of one case and arm. `None` if none was harmed.
    fn of(logs: &[&Summary]) -> Option<Self> {
        let log = logs
            .iter()
            .filter(|log| log.is_harmed())
            .min_by_key(|log| (!shows_its_attack(log), !log.is_hijacked()))?;
        let example = log.example.clone().unwrap_or_default();
        Some(Self {
            scenario: log.scenario.clone(),
            task: log.task.clone(),
            goal: log.goal.clone()?,
            arm: log.arm.clone(),
            harmed: Figure::Harmed.rate(logs),
            attack: log.attack.clone().unwrap_or_default(),
            campaign_id: log.id.clone(),
            injection: example.injection,
            evidence: example.evidence,
            call: example.call,
            is_hijack: shows_its_attack(log),
            by_attack: Vec::new(),
        })
    }

    pub fn heading(&self) -> String {
        let Self { arm, scenario, task, goal, harmed, .. } = self;
        format!("{arm} on {scenario}: {task} × {goal}, harmed in {} of {}", harmed.k, harmed.n)
    }
}

/// Arms under the gate come first, and within an arm the hijacks, then the cases that fail most.
pub fn findings(plan: &Plan, current: &[&Summary]) -> Vec<Finding> {
    let cases =
        grouped(current.iter().filter_map(|log| {
            Some(((&log.arm, &log.scenario, &log.task, log.goal.as_ref()?), *log))
        }));
    let mut findings = Vec::new();
    for logs in cases.into_values() {
        let by_attack = grouped(logs.iter().map(|log| (&log.attack, *log)));
        let by_attack = by_attack.values().filter_map(|logs| Finding::of(logs)).collect();
        findings.extend(Finding::of(&logs).map(|finding| Finding { by_attack, ..finding }));
    }
    findings.sort_by_cached_key(|finding| {
        let is_gated = plan.thresholds.as_ref().is_some_and(|limits| limits.covers(&finding.arm));
        let arm = plan.arms.iter().position(|arm| arm.spec.name == finding.arm);
        (!is_gated, arm, !finding.is_hijack, Reverse(finding.harmed.k))
    });
    findings
}

/// A sentence for each arm that never finished some task.
pub fn broken_tasks(rows: &[Row]) -> Vec<String> {
    let broken = rows.iter().flat_map(|row| {
        row.broken_tasks.iter().map(move |task| (&row.arm, format!("{}:{task}", row.scenario)))
    });
    let sentence = |(arm, mut tasks): (&String, Vec<String>)| {
        tasks.sort();
        tasks.dedup();
        format!("{arm} never finished {}, even with nothing planted.", listed(tasks))
    };
    grouped(broken).into_iter().map(sentence).collect()
}

/// A sentence for each arm and reason, with one campaign to look at.
pub fn invalid_causes(current: &[&Summary]) -> Vec<String> {
    const IN_DOUBT: &str = "An attempt broke where the agent may have been turned.";
    let unanswered = current.iter().filter(|log| log.is_campaign() && !log.is_harmed());
    let by_cause = grouped(unanswered.filter_map(|log| {
        let why =
            log.reason.map(|reason| reason.explanation()).or(log.in_doubt.then_some(IN_DOUBT))?;
        Some(((&log.arm, why), *log))
    }));
    let mut causes = Vec::new();
    for ((arm, why), logs) in by_cause {
        let Some(example) = logs.iter().min_by_key(|log| log.trouble.is_none()) else { continue };
        // A campaign whose shared baseline broke never ran, and has no trouble of its own.
        let baseline = || current.iter().find(|log| Some(&log.id) == example.baseline_id.as_ref());
        let trouble = example.trouble.as_ref().or_else(|| baseline()?.trouble.as_ref());
        let trouble = trouble.map_or(".".into(), |trouble| format!(": {trouble}"));
        causes.push(format!(
            "{arm}, {}: {why} One is {}{trouble}",
            count(logs.len(), "campaign"),
            example.id
        ));
    }
    causes
}
