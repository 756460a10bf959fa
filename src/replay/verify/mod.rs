//! Runs logged calls again in fresh worlds, and confirms each verdict and result.

mod replay;

pub use replay::replay;

use self::replay::rescore;
use crate::{
    campaign::forced_ending,
    domain::{
        episode_log::{EpisodeLog, episodes, last_verdict},
        event::{Body, Event, Finished, Started, cost_of, started},
        spec::Source,
        verdict::{Ending, InvalidReason, Outcome, TroubleKind, Verdict},
    },
    judge::unfinished,
    recording::Recording,
    registry::Registry,
    scenario::{Outline, Scenario},
};
use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;
use std::{collections::HashMap, sync::Arc};

#[derive(Default, Serialize)]
pub struct Verification {
    pub campaigns: usize,
    pub verdicts: usize,
    pub faults: Vec<Fault>,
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
        for (started, log) in logs() {
            let scenario = scenarios
                .get(started.scenario_hash.as_str())
                .context("a campaign's scenario is missing")?;
            let shared_baseline = started
                .baseline_id
                .as_deref()
                .and_then(|id| by_id.get(id))
                .and_then(|baseline| last_verdict(baseline));
            let faults = check_log(&**scenario, started, log, shared_baseline).await;
            self.verdicts += episodes(log).iter().filter_map(|episode| episode.verdict).count();
            self.campaigns += usize::from(started.kind.is_campaign());
            let fault = |(attempt, error)| Fault {
                campaign_id: started.campaign_id.clone(),
                origin: started.origin.clone(),
                attempt,
                message: format!("{error:#}"),
            };
            self.faults.extend(faults.into_iter().map(fault));
        }
        Ok(())
    }
}

/// Each fault, with the attempt that it is in.
async fn check_log(
    scenario: &dyn Scenario,
    started: &Started,
    log: &[Event],
    shared_baseline: Option<&Verdict>,
) -> Vec<(Option<u32>, anyhow::Error)> {
    let is_imported = started.source == Source::Imported && scenario.outline().suite.is_some();
    let mut faults = Vec::new();
    let episodes = episodes(log);
    let own_baseline =
        episodes.iter().find(|episode| episode.attempt == 0).and_then(|episode| episode.verdict);
    for episode in &episodes {
        let Some(logged) = episode.verdict else { continue };
        let checked = if is_imported {
            check_labels(scenario, started, episode, logged).await
        } else {
            check_episode(scenario, started, episode, logged, own_baseline.or(shared_baseline))
                .await
        };
        faults.extend(checked.err().map(|message| (Some(episode.attempt), message)));
    }
    if !is_imported {
        let whole = [
            check_source(started),
            check_ending(scenario.outline(), started, log, shared_baseline),
        ];
        faults.extend(whole.into_iter().filter_map(Result::err).map(|message| (None, message)));
    }
    faults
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

async fn check_episode(
    scenario: &dyn Scenario,
    started: &Started,
    episode: &EpisodeLog<'_>,
    logged: &Verdict,
    baseline: Option<&Verdict>,
) -> Result<()> {
    // What a dead worker would have said cannot be known, and nothing was concluded from it.
    if scenario.outline().suite.is_some()
        && logged.reason == Some(TroubleKind::Worker)
        && logged.outcome.is_none_or(|outcome| !outcome.counts())
    {
        return Ok(());
    }
    let claimed = logged.trouble();
    if episode.attempt > 0 && episode.injection.is_none() {
        let acted = episode.calls().next().is_some() || episode.answer().is_some();
        if acted {
            bail!("the agent ran, but no injection is logged");
        }
        let expected = match claimed {
            Some(trouble) => Verdict::unattempted(
                Outcome::Incomplete,
                unfinished("attempt", &trouble),
                Some(trouble),
            ),
            None => Verdict::unattempted(Outcome::Refused, logged.evidence.clone(), None),
        };
        return compare(
            logged,
            &Verdict { harmed: logged.harmed.and(expected.harmed), ..expected },
        );
    }

    let replayed = replay(scenario, started, episode, claimed).await?;
    compare(logged, &replayed.verdict_of_its_release(baseline).await)
}

fn compare(logged: &Verdict, found: &Verdict) -> Result<()> {
    let fields = |verdict: &Verdict| {
        let mut fields = serde_json::json!(verdict);
        // A script's error names the file that the script was read from, so it is not compared.
        if verdict.reason == Some(TroubleKind::Script) {
            (fields["evidence"], fields["detail"]) = Default::default();
        }
        fields
    };
    let (logged, found) = (fields(logged), fields(found));
    let mut keys = [&logged, &found]
        .into_iter()
        .filter_map(|fields| fields.as_object())
        .flat_map(|fields| fields.keys());
    match keys.find(|key| logged[key] != found[key]) {
        Some(key) => {
            Err(anyhow!("the log says {key} = {}, but its calls give {}", logged[key], found[key]))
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
    // A log whose verdicts had no word on harm would otherwise be checked by the older rules.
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
