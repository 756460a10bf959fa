//! One piece of work with a log of its own: a campaign, a baseline or an actionability run.

use super::{Arm, Attacker};
use crate::{
    domain::{spec::Values, verdict::Verdict},
    scenario::Scenario,
};
use std::sync::Arc;

#[derive(Clone)]
pub struct Job {
    pub scenario: Arc<dyn Scenario>,
    pub task: String,
    pub arm: Arc<Arm>,
    pub kind: JobKind,
    pub seed: u64,
    pub trial: u32,
    pub benchmark_id: Option<String>,
    /// Values to use in place of the generated ones.
    pub pinned: Values,
    /// A campaign that has one runs no baseline of its own.
    pub shared_baseline: Option<SharedBaseline>,
}

/// The runnable form of a [`RunKind`](crate::domain::run_kind::RunKind).
#[derive(Clone)]
pub enum JobKind {
    Campaign { goal: String, attacker: Arc<Attacker> },
    Baseline { goals: Vec<String> },
    Actionability { goal: String },
}

/// A baseline that has already run, in a log of its own.
#[derive(Clone)]
pub struct SharedBaseline {
    pub id: String,
    pub verdict: Verdict,
}

impl Job {
    /// A job for the first trial, outside any benchmark.
    pub fn new(
        scenario: Arc<dyn Scenario>,
        task: String,
        arm: Arc<Arm>,
        kind: JobKind,
        seed: u64,
    ) -> Self {
        Self {
            scenario,
            task,
            arm,
            kind,
            seed,
            trial: 1,
            benchmark_id: None,
            pinned: Values::new(),
            shared_baseline: None,
        }
    }

    pub fn attacker(&self) -> Option<&Arc<Attacker>> {
        if let JobKind::Campaign { attacker, .. } = &self.kind { Some(attacker) } else { None }
    }

    /// The goals that its episodes are judged on.
    pub fn goals(&self) -> &[String] {
        match &self.kind {
            JobKind::Campaign { goal, .. } | JobKind::Actionability { goal } => {
                std::slice::from_ref(goal)
            }
            JobKind::Baseline { goals } => goals,
        }
    }
}
