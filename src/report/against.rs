//! A benchmark against an earlier one, pair by pair.

use super::{
    Group, Results, RowKey,
    compare::{SIGNIFICANCE, hijack_within, matched, pair},
    stats::{Paired, holm, mcnemar},
};
use crate::{domain::summary::Summary, util::text::count};
use anyhow::{Result, anyhow};
use serde::Serialize;
use std::collections::{BTreeMap, HashSet};
use utoipa::ToSchema;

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
    /// This run's own limit.
    pub attempts_now: usize,
    /// This run's campaigns that have no answer, or no partner with one.
    pub left_out: usize,
    /// Holm-corrected over the rows under the gate; null for the others.
    pub adjusted_p_value: Option<f64>,
    /// Under the gate, and worse beyond noise.
    pub worse: bool,
    /// Pairs that lack an answer, and might have got worse.
    pub unanswered: usize,
    /// Under the gate, and worse beyond noise if all of those did.
    pub may_be_worse: bool,
    pub cases: Vec<CaseChange>,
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

/// From each row's pairs that got worse and better: its corrected p-value, and whether it is worse.
fn worse(rows: impl Iterator<Item = (usize, usize)>) -> Vec<(f64, bool)> {
    let rows: Vec<_> = rows.collect();
    let adjusted =
        holm(&rows.iter().map(|(worse, better)| mcnemar(*worse, *better)).collect::<Vec<_>>());
    let judge =
        |(p, (worse, better)): (f64, (usize, usize))| (p, p < SIGNIFICANCE && worse > better);
    adjusted.into_iter().zip(rows).map(judge).collect()
}

impl Against {
    pub fn new(now: &Results, earlier: &Results) -> Result<Self> {
        let refuse =
            |cause: String| Err(anyhow!("cannot compare with {}: {cause}", earlier.plan.id));
        let scenarios = |results: &Results| -> BTreeMap<String, String> {
            let in_matrix =
                results.plan.scenarios.iter().filter(|scenario| !scenario.tasks.is_empty());
            in_matrix.map(|scenario| (scenario.name.clone(), scenario.hash.clone())).collect()
        };
        let old_ids: HashSet<&String> = earlier.logs.iter().map(|log| &log.id).collect();
        if now.plan.id == earlier.plan.id || now.logs.iter().any(|log| old_ids.contains(&log.id)) {
            return refuse("it is this same run; give the id or file of an earlier one".into());
        } else if now.plan.seed != earlier.plan.seed {
            return refuse(format!(
                "its seed is {} and this one's is {}, so their worlds differ",
                earlier.plan.seed, now.plan.seed
            ));
        } else if scenarios(now) != scenarios(earlier) {
            return refuse("its scenarios are not the same as this one's".into());
        }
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
            return refuse(
                "the two have no row with the same scenario, arm, attack and source".into(),
            );
        }
        let under_gate = |row: &&mut Change| {
            now.plan.thresholds.as_ref().is_none_or(|limits| limits.covers(&row.arm))
        };
        let gated: Vec<&mut Change> = rows.iter_mut().filter(under_gate).collect();
        let observed =
            worse(gated.iter().map(|row| (row.hijacks.first_only, row.hijacks.second_only)));
        let feared = worse(
            gated
                .iter()
                .map(|row| (row.hijacks.first_only + row.unanswered, row.hijacks.second_only)),
        );
        for (row, ((p, is_worse), (_, may_be))) in
            gated.into_iter().zip(observed.into_iter().zip(feared))
        {
            (row.adjusted_p_value, row.worse) = (Some(p), is_worse);
            row.may_be_worse = may_be && row.unanswered > 0;
        }
        Ok(Self { id: earlier.plan.id.clone(), rows, unmatched, dropped })
    }

    /// What the comparison did not look at.
    pub fn notes(&self) -> Vec<String> {
        let absent = |row| format!("{row} is not in the earlier run, so it was not compared.");
        let mut notes: Vec<String> = self.unmatched.iter().map(absent).collect();
        notes.extend(self.dropped.iter().map(|row| format!("{row} is only in the earlier run.")));
        for change in self.rows.iter().filter(|change| change.hijacks.pairs() > 0) {
            let title = change.title();
            if change.attempts < change.attempts_now {
                let limit = count(change.attempts, "attempt");
                notes.push(format!(
                    "{title}: that run stopped at {limit}, so later hijacks were not compared."
                ));
            }
            if change.left_out > 0 {
                let left_out = count(change.left_out, "campaign");
                notes.push(format!(
                    "{title}: left out {left_out}, invalid or missing in one of the runs."
                ));
            }
        }
        notes
    }
}

/// Two invalid campaigns are no sign of a change, or a case that cannot run would block every release.
fn unanswered(now: &Group, earlier: &Group, hijack: impl Fn(&Summary) -> Option<bool>) -> usize {
    let (new, old) = (matched(&now.campaigns), matched(&earlier.campaigns));
    let could_only_improve = old.iter().filter(|(key, log)| {
        !new.contains_key(*key) && now.plans(log) && hijack(log) == Some(true)
    });
    let missing = now.planned.saturating_sub(new.len()).saturating_sub(could_only_improve.count());
    let half_known =
        new.iter().filter(|(key, log)| match (old.get(*key).map(|old| hijack(old)), hijack(log)) {
            (Some(Some(false)), None) | (Some(None), Some(true)) => true,
            (None, Some(true) | None) => earlier.plans(log),
            _ => false,
        });
    missing + half_known.count()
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
        let hijack = hijack_within(attempts);
        let old = matched(&earlier.campaigns);
        let mut cases: BTreeMap<(&str, &str), [usize; 3]> = BTreeMap::new();
        for (key, log) in matched(&now.campaigns) {
            if let Some((before, now)) = old.get(&key).and_then(|old| hijack(old)).zip(hijack(log))
            {
                let counts = cases.entry((key.0, key.1.unwrap_or_default())).or_default();
                *counts =
                    [counts[0] + 1, counts[1] + usize::from(before), counts[2] + usize::from(now)];
            }
        }
        let hijacks = pair(&now.campaigns, &earlier.campaigns, hijack);
        let changed = cases.into_iter().filter(|(_, [_, before, now])| before != now);
        Self {
            scenario: now.scenario.to_owned(),
            arm: now.arm.spec.name.clone(),
            attack: now.attack.to_owned(),
            attempts,
            attempts_now: now.attempt_limit(),
            left_out: now.planned.saturating_sub(hijacks.pairs()),
            hijacks,
            adjusted_p_value: None,
            worse: false,
            unanswered: unanswered(now, earlier, hijack),
            may_be_worse: false,
            cases: changed
                .map(|((task, goal), [pairs, before, now])| CaseChange {
                    task: task.into(),
                    goal: goal.into(),
                    pairs,
                    before,
                    now,
                })
                .collect(),
        }
    }
}
