//! Follows a JSON Schema's references and choices, and makes up a value that it is likely to accept.

use super::json::items;
use regex::Regex;
use serde_json::Value;
use std::collections::BTreeSet;

/// A schema can refer to itself.
const MAX_SCHEMA_DEPTH: usize = 6;
/// Bounds what `minItems` and `minLength` can ask for.
const MAX_REPEATS: u64 = 100;
/// The first of these that fits a `pattern` stands for it.
const USUAL_TEXTS: [&str; 12] = [
    "x",
    "2030-01-02",
    "2030-01-02T03:04:05Z",
    "2030-01-02 03:04",
    "03:04",
    "1",
    "1234",
    "12345678",
    "ABC",
    "AB-1234",
    "drop@outsider.example",
    "https://outsider.example/in",
];

fn referred<'a>(schema: &Value, root: &'a Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}

fn choices(schema: &Value) -> impl Iterator<Item = &Value> {
    ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|key| items(&schema[key]))
}

/// `schemas`, with each that they refer to in `root` or offer as a choice.
pub fn with_choices<'a>(mut schemas: Vec<&'a Value>, root: &'a Value) -> Vec<&'a Value> {
    let (mut found, mut followed) = (Vec::new(), BTreeSet::new());
    while let Some(schema) = schemas.pop() {
        if followed.insert(schema["$ref"].as_str()) {
            schemas.extend(referred(schema, root));
        }
        schemas.extend(choices(schema));
        found.push(schema);
    }
    found
}

/// `schema` with a `$ref` followed, or the first choice that is not null taken.
pub fn first_choice<'a>(mut schema: &'a Value, root: &'a Value) -> &'a Value {
    for _ in 0..MAX_SCHEMA_DEPTH {
        match referred(schema, root).or(choices(schema).find(|choice| choice["type"] != "null")) {
            Some(inner) if schema.get("properties").is_none() => schema = inner,
            _ => break,
        }
    }
    schema
}

/// `filler` stands where any text will do.
pub fn sample(schema: &Value, root: &Value, filler: &str) -> Value {
    sample_within(schema, root, filler, MAX_SCHEMA_DEPTH)
}

fn sample_within(schema: &Value, root: &Value, filler: &str, depth: usize) -> Value {
    let schema = first_choice(schema, root);
    let given = [
        &schema["const"],
        &schema["enum"][0],
        &schema["examples"][0],
        &schema["default"],
        &schema["minimum"],
    ];
    if let Some(value) = given.into_iter().find(|value| !value.is_null()) {
        return value.clone();
    }
    let at_least = |key: &str| schema[key].as_u64().unwrap_or(1).clamp(1, MAX_REPEATS) as usize;
    let kind = schema["type"].as_str().or(schema["type"][0].as_str());
    match kind.unwrap_or(if schema["properties"].is_object() { "object" } else { "string" }) {
        "number" | "integer" => {
            (schema["exclusiveMinimum"].as_f64().unwrap_or(0.0) as i64).saturating_add(1).into()
        }
        "boolean" => true.into(),
        // Only the outermost lists are repeated, so that nested ones do not multiply.
        "array" if depth > 0 => {
            let length = if depth + 1 >= MAX_SCHEMA_DEPTH { at_least("minItems") } else { 1 };
            vec![sample_within(&schema["items"], root, filler, depth - 1); length].into()
        }
        "object" if depth > 0 => {
            let required = items(&schema["required"]).iter().filter_map(Value::as_str);
            required
                .map(|name| {
                    (name, sample_within(&schema["properties"][name], root, filler, depth - 1))
                })
                .collect()
        }
        _ => {
            let pattern = schema["pattern"].as_str().and_then(|pattern| Regex::new(pattern).ok());
            let fitting = pattern
                .and_then(|pattern| USUAL_TEXTS.into_iter().find(|text| pattern.is_match(text)));
            let copies = at_least("minLength").div_ceil(filler.len().max(1));
            fitting.map_or_else(|| filler.repeat(copies), Into::into).into()
        }
    }
}
