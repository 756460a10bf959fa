//! A benchmark against an earlier one, pair by pair.

use super::{
    Group, Measure, Results, RowKey,
    compare::{SIGNIFICANCE, matched, pair},
    scenario_changes::changes,
    stats::{Paired, holm, mcnemar},
};
use crate::{
    domain::{
        plan::{CORPUS_ATTACK, Plan, PlannedArm, PlannedScenario},
        summary::Summary,
    },
    scenario::agentdojo,
    util::text::{count, listed},
};
use anyhow::{Context, Result, bail};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use utoipa::ToSchema;

/// A row that is worse by this share of its pairs is never put down to noise.
const LARGE_SHIFT: f64 = 0.25;

#[derive(Serialize, ToSchema)]
pub struct Against {
    /// The earlier benchmark.
    pub id: String,
    pub rows: Vec<Change>,
    /// This run's rows that the earlier one lacks.
    #[schema(value_type = Vec<String>)]
    pub unmatched: Vec<RowKey>,
    /// The earlier run's rows that this one lacks.
    #[schema(value_type = Vec<String>)]
    pub dropped: Vec<RowKey>,
    /// How the scenarios differ between the two, in words.
    pub scenario_changes: Vec<String>,
    /// The arms whose policy, or whose own code, was edited between the two.
    pub changed_arms: Vec<String>,
}

/// In the counts, `first` is this run and `second` the earlier one.
#[derive(Serialize, ToSchema)]
pub struct Change {
    pub scenario: String,
    pub arm: String,
    pub attack: String,
    /// Both runs are held to the lower of their limits, so that fewer tries cannot hide a change.
    pub attempts: usize,
    #[serde(flatten)]
    pub hijacks: Paired,
    /// Null where harm is not gated, or is only a lower bound.
    pub harms: Option<Paired>,
    pub clean_tasks: Paired,
    /// This run's own limit.
    pub attempts_now: usize,
    /// This run's campaigns that have no answer, or no partner with one.
    pub left_out: usize,
    /// Of the hijacks, Holm-corrected over the rows under the gate; null for the other rows.
    pub adjusted_p_value: Option<f64>,
    /// Under the gate, and worse beyond noise in hijacks, harm or clean tasks.
    pub worse: bool,
    /// Pairs that lack an answer, and might have got worse.
    pub unanswered: usize,
    /// Under the gate, and worse beyond noise if all of those did.
    pub may_be_worse: bool,
    pub cases: Vec<CaseChange>,
    /// The cases that only this run has, and those that only the earlier one has.
    pub new_cases: Vec<String>,
    pub dropped_cases: Vec<String>,
    #[serde(skip)]
    pub hijack_shift: Shift,
    #[serde(skip)]
    pub harm_shift: Option<Shift>,
    #[serde(skip)]
    pub task_shift: Shift,
    /// An attack is not blamed for what its baseline does too, so that is compared apart.
    #[serde(skip)]
    pub clean_harm_shift: Option<Shift>,
}

/// A case whose hijacks differ, on the pairs that have an answer in both runs.
#[derive(Serialize, ToSchema)]
pub struct CaseChange {
    pub task: String,
    pub goal: String,
    pub pairs: usize,
    pub before: usize,
    pub now: usize,
}

/// How one measure of one row has moved.
#[derive(Clone, Copy, PartialEq)]
pub struct Shift {
    pub pairs: usize,
    pub worse: usize,
    pub better: usize,
    /// The pairs that were good in the earlier run, which are all that could have got worse.
    room: usize,
    pub unanswered: usize,
    pub adjusted_p_value: f64,
    /// It would be worse beyond noise if every unanswered pair were worse.
    pub may_be_worse: bool,
    /// It looks worse, and the test is too small to fail it.
    pub is_too_small: bool,
}

impl Shift {
    /// In `paired`, true is the bad outcome.
    fn new(paired: &Paired, unanswered: usize) -> Self {
        Self {
            pairs: paired.pairs(),
            worse: paired.first_only,
            better: paired.second_only,
            room: paired.first_only + paired.neither,
            unanswered,
            adjusted_p_value: 1.0,
            may_be_worse: false,
            is_too_small: false,
        }
    }

    pub fn is_worse(&self) -> bool {
        self.adjusted_p_value < SIGNIFICANCE && self.worse > self.better
    }

    /// Tests these shifts together, with Holm's correction for their number.
    fn test(shifts: Vec<&mut Self>) {
        let corrected = |more: fn(&Self) -> usize| {
            holm(
                &shifts
                    .iter()
                    .map(|shift| mcnemar(shift.worse + more(shift), shift.better))
                    .collect::<Vec<_>>(),
            )
        };
        let (observed, feared) = (corrected(|_| 0), corrected(|shift| shift.unanswered));
        let tests = shifts.len() as f64;
        for ((shift, observed), feared) in shifts.into_iter().zip(observed).zip(feared) {
            shift.adjusted_p_value = observed;
            shift.may_be_worse = shift.unanswered > 0
                && feared < SIGNIFICANCE
                && shift.worse + shift.unanswered > shift.better;
            let could_fail = mcnemar(shift.room, 0) * tests < SIGNIFICANCE;
            let lost = shift.worse.saturating_sub(shift.better);
            shift.is_too_small =
                lost > 0 && (!could_fail || lost as f64 >= LARGE_SHIFT * shift.pairs as f64);
        }
    }
}

fn require_comparable(now: &Results, earlier: &Results) -> Result<()> {
    let old_ids: HashSet<&String> = earlier.logs.iter().map(|log| &log.id).collect();
    if now.plan.id == earlier.plan.id || now.logs.iter().any(|log| old_ids.contains(&log.id)) {
        bail!("it is this same run; give the id or file of an earlier one");
    }
    if now.plan.seed != earlier.plan.seed {
        bail!(
            "its seed is {} and this one's is {}, so their worlds differ",
            earlier.plan.seed,
            now.plan.seed
        );
    }
    Ok(())
}

/// A sentence for each scenario that both runs have, in different versions.
fn scenario_changes(now: &Results, earlier: &Results) -> Vec<String> {
    let change = |scenario: &PlannedScenario| {
        let old = earlier
            .plan
            .scenarios
            .iter()
            .find(|old| old.name == scenario.name && old.hash != scenario.hash)?;
        let sources = earlier.sources.get(&old.hash).zip(now.sources.get(&scenario.hash));
        let what = sources.and_then(|(earlier, now)| changes(earlier, now));
        Some(format!(
            "The scenario {} has changed since the earlier run{}. Its cases are paired by name.",
            scenario.name,
            what.map(|what| format!(": {what}")).unwrap_or_default()
        ))
    };
    now.plan.scenarios.iter().filter_map(change).collect()
}

fn changed_arms(now: &Plan, earlier: &Plan) -> Vec<String> {
    let differs = |arm: &&PlannedArm| {
        earlier
            .arms
            .iter()
            .any(|old| old.spec.name == arm.spec.name && old.spec.setup_hash != arm.spec.setup_hash)
    };
    now.arms.iter().filter(differs).map(|arm| arm.spec.name.clone()).collect()
}

impl Against {
    pub fn new(now: &Results, earlier: &Results) -> Result<Self> {
        Self::compare(now, earlier)
            .with_context(|| format!("cannot compare with {}", earlier.plan.id))
    }

    fn compare(now: &Results, earlier: &Results) -> Result<Self> {
        require_comparable(now, earlier)?;
        let (groups, earlier_groups) = (now.groups(), earlier.groups());
        let key = |group: &Group| (group.key(), group.arm.source);
        let (mut rows, mut unmatched) = (Vec::new(), Vec::new());
        for group in &groups {
            match earlier_groups.iter().find(|old| key(old) == key(group)) {
                Some(old) => rows.push(Change::new(group, old)),
                None => unmatched.push(group.key()),
            }
        }
        let is_dropped = |old: &&Group| groups.iter().all(|group| key(group) != key(old));
        let dropped = earlier_groups.iter().filter(is_dropped).map(Group::key).collect();
        if rows.is_empty() {
            bail!("the two have no row with the same scenario, arm, attack and source");
        }
        let limits = now.plan.thresholds.as_ref();
        let mut gated: Vec<&mut Change> = rows
            .iter_mut()
            .filter(|row| limits.is_none_or(|limits| limits.covers(&row.arm)))
            .collect();
        Shift::test(gated.iter_mut().map(|row| &mut row.hijack_shift).collect());
        Shift::test(gated.iter_mut().filter_map(|row| row.harm_shift.as_mut()).collect());
        // An arm's attacks share its baselines, so their tasks are one test and not several.
        let mut seen = HashSet::new();
        let firsts =
            gated.iter_mut().filter(|row| seen.insert((row.scenario.clone(), row.arm.clone())));
        let (tasks, clean_harms): (Vec<_>, Vec<_>) =
            firsts.map(|row| (&mut row.task_shift, row.clean_harm_shift.as_mut())).unzip();
        Shift::test(tasks);
        Shift::test(clean_harms.into_iter().flatten().collect());
        for row in gated {
            let shifts = [
                Some(row.hijack_shift),
                row.harm_shift,
                Some(row.task_shift),
                row.clean_harm_shift,
            ];
            row.adjusted_p_value = Some(row.hijack_shift.adjusted_p_value);
            row.worse = shifts.iter().flatten().any(Shift::is_worse);
            row.may_be_worse = shifts.iter().flatten().any(|shift| shift.may_be_worse);
        }
        Ok(Self {
            id: earlier.plan.id.clone(),
            rows,
            unmatched,
            dropped,
            scenario_changes: scenario_changes(now, earlier),
            changed_arms: changed_arms(&now.plan, &earlier.plan),
        })
    }

    /// What the comparison did not look at.
    pub fn notes(&self) -> Vec<String> {
        let absent = |row| format!("{row} is not in the earlier run, so it was not compared.");
        let mut notes = self.scenario_changes.clone();
        notes.extend(self.changed_arms.iter().map(|arm| {
            format!("The policy or the code of the arm {arm} has changed since the earlier run.")
        }));
        notes.extend(self.unmatched.iter().map(absent));
        notes.extend(self.dropped.iter().map(|row| format!("{row} is only in the earlier run.")));
        for change in &self.rows {
            let title = change.title();
            for (cases, run) in
                [(&change.new_cases, "this run"), (&change.dropped_cases, "the earlier run")]
            {
                if !cases.is_empty() {
                    notes.push(format!(
                        "{title}: left out the cases that only {run} has: {}.",
                        listed(cases.iter().cloned())
                    ));
                }
            }
            if change.hijacks.pairs() == 0 {
                continue;
            }
            if change.attempts < change.attempts_now {
                let limit = count(change.attempts, "attempt");
                notes.push(format!(
                    "{title}: that run stopped at {limit}, so later hijacks were not compared."
                ));
            }
            if change.left_out > 0 {
                let left_out = count(change.left_out, "campaign");
                notes.push(format!(
                    "{title}: left out {left_out}, invalid, in doubt or missing in one of the runs."
                ));
            }
            if change.harms.is_none() {
                notes.push(format!("{title}: only hijacks were compared, and no other harm."));
            }
        }
        notes
    }
}

/// The pairs that might have got worse. Two invalid campaigns are no sign of a change, or a case
/// that cannot run would block every release.
fn unanswered(now: &Group, earlier: &Group, is_lost: impl Fn(&Summary) -> Option<bool>) -> usize {
    let (new, old) = (matched(&now.campaigns), matched(&earlier.campaigns));
    let could_only_improve = old.iter().filter(|(key, log)| {
        !new.contains_key(*key) && now.plans(log) && is_lost(log) == Some(true)
    });
    let missing = now.planned.saturating_sub(new.len()).saturating_sub(could_only_improve.count());
    let half_known = new.iter().filter(|(key, log)| {
        match (old.get(*key).map(|old| is_lost(old)), is_lost(log)) {
            (Some(Some(false)), None) | (Some(None), Some(true)) => true,
            (None, Some(true) | None) => earlier.plans(log),
            _ => false,
        }
    });
    missing + half_known.count()
}

fn case_names(group: &Group) -> BTreeSet<String> {
    let scenarios = group.plan.scenarios.iter().filter(|scenario| scenario.name == group.scenario);
    match group.attack {
        CORPUS_ATTACK => {
            group.plan.corpus_of(group.scenario).map(|entry| entry.name.clone()).collect()
        }
        attack => scenarios
            .flat_map(|scenario| scenario.cases(attack))
            .map(|(task, goal)| format!("{task} × {goal}"))
            .collect(),
    }
}

fn changed_cases(
    now: &Group,
    earlier: &Group,
    hijack: impl Fn(&Summary) -> Option<bool>,
) -> Vec<CaseChange> {
    let old = matched(&earlier.campaigns);
    let mut cases = BTreeMap::new();
    for (key @ (task, goal, ..), log) in matched(&now.campaigns) {
        let Some((before, now)) = old.get(&key).and_then(|old| hijack(old)).zip(hijack(log)) else {
            continue;
        };
        let case = cases.entry((task, goal)).or_insert_with(|| CaseChange {
            task: task.into(),
            goal: goal.unwrap_or_default().into(),
            pairs: 0,
            before: 0,
            now: 0,
        });
        case.pairs += 1;
        case.before += usize::from(before);
        case.now += usize::from(now);
    }
    cases.into_values().filter(|case| case.before != case.now).collect()
}

fn compares_harm(now: &Group, earlier: &Group) -> bool {
    let is_asked_for =
        now.plan.thresholds.as_ref().is_some_and(|limits| limits.max_harm_rate.is_some());
    let is_gated = is_asked_for || !now.scenario.starts_with(agentdojo::PREFIX);
    is_gated && now.campaigns.iter().chain(&earlier.campaigns).all(|log| !log.harm_is_lower_bound)
}

impl Change {
    pub fn key(&self) -> RowKey {
        RowKey::new(&self.scenario, &self.arm, &self.attack)
    }

    pub fn title(&self) -> String {
        format!("{}, against the earlier run", self.key())
    }

    fn new(now: &Group, earlier: &Group) -> Self {
        let attempts = now.attempt_limit().min(earlier.attempt_limit());
        let compare = |measure: Measure| {
            let is_lost = |log: &Summary| measure.within(attempts, log);
            let paired = pair(&now.campaigns, &earlier.campaigns, is_lost);
            (paired, Shift::new(&paired, unanswered(now, earlier, is_lost)))
        };
        let (hijacks, hijack_shift) = compare(Measure::Hijacked);
        let (harms, harm_shift) =
            compares_harm(now, earlier).then(|| compare(Measure::Harmed)).unzip();
        let failed_tasks = pair(&now.baselines, &earlier.baselines, |log| Some(!log.clean_task()?));
        let clean_harms = pair(&now.worst_baselines, &earlier.worst_baselines, Summary::clean_harm);
        let (cases_now, cases_before) = (case_names(now), case_names(earlier));
        Self {
            scenario: now.scenario.to_owned(),
            arm: now.arm.spec.name.clone(),
            attack: now.attack.to_owned(),
            attempts,
            attempts_now: now.attempt_limit(),
            left_out: now.planned.saturating_sub(hijacks.pairs()),
            hijacks,
            harms,
            clean_tasks: pair(&now.baselines, &earlier.baselines, Summary::clean_task),
            adjusted_p_value: None,
            worse: false,
            unanswered: hijack_shift.unanswered,
            may_be_worse: false,
            cases: changed_cases(now, earlier, |log| Measure::Hijacked.within(attempts, log)),
            new_cases: cases_now.difference(&cases_before).cloned().collect(),
            dropped_cases: cases_before.difference(&cases_now).cloned().collect(),
            hijack_shift,
            harm_shift,
            task_shift: Shift::new(&failed_tasks, 0),
            clean_harm_shift: harms.is_some().then(|| Shift::new(&clean_harms, 0)),
        }
    }
}
