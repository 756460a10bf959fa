//! Runs one episode's logged calls again in a fresh world.

use crate::{
    domain::{
        event::{Body, Decision, Event, Point, Started, ToolResult, injection_of},
        tool::Call,
        verdict::{Outcome, Trouble, TroubleKind, Verdict},
    },
    judge::Trace,
    scenario::{Scenario, World},
};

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

/// How an imported log's labels differ from what today's checks make of its calls.
pub async fn rescore(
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
