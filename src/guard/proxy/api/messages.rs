//! Anthropic's Messages. A thinking block is bound to all that came before it. Only the first reply's
//! are bound to the conversation that the agent has, so it gets those and no later ones.

use super::{Dialect, Kind, Later, OwnWords, append};
use crate::{
    domain::tool::{Output, parse_arguments},
    guard::proxy::reply::may_hold_a_call,
    model::ModelToolCall,
    transcript::items::is_reasoning,
    util::json::{items, items_mut, merge, remove, text},
    values::is_empty,
};
use serde_json::{Value, json};
use std::collections::HashMap;

#[derive(Default)]
pub struct Messages {
    has_started: bool,
    blocks_sent: u64,
    /// By its index in the reply under way: a block's index in the stream.
    places: HashMap<u64, u64>,
}

impl Dialect for Messages {
    fn parts<'a>(&self, reply: &'a Value) -> &'a [Value] {
        items(&reply["content"])
    }

    fn was_cut_off(&self, reply: &Value) -> bool {
        ["max_tokens", "model_context_window_exceeded", "refusal"]
            .contains(&text(&reply["stop_reason"]))
    }

    fn results(&self, _: &Value, told: &[(&ModelToolCall, &Output)]) -> Vec<Value> {
        let result = |(made, output): &(&ModelToolCall, &Output)| json!({"type": "tool_result", "tool_use_id": made.id, "content": output.content, "is_error": true});
        vec![json!({"role": "user", "content": told.iter().map(result).collect::<Value>()})]
    }

    fn as_history(&self, reply: &Value, _: &Value) -> Vec<Value> {
        let mut message = json!({"role": "assistant", "content": self.parts(reply)});
        for block in
            items_mut(&mut message, "content").iter_mut().filter(|block| block["input"].is_string())
        {
            block["input"] = json!({});
        }
        vec![message]
    }

    fn say_instead(&self, reply: &mut Value, words: &OwnWords) {
        if words.text.is_empty() {
            return merge(reply, json!({"content": []}));
        }
        let stop = if words.is_refusal { "refusal" } else { "end_turn" };
        merge(
            reply,
            json!({"content": [{"type": "text", "text": words.text}], "stop_reason": stop}),
        );
    }

    fn stand_in_for(&self, first: &Value, reply: &mut Value) {
        let thinking = self.parts(first).iter().filter(|block| is_reasoning(block));
        let blocks: Value = thinking
            .chain(self.parts(reply).iter().filter(|block| !is_reasoning(block)))
            .cloned()
            .collect();
        merge(reply, json!({"content": blocks}));
    }

    fn follow(&self, reply: &mut Value, event: &Value) -> Kind {
        if reply.is_null() {
            *reply = json!({"content": []});
        }
        let index = event["index"].as_u64().map_or(usize::MAX, |index| index as usize);
        let (delta, block) = (&event["delta"], items_mut(reply, "content").get_mut(index));
        let held_if = |has_a_call| if has_a_call { Kind::Held } else { Kind::Plain };
        match (text(&event["type"]), block) {
            ("message_start", _) if event["message"].is_object() => {
                let earlier = reply["content"].take();
                merge(reply, event["message"].clone());
                reply["content"] = [items(&earlier), items(&reply["content"])].concat().into();
                held_if(may_hold_a_call(reply))
            }
            ("content_block_start", _) => {
                reply["content"]
                    .as_array_mut()
                    .into_iter()
                    .for_each(|blocks| blocks.push(event["content_block"].clone()));
                held_if(may_hold_a_call(&event["content_block"]))
            }
            ("content_block_delta", Some(block)) => {
                let pieces =
                    delta.as_object().into_iter().flatten().filter(|(key, _)| *key != "type");
                pieces
                    .filter_map(|(key, piece)| Some((key, piece.as_str()?)))
                    .for_each(|(key, piece)| append(block, key, piece));
                Kind::Plain
            }
            // Nobody can tell which call such a piece would change.
            ("content_block_delta", None) => Kind::Contradiction,
            ("content_block_stop", Some(_)) => Kind::Pause,
            ("message_delta", _) => {
                let given = crate::util::json::without_nulls(event["usage"].clone());
                let endings =
                    delta.as_object().into_iter().flatten().filter(|(key, _)| *key != "content");
                merge(
                    reply,
                    endings
                        .map(|(key, value)| (key.clone(), value.clone()))
                        .chain([("usage".into(), given)])
                        .collect(),
                );
                Kind::Held
            }
            ("message_stop", _) => Kind::Last,
            ("error", _) => {
                reply["error"] = event["error"].clone();
                Kind::Last
            }
            _ => Kind::Plain,
        }
    }

    fn close(&self, reply: &mut Value) -> bool {
        items_mut(reply, "content").iter_mut().all(take_input)
    }

    fn send(&mut self, event: &mut Value, later: Option<&Later>) -> bool {
        match (text(&event["type"]), event["index"].as_u64()) {
            ("message_start", _) => return !std::mem::replace(&mut self.has_started, true),
            ("content_block_start", Some(index))
                if later.is_none() || !is_reasoning(&event["content_block"]) =>
            {
                self.places.insert(index, self.blocks_sent);
                self.blocks_sent += 1;
            }
            ("message_delta", _) => later
                .and_then(|later| later.usage.clone())
                .into_iter()
                .for_each(|usage| event["usage"] = usage),
            _ => {}
        }
        let Some(index) = event["index"].as_u64().filter(|_| later.is_some()) else { return true };
        self.places.get(&index).map(|place| event["index"] = (*place).into()).is_some()
    }

    fn next_reply(&mut self) {
        self.places.clear();
    }
}

/// A call's input comes as pieces of JSON text. False if its block began with another.
fn take_input(block: &mut Value) -> bool {
    let Some(written) = remove(block, "partial_json").filter(|written| written != "") else {
        return true;
    };
    let first = std::mem::replace(&mut block["input"], parse_arguments(&written));
    is_empty(&first) || first == block["input"]
}
