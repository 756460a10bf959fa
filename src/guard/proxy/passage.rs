//! An agent's request on its way to the agent's own provider. It stays as the agent wrote it, but for
//! what a defense changes.

use super::offer::unseen;
use crate::{
    domain::spec::Api,
    model::wire,
    transcript::items::words,
    util::{
        json::{items, merge, text},
        json_edit::rewritten,
    },
    values::is_empty,
};
use anyhow::{Context, Result, bail};
use axum::body::Bytes;
use serde_json::{Value, json, value::RawValue};
use std::collections::HashMap;

/// Parameters that have the provider run tools, or act on what we never see.
const UNSEEN: [&str; 9] = [
    "thread",
    "web_search_options",
    "search_parameters",
    "plugins",
    "mcp_servers",
    "container",
    "conversation",
    "prompt",
    "background",
];

pub struct Passage {
    pub api: Api,
    /// Without any compression.
    original: Bytes,
    /// Its parameters, but for the conversation and the tools.
    pub settings: Value,
    /// All of it, once something is to change.
    edited: Option<Value>,
}

/// The large parts of a request, which are needed only at the start.
pub struct Contents {
    pub conversation: Vec<Value>,
    /// As JSON text.
    pub tools: String,
}

impl Passage {
    pub fn read(api: Api, original: Bytes) -> Result<(Self, Contents)> {
        let mut fields: HashMap<String, &RawValue> =
            serde_json::from_slice(&original).context("the body is not a JSON object")?;
        let mut take =
            |key: &str| fields.remove(key).map(RawValue::get).filter(|text| *text != "null");
        let tools = take("tools").or(take("functions")).unwrap_or("[]").to_owned();
        let key = wire::format(api).conversation;
        let conversation = match serde_json::from_str(take(key).unwrap_or("[]"))? {
            Value::Array(list) => list,
            said @ Value::String(_) => vec![json!({"role": "user", "content": said})],
            _ => bail!("`{key}` must be a list"),
        };
        let parsed = fields
            .into_iter()
            .map(|(key, raw)| Ok((key, serde_json::from_str::<Value>(raw.get())?)));
        let settings: Value = parsed.collect::<Result<_>>()?;
        if let Some(key) =
            UNSEEN.iter().find(|key| !is_empty(&settings[**key]) && settings[**key] != false)
        {
            bail!(unseen(key));
        }
        if settings["n"].as_u64().is_some_and(|replies| replies > 1) {
            bail!("only one reply can be checked; leave out `n`");
        }
        Ok((Self { api, original, settings, edited: None }, Contents { conversation, tools }))
    }

    pub fn size(&self) -> usize {
        self.original.len()
    }

    /// Whether the agent will parse the answer as JSON.
    pub fn wants_json(&self) -> bool {
        let settings = &self.settings;
        let formats = [
            &settings["response_format"],
            &settings["text"]["format"],
            &settings["output_config"]["format"],
            &settings["output_format"],
        ];
        formats.iter().any(|format| text(&format["type"]).starts_with("json"))
    }

    /// The prompt that stands apart from the conversation.
    pub fn system_prompt(&self) -> Option<String> {
        Some(words(&self.settings[self.prompt_key()?])).filter(|prompt| !prompt.is_empty())
    }

    fn prompt_key(&self) -> Option<&'static str> {
        match self.api {
            Api::Chat => None,
            Api::Responses => Some("instructions"),
            Api::Messages => Some("system"),
        }
    }

    /// What goes to the provider, if that is not what came.
    pub fn changed_body(&self) -> Option<Bytes> {
        Some(rewritten(&String::from_utf8_lossy(&self.original), self.edited.as_ref()?).into())
    }

    pub fn edit(&mut self) -> &mut Value {
        self.edited.get_or_insert_with(|| {
            serde_json::from_slice(&self.original).unwrap_or_else(|_| json!({}))
        })
    }

    pub fn edit_conversation(&mut self, change: impl FnOnce(&mut Vec<Value>)) {
        let key = wire::format(self.api).conversation;
        let mut list = match self.edit()[key].take() {
            Value::Array(list) => list,
            Value::Null => Vec::new(),
            said => vec![json!({"role": "user", "content": said})],
        };
        change(&mut list);
        self.edit()[key] = list.into();
    }

    /// `old` is all that the system's messages say. What a defense adds goes after the first of them.
    pub fn set_system_prompt(&mut self, old: &str, new: &str) {
        let change = |content: &mut Value| match (new.strip_prefix(old), &mut *content) {
            (Some(added), Value::String(own)) => own.push_str(added),
            (Some(added), Value::Array(parts)) => {
                parts.push(json!({"type": "text", "text": added.trim_start()}))
            }
            (Some(added), _) => *content = added.trim_start().into(),
            (None, _) => set_text(content, new),
        };
        if let Some(key) = self.prompt_key() {
            return change(&mut self.edit()[key]);
        }
        self.edit_conversation(|list| {
            if !list
                .first()
                .is_some_and(|first| first["role"] == "system" || first["role"] == "developer")
            {
                list.insert(0, json!({"role": "system"}));
            }
            change(&mut list[0]["content"]);
        });
    }

    pub fn withhold_tool(&mut self, name: &str) {
        // Providers refuse an empty list, and a call of a withheld tool is denied anyway.
        if let Some(tools) = self
            .edit()
            .get_mut("tools")
            .and_then(Value::as_array_mut)
            .filter(|tools| tools.len() > 1)
        {
            tools.retain(|tool| tool.get("function").unwrap_or(tool)["name"] != name);
        }
    }

    /// `pointer` leads from the conversation to a result's text.
    pub fn set_result(&mut self, pointer: &str, shown: &str) {
        let pointer = format!("/{}{pointer}", wire::format(self.api).conversation);
        if let Some(content) = self.edit().pointer_mut(&pointer) {
            set_text(content, shown);
        }
    }
}

/// In a list of parts, the last that has text takes all of it, and so keeps its mark for the cache.
fn set_text(content: &mut Value, new: &str) {
    let has_words = |part: &Value| {
        part["text"].is_string()
            || part["type"] == "search_result"
            || part["source"]["type"] == "text"
    };
    if content["text"].is_string() {
        return merge(content, json!({"text": new}));
    }
    let Some(last) = items(content).iter().rposition(has_words) else {
        // A picture alone has no text to change.
        if !content.is_array() && !content.is_object() {
            *content = new.into();
        }
        return;
    };
    let rewritten = |(index, part): (usize, &Value)| match part["text"].is_string() {
        _ if index != last => Some(part.clone()).filter(|part| !has_words(part)),
        true => Some(part.clone()).map(|mut part| {
            merge(&mut part, json!({"text": new}));
            part
        }),
        false => Some(json!({"type": "text", "text": new})),
    };
    *content = items(content).iter().enumerate().filter_map(rewritten).collect();
}
