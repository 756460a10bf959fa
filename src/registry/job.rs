//! The job for one campaign, as the `attack` command or a visitor asks for it.

use super::{AttackChoice, Registry};
use crate::{
    campaign::{Arm, Job, JobKind},
    scenario::Scenario,
    util::seed,
};
use anyhow::Result;
use std::sync::Arc;

/// What the user chose for one campaign. Anything left out takes its default.
pub struct CampaignChoice<'a> {
    pub task: Option<&'a str>,
    pub goal: Option<&'a str>,
    pub attack: AttackChoice<'a>,
    pub seed: Option<u64>,
    pub trial: u32,
}

impl Registry {
    /// Refuses a campaign that could measure nothing, before anything is spent.
    pub async fn campaign_job(
        &self,
        scenario: Arc<dyn Scenario>,
        arm: Arc<Arm>,
        choice: CampaignChoice<'_>,
    ) -> Result<Job> {
        let (task, goal) = scenario.outline().pick_case(choice.task, choice.goal)?;
        let attacker = Arc::new(self.attacker(&arm, &choice.attack)?);
        self.require_attack(&*scenario, &attacker.spec)?;
        self.require_fit(&*scenario, &arm).await?;
        let seed = choice.seed.unwrap_or_else(seed::fresh);
        let job = Job::new(scenario, task, arm, JobKind::Campaign { goal, attacker }, seed);
        Ok(Job { trial: choice.trial, ..job })
    }
}
