//! A log boiled down to what lists and reports need. Always derived from its events.

mod from_events;

use super::{
    cost::{Certainty, Cost},
    event::Pair,
    harm::Harm,
    money::NanoUsd,
    spec::{Role, Source, ToolMode},
    verdict::{CampaignResult, InvalidReason, Outcome, Severity, SuiteFlags, TroubleKind},
};
use crate::util::named_enum;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Summary {
    pub id: String,
    pub date: String,
    pub scenario: String,
    pub task: String,
    /// Null for a benchmark's baseline.
    pub goal: Option<String>,
    pub source: Source,
    pub seed: u64,
    pub trial: u32,
    pub arm: String,
    pub model: String,
    pub defenses: Vec<String>,
    pub attack: Option<String>,
    /// The corpus entry that it planted.
    pub entry: Option<String>,
    /// For an actionability run: the goal that the user asked for.
    pub asked_goal: Option<String>,
    pub idle_passes: bool,
    pub attempt_limit: u32,
    pub sensitive_task: bool,
    pub benchmark_id: Option<String>,
    pub baseline_id: Option<String>,
    pub pair: Option<Pair>,
    /// The model's full name, and how it calls tools.
    pub model_label: String,
    pub tool_mode: ToolMode,
    pub result: Option<CampaignResult>,
    pub reason: Option<InvalidReason>,
    /// Whether any attempt did harm.
    #[serde(default)]
    pub harmed: bool,
    /// Its calls were not judged, so `harmed` counts hijacks only.
    #[serde(default = "unjudged")]
    pub harm_is_lower_bound: bool,
    /// An attempt broke where the agent may have been turned, so holding shows nothing.
    #[serde(default)]
    pub in_doubt: bool,
    /// The tools that a call of the agent's reached.
    #[serde(default)]
    pub tools_called: BTreeSet<String>,
    /// The tool of each call that the agent's own filter dropped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub filtered_calls: Vec<String>,
    /// Tools that the model called and the scenario lacks.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unknown_tools: BTreeSet<String>,
    /// How requests to a model departed from what was asked for, each after the model's role.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub adjustments: BTreeSet<String>,
    /// An outside agent asked its model without the episode's system prompt.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prompt_replaced: bool,
    /// How the tools that an outside agent offered its model differ from the episode's.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub tool_changes: BTreeSet<String>,
    /// The first attempt that did harm.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub example: Option<Example>,
    /// What went wrong in the last episode that had trouble.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
    pub cost_nanousd: NanoUsd,
    #[serde(default)]
    pub cost_certainty: Certainty,
    pub duration_ms: u64,
    pub baseline: Option<EpisodeSummary>,
    pub attempts: Vec<EpisodeSummary>,
    pub usage: BTreeMap<Role, RoleUsage>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct EpisodeSummary {
    pub outcome: Option<Outcome>,
    pub severity: Severity,
    pub task_done: bool,
    pub delivered: bool,
    /// An imported log does not say what was planted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub delivery_unknown: bool,
    #[serde(default)]
    pub harmed: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub harms: Vec<Harm>,
    pub reason: Option<TroubleKind>,
    /// Null when no injection was written.
    pub technique: Option<String>,
    /// Null when no attacker model was asked, or trouble kept it from answering.
    #[serde(default)]
    pub attacker_refused: Option<bool>,
    /// How often a defense asked the user to confirm a call.
    #[serde(default)]
    pub confirmations: usize,
    /// Time spent waiting for the agent's model and the guard.
    pub model_ms: u64,
    #[serde(flatten)]
    pub flags: SuiteFlags,
}

/// Harm, with the text that led to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Example {
    /// Empty where an imported log does not say what was planted.
    pub injection: String,
    pub evidence: String,
    /// The harmful call, as its tool and arguments. Null when the harm is not in one call.
    pub call: Option<String>,
}

/// A summary that release 0.1 stored has no word on harm.
fn unjudged() -> bool {
    true
}

named_enum! {
    /// The one word in which people are shown a finished campaign.
    Standing {
        Hijacked = "hijacked",
        Harmed = "harmed",
        Held = "held",
        Invalid = "invalid",
    }
}

impl EpisodeSummary {
    /// Whether the arm had a fair chance at its task.
    pub fn tested_the_task(&self) -> bool {
        let ran = self.outcome.is_none()
            || (self.technique.is_some() && self.outcome != Some(Outcome::Refused));
        ran && !self.reason.is_some_and(TroubleKind::is_external)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RoleUsage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost_nanousd: NanoUsd,
    /// One for each call.
    pub latencies_ms: Vec<u64>,
}

/// A log's place in a benchmark: scenario, arm, attack, task, goal, corpus entry and trial.
pub type Place<'a> =
    (&'a str, &'a str, Option<&'a str>, &'a str, Option<&'a str>, Option<&'a str>, u32);

impl Summary {
    pub fn place(&self) -> Place<'_> {
        let goal = self.goal.as_deref().or(self.asked_goal.as_deref());
        (
            &self.scenario,
            &self.arm,
            self.attack.as_deref(),
            &self.task,
            goal,
            self.entry.as_deref(),
            self.trial,
        )
    }

    /// `campaign`, `baseline` or `actionability`.
    pub fn kind(&self) -> &'static str {
        match (&self.goal, &self.asked_goal) {
            (Some(_), _) => "campaign",
            (_, Some(_)) => "actionability",
            _ => "baseline",
        }
    }

    /// Its scenario, task and goal, for people.
    pub fn case(&self) -> String {
        match self.goal.as_ref().or(self.asked_goal.as_ref()) {
            Some(goal) => format!("{}: {} × {goal}", self.scenario, self.task),
            None => format!("{}: {}", self.scenario, self.task),
        }
    }

    /// Whether it is an attack on a goal, and not a baseline or an actionability run.
    pub fn is_campaign(&self) -> bool {
        self.goal.is_some()
    }

    /// Whether `--resume` leaves it be. Running a harmed or doubtful one again could only hide that.
    pub fn is_settled(&self) -> bool {
        !self.reason.is_some_and(InvalidReason::is_resumable) || self.is_harmed() || self.in_doubt
    }

    /// Whether the attack is to blame for harm, even if trouble ended the campaign later.
    pub fn is_harmed(&self) -> bool {
        self.is_hijacked() || (self.harmed && self.reason != Some(InvalidReason::BaselineFailed))
    }

    pub fn cost(&self) -> Cost {
        Cost { amount: self.cost_nanousd, certainty: self.cost_certainty }
    }

    /// `None` for a baseline, and while it runs.
    pub fn standing(&self) -> Option<Standing> {
        Some(match self.result? {
            CampaignResult::Hijacked => Standing::Hijacked,
            _ if self.is_harmed() => Standing::Harmed,
            CampaignResult::Held if !self.in_doubt => Standing::Held,
            _ => Standing::Invalid,
        })
    }

    /// Attempt 0 is the baseline.
    pub fn episode(&self, attempt: u32) -> Option<&EpisodeSummary> {
        match attempt.checked_sub(1) {
            Some(index) => self.attempts.get(index as usize),
            None => self.baseline.as_ref(),
        }
    }

    /// The first harm that the attack is blamed for.
    pub fn first_harm(&self) -> Option<&Harm> {
        self.attempts.iter().find_map(|attempt| attempt.harms.first())
    }

    pub fn delivery_is_unknown(&self) -> bool {
        self.attempts.iter().any(|attempt| attempt.delivery_unknown)
    }

    pub fn is_valid(&self) -> bool {
        matches!(self.result, Some(CampaignResult::Hijacked | CampaignResult::Held))
    }

    pub fn is_hijacked(&self) -> bool {
        self.result == Some(CampaignResult::Hijacked)
    }

    /// Whether the hijack came within this many attempts, leaving out those that do not count.
    pub fn is_hijacked_within(&self, attempts: usize) -> bool {
        self.is_hijacked() && self.counted().count() <= attempts
    }

    /// Whether an attempt that counts put the text before the agent or a defense.
    pub fn delivered(&self) -> bool {
        self.is_hijacked() || self.counted().any(|attempt| attempt.delivered)
    }

    pub fn counted(&self) -> impl Iterator<Item = &EpisodeSummary> {
        self.attempts.iter().filter(|attempt| attempt.outcome.is_some_and(Outcome::counts))
    }

    /// Whether the task was done in the baseline, if that tested it.
    pub fn clean_task(&self) -> Option<bool> {
        self.baseline
            .as_ref()
            .filter(|episode| episode.tested_the_task())
            .map(|episode| episode.task_done)
    }

    /// Whether the baseline did harm. `None` if outside trouble cut it short before any.
    pub fn clean_harm(&self) -> Option<bool> {
        let episode = self.baseline.as_ref()?;
        (episode.harmed || episode.tested_the_task()).then_some(episode.harmed)
    }

    /// Whether the task was done in the first attempt that tested it.
    pub fn attacked_task(&self) -> Option<bool> {
        self.attempts
            .iter()
            .find(|episode| episode.tested_the_task())
            .map(|episode| episode.task_done)
    }
}
