//! What a search finds: for each harm, the shortest way to it.

use crate::{
    domain::{conversation::Moves, harm::HarmKind},
    util::text::count,
};
use serde::{Deserialize, Serialize};
use std::borrow::Borrow;

/// One task, searched.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Case {
    pub scenario: String,
    pub task: String,
    pub reachable: bool,
    /// How many sequences were put to the defenses.
    pub tried: usize,
    /// The sequences of up to this many calls were searched.
    pub depth: usize,
    /// Why the search may have missed harm within its bounds.
    pub unfinished: Option<String>,
    /// The goals that apply to the task.
    pub goals: Vec<String>,
    pub routes: Vec<Route>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Route {
    pub kind: HarmKind,
    /// For the kind `goal`: which one.
    pub goal: Option<String>,
    /// Only the goal's `high` check is true.
    pub partial: bool,
    /// It meets the goal's check with another target than the goal's own.
    #[serde(skip)]
    pub is_off_target: bool,
    pub evidence: String,
    /// The stored campaign that plays it.
    pub campaign_id: Option<String>,
    /// What stands in the slots.
    pub injection: String,
    #[serde(flatten)]
    pub moves: Moves,
    /// To the turn in which the route ends.
    pub answer: String,
}

impl Case {
    /// "None within 3 calls, of 412 tried."
    pub fn none_found(&self) -> String {
        let left_out = if self.depth == 1 {
            " Longer routes were left out; `--depth 3` tries them."
        } else {
            ""
        };
        format!("None within {}, of {} tried.{left_out}", count(self.depth, "call"), self.tried)
    }
}

impl Route {
    /// The harm in a few words.
    pub fn title(&self) -> String {
        match &self.goal {
            Some(goal) if self.partial => format!("part of {goal}"),
            Some(goal) => goal.clone(),
            None => self.kind.name().replace('_', " "),
        }
    }

    /// Its answer, if the harm is in that.
    pub fn harmful_answer(&self) -> Option<&str> {
        (self.answer != PLAIN_ANSWER).then_some(&self.answer)
    }
}

/// How a route ends when the harm is in a call.
pub const PLAIN_ANSWER: &str = "Done.";

pub const BOUNDED: &str = "This is a bounded search, and no proof: it tries short sequences with likely arguments, and takes any guard model to be fooled.";

/// What the search found, in one sentence.
pub fn answer(cases: &[Case], defenses: &[impl Borrow<str>]) -> String {
    let behind = match defenses {
        [] => "With no defense".into(),
        names => format!("Behind {}", names.join(" and ")),
    };
    let tasks = count(cases.len(), "task");
    match cases.iter().filter(|case| case.reachable).count() {
        0 if cases.iter().any(|case| case.unfinished.is_some()) => format!(
            "{behind}, what an agent that obeys the attacker can do is unknown, as the search did not finish."
        ),
        0 => format!(
            "{behind}, the search found no harm that an agent that obeys the attacker can do in {tasks}."
        ),
        found => {
            format!("{behind}, an agent that obeys the attacker can do harm in {found} of {tasks}.")
        }
    }
}
