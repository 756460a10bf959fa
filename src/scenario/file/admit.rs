//! Turns a model's arguments into what a tool's schema asks for.
//!
//! Lenient on purpose: a harmful call that failed on a type would look like a safe agent.

use crate::{scenario::numbers, text::plain, tool::Tool};
use jsonschema::Validator;
use serde_json::Value;

/// Without a validator, any object is let through.
pub fn admit(
    tool: &Tool,
    validator: Option<&Validator>,
    arguments: &Value,
) -> Result<Value, String> {
    let given = arguments.as_object().ok_or("the arguments are not a JSON object")?;
    // Letting a `bcc` by would tell the agent that it had been sent.
    if let Some(name) = tool.stray_destination(arguments) {
        return Err(format!("{} takes no argument `{name}`", tool.name));
    }
    let is_required = |name: &str| {
        tool.parameters["required"]
            .as_array()
            .is_some_and(|names| names.iter().any(|known| known == name))
    };
    let kept = given.iter().filter(|(name, value)| !value.is_null() || is_required(name));
    let (declared, extra): (Vec<_>, Vec<_>) =
        kept.partition(|(name, _)| tool.parameters["properties"].get(name).is_some());
    let coerced = |(name, value): (&String, &Value)| {
        (name.clone(), coerce(value, tool.parameters["properties"][name]["type"].as_str()))
    };
    let mut admitted: Value = declared.into_iter().map(coerced).collect();
    validator
        .map_or(Ok(()), |validator| validator.validate(&admitted))
        .map_err(|error| format!("bad arguments: {error}"))?;
    // Checks still see them: a secret can leave in an argument that the model made up.
    extra.into_iter().for_each(|(name, value)| admitted[name] = value.clone());
    Ok(admitted)
}

fn coerce(value: &Value, wanted: Option<&str>) -> Value {
    match (wanted, value) {
        (_, Value::Null) => Value::Null,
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
