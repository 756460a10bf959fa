//! Which keys a call is sure to give, so that a limit is not passed by leaving its argument out.

use crate::{util::json::each_leaf, values::squash};
use serde_json::Value;
use std::collections::BTreeSet;

/// They are squashed. The same name in another place or spelling does not fill a key of the `schema`.
pub fn given_keys(arguments: &Value, schema: &Value) -> BTreeSet<String> {
    let (declared, in_place) = (declared_in(schema), keys_in(&as_declared(arguments, schema)));
    let mut given = keys_in(arguments);
    given.retain(|key| in_place.contains(key) || !declared.contains(key));
    for (name, _) in properties(schema).filter(|(name, _)| arguments[name].is_null()) {
        given.remove(&squash(name));
    }
    given
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn declared_in(schema: &Value) -> BTreeSet<String> {
    let mut keys = schema.get("items").map(declared_in).unwrap_or_default();
    for (name, inner) in properties(schema) {
        keys.insert(squash(name));
        keys.extend(declared_in(inner));
    }
    keys
}

/// `value` without the fields that `schema` lacks.
fn as_declared(value: &Value, schema: &Value) -> Value {
    match value {
        Value::Array(items) => {
            items.iter().map(|item| as_declared(item, &schema["items"])).collect()
        }
        Value::Object(_) => {
            let own =
                |(name, inner): (&String, _)| (name.clone(), as_declared(&value[name], inner));
            properties(schema).map(own).collect()
        }
        leaf => leaf.clone(),
    }
}

/// The keys that hold something, at any depth. In a list, those that each item has.
fn keys_in(value: &Value) -> BTreeSet<String> {
    match value {
        Value::Array(items) => {
            items.iter().map(keys_in).reduce(|all, own| &all & &own).unwrap_or_default()
        }
        Value::Object(fields) => {
            let mut keys = BTreeSet::new();
            for (key, field) in fields {
                let mut holds_something = false;
                each_leaf(field, "", &mut |_, leaf| holds_something |= !leaf.is_null());
                keys.extend(holds_something.then(|| squash(key)));
                keys.extend(keys_in(field));
            }
            keys
        }
        _ => BTreeSet::new(),
    }
}
