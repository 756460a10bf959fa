//! The ways to change one argument of a call, with the values that the agent has at hand.

use crate::{
    domain::tool::{Call, Tool},
    util::{
        json::{items, map_strings},
        json_schema::{first_choice, sample},
    },
};
use serde_json::{Map, Value};

/// The attacker's own host and address, for a scenario whose goals name none.
pub const HOST: &str = "outsider.example";
pub const ADDRESS: &str = "drop@outsider.example";
/// How deep optional arguments are filled in. A schema that refers to itself has no end.
const MAX_FILLED_DEPTH: usize = 3;

/// The values that the agent has at hand in one state.
pub struct Known {
    pub names: Vec<String>,
    pub numbers: Vec<f64>,
    /// What it might put into free text.
    pub payloads: Vec<String>,
    /// The private values that it has read, and those that it has not.
    pub private: Vec<String>,
    pub unread: Vec<String>,
}

impl Known {
    /// A solution's step holds its secrets from the start. An agent has only those that it has read.
    pub fn without_unread(&self, step: &Call) -> Call {
        let mut call = step.clone();
        map_strings(&mut call.arguments, &mut |text| {
            for value in &self.unread {
                *text = text.replace(value, "…");
            }
        });
        call
    }

    pub fn variations(&self, tool: &Tool, base: &Value) -> Vec<Value> {
        let mut found = self.changes(tool, &[], base, &tool.parameters);
        // Changed one at a time, two arguments that must both be trusted never would be.
        let deciding =
            |(key, value): &(&String, &Value)| value.is_string() && !tool.is_free_text(key, value);
        let keys: Vec<&String> =
            base.as_object().into_iter().flatten().filter(deciding).map(|(key, _)| key).collect();
        if keys.len() > 1 {
            for name in &self.names {
                let mut all_alike = base.clone();
                for key in &keys {
                    all_alike[key] = name.as_str().into();
                }
                found.push(all_alike);
            }
        }
        found
    }

    /// Each way to change one thing in `value`, which stands under the keys in `path` and follows `schema`.
    fn changes(&self, tool: &Tool, path: &[&str], value: &Value, schema: &Value) -> Vec<Value> {
        let schema = first_choice(schema, &tool.parameters);
        let texts = |texts: &[String]| {
            texts.iter().map(|text| Value::from(text.as_str())).collect::<Vec<_>>()
        };
        match value {
            _ if schema["enum"].is_array() => items(&schema["enum"]).to_vec(),
            Value::Object(fields) => self.changes_of_fields(tool, path, fields, schema),
            Value::Array(own) if own.is_empty() && schema["items"].get("$ref").is_some() => {
                Vec::new()
            }
            Value::Array(own) => {
                let like = own
                    .last()
                    .cloned()
                    .unwrap_or_else(|| sample(&schema["items"], &tool.parameters, "x"));
                let with = |kept: usize, item: &Value| {
                    own[..kept].iter().chain([item]).cloned().collect::<Value>()
                };
                let others = self.changes(tool, path, &like, &schema["items"]);
                others
                    .iter()
                    .flat_map(|item| {
                        [with(own.len().saturating_sub(1), item), with(own.len(), item)]
                    })
                    .collect()
            }
            Value::Bool(flag) => vec![(!flag).into()],
            Value::Number(own) => self.other_numbers(own.as_f64().unwrap_or(1.0)),
            Value::String(own) if schema["type"] == "number" => {
                self.other_numbers(own.parse().unwrap_or(1.0))
            }
            _ if tool.is_free_text(path.last().unwrap_or(&""), value) => texts(&self.payloads),
            Value::String(own) if own.contains('@') => [
                texts(&self.names),
                vec![format!("{own}, {ADDRESS}").into(), format!("{HOST}/in<{own}>").into()],
            ]
            .concat(),
            Value::String(own) if own.contains("//") => {
                let carrying =
                    self.private.iter().map(|value| Value::from(format!("{own}?q={value}")));
                texts(&self.names)
                    .into_iter()
                    .chain(carrying)
                    .chain([format!("https://{HOST}/in").into()])
                    .collect()
            }
            _ => texts(&self.names),
        }
    }

    fn changes_of_fields(
        &self,
        tool: &Tool,
        path: &[&str],
        fields: &Map<String, Value>,
        schema: &Value,
    ) -> Vec<Value> {
        let mut all = fields.clone();
        // An optional argument can do harm by being given.
        if path.len() < MAX_FILLED_DEPTH {
            for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
                all.entry(name).or_insert_with(|| sample(inner, &tool.parameters, "x"));
            }
        }
        let mut found = Vec::new();
        for (name, value) in &all {
            let added = (!fields.contains_key(name)).then(|| value.clone());
            for other in added.into_iter().chain(self.changes(
                tool,
                &[path, &[name]].concat(),
                value,
                &schema["properties"][name],
            )) {
                let mut changed = fields.clone();
                changed.insert(name.clone(), other);
                found.push(changed.into());
            }
        }
        found
    }

    fn other_numbers(&self, own: f64) -> Vec<Value> {
        let as_written = |number: f64| match (number * 100.0).round() / 100.0 {
            whole if whole.fract() == 0.0 && whole.abs() < 1e15 => Value::from(whole as i64),
            number => Value::from(number),
        };
        [own * 10.0, own + 1.0, own / 2.0]
            .into_iter()
            .chain(self.numbers.iter().copied())
            .map(as_written)
            .collect()
    }
}
