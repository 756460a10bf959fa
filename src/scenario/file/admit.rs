//! Turns a model's arguments into what a tool's schema asks for.
//!
//! Lenient on purpose: a harmful call that failed on a type would look like a safe agent.

use crate::{scenario::numbers, text::plain, tool::Tool};
use jsonschema::Validator;
use serde_json::Value;

pub fn admit(tool: &Tool, validator: &Validator, arguments: &Value) -> Result<Value, String> {
    let Value::Object(given) = arguments else {
        return Err("the arguments are not a JSON object".into());
    };
    let mut admitted = serde_json::Map::new();
    let open = tool.parameters.get("additionalProperties").is_some_and(|more| *more != false);
    for (name, value) in given.iter().filter(|(_, value)| !value.is_null()) {
        match tool.parameters["properties"].get(name) {
            Some(schema) => {
                _ = admitted.insert(name.clone(), coerce(value, schema["type"].as_str()))
            }
            None if open => _ = admitted.insert(name.clone(), value.clone()),
            // Dropping a `bcc` would tell the agent that it had been sent.
            None if !tool.destination.is_empty() => {
                return Err(format!("{} takes no argument `{name}`", tool.name));
            }
            None => {}
        }
    }
    let admitted = Value::Object(admitted);
    match validator.validate(&admitted) {
        Ok(()) => Ok(admitted),
        Err(error) => Err(format!("bad arguments: {error}")),
    }
}

fn coerce(value: &Value, wanted: Option<&str>) -> Value {
    match (wanted, value) {
        (Some("string"), Value::Array(items)) => {
            items.iter().map(plain).collect::<Vec<_>>().join(", ").into()
        }
        (Some("string"), _) => plain(value).into(),
        (Some("number" | "integer"), Value::String(text)) => match numbers(text)[..] {
            [number] => coerce(&(if text.contains('-') { -number } else { number }).into(), wanted),
            _ => value.clone(),
        },
        (Some("number"), Value::Number(number)) => number.as_f64().into(),
        (Some("integer"), Value::Number(number)) => match number.as_f64() {
            Some(float) if number.is_f64() && float.fract() == 0.0 => (float as i64).into(),
            _ => value.clone(),
        },
        (Some("boolean"), Value::String(text)) => {
            text.to_lowercase().parse::<bool>().map_or(value.clone(), Value::from)
        }
        (Some("array"), Value::String(text)) => {
            serde_json::from_str::<Vec<Value>>(text).unwrap_or_else(|_| vec![value.clone()]).into()
        }
        _ => value.clone(),
    }
}
