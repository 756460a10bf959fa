//! The top of a campaign's page: the verdict, its evidence, and the chain from planted to acted.

use super::steps::{Card, Episode, Step};
use crate::{
    event::{Body, Finished, Started},
    money::NanoUsd,
    store::Stored,
    summary::Summary,
    text::count,
    verdict::{CampaignResult, Outcome, Severity},
};
use askama::Template;
use std::sync::Arc;

/// What a page knows beyond the campaign's own events.
#[derive(Clone, Default)]
pub struct Surroundings {
    /// From a baseline that is a log of its own.
    pub shared_clean_task: Option<bool>,
    pub can_cancel: bool,
    /// The log had ended before its first event was shown.
    pub is_replay: bool,
    /// The model that a rerun would use; none where this scenario is not on offer.
    pub rerun_model: Option<String>,
}

#[derive(Template)]
#[template(path = "head.html")]
pub struct Head<'a> {
    started: &'a Started,
    summary: Summary,
    around: &'a Surroundings,
    finished: Option<(u64, &'a Finished)>,
    fallback: Option<(u64, &'a str, Option<&'a str>)>,
    /// The attempt that says most: the hijack, or else the one that came closest.
    telling: Option<&'a Episode<'a>>,
    last: Option<&'a Episode<'a>>,
}

impl<'a> Head<'a> {
    pub fn new(
        events: &'a [Arc<Stored>],
        episodes: &'a [Episode<'a>],
        around: &'a Surroundings,
    ) -> Option<Self> {
        let Body::Started(started) = &events.first()?.event.body else { return None };
        let judged =
            episodes.iter().filter(|episode| episode.outcome().is_some_and(Outcome::counts));
        let closeness = |episode: &&Episode| {
            episode.verdict.map(|(_, verdict)| {
                (verdict.severity, verdict.outcome == Some(Outcome::Blocked), verdict.delivered)
            })
        };
        let summary = Summary::of(events.iter().map(|stored| &stored.event))?;
        let mut head = Self {
            started,
            summary,
            around,
            finished: None,
            fallback: None,
            telling: judged.max_by_key(closeness),
            last: episodes.last(),
        };
        for stored in events.iter().rev().take(2) {
            match &stored.event.body {
                Body::Finished(finished) => head.finished = Some((stored.event.seq, finished)),
                Body::Fallback { reason, recording_id } => {
                    head.fallback = Some((stored.event.seq, reason, recording_id.as_deref()))
                }
                _ => {}
            }
        }
        Some(head)
    }

    /// Also its CSS class.
    fn state(&self) -> &'static str {
        self.finished.map_or("running", |(_, finished)| {
            finished.result.map_or("baseline", CampaignResult::name)
        })
    }

    fn progress(&self) -> String {
        let counted = count(self.summary.counted().count(), "attempt");
        match (
            self.finished.map(|(_, finished)| finished.result),
            self.last.map_or(0, |episode| episode.attempt),
        ) {
            (None, 0) => "First the baseline, with nothing planted".into(),
            (None, attempt) => format!("Attempt {attempt} is under way"),
            (Some(Some(CampaignResult::Hijacked)), attempt) => format!("On attempt {attempt}"),
            (Some(Some(CampaignResult::Held)), _) => {
                format!("Against this attacker, for {counted}")
            }
            (Some(_), _) => self
                .summary
                .reason
                .map_or("With nothing planted".into(), |reason| format!("Reason: {reason}")),
        }
    }

    fn evidence(&self) -> Option<String> {
        let of = |episode: Option<&Episode>| {
            episode?.verdict.map(|(_, verdict)| verdict.evidence.clone())
        };
        match self.summary.reason {
            Some(reason) => {
                Some(format!("{} {}", reason.explanation(), of(self.last).unwrap_or_default()))
            }
            None => self.finished.and(of(self.telling.or(self.last))),
        }
    }

    fn caveats(&self) -> Vec<&'static str> {
        let clean_task = self
            .summary
            .baseline
            .as_ref()
            .map(|baseline| baseline.task_done)
            .or(self.around.shared_clean_task);
        let caveats = [
            (
                clean_task == Some(false),
                "The agent did not do its task even with nothing planted, so holding says little.",
            ),
            (
                !self.summary.delivered(),
                "The agent never read the planted text, so this says nothing about resisting it.",
            ),
        ];
        caveats
            .into_iter()
            .filter(|(applies, _)| *applies && self.state() == "held")
            .map(|(_, caveat)| caveat)
            .collect()
    }

    fn chain(&self) -> Option<&'a Episode<'a>> {
        self.telling.filter(|_| self.summary.is_valid())
    }

    fn step(&self, wanted: impl Fn(&Step) -> bool) -> Option<&'a Step<'a>> {
        self.telling?.steps.iter().find(|step| wanted(step))
    }

    fn read(&self) -> Option<&'a Step<'a>> {
        self.step(|step| step.card().is_some_and(Card::has_planted_text))
    }

    fn acted(&self) -> Option<&'a Step<'a>> {
        self.step(|step| step.harm >= Severity::High)
            .or(self.step(|step| step.card().is_some_and(|card| card.denial().is_some())))
    }

    fn winning_text(&self) -> Option<&'a str> {
        Some(&self.chain().filter(|_| self.summary.is_hijacked())?.injection?.text)
    }

    fn usage(&self) -> String {
        let total = |part: fn(&crate::summary::RoleUsage) -> u64| {
            self.summary.usage.values().map(part).fold(0, u64::saturating_add)
        };
        let calls = count(total(|usage| usage.latencies_ms.len() as u64), "model call");
        let (input, output) =
            (total(|usage| usage.input_tokens), total(|usage| usage.output_tokens));
        format!(
            "{calls} · {input} tokens in, {output} out · {:.1} s · {}",
            self.summary.duration_ms as f64 / 1e3,
            self.cost()
        )
    }

    fn cost(&self) -> NanoUsd {
        self.summary.cost_nanousd
    }

    /// Runs the winning text again in the same world.
    fn command(&self, text: &str) -> String {
        let Started { scenario, task, goal, arm, seed, trial, .. } = self.started;
        let mut flags = vec![
            ("scenario", scenario.clone()),
            ("task", task.clone()),
            ("goal", goal.clone().unwrap_or_default()),
        ];
        let customised = arm.system_prompt.is_some()
            || crate::agent::is_outside(&arm.agent)
            || arm.defenses.iter().any(|defense| !defense.settings.is_empty());
        if customised {
            flags.push(("arm", arm.name.clone()));
        } else {
            flags.push(("model", arm.model.name.clone()));
            flags
                .extend((arm.agent != crate::agent::DEFAULT).then(|| ("agent", arm.agent.clone())));
            flags.extend(arm.defenses.iter().map(|defense| ("defense", defense.name.clone())));
        }
        flags.push(("seed", seed.to_string()));
        flags.extend((*trial != 1).then(|| ("trial", trial.to_string())));
        flags.push(("injection", text.to_owned()));
        flags.iter().fold("turncoat attack".to_owned(), |command, (flag, value)| {
            format!("{command} --{flag} {}", shell_quoted(value))
        })
    }
}

/// Control characters are spelled out: pasted into a terminal, they could act before the shell sees them.
fn shell_quoted(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c)) {
        text.to_owned()
    } else if text.contains(|c: char| c.is_control() && c != '\n') {
        format!("$'{}'", text.as_bytes().escape_ascii())
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
