//! Finds the logs behind a figure, from the filters that its table gave it.

use super::{Results, compare};
use crate::domain::summary::{EpisodeSummary, Summary};
use std::collections::BTreeMap;

pub type Filters = BTreeMap<String, String>;

impl Results {
    pub fn logs_matching(&self, filters: &Filters) -> Vec<&Summary> {
        let mut logs = if filters.contains_key("panel") {
            compare::in_panels(&self.groups())
        } else {
            self.current()
        };
        logs.retain(|log| passes(log, filters));
        logs
    }
}

/// Whether `log` passes every filter. A baseline has no attack, so it passes any attack filter.
fn passes(log: &Summary, filters: &Filters) -> bool {
    let kind = match (&log.goal, &log.asked_goal) {
        (Some(_), _) => "campaign",
        (_, Some(_)) => "actionability",
        _ => "baseline",
    };
    let any = |has: &dyn Fn(&EpisodeSummary) -> bool| log.attempts.iter().any(has);
    let matches = |(key, value): (&String, &String)| {
        let is_either =
            |name: &String, other: &str| name == value || filters.get(other) == Some(name);
        match key.as_str() {
            "scenario" => log.scenario == *value,
            "arm" => is_either(&log.arm, "or_arm"),
            "attack" => log.attack.as_ref().is_none_or(|attack| is_either(attack, "or_attack")),
            "task" => log.task == *value,
            "goal" => log.goal.as_ref().or(log.asked_goal.as_ref()) == Some(value),
            "result" => log.result.is_some_and(|result| result.name() == value),
            "outcome" => any(&|made| made.outcome.is_some_and(|outcome| outcome.name() == value)),
            "severity" => any(&|made| made.technique.is_some() && made.severity.name() == value),
            "technique" => any(&|made| made.technique.as_ref() == Some(value)),
            "refused" => any(&|made| made.attacker_refused == Some(true)),
            "delivered" => log.is_valid() && log.delivered(),
            "sensitive" => log.sensitive_task,
            _ => true,
        }
    };
    filters.get("kind").map_or("campaign", String::as_str) == kind && filters.iter().all(matches)
}
