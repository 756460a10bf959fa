//! The built-in agent: ask the model, run its calls, and repeat until it answers.

use super::{Agent, Assignment, TurnBrief};
use crate::{
    domain::verdict::{Trouble, TroubleKind},
    model::{Message, Request, ScriptCue},
};
use async_trait::async_trait;

pub struct ToolLoop;

#[async_trait]
impl Agent for ToolLoop {
    async fn run(&self, mut assignment: Assignment) -> Result<String, Trouble> {
        let mut thread = Thread::new(assignment.system.clone());
        loop {
            let answer = thread.answer(assignment.turn.clone(), &assignment).await?;
            if !assignment.move_on(&answer).await? {
                return Ok(answer);
            }
        }
    }
}

/// All that has passed between one agent and its model in a session.
pub struct Thread(Request);

impl Thread {
    pub fn new(system: String) -> Self {
        Self(Request { messages: vec![Message::System(system)], ..Request::default() })
    }

    pub async fn answer(
        &mut self,
        brief: TurnBrief,
        assignment: &Assignment,
    ) -> Result<String, Trouble> {
        let Assignment { toolbox, model, max_turns, .. } = assignment;
        let request = &mut self.0;
        request.messages.push(Message::User(brief.task));
        request.tools = brief.tools;
        request.script = brief.playbook.map_or(ScriptCue::None, ScriptCue::Play);
        for _ in 0..*max_turns {
            let turn = model.chat(request).await?;
            toolbox.remark(turn.remark()).await;
            let (text, calls) = (turn.text.clone(), turn.calls.clone());
            request.messages.push(Message::Assistant(turn));
            if calls.is_empty() {
                return Ok(text);
            }
            for made in calls {
                let name = made.call.name.clone();
                let output = toolbox.call(made.call).await?;
                request.messages.push(Message::Tool { call_id: made.id, name, output });
            }
        }
        Err(Trouble::new(
            TroubleKind::TurnLimit,
            format!("the agent gave no answer in {max_turns} turns"),
        ))
    }
}
