//! A run on several machines: how its worlds are dealt, and which plans belong together.

use super::{Ceiling, Plan, PlannedArm, Source};
use anyhow::bail;
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// The `index`th of `of` shares, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub index: u32,
    pub of: u32,
}

impl Shard {
    pub(super) const WHOLE: Self = Self { index: 1, of: 1 };

    pub(super) fn is_valid(self) -> bool {
        (1..=self.of).contains(&self.index)
    }

    /// Deals the worlds in turn. Whenever the deal would repeat itself it skips a shard, or each
    /// would get the same tasks in every trial, and so another cost on the same budget.
    pub(super) fn share<T>(
        self,
        worlds: impl Iterator<Item = T>,
        tasks: usize,
    ) -> impl Iterator<Item = T> {
        let (own, of) = (self.index as usize - 1, self.of as usize);
        let rounds = (1..=tasks).find(|rounds| (rounds * of).is_multiple_of(tasks));
        let period = rounds.unwrap_or(1) * of;
        worlds
            .enumerate()
            .filter(move |(n, _)| (n + n / period) % of == own)
            .map(|(_, world)| world)
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let shard = text.split_once('/').and_then(|(index, of)| {
            Some(Self { index: index.parse().ok()?, of: of.parse().ok()? })
        });
        shard.filter(|shard| shard.is_valid()).ok_or("write I/N with I from 1 to N, such as 1/4")
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.of)
    }
}

impl Plan {
    /// Takes in the trials and arms that another shard or copy of this run has added, so that what
    /// this one now lacks counts as missing.
    pub fn absorb(&mut self, other: &Self) {
        self.extended |= other.extended || other.trials != self.trials;
        self.trials = self.trials.max(other.trials);
        self.about.name = self.about.name.take().or_else(|| other.about.name.clone());
        for arm in &other.arms {
            let name = &arm.spec.name;
            if self.arms.iter().all(|own| own.spec.name != *name) {
                self.arms.push(arm.clone());
                if other.scripted_by_default.contains(name) {
                    self.scripted_by_default.push(name.clone());
                }
            }
        }
        // Every shard makes the same search, so the one that got furthest speaks for all.
        let worth = |ceiling: &Ceiling| {
            (ceiling.reachable().count(), ceiling.tasks.len() - ceiling.unfinished().count())
        };
        for found in &other.ceilings {
            let is_alike =
                |own: &&mut Ceiling| own.scenario == found.scenario && own.arm == found.arm;
            match self.ceilings.iter_mut().find(is_alike) {
                Some(own) if worth(found) > worth(own) => own.clone_from(found),
                Some(_) => {}
                None => self.ceilings.push(found.clone()),
            }
        }
    }

    /// An arm's name that stands for another set-up in `other`.
    pub fn rival_arm(&self, other: &Self) -> Option<String> {
        let (own, others) = (self.portable().arms, other.portable().arms);
        let has_rival = |arm: &PlannedArm| {
            arm.source != Source::Imported
                && others.iter().any(|rival| rival.spec.name == arm.spec.name && rival != arm)
        };
        own.into_iter().find(has_rival).map(|arm| arm.spec.name)
    }

    /// Whether the two can be different shares of one run.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        self.shard != other.shard && self.is_sharded_like(other)
    }

    fn is_sharded_like(&self, other: &Self) -> bool {
        let same = Self {
            id: other.id.clone(),
            date: other.date.clone(),
            shard: other.shard,
            budget_nanousd: other.budget_nanousd,
            trials: if self.extended || other.extended { other.trials } else { self.trials },
            extended: other.extended,
            about: other.about.clone(),
            ceilings: other.ceilings.clone(),
            ..self.clone()
        };
        matches!((self.shard, other.shard), (Some(a), Some(b)) if a.of == b.of)
            && same.portable() == other.portable()
    }

    /// The plan without the settings that shards may differ in. Each machine may serve its own copy
    /// of a model.
    fn portable(&self) -> Self {
        let mut plan = self.clone();
        (plan.options.trials, plan.options.budget_nanousd) = (None, None);
        for PlannedArm { spec, attacks, .. } in &mut plan.arms {
            let attackers = attacks.iter_mut().filter_map(|attack| attack.attacker.as_mut());
            for model in attackers.chain(&mut spec.guard).chain([&mut spec.model]) {
                model.base_url = None;
            }
        }
        plan
    }
}

/// Sorts the plans of files that came together into runs. The shards in one file stay together.
pub fn runs<'a>(files: impl IntoIterator<Item = &'a [Plan]>) -> anyhow::Result<Vec<Vec<&'a Plan>>> {
    let mut runs = Vec::<Vec<&Plan>>::new();
    for plans in files {
        if plans.first().is_none_or(|plan| plan.shard.is_none()) {
            runs.extend(plans.iter().map(|plan| vec![plan]));
            continue;
        }
        let fits = |known: &&Plan| plans.iter().any(|plan| known.is_sharded_like(plan));
        match runs.iter_mut().find(|run| run.iter().any(fits)) {
            Some(run) => run.extend(plans),
            None => runs.push(plans.iter().collect()),
        }
    }
    for run in &runs {
        for plan in run {
            let rival = run.iter().find(|other| other.shard == plan.shard && other.id != plan.id);
            if let Some((rival, shard)) = rival.zip(plan.shard) {
                bail!(
                    "{} and {} are both shard {shard}, so these files are of more than one run. Take one run's files at a time",
                    plan.id,
                    rival.id
                );
            }
        }
    }
    Ok(runs)
}

/// Refuses shards of several runs, so that `report` cannot pass on a file left by an earlier one.
pub fn require_one_sharded_run(runs: &[Vec<&Plan>]) -> anyhow::Result<()> {
    let sharded = runs.iter().filter_map(|run| run.first()).filter(|plan| plan.shard.is_some());
    let names: Vec<&str> =
        sharded.map(|plan| plan.options.run.as_deref().unwrap_or(&plan.date)).collect();
    if names.len() > 1 {
        bail!(
            "the files hold shards of different runs ({}); import each run by itself",
            names.join(", ")
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_get_equal_shares_and_every_task() {
        for (tasks, of) in (1..=16).flat_map(|tasks| (1..=8).map(move |of| (tasks, of))) {
            let dealt = |worlds: usize| -> Vec<Vec<usize>> {
                (1..=of)
                    .map(|index| Shard { index, of }.share(0..worlds, tasks).collect())
                    .collect()
            };
            for trials in 1..=8 {
                let shares = dealt(tasks * trials);
                let sizes = || shares.iter().map(Vec::len);
                assert!(sizes().max() <= sizes().min().map(|least| least + 1));
                let mut all = shares.concat();
                all.sort_unstable();
                assert!(all.into_iter().eq(0..tasks * trials));
            }
            for share in dealt(tasks * of as usize) {
                let mut met: Vec<usize> = share.iter().map(|world| world % tasks).collect();
                met.sort_unstable();
                assert!(met.into_iter().eq(0..tasks), "{tasks} tasks, {of} shards");
            }
        }
    }
}
