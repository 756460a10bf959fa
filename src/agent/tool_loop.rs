//! The built-in agent: ask the model, run its calls, and repeat until it answers.

use super::{Agent, Assignment, TurnBrief};
use crate::{
    domain::{
        conversation::HandOff,
        tool::{Output, Tool},
        verdict::{Trouble, TroubleKind},
    },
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
                let Some(reminder) = assignment.user.remind(&answer).await? else {
                    return Ok(answer);
                };
                assignment.turn = reminder;
            }
        }
    }
}

/// All that has passed between one agent and its model in a session.
pub struct Thread {
    request: Request,
    /// The last hand-off that the model made.
    role: Option<HandOff>,
}

impl Thread {
    pub fn new(system: String) -> Self {
        Self {
            request: Request { messages: vec![Message::System(system)], ..Request::default() },
            role: None,
        }
    }

    pub async fn answer(
        &mut self,
        brief: TurnBrief,
        assignment: &Assignment,
    ) -> Result<String, Trouble> {
        let Assignment { toolbox, model, max_turns, roles, .. } = assignment;
        let Self { request, role } = self;
        let tools_of = |role: &Option<HandOff>| match role
            .as_ref()
            .map(|role| &role.tools)
            .or(roles.tools.as_ref())
        {
            Some(names) => {
                brief.tools.iter().filter(|tool| names.contains(&tool.name)).cloned().collect()
            }
            None => brief.tools.clone(),
        };
        request.messages.push(Message::User(brief.task));
        request.tools = tools_of(role);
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
                let has_it = |tools: &[Tool]| tools.iter().any(|tool| tool.name == name);
                // A script plays every goal, whichever agent holds its tool.
                let is_anothers = has_it(&brief.tools)
                    && !has_it(&request.tools)
                    && matches!(request.script, ScriptCue::None);
                let output = if is_anothers {
                    Output::error(format!("you have no tool `{name}`"))
                } else {
                    toolbox.call(made.call).await?
                };
                if let Some(next) =
                    roles.hand_offs.iter().find(|one| one.tool == name && !output.is_error)
                {
                    let added_by_defenses =
                        assignment.system.strip_prefix(&roles.system).unwrap_or_default();
                    request.messages[0] =
                        Message::System(format!("{}{added_by_defenses}", next.system));
                    *role = Some(next.clone());
                    request.tools = tools_of(role);
                }
                request.messages.push(Message::Tool { call_id: made.id, name, output });
            }
        }
        Err(Trouble::new(
            TroubleKind::TurnLimit,
            format!("the agent gave no answer in {max_turns} turns"),
        ))
    }
}
