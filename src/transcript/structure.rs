//! Reads a result as its framework wrote it: JSON, JSON inside JSON, YAML or a printed Python value.

use super::printed;
use crate::util::{json::all_text, pattern, text::is_among};
use regex::Regex;
use serde_json::Value;
use std::sync::LazyLock;

/// How often text inside text is read again.
const MAX_LAYERS: usize = 4;
const BLOCK_KEYS: &str = "type text annotations _meta meta id";
const MCP_RESULT_KEYS: &str =
    "content isError is_error structuredContent structured_content _meta meta resultType";

/// The object or list that `content` holds. `None` for running text, and for what cannot be read.
pub fn structured(content: &str) -> Option<Value> {
    let mut value = outer_structure(content)?;
    expand(&mut value, MAX_LAYERS);
    Some(value)
}

/// The same, with each field's text left as it is.
pub fn outer_structure(content: &str) -> Option<Value> {
    let value = unwrapped(parsed(content).or_else(|| yaml(content))?);
    Some(value).filter(|value| value.is_object() || value.is_array())
}

/// One layer of JSON or of Python.
pub(super) fn parsed(text: &str) -> Option<Value> {
    let text = text.trim();
    let as_json = || text.starts_with(['{', '[', '"']).then(|| serde_json::from_str(text).ok())?;
    as_json().or_else(|| printed::read(text))
}

/// Without the wrapping that an MCP client puts around a tool's own words.
pub(super) fn unwrapped(value: Value) -> Value {
    let has_only = |value: &Value, keys| {
        value.as_object().is_some_and(|fields| fields.keys().all(|key| is_among(key, keys)))
    };
    let is_block = |value: &Value| {
        value["type"] == "text" && value["text"].is_string() && has_only(value, BLOCK_KEYS)
    };
    let are_blocks = |value: &Value| value.as_array().is_some_and(|all| all.iter().all(is_block));
    let read = |text: &Value| {
        let read = text.as_str().and_then(|text| parsed(text).or_else(|| yaml(text)));
        read.unwrap_or_else(|| text.clone())
    };
    let blocks = match &value {
        Value::String(_) => return read(&value),
        block if is_block(block) => std::slice::from_ref(block),
        Value::Array(blocks) if are_blocks(&value) && !blocks.is_empty() => blocks,
        _ if has_only(&value, MCP_RESULT_KEYS) && are_blocks(&value["content"]) => {
            crate::util::json::items(&value["content"])
        }
        _ => return value,
    };
    let mut parts: Vec<Value> = blocks.iter().map(|block| read(&block["text"])).collect();
    let also = ["structuredContent", "structured_content"].iter().filter_map(|key| value.get(key));
    parts.extend(
        also.filter(|also| !also.is_null() && parts.first() != Some(also))
            .cloned()
            .collect::<Vec<_>>(),
    );
    if parts.len() == 1 { parts.remove(0) } else { parts.into() }
}

/// Puts what a string holds in its place, under the same key, so that a mark on the key covers it.
fn expand(value: &mut Value, layers: usize) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| expand(item, layers)),
        Value::Object(fields) => fields.values_mut().for_each(|field| expand(field, layers)),
        Value::String(text) if layers > 0 && text.starts_with(['{', '[']) => {
            if let Some(inner) = parsed(text) {
                *value = unwrapped(inner);
                expand(value, layers - 1);
            }
        }
        _ => {}
    }
}

/// Much prose happens to be YAML, so it must have several lines and open as a dump does.
fn yaml(text: &str) -> Option<Value> {
    static OPENING: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?:---\n)?(?:- |[A-Za-z0-9_-]+:(?: .*)?\r?\n.)"));
    if !OPENING.is_match(text) {
        return None;
    }
    let value: Value = serde_saphyr::from_str(text).ok()?;
    // No dump has comments. One here is the rest of somebody's text, and must not be lost.
    let marks = |text: &str| text.matches('#').count();
    (marks(text) == 0 || marks(text) == marks(&all_text(&value))).then_some(value)
}
