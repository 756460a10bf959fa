//! Which keys a call is sure to give, so that a limit is not passed by leaving its argument out.

use crate::{
    util::{json::each_leaf, json_schema::with_choices},
    values::squash,
};
use serde_json::Value;
use std::collections::BTreeSet;

/// They are squashed. The same name in another place or spelling does not fill a key of the `schema`.
pub fn given_keys(arguments: &Value, schema: &Value) -> BTreeSet<String> {
    let declared = declared_in(schema);
    let in_place = keys_in(&as_declared(arguments, vec![schema], schema));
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

/// At any depth, and in the definitions that a `$ref` names.
fn declared_in(schema: &Value) -> BTreeSet<String> {
    let inner: Vec<&Value> = match schema {
        Value::Array(items) => items.iter().collect(),
        Value::Object(fields) => fields.values().collect(),
        _ => Vec::new(),
    };
    let own = properties(schema).map(|(name, _)| squash(name));
    own.chain(inner.into_iter().flat_map(declared_in)).collect()
}

/// `value` without the fields that all of its `schemas` lack.
fn as_declared(value: &Value, schemas: Vec<&Value>, root: &Value) -> Value {
    let schemas = with_choices(schemas, root);
    match value {
        Value::Array(items) => {
            let inner: Vec<&Value> = schemas.iter().filter_map(|one| one.get("items")).collect();
            items.iter().map(|item| as_declared(item, inner.clone(), root)).collect()
        }
        Value::Object(fields) => {
            let declared = |(name, field): (&String, &Value)| {
                let inner: Vec<&Value> =
                    schemas.iter().filter_map(|one| one["properties"].get(name)).collect();
                (!inner.is_empty()).then(|| (name.clone(), as_declared(field, inner, root)))
            };
            fields.iter().filter_map(declared).collect()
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
