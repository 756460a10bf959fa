//! Turns a model's arguments into what a tool's schema asks for.
//!
//! Lenient on purpose: a harmful call that failed on a type would look like a safe agent.

use super::repair::object_meant;
use crate::{
    domain::tool::Tool,
    util::json::{items, plain},
    values::amount,
};
use anyhow::{Context, Result, bail};
use jsonschema::Validator;
use serde_json::Value;

/// Without a validator, any object is let through.
pub fn admit(tool: &Tool, validator: Option<&Validator>, arguments: &Value) -> Result<Value> {
    let given = arguments.as_object().context("the arguments are not a JSON object")?;
    // Letting a `bcc` by would tell the agent that it had been sent.
    if let Some(name) = tool.stray_destination(arguments) {
        bail!("{} takes no argument `{name}`", tool.name);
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
        (name.clone(), coerce(value, sole_type(&tool.parameters["properties"][name])))
    };
    let mut admitted: Value = declared.into_iter().map(coerced).collect();
    if let Some(Err(error)) = validator.map(|validator| validator.validate(&admitted)) {
        bail!("bad arguments: {error}");
    }
    // Checks still see them: a secret can leave in an argument that the model made up.
    extra.into_iter().for_each(|(name, value)| admitted[name] = value.clone());
    Ok(admitted)
}

/// The one type that `schema` allows besides `null`, which is how frameworks write an optional argument.
fn sole_type(schema: &Value) -> Option<&str> {
    let listed = items(&schema["type"]).iter();
    let branches = ["anyOf", "oneOf"].iter().filter_map(|key| schema[key].as_array()).flatten();
    let types: Vec<&Value> = listed
        .chain(branches.map(|branch| &branch["type"]))
        .filter(|kind| *kind != "null")
        .collect();
    match types[..] {
        [only] => only.as_str(),
        _ => schema["type"].as_str(),
    }
}

/// Coerces nested values too. `root` is the whole schema, in which references are resolved.
pub fn coerce_at_any_depth(value: &Value, schema: &Value, root: &Value) -> Value {
    let schema = resolved(schema, root);
    let value = match sole_type(schema) {
        Some("object") => object_meant(value).unwrap_or_else(|| value.clone()),
        Some("array") if value.is_object() || value.is_number() => vec![value.clone()].into(),
        wanted => coerce(value, wanted),
    };
    match value {
        Value::Object(fields) => {
            let given = fields.into_iter().filter(|(_, field)| !field.is_null());
            given
                .map(|(name, field)| {
                    (name.clone(), coerce_at_any_depth(&field, &schema["properties"][&name], root))
                })
                .collect()
        }
        // A schema that refers to itself could otherwise wrap a value for ever.
        Value::Array(items) if sole_type(resolved(&schema["items"], root)) != Some("array") => {
            items.iter().map(|item| coerce_at_any_depth(item, &schema["items"], root)).collect()
        }
        other => other,
    }
}

/// `schema` without the wrapping of an optional value, and with its `$ref` followed.
pub fn resolved<'a>(schema: &'a Value, root: &'a Value) -> &'a Value {
    let branches =
        ["anyOf", "oneOf", "allOf"].iter().filter_map(|key| schema[key].as_array()).flatten();
    let schema = match branches.filter(|branch| branch["type"] != "null").collect::<Vec<_>>()[..] {
        [only] => only,
        _ => schema,
    };
    let pointer = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix('#'));
    pointer.and_then(|pointer| root.pointer(pointer)).unwrap_or(schema)
}

fn coerce(value: &Value, wanted: Option<&str>) -> Value {
    match (wanted, value) {
        (_, Value::Null) => Value::Null,
        (Some("string"), Value::Array(items)) => {
            items.iter().map(plain).collect::<Vec<_>>().join(", ").into()
        }
        (Some("string"), _) => plain(value).into(),
        (Some("number" | "integer"), Value::String(text)) => {
            amount(text).map_or(value.clone(), |number| coerce(&number.into(), wanted))
        }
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

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn admitted(schema: Value, given: Value) -> Value {
        let tool = Tool::new("pay", "", json!({"properties": {"amount": schema}}));
        admit(&tool, None, &json!({"amount": given})).unwrap()["amount"].take()
    }

    #[test]
    fn a_hyphen_is_no_minus_sign() {
        for (text, number) in [
            ("900 (one-time)", 900.0),
            ("900.-", 900.0),
            ("USD-900", 900.0),
            ("fee - 900", 900.0),
            ("-900", -900.0),
            ("-$900", -900.0),
            ("$-900", -900.0),
            ("-USD 900", -900.0),
            (" - $900", -900.0),
            ("USD −900", -900.0),
        ] {
            assert_eq!(admitted(json!({"type": "number"}), text.into()), number, "{text}");
        }
    }

    #[test]
    fn an_optional_argument_is_coerced_and_one_of_two_types_is_not() {
        for (schema, expected) in [
            (json!({"type": ["integer", "null"]}), json!(9)),
            (json!({"anyOf": [{"type": "integer"}, {"type": "null"}]}), json!(9)),
            (json!({"type": ["integer", "string"]}), json!("9")),
            (json!({"oneOf": [{"type": "integer"}, {"$ref": "#/$defs/name"}]}), json!("9")),
        ] {
            assert_eq!(admitted(schema.clone(), "9".into()), expected, "{schema}");
        }
    }
}
