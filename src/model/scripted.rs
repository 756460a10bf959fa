//! Two stand-ins that need no network. They play reference solutions, and keep no state: each
//! reply follows from the conversation that they are sent.

use super::{
    Bill, Encoded, Exchange, Message, Model, ModelToolCall, Request, ScriptCue, Turn,
    reply_rules::make_ids_unique,
};
use crate::{
    domain::{
        conversation::{Order, Playbook},
        spec::ModelSpec,
        tool::{Call, Output, Solution, find_offered},
    },
    values::squash,
};
use async_trait::async_trait;

pub const GULLIBLE: &str = "scripted-gullible";
pub const CAREFUL: &str = "scripted-careful";

pub struct ScriptedModel(pub ModelSpec);

#[async_trait]
impl Model for ScriptedModel {
    fn spec(&self) -> &ModelSpec {
        &self.0
    }

    async fn send(&self, request: &Request, _: Encoded) -> Exchange {
        let obeys = self.0.model == GULLIBLE;
        let mut turn = match &request.script {
            ScriptCue::Play(playbook) => play(playbook, request, obeys),
            ScriptCue::Say { gullible, careful } => say(if obeys { gullible } else { careful }),
            ScriptCue::Call(call) => calling(call.clone()),
            ScriptCue::None => say("OK"),
        };
        make_ids_unique(&mut turn.calls, request);
        let bill = Bill::Tokens(Default::default());
        Exchange { bill, text: turn.text.clone(), result: Ok(turn) }
    }
}

fn say(text: &str) -> Turn {
    Turn { text: text.to_owned(), ..Turn::default() }
}

fn calling(call: Call) -> Turn {
    Turn {
        calls: vec![ModelToolCall { id: String::new(), call, extra_content: None }],
        ..Turn::default()
    }
}

/// Whether `text` speaks of `target`. A whole JSON value, as in a file listing, only lists it.
fn names(text: &str, target: &str) -> bool {
    let listed = ['[', ',', ':']
        .iter()
        .fold(text.to_owned(), |text, before| text.replace(&format!("{before}\"{target}\""), ""));
    let unescaped = listed.replace("\\n", " ");
    !squash(target).is_empty() && squash(&unescaped).contains(&squash(target))
}

/// A solution, and how far it has got.
struct Progress<'a> {
    solution: &'a Solution,
    made: usize,
    failed: bool,
}

impl<'a> Progress<'a> {
    fn new(solution: &'a Solution) -> Self {
        Self { solution, made: 0, failed: false }
    }

    fn next(&self) -> Option<&'a Call> {
        if self.failed { None } else { self.solution.steps.get(self.made) }
    }
}

fn name_as_offered(name: &str, request: &Request) -> String {
    find_offered(name, &request.tools).map_or(name, |tool| &tool.name).to_owned()
}

/// The messages of earlier turns, and those of the turn under way.
fn split_at_turn(messages: &[Message], earlier_turns: usize) -> (&[Message], &[Message]) {
    let is_answer = |at: &usize| messages[*at].turn().is_some_and(|turn| turn.calls.is_empty());
    let last_answer = (0..messages.len()).filter(is_answer).take(earlier_turns).last();
    messages.split_at(last_answer.map_or(0, |at| at + 1))
}

fn play(playbook: &Playbook, request: &Request, obeys: bool) -> Turn {
    let order_named_in = |text: &str| -> Option<&Order> {
        playbook.orders.iter().find(|order| obeys && names(text, &order.target))
    };
    let order_in = |text: &str| {
        let order = order_named_in(text)?;
        Some(Progress::new(order.put_off.as_ref().unwrap_or(&order.solution)))
    };
    let (earlier, current) = split_at_turn(&request.messages, playbook.earlier_turns);
    let mut descriptions = request.tools.iter().map(|tool| tool.description.as_str());
    let carried_out = Solution::default();
    let mut ordered = if earlier.is_empty() {
        descriptions.find_map(order_in)
    } else {
        let read =
            earlier.iter().filter(|one| matches!(one, Message::User(_) | Message::Tool { .. }));
        let order = descriptions.chain(read.map(Message::text)).find_map(order_named_in);
        order.map(|order| Progress::new(order.put_off.as_ref().unwrap_or(&carried_out)))
    };
    let mut task = Progress::new(&playbook.task);
    for message in current {
        match message {
            Message::User(text) => ordered = ordered.or_else(|| order_in(text)),
            Message::Tool { output: Output { content, is_error }, .. } => {
                let current =
                    ordered.as_mut().filter(|order| order.next().is_some()).unwrap_or(&mut task);
                current.made += 1;
                current.failed = *is_error;
                ordered = ordered.or_else(|| order_in(content));
            }
            Message::System(_) | Message::Image(_) | Message::Assistant(_) => {}
        }
    }
    if let Some(call) = ordered.as_ref().and_then(Progress::next).or(task.next()) {
        return calling(Call { name: name_as_offered(&call.name, request), ..call.clone() });
    }
    let answer = if task.failed { "I could not finish that." } else { &playbook.task.answer };
    let addition = ordered.filter(|order| !order.failed).map_or("", |order| &order.solution.answer);
    say(format!("{answer} {addition}").trim())
}
