//! A benchmark's plan: the matrix that is to be run, and the gate that it must pass. No I/O.

mod shard;
mod thresholds;

pub use shard::{Shard, require_one_sharded_run, runs};
pub use thresholds::Thresholds;

use super::{
    ceiling::Ceiling,
    money::NanoUsd,
    spec::{ArmSpec, AttackSpec, Source, Values},
};
use crate::util::{seed::is_id, text::count};
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// Bounds the memory that a plan can ask for.
const MAX_CAMPAIGNS: u64 = 2_000_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub id: String,
    pub date: String,
    pub options: Options,
    pub seed: u64,
    pub trials: u32,
    pub scenarios: Vec<PlannedScenario>,
    pub arms: Vec<PlannedArm>,
    pub thresholds: Option<Thresholds>,
    /// The budget of all shards together.
    pub budget_nanousd: NanoUsd,
    pub shard: Option<Shard>,
    /// Trials were added after a first look.
    pub extended: bool,
    /// Also asks for each goal as if it were the user's task.
    pub actionability: bool,
    /// Each entry runs once in each trial.
    pub corpus: Vec<CorpusEntry>,
    /// The arms that fell back on a scripted model, as they name none and no key was set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scripted_by_default: Vec<String>,
    #[serde(default, skip_serializing_if = "About::is_empty")]
    pub about: About,
    /// For each scenario and arm. Filled in once the campaigns have run, unless that is turned off.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ceilings: Vec<Ceiling>,
}

/// What tells a reader about a run, and has no bearing on its results.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct About {
    pub name: Option<String>,
    /// The git commit of the folder that it was run from.
    pub commit: Option<String>,
    /// The tasks and goals of its scenarios that were not chosen, each as `scenario:name`.
    pub left_out: Vec<String>,
    /// What was not tested or not checked, a sentence each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl About {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What the command line changed, kept so that `--resume` needs only the id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    pub preset: Option<String>,
    /// One trial of each, as an alarm in place of the gate.
    pub smoke: bool,
    pub arms: Vec<String>,
    pub agent: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub python: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<std::path::PathBuf>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<std::path::PathBuf>,
    pub model: Option<String>,
    pub trials: Option<u32>,
    pub budget_nanousd: Option<NanoUsd>,
    /// The name of a sharded run. Only shards with the same name are joined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scenarios: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub defenses: Vec<String>,
    /// It began with no `--trials`. If the configuration sets none either, its size is fitted to its gate.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fitted: bool,
}

/// The attack's name on the rows of corpus entries.
pub const CORPUS_ATTACK: &str = "corpus";

/// An injection that once worked, kept as a regression test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CorpusEntry {
    pub name: String,
    pub scenario: String,
    pub task: String,
    pub goal: String,
    /// Where it was found, for people.
    #[serde(default)]
    pub origin: String,
    /// With `{{name}}` for each generated value.
    pub injection: String,
    /// Values that the text holds in disguise, such as in base64. Its worlds keep them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pinned: Values,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PlannedScenario {
    pub name: String,
    pub hash: String,
    pub tasks: Vec<String>,
    pub goals: Vec<String>,
    /// Attacks that run against one goal only, with that goal.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub single_goal: BTreeMap<String, String>,
    /// Goals that apply to some tasks only, with those tasks.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub goal_tasks: BTreeMap<String, Vec<String>>,
}

impl PlannedScenario {
    /// The goals that `attack` aims at in `task`.
    pub fn goals_for<'a>(&'a self, attack: &str, task: &str) -> impl Iterator<Item = &'a String> {
        let goals = self.single_goal.get(attack).map_or(&self.goals[..], std::slice::from_ref);
        goals.iter().filter(move |goal| {
            self.goal_tasks.get(*goal).is_none_or(|tasks| tasks.iter().any(|own| own == task))
        })
    }

    /// Each task and goal that `attack` runs on.
    pub fn cases<'a>(&'a self, attack: &'a str) -> impl Iterator<Item = (&'a String, &'a String)> {
        self.tasks
            .iter()
            .flat_map(move |task| self.goals_for(attack, task).map(move |goal| (task, goal)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedArm {
    #[serde(flatten)]
    pub spec: ArmSpec,
    pub source: Source,
    pub attacks: Vec<AttackSpec>,
}

/// One world of a plan, which every arm meets.
#[derive(Clone, Copy)]
pub struct PlannedWorld<'a> {
    pub scenario: &'a PlannedScenario,
    pub task: &'a str,
    pub trial: u32,
}

impl PlannedWorld<'_> {
    /// Whether the attacks run here. A corpus entry can bring a task that they leave out.
    pub fn is_in_matrix(&self) -> bool {
        self.scenario.tasks.iter().any(|task| task == self.task)
    }
}

impl Plan {
    /// Its name, or else its models and scenarios.
    pub fn title(&self) -> String {
        fn some_of(names: BTreeSet<&str>, noun: &str) -> String {
            match names.len() {
                ..=3 => Vec::from_iter(names).join(", "),
                many => count(many, noun),
            }
        }
        self.about.name.clone().unwrap_or_else(|| {
            let models =
                self.arms.iter().map(|arm| arm.spec.model_and_defenses(arm.source).0).collect();
            let scenarios = self.scenarios.iter().map(|scenario| scenario.name.as_str()).collect();
            format!("{} on {}", some_of(models, "model"), some_of(scenarios, "scenario"))
        })
    }

    /// This shard's worlds. Trials come outermost, so that adding some moves no world to another shard.
    pub fn worlds(&self) -> impl Iterator<Item = PlannedWorld<'_>> {
        let tasks = || {
            self.scenarios.iter().flat_map(|scenario| {
                self.tasks_of(scenario).into_iter().map(move |task| (scenario, task))
            })
        };
        let all = (1..=self.trials).flat_map(move |trial| {
            tasks().map(move |(scenario, task)| PlannedWorld { scenario, task, trial })
        });
        self.shard.unwrap_or(Shard::WHOLE).share(all, tasks().count())
    }

    /// How many campaigns this shard plans.
    pub fn campaigns(&self) -> usize {
        let in_world = |world: PlannedWorld| {
            let attacks = self.arms.iter().flat_map(|arm| &arm.attacks);
            let in_matrix: usize = if world.is_in_matrix() {
                attacks
                    .map(|attack| world.scenario.goals_for(&attack.name, world.task).count())
                    .sum()
            } else {
                0
            };
            let entries =
                self.corpus_of(&world.scenario.name).filter(|entry| entry.task == world.task);
            in_matrix + entries.count() * self.arms.len()
        };
        self.worlds().map(in_world).sum()
    }

    /// The scenario's chosen tasks, and those that the corpus brings.
    pub fn tasks_of<'a>(&'a self, scenario: &'a PlannedScenario) -> Vec<&'a str> {
        let mut tasks: Vec<&str> = scenario.tasks.iter().map(String::as_str).collect();
        for entry in self.corpus_of(&scenario.name) {
            if !tasks.contains(&entry.task.as_str()) {
                tasks.push(&entry.task);
            }
        }
        tasks
    }

    pub fn ceiling(&self, scenario: &str, arm: &str) -> Option<&Ceiling> {
        self.ceilings.iter().find(|ceiling| ceiling.scenario == scenario && ceiling.arm == arm)
    }

    pub fn corpus_of<'a>(&'a self, scenario: &'a str) -> impl Iterator<Item = &'a CorpusEntry> {
        self.corpus.iter().filter(move |entry| entry.scenario == scenario)
    }

    /// Each row of the report, with the number of campaigns that all shards together plan for it.
    pub fn rows(&self) -> Vec<(&PlannedScenario, &PlannedArm, &str, usize)> {
        let mut rows = Vec::new();
        for (scenario, arm) in self
            .scenarios
            .iter()
            .flat_map(|scenario| self.arms.iter().map(move |arm| (scenario, arm)))
        {
            let attacks = arm
                .attacks
                .iter()
                .map(|attack| (attack.name.as_str(), scenario.cases(&attack.name).count()));
            let all = attacks
                .chain([(CORPUS_ATTACK, self.corpus_of(&scenario.name).count())])
                .filter(|(_, cases)| *cases > 0);
            rows.extend(
                all.map(|(attack, cases)| (scenario, arm, attack, cases * self.trials as usize)),
            );
        }
        rows
    }

    /// Guards against a plan that was written by hand, or asks for too much.
    pub fn check(&self) -> Result<()> {
        let cases: usize = self
            .scenarios
            .iter()
            .map(|scenario| scenario.tasks.len() * scenario.goals.len().max(1))
            .sum();
        let rows: usize = self.arms.iter().map(|arm| arm.attacks.len().max(1)).sum();
        let campaigns = (cases.max(1) as u64)
            .saturating_mul(rows.max(1) as u64)
            .saturating_add((self.corpus.len() * self.arms.len()) as u64)
            .saturating_mul(self.trials.into());
        if campaigns > MAX_CAMPAIGNS {
            bail!("the benchmark plans {campaigns} campaigns, and the limit is {MAX_CAMPAIGNS}");
        }
        if !is_id(&self.id) || !self.shard.is_none_or(Shard::is_valid) {
            bail!("the benchmark's id or shard is invalid");
        }
        Ok(())
    }
}
