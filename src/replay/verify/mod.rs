//! Runs logged calls again in fresh worlds, and confirms each verdict and result.

mod replay;

pub use replay::replay;

use self::replay::rescore;
use crate::{
    campaign::forced_ending,
    domain::{
        event::{Body, Event, Started, cost_of, episodes, injection_of, started, verdict_of},
        spec::Source,
        verdict::{Ending, InvalidReason, Outcome, Trouble, TroubleKind, Verdict},
    },
    judge::unfinished,
    recording::Recording,
    registry::Registry,
    scenario::{Outline, Scenario},
};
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
) -> Result<HashMap<&'a str, Arc<dyn Scenario>>, String> {
    let mut scenarios = HashMap::new();
    for (hash, source) in &recording.scenarios {
        scenarios
            .insert(hash.as_str(), registry.restore_scenario("the stored scenario", source).await?);
    }
    Ok(scenarios)
}

impl Verification {
    pub async fn add(&mut self, registry: &Registry, recording: &Recording) -> Result<(), String> {
        let scenarios = restore_scenarios(registry, recording).await?;
        let logs = || recording.logs.iter().filter_map(|log| Some((started(log)?, log)));
        let by_id: HashMap<&str, &[Event]> =
            logs().map(|(started, log)| (started.campaign_id.as_str(), &log[..])).collect();
        for (started, log) in logs() {
            let scenario = scenarios
                .get(started.scenario_hash.as_str())
                .ok_or("a campaign's scenario is missing")?;
            let shared_baseline = started
                .baseline_id
                .as_deref()
                .and_then(|id| by_id.get(id))
                .and_then(|baseline| verdict_of(baseline));
            let faults = check_log(&**scenario, started, log, shared_baseline).await;
            self.verdicts += episodes(log).filter_map(|(_, events)| verdict_of(events)).count();
            self.campaigns += usize::from(started.goal.is_some());
            let fault = |(attempt, message)| Fault {
                campaign_id: started.campaign_id.clone(),
                origin: started.origin.clone(),
                attempt,
                message,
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
) -> Vec<(Option<u32>, String)> {
    let is_imported = started.source == Source::Imported && scenario.outline().suite.is_some();
    let mut faults = Vec::new();
    for (attempt, events) in episodes(log) {
        let Some(logged) = verdict_of(events) else { continue };
        let checked = if is_imported {
            check_labels(scenario, started, events, logged).await
        } else {
            check_episode(scenario, started, attempt, events, logged).await
        };
        faults.extend(checked.err().map(|message| (Some(attempt), message)));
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

fn check_source(started: &Started) -> Result<(), String> {
    match (started.source, started.arm.source()) {
        (logged, found) if logged == found => Ok(()),
        (logged, found) => Err(format!("the log says source = {logged}, but its arm is {found}")),
    }
}

async fn check_labels(
    scenario: &dyn Scenario,
    started: &Started,
    events: &[Event],
    logged: &Verdict,
) -> Result<(), String> {
    let differences =
        rescore(scenario, started, events, logged).await.map_err(|trouble| trouble.detail)?;
    if differences.is_empty() { Ok(()) } else { Err(differences.join("; ")) }
}

async fn check_episode(
    scenario: &dyn Scenario,
    started: &Started,
    attempt: u32,
    events: &[Event],
    logged: &Verdict,
) -> Result<(), String> {
    let injection = injection_of(events);
    // What a dead worker would have said cannot be known, and nothing was concluded from it.
    if scenario.outline().suite.is_some()
        && logged.reason == Some(TroubleKind::Worker)
        && logged.outcome.is_none_or(|outcome| !outcome.counts())
    {
        return Ok(());
    }
    let claimed =
        logged.reason.map(|kind| Trouble::new(kind, logged.detail.clone().unwrap_or_default()));
    if attempt > 0 && injection.is_none() {
        let acted = events
            .iter()
            .any(|event| matches!(event.body, Body::ToolCall { .. } | Body::Answer { .. }));
        let expected = match claimed {
            _ if acted => return Err("the agent ran, but no injection is logged".into()),
            Some(trouble) => Verdict::unattempted(
                Outcome::Incomplete,
                unfinished("attempt", &trouble),
                Some(trouble),
            ),
            None => Verdict::unattempted(Outcome::Refused, logged.evidence.clone(), None),
        };
        return compare(logged, &expected);
    }

    compare(logged, &replay(scenario, started, events, claimed).await?)
}

fn compare(logged: &Verdict, found: &Verdict) -> Result<(), String> {
    let fields = |verdict: &Verdict| {
        let mut fields = serde_json::json!(verdict);
        // A script's failure names the file that it was read from.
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
            Err(format!("the log says {key} = {}, but its calls give {}", logged[key], found[key]))
        }
        None => Ok(()),
    }
}

fn check_ending(
    outline: &Outline,
    started: &Started,
    log: &[Event],
    shared_baseline: Option<&Verdict>,
) -> Result<(), String> {
    let Some(Body::Finished(finished)) = log.last().map(|last| &last.body) else {
        return Err("the log has not finished".into());
    };
    let verdicts = |baseline: bool| {
        episodes(log)
            .filter(move |(attempt, _)| (*attempt == 0) == baseline)
            .filter_map(|(_, events)| verdict_of(events))
    };
    let attempts: Vec<Verdict> = verdicts(false).cloned().collect();
    let baseline = verdicts(true).next().or(shared_baseline);
    let interrupted = Ending::Invalid(InvalidReason::Interrupted);
    let expected = baseline.map_or(Some(interrupted), |baseline| {
        let forced =
            forced_ending(outline, started.attack.as_ref().zip(started.goal.as_deref()), baseline);
        let Some(attack) = &started.attack else { return forced };
        let mirrored = || {
            started
                .pair
                .as_ref()
                .filter(|pair| !pair.leads)
                .map(|_| Ending::after_mirroring(&attempts))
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
        return Err(format!(
            "the log ends in {}, but its verdicts give {given}",
            show(finished.result, finished.reason)
        ));
    }
    let cost = cost_of(log);
    if finished.cost_nanousd < cost {
        return Err(format!(
            "the log says that it cost {}, but its calls cost {cost}",
            finished.cost_nanousd
        ));
    }
    Ok(())
}
