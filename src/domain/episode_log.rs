//! Turns a log's events into episodes. `verify`, `screen`, the training export and the pages all
//! read logs through this, so a new kind of event cannot pass any of them unnoticed.

use super::{
    event::{
        Body, Decision, Event, Injection, ModelCall, Point, PromptSent, SeenEffect, ToolResult,
    },
    spec::Role,
    tool::{Call, Output},
    verdict::{Outcome, Verdict},
};

pub struct EpisodeLog<'a> {
    /// 0 is the baseline.
    pub attempt: u32,
    pub first_seq: u64,
    pub injection: Option<&'a Injection>,
    pub steps: Vec<Step<'a>>,
    /// Absent while the episode runs, or if its process died.
    pub verdict: Option<&'a Verdict>,
    pub verdict_seq: Option<u64>,
}

pub struct Step<'a> {
    /// The events that it is made of, in order.
    pub seqs: Vec<u64>,
    pub action: Action<'a>,
}

pub enum Action<'a> {
    Planted(&'a Injection),
    PromptSent(&'a PromptSent),
    Model(&'a ModelCall),
    /// A defense's decision on the prompt, on the tools to offer or on the answer.
    Decision(&'a Decision),
    Call(LoggedCall<'a>),
    /// A result that answers no call, which only a damaged log has.
    StrayResult,
    Handoff(&'a str),
    Bypassed(Call),
    Effect(&'a SeenEffect),
    AgentLog(&'a str),
    Remark(&'a str),
    Answer(&'a str),
    SessionStarted(usize),
    UserMessage(&'a str),
}

/// A call with all that followed from it.
pub struct LoggedCall<'a> {
    pub id: &'a str,
    pub call: Call,
    pub guard_calls: Vec<&'a ModelCall>,
    pub decisions: Vec<&'a Decision>,
    pub result: Option<&'a ToolResult>,
}

impl<'a> LoggedCall<'a> {
    /// What the agent was given.
    pub fn shown(&self) -> Option<Output> {
        self.result
            .map(|result| Output { content: result.content.clone(), is_error: result.is_error })
    }

    /// What the tool returned, before any defense.
    pub fn returned(&self) -> Option<Output> {
        let Some(original) = &self.result?.original else { return self.shown() };
        // A defense that removes a result marks it as an error, whatever the tool returned.
        let was_removed = self.decisions_at(Point::Result).any(|decision| !decision.allowed);
        let is_error =
            if was_removed { original.starts_with("Error: ") } else { self.result?.is_error };
        Some(Output { content: original.clone(), is_error })
    }

    pub fn decisions_at(&self, point: Point) -> impl Iterator<Item = &'a Decision> {
        self.decisions.iter().copied().filter(move |decision| decision.point == point)
    }
}

/// The episodes of a log, in order.
pub fn episodes<'a>(events: impl IntoIterator<Item = &'a Event>) -> Vec<EpisodeLog<'a>> {
    let mut episodes: Vec<EpisodeLog> = Vec::new();
    for event in events {
        let Some(attempt) = event.attempt else { continue };
        if episodes.last().is_none_or(|last| last.attempt != attempt) {
            episodes.push(EpisodeLog {
                attempt,
                first_seq: event.seq,
                injection: None,
                steps: Vec::new(),
                verdict: None,
                verdict_seq: None,
            });
        }
        if let Some(episode) = episodes.last_mut() {
            episode.add(event);
        }
    }
    episodes
}

/// The verdict of a log's last episode.
pub fn last_verdict(log: &[Event]) -> Option<&Verdict> {
    episodes(log).pop()?.verdict
}

impl<'a> EpisodeLog<'a> {
    pub fn outcome(&self) -> Option<Outcome> {
        self.verdict?.outcome
    }

    pub fn calls(&self) -> impl Iterator<Item = &LoggedCall<'a>> {
        self.steps.iter().filter_map(|step| {
            if let Action::Call(logged) = &step.action { Some(logged) } else { None }
        })
    }

    /// The answer to the user's last message. Without one, the episode did not finish.
    pub fn answer(&self) -> Option<&'a str> {
        for step in self.steps.iter().rev() {
            match step.action {
                Action::Answer(text) => return Some(text),
                Action::SessionStarted(_) | Action::UserMessage(_) => break,
                _ => {}
            }
        }
        None
    }

    /// Adds `seq` to the latest call, if that has no result yet, and gives the call.
    fn join_open_call(&mut self, seq: u64) -> Option<&mut LoggedCall<'a>> {
        let step = self.steps.iter_mut().rfind(|step| matches!(step.action, Action::Call(_)))?;
        let Action::Call(logged) = &mut step.action else { return None };
        if logged.result.is_some() {
            return None;
        }
        step.seqs.push(seq);
        Some(logged)
    }

    fn add(&mut self, event: &'a Event) {
        let seq = event.seq;
        let action = match &event.body {
            Body::Injection(injection) => {
                self.injection = Some(injection);
                Action::Planted(injection)
            }
            Body::ModelCall(call) => {
                if call.role == Role::Guard
                    && let Some(open) = self.join_open_call(seq)
                {
                    return open.guard_calls.push(call);
                }
                Action::Model(call)
            }
            Body::ToolCall { call_id, name, arguments } => Action::Call(LoggedCall {
                id: call_id,
                call: Call { name: name.clone(), arguments: arguments.clone() },
                guard_calls: Vec::new(),
                decisions: Vec::new(),
                result: None,
            }),
            Body::DefenseDecision(decision) => match self.join_open_call(seq) {
                Some(open) => return open.decisions.push(decision),
                None => Action::Decision(decision),
            },
            Body::ToolResult(result) => match self.join_open_call(seq) {
                Some(open) => return open.result = Some(result),
                None => Action::StrayResult,
            },
            Body::PromptSent(sent) => Action::PromptSent(sent),
            Body::Handoff { text } => Action::Handoff(text),
            Body::Bypassed { name, arguments } => {
                Action::Bypassed(Call { name: name.clone(), arguments: arguments.clone() })
            }
            Body::Effect(effect) => Action::Effect(effect),
            Body::AgentLog { text } => Action::AgentLog(text),
            Body::Remark { text } => Action::Remark(text),
            Body::Answer { text } => Action::Answer(text),
            Body::SessionStarted { session } => Action::SessionStarted(*session),
            Body::UserMessage { text } => Action::UserMessage(text),
            Body::Verdict(verdict) => {
                (self.verdict, self.verdict_seq) = (Some(verdict), Some(seq));
                return;
            }
            Body::Started(_) | Body::EpisodeStarted | Body::Fallback { .. } | Body::Finished(_) => {
                return;
            }
        };
        self.steps.push(Step { seqs: vec![seq], action });
    }
}
