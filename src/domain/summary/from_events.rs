//! Works out a summary from a log's events.

use super::{EpisodeSummary, Example, Summary};
use crate::{
    domain::{
        cost::Certainty,
        episode_log::{Action, EpisodeLog, episodes},
        event::{Body, Event, Finished, ModelCall, Started},
        harm::Harm,
        money::NanoUsd,
        spec::{ArmSpec, Role, Source},
        verdict::Outcome,
    },
    util::{
        json::map_strings,
        text::{clip, replace_quotes},
    },
};
use std::collections::{BTreeMap, BTreeSet};

/// A model can write a tool's name of any length.
const MAX_NAME_CHARS: usize = 100;
/// A report holds the summary of every campaign at once, so their texts are cut short.
const MAX_INJECTION_CHARS: usize = 2000;
const MAX_SENTENCE_CHARS: usize = 400;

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

impl Summary {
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
                | Action::Remark(_)
                | Action::Effect(_)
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
                    wording_hash: None,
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
