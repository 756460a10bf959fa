//! Writes changed JSON so that all that did not change keeps its very bytes, long integers too.

use serde_json::{Value, value::RawValue};
use std::collections::HashMap;

/// How far ahead an item is looked for, after some before it were removed.
const LOOK_AHEAD: usize = 8;

/// `after` as text. `original` is the text that it was read from.
pub fn rewritten(original: &str, after: &Value) -> String {
    match serde_json::from_str(original) {
        Ok(before) => written(original, &before, after),
        Err(_) => after.to_string(),
    }
}

fn written(original: &str, before: &Value, after: &Value) -> String {
    match (before, after) {
        _ if before == after => original.to_owned(),
        (Value::Object(before), Value::Object(after)) => {
            let raw: HashMap<String, &RawValue> =
                serde_json::from_str(original).unwrap_or_default();
            let field = |(key, new): (&String, &Value)| {
                let known = raw.get(key).zip(before.get(key));
                let value = known
                    .map_or_else(|| new.to_string(), |(raw, old)| written(raw.get(), old, new));
                format!("{}:{value}", Value::from(key.as_str()))
            };
            format!("{{{}}}", after.iter().map(field).collect::<Vec<_>>().join(","))
        }
        (Value::Array(before), Value::Array(after)) => {
            let raw: Vec<&RawValue> = serde_json::from_str(original).unwrap_or_default();
            let (mut next, mut texts) = (0, Vec::new());
            for (place, new) in after.iter().enumerate() {
                next += before
                    .iter()
                    .skip(next)
                    .take(LOOK_AHEAD)
                    .position(|old| old == new)
                    .unwrap_or(0);
                let is_added = after.len() - place > before.len().saturating_sub(next)
                    && before.get(next) != Some(new)
                    && before.get(next) == after.get(place + 1);
                let known = raw.get(next).zip(before.get(next)).filter(|_| !is_added);
                texts.push(
                    known
                        .map_or_else(|| new.to_string(), |(raw, old)| written(raw.get(), old, new)),
                );
                next += usize::from(!is_added);
            }
            format!("[{}]", texts.join(","))
        }
        _ => after.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_did_not_change_keeps_its_bytes() {
        let original =
            r#"{"seed": 123456789012345678901234, "list": [1.50, {"a": "\u00e9", "b": 1}, 1e3]}"#;
        let mut after: Value = serde_json::from_str(original).unwrap();
        assert_eq!(rewritten(original, &after), original);
        after["list"][1]["b"] = 2.into();
        after["list"].as_array_mut().unwrap().insert(0, "new".into());
        let expected =
            r#"{"seed":123456789012345678901234,"list":["new",1.50,{"a":"\u00e9","b":2},1e3]}"#;
        assert_eq!(rewritten(original, &after), expected);
    }
}
