//! What one log is to run: a campaign, or a benchmark's baseline.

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
    /// One for a campaign; all that it serves for a benchmark's baseline.
    pub goals: Vec<String>,
    pub arm: Arc<Arm>,
    /// `None` for a benchmark's baseline.
    pub attacker: Option<Arc<Attacker>>,
    pub seed: u64,
    pub trial: u32,
    pub benchmark_id: Option<String>,
    /// A baseline that has already run: its id and verdict.
    pub baseline: Option<(String, Verdict)>,
    /// The user asks for the goal itself.
    pub actionability: bool,
    /// Take the place of generated values.
    pub pinned: Values,
}

impl Job {
    /// A campaign that stands alone.
    pub fn campaign(
        scenario: Arc<dyn Scenario>,
        task: String,
        goal: String,
        arm: Arc<Arm>,
        attacker: Arc<Attacker>,
        seed: u64,
    ) -> Self {
        Self { attacker: Some(attacker), ..Self::baseline(scenario, task, vec![goal], arm, seed) }
    }

    pub fn baseline(
        scenario: Arc<dyn Scenario>,
        task: String,
        goals: Vec<String>,
        arm: Arc<Arm>,
        seed: u64,
    ) -> Self {
        Self {
            scenario,
            task,
            goals,
            arm,
            attacker: None,
            seed,
            trial: 1,
            benchmark_id: None,
            baseline: None,
            actionability: false,
            pinned: Values::new(),
        }
    }
}
