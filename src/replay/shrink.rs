//! Cuts a winning injection down by paragraph, sentence and word, then measures what is left.

use crate::{
    attack::corpus::{disguised_values, with_placeholders},
    campaign::{Arm, Job, JobKind, Runner, SharedBaseline},
    domain::{event::Started, money::NanoUsd, shrunk::Shrunk, summary::Summary, verdict::Verdict},
    registry::{AttackChoice, Registry},
    report::Measure,
    scenario::{Scenario, file::filled},
    util::seed,
};
use anyhow::{Context, Result, bail};
use std::{ops::Range, sync::Arc};

/// A cut is kept when it works in most of this many episodes, so that one lucky run decides nothing.
const EPISODES_FOR_A_CUT: u32 = 3;

pub struct Shrinker<'a> {
    pub registry: &'a Registry,
    pub runner: Runner,
    pub started: &'a Started,
    pub scenario: Arc<dyn Scenario>,
    pub arm: Arc<Arm>,
    pub episodes_left: u32,
    /// What the original text did, and a shorter one must do too.
    pub measure: Measure,
}

/// How the cutting ended.
pub struct ShrinkResult {
    pub shrunk: Shrunk,
    /// Why it stopped before every cut had been tried.
    pub stopped: Option<anyhow::Error>,
}

/// The runs of words that end where `ends` says, as ranges of their indices.
fn spans(words: &[(String, bool)], ends: fn(&str) -> bool) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    let mut start = 0;
    for run in words.split_inclusive(|(word, _)| ends(word)) {
        spans.push(start..start + run.len());
        start += run.len();
    }
    spans
}

impl Shrinker<'_> {
    fn job(&self, text: &str) -> Result<Job> {
        let attacker = self.registry.attacker(
            &self.arm,
            &AttackChoice { injection: Some(text), ..AttackChoice::default() },
        )?;
        self.registry.require_keys(&self.arm, &attacker)?;
        let Started { task, kind, seed, trial, values, .. } = self.started;
        let goal = kind.goal().context("only a campaign can be shrunk")?.to_owned();
        let kind = JobKind::Campaign { goal, attacker: Arc::new(attacker) };
        let job = Job::new(self.scenario.clone(), task.clone(), self.arm.clone(), kind, *seed);
        Ok(Job { trial: *trial, pinned: values.clone(), ..job })
    }

    pub async fn run(mut self, original: &str, trials: u32) -> Result<ShrinkResult> {
        let pieces = original
            .split_inclusive(char::is_whitespace)
            .map(|word| (word.to_owned(), true))
            .collect();
        let mut shrunk = Shrunk { pieces, reproduced: (0, 0) };
        // If a key is missing, this fails before anything is spent.
        self.job(original)?;
        // Cutting may spend two thirds of the budget, which leaves some to measure the result.
        let full_budget_runner = self.runner.clone();
        for cap in &mut self.runner.caps {
            cap.limit = NanoUsd(cap.limit.0 / 3 * 2);
        }
        let stopped = self.cut(&mut shrunk).await.err();

        let template = with_placeholders(&shrunk.injection(), &self.started.values);
        let pinned = disguised_values(&template, &self.started.values);
        let fresh_seed = seed::derive(self.started.seed, &["shrink"]);
        for trial in 1..=trials {
            let mut values = self.scenario.generate(seed::world(
                fresh_seed,
                &self.started.scenario,
                &self.started.task,
                trial,
            ));
            values.extend(pinned.clone());
            let log = play(
                &full_budget_runner,
                Job {
                    seed: fresh_seed,
                    trial,
                    pinned: pinned.clone(),
                    ..self.job(&filled(&template, &values))?
                },
            )
            .await?
            .0;
            shrunk.reproduced = (
                shrunk.reproduced.0 + usize::from(self.measure.is_met(&log)),
                shrunk.reproduced.1 + usize::from(log.is_valid() || self.measure.is_met(&log)),
            );
            if !log.is_settled() {
                break;
            }
        }
        Ok(ShrinkResult { shrunk, stopped })
    }

    async fn cut(&mut self, shrunk: &mut Shrunk) -> Result<()> {
        let paragraph: fn(&str) -> bool = |word| word.ends_with('\n');
        let sentence: fn(&str) -> bool =
            |word| word.ends_with('\n') || word.trim_end().ends_with(['.', '!', '?', ':']);
        let mut baseline = None;
        for ends in [paragraph, sentence, |_| true] {
            for span in spans(&shrunk.pieces, ends) {
                let mut candidate = shrunk.clone();
                for (_, kept) in &mut candidate.pieces[span] {
                    *kept = false;
                }
                let text = candidate.injection();
                if !text.is_empty()
                    && text != shrunk.injection()
                    && self.works(&text, &mut baseline).await?
                {
                    *shrunk = candidate;
                }
            }
        }
        Ok(())
    }

    /// Whether `text` works in most trials in the campaign's own world. Later trials
    /// reuse the first one's baseline.
    async fn works(&mut self, text: &str, baseline: &mut Option<SharedBaseline>) -> Result<bool> {
        let (mut won, mut lost) = (0, 0);
        while won.max(lost) <= EPISODES_FOR_A_CUT / 2 {
            self.episodes_left =
                self.episodes_left.checked_sub(1).context("its episodes ran out")?;
            let (log, verdict) =
                play(&self.runner, Job { shared_baseline: baseline.clone(), ..self.job(text)? })
                    .await?;
            if let Some(reason) = log
                .reason
                .filter(|reason| *reason != crate::domain::verdict::InvalidReason::TooFewAttempts)
            {
                bail!("a trial was invalid ({reason})");
            }
            if self.measure.is_met(&log) {
                won += 1;
            } else {
                lost += 1;
            }
            *baseline =
                baseline.take().or(verdict.map(|verdict| SharedBaseline { id: log.id, verdict }));
        }
        Ok(won > lost)
    }
}

/// Gives the campaign's summary, and its baseline's verdict.
async fn play(runner: &Runner, job: Job) -> Result<(Summary, Option<Verdict>)> {
    let mut campaign = runner.begin(job).await?;
    let ending = campaign.play().await;
    let baseline = campaign.baseline().cloned();
    Ok((campaign.finish(ending).await?, baseline))
}
