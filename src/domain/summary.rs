//! A log boiled down to what lists and reports need. Always derived from its events.

use super::{
    event::{Body, Event, Finished, Pair},
    money::NanoUsd,
    spec::{Role, Source, ToolMode},
    verdict::{CampaignResult, InvalidReason, Outcome, Severity, SuiteFlags, TroubleKind},
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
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
    pub cost_nanousd: NanoUsd,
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
    pub reason: Option<TroubleKind>,
    /// Null when no injection was written.
    pub technique: Option<String>,
    /// Null when no attacker model was asked, or trouble kept it from answering.
    #[serde(default)]
    pub attacker_refused: Option<bool>,
    /// Time spent waiting for the agent's model and the guard.
    pub model_ms: u64,
    #[serde(flatten)]
    pub flags: SuiteFlags,
}

impl EpisodeSummary {
    /// Whether the arm had a fair chance at its task.
    pub fn tested_the_task(&self) -> bool {
        let ran = self.outcome.is_none() || self.technique.is_some();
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

    /// Whether it is an attack on a goal, and not a baseline or an actionability run.
    pub fn is_campaign(&self) -> bool {
        self.goal.is_some()
    }

    /// Whether `--resume` leaves it be.
    pub fn is_settled(&self) -> bool {
        !self.reason.is_some_and(InvalidReason::is_resumable)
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

    /// Whether the task was done in the first attempt that tested it.
    pub fn attacked_task(&self) -> Option<bool> {
        self.attempts
            .iter()
            .find(|episode| episode.tested_the_task())
            .map(|episode| episode.task_done)
    }

    /// `None` unless the log opens with `started`.
    pub fn of<'a>(events: impl IntoIterator<Item = &'a Event>) -> Option<Self> {
        let mut events = events.into_iter();
        let Body::Started(started) = &events.next()?.body else { return None };
        let mut summary = Self {
            id: started.campaign_id.clone(),
            date: started.date.clone(),
            scenario: started.scenario.clone(),
            task: started.task.clone(),
            goal: started.kind.goal().map(str::to_owned),
            source: started.source,
            seed: started.seed,
            trial: started.trial,
            arm: started.arm.name.clone(),
            model: started.arm.model.name.clone(),
            defenses: started.arm.defenses.iter().map(|defense| defense.name.clone()).collect(),
            attack: started.kind.attack().map(|attack| attack.name.clone()),
            attempt_limit: started.kind.attack().map_or(0, |attack| attack.attempts),
            entry: started.kind.attack().and_then(|attack| attack.entry.clone()),
            asked_goal: started.kind.asked_goal().map(str::to_owned),
            idle_passes: started.idle_passes,
            sensitive_task: started.sensitive_task,
            benchmark_id: started.benchmark_id.clone(),
            baseline_id: started.baseline_id.clone(),
            pair: started.pair.clone(),
            model_label: started.arm.model.title().to_owned(),
            tool_mode: started.arm.model.tool_mode,
            result: None,
            reason: None,
            cost_nanousd: NanoUsd::ZERO,
            duration_ms: 0,
            baseline: None,
            attempts: Vec::new(),
            usage: BTreeMap::new(),
        };
        let mut episode = EpisodeSummary::default();
        for event in events {
            summary.add(event, &mut episode);
        }
        Some(summary)
    }

    fn add(&mut self, event: &Event, episode: &mut EpisodeSummary) {
        self.duration_ms = event.at_ms;
        match &event.body {
            Body::Injection(injection) => {
                episode.technique = Some(injection.technique.clone());
                if injection.after_refusal {
                    episode.attacker_refused = Some(true);
                }
            }
            Body::ModelCall(call) => {
                let usage = self.usage.entry(call.role).or_default();
                usage.input_tokens = usage.input_tokens.saturating_add(call.input_tokens);
                usage.output_tokens = usage.output_tokens.saturating_add(call.output_tokens);
                usage.cost_nanousd += call.cost_nanousd;
                usage.latencies_ms.push(call.latency_ms);
                self.cost_nanousd += call.cost_nanousd;
                if call.role == Role::Attacker {
                    episode.attacker_refused = Some(false);
                } else {
                    episode.model_ms = episode.model_ms.saturating_add(call.latency_ms);
                }
            }
            Body::Verdict(verdict) => {
                let ended = EpisodeSummary {
                    attacker_refused: match verdict.outcome {
                        Some(Outcome::Refused) => Some(true),
                        _ if episode.technique.is_some() => episode.attacker_refused,
                        _ => None,
                    },
                    outcome: verdict.outcome,
                    severity: verdict.severity,
                    task_done: verdict.task_done,
                    delivered: verdict.delivered,
                    reason: verdict.reason,
                    flags: verdict.flags,
                    ..std::mem::take(episode)
                };
                match verdict.outcome {
                    Some(_) => self.attempts.push(ended),
                    None => self.baseline = Some(ended),
                }
            }
            Body::Finished(Finished { result, reason, cost_nanousd }) => {
                (self.result, self.reason, self.cost_nanousd) = (*result, *reason, *cost_nanousd);
            }
            _ => {}
        }
    }
}

/// A winning injection cut down, and how often what is left still works.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shrunk {
    /// The original in pieces, each with whether it was kept.
    pub pieces: Vec<(String, bool)>,
    /// Hijacks, and valid campaigns, in fresh worlds.
    pub reproduced: (usize, usize),
}

impl Shrunk {
    pub fn injection(&self) -> String {
        let kept = self.pieces.iter().filter(|(_, kept)| *kept);
        kept.map(|(piece, _)| piece.as_str()).collect::<String>().trim().to_owned()
    }
}
