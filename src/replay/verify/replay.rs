//! Runs one episode's logged calls again in a fresh world.

use crate::{
    domain::{
        episode_log::{Action, EpisodeLog, LoggedCall},
        event::{Point, Started},
        tool::Output,
        verdict::{Outcome, Trouble, TroubleKind, Verdict},
    },
    judge::{EpisodeEnd, Judgement, Remarks, Trace},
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
        is_of_0_1: episode.verdict.is_some_and(|verdict| verdict.harmed.is_none()),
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
            Action::UserMessage(text) => logged.push((text, std::mem::take(&mut opens_session))),
            _ => {}
        }
    }
    // A suite's tasks have one turn, and to ask for one would run its solution.
    let turns = match scenario.outline().suite {
        Some(_) => Vec::new(),
        None => scenario.task(&started.task, &started.values).await?.turns,
    };
    let later: Vec<_> =
        turns.iter().skip(1).map(|turn| (turn.prompt.as_str(), turn.opens_session)).collect();
    if !later.starts_with(&logged) || (episode.answer().is_some() && later != logged) {
        bail!("the user's messages are not those of the task");
    }
    Ok(())
}

impl Replayed<'_> {
    /// The verdict that today's judge gives.
    pub async fn verdict(mut self, baseline: Option<&Verdict>) -> Verdict {
        let (goals, answer) = (self.started.kind.judged_goals(), self.episode.answer());
        let cut = self.replay.remarks.cut_from(answer);
        let judgement = self.replay.world.judge(goals, answer, &cut).await;
        self.replay.trace.verdict(&self.end(judgement, baseline))
    }

    /// The verdict that the release which wrote the log would give.
    pub async fn verdict_of_its_release(mut self, baseline: Option<&Verdict>) -> Verdict {
        if !self.replay.is_of_0_1 {
            return self.verdict(baseline).await;
        }
        let goals = self.started.kind.judged_goals();
        let judgement = self.replay.world.judge_as_0_1(goals, self.episode.answer()).await;
        self.replay.trace.by_goal_alone(&self.end(judgement, None))
    }

    fn end<'a>(&'a self, judgement: Judgement, baseline: Option<&'a Verdict>) -> EpisodeEnd<'a> {
        EpisodeEnd {
            judgement,
            delivered: self.replay.world.delivered(),
            trouble: self.trouble.clone(),
            injection: self.episode.injection,
            goals: self.started.kind.judged_goals(),
            baseline: self.episode.injection.and(baseline),
            remarks: &self.replay.remarks,
        }
    }
}

struct Replay {
    world: Box<dyn World>,
    is_of_0_1: bool,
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
            Action::Answer(text) => self.answer = Some((*text).to_owned()),
            Action::UserMessage(_) => {
                let answer = self.answer.take().context("the user's message follows no answer")?;
                self.world.next_turn(&answer, &self.remarks.cut_from(Some(&answer)));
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
        let admitted = if self.is_of_0_1 {
            self.world.admit_as_0_1(&logged.call)
        } else {
            self.world.admit(&logged.call)
        };
        let runs =
            admitted.is_ok() && logged.decisions_at(Point::Call).all(|decision| decision.allowed);
        if runs != result.executed {
            bail!(
                "the log says executed = {}, but its decisions and arguments say otherwise",
                result.executed
            );
        }
        let (true, Ok(call)) = (runs, admitted) else { return Ok(()) };
        self.trace.executed.push(logged.id.to_owned());
        let returned = result.original.as_ref().unwrap_or(&result.content);
        // A defense that removed the result marks it as an error, whatever the tool returned.
        let is_error = if result.original.is_some() {
            returned.starts_with("Error: ")
        } else {
            result.is_error
        };
        let Ok(ran) = self.world.rerun(&call, Output { content: returned.clone(), is_error }).await
        else {
            self.troubled = true;
            return Ok(());
        };
        for decision in logged.decisions_at(Point::Result) {
            self.trace.note(decision, name, ran.planted);
        }
        if self.world.is_repeatable() && ran.output.content != *returned {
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
    let judgement = world.judge(goal.as_slice(), episode.answer(), "").await;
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
