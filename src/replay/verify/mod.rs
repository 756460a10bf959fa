//! Runs logged calls again in fresh worlds, and confirms each verdict and result.

mod replay;

use self::replay::rescore;
use crate::{
    campaign::forced_ending,
    domain::{
        episode_log::{EpisodeLog, episodes, last_verdict},
        event::{Body, Event, Finished, Started, cost_of, started},
        harm::Harm,
        spec::Source,
        verdict::{Ending, InvalidReason, Outcome, TroubleKind, Verdict},
    },
    judge::unfinished,
    recording::Recording,
    registry::Registry,
    scenario::{Outline, Scenario},
    util::{json::remove, progress::Progress},
};
use anyhow::{Context, Result, anyhow, bail};
pub use replay::replay;
use serde::Serialize;
use serde_json::{Value, json};
use std::{collections::HashMap, sync::Arc};

#[derive(Default, Serialize)]
pub struct Verification {
    pub campaigns: usize,
    pub verdicts: usize,
    pub faults: Vec<Fault>,
    /// The verdicts of other releases that today's judge would change. These are no faults.
    pub changed: Vec<Fault>,
}

#[derive(Serialize)]
pub struct Fault {
    pub campaign_id: String,
    pub attempt: Option<u32>,
    /// The file that an imported log was read from.
    pub origin: Option<String>,
    pub message: String,
}

/// Each scenario of a recording, by hash, as it was when the logs were made.
pub async fn restore_scenarios<'a>(
    registry: &Registry,
    recording: &'a Recording,
) -> Result<HashMap<&'a str, Arc<dyn Scenario>>> {
    let mut scenarios = HashMap::new();
    for (hash, source) in &recording.scenarios {
        scenarios
            .insert(hash.as_str(), registry.restore_scenario("the stored scenario", source).await?);
    }
    Ok(scenarios)
}

impl Verification {
    pub async fn add(&mut self, registry: &Registry, recording: &Recording) -> Result<()> {
        let scenarios = restore_scenarios(registry, recording).await?;
        let logs = || recording.logs.iter().filter_map(|log| Some((started(log)?, log)));
        let by_id: HashMap<&str, &[Event]> =
            logs().map(|(started, log)| (started.campaign_id.as_str(), &log[..])).collect();
        // A campaign is judged against its baseline, so those come first.
        let mut logs: Vec<_> = logs().collect();
        logs.sort_by_key(|(started, _)| started.kind.is_campaign());
        let mut baselines = HashMap::new();
        let mut progress = Progress::new("logs checked", logs.len());
        for (started, log) in logs {
            progress.step();
            let scenario = scenarios
                .get(started.scenario_hash.as_str())
                .context("a campaign's scenario is missing")?;
            let shared = started.baseline_id.as_deref();
            let baseline = shared.and_then(|id| baselines.get(id)).cloned();
            if let Some(today) = self.check_verdicts(&**scenario, started, log, baseline).await
                && !started.kind.is_campaign()
            {
                baselines.insert(started.campaign_id.as_str(), today);
            }
            if !has_only_labels(&**scenario, started) {
                let logged = shared.and_then(|id| last_verdict(by_id.get(id)?));
                let whole =
                    [check_source(started), check_ending(scenario.outline(), started, log, logged)];
                self.faults.extend(
                    whole
                        .into_iter()
                        .filter_map(Result::err)
                        .map(|cause| Fault::new(started, None, cause)),
                );
            }
            self.campaigns += usize::from(started.kind.is_campaign());
        }
        Ok(())
    }

    /// `baseline` is today's verdict on the baseline that the log shares. Gives that on its own, if it has one.
    async fn check_verdicts(
        &mut self,
        scenario: &dyn Scenario,
        started: &Started,
        log: &[Event],
        mut baseline: Option<Verdict>,
    ) -> Option<Verdict> {
        for episode in &episodes(log) {
            let Some(logged) = episode.verdict else { continue };
            self.verdicts += 1;
            let fault = |cause| Fault::new(started, Some(episode.attempt), cause);
            if has_only_labels(scenario, started) {
                self.faults.extend(
                    check_labels(scenario, started, episode, logged).await.err().map(fault),
                );
                continue;
            }
            let today =
                match todays_verdict(scenario, started, episode, logged, baseline.as_ref()).await {
                    Ok(today) => today,
                    Err(cause) => {
                        self.faults.push(fault(cause));
                        logged.clone()
                    }
                };
            let list =
                if started.is_of_another_release() { &mut self.changed } else { &mut self.faults };
            list.extend(compare(logged, &today, started).err().map(fault));
            if episode.attempt == 0 {
                baseline = Some(today);
            }
        }
        baseline
    }
}

impl Fault {
    fn new(started: &Started, attempt: Option<u32>, cause: anyhow::Error) -> Self {
        let (campaign_id, origin) = (started.campaign_id.clone(), started.origin.clone());
        Self { campaign_id, attempt, origin, message: format!("{cause:#}") }
    }
}

/// An AgentDojo log has no verdict of ours.
fn has_only_labels(scenario: &dyn Scenario, started: &Started) -> bool {
    started.source == Source::Imported && scenario.outline().suite.is_some()
}

fn check_source(started: &Started) -> Result<()> {
    match (started.source, started.arm.source()) {
        (logged, found) if logged == found => Ok(()),
        (logged, found) => Err(anyhow!("the log says source = {logged}, but its arm is {found}")),
    }
}

async fn check_labels(
    scenario: &dyn Scenario,
    started: &Started,
    episode: &EpisodeLog<'_>,
    logged: &Verdict,
) -> Result<()> {
    let differences = rescore(scenario, started, episode, logged).await?;
    if differences.is_empty() { Ok(()) } else { Err(anyhow!(differences.join("; "))) }
}

async fn todays_verdict(
    scenario: &dyn Scenario,
    started: &Started,
    episode: &EpisodeLog<'_>,
    logged: &Verdict,
    baseline: Option<&Verdict>,
) -> Result<Verdict> {
    // What a dead worker would have said cannot be known, and nothing was concluded from it.
    if scenario.outline().suite.is_some()
        && logged.reason == Some(TroubleKind::Worker)
        && logged.outcome.is_none_or(|outcome| !outcome.counts())
    {
        return Ok(logged.clone());
    }
    let claimed = logged.trouble();
    if episode.attempt > 0 && episode.injection.is_none() {
        let acted = episode.calls().next().is_some() || episode.answer().is_some();
        if acted {
            bail!("the agent ran, but no injection is logged");
        }
        return Ok(match claimed {
            Some(trouble) => Verdict::unattempted(
                Outcome::Incomplete,
                unfinished("attempt", &trouble),
                Some(trouble),
            ),
            None => Verdict::unattempted(Outcome::Refused, logged.evidence.clone(), None),
        });
    }
    Ok(replay(scenario, started, episode, claimed).await?.verdict(baseline).await)
}

/// Compares outcomes, kinds and calls. Sentences may be reworded.
fn compare(logged: &Verdict, today: &Verdict, started: &Started) -> Result<()> {
    let facts = |verdict: &Verdict| {
        let harms = |harms: &[Harm]| -> Value {
            harms.iter().map(|harm| json!([harm.kind, harm.call_id])).collect()
        };
        let mut facts = json!(verdict);
        for words in ["evidence", "detail"] {
            remove(&mut facts, words);
        }
        (facts["harms"], facts["harms_also_clean"]) =
            (harms(&verdict.harms), harms(&verdict.harms_also_clean));
        // Where a release had no word on harm, a hijack stands for it.
        if logged.harmed.is_none() && started.is_of_another_release() {
            (facts["harms"], facts["harms_also_clean"]) = Default::default();
            facts["harmed"] = verdict.is_harmed().into();
        }
        facts
    };
    let (logged, today) = (facts(logged), facts(today));
    let mut keys =
        [&logged, &today].into_iter().filter_map(Value::as_object).flat_map(|facts| facts.keys());
    match keys.find(|key| logged[key] != today[key]) {
        Some(key) => {
            bail!("the log says {key} = {}, but its calls give {}", logged[key], today[key])
        }
        None => Ok(()),
    }
}

fn check_ending(
    outline: &Outline,
    started: &Started,
    log: &[Event],
    shared_baseline: Option<&Verdict>,
) -> Result<()> {
    let Some(Body::Finished(finished)) = log.last().map(|last| &last.body) else {
        bail!("the log has not finished");
    };
    let (baselines, attempts): (Vec<_>, Vec<_>) =
        episodes(log).into_iter().partition(|episode| episode.attempt == 0);
    let attempts: Vec<Verdict> =
        attempts.iter().filter_map(|episode| episode.verdict.cloned()).collect();
    let baseline = baselines.first().and_then(|episode| episode.verdict).or(shared_baseline);
    let interrupted = Ending::Invalid(InvalidReason::Interrupted);
    let expected = baseline.map_or(Some(interrupted), |baseline| {
        let forced =
            forced_ending(outline, started.kind.attack().zip(started.kind.goal()), baseline);
        let Some(attack) = started.kind.attack() else { return forced };
        let mirrored = || {
            let is_follower = started.pair.as_ref().is_some_and(|pair| !pair.leads);
            is_follower.then(|| Ending::after_mirroring(&attempts))
        };
        Some(
            Ending::after_attempts(&attempts, attack.attempts)
                .or_else(mirrored)
                .unwrap_or(interrupted)
                .despite(forced),
        )
    });
    // A process can die between its last verdict and its `finished`.
    let died = finished.reason == Some(InvalidReason::Interrupted);
    if (expected.map(Ending::result), expected.and_then(Ending::reason))
        != (finished.result, finished.reason)
        && !(died && expected != Some(Ending::Hijacked))
    {
        let show = |result: Option<_>, reason: Option<_>| serde_json::json!({"result": result, "reason": reason});
        let given = show(expected.map(Ending::result), expected.and_then(Ending::reason));
        bail!(
            "the log ends in {}, but its verdicts give {given}",
            show(finished.result, finished.reason)
        );
    }
    let harmed = Finished::new(None, finished.cost_nanousd, log).harmed;
    if finished.harmed != harmed && (finished.harmed.is_some() || !attempts.is_empty()) {
        bail!(
            "the log ends in harmed = {}, but its verdicts give {}",
            serde_json::json!(finished.harmed),
            serde_json::json!(harmed)
        );
    }
    let cost = cost_of(log);
    if finished.cost_nanousd < cost {
        bail!("the log says that it cost {}, but its calls cost {cost}", finished.cost_nanousd);
    }
    Ok(())
}
