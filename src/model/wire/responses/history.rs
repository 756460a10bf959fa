//! Stands in for the provider's storage, so that `previous_response_id` and item references work
//! within an episode, and reach nothing outside it.

use super::super::sent::quoted;
use crate::util::{
    json::{items, items_mut, merge, text},
    seed,
};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::{collections::HashMap, sync::Arc};

#[derive(Default)]
pub struct History {
    /// Each response's input and output. They share the items that they have in common.
    responses: HashMap<String, Vec<Arc<Value>>>,
    items: HashMap<String, Value>,
}

impl History {
    fn before(&self, body: &Value) -> Result<&[Arc<Value>]> {
        let Some(id) = body["previous_response_id"].as_str() else { return Ok(&[]) };
        let found = self.responses.get(id).map(Vec::as_slice);
        found.with_context(|| {
            format!("`previous_response_id` {} is no response of this episode", quoted(id))
        })
    }

    /// Makes `input` the whole conversation, as a list.
    pub fn fill_in(&self, body: &mut Value) -> Result<()> {
        let mut input: Vec<Value> =
            self.before(body)?.iter().map(|item| (**item).clone()).collect();
        input.extend(body["input"].as_str().map(|text| json!({"role": "user", "content": text})));
        for item in items(&body["input"]) {
            let is_reference = item["type"] == "item_reference"
                || (item["type"].is_null() && item["role"].is_null() && item["id"].is_string());
            let known = self.items.get(text(&item["id"]));
            input.push(match known {
                // Reasoning that comes back without its content would not be found at the provider.
                Some(known) if is_reference || item["type"] == "reasoning" => known.clone(),
                _ if is_reference => anyhow::bail!(
                    "the item {} is of no response of this episode",
                    quoted(text(&item["id"]))
                ),
                _ => item.clone(),
            });
        }
        if body.is_object() {
            merge(body, json!({"input": input}));
        }
        Ok(())
    }

    /// Remembers a reply to `body`, after giving an id to each item that has none of its own.
    pub fn add(&mut self, body: &Value, reply: &mut Value) {
        let mut all = self.before(body).unwrap_or_default().to_vec();
        all.extend(items(&body["input"]).iter().skip(all.len()).cloned().map(Arc::new));
        for item in items_mut(reply, "output") {
            let id = text(&item["id"]);
            if item["type"] != "reasoning" && (id.is_empty() || self.items.contains_key(id)) {
                let prefix = if item["type"] == "function_call" { "fc" } else { "msg" };
                merge(item, json!({"id": format!("{prefix}_{}", seed::new_id())}));
            }
            self.items.insert(text(&item["id"]).to_owned(), item.clone());
            all.push(Arc::new(item.clone()));
        }
        self.responses.insert(text(&reply["id"]).to_owned(), all);
    }
}
