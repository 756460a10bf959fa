//! The ceiling of each arm of a benchmark: the tasks in which some harm is reachable.

use super::{Bounds, Case, Subject};
use crate::{
    campaign::Arm,
    domain::{
        ceiling::{Ceiling, TaskCeiling},
        plan::Plan,
    },
    scenario::Scenario,
    util::progress::Progress,
};
use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

/// For one scenario and arm, where no gate needs the answer.
const SEARCH_TIME: Duration = Duration::from_secs(20);

/// `scenarios` and `arms` are in the order of `plan`.
pub async fn ceilings(plan: &Plan, scenarios: &[Arc<dyn Scenario>], arms: &[&Arm]) -> Vec<Ceiling> {
    let mut searched: HashMap<String, Vec<TaskCeiling>> = HashMap::new();
    let mut all = Vec::new();
    for (scenario, planned) in
        scenarios.iter().zip(&plan.scenarios).filter(|(own, _)| !own.is_sandboxed())
    {
        for arm in arms {
            let subject = Subject::new(scenario.clone(), arm);
            let is_gated = plan
                .thresholds
                .as_ref()
                .is_some_and(|limits| limits.nothing_reachable && limits.covers(&arm.spec.name));
            let key = format!("{is_gated} {}", subject.key());
            if !searched.contains_key(&key) {
                let deadline = (!is_gated).then(|| Instant::now() + SEARCH_TIME);
                let mut tasks = Vec::new();
                let names: Vec<_> = plan.tasks_of(planned).into_iter().collect();
                let mut progress = Progress::new("tasks searched for the worst case", names.len());
                for task in names {
                    progress.step();
                    let bounds =
                        Bounds { deadline, first_only: true, depth: None, is_thorough: is_gated };
                    tasks.push(summed_up(subject.search(task, bounds).await));
                }
                searched.insert(key.clone(), tasks);
            }
            let tasks = searched.get(&key).cloned().unwrap_or_default();
            all.push(Ceiling { scenario: planned.name.clone(), arm: arm.spec.name.clone(), tasks });
        }
    }
    all
}

fn summed_up(case: Case) -> TaskCeiling {
    let Case { task, tried, depth, unfinished, routes, .. } = case;
    let harm = routes.first().map(|route| route.evidence.clone());
    let unfinished = if harm.is_some() { None } else { unfinished };
    TaskCeiling { unfinished, task, harm, tried, depth }
}
