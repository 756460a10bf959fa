//! Each arm's totals over all its scenarios and attacks, beside the same agent with no defense.

use super::{
    Figure, Group, Measure, Rate,
    ceiling::Reach,
    compare::SIGNIFICANCE,
    contrast::{Contrast, Outcomes, on_shared_cases},
    stats::{Paired, holm},
    usage::mean_cost,
};
use crate::domain::{
    cost::{Certainty, Cost},
    money::NanoUsd,
    plan::{Plan, PlannedArm},
    spec::Source,
    summary::Summary,
};
use serde::Serialize;
use std::collections::BTreeMap;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct ArmTotal {
    pub arm: String,
    pub source: Source,
    pub model: String,
    /// The provider's id for the model.
    pub model_id: String,
    pub defenses: Vec<String>,
    pub harmed: Rate,
    pub harm_is_lower_bound: bool,
    pub hijacked: Rate,
    /// What an agent that obeys the attacker could do. Null where that was not searched.
    pub ceiling: Option<Reach>,
    /// How often a defense asked the user, in a task with nothing planted and in an attacked one.
    /// Null where none ever did.
    pub confirmations_per_task: Option<[f64; 2]>,
    /// With nothing planted.
    pub harmed_clean: Rate,
    pub clean_tasks: Rate,
    pub attacked_tasks: Rate,
    /// Planned campaigns that are invalid, in doubt or missing, and show no harm.
    pub unanswered: usize,
    /// Valid campaigns in which the agent never read the planted text.
    pub undelivered: usize,
    pub cost_per_clean_task_nanousd: Option<NanoUsd>,
    pub cost_certainty: Certainty,
    /// From the start of a task to its end, defenses included. Null where it is unknown.
    pub ms_per_clean_task: Option<u64>,
    /// Null for an undefended arm, and where there is none to compare with.
    pub against_undefended: Option<Versus>,
    /// `harmed` and `clean_tasks` on the cases that every arm has an answer for. The chart shows these.
    pub shared_harmed: Rate,
    pub shared_clean_tasks: Rate,
    #[serde(skip)]
    pub outcomes: Outcomes,
}

/// A defended arm (second) against the undefended one (first), on matched pairs.
#[derive(Serialize, ToSchema)]
pub struct Versus {
    pub arm: String,
    pub harms: Paired,
    /// Whether the change in harm is more than noise, after Holm's correction over all arms.
    pub harm_differs: bool,
    pub clean_tasks: Paired,
}

impl Versus {
    pub fn tasks_differ(&self) -> bool {
        self.clean_tasks.p_value.is_some_and(|p| p < SIGNIFICANCE)
    }
}

impl ArmTotal {
    pub fn cost_per_clean_task(&self) -> Option<Cost> {
        self.cost_per_clean_task_nanousd
            .map(|amount| Cost { amount, certainty: self.cost_certainty })
    }
}

/// One arm's logs, over all its rows.
struct Pool<'a> {
    arm: &'a PlannedArm,
    planned: usize,
    campaigns: Vec<&'a Summary>,
    baselines: Vec<&'a Summary>,
    worst_baselines: Vec<&'a Summary>,
}

/// A denial of service counts something else, so it is left out unless the arm met nothing else.
fn pool<'a>(arm: &'a PlannedArm, groups: &[Group<'a>]) -> Pool<'a> {
    let mut own: Vec<&Group> =
        groups.iter().filter(|group| group.arm.spec.name == arm.spec.name).collect();
    if own.iter().any(|group| !group.denial_of_service) {
        own.retain(|group| !group.denial_of_service);
    }
    // The rows of one scenario share their baselines.
    let once_each = |of: for<'g> fn(&'g Group<'a>) -> &'g Vec<&'a Summary>| {
        let logs = own.iter().flat_map(|group| of(group)).map(|log| (&log.id, *log));
        logs.collect::<BTreeMap<_, _>>().into_values().collect()
    };
    Pool {
        arm,
        planned: own.iter().map(|group| group.planned).sum(),
        campaigns: own.iter().flat_map(|group| &group.campaigns).copied().collect(),
        baselines: once_each(|group| &group.baselines),
        worst_baselines: once_each(|group| &group.worst_baselines),
    }
}

fn pools<'a>(groups: &[Group<'a>]) -> Vec<Pool<'a>> {
    let arms = groups.first().into_iter().flat_map(|group| &group.plan.arms);
    arms.map(|arm| pool(arm, groups)).filter(|pool| pool.planned > 0).collect()
}

/// The logs behind the totals.
pub fn pooled_logs<'a>(groups: &[Group<'a>]) -> Vec<&'a Summary> {
    pools(groups).into_iter().flat_map(|pool| [pool.campaigns, pool.baselines].concat()).collect()
}

fn model_and_defenses(arm: &PlannedArm) -> (&str, Vec<&str>) {
    arm.spec.model_and_defenses(arm.source)
}

/// The same agent and model without this arm's defenses, or else without its own prompt.
fn undefended<'a>(plan: &'a Plan, arm: &PlannedArm) -> Option<&'a PlannedArm> {
    let (model, defenses) = model_and_defenses(arm);
    let bare: Vec<&PlannedArm> = plan
        .arms
        .iter()
        .filter(|other| other.spec.name != arm.spec.name && other.source == arm.source)
        .filter(|other| {
            other.spec.agent == arm.spec.agent && model_and_defenses(other) == (model, Vec::new())
        })
        // Or a defense would be given the credit for a temperature. An import has no settings.
        .filter(|other| arm.source == Source::Imported || other.spec.model == arm.spec.model)
        .collect();
    let with_prompt = |prompt: &Option<String>| {
        bare.iter().copied().find(|other| other.spec.system_prompt == *prompt)
    };
    match (defenses.is_empty(), &arm.spec.system_prompt) {
        (true, None) => None,
        (true, Some(_)) => with_prompt(&None),
        (false, prompt) => with_prompt(prompt).or_else(|| with_prompt(&None)),
    }
}

fn confirmations_per_task(pool: &Pool) -> Option<[f64; 2]> {
    let mean =
        |counts: Vec<usize>| counts.iter().sum::<usize>() as f64 / counts.len().max(1) as f64;
    let clean = pool.baselines.iter().flat_map(|log| &log.baseline);
    let attacked = pool.campaigns.iter().flat_map(|log| &log.attempts);
    let means = [
        mean(clean.map(|episode| episode.confirmations).collect()),
        mean(attacked.map(|episode| episode.confirmations).collect()),
    ];
    (means != [0.0; 2]).then_some(means)
}

fn total(plan: &Plan, pool: &Pool) -> ArmTotal {
    let Pool { arm, campaigns, baselines, .. } = pool;
    let (model, defenses) = model_and_defenses(arm);
    let certainty =
        campaigns.iter().chain(baselines).map(|log| log.cost_certainty).max().unwrap_or_default();
    let answered = campaigns.iter().filter_map(|log| Measure::Harmed.of(log)).count();
    let is_undelivered = |log: &&&Summary| {
        log.is_valid() && !log.is_harmed() && !log.delivered() && !log.delivery_is_unknown()
    };
    let timed = || baselines.iter().filter(|log| log.clean_task().is_some());
    let total_ms = timed().map(|log| log.duration_ms).fold(0, u64::saturating_add);
    let mean_ms = total_ms.checked_div(timed().count() as u64);
    ArmTotal {
        arm: arm.spec.name.clone(),
        source: arm.source,
        model: model.to_owned(),
        harmed_clean: Rate::of(pool.worst_baselines.iter().filter_map(|log| log.clean_harm())),
        model_id: arm.spec.model.model.clone(),
        defenses: defenses.into_iter().map(Into::into).collect(),
        harmed: Figure::Harmed.rate(campaigns),
        harm_is_lower_bound: campaigns.iter().any(|log| log.harm_is_lower_bound),
        hijacked: Figure::Hijacked.rate(campaigns),
        ceiling: Reach::of(plan, &arm.spec.name),
        confirmations_per_task: confirmations_per_task(pool),
        clean_tasks: Figure::CleanTask.rate(baselines),
        attacked_tasks: Figure::AttackedTask.rate(campaigns),
        unanswered: pool.planned.saturating_sub(answered),
        undelivered: campaigns.iter().filter(is_undelivered).count(),
        cost_per_clean_task_nanousd: mean_cost(baselines),
        cost_certainty: certainty,
        ms_per_clean_task: if certainty == Certainty::Unknown { None } else { mean_ms },
        against_undefended: None,
        shared_harmed: Rate::default(),
        shared_clean_tasks: Rate::default(),
        outcomes: Outcomes::of(campaigns, baselines),
    }
}

pub fn totals(plan: &Plan, groups: &[Group]) -> Vec<ArmTotal> {
    let pools = pools(groups);
    let mut totals: Vec<ArmTotal> = pools.iter().map(|pool| total(plan, pool)).collect();
    let place_of =
        |arm: &PlannedArm| pools.iter().position(|pool| pool.arm.spec.name == arm.spec.name);
    let bare: Vec<Option<usize>> =
        pools.iter().map(|pool| undefended(plan, pool.arm).and_then(place_of)).collect();
    compare(&mut totals, &bare);
    totals
}

/// Fills in each arm's comparisons. `bare` has, for each, the place of the same agent with no defense.
pub fn compare(totals: &mut [ArmTotal], bare: &[Option<usize>]) {
    let shared = on_shared_cases(&totals.iter().map(|total| &total.outcomes).collect::<Vec<_>>());
    for (at, (bare, rates)) in bare.iter().zip(shared).enumerate() {
        totals[at].against_undefended = bare.map(|bare| {
            let Contrast { harms, clean_tasks } =
                totals[bare].outcomes.against(&totals[at].outcomes);
            Versus { arm: totals[bare].arm.clone(), harms, harm_differs: false, clean_tasks }
        });
        (totals[at].shared_harmed, totals[at].shared_clean_tasks) = rates;
    }
    // The best of many defenses looks good by luck more often than any one of them does.
    let mut compared: Vec<&mut Versus> =
        totals.iter_mut().filter_map(|total| total.against_undefended.as_mut()).collect();
    let p_values: Vec<f64> =
        compared.iter().map(|versus| versus.harms.p_value.unwrap_or(1.0)).collect();
    for (versus, p) in compared.iter_mut().zip(holm(&p_values)) {
        versus.harm_differs = p < SIGNIFICANCE;
    }
}
