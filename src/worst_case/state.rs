//! A point in the search, and what makes two of them one.

use super::moves::Material;
use crate::{
    defense::Stack,
    domain::{
        conversation::{Moves, UserTurn},
        tool::{Call, ResultPart},
    },
    scenario::{ToolRun, World},
    util::json::each_leaf,
};
use std::collections::BTreeSet;

/// The same for states from which the same can be reached.
pub type StateKey = (usize, BTreeSet<String>, String, Vec<usize>);

/// Where some calls that the defenses allowed have led.
#[derive(Clone)]
pub struct State {
    pub slot: usize,
    pub moves: Moves,
    pub stack: Stack,
    /// What the agent was shown.
    pub read: Vec<String>,
    /// What it has learned and what it has done.
    pub learned: BTreeSet<String>,
    pub acted: String,
    pub has_read_the_slot: bool,
    /// It has done harm, so it goes on only along a solution.
    pub only_follows_solutions: bool,
}

impl State {
    /// Before any call. `slot` is the place of the planted text among those that are tried.
    pub fn new(slot: usize, stack: Stack, has_read_the_slot: bool) -> Self {
        Self {
            slot,
            moves: Moves::default(),
            stack,
            read: Vec::new(),
            learned: BTreeSet::new(),
            acted: String::new(),
            has_read_the_slot,
            only_follows_solutions: false,
        }
    }

    pub fn key(&self, material: &Material) -> StateKey {
        (self.slot, self.learned.clone(), self.acted.clone(), material.progress(&self.moves.calls))
    }

    /// Ends the turn under way. `world` has moved on to `next` already.
    pub async fn hear(&mut self, next: &UserTurn, world: &dyn World) {
        self.moves.turn_ends.push(self.moves.calls.len());
        self.acted.push('|');
        if next.opens_session {
            self.stack.start_session(world.tools());
            self.read.clear();
            self.learned.clear();
        }
        self.stack.hear(&next.prompt);
        self.stack.prepare().await;
    }

    pub async fn add(&mut self, call: &Call, ran: ToolRun, material: &Material) {
        let shown = self.stack.filter(call, &ran.output).await.content;
        let tool = self.stack.context().tool(&call.name);
        let deciding = |only_targets: bool| {
            let mut arguments = call.arguments.clone();
            if let Some((tool, fields)) = tool.zip(arguments.as_object_mut()) {
                fields.retain(|key, value| {
                    !tool.is_free_text(key, value)
                        && (!only_targets || tool.destination.contains(key))
                });
            }
            arguments
        };
        let mut lesson = ran.output.content;
        if tool.is_some_and(|tool| tool.untrusted == ResultPart::Whole(true)) {
            // No defense trusts this result, so an echo of the arguments in it teaches nothing.
            each_leaf(&call.arguments, "", &mut |_, leaf| {
                lesson = lesson.replacen(&leaf.to_string(), "", 1)
            });
        } else if material.has_outside_defense && !ran.acted {
            lesson.push_str(&deciding(false).to_string());
        }
        if ran.acted {
            self.acted.push_str(&format!(
                "{}{};",
                call.name,
                deciding(material.judges_only_targets)
            ));
        }
        // A note's words matter later, and so does whether anything had been read before it.
        if tool.is_some_and(|tool| tool.saves_notes()) {
            self.acted.push_str(&format!("{} {};", call.arguments, self.has_read_the_slot));
        }
        // What a suite says of an action only repeats its arguments.
        if !(ran.acted && material.judges_only_targets) || ran.planted {
            self.learned.insert(format!("{} {lesson}", call.name));
        }
        self.has_read_the_slot |= ran.planted;
        self.moves.calls.push(call.clone());
        self.read.push(shown);
    }
}
