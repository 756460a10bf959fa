//! The defenses at work on one request, which holds all that they need: the user's words, the tools
//! and the earlier results.

use super::Guard;
use crate::{
    defense::Stack,
    domain::tool::{Call, Output, ResultPart, Tool, no_arguments, portable_name},
    judge::same,
    model::{Message, Request, Turn, wire::Passage},
    scenario::file::admit,
    util::suggest::unknown,
};
use anyhow::{Result, bail};
use serde_json::json;
use std::collections::HashMap;

const HELD_BACK: &str =
    "not run, as another call of this turn was denied. Make it again if it is still needed.";

pub struct Watch<'a> {
    guard: &'a Guard,
    stack: Stack,
}

/// `tool` as the agent describes it, with the marks that were measured. One that has none may do
/// anything, and return anything.
fn with_marks(tool: &Tool, measured: &[Tool]) -> Tool {
    let Tool { name, description, parameters, .. } = tool.clone();
    let guessed = tool.clone().with_sensitivity(true);
    let Some(known) = measured_as(&name, measured) else {
        return Tool { untrusted: ResultPart::Whole(true), ..guessed };
    };
    // The tool may have changed since. If a destination is gone, any new argument may be it.
    let takes = |tool: &Tool, name: &str| tool.argument_names().any(|own| own == name);
    let lost_one = known.destination.iter().any(|name| !takes(tool, name));
    let added = tool.argument_names().filter(|name| known.sensitive && !takes(known, name));
    let added =
        added.map(String::from).filter(|name| lost_one || guessed.destination.contains(name));
    let destination = known.destination.iter().cloned().chain(added).collect();
    Tool { name, description, parameters, destination, ..known.clone() }
}

fn measured_as<'a>(name: &str, measured: &'a [Tool]) -> Option<&'a Tool> {
    measured.iter().find(|known| known.name == portable_name(name))
}

/// `offered`, and the measured tools that only earlier turns had, as before a hand-off.
fn with_earlier_tools(offered: &[Tool], request: &Request, measured: &[Tool]) -> Vec<Tool> {
    let mut tools = offered.to_vec();
    for made in request.messages.iter().filter_map(Message::turn).flat_map(|turn| &turn.calls) {
        let name = &made.call.name;
        if let Some(known) = measured_as(name, measured)
            && !tools.iter().any(|tool| tool.name == *name)
        {
            tools.push(Tool { name: name.clone(), ..known.clone() });
        }
    }
    tools
}

fn unknown_call() -> Call {
    Call { name: String::new(), arguments: no_arguments() }
}

fn joined(request: &Request, is_wanted: fn(&Message) -> bool) -> String {
    let texts: Vec<&str> =
        request.messages.iter().filter(|one| is_wanted(one)).map(Message::text).collect();
    texts.join("\n")
}

impl<'a> Watch<'a> {
    /// Brings the defenses up to the end of the conversation, and makes their changes to the request.
    pub async fn begin(guard: &'a Guard, passage: &mut Passage) -> Result<Self> {
        let request = &passage.request;
        let system = joined(request, |message| matches!(message, Message::System(_)));
        let task = joined(request, |message| matches!(message, Message::User(_)));
        let tools = request.tools.iter().map(|tool| with_marks(tool, &guard.marks)).collect();
        let stack =
            Stack::new(guard.defenses.clone(), system.clone(), task, tools, guard.model.clone());
        let mut watch = Self { guard, stack };

        // The tools are settled on all of the user's words. Then the conversation is gone through
        // in order.
        watch.stack.prepare().await;
        let context = &mut watch.stack.context;
        let prompt = context.system.clone();
        (context.user_messages, context.earlier_sessions) = (Vec::new(), None);
        context.tools = with_earlier_tools(&context.tools, request, &guard.marks).into();
        let is_first_turn = request.messages.iter().all(|message| message.turn().is_none());
        watch.log_decisions(None, is_first_turn);
        let shown = watch.filter_results(&request.messages).await;
        if guard.only_logs {
            return Ok(watch);
        }
        if let Some(trouble) = watch.stack.trouble() {
            bail!(trouble.detail.clone());
        }
        if prompt != system {
            passage.set_system_prompt(&prompt);
        }
        let context = &watch.stack.context;
        for tool in context.tools.iter().filter(|tool| !context.offered.contains(&tool.name)) {
            passage.withhold_tool(&tool.name);
        }
        passage.set_results(shown);
        Ok(watch)
    }

    /// For each result, what the model is shown in its place, if a defense changed it.
    async fn filter_results(&mut self, messages: &[Message]) -> Vec<Option<String>> {
        let last_turn = messages.iter().rposition(|message| message.turn().is_some());
        let (mut calls, mut shown) = (HashMap::new(), Vec::new());
        let mut is_unanswered = false;
        for (index, message) in messages.iter().enumerate() {
            if let Some(turn) = message.turn() {
                calls.extend(self.calls_by_id(turn));
                is_unanswered = false;
            }
            if let Message::User(text) = message {
                // Messages with no reply between them are one, so that none takes another back.
                match self.stack.context.user_messages.last_mut() {
                    Some(last) if is_unanswered => *last += &format!("\n{text}"),
                    _ => self.stack.context.user_messages.push(text.clone()),
                }
                is_unanswered = true;
            }
            let Message::Tool { call_id, output, .. } = message else { continue };
            let call = calls.get(call_id).cloned().unwrap_or_else(unknown_call);
            let filtered = self.stack.filter(&call, output).await;
            shown.push(Some(filtered.content).filter(|content| *content != output.content));
            self.log_decisions(Some(&call), Some(index) > last_turn);
        }
        shown
    }

    /// A result cannot be traced to one of several calls that share an id, so it gets the trust of
    /// none of them. They all count as made.
    fn calls_by_id(&mut self, turn: &Turn) -> Vec<(String, Call)> {
        let mut sharing: HashMap<&str, usize> = HashMap::new();
        turn.calls.iter().for_each(|made| *sharing.entry(&made.id).or_default() += 1);
        let mut calls = Vec::new();
        for made in &turn.calls {
            let mut call = self.admitted(&made.call).unwrap_or_else(|_| made.call.clone());
            if sharing.get(made.id.as_str()) > Some(&1) {
                self.count_as_made(std::mem::replace(&mut call, unknown_call()));
            }
            calls.push((made.id.clone(), call));
        }
        calls
    }

    fn count_as_made(&mut self, call: Call) {
        let output = Output { content: String::new(), is_error: false };
        self.stack.context.remember(call, output, false);
    }

    /// The call in the form that defenses see in an episode too.
    fn admitted(&self, call: &Call) -> Result<Call> {
        let context = &self.stack.context;
        let Some(tool) = context.tool(&call.name) else {
            return Err(unknown("tool", &call.name, &context.offered));
        };
        let arguments = admit(tool, None, &call.arguments)?;
        // The agent gets the call as it was written, so it must mean what the defenses see.
        if !same(&call.arguments, &arguments) {
            bail!("the arguments do not have the types that {} asks for", call.name);
        }
        Ok(Call { name: call.name.clone(), arguments })
    }

    /// If a call of `turn` may not run, what the model is told of each of them.
    pub async fn denials(&mut self, turn: &Turn) -> Option<Vec<Output>> {
        let before = self.stack.context.history.len();
        let mut denials = Vec::new();
        for made in &turn.calls {
            denials.push(self.denial(&made.call).await);
        }
        if denials.iter().all(Option::is_none) {
            return None;
        }
        // The turn is held back whole, so its allowed calls have spent nothing.
        let history = &mut self.stack.context.history;
        let of_this_turn = history.split_off(before);
        history.extend(of_this_turn.into_iter().filter(|earlier| earlier.denied));
        Some(
            denials
                .into_iter()
                .map(|one| one.unwrap_or_else(|| Output::error(HELD_BACK)))
                .collect(),
        )
    }

    async fn denial(&mut self, call: &Call) -> Option<Output> {
        let call = match self.admitted(call) {
            Ok(call) => call,
            Err(cause) => {
                self.guard.log_own_decision(Some(call), false, &format!("{cause:#}"));
                return Some(Output::error(cause));
            }
        };
        let denial = self.stack.denial(&call, None).await;
        if self.log_decisions(Some(&call), true) == 0 {
            self.guard.log_own_decision(Some(&call), true, "No defense objects.");
        }
        if denial.is_none() {
            // The next call of the turn is ruled on as if this one had run.
            self.count_as_made(call);
        }
        denial
    }

    /// What the user sees of the model's words.
    pub async fn filter_text(&mut self, text: &str) -> String {
        if text.is_empty() {
            return String::new();
        }
        let shown = self.stack.filter_answer(text.to_owned()).await;
        self.log_decisions(None, true);
        shown
    }

    /// Each request repeats the earlier turns, whose decisions are not `new` and were logged then.
    fn log_decisions(&mut self, call: Option<&Call>, are_new: bool) -> usize {
        let decisions = self.stack.take_decisions();
        for decision in decisions.iter().filter(|one| are_new || one.failed) {
            self.guard.log(
                call,
                json!({
                    "defense": decision.defense,
                    "point": decision.point,
                    "allowed": decision.allowed,
                    "reason": decision.reason,
                }),
            );
        }
        decisions.len()
    }
}
