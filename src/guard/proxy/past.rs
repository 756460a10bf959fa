//! Puts back what a request leaves out of its conversation: turns that the provider stores, and turns
//! that a summary stands for.

use super::{memory::ClientMemory, passage::Passage};
use crate::{
    defense::LINK_REMOVED,
    model::Message,
    transcript::items::{Reading, is_reasoning},
    util::json::{items, text},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::HashSet;

/// Opens the id of a message that the guard wrote. Its text follows, as no provider could look it up.
const OWN_ID: &str = "msg_turncoat_";
const MAX_CHAIN: usize = 2000;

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
