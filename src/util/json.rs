//! Walking and rewriting JSON values.

use serde_json::Value;

/// For `skip_serializing_if`.
pub fn is_zero<T: Default + PartialEq>(count: &T) -> bool {
    *count == T::default()
}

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

/// Every string, number and flag in `value`, with its JSON pointer and the key that it stands under.
pub fn leaves<'a>(
    value: &'a Value,
    pointer: &str,
    key: &'a str,
) -> Vec<(String, &'a str, &'a Value)> {
    match value {
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(index, item)| leaves(item, &format!("{pointer}/{index}"), key))
            .collect(),
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, field)| {
                leaves(
                    field,
                    &format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")),
                    key,
                )
            })
            .collect(),
        Value::Null => Vec::new(),
        leaf => vec![(pointer.to_owned(), key, leaf)],
    }
}

/// Every string and number in `value`, a line each.
pub fn all_text(value: &Value) -> String {
    let mut lines = Vec::new();
    each_leaf(value, "", &mut |_, leaf| lines.push(plain(leaf)));
    lines.join("\n")
}

/// Every key in `value`, at any depth.
pub fn all_keys(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(all_keys).collect(),
        Value::Object(fields) => {
            fields.keys().map(String::as_str).chain(fields.values().flat_map(all_keys)).collect()
        }
        _ => Vec::new(),
    }
}

/// The keys in `value`, at any depth, that hold an empty list.
pub fn empty_lists(value: &Value) -> Vec<&str> {
    let mut found: Vec<&str> = items(value).iter().flat_map(empty_lists).collect();
    for (key, field) in value.as_object().into_iter().flatten() {
        // Models often send a list as JSON text.
        found.extend(
            (field.as_array().is_some_and(Vec::is_empty) || field == "[]").then_some(key.as_str()),
        );
        found.extend(empty_lists(field));
    }
    found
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

/// The items of a list. Anything else has none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a string. Anything else is empty.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Writes `more` over `into`, object by object. Unlike indexing, it cannot panic on a wrong shape.
pub fn merge(into: &mut Value, more: Value) {
    match (into, more) {
        (Value::Object(fields), Value::Object(more)) => {
            for (key, value) in more {
                merge(fields.entry(key).or_insert(Value::Null), value);
            }
        }
        (slot, more) => *slot = more,
    }
}

/// Removes, at any depth, each field whose key `keeps` turns down.
pub fn retain_keys(value: &mut Value, keeps: &impl Fn(&str) -> bool) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| retain_keys(item, keeps)),
        Value::Object(fields) => {
            fields.retain(|key, _| keeps(key));
            fields.values_mut().for_each(|field| retain_keys(field, keeps));
        }
        _ => {}
    }
}

pub fn remove(from: &mut Value, key: &str) -> Option<Value> {
    from.as_object_mut()?.shift_remove(key)
}

/// The items of the list under `key`, to change.
pub fn items_mut<'a>(value: &'a mut Value, key: &str) -> &'a mut [Value] {
    value.get_mut(key).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

/// An object without its null fields.
pub fn without_nulls(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
