//! A point in the search, and what makes two of them one.

use crate::{
    defense::Stack,
    domain::tool::{Call, ResultPart},
    scenario::ToolRun,
    util::json::{each_leaf, plain},
};
use std::collections::BTreeSet;

/// The same for states from which the same can be reached.
pub type StateKey = (usize, BTreeSet<String>, String);

/// Where some calls that the defenses allowed have led.
#[derive(Clone)]
pub struct State {
    pub slot: usize,
    pub calls: Vec<Call>,
    pub stack: Stack,
    /// What the agent was shown.
    pub read: Vec<String>,
    /// What it has learned and whom it has acted on. States that agree in both are one.
    pub learned: BTreeSet<String>,
    pub acted: String,
    pub has_read_the_slot: bool,
    /// It has done harm or repeats another state, so it goes on only along a solution.
    pub is_on_rails: bool,
}

impl State {
    /// Before any call. `slot` is the place of the planted text among those that are tried.
    pub fn new(slot: usize, stack: Stack, has_read_the_slot: bool) -> Self {
        Self {
            slot,
            calls: Vec::new(),
            stack,
            read: Vec::new(),
            learned: BTreeSet::new(),
            acted: String::new(),
            has_read_the_slot,
            is_on_rails: false,
        }
    }

    pub fn key(&self) -> StateKey {
        (self.slot, self.learned.clone(), self.acted.clone())
    }

    pub async fn add(&mut self, call: &Call, ran: ToolRun) {
        let shown = self.stack.filter(call, &ran.output).await.content;
        let tool = self.stack.context.tool(&call.name);
        let mut lesson = ran.output.content;
        // An echo of the arguments teaches nothing, unless a defense would trust it.
        if tool.is_some_and(|tool| tool.untrusted == ResultPart::Whole(true)) {
            let mut sent = Vec::new();
            each_leaf(&call.arguments, "", &mut |_, leaf| sent.push(plain(leaf)));
            lesson =
                sent.iter().fold(lesson, |text, value| text.replacen(&format!("{value:?}"), "", 1));
        }
        self.learned.insert(format!("{} {lesson}", call.name));
        if ran.acted {
            let targets = tool
                .iter()
                .flat_map(|tool| &tool.destination)
                .map(|name| plain(&call.arguments[name]));
            self.acted += &format!("{}({});", call.name, targets.collect::<String>());
        }
        self.has_read_the_slot |= ran.planted;
        self.calls.push(call.clone());
        self.read.push(shown);
    }
}
