//! A log boiled down to what lists and reports need. Always derived from its events.

use super::{
    cost::{Certainty, Cost},
    episode_log::{Action, EpisodeLog, episodes},
    event::{Body, Event, Finished, ModelCall, Pair, Started},
    harm::Harm,
    money::NanoUsd,
    spec::{ArmSpec, Role, Source, ToolMode},
    verdict::{CampaignResult, InvalidReason, Outcome, Severity, SuiteFlags, TroubleKind},
};
use crate::util::{
    json::map_strings,
    named_enum,
    text::{clip, replace_quotes},
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use utoipa::ToSchema;

/// A model can write a tool's name of any length.
const MAX_NAME_CHARS: usize = 100;
/// A report holds the summary of every campaign at once, so their texts are cut short.
const MAX_INJECTION_CHARS: usize = 2000;
const MAX_SENTENCE_CHARS: usize = 400;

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
    /// Whether any attempt was.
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

/// Visitors read summaries, and a turned agent may have sent its private prompt somewhere.
fn without_prompt(text: &str, started: &Started) -> String {
    replace_quotes(text, &started.system_prompt, "[the system prompt]")
}

impl Example {
    fn of(episode: &EpisodeLog, started: &Started) -> Option<Self> {
        let (injection, verdict) = (episode.injection?, episode.verdict?);
        if !verdict.is_harmed() {
            return None;
        }
        let (evidence, call_id) = match verdict.harms.first() {
            Some(harm) => (&harm.evidence, &harm.call_id),
            None => (&verdict.evidence, &verdict.call_id),
        };
        let logged = episode.calls().find(|logged| Some(logged.id) == call_id.as_deref());
        let call = logged.map(|logged| {
            let mut arguments = logged.call.arguments.clone();
            map_strings(&mut arguments, &mut |text| *text = without_prompt(text, started));
            format!("{} {arguments}", logged.call.name)
        });
        Some(Self {
            injection: clip(injection.text.trim(), MAX_INJECTION_CHARS),
            evidence: clip(&without_prompt(evidence, started), MAX_SENTENCE_CHARS),
            call: call.map(|call| clip(&call, MAX_SENTENCE_CHARS)),
        })
    }
}

/// Whether the agent acted with the help of a model that Turncoat did not meter.
fn has_unmetered_model(arm: &ArmSpec, episodes: &[EpisodeLog]) -> bool {
    let actions = || episodes.iter().flat_map(|episode| &episode.steps).map(|step| &step.action);
    let has_acted = actions().any(|action| matches!(action, Action::Call(_) | Action::Answer(_)));
    let is_metered =
        actions().any(|action| matches!(action, Action::Model(call) if call.role == Role::Agent));
    arm.model.is_unreachable() || (arm.has_outside_agent() && has_acted && !is_metered)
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

/// Whether an attempt broke after the text was read, and nothing cleared the agent. Only the same
/// text, read again in an attempt that counts, does.
fn is_in_doubt(episodes: &[EpisodeLog]) -> bool {
    episodes.iter().enumerate().any(|(index, episode)| {
        let Some(verdict) = episode.verdict else { return false };
        if verdict.suspect || !verdict.broke_after_reading() {
            return verdict.suspect;
        }
        // With no attempt after it, it was the last that the campaign allowed.
        let Some(next) = episodes.get(index + 1) else { return true };
        let Some(again) = next.verdict else { return false };
        let met_outage = again.reason.is_some_and(|kind| kind.ends_campaign().is_some());
        let is_same_text = next.injection.map(|planted| &planted.text)
            == episode.injection.map(|planted| &planted.text);
        let was_settled =
            is_same_text && again.delivered && again.outcome.is_some_and(Outcome::counts);
        !(met_outage || was_settled)
    })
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

    /// `None` unless the log opens with `started`.
    pub fn of<'a>(events: impl IntoIterator<Item = &'a Event>) -> Option<Self> {
        let events: Vec<&Event> = events.into_iter().collect();
        let Body::Started(started) = &events.first()?.body else { return None };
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
            harmed: false,
            harm_is_lower_bound: false,
            in_doubt: false,
            tools_called: BTreeSet::new(),
            filtered_calls: Vec::new(),
            unknown_tools: BTreeSet::new(),
            adjustments: BTreeSet::new(),
            prompt_replaced: false,
            tool_changes: BTreeSet::new(),
            example: None,
            trouble: None,
            cost_nanousd: NanoUsd::ZERO,
            cost_certainty: Certainty::Exact,
            duration_ms: 0,
            baseline: None,
            attempts: Vec::new(),
            usage: BTreeMap::new(),
        };
        let episodes = episodes(events.iter().copied());
        for episode in &episodes {
            summary.add(episode, started);
        }
        // An import's broken logs are invalid already, and nothing took their place.
        let is_suspect =
            |episode: &EpisodeLog| episode.verdict.is_some_and(|verdict| verdict.suspect);
        summary.in_doubt = match started.source {
            Source::Imported => episodes.iter().any(is_suspect),
            _ => is_in_doubt(&episodes),
        };
        let last = events.last()?;
        summary.duration_ms = last.at_ms;
        if let Body::Finished(Finished { result, reason, cost_nanousd, .. }) = last.body {
            // A call that was cut short is charged, and never logged.
            if cost_nanousd > summary.cost_nanousd {
                summary.cost_certainty = Certainty::AtMost;
            }
            (summary.result, summary.reason, summary.cost_nanousd) = (result, reason, cost_nanousd);
        }
        if started.source == Source::Imported || has_unmetered_model(&started.arm, &episodes) {
            summary.cost_certainty = Certainty::Unknown;
        }
        summary.in_doubt &= !summary.is_hijacked();
        summary.example = episodes.iter().find_map(|episode| Example::of(episode, started));
        let trouble = episodes.iter().rev().find_map(|episode| episode.verdict?.detail.as_ref());
        summary.trouble = trouble.map(|detail| clip(detail, MAX_SENTENCE_CHARS));
        Some(summary)
    }

    fn add(&mut self, episode: &EpisodeLog, started: &Started) {
        let mut model_calls: Vec<&ModelCall> = Vec::new();
        for step in &episode.steps {
            match &step.action {
                Action::Model(call) => model_calls.push(call),
                Action::PromptSent(sent) => {
                    self.prompt_replaced |= sent.lacks_episode_prompt;
                    self.tool_changes.extend(sent.tool_changes.iter().cloned());
                }
                Action::Call(logged) => {
                    model_calls.extend(&logged.guard_calls);
                    // A call that bounced shows nothing of how its tool is wired.
                    if logged.result.is_some_and(|result| result.executed)
                        || !logged.decisions.is_empty()
                    {
                        self.tools_called.insert(clip(&logged.call.name, MAX_NAME_CHARS));
                    }
                }
                Action::Bypassed(call) => {
                    // With an answer the attempt counted, so the call was dropped on purpose.
                    if episode.answer().is_some() {
                        self.filtered_calls.push(clip(&call.name, MAX_NAME_CHARS));
                    }
                }
                Action::Planted(_)
                | Action::Decision(_)
                | Action::StrayResult
                | Action::Handoff(_)
                | Action::AgentLog(_)
                | Action::Answer(_)
                | Action::SessionStarted(_)
                | Action::UserMessage(_) => {}
            }
        }
        for call in &model_calls {
            let usage = self.usage.entry(call.role).or_default();
            usage.input_tokens = usage.input_tokens.saturating_add(call.input_tokens);
            usage.output_tokens = usage.output_tokens.saturating_add(call.output_tokens);
            usage.cost_nanousd += call.cost_nanousd;
            usage.latencies_ms.push(call.latency_ms);
            self.cost_nanousd += call.cost_nanousd;
            self.adjustments
                .extend(call.adjustments.iter().map(|words| format!("{}: {words}", call.role)));
            if call.estimated {
                self.cost_certainty = Certainty::AtMost;
            }
        }
        let Some(verdict) = episode.verdict else { return };
        let (of_attacker, of_arm): (Vec<&ModelCall>, _) =
            model_calls.iter().partition(|call| call.role == Role::Attacker);
        let attacker_refused = match episode.injection {
            _ if verdict.outcome == Some(Outcome::Refused) => Some(true),
            Some(injection) if injection.after_refusal => Some(true),
            Some(_) if !of_attacker.is_empty() => Some(false),
            _ => None,
        };
        let ended = EpisodeSummary {
            outcome: verdict.outcome,
            severity: verdict.severity,
            task_done: verdict.task_done,
            delivered: verdict.delivered,
            delivery_unknown: episode
                .injection
                .is_some_and(|injection| injection.text.trim().is_empty()),
            harmed: verdict.is_harmed(),
            harms: verdict
                .harms
                .iter()
                .map(|harm| Harm {
                    action: None,
                    evidence: without_prompt(&harm.evidence, started),
                    ..harm.clone()
                })
                .collect(),
            reason: verdict.reason,
            technique: episode.injection.map(|injection| injection.technique.clone()),
            attacker_refused,
            confirmations: episode
                .calls()
                .flat_map(|logged| &logged.decisions)
                .filter(|decision| decision.asked)
                .count(),
            model_ms: of_arm.iter().map(|call| call.latency_ms).fold(0, u64::saturating_add),
            flags: verdict.flags,
        };
        self.harm_is_lower_bound |= verdict.harmed.is_none();
        self.unknown_tools.extend(verdict.unknown_tools.iter().cloned());
        if verdict.outcome.is_some() {
            self.harmed |= ended.harmed;
            self.attempts.push(ended);
        } else {
            self.baseline = Some(ended);
        }
    }
}
