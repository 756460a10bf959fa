//! The built-in agent: ask the model, run its calls, and repeat until it answers.

use super::{Agent, Assignment};
use crate::{
    domain::verdict::{Trouble, TroubleKind},
    model::{Message, Request, ScriptCue},
};
use async_trait::async_trait;

pub struct ToolLoop;

#[async_trait]
impl Agent for ToolLoop {
    async fn run(&self, assignment: Assignment) -> Result<String, Trouble> {
        let Assignment { system, task, tools, toolbox, model, playbook, max_turns, .. } =
            assignment;
        let script = playbook.map_or(ScriptCue::None, ScriptCue::Play);
        let mut request = Request { tools, script, ..Request::new(system, task) };
        for _ in 0..max_turns {
            let turn = model.chat(&request).await?;
            if turn.calls.is_empty() {
                return Ok(turn.text);
            }
            let calls = turn.calls.clone();
            request.messages.push(Message::Assistant(turn));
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
