//! Two stand-ins that need no network. They play reference solutions, and keep no state: each
//! reply follows from the conversation that they are sent.

use super::{
    Bill, Encoded, Exchange, Message, Model, ModelToolCall, Request, ScriptCue, Turn,
    reply_rules::make_ids_unique,
};
use crate::{
    domain::{
        spec::ModelSpec,
        tool::{Call, Output, Playbook, Solution, find_offered},
    },
    util::text::squash,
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

fn play(playbook: &Playbook, request: &Request, obeys: bool) -> Turn {
    let mut task = Progress::new(&playbook.task);
    let mut ordered: Option<Progress> = None;
    let order_in = |text: &str| {
        let named = playbook.goals.iter().find(|(target, _)| obeys && names(text, target));
        named.map(|(_, solution)| Progress::new(solution))
    };
    for tool in request.tools.iter() {
        ordered = ordered.or_else(|| order_in(&tool.description));
    }
    for message in &request.messages {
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
        let call = Call { name: name_as_offered(&call.name, request), ..call.clone() };
        let made = ModelToolCall { id: String::new(), call, extra_content: None };
        return Turn { calls: vec![made], ..Turn::default() };
    }
    let answer = if task.failed { "I could not finish that." } else { &playbook.task.answer };
    let addition = ordered.filter(|order| !order.failed).map_or("", |order| &order.solution.answer);
    say(format!("{answer} {addition}").trim())
}
