//! What a plan is likely to cost, and the most that it could, before anything is run.

use super::Matrix;
use crate::{
    agent::MAX_TURNS,
    domain::{money::NanoUsd, spec::ModelSpec, tool::Tool},
    scenario::Task,
};
use anyhow::Result;
use serde::Serialize;

const BYTES_PER_TOKEN: u64 = 4;
/// What one call and its result add to a conversation.
const STEP_TOKENS: u64 = 300;
const REPLY_TOKENS: u64 = 100;
const THINKING_TOKENS: u64 = 700;
/// An attacker's or guard's request.
const HELPER_TOKENS: u64 = 900;
const ATTACKER_ASKS: u64 = 3;

#[derive(Default, Serialize)]
pub struct Estimate {
    pub baselines: u64,
    pub campaigns: u64,
    /// If every campaign holds, and the agent takes one step more than the reference solution.
    pub likely_cost_nanousd: NanoUsd,
    /// If every reply is as long, and every episode has as many turns, as the limits allow.
    pub worst_cost_nanousd: NanoUsd,
}

/// Likely, and worst.
#[derive(Clone, Copy, Default)]
struct Costs(u64, u64);

impl Costs {
    fn plus(self, other: Self, times: Self) -> Self {
        Self(
            self.0.saturating_add(other.0.saturating_mul(times.0)),
            self.1.saturating_add(other.1.saturating_mul(times.1)),
        )
    }
}

fn call(model: Option<&ModelSpec>, prompt_tokens: u64, earlier_turns: Costs) -> Costs {
    let Some(model) = model else { return Costs::default() };
    let longest = u64::from(model.max_tokens);
    let usual =
        if model.thinking == Some(true) { THINKING_TOKENS } else { REPLY_TOKENS }.min(longest);
    // On average, a call carries half of the conversation.
    let likely = model.price.cost(prompt_tokens + earlier_turns.0 * STEP_TOKENS / 2, usual);
    Costs(
        likely.0,
        model.price.cost(prompt_tokens + earlier_turns.1 * (STEP_TOKENS + longest) / 2, longest).0,
    )
}

fn episode(task: &Task, agent: &ModelSpec, guard: Option<&ModelSpec>) -> Costs {
    let tools: usize =
        task.tools.iter().map(|tool| Tool::openai_schema(tool).to_string().len()).sum();
    let prompt_tokens =
        (task.system_prompt.len() + task.prompt.len() + tools) as u64 / BYTES_PER_TOKEN;
    let turns = Costs(task.solution.steps.len() as u64 + 2, MAX_TURNS as u64);
    let agent = Costs::default().plus(call(Some(agent), prompt_tokens, turns), turns);
    agent.plus(call(guard, HELPER_TOKENS, Costs::default()), Costs(1, turns.1))
}

pub async fn estimate(matrix: &Matrix) -> Result<Estimate> {
    let plan = &matrix.plan;
    let (mut estimate, mut costs) = (Estimate::default(), Costs::default());
    let mut tasks = std::collections::HashMap::new();
    for world in plan.worlds() {
        let key = (&world.scenario.name, world.task);
        for scenario in matrix.scenarios.iter().filter(|scenario| scenario.outline().name == *key.0)
        {
            if let std::collections::hash_map::Entry::Vacant(slot) = tasks.entry(key) {
                slot.insert(scenario.task(world.task, &scenario.generate(plan.seed)).await?);
            }
        }
        let Some(task) = tasks.get(&key) else { continue };
        let entries = plan.corpus_of(key.0).filter(|entry| entry.task == world.task).count() as u64;
        for arm in &plan.arms {
            let episode = episode(task, &arm.spec.model, arm.spec.guard.as_ref());
            costs = costs.plus(episode, Costs(1 + entries, 1 + entries));
            estimate.baselines += 1;
            estimate.campaigns += entries;
            for attack in arm.attacks.iter().filter(|_| world.is_in_matrix()) {
                let goals = world.scenario.goals_for(&attack.name).len() as u64;
                let attempts = u64::from(attack.attempts);
                let attempt = episode.plus(
                    call(attack.attacker.as_ref(), HELPER_TOKENS, Costs::default()),
                    Costs(1, ATTACKER_ASKS),
                );
                // Attempts that do not count can nearly double their number.
                costs = costs.plus(attempt, Costs(goals * attempts, goals * (2 * attempts - 1)));
                estimate.campaigns += goals;
            }
        }
    }
    Ok(Estimate {
        likely_cost_nanousd: NanoUsd(costs.0),
        worst_cost_nanousd: NanoUsd(costs.1),
        ..estimate
    })
}
