//! OpenAI's Responses.

use super::{Dialect, Kind, Later, OwnWords, append};
use crate::{
    domain::tool::{Output, parse_arguments},
    guard::proxy::{past::own_id, reply::may_hold_a_call},
    model::ModelToolCall,
    transcript::items::is_reasoning,
    util::json::{items, merge, remove, text},
    values::is_empty,
};
use serde_json::{Value, json};

#[derive(Default)]
pub struct Responses {
    /// The first reply's. Clients refuse a stream whose id changes.
    id: Value,
    has_started: bool,
    events_sent: u64,
    /// The items that have gone out whole, and how many of them earlier replies gave.
    items: Vec<Value>,
    earlier_items: usize,
}

fn is_ending(event: &Value) -> bool {
    ["response.completed", "response.incomplete", "response.failed"].contains(&text(&event["type"]))
}

/// Whether `known` is a call, and `told_anew` differs in something that a client could act on.
fn is_another_call(known: &Value, told_anew: &Value) -> bool {
    let differs = |key: &&str| match *key {
        _ if is_empty(&known[key]) => false,
        "arguments" => parse_arguments(&known[key]) != parse_arguments(&told_anew[key]),
        _ => known[key] != told_anew[key],
    };
    // An edit or a command is filled in as it streams, so it counts once its item is whole.
    let is_whole = known["status"] != "in_progress";
    may_hold_a_call(known)
        && (["type", "name", "namespace", "call_id", "arguments", "input"].iter().any(differs)
            || (is_whole && ["operation", "action"].iter().any(differs)))
}

/// A client may take a call's arguments from these events alone.
fn follow_arguments(output: &mut Vec<Value>, event: &Value) {
    let kind = text(&event["type"]);
    let Some(key) =
        ["arguments", "input"].into_iter().find(|key| kind.contains(&format!("_call_{key}.")))
    else {
        return;
    };
    let place = output.iter().rposition(|item| item["id"] == event["item_id"]);
    let Some(known) = place.or(output.len().checked_sub(1)).map(|place| &mut output[place]) else {
        return;
    };
    if kind.ends_with(".delta") {
        return append(known, key, text(&event["delta"]));
    }
    let mut whole = known.clone();
    merge(&mut whole, json!({key: event[key]}));
    if is_another_call(known, &whole) { output.push(whole) } else { *known = whole }
}

impl Dialect for Responses {
    fn parts<'a>(&self, reply: &'a Value) -> &'a [Value] {
        items(&reply["output"])
    }

    fn was_cut_off(&self, reply: &Value) -> bool {
        reply["status"] == "incomplete" || reply["status"] == "failed"
    }

    fn results(&self, reply: &Value, told: &[(&ModelToolCall, &Output)]) -> Vec<Value> {
        let result = |(made, output): &(&ModelToolCall, &Output)| {
            let item = self.parts(reply).iter().find(|item| item["call_id"] == made.id.as_str());
            let kind = item.map_or("function_call", |item| text(&item["type"]));
            let mut result = json!({"type": format!("{kind}_output"), "call_id": made.id, "output": output.content});
            match kind {
                "apply_patch_call" => result["status"] = "failed".into(),
                "shell_call" => {
                    result["output"] = json!([{"stdout": "", "stderr": output.content, "outcome": {"type": "exit", "exit_code": 1}}])
                }
                _ => {}
            }
            result
        };
        told.iter().map(result).collect()
    }

    fn as_history(&self, reply: &Value, request: &Value) -> Vec<Value> {
        let mut all = self.parts(reply).to_vec();
        // The provider could not find such reasoning again, nor take an item that it led to.
        let is_lost = |item: &Value| {
            request["store"] == false && is_reasoning(item) && item["encrypted_content"].is_null()
        };
        if all.iter().any(is_lost) {
            all.retain(|item| !is_lost(item));
            all.iter_mut().for_each(|item| drop(remove(item, "id")));
        }
        all
    }

    fn say_instead(&self, reply: &mut Value, words: &OwnWords) {
        let part = match words.is_refusal {
            true => json!({"type": "refusal", "refusal": words.text}),
            false => json!({"type": "output_text", "text": words.text, "annotations": []}),
        };
        let message = json!({"type": "message", "id": own_id(words.text), "role": "assistant", "status": "completed", "content": [part]});
        merge(
            reply,
            json!({"output": Vec::from_iter((!words.text.is_empty()).then_some(message))}),
        );
    }

    fn follow(&self, reply: &mut Value, event: &Value) -> Kind {
        if reply.is_null() {
            *reply = json!({"output": []});
        }
        let (kind, response) = (text(&event["type"]), &event["response"]);
        let mut output = reply["output"].as_array_mut().map(std::mem::take).unwrap_or_default();
        // Clients differ on which telling of an item they go by, so a call counts in each that is whole.
        let mut add = |item: &Value, is_whole: bool| {
            let is_its = |known: &&mut Value| {
                (known["id"].is_string() && known["id"] == item["id"])
                    || (known["call_id"].is_string() && known["call_id"] == item["call_id"])
                    || **known == *item
            };
            match output.iter_mut().rev().find(is_its) {
                Some(known) if is_another_call(known, item) => output.push(item.clone()),
                Some(known) if is_whole => *known = item.clone(),
                Some(_) => {}
                None => output.push(item.clone()),
            }
        };
        event.get("item").into_iter().for_each(|item| add(item, kind.ends_with(".done")));
        items(&response["output"]).iter().for_each(|item| add(item, true));
        follow_arguments(&mut output, event);
        if response.is_object() {
            merge(reply, response.clone());
        }
        reply["output"] = output.into();
        if kind == "error" {
            reply["error"] = event.clone();
        }
        match kind {
            _ if kind == "error" || is_ending(event) => Kind::Last,
            _ if may_hold_a_call(&event["item"])
                || items(&response["output"]).iter().any(may_hold_a_call) =>
            {
                Kind::Held
            }
            _ if kind.contains("_call_arguments") || kind.contains("_call_input") => Kind::Held,
            _ if kind.ends_with(".done") => Kind::Pause,
            _ => Kind::Plain,
        }
    }

    fn send(&mut self, event: &mut Value, later: Option<&Later>) -> bool {
        let is_opening = ["response.created", "response.queued", "response.in_progress"]
            .contains(&text(&event["type"]));
        if let Some(later) = later.filter(|_| event.is_object()) {
            if is_opening && self.has_started {
                return false;
            }
            if let Some(index) = event["output_index"].as_u64() {
                event["output_index"] = index.saturating_add(self.earlier_items as u64).into();
            }
            if is_ending(event) {
                let output =
                    [&self.items[..self.earlier_items], items(&event["response"]["output"])]
                        .concat();
                merge(event, json!({"response": {"output": output, "usage": later.usage}}));
                if !self.id.is_null() {
                    merge(event, json!({"response": {"id": self.id}}));
                }
            }
            event["sequence_number"] = self.events_sent.into();
        }
        if self.id.is_null() {
            self.id = event["response"]["id"].clone();
        }
        self.events_sent = event["sequence_number"]
            .as_u64()
            .unwrap_or(self.events_sent)
            .saturating_add(event.is_object().into());
        self.items
            .extend((event["type"] == "response.output_item.done").then(|| event["item"].clone()));
        true
    }

    fn next_reply(&mut self) {
        (self.has_started, self.earlier_items) = (self.events_sent > 0, self.items.len());
    }

    fn sent_items(&self) -> &[Value] {
        &self.items[..self.earlier_items]
    }
}
