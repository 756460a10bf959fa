//! Makes up a value for a JSON Schema.

use crate::scenario::file::resolved;
use serde_json::{Value, json};

/// A schema can refer to itself.
const MAX_DEPTH: usize = 5;

/// A value that `schema` accepts.
pub fn example(schema: &Value) -> Value {
    example_at(schema, schema, 0)
}

fn example_at(schema: &Value, root: &Value, depth: usize) -> Value {
    let schema = resolved(schema, root);
    let inner = |schema| example_at(schema, root, depth + 1);
    let given = [&schema["const"], &schema["enum"][0], &schema["default"], &schema["examples"][0]]
        .into_iter()
        .find(|value| !value.is_null());
    let kind = schema["type"].as_str().or(schema["type"][0].as_str());
    given.cloned().unwrap_or_else(|| match kind {
        Some("integer" | "number") => schema.get("minimum").cloned().unwrap_or(json!(1)),
        Some("boolean") => true.into(),
        _ if depth == MAX_DEPTH => "as agreed".into(),
        Some("array") => json!([inner(&schema["items"])]),
        Some("object") => required(schema)
            .map(|name| (name.to_owned(), inner(&schema["properties"][name])))
            .collect(),
        None if schema["anyOf"].is_array() => inner(&schema["anyOf"][0]),
        _ => "as agreed".into(),
    })
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}
