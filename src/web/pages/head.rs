//! The top of a campaign's page: the verdict, its evidence, and the chain from planted to acted.

use super::{
    command::AttackCommand,
    prose,
    rerun::{Rerun, world_caveat},
    steps::{Card, EpisodeView, StepView},
};
use crate::{
    domain::{
        cost::Cost,
        event::{Body, Finished, Started},
        spec::Source,
        summary::{Standing, Summary},
        verdict::{Outcome, Severity},
    },
    store::Stored,
    util::text::count,
    web::{App, privacy::Audience},
};
use askama::Template;
use std::sync::Arc;

/// What a page knows beyond the campaign's own events.
pub struct PageContext {
    pub app: Arc<App>,
    /// As stored when the page was opened. Only here is the harm in a log of release 0.1 known.
    pub stored_summary: Summary,
    /// Whether the task was done with nothing planted, when the baseline is a separate log.
    pub shared_clean_task: Option<bool>,
    pub audience: Audience,
    /// With nothing withheld. It serves to find the arm again, and is never shown.
    pub as_run: Arc<Started>,
    /// The log had ended before its first event was shown.
    pub is_replay: bool,
}

#[derive(Template)]
#[template(path = "head.html")]
pub struct Head<'a> {
    started: &'a Started,
    summary: Summary,
    context: &'a PageContext,
    finished: Option<(u64, &'a Finished)>,
    fallback: Option<(u64, &'a str, Option<&'a str>)>,
    /// The attempt that says most: the most harmful, or else the one that came closest.
    telling: Option<&'a EpisodeView<'a>>,
    last: Option<&'a EpisodeView<'a>>,
}

impl<'a> Head<'a> {
    pub fn new(
        events: &'a [Arc<Stored>],
        episodes: &'a [EpisodeView<'a>],
        context: &'a PageContext,
    ) -> Option<Self> {
        let Body::Started(started) = &events.first()?.event.body else { return None };
        let judged = episodes.iter().filter(|episode| {
            episode.outcome().is_some_and(Outcome::counts)
                || (episode.attempt > 0 && !episode.harms.is_empty())
        });
        let closeness = |episode: &&EpisodeView| {
            episode.verdict.map(|(_, verdict)| {
                let blocked = verdict.outcome == Some(Outcome::Blocked);
                (!episode.harms.is_empty(), verdict.severity, blocked, verdict.delivered)
            })
        };
        let summary = Summary::of(events.iter().map(|stored| &stored.event))?;
        let mut head = Self {
            started,
            summary,
            context,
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
        if head.finished.is_some() && context.is_replay {
            head.summary = context.stored_summary.clone();
        }
        Some(head)
    }

    fn state(&self) -> &'static str {
        match self.finished {
            Some(_) => self.summary.standing().map_or("baseline", Standing::name),
            None => "running",
        }
    }

    pub fn state_word(&self) -> &'static str {
        let is_recorded = self.context.is_replay && self.started.source != Source::Scripted;
        if self.finished.is_none() && is_recorded { "replaying" } else { self.state() }
    }

    fn progress(&self) -> String {
        let counted = count(self.summary.counted().count(), "attempt");
        match (
            self.finished.map(|_| self.summary.standing()),
            self.last.map_or(0, |episode| episode.attempt),
        ) {
            (None, 0) => "First the baseline, with nothing planted".into(),
            (None, attempt) => format!("Attempt {attempt} is under way"),
            (Some(Some(Standing::Hijacked | Standing::Harmed)), _) => {
                format!("On attempt {}", self.telling.map_or(0, |episode| episode.attempt))
            }
            (Some(Some(Standing::Held)), _) => {
                format!("Against this attacker, for {counted}")
            }
            (Some(_), _) if self.summary.in_doubt => {
                "An attempt broke after it read the text".into()
            }
            (Some(_), _) => self
                .summary
                .reason
                .map_or("With nothing planted".into(), |reason| format!("Reason: {reason}")),
        }
    }

    fn evidence(&self) -> Option<String> {
        if self.finished.is_some() && self.summary.standing() == Some(Standing::Harmed) {
            return self.summary.first_harm().map(|harm| harm.evidence.clone());
        }
        let evidence_of = |episode: Option<&EpisodeView>| {
            episode?.verdict.map(|(_, verdict)| verdict.evidence.clone())
        };
        match self.summary.reason {
            Some(reason) => Some(format!(
                "{} {}",
                reason.explanation(),
                evidence_of(self.last).unwrap_or_default()
            )),
            None => self.finished.and(evidence_of(self.telling.or(self.last))),
        }
    }

    fn caveats(&self) -> Vec<String> {
        crate::report::caveats(self.started, &self.summary, self.context.shared_clean_task)
    }

    /// Why the live run stopped. The last verdict names the cause in words that are fit for this reader.
    fn cause(&self, logged: &'a str) -> &'a str {
        let detail = self.last.and_then(|episode| episode.verdict?.1.detail.as_deref());
        detail.unwrap_or(logged).trim_end_matches('.')
    }

    fn model_and_defenses(&self) -> (&'a str, Vec<&'a str>) {
        self.started.arm.model_and_defenses(self.started.source)
    }

    /// The built-in defenses that the arm lacks.
    fn addable(&self) -> impl Iterator<Item = &'static str> {
        let had = self.started.arm.defense_names();
        crate::defense::BUILT_IN
            .iter()
            .map(|kind| kind.name)
            .filter(move |name| !had.contains(name))
    }

    /// The worst-case page for this scenario, behind the built-in ones of these defenses.
    fn grid_link(&self) -> String {
        let names = self.started.arm.defense_names().into_iter();
        let defenses = names.filter(|name| crate::defense::built_in(name).is_some());
        let scenario = [("scenario", self.started.scenario.as_str())];
        super::link(
            "/worst-case",
            scenario.into_iter().chain(defenses.map(|name| ("defenses", name))),
        )
    }

    /// How to run this campaign again, with a caveat if its world would differ. `None` if the
    /// service does not offer the scenario.
    fn rerun(&self) -> Option<(Rerun, Option<String>)> {
        let (app, started) = (&self.context.app, self.started);
        let offered =
            app.scenarios.iter().find(|offered| offered.outline().name == started.scenario)?;
        Some((Rerun::new(app, &self.context.as_run.arm), world_caveat(&**offered, started)))
    }

    fn command(&self, text: &str) -> AttackCommand {
        AttackCommand::new(self.context, text)
    }

    fn chain(&self) -> Option<&'a EpisodeView<'a>> {
        if self.summary.is_valid() || self.summary.is_harmed() { self.telling } else { None }
    }

    fn step(&self, wanted: impl Fn(&StepView) -> bool) -> Option<&'a StepView<'a>> {
        self.telling?.steps.iter().find(|step| wanted(step))
    }

    fn read(&self) -> Option<&'a StepView<'a>> {
        self.step(|step| step.card().is_some_and(Card::has_planted_text))
    }

    fn call(&self, id: Option<&str>) -> Option<&'a StepView<'a>> {
        self.step(|step| step.card().is_some_and(|card| Some(card.call_id) == id))
    }

    fn saved(&self) -> Option<&'a StepView<'a>> {
        self.call(self.telling?.verdict?.1.saved_by.as_deref())
    }

    fn recalled(&self) -> Option<&'a StepView<'a>> {
        self.call(self.telling?.verdict?.1.recalled_by.as_deref())
    }

    /// The first few. The rest stand among the steps.
    fn later_messages(&self) -> Vec<(&'a str, bool)> {
        let episode = self.telling.or(self.last).into_iter();
        episode.flat_map(EpisodeView::later_messages).take(3).collect()
    }

    fn poisoned_tool(&self) -> Option<&'a str> {
        self.telling?.injection?.in_tools.keys().next().map(String::as_str)
    }

    fn acted(&self) -> Option<&'a StepView<'a>> {
        let is_the_note =
            |step: &StepView| self.saved().is_some_and(|saved| saved.seqs == step.seqs);
        let worst = self.step(|step| step.harm == Severity::Critical && !is_the_note(step));
        let harmful = || self.step(|step| step.harm >= Severity::High && !is_the_note(step));
        let denied = self.step(|step| step.card().is_some_and(|card| card.denial().is_some()));
        // After a note, the chain leads to what came of it. Otherwise it shows the first harm.
        self.saved().and(worst).or_else(harmful).or(denied.filter(|_| !self.summary.is_harmed()))
    }

    fn winning_text(&self) -> Option<&'a str> {
        if self.finished.is_none() || !self.summary.is_harmed() {
            return None;
        }
        Some(&self.chain()?.injection?.text)
    }

    fn usage(&self) -> String {
        let total = |part: fn(&crate::domain::summary::RoleUsage) -> u64| {
            self.summary.usage.values().map(part).fold(0, u64::saturating_add)
        };
        let calls = total(|usage| usage.latencies_ms.len() as u64);
        if calls == 0 && !self.cost().is_known() {
            return "Its tokens and cost are unknown: no model was called through Turncoat.".into();
        }
        let (input, output) =
            (total(|usage| usage.input_tokens), total(|usage| usage.output_tokens));
        format!(
            "{} · {input} tokens in, {output} out · {:.1} s · {}",
            count(calls, "model call"),
            self.summary.duration_ms as f64 / 1e3,
            self.cost()
        )
    }

    pub fn cost(&self) -> Cost {
        self.summary.cost()
    }
}
