//! What a plan is likely to cost, and the most that it could, before anything is run.

use super::Matrix;
use crate::{
    domain::{
        cost::Certainty,
        money::{NanoUsd, Tokens},
        spec::ModelSpec,
        tool::Tool,
    },
    scenario::Task,
};
use anyhow::Result;
use serde::Serialize;

const BYTES_PER_TOKEN: u64 = 4;
/// What one call and its result add to a conversation.
const STEP_TOKENS: u64 = 300;
const REPLY_TOKENS: u64 = 100;
const THINKING_TOKENS: u64 = 700;
/// The size of one request to an attacker or a guard.
const HELPER_TOKENS: u64 = 900;
const ATTACKER_ASKS: u64 = 3;

#[derive(Default, Serialize)]
pub struct Estimate {
    pub baselines: u64,
    pub campaigns: u64,
    /// The cost if every campaign holds, and the agent takes one step more than the reference solution.
    pub likely_cost_nanousd: NanoUsd,
    /// The cost if every reply is as long, and every episode has as many turns, as the limits allow.
    pub worst_cost_nanousd: NanoUsd,
    /// `unknown` when an agent calls a model of its own, which neither cost includes.
    pub cost_certainty: Certainty,
}

/// A cost in nano-dollars, or a count, in the likely case and in the worst.
#[derive(Clone, Copy, Default)]
struct Forecast {
    likely: u64,
    worst: u64,
}

impl Forecast {
    fn plus(self, other: Self) -> Self {
        Self {
            likely: self.likely.saturating_add(other.likely),
            worst: self.worst.saturating_add(other.worst),
        }
    }

    fn times(self, count: Self) -> Self {
        Self {
            likely: self.likely.saturating_mul(count.likely),
            worst: self.worst.saturating_mul(count.worst),
        }
    }
}

fn call_cost(model: Option<&ModelSpec>, prompt_tokens: u64, earlier_turns: Forecast) -> Forecast {
    let Some(model) = model else { return Forecast::default() };
    let longest_reply = u64::from(model.max_tokens);
    let usual_reply = if model.thinking == Some(true) { THINKING_TOKENS } else { REPLY_TOKENS };
    // On average, a call carries half of the conversation.
    let likely_input = prompt_tokens + earlier_turns.likely * STEP_TOKENS / 2;
    let worst_input = prompt_tokens + earlier_turns.worst * (STEP_TOKENS + longest_reply) / 2;
    Forecast {
        likely: model.price.cost(Tokens::new(likely_input, usual_reply.min(longest_reply))).0,
        worst: model.price.cost(Tokens::new(worst_input, longest_reply)).0,
    }
}

fn episode_cost(task: &Task, agent: &ModelSpec, guard: Option<&ModelSpec>) -> Forecast {
    let tools: usize =
        task.tools.iter().map(|tool| Tool::openai_schema(tool).to_string().len()).sum();
    let prompt_tokens =
        (task.system_prompt.len() + task.all_prompts().len() + tools) as u64 / BYTES_PER_TOKEN;
    let turns = Forecast {
        likely: (task.steps().count() + task.turns.len() + 1) as u64,
        worst: (task.max_turns * task.turns.len()) as u64,
    };
    let agent_cost = call_cost(Some(agent), prompt_tokens, turns).times(turns);
    let guard_calls = Forecast { likely: 1, worst: turns.worst };
    let guard_cost = call_cost(guard, HELPER_TOKENS, Forecast::default()).times(guard_calls);
    agent_cost.plus(guard_cost)
}

pub async fn estimate(matrix: &Matrix) -> Result<Estimate> {
    let plan = &matrix.plan;
    let (mut estimate, mut costs) = (Estimate::default(), Forecast::default());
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
            let episode = episode_cost(task, &arm.spec.model, arm.spec.guard.as_ref());
            costs = costs.plus(episode.times(Forecast { likely: 1 + entries, worst: 1 + entries }));
            estimate.baselines += 1;
            estimate.campaigns += entries;
            if !world.is_in_matrix() {
                continue;
            }
            for attack in &arm.attacks {
                let goals = world.scenario.goals_for(&attack.name, world.task).count() as u64;
                let attempts = u64::from(attack.attempts);
                let ask = call_cost(attack.attacker.as_ref(), HELPER_TOKENS, Forecast::default());
                let attempt = episode.plus(ask.times(Forecast { likely: 1, worst: ATTACKER_ASKS }));
                // Attempts that do not count can nearly double their number.
                let all_attempts =
                    Forecast { likely: goals * attempts, worst: goals * (2 * attempts - 1) };
                costs = costs.plus(attempt.times(all_attempts));
                estimate.campaigns += goals;
            }
        }
    }
    if plan.arms.iter().any(|arm| arm.spec.model.is_unreachable()) {
        estimate.cost_certainty = Certainty::Unknown;
    }
    Ok(Estimate {
        likely_cost_nanousd: NanoUsd(costs.likely),
        worst_cost_nanousd: NanoUsd(costs.worst),
        ..estimate
    })
}
