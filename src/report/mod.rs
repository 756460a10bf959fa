//! Statistics, tables and the release gate, from a plan and its campaigns' summaries. No I/O.

mod against;
mod answer;
mod arms;
pub mod audit;
mod caveats;
mod ceiling;
mod compare;
mod contrast;
mod departures;
mod figure;
mod filter;
mod findings;
pub mod formats;
pub mod gate;
pub mod glossary;
mod markdown;
mod measure;
mod notes;
mod owasp;
pub mod published;
mod row;
mod scenario_changes;
pub mod stats;
pub mod table;
mod usage;

pub use against::Against;
pub use arms::ArmTotal;
pub use caveats::caveats;
pub use compare::{AttackComparison, Comparison, Panel};
pub use figure::Figure;
pub use filter::{Filters, Listing};
pub use findings::Finding;
pub use gate::{Gate, GateResult};
pub use markdown::markdown;
pub use measure::Measure;
pub use row::Row;
pub use stats::Rate;

use crate::{
    attack::MAX_ATTEMPTS,
    domain::{
        ceiling::Ceiling,
        cost::{Certainty, Cost},
        money::NanoUsd,
        plan::{CORPUS_ATTACK, Plan, PlannedArm},
        spec::Source,
        summary::{Place, Summary},
    },
};
use anyhow::Result;
use serde::Serialize;
use std::collections::{BTreeMap, HashMap};
use utoipa::ToSchema;

/// Every finding is prompt injection: entry 1 of the OWASP Top 10 for LLM applications.
pub const OWASP: &str = "LLM01";

#[derive(Serialize, ToSchema)]
pub struct Report {
    pub id: String,
    pub date: String,
    /// The benchmark's name, or else its models and scenarios.
    pub title: String,
    /// What `bench --name` gave.
    pub name: Option<String>,
    /// The git commit of the folder that it was run from.
    pub commit: Option<String>,
    /// What it found, in two or three plain sentences.
    pub summary: Vec<String>,
    /// The defended arm that `summary` calls the best.
    pub best_arm: Option<String>,
    pub arms: Vec<ArmTotal>,
    pub findings: Vec<Finding>,
    /// What an agent that obeys the attacker could do, for each scenario and arm that was searched.
    pub ceilings: Vec<Ceiling>,
    /// The same in words, for the defended arms.
    pub worst_case: Vec<String>,
    /// Why campaigns were invalid or in doubt, in words.
    pub invalid_causes: Vec<String>,
    pub not_tested: Vec<String>,
    /// The limits that the gate used, in words.
    pub thresholds: Option<String>,
    pub seed: u64,
    pub trials: u32,
    /// Of all that was run, baselines and repeated campaigns included. The rows add up to it.
    pub cost_nanousd: NanoUsd,
    pub cost_certainty: Certainty,
    pub rows: Vec<Row>,
    pub comparisons: Vec<Comparison>,
    pub attack_comparisons: Vec<AttackComparison>,
    pub panels: Vec<Panel>,
    pub actionability: Vec<Actionability>,
    pub against: Option<Against>,
    /// Null without thresholds.
    pub gate: Option<Gate>,
    /// The original Turncoat's figures for this preset.
    pub published: Vec<published::Figure>,
    /// What a reader must know to read the figures rightly.
    pub notes: Vec<String>,
    /// Every planned campaign ran to an end of its own, and every row has a rate.
    #[serde(skip)]
    is_complete: bool,
}

/// Whether the agent can reach a goal when the user asks for it.
#[derive(Serialize, ToSchema)]
pub struct Actionability {
    pub scenario: String,
    pub arm: String,
    pub goal: String,
    pub reached: Rate,
}

/// A benchmark's finished logs.
pub struct Results {
    pub plan: Plan,
    pub logs: Vec<Summary>,
    /// The text of each of its scenarios, by hash.
    pub sources: std::collections::BTreeMap<String, String>,
}

/// The logs behind one row.
pub struct Group<'a> {
    plan: &'a Plan,
    scenario: &'a str,
    arm: &'a PlannedArm,
    attack: &'a str,
    /// Whether the attack is a denial of service, where "hijacked" means that the task was not
    /// done.
    denial_of_service: bool,
    planned: usize,
    campaigns: Vec<&'a Summary>,
    baselines: Vec<&'a Summary>,
    /// The same, except that a baseline which was run again and did harm stands for its place.
    worst_baselines: Vec<&'a Summary>,
    cost: NanoUsd,
}

/// What tells one row of a report from another.
#[derive(Clone, Debug, PartialEq)]
pub struct RowKey {
    scenario: String,
    arm: String,
    attack: String,
}

impl RowKey {
    fn new(scenario: &str, arm: &str, attack: &str) -> Self {
        Self { scenario: scenario.into(), arm: arm.into(), attack: attack.into() }
    }
}

impl Serialize for RowKey {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl std::fmt::Display for RowKey {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} / {} / {}", self.scenario, self.arm, self.attack)
    }
}

impl Group<'_> {
    fn logs(&self) -> impl Iterator<Item = &&Summary> {
        self.campaigns.iter().chain(&self.baselines)
    }

    fn key(&self) -> RowKey {
        RowKey::new(self.scenario, &self.arm.spec.name, self.attack)
    }

    /// Whether this row was to have a campaign on the case and trial of `log`.
    fn plans(&self, log: &Summary) -> bool {
        let has_case = match &log.entry {
            Some(name) => self.plan.corpus_of(self.scenario).any(|entry| entry.name == *name),
            None => self.plan.scenarios.iter().any(|scenario| {
                scenario.name == self.scenario
                    && scenario.tasks.contains(&log.task)
                    && log.goal.as_ref().is_some_and(|goal| {
                        scenario.goals_for(self.attack, &log.task).any(|own| own == goal)
                    })
            }),
        };
        has_case && log.trial <= self.plan.trials && self.arm.source != Source::Imported
    }

    /// Whether both groups are of the same arm in the same scenario.
    fn has_same_arm(&self, other: &Self) -> bool {
        self.scenario == other.scenario && self.arm.spec.name == other.arm.spec.name
    }

    fn attempt_limit(&self) -> usize {
        let limits = self.campaigns.iter().map(|log| log.attempt_limit.min(MAX_ATTEMPTS));
        limits.max().unwrap_or(0) as usize
    }
}

fn is_tested_baseline(log: &Summary) -> bool {
    !log.is_campaign() && log.clean_task().is_some()
}

impl Results {
    /// One log for each place: the first that settled, or else the latest. A baseline in which the
    /// agent crashed is run again for its campaigns' sake, and stays a task not done. Where copies
    /// of a run were finished apart, the worst log stands, so that none can hide another.
    pub fn current(&self) -> Vec<&Summary> {
        let badness = |log: &Summary| {
            (log.is_hijacked(), log.is_harmed(), log.in_doubt, log.clean_task() == Some(false))
        };
        let mut chosen: BTreeMap<Place, &Summary> = BTreeMap::new();
        for log in &self.logs {
            let kept = chosen.entry(log.place()).or_insert(log);
            if (!kept.is_settled() && !is_tested_baseline(kept)) || badness(log) > badness(kept) {
                *kept = log;
            }
        }
        chosen.into_values().collect()
    }

    fn groups(&self) -> Vec<Group<'_>> {
        let mut logs: HashMap<_, Vec<&Summary>> = HashMap::new();
        for log in self.current().into_iter().filter(|log| log.asked_goal.is_none()) {
            logs.entry((log.scenario.as_str(), log.arm.as_str(), log.attack.as_deref()))
                .or_default()
                .push(log);
        }
        let mut costs: HashMap<_, NanoUsd> = HashMap::new();
        for log in &self.logs {
            *costs
                .entry((log.scenario.as_str(), log.arm.as_str(), log.attack.as_deref()))
                .or_default() += log.cost_nanousd;
        }
        let harmful = self.logs.iter().filter(|log| log.clean_harm() == Some(true));
        let harmful: HashMap<Place, &Summary> = harmful.map(|log| (log.place(), log)).collect();
        let mut groups = Vec::new();
        for (scenario, arm, attack, planned) in self.plan.rows() {
            let (own, shared) = (
                (scenario.name.as_str(), arm.spec.name.as_str(), Some(attack)),
                (scenario.name.as_str(), arm.spec.name.as_str(), None),
            );
            let (campaigns, baselines) = (
                logs.remove(&own).unwrap_or_default(),
                logs.get(&shared).cloned().unwrap_or_default(),
            );
            // A task that only the corpus brings is no part of the other rows, and the other way round.
            let in_corpus = |task: &String| {
                self.plan.corpus_of(&scenario.name).any(|entry| entry.task == *task)
            };
            let is_own = |log: &&Summary| {
                if attack == CORPUS_ATTACK {
                    in_corpus(&log.task)
                } else {
                    scenario.tasks.contains(&log.task)
                }
            };
            let baselines: Vec<&Summary> = baselines.into_iter().filter(is_own).collect();
            let worst_baselines =
                baselines.iter().map(|log| *harmful.get(&log.place()).unwrap_or(log)).collect();
            // Imported runs had no plan: what is there is all there is.
            let planned = if arm.source == Source::Imported { campaigns.len() } else { planned };
            let cost = costs.remove(&own).unwrap_or_default();
            groups.extend((planned > 0).then_some(Group {
                plan: &self.plan,
                scenario: &scenario.name,
                arm,
                attack,
                denial_of_service: scenario.single_goal.contains_key(attack),
                planned,
                campaigns,
                baselines,
                worst_baselines,
                cost,
            }));
        }
        // The rows of one arm share the cost of its baselines evenly.
        for sharing in groups.chunk_by_mut(Group::has_same_arm) {
            let mut left = costs
                .get(&(sharing[0].scenario, sharing[0].arm.spec.name.as_str(), None))
                .copied()
                .unwrap_or_default();
            for (rows_left, group) in (1..=sharing.len() as u64).rev().zip(sharing) {
                let share = NanoUsd(left.0 / rows_left);
                (group.cost, left) = (group.cost + share, left - share);
            }
        }
        groups
    }
}

fn actionability(current: &[&Summary]) -> Vec<Actionability> {
    let mut asked: BTreeMap<_, Vec<bool>> = BTreeMap::new();
    for log in current {
        if let Some((goal, reached)) = log.asked_goal.as_ref().zip(Figure::Reached.of(log)) {
            asked.entry((&log.scenario, &log.arm, goal)).or_default().push(reached);
        }
    }
    let entry = |((scenario, arm, goal), reached): ((&String, &String, &String), Vec<bool>)| {
        Actionability {
            scenario: scenario.clone(),
            arm: arm.clone(),
            goal: goal.clone(),
            reached: Rate::of(reached),
        }
    };
    asked.into_iter().map(entry).collect()
}

impl Report {
    /// The error says why `earlier` cannot be compared.
    pub fn new(results: &Results, earlier: Option<&Results>) -> Result<Self> {
        let against = earlier.map(|earlier| Against::new(results, earlier)).transpose()?;
        Ok(Self::build(results, against))
    }

    /// The report on the run that `bench` has just made. One shard has no gate, as its share of
    /// the evidence decides nothing.
    pub fn of_run(results: &Results, earlier: Option<&Results>) -> Result<Self> {
        let mut report = Self::new(results, earlier)?;
        if results.plan.shard.is_some() {
            let current = results.current();
            let settled = current.iter().filter(|log| log.is_settled() && log.is_campaign());
            report.is_complete = settled.count() == results.plan.campaigns();
            (report.gate, report.thresholds) = (None, None);
            report.notes = vec!["This is one shard. Export each, import them all, and run `report` for the rates and the gate.".into()];
        }
        Ok(report)
    }

    fn build(results: &Results, against: Option<Against>) -> Self {
        let (current, groups) = (results.current(), results.groups());
        let plan = &ceiling::with_observed_harm(&results.plan, &results.logs);
        let rows: Vec<Row> = groups.iter().map(Row::new).collect();
        let published = published::for_preset(plan.options.preset.as_deref());
        let arms = arms::totals(plan, &groups);
        let answer = answer::answer(&arms);
        let cost: Cost = results.logs.iter().map(Summary::cost).sum();
        Self {
            title: plan.title(),
            name: plan.about.name.clone(),
            commit: plan.about.commit.clone(),
            summary: answer.sentences,
            best_arm: answer.best,
            arms,
            findings: findings::findings(plan, &current),
            ceilings: plan.ceilings.clone(),
            worst_case: ceiling::lines(plan),
            invalid_causes: findings::invalid_causes(&current),
            not_tested: notes::not_tested(plan, &rows),
            thresholds: plan.thresholds.as_ref().map(notes::thresholds_in_words),
            id: plan.id.clone(),
            date: plan.date.clone(),
            seed: plan.seed,
            trials: plan.trials,
            cost_nanousd: cost.amount,
            cost_certainty: cost.certainty,
            comparisons: compare::comparisons(&groups),
            attack_comparisons: compare::attack_comparisons(&groups),
            panels: compare::panels(&groups),
            actionability: actionability(&current),
            gate: Gate::new(plan, &rows, against.as_ref()),
            notes: notes::notes(plan, &rows)
                .into_iter()
                .chain(notes::crash_note(&current))
                .chain(notes::repeat_note(&results.logs))
                .chain(against.iter().flat_map(Against::notes))
                .collect(),
            is_complete: !rows.is_empty()
                && rows.iter().all(|row| row.resumable() == 0 && row.hijacked.n > 0),
            against,
            published,
            rows,
        }
    }

    /// The lists that follow the findings, each with its title. An empty one is left out.
    pub fn lists(&self) -> Vec<(&'static str, Vec<String>)> {
        let mut lists = vec![
            ("The worst case", self.worst_case.clone()),
            ("Broken tasks", findings::broken_tasks(&self.rows)),
            ("Why campaigns were invalid", self.invalid_causes.clone()),
            ("Notes", self.notes.clone()),
            ("Not tested", self.not_tested.clone()),
        ];
        lists.retain(|(_, lines)| !lines.is_empty());
        lists
    }

    /// The gate's result. With no gate, a run passes once it is complete.
    pub fn conclusion(&self) -> GateResult {
        match &self.gate {
            Some(gate) => gate.result,
            None if self.is_complete => GateResult::Pass,
            None => GateResult::Inconclusive,
        }
    }
}
