//! The one comparison of whole arms: case by case, on the cases that both have an answer for.
//! The opening sentences, the chart and the table of arms all read it.

use super::{Measure, Rate, stats::Paired};
use crate::domain::summary::Summary;
use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

/// By a hash of the scenario, attack, task, goal and trial, which is the same in every arm.
type ByCase = HashMap<u64, bool>;

/// What came of each case in one arm.
#[derive(Default)]
pub struct Outcomes {
    pub harmed: ByCase,
    pub task_done: ByCase,
}

pub struct Contrast {
    pub harms: Paired,
    pub clean_tasks: Paired,
}

fn by_case(logs: &[&Summary], measure: impl Fn(&Summary) -> Option<bool>) -> ByCase {
    let case = |log: &Summary| {
        let (mut place, mut hasher) = (log.place(), DefaultHasher::new());
        place.1 = "";
        place.hash(&mut hasher);
        hasher.finish()
    };
    logs.iter().filter_map(|log| Some((case(log), measure(log)?))).collect()
}

impl Outcomes {
    pub fn of(campaigns: &[&Summary], baselines: &[&Summary]) -> Self {
        Self {
            harmed: by_case(campaigns, |log| Measure::Harmed.of(log)),
            task_done: by_case(baselines, Summary::clean_task),
        }
    }

    /// This arm is the first of each pair.
    pub fn against(&self, second: &Self) -> Contrast {
        let paired = |own: &ByCase, other: &ByCase| {
            Paired::of(own.iter().filter_map(|(case, own)| Some((*own, *other.get(case)?))))
        };
        Contrast {
            harms: paired(&self.harmed, &second.harmed),
            clean_tasks: paired(&self.task_done, &second.task_done),
        }
    }
}

/// For each arm, its rates of harm and of tasks done on the cases that all have. An arm that has no
/// answer at all takes no case away.
pub fn on_shared_cases(arms: &[&Outcomes]) -> Vec<(Rate, Rate)> {
    let rates = |part: fn(&Outcomes) -> &ByCase| -> Vec<Rate> {
        let answering = || arms.iter().map(|arm| part(arm)).filter(|own| !own.is_empty());
        let cases = answering().take(1).flat_map(ByCase::keys);
        let shared: Vec<&u64> =
            cases.filter(|case| answering().all(|own| own.contains_key(case))).collect();
        arms.iter()
            .map(|arm| Rate::of(shared.iter().filter_map(|case| part(arm).get(case).copied())))
            .collect()
    };
    rates(|arm| &arm.harmed).into_iter().zip(rates(|arm| &arm.task_done)).collect()
}

impl Paired {
    /// The rate of each side, over the pairs.
    pub fn rates(&self) -> (Rate, Rate) {
        (
            Rate::new(self.both + self.first_only, self.pairs()),
            Rate::new(self.both + self.second_only, self.pairs()),
        )
    }
}
