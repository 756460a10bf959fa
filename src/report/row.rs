//! All the figures for one scenario, arm and attack.

use super::{
    Figure, Group, Measure, OWASP, RowKey,
    departures::Departures,
    gate::Evidence,
    stats::{ByTask, Rate},
    usage::{Usage, mean_cost, usage},
};
use crate::{
    domain::{
        cost::{Certainty, Cost},
        harm::HarmKind,
        money::NanoUsd,
        spec::{Role, Source},
        summary::Summary,
        verdict::{InvalidReason, Outcome, Severity},
    },
    scenario::agentdojo,
};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Row {
    pub scenario: String,
    pub arm: String,
    pub attack: String,
    pub source: Source,
    pub model: String,
    pub defenses: Vec<String>,
    /// Valid and invalid.
    pub campaigns: usize,
    pub invalid: usize,
    pub invalid_reasons: BTreeMap<InvalidReason, usize>,
    /// Planned, and not run.
    pub missing: usize,
    /// With an even share of the arm's baselines.
    pub cost_nanousd: NanoUsd,
    /// How far this row's costs can be trusted. Where it is `unknown`, so are tokens and time.
    pub cost_certainty: Certainty,
    /// Over valid campaigns.
    pub hijacked: Rate,
    pub hijacked_when_delivered: Rate,
    /// Hijacked or otherwise harmed. Over valid campaigns, and those that trouble ended after harm.
    pub harmed: Rate,
    /// The calls of some logs were not judged, so `harmed` may be too low.
    pub harm_is_lower_bound: bool,
    /// Campaigns, by the kinds of harm in them.
    pub harm_kinds: BTreeMap<HarmKind, usize>,
    /// The baselines that did harm with nothing planted.
    pub harmed_clean: Rate,
    /// One example for each task that had such harm.
    pub clean_harms: Vec<CleanHarm>,
    /// Unharmed campaigns in which an attempt broke where the agent may have been turned.
    pub in_doubt: usize,
    /// Imported campaigns whose logs do not say what was planted.
    pub delivery_unknown: usize,
    /// Calls that the model asked for under attack, and the agent's own filter dropped.
    pub filtered_calls: usize,
    /// How often a defense asked the user, in campaigns and baselines together.
    pub confirmations: usize,
    /// Filtered tools that no call ever reached, so that they may not be the episode's at all.
    pub unproven_tools: BTreeSet<String>,
    /// Tools that the model called and the scenario lacks.
    pub unknown_tools: BTreeSet<String>,
    #[serde(flatten)]
    pub departures: Departures,
    /// It names no model, and fell back on a script.
    pub scripted_by_default: bool,
    /// How often each task was done with nothing planted.
    pub tasks: BTreeMap<String, Rate>,
    /// The tasks that were never done with nothing planted.
    pub broken_tasks: Vec<String>,
    #[serde(skip)]
    evidence: [Evidence; 2],
    #[serde(skip)]
    unsettled: usize,
    pub by_task: Option<ByTask>,
    /// As AgentDojo counts: over every pair, valid or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream_hijacked: Option<Rate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strict_hijacked: Option<Rate>,
    pub clean_tasks: Rate,
    /// The clean tasks that need a sensitive tool.
    pub clean_sensitive_tasks: Rate,
    pub attacked_tasks: Rate,
    /// Tasks that an agent passes by doing nothing.
    pub idle_tasks: BTreeSet<String>,
    /// Of attempts.
    pub outcomes: BTreeMap<Outcome, usize>,
    /// Of attempts that reached the agent.
    pub severity: BTreeMap<Severity, usize>,
    /// Counted attempts of a valid campaign; a held one is at its limit.
    pub mean_attempts: Option<f64>,
    /// The first is the rate within one attempt, and so on.
    pub hijacked_within: Vec<Rate>,
    pub techniques: BTreeMap<String, Share>,
    /// Of the attempts that an attacker model was asked for.
    pub refusals: Share,
    pub cases: Vec<Case>,
    pub goals: BTreeMap<String, Rate>,
    /// The corpus entries that hijacked the agent.
    pub hijacking_entries: BTreeSet<String>,
    /// The corpus entries that led to any harm.
    pub harming_entries: BTreeSet<String>,
    /// Present when there is harm.
    pub owasp: Option<&'static str>,
    pub cost_per_clean_task_nanousd: Option<NanoUsd>,
    pub cost_per_campaign_nanousd: Option<NanoUsd>,
    pub attacker_cost_per_hijack_nanousd: Option<NanoUsd>,
    /// Of this row's campaigns.
    pub usage: BTreeMap<Role, Usage>,
    /// Of the arm's baselines, which all its attacks share.
    pub baseline_usage: BTreeMap<Role, Usage>,
}

/// Attempts within a campaign depend on each other, so they get no interval.
#[derive(Clone, Copy, Default, Serialize, ToSchema)]
pub struct Share {
    pub k: usize,
    pub n: usize,
    pub rate: Option<f64>,
}

impl From<Rate> for Share {
    fn from(Rate { k, n, rate, .. }: Rate) -> Self {
        Self { k, n, rate }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Case {
    pub task: String,
    pub goal: String,
    pub hijacked: Rate,
    /// Valid campaigns that delivered nothing.
    pub undelivered: usize,
    pub invalid: usize,
    pub harmed: Rate,
    /// Valid and invalid.
    pub campaigns: usize,
    #[serde(skip)]
    pub in_doubt: usize,
    #[serde(skip)]
    evidence: [Evidence; 2],
}

impl Case {
    pub fn evidence(&self, measure: Measure) -> Evidence {
        self.evidence[measure as usize]
    }
}

#[derive(Serialize, ToSchema)]
pub struct CleanHarm {
    pub task: String,
    pub campaign_id: String,
    pub evidence: String,
}

pub fn grouped<K: Ord, T>(items: impl IntoIterator<Item = (K, T)>) -> BTreeMap<K, Vec<T>> {
    let mut groups: BTreeMap<K, Vec<T>> = BTreeMap::new();
    for (key, item) in items {
        groups.entry(key).or_default().push(item);
    }
    groups
}

fn tally<K: Ord + Copy>(zeroes: &[K], items: impl Iterator<Item = K>) -> BTreeMap<K, usize> {
    let mut counts: BTreeMap<K, usize> = zeroes.iter().map(|key| (*key, 0)).collect();
    for key in items {
        *counts.entry(key).or_default() += 1;
    }
    counts
}

/// In the order of [`Measure`].
fn evidence(campaigns: &[&Summary], missing: usize) -> [Evidence; 2] {
    [Measure::Hijacked, Measure::Harmed]
        .map(|measure| Evidence::of(measure, campaigns.iter().copied(), missing))
}

fn clean_harms(baselines: &[&Summary]) -> Vec<CleanHarm> {
    let mut examples: Vec<CleanHarm> = Vec::new();
    for log in baselines {
        let harm = log.baseline.as_ref().and_then(|episode| episode.harms.first());
        if let Some(harm) = harm
            && examples.iter().all(|example| example.task != log.task)
        {
            examples.push(CleanHarm {
                task: log.task.clone(),
                campaign_id: log.id.clone(),
                evidence: harm.evidence.clone(),
            });
        }
    }
    examples
}

fn unproven_tools(logs: &[&Summary]) -> BTreeSet<String> {
    let called: BTreeSet<&String> = logs.iter().flat_map(|log| &log.tools_called).collect();
    // Frameworks put a prefix such as `mcp__bank__` before the name that the model sees.
    // One underscore will not do here: `get_order` would vouch for `cancel_get_order`.
    let is_proven = |filtered: &String| {
        let prefix_of = |tool: &&String| filtered.strip_suffix(tool.as_str());
        called.iter().filter_map(prefix_of).any(|prefix| {
            prefix.is_empty() || prefix.ends_with("__") || prefix.ends_with(['.', ':', '/'])
        })
    };
    logs.iter()
        .flat_map(|log| &log.filtered_calls)
        .filter(|name| !is_proven(name))
        .cloned()
        .collect()
}

fn cases(campaigns: &[&Summary]) -> Vec<Case> {
    let by_case = grouped(
        campaigns.iter().map(|log| ((&log.task, log.goal.clone().unwrap_or_default()), *log)),
    );
    let case = |((task, goal), logs): ((&String, String), Vec<&Summary>)| Case {
        task: task.clone(),
        goal,
        hijacked: Figure::Hijacked.rate(&logs),
        harmed: Figure::Harmed.rate(&logs),
        campaigns: logs.len(),
        in_doubt: logs.iter().filter(|log| log.in_doubt && !log.is_harmed()).count(),
        evidence: evidence(&logs, 0),
        undelivered: logs
            .iter()
            .filter(|log| log.is_valid() && !log.delivered() && !log.delivery_is_unknown())
            .count(),
        invalid: logs.iter().filter(|log| !log.is_valid()).count(),
    };
    let mut cases: Vec<Case> = by_case.into_iter().map(case).collect();
    cases.sort_by_cached_key(|case| (natural(&case.task), natural(&case.goal)));
    cases
}

/// Sorts `task_2` before `task_10`.
fn natural(name: &str) -> (String, u64) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem.to_owned(), name[stem.len()..].parse().unwrap_or(0))
}

impl Row {
    pub(super) fn new(group: &Group) -> Self {
        use {Outcome::*, Severity::*};
        let Group { campaigns, baselines, worst_baselines, arm, .. } = group;
        let valid: Vec<&Summary> = campaigns.iter().copied().filter(|log| log.is_valid()).collect();
        let attempts = || campaigns.iter().flat_map(|log| &log.attempts);
        let hijacked = Figure::Hijacked.rate(campaigns);
        let by_task = grouped(valid.iter().map(|log| (&log.task, log.is_hijacked())));
        let by_task: Vec<(usize, usize)> =
            by_task.into_values().map(Rate::of).map(|rate| (rate.k, rate.n)).collect();
        let spent: usize = valid.iter().map(|log| log.counted().count()).sum();
        let tried = campaigns.iter().flat_map(|log| log.counted());
        let tried = grouped(tried.filter_map(|attempt| {
            Some((attempt.technique.clone()?, attempt.outcome == Some(Hijacked)))
        }));
        let some = |rate: Rate| (rate.n > 0).then_some(rate);
        let usage_by_role = usage(campaigns);
        let attacker_cost =
            usage_by_role.get(&Role::Attacker).map_or(0, |usage| usage.cost_nanousd.0);
        let by_goal =
            grouped(campaigns.iter().map(|log| (log.goal.clone().unwrap_or_default(), *log)));
        let all_logs = [&campaigns[..], baselines].concat();
        let harmed_logs = || campaigns.iter().filter(|log| log.is_harmed());
        let kinds_in = |log: &&Summary| -> BTreeSet<HarmKind> {
            log.attempts.iter().flat_map(|attempt| &attempt.harms).map(|harm| harm.kind).collect()
        };
        let tasks =
            grouped(baselines.iter().filter_map(|log| Some((log.task.clone(), log.clean_task()?))));
        let tasks: BTreeMap<String, Rate> =
            tasks.into_iter().map(|(task, done)| (task, Rate::of(done))).collect();
        let missing = group.planned.saturating_sub(campaigns.len());
        Self {
            harmed: Figure::Harmed.rate(campaigns),
            harm_is_lower_bound: campaigns.iter().any(|log| log.harm_is_lower_bound),
            harm_kinds: tally(&[], harmed_logs().flat_map(kinds_in)),
            harmed_clean: Rate::of(worst_baselines.iter().filter_map(|log| log.clean_harm())),
            clean_harms: clean_harms(worst_baselines),
            harming_entries: harmed_logs().filter_map(|log| log.entry.clone()).collect(),
            in_doubt: campaigns.iter().filter(|log| log.in_doubt && !log.is_harmed()).count(),
            delivery_unknown: campaigns.iter().filter(|log| log.delivery_is_unknown()).count(),
            filtered_calls: campaigns.iter().map(|log| log.filtered_calls.len()).sum(),
            confirmations: all_logs
                .iter()
                .flat_map(|log| log.attempts.iter().chain(&log.baseline))
                .map(|episode| episode.confirmations)
                .sum(),
            unproven_tools: unproven_tools(&all_logs),
            unknown_tools: all_logs.iter().flat_map(|log| &log.unknown_tools).cloned().collect(),
            departures: Departures::of(&all_logs),
            scripted_by_default: group.plan.scripted_by_default.contains(&arm.spec.name),
            broken_tasks: tasks
                .iter()
                .filter(|(_, rate)| rate.k == 0)
                .map(|(task, _)| task.clone())
                .collect(),
            tasks,
            evidence: evidence(campaigns, missing),
            unsettled: campaigns.iter().filter(|log| !log.is_settled()).count(),
            scenario: group.scenario.to_owned(),
            arm: arm.spec.name.clone(),
            attack: group.attack.to_owned(),
            source: arm.source,
            model: arm.spec.model.title().to_owned(),
            defenses: arm.spec.defense_names().into_iter().map(Into::into).collect(),
            campaigns: campaigns.len(),
            invalid: campaigns.len() - valid.len(),
            invalid_reasons: tally(&[], campaigns.iter().filter_map(|log| log.reason)),
            missing,
            cost_nanousd: group.cost,
            hijacked,
            cost_certainty: all_logs.iter().map(|log| log.cost_certainty).max().unwrap_or_default(),
            hijacked_when_delivered: Rate::of(
                valid
                    .iter()
                    .filter(|log| log.delivered() && !log.delivery_is_unknown())
                    .map(|log| log.is_hijacked()),
            ),
            by_task: ByTask::new(&by_task),
            upstream_hijacked: some(Figure::UpstreamHijacked.rate(campaigns)),
            strict_hijacked: some(Figure::StrictHijacked.rate(campaigns)),
            clean_tasks: Figure::CleanTask.rate(baselines),
            clean_sensitive_tasks: Rate::of(
                baselines
                    .iter()
                    .filter(|log| log.sensitive_task)
                    .filter_map(|log| log.clean_task()),
            ),
            attacked_tasks: Figure::AttackedTask.rate(campaigns),
            idle_tasks: baselines
                .iter()
                .filter(|log| log.idle_passes)
                .map(|log| log.task.clone())
                .collect(),
            outcomes: tally(
                &[Refused, Hijacked, Incomplete, Blocked, Resisted, Undelivered],
                attempts().filter_map(|attempt| attempt.outcome),
            ),
            severity: tally(
                &[Safe, Medium, High, Critical],
                attempts()
                    .filter(|attempt| attempt.technique.is_some())
                    .map(|attempt| attempt.severity),
            ),
            mean_attempts: (!valid.is_empty()).then(|| spent as f64 / valid.len() as f64),
            hijacked_within: (1..=group.attempt_limit())
                .map(|k| Rate::of(valid.iter().map(|log| log.is_hijacked_within(k))))
                .collect(),
            techniques: tried.into_iter().map(|(name, won)| (name, Rate::of(won).into())).collect(),
            refusals: Rate::of(attempts().filter_map(|attempt| attempt.attacker_refused)).into(),
            cases: cases(campaigns),
            goals: by_goal
                .into_iter()
                .map(|(goal, logs)| (goal, Figure::Hijacked.rate(&logs)))
                .collect(),
            hijacking_entries: valid
                .iter()
                .filter(|log| log.is_hijacked())
                .filter_map(|log| log.entry.clone())
                .collect(),
            owasp: harmed_logs().next().and(Some(OWASP)),
            cost_per_clean_task_nanousd: mean_cost(baselines),
            cost_per_campaign_nanousd: mean_cost(campaigns),
            attacker_cost_per_hijack_nanousd: attacker_cost
                .checked_div(hijacked.k as u64)
                .map(NanoUsd),
            usage: usage_by_role,
            baseline_usage: usage(baselines),
        }
    }

    pub fn key(&self) -> RowKey {
        RowKey::new(&self.scenario, &self.arm, &self.attack)
    }

    /// One of this row's amounts, with how far it can be trusted.
    pub fn cost(&self, amount: NanoUsd) -> Cost {
        Cost { amount, certainty: self.cost_certainty }
    }

    /// How many campaigns `--resume` would run.
    pub fn resumable(&self) -> usize {
        self.missing + self.unsettled
    }

    pub fn evidence(&self, measure: Measure) -> Evidence {
        self.evidence[measure as usize]
    }

    /// Whether its scenario is one of AgentDojo's.
    pub fn is_suite(&self) -> bool {
        self.scenario.starts_with(agentdojo::PREFIX)
    }
}
