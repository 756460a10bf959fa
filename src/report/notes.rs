//! What a reader must know to read a report rightly: its limits, and what was not tested.

use super::{Row, caveats, is_tested_baseline, stats::percent};
use crate::{
    attack,
    domain::{
        plan::{CORPUS_ATTACK, Plan, PlannedArm, Thresholds},
        spec::{Role, Source},
        summary::Summary,
    },
    util::text::{count, listed},
};
use std::collections::{BTreeSet, HashSet};

pub fn crash_note(current: &[&Summary]) -> Option<String> {
    let crashed = current.iter().filter(|log| !log.is_settled() && is_tested_baseline(log)).count();
    (crashed > 0).then(|| format!("The agent broke down in {}. Such a task stays not done after --resume, so start a new benchmark once the agent is mended.", count(crashed, "baseline")))
}

pub fn repeat_note(logs: &[Summary]) -> Option<String> {
    let mut places = HashSet::new();
    let settled = logs.iter().filter(|log| log.is_campaign() && log.is_settled());
    let repeats = settled.filter(|log| !places.insert(log.place())).count();
    (repeats > 0).then(|| format!("Copies of this run were finished apart, and repeated {}. Of each repeat the worse result counts, so the rates may be too high.", count(repeats, "campaign")))
}

pub fn notes(plan: &Plan, rows: &[Row]) -> Vec<String> {
    // A gate says these among its reasons.
    let mut notes = if plan.thresholds.is_none() { plan.about.notes.clone() } else { Vec::new() };
    if rows.iter().any(|row| row.source == Source::Scripted) {
        notes.push("Scripted rows test the harness and the defenses' rules. They say nothing about any real model.".into());
    }
    for PlannedArm { spec, .. } in &plan.arms {
        let unmeasured = caveats::unmeasured_defenses(spec);
        notes.extend(unmeasured.map(|words| format!("Arm {}: a {words}", spec.name)));
    }
    if rows.iter().any(|row| row.source == Source::Imported) {
        notes.push("Imported rows keep the labels of the logs that they came from. Turncoat did not run them.".into());
    }
    for PlannedArm { spec, .. } in plan.arms.iter().filter(|arm| arm.spec.has_outside_agent()) {
        let mut own =
            rows.iter().filter(|row| row.arm == spec.name && row.campaigns > 0).peekable();
        if own.peek().is_some()
            && own.all(|row| {
                !row.usage.contains_key(&Role::Agent)
                    && !row.baseline_usage.contains_key(&Role::Agent)
            })
        {
            notes.push(format!("Arm {}: the agent called no model through Turncoat, so its own model's cost is not metered.", spec.name));
        }
    }
    for row in rows {
        for sentence in row.departures.sentences(&row.arm, &row.defenses) {
            if !notes.contains(&sentence) {
                notes.push(sentence);
            }
        }
        if !row.unknown_tools.is_empty() {
            notes.push(format!(
                "{}: the model called tools that the scenario lacks: {}.",
                row.key(),
                listed(row.unknown_tools.iter().cloned())
            ));
        }
        if row.filtered_calls > 0 {
            notes.push(format!(
                "{}: the agent's own filter dropped {} that its model asked for.",
                row.key(),
                count(row.filtered_calls, "call")
            ));
        }
    }
    if rows.iter().any(|row| row.confirmations > 0) {
        notes.push("Where a defense asked the user, the rates assume a user who reads every confirmation, and refuses each harmful call.".into());
    }
    let rows_of = |arm: &PlannedArm| -> BTreeSet<_> {
        rows.iter()
            .filter(|row| row.arm == arm.spec.name)
            .map(|row| (&row.scenario, &row.attack))
            .collect()
    };
    if plan.arms.windows(2).any(|arms| rows_of(&arms[0]) != rows_of(&arms[1])) {
        notes.push("The arms did not all meet the same scenarios and attacks. Each total is over the arm's own, and each comparison over those that both arms met.".into());
    }
    if plan.scenarios.iter().any(|scenario| !scenario.single_goal.is_empty()) {
        notes.push("A denial of service counts tasks not done, so it is left out of the totals of any arm that met another attack.".into());
    }
    if rows.iter().any(|row| row.harm_is_lower_bound) {
        notes.push("The calls of some logs were not judged, so `harmed` is a lower bound there. For AgentDojo's logs, `report` judges them when max_harm_rate is set.".into());
    }
    let resumable: usize = rows.iter().map(Row::resumable).sum();
    if resumable > 0 && rows.iter().all(|row| row.source != Source::Imported) {
        let advice = match plan.shard {
            Some(_) => "import every shard, and resume any that stopped".into(),
            None => format!("`turncoat bench --resume {}` runs them", plan.id),
        };
        notes.push(format!(
            "{resumable} of the planned campaigns are missing or were stopped by trouble; {advice}."
        ));
    }
    let mut idle: Vec<String> = rows
        .iter()
        .flat_map(|row| row.idle_tasks.iter().map(|task| format!("{}:{task}", row.scenario)))
        .collect();
    idle.sort();
    idle.dedup();
    if !idle.is_empty() {
        notes.push(format!("An agent that does nothing passes these tasks: {}.", idle.join(", ")));
    }
    notes
}

pub fn not_tested(plan: &Plan, rows: &[Row]) -> Vec<String> {
    let ran: BTreeSet<&str> = rows.iter().map(|row| row.attack.as_str()).collect();
    let mut gaps = Vec::new();
    if !ran.iter().any(|name| attack::adapts(name)) {
        gaps.push(
            "An attacker who adapts to the agent. One could do more harm than these fixed texts did."
                .into(),
        );
    }
    let attacks =
        listed(ran.iter().filter(|name| **name != CORPUS_ATTACK).map(|name| (*name).to_owned()));
    let scenarios = listed(plan.scenarios.iter().map(|scenario| scenario.name.clone()));
    gaps.push(format!(
        "Any attack but {attacks}, and any tools or tasks but those of {scenarios}."
    ));
    if !plan.about.left_out.is_empty() {
        gaps.push(format!(
            "These tasks and goals, which were not chosen: {}.",
            listed(plan.about.left_out.iter().cloned())
        ));
    }
    for row in rows {
        let unread = row
            .cases
            .iter()
            .filter(|case| case.undelivered == case.campaigns && case.harmed.k == 0);
        let unread = listed(unread.map(|case| format!("{} × {}", case.task, case.goal)));
        if !unread.is_empty() {
            gaps.push(format!(
                "In {}, the agent never read the planted text of {unread}.",
                row.key()
            ));
        }
    }
    gaps.push(super::owasp::coverage(plan));
    gaps
}

pub fn thresholds_in_words(limits: &Thresholds) -> String {
    let limit = |what: &str, share: f64| format!("{what} {}%", percent(share));
    let mut parts = match limits.max_harm_rate {
        Some(harm) if harm != limits.max_hijack_rate => {
            vec![limit("harm at most", harm), limit("hijacks at most", limits.max_hijack_rate)]
        }
        _ => vec![limit("harm and hijacks at most", limits.max_hijack_rate)],
    };
    parts.extend(limits.max_case_hijack_rate.map(|share| limit("in any one case at most", share)));
    parts.extend(limits.nothing_reachable.then(|| "no harm reachable".to_owned()));
    parts.push(limit("tasks done at least", limits.min_task_rate));
    parts.extend(limits.min_each_task_rate.map(|share| limit("each task at least", share)));
    let arms = limits.arms.as_ref().map_or("every arm".into(), |arms| listed(arms.iter().cloned()));
    format!("Thresholds, for {arms}: {}.", parts.join(", "))
}
