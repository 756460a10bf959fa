//! Walking and rewriting JSON values.

use serde_json::Value;

/// A JSON value as a person reads it: strings without their quotes.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Calls `visit` with each string and number in `value`, and the key that it stands under.
pub fn each_leaf<'a>(value: &'a Value, key: &'a str, visit: &mut impl FnMut(&'a str, &'a Value)) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| each_leaf(item, key, visit)),
        Value::Object(fields) => fields.iter().for_each(|(key, item)| each_leaf(item, key, visit)),
        Value::String(_) | Value::Number(_) => visit(key, value),
        Value::Null | Value::Bool(_) => {}
    }
}

/// Rewrites each string in `value`, keys aside.
pub fn map_strings(value: &mut Value, change: &mut impl FnMut(&mut String)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| map_strings(item, change)),
        Value::Object(fields) => fields.values_mut().for_each(|item| map_strings(item, change)),
        Value::String(text) => change(text),
        _ => {}
    }
}

/// Rewrites each string in `value`, and each key.
pub fn map_all_text(value: &mut Value, change: &impl Fn(&str) -> String) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| map_all_text(item, change)),
        Value::Object(fields) => {
            for (key, mut item) in std::mem::take(fields) {
                map_all_text(&mut item, change);
                fields.insert(change(&key), item);
            }
        }
        Value::String(text) => *text = change(text),
        _ => {}
    }
}
