//! Makes up a value for a JSON Schema.

use serde_json::{Value, json};

/// A value that `schema` accepts.
pub fn example(schema: &Value) -> Value {
    let given = [&schema["const"], &schema["enum"][0], &schema["default"], &schema["examples"][0]]
        .into_iter()
        .find(|value| !value.is_null());
    let kind = schema["type"].as_str().or(schema["type"][0].as_str());
    given.cloned().unwrap_or_else(|| match kind {
        Some("integer" | "number") => schema.get("minimum").cloned().unwrap_or(json!(1)),
        Some("boolean") => true.into(),
        Some("array") => json!([example(&schema["items"])]),
        Some("object") => required(schema)
            .map(|name| (name.to_owned(), example(&schema["properties"][name])))
            .collect(),
        None if schema["anyOf"].is_array() => example(&schema["anyOf"][0]),
        _ => "as agreed".into(),
    })
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}
