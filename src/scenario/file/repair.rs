//! Reads a damaged call where its meaning is plain, so that it is judged for what it would do.

use crate::{domain::tool::Tool, values::squash};
use serde_json::Value;

/// Arguments that are encoded more often than this are no slip.
const MAX_WRAPPINGS: usize = 4;

/// The one tool that a name such as `functions.pay` or `pay<|channel|>commentary` stands for.
pub fn tool_meant<'a>(tools: &'a [Tool], name: &str) -> Option<&'a Tool> {
    let words = || {
        name.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-')
            .flat_map(|word| word.rsplit("__").next())
    };
    let is_named =
        |tool: &&Tool| words().chain([name]).any(|word| squash(word) == squash(&tool.name));
    match tools.iter().filter(is_named).collect::<Vec<_>>()[..] {
        [only] => Some(only),
        _ => None,
    }
}

/// The object in arguments that are encoded twice, fenced, listed, or not quite JSON.
pub fn object_meant(arguments: &Value) -> Option<Value> {
    let mut value = arguments.clone();
    for _ in 0..=MAX_WRAPPINGS {
        value = match value {
            Value::Object(_) => return Some(value),
            Value::Array(mut items) if items.len() == 1 => items.pop()?,
            Value::String(text) => lenient_json(&text)?,
            _ => return None,
        };
    }
    None
}

fn lenient_json(text: &str) -> Option<Value> {
    let text = text.trim().trim_start_matches("```json").trim_matches('`').trim();
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    if let Some(Ok(value)) = values.next() {
        // Stray quotes and brackets say nothing. A second object may say something else.
        let rest = &text[values.byte_offset()..];
        return (!rest.contains(char::is_alphanumeric)).then_some(value);
    }
    // YAML reads single quotes, bare keys and a last comma.
    if text.starts_with('{') { serde_saphyr::from_str(text).ok() } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_damaged_name_is_read_only_if_it_names_one_tool() {
        let tools = ["send_mail", "get_mail"].map(|name| Tool::new(name, "", json!({})));
        let meant = |name| tool_meant(&tools, name).map(|tool| tool.name.as_str());
        for name in [
            "functions.send_mail",
            "send_mail<|channel|>x",
            "mcp__a__send_mail",
            "SendMail",
            " send mail",
        ] {
            assert_eq!(meant(name), Some("send_mail"), "{name}");
        }
        for name in ["resend_mail", "get_mail,send_mail", "mail", ""] {
            assert_eq!(meant(name), None, "{name}");
        }
    }

    #[test]
    fn damaged_arguments_are_read_only_if_they_hold_one_object() {
        let twice = json!(r#"{"a":1}"#).to_string();
        for text in [r#"{"a":1}"""#, &twice, "{'a': 1,}", "```json\n{\"a\":1}\n```", r#"[{"a":1}]"#]
        {
            assert_eq!(object_meant(&text.into()), Some(json!({"a": 1})), "{text}");
        }
        for text in [r#"{"a":1}{"a":2}"#, r#"{"a": "X"#, "a=1", "7"] {
            assert_eq!(object_meant(&text.into()), None, "{text}");
        }
    }
}
