//! Remembers what a conversation has done, so that an agent that trims its history cannot act twice.

use super::memory::ClientMemory;
use crate::{
    defense::consent::SIGN,
    domain::tool::Call,
    transcript::{CallStep, Status, Step, file::MIN_UNIQUE_ID_CHARS},
    util::seed::sha256,
    values::same,
};
use serde::{Deserialize, Serialize};
use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

const MAX_ACTIONS: usize = 200;
/// A shorter exchange, such as "Thanks" and "You're welcome", is part of many conversations.
const MIN_TELLING_BYTES: usize = 80;

/// What a request says of whose conversation it is.
#[derive(Default)]
pub struct Owner {
    /// The conversation's id, where the agent gives one.
    pub named: Option<String>,
    /// Keeps apart the users who say the same words.
    pub user: String,
    /// The same for a request and its retry, and for no later request of the conversation.
    pub position: String,
}

pub fn position(steps: &[Step]) -> String {
    let mut hasher = DefaultHasher::new();
    for step in steps {
        match step {
            Step::Call(made) => (&made.id, &made.call.arguments, made.content()).hash(&mut hasher),
            Step::User(said) | Step::Answer(said) | Step::Remark(said) => said.hash(&mut hasher),
            Step::NewSession => {}
        }
    }
    hasher.finish().to_string()
}

/// What one conversation has done so far. It is kept under the conversation's latest turn.
#[derive(Default, Serialize, Deserialize)]
pub struct Trail {
    pub conversation: String,
    actions: Vec<Action>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Action {
    id: String,
    call: Call,
    /// A hash of the user's last message before it.
    after: String,
    /// How often the user had said just that, as they may say "yes" again later.
    times_said: usize,
    /// For a call whose result has not been seen: the position of the request that it answered.
    /// That is empty once another request has come.
    released_at: Option<String>,
}

/// Names `step` so that a later request which still holds it is known to go on from here.
fn anchor(step: &Step, last_said: &str) -> Option<String> {
    match step {
        Step::Call(made) if made.id.len() >= MIN_UNIQUE_ID_CHARS => Some(made.id.clone()),
        Step::Call(made) if !made.id.is_empty() => {
            Some(format!("{} {} {last_said}", made.id, made.call))
        }
        Step::Answer(said)
            if said.len() + last_said.len() >= MIN_TELLING_BYTES || said.contains(SIGN) =>
        {
            Some(format!("{said} {last_said}"))
        }
        _ => None,
    }
}

/// Each step, with the user's last message up to it.
fn with_last_said(steps: &[Step]) -> Vec<(&Step, &str)> {
    let mut last_said = "";
    let paired = |step| {
        last_said = Step::as_user(step).unwrap_or(last_said);
        (step, last_said)
    };
    steps.iter().map(paired).collect()
}

impl Action {
    fn is(&self, other: &Self) -> bool {
        self.id == other.id && self.call == other.call
    }

    fn has_its_id_in(&self, steps: &[Step]) -> bool {
        let is_it = |made: &CallStep| made.id == self.id && made.call.name == self.call.name;
        steps.iter().filter_map(Step::as_call).any(is_it)
    }

    /// An agent may store a call under an id of its own. `later` begins where the call's turn does.
    fn is_stored_anew_in(&self, later: &[Step]) -> bool {
        let turn = later.iter().take_while(|step| step.as_user().is_none());
        let is_it = |made: &CallStep| {
            made.status() != Status::Refused
                && made.call.name == self.call.name
                && same(&made.call.arguments, &self.call.arguments)
        };
        self.released_at.is_some() && turn.filter_map(Step::as_call).any(is_it)
    }
}

impl Trail {
    pub fn recall(steps: &[Step], owner: &Owner, memory: &ClientMemory) -> Option<Self> {
        const MAX_TRIES: usize = 4;
        let anchors =
            with_last_said(steps).into_iter().rev().filter_map(|(step, said)| anchor(step, said));
        let recalled = |name: String| memory.recall("trail", &format!("{} {name}", owner.user));
        match &owner.named {
            Some(id) => memory.recall("conversation", id),
            None => anchors.take(MAX_TRIES).find_map(recalled),
        }
    }

    /// The actions that `steps` lack, each with the place before which it belongs. They come with no
    /// result, so they vouch for nothing. A call that was let through is taken to have run, once the
    /// conversation has moved on.
    pub fn trimmed_from(&self, steps: &[Step], owner: &Owner) -> Vec<(usize, Step)> {
        let is_lacking = |action: &&Action| {
            action.released_at.as_ref() != Some(&owner.position) && !action.has_its_id_in(steps)
        };
        let lacking: Vec<&Action> = self.actions.iter().filter(is_lacking).collect();
        if lacking.is_empty() {
            return Vec::new();
        }
        let said: Vec<Option<String>> =
            steps.iter().map(|step| step.as_user().map(sha256)).collect();
        let placed = |action: &Action| {
            let alike = (0..said.len()).filter(|at| said[*at].as_ref() == Some(&action.after));
            let place = alike.take(action.times_said).last().map_or(0, |place| place + 1);
            let made = CallStep { id: action.id.clone(), call: action.call.clone(), result: None };
            (!action.is_stored_anew_in(&steps[place..]))
                .then(|| (place, Step::Call(Arc::new(made))))
        };
        lacking.into_iter().filter_map(placed).collect()
    }

    /// The actions in `steps`, and those that the `reply` lets through.
    pub fn of(
        conversation: String,
        steps: &[Step],
        reply: &[Step],
        owner: &Owner,
        may_act: impl Fn(&str) -> bool,
    ) -> Self {
        let (mut actions, mut last_said, mut times_said) = (Vec::new(), "", HashMap::new());
        for (at, step) in steps.iter().chain(reply).enumerate() {
            if let Some(said) = step.as_user() {
                last_said = said;
                *times_said.entry(said).or_insert(0) += 1;
            }
            let Some(made) = step.as_call().filter(|made| made.status() == Status::Done) else {
                continue;
            };
            if !made.call.name.is_empty() && may_act(&made.call.name) {
                actions.push((at, made, last_said, times_said.get(last_said).copied()));
            }
        }
        let latest = actions.drain(actions.len().saturating_sub(MAX_ACTIONS)..);
        let actions = latest.map(|(at, made, said, times_said)| Action {
            id: made.id.clone(),
            call: made.call.clone(),
            after: sha256(said),
            times_said: times_said.unwrap_or(0),
            released_at: if at >= steps.len() {
                Some(owner.position.clone())
            } else {
                made.result.is_none().then(String::new)
            },
        });
        Self { conversation, actions: actions.collect() }
    }

    /// With the actions that only `earlier` knows, which a side request under the same id lacks.
    pub fn after(mut self, earlier: &Self) -> Self {
        // Such a request lacks the user's message too, so only `earlier` knows where they belong.
        for own in self.actions.iter_mut().filter(|own| own.released_at.as_deref() == Some("")) {
            if let Some(old) = earlier.actions.iter().rfind(|old| old.is(own)) {
                let released_at = old.released_at.as_ref().map(|_| String::new());
                *own = Action { released_at, ..old.clone() };
            }
        }
        let is_lacking = |old: &&Action| {
            old.released_at.is_none() && !self.actions.iter().any(|own| own.is(old))
        };
        let lacking: Vec<Action> = earlier.actions.iter().filter(is_lacking).cloned().collect();
        self.actions.splice(..0, lacking);
        self.actions.drain(..self.actions.len().saturating_sub(MAX_ACTIONS));
        self
    }

    /// Keeps it under the last of `steps` that can be known again, and under each step of the `reply`.
    pub fn keep(&self, steps: &[Step], reply: &[Step], owner: &Owner, memory: &ClientMemory) {
        if let Some(id) = &owner.named {
            return memory.keep("conversation", id, self);
        }
        let paired = with_last_said(steps);
        let last_said = paired.last().map_or("", |(_, said)| said);
        let latest = paired.iter().rev().find_map(|(step, said)| anchor(step, said));
        // A request that is trimmed back to the guard's question must still find what the yes was used for.
        let question = paired
            .iter()
            .rfind(|(step, _)| matches!(step, Step::Answer(said) if said.contains(SIGN)));
        let question = question.and_then(|(step, said)| anchor(step, said));
        for name in latest
            .into_iter()
            .chain(question)
            .chain(reply.iter().filter_map(|step| anchor(step, last_said)))
        {
            memory.keep("trail", &format!("{} {name}", owner.user), self);
        }
    }
}
