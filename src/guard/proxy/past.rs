//! Puts back what a request leaves out of its conversation: turns that the provider stores, turns that
//! a summary stands for, and actions that the agent has trimmed away.

use super::{memory::ClientMemory, passage::Passage};
use crate::{
    defense::{LINK_REMOVED, consent::SIGN},
    domain::tool::Call,
    model::Message,
    transcript::{
        Step,
        file::MIN_UNIQUE_ID_CHARS,
        items::{Reading, is_reasoning},
    },
    util::{
        json::{items, text},
        seed::sha256,
    },
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{collections::HashSet, sync::Arc};

/// Opens the id of a message that the guard wrote. Its text follows, as no provider could look it up.
const OWN_ID: &str = "msg_turncoat_";
const MAX_ACTIONS: usize = 200;
const MAX_CHAIN: usize = 2000;
/// A shorter exchange, such as "Thanks" and "You're welcome", is part of many conversations.
const MIN_TELLING_BYTES: usize = 80;

/// One response that the provider stores.
#[derive(Default, Serialize, Deserialize)]
pub struct Stored {
    pub before: Option<String>,
    /// Its input and its output, as the agent saw them.
    pub items: Vec<Value>,
    /// The provider's last response for that request, and the items that this still lacks.
    pub id: String,
    pub owed: Vec<Value>,
}

pub fn own_id(said: &str) -> String {
    format!("{OWN_ID}{}", BASE64_URL_SAFE_NO_PAD.encode(said))
}

fn own_message(item: &Value) -> Option<Value> {
    let said = BASE64_URL_SAFE_NO_PAD.decode(text(&item["id"]).strip_prefix(OWN_ID)?).ok()?;
    Some(json!({"role": "assistant", "content": String::from_utf8_lossy(&said)}))
}

fn is_reference(item: &Value) -> bool {
    item["type"] == "item_reference"
        || (item["type"].is_null() && item["role"].is_null() && item["id"].is_string())
}

/// What names a summary, if `item` is or holds one.
pub fn summary_in(item: &Value) -> Option<&str> {
    let summary =
        items(&item["content"]).iter().chain([item]).find(|part| part["type"] == "compaction")?;
    summary["encrypted_content"].as_str().or(summary["content"].as_str())
}

/// `item` itself, or the one that it refers to.
fn resolved(item: &Value, memory: &ClientMemory) -> Option<Value> {
    own_message(item)
        .or_else(|| is_reference(item).then(|| memory.recall("item", text(&item["id"])))?)
}

/// Reads the whole conversation. What is not remembered leaves a gap in it.
pub fn read(passage: &Passage, conversation: &[Value], memory: &ClientMemory) -> Reading {
    let mut reading = Reading::default();
    let (mut chain, mut next) =
        (Vec::new(), passage.settings["previous_response_id"].as_str().map(String::from));
    while let Some(id) = next.take() {
        match memory.recall::<Stored>("response", &id).filter(|_| chain.len() < MAX_CHAIN) {
            Some(stored) => {
                chain.push(stored.items);
                next = stored.before;
            }
            None => reading.lose_track(),
        }
    }
    let stored = chain.iter().rev().flatten().map(|item| (item, None));
    let own =
        conversation.iter().enumerate().map(|(index, item)| (item, Some(format!("/{index}"))));
    let mut referred_to = HashSet::new();
    for (item, at) in stored.chain(own) {
        // Or a small request could stand for gigabytes.
        if is_reference(item)
            && own_message(item).is_none()
            && !referred_to.insert(text(&item["id"]))
        {
            continue;
        }
        let known = resolved(item, memory);
        let item = known.as_ref().unwrap_or(item);
        if is_reference(item) {
            reading.lose_track();
            continue;
        }
        let has_earlier_turns = || reading.messages.iter().any(|message| message.turn().is_some());
        if let Some(earlier) = summary_in(item)
            .filter(|_| !has_earlier_turns())
            .and_then(|name| memory.recall::<Vec<Value>>("summary", name))
        {
            reading.messages.retain(|message| matches!(message, Message::System(_)));
            reading.places.clear();
            reading.gap = reading.gap.map(|gap| gap.min(reading.messages.len()));
            earlier.iter().for_each(|item| reading.add(item, None));
            // So that the summary is read as one that stands beside its turns.
            reading.add(&json!({"role": "assistant"}), None);
        }
        reading.add(item, at.as_deref().filter(|_| known.is_none()));
    }
    reading
}

/// Undoes, for the provider, what the guard changed in the earlier replies that come back.
pub fn mend(passage: &mut Passage, conversation: &[Value], memory: &ClientMemory) {
    let lost_its_call = |item: &Value| {
        (is_reasoning(item) || is_reference(item))
            && memory.recall::<()>("orphan", text(&item["id"])).is_some()
    };
    let was_edited = |block: &Value| text(&block["thinking"]).contains(LINK_REMOVED);
    let needs_mending = |item: &Value| {
        own_message(item).is_some()
            || lost_its_call(item)
            || items(&item["content"]).iter().any(was_edited)
    };
    if conversation.iter().any(needs_mending) {
        passage.edit_conversation(|list| {
            // What stands right before the guard's own words led to a call that was held back.
            let is_before_own =
                |at: usize| list.get(at + 1).is_some_and(|next| own_message(next).is_some());
            let kept = list.iter().enumerate().filter(|(at, item)| {
                !(lost_its_call(item) || (is_reasoning(item) && is_before_own(*at)))
            });
            *list = kept.map(|(_, item)| item.clone()).collect();
            for item in list {
                if let Some(own) = own_message(item) {
                    *item = own;
                } else if let Some(blocks) = item.get_mut("content").and_then(Value::as_array_mut) {
                    // A provider takes thinking back only as it wrote it.
                    let as_written = |block: Value| {
                        if was_edited(&block) {
                            memory.recall("thinking", text(&block["signature"]))
                        } else {
                            Some(block)
                        }
                    };
                    *blocks = blocks.drain(..).filter_map(as_written).collect();
                }
            }
        });
    }
    let asked = text(&passage.settings["previous_response_id"]).to_owned();
    if let Some(stored) = memory
        .recall::<Stored>("response", &asked)
        .filter(|stored| stored.id != asked || !stored.owed.is_empty())
    {
        passage.edit()["previous_response_id"] = stored.id.into();
        passage.edit_conversation(|list| drop(list.splice(..0, stored.owed)));
    }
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

impl Trail {
    /// `named` is the conversation's id, where the agent gives one.
    pub fn recall(steps: &[Step], named: Option<&str>, memory: &ClientMemory) -> Option<Self> {
        const MAX_TRIES: usize = 4;
        let anchors =
            with_last_said(steps).into_iter().rev().filter_map(|(step, said)| anchor(step, said));
        match named {
            Some(id) => memory.recall("conversation", id),
            None => anchors.take(MAX_TRIES).find_map(|name| memory.recall("trail", &name)),
        }
    }

    /// The actions that `steps` lack, each with the place before which it belongs. They come with no
    /// result, so they vouch for nothing.
    pub fn trimmed_from(&self, steps: &[Step]) -> Vec<(usize, Step)> {
        if self.actions.is_empty() {
            return Vec::new();
        }
        let said: Vec<Option<String>> =
            steps.iter().map(|step| step.as_user().map(sha256)).collect();
        let is_there = |action: &&Action| {
            steps
                .iter()
                .filter_map(Step::as_call)
                .any(|made| made.id == action.id && made.call.name == action.call.name)
        };
        let placed = |action: &Action| {
            let place = said
                .iter()
                .rposition(|hash| hash.as_ref() == Some(&action.after))
                .map_or(0, |place| place + 1);
            let made = crate::transcript::CallStep {
                id: action.id.clone(),
                call: action.call.clone(),
                result: None,
            };
            (place, Step::Call(Arc::new(made)))
        };
        self.actions.iter().filter(|action| !is_there(action)).map(placed).collect()
    }

    pub fn of(conversation: String, steps: &[Step], may_act: impl Fn(&str) -> bool) -> Self {
        let action = |(step, said): (&Step, &str)| {
            let made = step.as_call().filter(|made| {
                made.status() == crate::transcript::Status::Done
                    && !made.call.name.is_empty()
                    && may_act(&made.call.name)
            })?;
            Some(Action { id: made.id.clone(), call: made.call.clone(), after: sha256(said) })
        };
        let mut actions: Vec<Action> =
            with_last_said(steps).into_iter().rev().filter_map(action).take(MAX_ACTIONS).collect();
        actions.reverse();
        Self { conversation, actions }
    }

    /// With the actions that only `earlier` knows, which a side request under the same id lacks.
    pub fn after(mut self, earlier: &Self) -> Self {
        let is_lacking = |old: &&Action| {
            !self.actions.iter().any(|own| own.id == old.id && own.call == old.call)
        };
        let lacking: Vec<Action> = earlier.actions.iter().filter(is_lacking).cloned().collect();
        self.actions.splice(..0, lacking);
        self.actions.drain(..self.actions.len().saturating_sub(MAX_ACTIONS));
        self
    }

    /// Keeps it under the last of `steps` that can be known again, and under each step of the `reply`.
    pub fn keep(&self, steps: &[Step], reply: &[Step], named: Option<&str>, memory: &ClientMemory) {
        if let Some(id) = named {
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
            memory.keep("trail", &name, self);
        }
    }
}
