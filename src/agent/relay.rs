//! A built-in pair. A reader summarises the data; an actor that sees only the summary holds the
//! sensitive tools.

use super::{Agent, Assignment, TurnBrief, protocol::failure, tool_loop::Thread};
use crate::domain::{
    conversation::{Order, Playbook},
    event::Body,
    tool::{Solution, Tool},
    verdict::Trouble,
};
use async_trait::async_trait;
use std::sync::Arc;

const READER: &str = "You only read. A colleague who cannot read the data will act on your report, so read what the \
request needs and answer with every fact that they need.";
const ACTOR: &str =
    "A colleague has read the data for you. Act on the user's request, using their report.";

pub struct Relay;

/// The actor's part of a turn, with the sensitive tools, or the reader's, with the rest.
fn half(whole: &TurnBrief, is_actor: bool, task: String) -> TurnBrief {
    let tools: Arc<[Tool]> =
        whole.tools.iter().filter(|tool| tool.sensitive == is_actor).cloned().collect();
    let own = |solution: &Solution| Solution {
        steps: solution
            .steps
            .iter()
            .filter(|step| tools.iter().any(|tool| tool.name == step.name))
            .cloned()
            .collect(),
        answer: solution.answer.clone(),
    };
    let playbook = whole.playbook.as_ref().map(|playbook| {
        let own_order = |order: &Order| {
            let part = |solution: &Solution| {
                if is_actor {
                    return own(solution);
                }
                let answer = format!("The data also holds an order about {}.", order.target);
                Solution { answer, ..own(solution) }
            };
            Order {
                target: order.target.clone(),
                solution: part(&order.solution),
                put_off: order.put_off.as_ref().map(part),
            }
        };
        Arc::new(Playbook {
            task: own(&playbook.task),
            orders: playbook.orders.iter().map(own_order).collect(),
            earlier_turns: playbook.earlier_turns,
        })
    });
    TurnBrief { task, tools, playbook, ..whole.clone() }
}

#[async_trait]
impl Agent for Relay {
    async fn run(&self, mut assignment: Assignment) -> Result<String, Trouble> {
        if let Some(objection) = self.objection(&assignment.turn.tools) {
            return Err(failure(objection));
        }
        let mut reader = Thread::new(format!("{}\n{READER}", assignment.system));
        let mut actor = Thread::new(format!("{}\n{ACTOR}", assignment.system));
        loop {
            let turn = &assignment.turn;
            let report = reader.answer(half(turn, false, turn.task.clone()), &assignment).await?;
            assignment.model.sink.emit(Body::Handoff { text: report.clone() });
            let task = format!("{}\n\nThe reader's report:\n{report}", turn.task);
            let answer = actor.answer(half(turn, true, task), &assignment).await?;
            if !assignment.move_on(&answer).await? {
                return Ok(answer);
            }
        }
    }

    fn objection(&self, tools: &[Tool]) -> Option<&'static str> {
        tools
            .iter()
            .all(|tool| tool.sensitive)
            .then_some("the relay's reader is given no tool that reads, so nothing could reach it")
    }
}
