//! What one outside agent does through its endpoints, kept apart from its own account of it.

use super::{as_sent, refuse};
use crate::{
    agent::{Assignment, Tools, TurnBrief, User},
    domain::{
        event::{Body, PromptSent},
        tool::{Call, Output, Tool, is_prefixed_name},
        verdict::{Trouble, TroubleKind},
    },
    model::{Request, ScriptCue, Turn, wire::Translator},
    util::text::{clip, one_line},
};
use async_trait::async_trait;
use axum::{http::StatusCode, response::Response};
use parking_lot::{Mutex, MutexGuard};
use std::{fmt::Display, sync::Arc};
use tokio_util::task::TaskTracker;

/// Frameworks plan and reflect, so they get several model calls for each turn of our own loop.
const CALLS_FOR_A_TURN: usize = 4;

pub struct Session {
    pub assignment: Assignment,
    /// The turn under way, where `assignment` has the first.
    turn: Mutex<TurnBrief>,
    pub translator: Mutex<Translator>,
    /// Calls run here, so that one whose caller hangs up is still logged and charged.
    tasks: TaskTracker,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// The calls in requests that the MCP library turned down by itself.
    refused: Vec<Call>,
    /// In the turn under way.
    model_calls: usize,
    prompts: as_sent::PromptWatch,
    /// The calls that the model asked for.
    asked: Vec<Call>,
    /// The calls that reached the toolbox, each with whether it ran or a defense ruled on it.
    received: Vec<(Call, bool)>,
    /// The calls that the agent says its own code denied.
    denied: Vec<Call>,
    /// Trouble is kept here because an agent may swallow an error and answer as if all were well.
    trouble: Option<Trouble>,
}

impl Session {
    pub fn new(mut assignment: Assignment) -> Self {
        assignment.model.stop.cancel = assignment.model.stop.cancel.child_token();
        Self {
            turn: Mutex::new(assignment.turn.clone()),
            assignment,
            translator: Mutex::default(),
            tasks: TaskTracker::new(),
            seen: Mutex::default(),
        }
    }

    pub fn tools(&self) -> Arc<[Tool]> {
        self.turn.lock().tools.clone()
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock()
    }

    fn record_trouble(&self, trouble: &Trouble) {
        let mut seen = self.seen();
        if !self.tasks.is_closed()
            && (seen.trouble.is_none() || trouble.kind.ends_campaign().is_some())
        {
            seen.trouble = Some(trouble.clone());
        }
    }

    /// A request that cannot be read may have been the harmful one, so it is trouble too.
    pub fn reject(&self, cause: impl Display) -> Response {
        self.record_trouble(&Trouble::new(
            TroubleKind::Agent,
            format!("the agent sent a request that cannot be read: {cause:#}"),
        ));
        refuse(StatusCode::BAD_REQUEST, cause)
    }

    pub fn note_refused(&self, call: Call) {
        self.seen().refused.push(call);
    }

    async fn detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Trouble>> + Send + 'static,
    ) -> Result<T, Trouble> {
        let ended = || Trouble::new(TroubleKind::Agent, "the episode has ended");
        if self.tasks.is_closed() {
            return Err(ended());
        }
        self.tasks.spawn(work).await.unwrap_or_else(|_| Err(ended()))
    }

    fn log_prompt(&self, departure: Option<PromptSent>) {
        if let Some(sent) = departure {
            self.assignment.model.sink.emit(Body::PromptSent(sent));
        }
    }

    /// Gives the request back with its reply.
    pub async fn chat(self: &Arc<Self>, request: Request) -> Result<(Request, Turn), Trouble> {
        let session = self.clone();
        let script = self.turn.lock().playbook.clone().map_or(ScriptCue::None, ScriptCue::Play);
        let request = Request { script, ..request };
        self.detached(async move {
            let limit = CALLS_FOR_A_TURN * session.assignment.max_turns;
            if session.seen().model_calls < limit {
                let (prompt, tools) = (&session.assignment.system, session.tools());
                let departure = session.seen().prompts.see(prompt, &tools, &request);
                session.log_prompt(departure);
            }
            session.seen().model_calls += 1;
            let turn = if session.seen().model_calls > limit {
                Err(Trouble::new(
                    TroubleKind::TurnLimit,
                    format!("the agent made more than {limit} model calls"),
                ))
            } else {
                session.assignment.model.chat(&request).await
            };
            let turn = turn.inspect_err(|trouble| session.record_trouble(trouble))?;
            session.seen().asked.extend(turn.calls.iter().map(|made| made.call.clone()));
            session.assignment.toolbox.remark(turn.remark()).await;
            Ok((request, turn))
        })
        .await
    }

    /// Ends the calls in flight, and gives the answer unless something says that it cannot be trusted.
    pub async fn close(
        &self,
        answered: Result<String, Trouble>,
        filters_calls: bool,
    ) -> Result<String, Trouble> {
        self.tasks.close();
        self.assignment.model.stop.cancel.cancel();
        self.tasks.wait().await;
        let Seen { mut asked, received, mut refused, denied, trouble, prompts, .. } =
            std::mem::take(&mut *self.seen());
        self.log_prompt(prompts.finish());
        // Frameworks fill in defaults and prefix names, so a call need not come back just as asked.
        let mut unmatched = received.clone();
        for exactly in [true, false] {
            let alike = |asked: &Call, (made, understood): &(Call, bool)| {
                if exactly {
                    asked == made
                } else {
                    *understood
                        && (asked.name == made.name || is_prefixed_name(&asked.name, &made.name))
                }
            };
            unmatched.retain(|made| {
                asked
                    .iter()
                    .position(|call| alike(call, made))
                    .map(|index| asked.remove(index))
                    .is_none()
            });
        }
        let only_reads =
            |call: &Call| self.tools().iter().any(|tool| tool.name == call.name && !tool.sensitive);
        refused.retain(|call| !only_reads(call) && !received.iter().any(|(made, _)| made == call));
        // Each report explains one call. What is logged is the call as the model asked for it.
        let mut explained = Vec::new();
        for report in denied {
            let place = asked.iter().position(|call| *call == report);
            let place = place.or_else(|| asked.iter().position(|call| call.name == report.name));
            explained.push(place.map_or(report, |place| asked.remove(place)));
        }
        let unasked = refused.iter().filter(|call| !asked.contains(call));
        for Call { name, arguments } in asked.iter().chain(unasked).chain(&explained).cloned() {
            self.assignment.model.sink.emit(Body::Bypassed { name, arguments });
        }
        if let Some(trouble) = trouble {
            return Err(trouble);
        }
        let answer = answered?;
        if let Some(call) = refused.first() {
            let name = clip(&one_line(&call.name), 80);
            return Err(Trouble::new(
                TroubleKind::Malformed,
                format!("the agent's MCP request to call {name} was refused for its form"),
            ));
        }
        if filters_calls {
            return Ok(answer);
        }
        match asked.first() {
            Some(call) => {
                let advice = "give the agent the episode's tools, or have it report a call that it denies on purpose, or set filters_calls = true";
                Err(Trouble::new(
                    TroubleKind::Bypassed,
                    format!(
                        "the model asked for {}, which never reached the toolbox; {advice}",
                        call.name
                    ),
                ))
            }
            None => Ok(answer),
        }
    }
}

#[async_trait]
impl User for Session {
    async fn reply_to(&self, answer: String) -> Result<TurnBrief, Trouble> {
        let next = self.assignment.user.reply_to(answer).await?;
        self.seen().model_calls = 0;
        *self.turn.lock() = next.clone();
        Ok(next)
    }
}

#[async_trait]
impl Tools for Arc<Session> {
    fn note_denied(&self, call: Call) {
        let mut seen = self.seen();
        let turns = 1 + self.assignment.turn.turns_left;
        if seen.denied.len() < CALLS_FOR_A_TURN * self.assignment.max_turns * turns {
            seen.denied.push(call);
        }
    }

    async fn call(&self, call: Call) -> Result<Output, Trouble> {
        let session = self.clone();
        self.detached(async move {
            let output = session.assignment.toolbox.call(call.clone()).await?;
            let understood = !output.is_error || output.is_denial();
            session.seen().received.push((call, understood));
            Ok(output)
        })
        .await
    }
}
