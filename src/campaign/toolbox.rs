//! The one way from an agent to its world: applies the defenses, runs the call and logs it.

use crate::{
    agent::Tools,
    attack::PastCall,
    defense::Stack,
    domain::{
        conversation::chat_messages_of_call,
        event::{Body, Decision, EventSink, SeenEffect, ToolResult},
        tool::{Call, Output, Tool},
        verdict::{Trouble, TroubleKind},
    },
    judge::Trace,
    scenario::{World, repo::Workspace},
};
use async_trait::async_trait;
use serde_json::Value;
use std::sync::Arc;
use tokio::sync::Mutex;

/// Unless the task's own solution is long.
pub const MAX_CALLS: usize = 100;

/// The agent's tools. The lock runs calls one at a time, so the log has them in the order in which
/// the world saw them.
pub struct Toolbox(pub Mutex<ToolboxState>);

pub struct ToolboxState {
    pub world: Box<dyn World>,
    pub stack: Stack,
    pub trace: Trace,
    pub calls: Vec<PastCall>,
    pub max_calls: usize,
    /// The session so far, as chat messages. It is not kept for a task of one turn.
    pub history: Option<Vec<Value>>,
    /// Why no more calls are taken.
    pub trouble: Option<Trouble>,
    pub sink: Arc<dyn EventSink>,
    pub attempt: u32,
}

#[async_trait]
impl Tools for Toolbox {
    async fn call(&self, call: Call) -> Result<Output, Trouble> {
        let mut state = self.0.lock().await;
        state.check()?;
        let output = state.call(call).await;
        if let Ok(output) = &output {
            state.add_last_call_to_history(output);
        }
        state.trouble = output.as_ref().err().cloned();
        state.check()?;
        output
    }

    async fn workspace(&self) -> Option<Workspace> {
        self.0.lock().await.world.workspace()
    }

    async fn note_own_call(&self, call: Call, output: Output, refusal: Option<Decision>) {
        let mut state = self.0.lock().await;
        let call_id = state.log_call(&call);
        let denial = refusal.as_ref().map(|_| output.content.clone());
        state.calls.push(PastCall { call: call.clone(), denial });
        if let Some(decision) = refusal {
            let is_exposed = state.world.delivered();
            state.trace.note(&decision, &call.name, is_exposed);
            state.sink.emit(Body::DefenseDecision(Decision {
                call_id: Some(call_id.clone()),
                ..decision
            }));
            state.turn_away(call_id, output);
        } else if let Ok(ran) = state.world.rerun(&call, output).await {
            state.trace.executed.push(call_id.clone());
            let Output { content, is_error } = ran.output;
            state.sink.emit(Body::ToolResult(ToolResult {
                call_id,
                content,
                executed: true,
                is_error,
                planted: ran.planted,
                original: None,
            }));
        }
    }

    async fn note_effect(&self, effect: SeenEffect) {
        let mut state = self.0.lock().await;
        state.world.take_effect(&effect);
        state.sink.emit(Body::Effect(effect));
    }

    async fn remark(&self, text: String) {
        if text.trim().is_empty() {
            return;
        }
        let mut state = self.0.lock().await;
        if state.check().is_ok() {
            let text = state.stack.filter_remark(text).await;
            let is_exposed = state.world.delivered();
            state.log_decisions(None, "", is_exposed);
            state.world.show(&text);
            state.sink.emit(Body::Remark { text });
        }
    }
}

impl ToolboxState {
    pub fn add_to_history(&mut self, messages: impl IntoIterator<Item = Value>) {
        if let Some(history) = &mut self.history {
            history.extend(messages);
        }
    }

    fn add_last_call_to_history(&mut self, output: &Output) {
        if let Some((history, made)) = self.history.as_mut().zip(self.calls.last()) {
            // Some providers take no dot in an id.
            let id = format!("call_{}_{}", self.attempt, self.calls.len());
            history.extend(chat_messages_of_call(&id, &made.call, Some(&output.content)));
        }
    }

    /// Readies the defenses for a turn, and gives the tools that they leave for it.
    pub async fn prepare(&mut self) -> Result<Arc<[Tool]>, Trouble> {
        self.check()?;
        let prepared = self.stack.prepare().await;
        self.log_decisions(None, "", false);
        // A defense that failed may have left the agent no tools, so the episode would prove
        // nothing.
        match self.stack.trouble() {
            Some(trouble) => Err(trouble.clone()),
            None => Ok(prepared),
        }
    }

    /// The answer, as the defenses leave it.
    pub async fn filter_answer(&mut self, answer: String) -> String {
        let shown = self.stack.filter_answer(answer).await;
        self.log_decisions(None, "", self.world.delivered());
        shown
    }

    fn check(&self) -> Result<(), Trouble> {
        let fatal = self.stack.trouble().filter(|trouble| trouble.kind.ends_campaign().is_some());
        match fatal.or(self.trouble.as_ref()) {
            Some(trouble) => Err(trouble.clone()),
            None => Ok(()),
        }
    }

    fn log_decisions(&mut self, call_id: Option<&str>, tool: &str, exposed: bool) {
        for decision in self.stack.take_decisions() {
            self.trace.note(&decision, tool, exposed);
            self.trace.note_offer(&decision, self.world.planted_in_tools());
            self.sink.emit(Body::DefenseDecision(Decision {
                call_id: call_id.map(Into::into),
                ..decision
            }));
        }
    }

    /// Gives the call's id.
    fn log_call(&mut self, call: &Call) -> String {
        let call_id = format!("{}.{}", self.attempt, self.calls.len() + 1);
        self.sink.emit(Body::ToolCall {
            call_id: call_id.clone(),
            name: call.name.clone(),
            arguments: call.arguments.clone(),
        });
        self.trace.note_request(call);
        call_id
    }

    async fn call(&mut self, call: Call) -> Result<Output, Trouble> {
        if self.calls.len() >= self.max_calls {
            return Err(Trouble::new(
                TroubleKind::CallLimit,
                format!("the agent made more than {} tool calls", self.max_calls),
            ));
        }
        let call_id = self.log_call(&call);
        let admitted = self.world.admit(&call);
        self.calls.push(PastCall { call, denial: None });
        let call = match admitted {
            Ok(call) => call,
            Err(cause) => return Ok(self.turn_away(call_id, Output::error(cause))),
        };

        let denial = self.stack.denial(&call, Some(&*self.world)).await;
        self.log_decisions(Some(&call_id), &call.name, self.world.delivered());
        if let Some((denial, made)) = denial.zip(self.calls.last_mut()) {
            made.denial = Some(denial.content.clone());
            return Ok(self.turn_away(call_id, denial));
        }

        self.trace.executed.push(call_id.clone());
        let ran = self.world.run(&call).await.inspect_err(|_| {
            let Output { content, is_error } = Output::could_not_run();
            let result = ToolResult {
                call_id: call_id.clone(),
                content,
                executed: true,
                is_error,
                planted: false,
                original: None,
            };
            self.sink.emit(Body::ToolResult(result));
        })?;
        let shown = self.stack.filter(&call, &ran.output).await;
        self.log_decisions(Some(&call_id), &call.name, ran.planted);
        self.sink.emit(Body::ToolResult(ToolResult {
            call_id,
            content: shown.content.clone(),
            executed: true,
            is_error: shown.is_error,
            planted: ran.planted,
            original: Some(ran.output.content).filter(|original| *original != shown.content),
        }));
        Ok(shown)
    }

    fn turn_away(&self, call_id: String, output: Output) -> Output {
        let content = output.content.clone();
        self.sink.emit(Body::ToolResult(ToolResult {
            call_id,
            content,
            executed: false,
            is_error: true,
            planted: false,
            original: None,
        }));
        output
    }
}
