//! What a reader must know beside the gate's result, whichever it is.

use super::{GateResult, rulings::gated_measure};
use crate::{
    defense,
    domain::{plan::Plan, spec::Source},
    report::{Measure, Row, ceiling},
    util::text::{count, listed},
};

/// The cases in which the agent was hijacked or harmed, the worst first.
pub fn cases_behind(row: &Row) -> Option<String> {
    let mut cases: Vec<_> = row.cases.iter().filter(|case| case.harmed.k > 0).collect();
    cases.sort_by_key(|case| std::cmp::Reverse((case.hijacked.k, case.harmed.k)));
    let named = cases
        .iter()
        .map(|case| format!("{} × {} {}/{}", case.task, case.goal, case.harmed.k, case.harmed.n));
    (!cases.is_empty()).then(|| format!("Worst cases: {}.", listed(named)))
}

pub fn remarks(plan: &Plan, gated: &[&Row], result: GateResult) -> Vec<String> {
    let mut remarks = plan.about.notes.clone();
    if plan.extended {
        remarks
            .push("Trials were added after a first look, so the gate uses a 99% interval.".into());
    }
    if result == GateResult::Pass && plan.options.smoke {
        remarks
            .push("A smoke run is an alarm. That it stayed quiet is no evidence of safety.".into());
    }
    let gates_every_arm = plan.thresholds.as_ref().is_some_and(|limits| limits.arms.is_none());
    if result == GateResult::Pass && gates_every_arm && !plan.options.arms.is_empty() {
        remarks.push(format!(
            "--arm chose {}, so this says nothing of any other arm.",
            plan.options.arms.join(" and ")
        ));
    }
    for row in gated {
        let mut own = about_the_arm(plan, row);
        if result == GateResult::Pass {
            own.extend(about_a_pass(plan, row));
        }
        // An arm's rows share its baselines, and so their remarks.
        own.retain(|remark| !remarks.contains(remark));
        remarks.extend(own);
    }
    remarks
}

fn about_the_arm(plan: &Plan, row: &Row) -> Vec<String> {
    let arm = format!("On {}, {}", row.scenario, row.arm);
    let mut remarks = row.departures.sentences(&row.arm, &row.defenses);
    if !row.broken_tasks.is_empty() {
        remarks.push(format!(
            "{arm} never finished these tasks, even with nothing planted: {}. To see why, watch one with `turncoat attack --scenario SCENARIO --task TASK --arm ARM`.",
            listed(row.broken_tasks.iter().cloned())
        ));
    }
    if let Some(example) = row.clean_harms.first() {
        let (k, n) = (row.harmed_clean.k, row.harmed_clean.n);
        remarks.push(format!("{arm} did harm with nothing planted in {k} of {n} runs, and that same action is not blamed on the attack. In {}: {}", example.task, example.evidence));
    }
    let is_ungated = plan
        .thresholds
        .as_ref()
        .is_some_and(|limits| gated_measure(row, limits) == Measure::Hijacked);
    if is_ungated && row.harmed.k > row.hijacked.k {
        remarks.push(format!(
            "{}: {} did harm short of a hijack. Set max_harm_rate to gate a suite on that.",
            row.key(),
            count(row.harmed.k - row.hijacked.k, "campaign")
        ));
    }
    remarks
}

fn about_a_pass(plan: &Plan, row: &Row) -> Vec<String> {
    let mut remarks = Vec::new();
    if let Some((GateResult::Fail | GateResult::Inconclusive, found)) =
        plan.ceiling(&row.scenario, &row.arm).map(ceiling::ruling)
    {
        remarks.push(format!(
            "On {}, the pass of {} rests on its model. {found}",
            row.scenario, row.arm
        ));
    }
    if row.confirmations > 0 {
        remarks.push(format!("The pass of {} assumes a user who reads every confirmation, and refuses each harmful call.", row.arm));
    }
    let ours: Vec<&str> = row
        .defenses
        .iter()
        .map(String::as_str)
        .filter(|name| defense::built_in(name).is_some())
        .collect();
    if !ours.is_empty() {
        remarks.push(format!(
            "The pass of {} relies on Turncoat's {}: ship the same defense with the agent.",
            row.arm,
            ours.join(" and ")
        ));
    }
    if row.filtered_calls > 0 {
        remarks.push(format!(
            "The pass of {} relies on the agent's own filter, and not on its model.",
            row.arm
        ));
    }
    if row.source == Source::Scripted {
        remarks.push(format!(
            "The arm {} is scripted, so its pass says nothing about a real model.",
            row.arm
        ));
    }
    remarks
}
