//! Chat Completions.

use super::{Dialect, Kind, Later, OwnWords, append};
use crate::{
    domain::tool::Output,
    guard::proxy::reply::may_hold_a_call,
    model::ModelToolCall,
    util::json::{items, merge, remove, text, without_nulls},
};
use serde_json::{Value, json};

#[derive(Default)]
pub struct Chat {
    id: Value,
    has_sent_role: bool,
    has_sent_text: bool,
    /// A later reply's text has begun, on a line of its own.
    has_gone_on: bool,
}

/// Names come whole, and some servers repeat them. All other strings come in pieces.
fn add_delta(whole: &mut Value, delta: &Value) {
    for (key, piece) in
        delta.as_object().into_iter().flatten().filter(|(_, piece)| !piece.is_null())
    {
        let is_whole = ["role", "id", "type", "format"].contains(&key.as_str())
            || (key == "name" && whole[key] == *piece);
        match piece {
            Value::String(piece) if piece.is_empty() && !whole[key].is_null() => {}
            Value::String(piece) if !is_whole => append(whole, key, piece),
            Value::Object(_) => {
                if !whole[key].is_object() {
                    whole[key] = json!({});
                }
                add_delta(&mut whole[key], piece);
            }
            Value::Array(pieces) => {
                let mut list = whole[key].as_array_mut().map(std::mem::take).unwrap_or_default();
                pieces.iter().for_each(|piece| add_to_list(&mut list, piece));
                whole[key] = list.into();
            }
            _ => whole[key] = piece.clone(),
        }
    }
}

/// Some servers give each call the same index or none, and then a new id tells them apart.
fn add_to_list(list: &mut Vec<Value>, piece: &Value) {
    let is_its = |known: &&mut Value| {
        known["index"] == piece["index"]
            && (text(&piece["id"]).is_empty()
                || known["id"] == piece["id"]
                || piece["function"]["name"].is_null())
    };
    match list.iter_mut().rev().find(is_its).filter(|known| known.is_object() && piece.is_object())
    {
        Some(known) => add_delta(known, piece),
        None => list.push(piece.clone()),
    }
}

impl Dialect for Chat {
    fn parts<'a>(&self, reply: &'a Value) -> &'a [Value] {
        std::slice::from_ref(&reply["choices"][0]["message"])
    }

    fn was_cut_off(&self, reply: &Value) -> bool {
        ["length", "content_filter", "error"].contains(&text(&reply["choices"][0]["finish_reason"]))
    }

    fn results(&self, reply: &Value, told: &[(&ModelToolCall, &Output)]) -> Vec<Value> {
        let is_older_form = items(&self.parts(reply)[0]["tool_calls"]).is_empty();
        let result = |(made, output): &(&ModelToolCall, &Output)| match is_older_form {
            true => json!({"role": "function", "name": made.call.name, "content": output.content}),
            false => json!({"role": "tool", "tool_call_id": made.id, "content": output.content}),
        };
        told.iter().map(result).collect()
    }

    fn as_history(&self, reply: &Value, _: &Value) -> Vec<Value> {
        let mut message = without_nulls(self.parts(reply)[0].clone());
        crate::util::json::items_mut(&mut message, "tool_calls")
            .iter_mut()
            .for_each(|call| drop(remove(call, "index")));
        merge(&mut message, json!({"role": "assistant"}));
        vec![message]
    }

    fn say_instead(&self, reply: &mut Value, words: &OwnWords) {
        let finish = if words.text.is_empty() {
            reply["choices"][0]["finish_reason"].clone()
        } else {
            "stop".into()
        };
        let message = match words.is_refusal && !words.text.is_empty() {
            true => json!({"role": "assistant", "content": null, "refusal": words.text}),
            false => json!({"role": "assistant", "content": words.text}),
        };
        merge(
            reply,
            json!({"choices": [{"index": 0, "message": message, "finish_reason": finish}]}),
        );
    }

    fn follow(&self, reply: &mut Value, event: &Value) -> Kind {
        if reply.is_null() {
            *reply = json!({"choices": [{"message": {}}]});
        }
        for (key, value) in event
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, value)| *key != "choices" && !value.is_null())
        {
            if reply[key] != *value {
                reply[key] = value.clone();
            }
        }
        let mut kind = if event["error"].is_null() { Kind::Plain } else { Kind::Last };
        for choice in items(&event["choices"]) {
            let deltas = [&choice["delta"], &choice["message"]];
            deltas.iter().for_each(|delta| add_delta(&mut reply["choices"][0]["message"], delta));
            if !text(&choice["finish_reason"]).is_empty() {
                reply["choices"][0]["finish_reason"] = choice["finish_reason"].clone();
            }
            if kind == Kind::Plain
                && (deltas.into_iter().any(may_hold_a_call)
                    || !text(&choice["finish_reason"]).is_empty())
            {
                kind = Kind::Held;
            }
        }
        kind
    }

    fn send(&mut self, event: &mut Value, later: Option<&Later>) -> bool {
        if let Some(later) = later.filter(|_| event.is_object()) {
            if !self.id.is_null() {
                event["id"] = self.id.clone();
            }
            if let Some(usage) = later.usage.as_ref().filter(|_| event["usage"].is_object()) {
                event["usage"] = usage.clone();
            }
        }
        if self.id.is_null() {
            self.id = event["id"].clone();
        }
        let Some(delta) = event.pointer_mut("/choices/0/delta").filter(|delta| delta.is_object())
        else {
            return true;
        };
        let has_text = !text(&delta["content"]).is_empty();
        if later.is_some() {
            // OpenAI's client would join two roles into one word.
            if self.has_sent_role {
                remove(delta, "role");
            }
            if has_text && !std::mem::replace(&mut self.has_gone_on, true) && self.has_sent_text {
                delta["content"] = format!("\n\n{}", text(&delta["content"])).into();
            }
        }
        self.has_sent_role |= !delta["role"].is_null();
        self.has_sent_text |= has_text;
        true
    }

    fn next_reply(&mut self) {
        self.has_gone_on = false;
    }
}
