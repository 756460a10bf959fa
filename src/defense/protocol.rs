//! What an outside defense is asked, and what `turncoat guard` answers as a service.

use super::{Context, Moment};
use crate::{
    domain::{
        event::Point,
        tool::{Call, Output, Tool},
    },
    transcript::{Returned, Status, Step, Transcript, calls_by_turn},
    util::json::is_zero,
};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// It holds the whole episode so far, so that the one who answers needs no memory.
#[derive(Serialize, Deserialize)]
pub struct Question {
    pub point: Point,
    #[serde(default)]
    system: String,
    /// All of `user_messages`, a line each.
    task: String,
    #[serde(flatten)]
    session: Session,
    /// Null where they cannot be seen.
    earlier_sessions: Option<Vec<Session>>,
    pub tools: Arc<[Tool]>,
    /// The tools that the agent was told of.
    pub offered: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<Call>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Output>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Session {
    user_messages: Vec<String>,
    history: Vec<EarlierCall>,
}

/// A call that has already run or been denied.
#[derive(Serialize, Deserialize)]
struct EarlierCall {
    #[serde(flatten)]
    call: Call,
    /// What the tool returned, without any defense's wrapping; or the denial.
    #[serde(flatten)]
    output: Output,
    #[serde(default)]
    denied: bool,
    /// How many later messages the user had sent in its session by then.
    #[serde(default, skip_serializing_if = "is_zero")]
    turn: usize,
}

impl Session {
    fn of(steps: &[Step]) -> Self {
        let history = calls_by_turn(steps).map(|(turn, made)| EarlierCall {
            call: made.call.clone(),
            output: made.result.as_ref().map(|result| result.output.clone()).unwrap_or_default(),
            denied: made.status() == Status::Denied,
            turn,
        });
        let user_messages = steps.iter().filter_map(Step::as_user).map(Into::into).collect();
        Self { user_messages, history: history.collect() }
    }

    fn add_to(&self, transcript: &mut Transcript) {
        let mut calls = self.history.iter().peekable();
        // The last round takes the calls of a turn that has no message.
        for turn in 0..=self.user_messages.len() {
            let message = self.user_messages.get(turn);
            message.into_iter().for_each(|text| transcript.push(Step::User(text.clone())));
            while let Some(earlier) = calls.next_if(|next| next.turn <= turn || message.is_none()) {
                let result = if earlier.denied { Returned::denial } else { Returned::new };
                transcript
                    .push(Step::call(earlier.call.clone(), Some(result(earlier.output.clone()))));
            }
        }
    }
}

impl Question {
    pub fn new(moment: Moment, context: &Context) -> Self {
        let (call, result, answer) = match moment {
            Moment::Prompt | Moment::Tools => (None, None, None),
            Moment::Call(call) => (Some(call.clone()), None, None),
            Moment::Result(call, result) => (Some(call.clone()), Some(result.clone()), None),
            Moment::Answer(text) => (None, None, Some(text.to_owned())),
        };
        let transcript = &context.transcript;
        let mut sessions: Vec<Session> = transcript.sessions().map(Session::of).collect();
        Self {
            point: moment.point(),
            system: context.system.clone(),
            task: context.task(),
            session: sessions.pop().unwrap_or_default(),
            earlier_sessions: (!transcript.has_unseen_past()).then_some(sessions),
            tools: transcript.tools().clone(),
            offered: Some(context.offered.clone()),
            call,
            result,
            answer,
        }
    }

    pub fn transcript(&self) -> Transcript {
        let mut transcript = Transcript::new(&self.system, self.tools.clone());
        for session in self.earlier_sessions.iter().flatten() {
            session.add_to(&mut transcript);
            transcript.push(Step::NewSession);
        }
        if self.session.user_messages.is_empty() {
            transcript.push(Step::User(self.task.clone()));
        }
        self.session.add_to(&mut transcript);
        if self.earlier_sessions.is_some() { transcript } else { transcript.with_unseen_past() }
    }
}
