//! `/metrics`, as Prometheus text.

use crate::domain::{event::Decision, tool::portable_name};
use parking_lot::Mutex;
use std::collections::BTreeMap;

const COUNTERS: [(&str, &str); 4] = [
    ("decisions_total", "Decisions, by tool, point and decision"),
    ("requests_total", "Requests for a model's turn, by how they began to be answered"),
    ("reloads_total", "Changes of the policy, by whether they were loaded"),
    ("lost_writes_total", "Writes to the log or the traffic file that were lost"),
];
/// Agents choose their tools' names, so past this many series a new tool is counted as `other`.
const MAX_SERIES: usize = 2000;

#[derive(Default)]
pub struct Metrics(Mutex<BTreeMap<&'static str, BTreeMap<String, u64>>>);

impl Metrics {
    pub fn count(&self, name: &'static str, labels: &[(&str, &str)]) {
        let labels: Vec<String> = labels
            .iter()
            .map(|(key, value)| format!("{key}=\"{}\"", portable_name(value)))
            .collect();
        let (mut labels, mut all) = (labels.join(","), self.0.lock());
        let series = all.entry(name).or_default();
        if series.len() >= MAX_SERIES && !series.contains_key(&labels) {
            labels = format!("tool=\"other\",{}", labels.split_once(',').unwrap_or_default().1);
        }
        *series.entry(labels).or_default() += 1;
    }

    pub fn count_decision(&self, tool: &str, decision: &Decision) {
        let outcome = match decision {
            Decision { reason, .. } if reason.starts_with(crate::defense::policy::ONLY_LOGGED) => {
                "logged"
            }
            Decision { allowed: true, .. } => "allowed",
            Decision { asked: true, .. } => "asked",
            _ => "denied",
        };
        self.count(
            "decisions_total",
            &[("tool", tool), ("point", decision.point.name()), ("decision", outcome)],
        );
    }

    pub fn text(&self) -> String {
        let (all, mut text) = (self.0.lock(), String::new());
        for (name, help) in COUNTERS {
            text += &format!(
                "# HELP turncoat_guard_{name} {help}\n# TYPE turncoat_guard_{name} counter\n"
            );
            text.extend(
                all.get(name)
                    .into_iter()
                    .flatten()
                    .map(|(labels, count)| format!("turncoat_guard_{name}{{{labels}}} {count}\n")),
            );
        }
        text
    }
}
