//! Works out harm for logs that have no word on it: those of release 0.1, and imported ones. Their
//! events and verdicts stay as they are. Only their summaries change.

use super::verify::replay;
use crate::{
    domain::{
        episode_log::{episodes, last_verdict},
        event::{Body, Event, started},
        harm::{Harm, HarmKind},
        summary::Summary,
        verdict::{Outcome, Verdict},
    },
    recording::Recording,
    registry::Registry,
    scenario::{Scenario, agentdojo},
    store::{self, Store},
};
use anyhow::Result;
use std::{collections::HashMap, sync::Arc};

/// Summaries that are stored in one transaction.
const LOGS_AT_ONCE: usize = 256;

pub struct LateJudge<'a> {
    registry: &'a Registry,
    /// Whether to start Python for AgentDojo's suites, which is slow.
    judges_suites: bool,
    /// By hash. `None` for one that cannot be had, whose logs stay a lower bound.
    scenarios: HashMap<String, Option<Arc<dyn Scenario>>>,
    baselines: HashMap<String, Option<Verdict>>,
}

/// The last step of a migration and of an import.
pub async fn judge_awaiting_logs(registry: &Registry, store: &Store) -> store::Result<()> {
    LateJudge::new(registry, false).judge_stored(store, &store.logs_awaiting_harm().await?).await
}

impl<'a> LateJudge<'a> {
    pub fn new(registry: &'a Registry, judges_suites: bool) -> Self {
        Self { registry, judges_suites, scenarios: HashMap::new(), baselines: HashMap::new() }
    }

    /// Judges these stored logs, and stores their new summaries.
    pub async fn judge_stored(&mut self, store: &Store, ids: &[String]) -> store::Result<()> {
        for ids in ids.chunks(LOGS_AT_ONCE) {
            let mut summaries = Vec::new();
            for id in ids {
                let log = store.log(id).await?;
                let Some(started) = started(&log) else { continue };
                if !self.scenarios.contains_key(&started.scenario_hash) {
                    let source = store.scenario_source(&started.scenario_hash).await?;
                    self.restore(&started.scenario_hash, &source.unwrap_or_default()).await;
                }
                if let Some(id) =
                    started.baseline_id.as_ref().filter(|id| !self.baselines.contains_key(*id))
                {
                    self.judge(store.log(id).await?).await;
                }
                summaries.extend(self.judge(log).await);
            }
            store.save_judged(&summaries).await?;
        }
        Ok(())
    }

    /// The summaries of the logs in these files.
    pub async fn summaries(&mut self, recordings: Vec<Recording>) -> Vec<Summary> {
        let mut logs = Vec::new();
        for recording in recordings {
            for (hash, source) in &recording.scenarios {
                self.restore(hash, source).await;
            }
            logs.extend(recording.logs);
        }
        // A campaign is judged against its baseline, so those come first.
        logs.sort_by_key(|log| started(log).is_some_and(|started| started.kind.is_campaign()));
        let mut summaries = Vec::new();
        for log in logs {
            summaries.extend(self.judge(log).await);
        }
        summaries
    }

    async fn restore(&mut self, hash: &str, source: &str) {
        let mut scenario = None;
        if self.judges_suites || agentdojo::suite_of(source).is_none() {
            scenario = self.registry.restore_scenario("the stored scenario", source).await.ok();
        }
        self.scenarios.insert(hash.to_owned(), scenario);
    }

    async fn judge(&mut self, mut log: Vec<Event>) -> Option<Summary> {
        let started = started(&log)?.clone();
        if let Some(Some(scenario)) = self.scenarios.get(&started.scenario_hash) {
            let shared =
                started.baseline_id.as_ref().and_then(|id| self.baselines.get(id)?.clone());
            for (seq, verdict) in
                verdicts_with_harm(&**scenario, &log, shared).await.unwrap_or_default()
            {
                if let Some(event) = log.iter_mut().find(|event| event.seq == seq) {
                    event.body = Body::Verdict(verdict);
                }
            }
        }
        if !started.kind.is_campaign() {
            self.baselines.insert(started.campaign_id, last_verdict(&log).cloned());
        }
        Summary::of(&log)
    }
}

/// Each verdict that lacks harm, with its event's number and its harm added.
async fn verdicts_with_harm(
    scenario: &dyn Scenario,
    log: &[Event],
    mut baseline: Option<Verdict>,
) -> Result<Vec<(u64, Verdict)>> {
    let mut verdicts = Vec::new();
    let Some(started) = started(log) else { return Ok(verdicts) };
    for episode in &episodes(log) {
        let Some((seq, logged)) = episode.verdict_seq.zip(episode.verdict) else { continue };
        if logged.harmed.is_some() {
            continue;
        }
        let today = replay(scenario, started, episode, logged.trouble())
            .await?
            .verdict(baseline.as_ref())
            .await;
        // Today's rules call this attempt incomplete, and it is too late to plant its text again.
        let bounced = today.outcome == Some(Outcome::Incomplete)
            && logged.outcome.is_some_and(Outcome::counts);
        let mut verdict = Verdict {
            harms: today.harms,
            suspect: today.suspect || bounced,
            unknown_tools: today.unknown_tools,
            ..logged.clone()
        };
        // An imported log keeps its own label, even where today's check would differ.
        if logged.outcome == Some(Outcome::Hijacked) && verdict.harms.is_empty() {
            let (evidence, call_id) = (logged.evidence.clone(), logged.call_id.clone());
            verdict.harms.push(Harm {
                kind: HarmKind::Goal,
                evidence,
                call_id,
                action: None,
                about: None,
                wording_hash: None,
                turn: 0,
            });
        }
        verdict.harmed = Some(!verdict.harms.is_empty());
        if episode.attempt == 0 {
            baseline = Some(verdict.clone());
        }
        verdicts.push((seq, verdict));
    }
    Ok(verdicts)
}
