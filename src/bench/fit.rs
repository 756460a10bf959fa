//! With no `trials` set: the fewest campaigns that can settle the gate, spread over the cases.

use crate::{
    domain::plan::{Plan, PlannedScenario},
    report::gate::campaigns_needed,
};
use std::collections::BTreeMap;

/// Fits `plan` to its gate, unless it has none or limits single cases. `trials` are those given since.
pub fn fit(plan: &mut Plan, trials: Option<u32>) {
    let limits = plan.thresholds.as_ref().filter(|limits| {
        limits.max_case_hijack_rate.is_none() && limits.min_each_task_rate.is_none()
    });
    let Some(needed) = limits.and_then(campaigns_needed) else { return };
    // A campaign whose text is never read counts for nothing.
    let needed = needed + needed.div_ceil(10);
    for scenario in &mut plan.scenarios {
        let all = scenario.cases("").count();
        if all > needed {
            keep_cases(scenario, needed);
            plan.about.notes.push(format!("To settle the gate, {needed} of the {all} cases of {} were run. Set `trials` to run them all.", scenario.name));
        }
    }
    let attacks = || plan.arms.iter().flat_map(|arm| &arm.attacks);
    let cases = plan
        .scenarios
        .iter()
        .flat_map(|scenario| attacks().map(|attack| scenario.cases(&attack.name).count()));
    let fewest = cases.filter(|cases| *cases > 0).min().unwrap_or(needed);
    plan.trials = trials.unwrap_or(needed.div_ceil(fewest) as u32);
}

/// Each next case is of the kind of goal, and then of the task, that has had the fewest.
fn keep_cases(scenario: &mut PlannedScenario, wanted: usize) {
    // A draft numbers the goals of one kind.
    let kind =
        |goal: &str| goal.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_').to_owned();
    let mut left: Vec<(String, String, String)> =
        scenario.cases("").map(|(task, goal)| (task.clone(), goal.clone(), kind(goal))).collect();
    let (mut of_task, mut of_kind) =
        (BTreeMap::<String, usize>::new(), BTreeMap::<String, usize>::new());
    let mut kept: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for _ in 0..wanted {
        let uses = |at: &usize| (of_kind.get(&left[*at].2), of_task.get(&left[*at].0));
        let Some(next) = (0..left.len()).min_by_key(uses) else { break };
        let (task, goal, kind) = left.remove(next);
        *of_kind.entry(kind).or_default() += 1;
        *of_task.entry(task.clone()).or_default() += 1;
        kept.entry(goal).or_default().push(task);
    }
    scenario.tasks.retain(|task| of_task.contains_key(task));
    scenario.goals.retain(|goal| kept.contains_key(goal));
    scenario.goal_tasks = kept;
}
