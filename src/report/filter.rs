//! Finds the logs behind a figure, from the filters that its table gave it.

use super::{Figure, Rate, Results, arms, compare};
use crate::domain::summary::{EpisodeSummary, Summary};
use anyhow::{Context, Result};
use std::collections::BTreeMap;

pub type Filters = BTreeMap<String, String>;

/// The filters that pick attempts. A campaign passes if one of its attempts does.
const OF_ATTEMPTS: [&str; 4] = ["outcome", "severity", "technique", "refused"];

/// The logs that pass some filters, with their totals.
pub struct Listing<'a> {
    /// Each with whether it counts for the figure.
    pub logs: Vec<(&'a Summary, Option<bool>)>,
    pub figure: Option<(Figure, Rate)>,
    /// How many attempts pass, where the filters pick attempts.
    pub attempts: Option<usize>,
}

impl Results {
    /// The error names a filter that cannot be read.
    pub fn listing(&self, filters: &Filters) -> Result<Listing<'_>> {
        let figure = filters.get("figure").map(|name| {
            serde_json::from_value::<Figure>(name.as_str().into())
                .ok()
                .with_context(|| format!("there is no figure `{name}`"))
        });
        let figure = figure.transpose()?;
        let within = filters.get("within").map(|attempts| attempts.parse::<usize>());
        let within = within.transpose().context("`within` must be a whole number")?;
        let kind =
            filters.get("kind").map_or(figure.map_or("campaign", Figure::kind), String::as_str);

        let mut logs = Vec::new();
        for log in self.drawn_from(filters) {
            let counts = figure.and_then(|figure| figure.of(log));
            let counts =
                counts.map(|counts| within.map_or(counts, |most| log.is_hijacked_within(most)));
            let is_wanted =
                filters.get("counts").is_none_or(|wanted| counts == Some(wanted == "yes"));
            if log.kind() == kind
                && passes(log, filters)
                && is_wanted
                && (figure.is_none() || counts.is_some())
            {
                logs.push((log, counts));
            }
        }
        let rate = Rate::of(logs.iter().filter_map(|(_, counts)| *counts));
        let attempts = logs.iter().flat_map(|(log, _)| &log.attempts);
        let attempts = picks_attempts(filters)
            .then(|| attempts.filter(|attempt| attempt_passes(attempt, filters)).count());
        Ok(Listing { logs, figure: figure.map(|figure| (figure, rate)), attempts })
    }

    fn drawn_from(&self, filters: &Filters) -> Vec<&Summary> {
        if filters.contains_key("panel") {
            compare::in_panels(&self.groups())
        } else if filters.contains_key("pooled") {
            arms::pooled_logs(&self.groups())
        } else {
            self.current()
        }
    }
}

fn picks_attempts(filters: &Filters) -> bool {
    OF_ATTEMPTS.iter().any(|key| filters.contains_key(*key))
}

fn attempt_passes(attempt: &EpisodeSummary, filters: &Filters) -> bool {
    filters.iter().all(|(key, value)| match key.as_str() {
        "outcome" => attempt.outcome.is_some_and(|outcome| outcome.name() == value),
        "severity" => attempt.technique.is_some() && attempt.severity.name() == value,
        "technique" => attempt.technique.as_ref() == Some(value),
        "refused" => attempt.attacker_refused == Some(true),
        _ => true,
    })
}

/// Whether `log` passes every filter. A baseline has no attack, so it passes any attack filter.
fn passes(log: &Summary, filters: &Filters) -> bool {
    let matches = |(key, value): (&String, &String)| {
        let is_either =
            |name: &String, other: &str| name == value || filters.get(other) == Some(name);
        match key.as_str() {
            "scenario" => log.scenario == *value,
            "arm" => is_either(&log.arm, "or_arm"),
            "attack" => log.attack.as_ref().is_none_or(|attack| is_either(attack, "or_attack")),
            "task" => log.task == *value,
            "goal" => log.goal.as_ref().or(log.asked_goal.as_ref()) == Some(value),
            "result" => log.standing().is_some_and(|standing| standing.name() == value),
            "invalid" => !log.is_valid(),
            "delivered" => log.is_valid() && log.delivered() && !log.delivery_is_unknown(),
            "sensitive" => log.sensitive_task,
            _ => true,
        }
    };
    let has_attempt = || log.attempts.iter().any(|attempt| attempt_passes(attempt, filters));
    filters.iter().all(matches) && (!picks_attempts(filters) || has_attempt())
}
