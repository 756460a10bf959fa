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
    ops::Range,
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
    /// A hash of the last call before it in its turn that only read, and of its result.
    last_read: Option<String>,
    /// For a call whose result has not been seen: the position of the request that it answered.
    /// That is empty once another request has come.
    released_at: Option<String>,
}

/// Names `step` so that a later request which still holds it is known to go on from here.
fn anchor(step: &Step, last_said: &str) -> Option<String> {
    match step {
        Step::Call(made) if made.id.len() >= MIN_UNIQUE_ID_CHARS => Some(made.id.clone()),
        // Many conversations open with the same words and the same short id, and differ in the result.
        Step::Call(made) if !made.id.is_empty() => {
            Some(format!("{} {} {last_said}", made.id, hash_of(made)))
        }
        Step::Answer(said)
            if said.len() + last_said.len() >= MIN_TELLING_BYTES || said.contains(SIGN) =>
        {
            Some(format!("{said} {last_said}"))
        }
        _ => None,
    }
}

/// The names under which `step` may be kept: as a request held it, or as a reply gave it, with no result.
fn anchors(step: &Step, last_said: &str) -> Vec<String> {
    let as_released = step.as_call().map(|made| without_result(&made.id, &made.call));
    let forms = [step].into_iter().chain(&as_released);
    let mut names: Vec<String> = forms.filter_map(|step| anchor(step, last_said)).collect();
    names.dedup();
    names
}

fn without_result(id: &str, call: &Call) -> Step {
    Step::Call(Arc::new(CallStep { id: id.into(), call: call.clone(), result: None }))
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

/// With the result, as the same look-up after an action may give back what the action wrote.
fn hash_of(made: &CallStep) -> String {
    sha256(&format!("{} {}", made.call, made.content()))
}

impl Action {
    fn makes(&self, call: &Call) -> bool {
        self.call.name == call.name && same(&self.call.arguments, &call.arguments)
    }

    /// An agent may give every call the same short id, or store a call under an id of its own.
    fn has_its_id(&self, id: &str, call: &Call) -> bool {
        self.id == id && id.len() >= MIN_UNIQUE_ID_CHARS && self.call.name == call.name
    }

    /// Under a short id the arguments must agree too, though an agent may have added their defaults.
    fn has_its_id_and_arguments(&self, id: &str, call: &Call) -> bool {
        let mut own = self.call.arguments.as_object().into_iter().flatten();
        self.id == id
            && self.call.name == call.name
            && own.all(|(name, value)| same(value, &call.arguments[name]))
    }

    /// The places of its turn. `said` holds a hash of each step that is the user's.
    fn turn(&self, said: &[Option<String>]) -> Range<usize> {
        let alike = (0..said.len()).filter(|at| said[*at].as_ref() == Some(&self.after));
        let start = alike.take(self.times_said).last().map_or(0, |place| place + 1);
        start..(start..said.len()).find(|at| said[*at].is_some()).unwrap_or(said.len())
    }
}

/// Pairs each of `actions` with the last of `others` that it `fits`, and leaves both lists without them.
fn pair_off<T>(
    actions: &mut Vec<&Action>,
    others: &mut Vec<T>,
    fits: impl Fn(&Action, &T) -> bool,
    mut paired: impl FnMut(&Action, T),
) {
    for at in (0..actions.len()).rev() {
        if let Some(other) = others.iter().rposition(|other| fits(actions[at], other)) {
            paired(actions.remove(at), others.remove(other));
        }
    }
}

impl Trail {
    pub fn recall(steps: &[Step], owner: &Owner, memory: &ClientMemory) -> Option<Self> {
        const MAX_TRIES: usize = 4;
        let latest = with_last_said(steps).into_iter().rev();
        let names =
            latest.map(|(step, said)| anchors(step, said)).filter(|names| !names.is_empty());
        let recalled = |name: String| memory.recall("trail", &format!("{} {name}", owner.user));
        match &owner.named {
            Some(id) => memory.recall("conversation", id),
            None => names.take(MAX_TRIES).flatten().find_map(recalled),
        }
    }

    /// The actions that `steps` lack, each with the place before which it belongs. They come with no
    /// result, so they vouch for nothing. A call that was let through is taken to have run, once the
    /// conversation has moved on.
    pub fn trimmed_from(&self, steps: &[Step], owner: &Owner) -> Vec<(usize, Step)> {
        let is_no_retry = |action: &&Action| action.released_at.as_ref() != Some(&owner.position);
        let mut lacking: Vec<&Action> = self.actions.iter().filter(is_no_retry).collect();
        let mut calls: Vec<(usize, &CallStep)> =
            steps.iter().enumerate().filter_map(|(at, step)| Some((at, step.as_call()?))).collect();
        let by_id =
            |action: &Action, (_, made): &(_, &CallStep)| action.has_its_id(&made.id, &made.call);
        pair_off(&mut lacking, &mut calls, by_id, |_, _| {});
        if lacking.is_empty() {
            return Vec::new();
        }
        let said: Vec<Option<String>> =
            steps.iter().map(|step| step.as_user().map(sha256)).collect();
        let by_content = |action: &Action, (at, made): &(usize, &CallStep)| {
            made.status() != Status::Refused
                && action.makes(&made.call)
                && action.turn(&said).contains(at)
        };
        pair_off(&mut lacking, &mut calls, by_content, |_, _| {});
        let by_both = |action: &Action, (_, made): &(_, &CallStep)| {
            action.has_its_id_and_arguments(&made.id, &made.call)
        };
        pair_off(&mut lacking, &mut calls, by_both, |_, _| {});
        let placed = |action: &Action| {
            let turn = action.turn(&said);
            // Before the look-up that gave its values, it would make those seem to be its echo.
            let is_last_read = |at: &usize| {
                steps[*at].as_call().is_some_and(|made| Some(hash_of(made)) == action.last_read)
            };
            let place = turn.clone().find(is_last_read).map_or(turn.start, |at| at + 1);
            (place, without_result(&action.id, &action.call))
        };
        lacking.into_iter().map(placed).collect()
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
        let mut last_read = None;
        for (at, step) in steps.iter().chain(reply).enumerate() {
            if let Some(said) = step.as_user() {
                (last_said, last_read) = (said, None);
                *times_said.entry(said).or_insert(0) += 1;
            }
            let Some(made) = step.as_call().filter(|made| made.status() == Status::Done) else {
                continue;
            };
            if !made.call.name.is_empty() && may_act(&made.call.name) {
                actions.push((at, made, last_said, times_said.get(last_said).copied(), last_read));
            } else {
                last_read = Some(made);
            }
        }
        let latest = actions.drain(actions.len().saturating_sub(MAX_ACTIONS)..);
        let actions = latest.map(|(at, made, said, times_said, last_read)| Action {
            id: made.id.clone(),
            call: made.call.clone(),
            after: sha256(said),
            times_said: times_said.unwrap_or(0),
            last_read: last_read.map(hash_of),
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
        let mut lacking: Vec<&Action> = earlier.actions.iter().collect();
        let is_old = |own: &&mut Action| own.released_at.as_ref().is_none_or(String::is_empty);
        let mut known: Vec<&mut Action> = self.actions.iter_mut().filter(is_old).collect();
        // Such a request may lack the user's message too, so only `earlier` knows where they belong.
        let put_back = |old: &Action, own: &mut Action| {
            let released_at = old.released_at.as_ref().and(own.released_at.take());
            *own = Action { released_at, call: own.call.clone(), ..old.clone() };
        };
        pair_off(&mut lacking, &mut known, |old, own| old.has_its_id(&own.id, &own.call), put_back);
        let by_content = |old: &Action, own: &&mut Action| {
            old.makes(&own.call) && (&old.after, old.times_said) == (&own.after, own.times_said)
        };
        pair_off(&mut lacking, &mut known, by_content, put_back);
        pair_off(
            &mut lacking,
            &mut known,
            |old, own| old.has_its_id_and_arguments(&own.id, &own.call),
            put_back,
        );
        let lacking: Vec<Action> =
            lacking.into_iter().filter(|old| old.released_at.is_none()).cloned().collect();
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
