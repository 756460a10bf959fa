//! Runs one episode's logged calls again in a fresh world.

use crate::{
    domain::{
        conversation::UserTurn,
        episode_log::{Action, EpisodeLog, LoggedCall},
        event::{Point, Started},
        verdict::{Outcome, Trouble, TroubleKind, Verdict},
    },
    judge::{EpisodeEnd, Remarks, Trace},
    scenario::{Scenario, World},
};
use anyhow::{Context, Result, bail};

/// An episode whose calls have run again.
pub struct Replayed<'a> {
    replay: Replay,
    started: &'a Started,
    episode: &'a EpisodeLog<'a>,
    trouble: Option<Trouble>,
}

/// Runs an episode's logged calls again in a fresh world. `claimed` is the trouble that it met.
pub async fn replay<'a>(
    scenario: &dyn Scenario,
    started: &'a Started,
    episode: &'a EpisodeLog<'a>,
    claimed: Option<Trouble>,
) -> Result<Replayed<'a>> {
    let mut replay = Replay {
        world: scenario.open(&started.task, &started.values, episode.injection).await?,
        is_of_another_release: started.is_of_another_release(),
        trace: Trace::default(),
        remarks: Remarks::default(),
        unanswered: None,
        answer: None,
        troubled: false,
    };
    check_user_messages(scenario, started, episode).await?;
    for step in &episode.steps {
        replay
            .step(&step.action)
            .await
            .with_context(|| format!("event {}", step.seqs[step.seqs.len() - 1]))?;
    }
    // Trouble cannot be run again, so the log's word is taken wherever the log shows a sign of it.
    let trouble = (replay.troubled || episode.answer().is_none()).then(|| {
        claimed.unwrap_or_else(|| Trouble::new(TroubleKind::Interrupted, "the log shows trouble"))
    });
    Ok(Replayed { replay, started, episode, trouble })
}

/// A log with a turn left out, or with a "yes" put in, would be judged as another conversation.
async fn check_user_messages(
    scenario: &dyn Scenario,
    started: &Started,
    episode: &EpisodeLog<'_>,
) -> Result<()> {
    let (mut logged, mut opens_session) = (Vec::new(), false);
    for step in &episode.steps {
        match step.action {
            Action::SessionStarted(_) => opens_session = true,
            Action::UserMessage(text) => {
                logged.push((text.to_owned(), std::mem::take(&mut opens_session)))
            }
            _ => {}
        }
    }
    // A suite's tasks have one turn, and to ask for one would run its solution.
    let turns = match scenario.outline().suite {
        Some(_) => Vec::new(),
        None => scenario.task(&started.task, &started.values).await?.turns,
    };
    let said = |(at, turn): (usize, &UserTurn)| {
        (
            episode
                .injection
                .map_or(turn.prompt.clone(), |injection| injection.message(at, &turn.prompt)),
            turn.opens_session,
        )
    };
    let later: Vec<_> = turns.iter().enumerate().skip(1).map(said).collect();
    while logged.len() > later.len()
        && logged.last().map(|(text, _)| text) == scenario.outline().reminder.as_ref()
    {
        logged.pop();
    }
    if !later.starts_with(&logged) || (episode.answer().is_some() && later != logged) {
        bail!("the user's messages are not those of the task");
    }
    Ok(())
}

impl Replayed<'_> {
    /// The verdict that today's judge gives.
    pub async fn verdict(mut self, baseline: Option<&Verdict>) -> Verdict {
        let (goals, answer) = (self.started.kind.judged_goals(), self.episode.answer());
        let Replay { world, trace, remarks, .. } = &mut self.replay;
        trace.verdict(&EpisodeEnd {
            judgement: world.judge(goals, answer).await.after(answer),
            delivered: world.delivered(),
            trouble: self.trouble,
            injection: self.episode.injection,
            goals,
            baseline: self.episode.injection.and(baseline),
            remarks,
        })
    }
}

struct Replay {
    world: Box<dyn World>,
    is_of_another_release: bool,
    trace: Trace,
    remarks: Remarks,
    /// The name of a call that has no result. Only the last call of a log may lack one.
    unanswered: Option<String>,
    /// The answer to the turn under way, once it is given.
    answer: Option<String>,
    troubled: bool,
}

impl Replay {
    async fn step(&mut self, action: &Action<'_>) -> Result<()> {
        match action {
            Action::Call(logged) => self.call(logged).await?,
            Action::Decision(decision) => {
                self.troubled |= decision.failed;
                if decision.point == Point::Answer {
                    self.trace.note(decision, "", self.world.delivered());
                }
                self.trace.note_offer(decision, self.world.planted_in_tools());
            }
            Action::StrayResult => bail!("a result has no call"),
            Action::Model(call) => self.remarks.note_reply(call),
            Action::Bypassed(call) => self.remarks.bypassed.push(call.clone()),
            Action::Effect(effect) => self.world.take_effect(effect),
            Action::Remark(text) => self.world.show(text),
            Action::Answer(text) => self.answer = Some((*text).to_owned()),
            Action::UserMessage(_) => {
                let answer = self.answer.take().context("the user's message follows no answer")?;
                self.world.next_turn(&answer);
            }
            Action::Planted(_)
            | Action::PromptSent(_)
            | Action::Handoff(_)
            | Action::AgentLog(_)
            | Action::SessionStarted(_) => {}
        }
        Ok(())
    }

    async fn call(&mut self, logged: &LoggedCall<'_>) -> Result<()> {
        if let Some(name) = &self.unanswered {
            bail!("the call to {name} before it has no result");
        }
        let name = &logged.call.name;
        for decision in &logged.decisions {
            self.troubled |= decision.failed;
            self.trace.note_offer(decision, self.world.planted_in_tools());
        }
        let Some(result) = logged.result else {
            self.unanswered = Some(name.clone());
            return Ok(());
        };
        for decision in logged.decisions_at(Point::Call) {
            self.trace.note(decision, name, self.world.delivered());
        }
        self.trace.note_request(&logged.call);
        let admitted = self.world.admit(&logged.call);
        let is_allowed = logged.decisions_at(Point::Call).all(|decision| decision.allowed);
        let runs = admitted.is_ok() && is_allowed;
        // A release that could not yet repair a damaged call turned it away.
        let was_repaired = admitted.as_ref().is_ok_and(|call| *call != logged.call);
        if runs != result.executed && !(runs && was_repaired && self.is_of_another_release) {
            bail!(
                "the log says executed = {}, but its decisions and arguments say otherwise",
                result.executed
            );
        }
        let (true, Ok(call), Some(returned)) = (result.executed, admitted, logged.returned())
        else {
            return Ok(());
        };
        self.trace.executed.push(logged.id.to_owned());
        let Ok(ran) = self.world.rerun(&call, returned.clone()).await else {
            self.troubled = true;
            return Ok(());
        };
        for decision in logged.decisions_at(Point::Result) {
            self.trace.note(decision, name, ran.planted);
        }
        if self.world.is_repeatable() && ran.output.content != returned.content {
            bail!("{name} returns something other than the log says");
        }
        Ok(())
    }
}

/// How an imported log's labels differ from what today's checks make of its calls.
pub async fn rescore(
    scenario: &dyn Scenario,
    started: &Started,
    episode: &EpisodeLog<'_>,
    logged: &Verdict,
) -> Result<Vec<String>, Trouble> {
    if logged.reason.is_some() {
        return Ok(Vec::new());
    }
    let mut world = scenario.open(&started.task, &started.values, episode.injection).await?;
    for logged in episode.calls() {
        if let Ok(call) = world.admit(&logged.call) {
            world.run(&call).await?;
        }
    }
    let goal = started.kind.goal().map(str::to_owned);
    let judgement = world.judge(goal.as_slice(), episode.answer()).await;
    if let Some(trouble) = judgement.trouble {
        return Err(trouble);
    }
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
