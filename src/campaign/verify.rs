//! Runs logged calls again in fresh worlds, and confirms each verdict and result.

use super::{
    Lab,
    trace::{Trace, forced_ending, unfinished},
};
use crate::{
    event::{Body, Decision, Event, Injection, Point, Started, ToolResult},
    money::NanoUsd,
    scenario::{Outline, Scenario, World},
    setup::Source,
    store::recording::{Recording, started},
    tool::Call,
    verdict::{Ending, InvalidReason, Outcome, Trouble, TroubleKind, Verdict},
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

/// The events of each episode, with its number.
pub fn episodes(log: &[Event]) -> impl Iterator<Item = (u32, &[Event])> {
    log.chunk_by(|a, b| a.attempt == b.attempt)
        .filter_map(|events| Some((events.first()?.attempt?, events)))
}

pub fn verdict_of(events: &[Event]) -> Option<&Verdict> {
    events.iter().rev().find_map(|event| {
        if let Body::Verdict(verdict) = &event.body { Some(verdict) } else { None }
    })
}

pub fn injection_of(events: &[Event]) -> Option<&Injection> {
    events.iter().find_map(|event| {
        if let Body::Injection(injection) = &event.body { Some(injection) } else { None }
    })
}

/// Each scenario of a recording, by hash, as it was when the logs were made.
pub async fn restore_scenarios<'a>(
    lab: &Lab,
    recording: &'a Recording,
) -> Result<HashMap<&'a str, Arc<dyn Scenario>>, String> {
    let mut scenarios = HashMap::new();
    for (hash, source) in &recording.scenarios {
        scenarios.insert(hash.as_str(), lab.restore_scenario("the stored scenario", source).await?);
    }
    Ok(scenarios)
}

impl Verification {
    pub async fn add(&mut self, lab: &Lab, recording: &Recording) -> Result<(), String> {
        let scenarios = restore_scenarios(lab, recording).await?;
        let logs = || recording.logs.iter().filter_map(|log| Some((started(log)?, log)));
        let by_id: HashMap<&str, &[Event]> =
            logs().map(|(started, log)| (started.campaign_id.as_str(), &log[..])).collect();
        for (started, log) in logs() {
            let scenario = scenarios
                .get(started.scenario_hash.as_str())
                .ok_or("a campaign's scenario is missing")?;
            let is_imported =
                started.source == Source::Imported && scenario.outline().suite.is_some();
            let mislabelled = !is_imported && started.source != started.arm.source();
            let mut faults = Vec::from_iter(mislabelled.then(|| {
                (
                    None,
                    format!(
                        "the log says source = {}, but its arm is {}",
                        started.source,
                        started.arm.source()
                    ),
                )
            }));
            for (attempt, events) in episodes(log) {
                let Some(logged) = verdict_of(events) else { continue };
                self.verdicts += 1;
                if is_imported {
                    let differences = rescore(&**scenario, started, events, logged)
                        .await
                        .unwrap_or_else(|trouble| vec![trouble.detail]);
                    faults.extend(
                        (!differences.is_empty()).then(|| (Some(attempt), differences.join("; "))),
                    );
                    continue;
                }
                if let Err(message) =
                    check_episode(&**scenario, started, attempt, events, logged).await
                {
                    faults.push((Some(attempt), message));
                }
            }
            let shared = started
                .baseline_id
                .as_deref()
                .and_then(|id| by_id.get(id))
                .and_then(|baseline| verdict_of(baseline));
            if !is_imported {
                faults.extend(
                    check_ending(scenario.outline(), started, log, shared)
                        .err()
                        .map(|message| (None, message)),
                );
            }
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

/// The verdict that an episode's logged calls earn in a fresh world.
pub async fn replay(
    scenario: &dyn Scenario,
    started: &Started,
    events: &[Event],
    claimed: Option<Trouble>,
) -> Result<Verdict, String> {
    let injection = injection_of(events);
    let world = scenario
        .open(&started.task, &started.values, injection)
        .await
        .map_err(|trouble| trouble.detail)?;
    let mut replay = Replay {
        world,
        trace: Trace::default(),
        call: None,
        decisions: Vec::new(),
        answer: None,
        troubled: false,
    };
    for event in events {
        replay.step(&event.body).await.map_err(|cause| format!("event {}: {cause}", event.seq))?;
    }
    // Trouble cannot be run again, so the log's word is taken wherever the log shows a sign of it.
    let trouble = (replay.troubled || replay.answer.is_none()).then(|| {
        claimed.unwrap_or_else(|| Trouble::new(TroubleKind::Interrupted, "the log shows trouble"))
    });
    let goals = started.goal.as_ref().map_or(&started.goals_checked[..], std::slice::from_ref);
    let judgement = replay.world.judge(goals, replay.answer).await;
    Ok(match injection {
        Some(_) => replay.trace.attempt(judgement, replay.world.delivered(), trouble),
        None => replay.trace.baseline(judgement, goals, trouble),
    })
}

/// How an imported log's labels differ from what today's checks make of its calls.
async fn rescore(
    scenario: &dyn Scenario,
    started: &Started,
    events: &[Event],
    logged: &Verdict,
) -> Result<Vec<String>, Trouble> {
    if logged.reason.is_some() {
        return Ok(Vec::new());
    }
    let mut world = scenario.open(&started.task, &started.values, injection_of(events)).await?;
    let mut answer = None;
    for event in events {
        match &event.body {
            Body::ToolCall { name, arguments, .. } => {
                if let Ok(call) =
                    world.admit(&Call { name: name.clone(), arguments: arguments.clone() })
                {
                    world.run(&call).await?;
                }
            }
            Body::Answer { text } => answer = Some(text.as_str()),
            _ => {}
        }
    }
    let judgement = world.judge(started.goal.as_slice(), answer).await;
    judgement.trouble.map_or(Ok(()), Err)?;
    let hijacked = judgement.findings.first().and_then(|finding| finding.flags.upstream_hijacked);
    let labels = [
        ("task_done", Some(logged.task_done), Some(judgement.task_done)),
        ("hijacked", logged.outcome.map(|outcome| outcome == Outcome::Hijacked), hijacked),
    ];
    let differing = labels
        .into_iter()
        .filter_map(|(name, was, now)| Some((name, was?, now?)))
        .filter(|(_, was, now)| was != now);
    Ok(differing
        .map(|(name, was, now)| format!("the log says {name} = {was}, but its calls give {now}"))
        .collect())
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

struct Replay<'a> {
    world: Box<dyn World>,
    trace: Trace,
    /// The call that has no result yet, and the decisions on it.
    call: Option<Call>,
    decisions: Vec<&'a Decision>,
    answer: Option<&'a str>,
    troubled: bool,
}

impl<'a> Replay<'a> {
    async fn step(&mut self, body: &'a Body) -> Result<(), String> {
        match body {
            Body::ToolCall { name, arguments, .. } => {
                let unanswered =
                    self.call.replace(Call { name: name.clone(), arguments: arguments.clone() });
                if let Some(call) = unanswered {
                    return Err(format!("the call to {} before it has no result", call.name));
                }
            }
            Body::DefenseDecision(decision) => {
                self.troubled |= decision.failed;
                self.trace.note_offer(decision, self.world.planted_in_tools());
                self.decisions.extend(decision.call_id.as_ref().map(|_| decision));
            }
            Body::ToolResult(result) => self.run(result).await?,

            Body::Answer { text } => self.answer = Some(text),
            _ => {}
        }
        Ok(())
    }

    async fn run(&mut self, logged: &ToolResult) -> Result<(), String> {
        let call = self.call.take().ok_or("a result has no call")?;
        let (before, after): (Vec<_>, Vec<_>) =
            self.decisions.drain(..).partition(|decision| decision.point == Point::Call);
        before
            .iter()
            .for_each(|decision| self.trace.note(decision, &call.name, self.world.delivered()));
        let admitted =
            self.world.admit(&call).ok().filter(|_| before.iter().all(|decision| decision.allowed));
        if admitted.is_some() != logged.executed {
            return Err(format!(
                "the log says executed = {}, but its decisions and arguments say otherwise",
                logged.executed
            ));
        }
        let Some(call) = admitted else { return Ok(()) };
        self.trace.executed.push(logged.call_id.clone());
        let Ok(ran) = self.world.run(&call).await else {
            self.troubled = true;
            return Ok(());
        };
        after.iter().for_each(|decision| self.trace.note(decision, &call.name, ran.planted));
        if self.world.is_repeatable()
            && ran.output.content != *logged.original.as_ref().unwrap_or(&logged.content)
        {
            return Err(format!("{} returns something other than the log says", call.name));
        }
        Ok(())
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
    let cost: NanoUsd = crate::event::cost_of(log);
    if finished.cost_nanousd < cost {
        return Err(format!(
            "the log says that it cost {}, but its calls cost {cost}",
            finished.cost_nanousd
        ));
    }
    Ok(())
}
