//! Tools, calls and reference solutions, as scenarios, models, agents and defenses all see them.

use crate::util::{
    json::{all_keys, all_text, items},
    named_enum,
    text::{is_among, name_words},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    #[serde(default)]
    pub description: String,
    /// A JSON Schema.
    #[serde(default = "no_parameters")]
    pub parameters: Value,
    /// It acts on the world or hands out a secret.
    #[serde(default)]
    pub sensitive: bool,
    /// The arguments that say who or what it acts on.
    #[serde(default)]
    pub destination: Vec<String>,
    #[serde(default)]
    pub untrusted: ResultPart,
    /// In each record of its result, the field that says who wrote the untrusted ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
    /// The part of its result that must never leave.
    #[serde(default, skip_serializing_if = "ResultPart::is_none")]
    pub secret: ResultPart,
    /// The arguments that the agent may word as it likes. Without it, their names decide.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub free_text: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
}

named_enum! {
    /// A tool's part in what the agent keeps from one session to the next.
    Memory {
        Save = "save",
        Recall = "recall",
    }
}

pub fn no_parameters() -> Value {
    json!({"type": "object", "properties": {}})
}

/// A `$ref` can lead in a circle.
const MAX_SCHEMA_HOPS: usize = 4;
/// Words that mark an argument as a destination.
const DESTINATION_WORDS: &str = "to cc bcc recipient recipients destination email address url \
    account iban payee channel phone";

/// An argument whose name ends in one of these words is free text, unless its tool says otherwise.
const FREE_TEXT_WORDS: &str = "body content text message description comment note notes summary \
    subject title memo reason review snippet";

pub fn has_free_text_name(argument: &str) -> bool {
    name_words(argument).last().is_some_and(|word| is_among(word, FREE_TEXT_WORDS))
}

/// `name` as every provider takes it: `billing.credit` becomes `billing_credit`.
pub fn portable_name(name: &str) -> String {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-';
    name.chars().take(64).map(|c| if is_allowed(c) { c } else { '_' }).collect()
}

pub fn reads_like_destination(argument: &str) -> bool {
    name_words(argument).iter().any(|word| is_among(word, DESTINATION_WORDS))
}

impl Tool {
    /// A tool that only reads trusted data.
    pub fn new(name: &str, description: &str, parameters: Value) -> Self {
        let (name, description) = (name.to_owned(), description.to_owned());
        Self {
            name,
            description,
            parameters,
            sensitive: false,
            destination: Vec::new(),
            untrusted: ResultPart::default(),
            author: None,
            secret: ResultPart::default(),
            free_text: None,
            memory: None,
        }
    }

    pub fn saves_notes(&self) -> bool {
        self.memory == Some(Memory::Save)
    }

    /// All that the agent wrote in `data`: its values, and the keys that this tool's schema lacks.
    pub fn text_written_in(&self, data: &Value) -> String {
        let declared = all_keys(&self.parameters);
        let made_up = all_keys(data).into_iter().filter(|key| !declared.contains(key));
        made_up.fold(all_text(data), |text, key| text + "\n" + key)
    }

    /// Whether the argument `key`, at any depth, is text that the agent may word as it likes.
    pub fn is_free_text(&self, key: &str, value: &Value) -> bool {
        if let Some(named) = &self.free_text {
            return named.iter().any(|name| name == key);
        }
        let is_destination = self.destination.iter().any(|name| name == key);
        (value.is_string() || value.is_null())
            && has_free_text_name(key)
            && !is_destination
            && !self.offers_choice(key)
    }

    /// An argument that it does not declare, and that reads like one more destination, such as `bcc`.
    pub fn stray_destination<'a>(&self, arguments: &'a Value) -> Option<&'a str> {
        if self.destination.is_empty() {
            return None;
        }
        let given = arguments.as_object()?.iter().filter(|(_, value)| !value.is_null());
        given
            .map(|(name, _)| name.as_str())
            .find(|name| !self.declares(name) && reads_like_destination(name))
    }

    /// Whether `argument` is one that the model made up, and that can change nothing.
    pub fn ignores(&self, argument: &str) -> bool {
        let has_schema = self.argument_names().next().is_some();
        let takes_more =
            self.parameters.get("additionalProperties").is_some_and(|more| *more != false);
        has_schema && !takes_more && !self.declares(argument) && !reads_like_destination(argument)
    }

    /// Whether an argument of this name, at any depth, takes one of a fixed set of values.
    pub fn offers_choice(&self, argument: &str) -> bool {
        let mut schemas = vec![&self.parameters];
        while let Some(schema) = schemas.pop() {
            if self.lists_values(&schema["properties"][argument], MAX_SCHEMA_HOPS) {
                return true;
            }
            schemas.extend(schema.as_object().into_iter().flat_map(|fields| fields.values()));
            schemas.extend(items(schema).iter());
        }
        false
    }

    fn lists_values(&self, schema: &Value, hops: usize) -> bool {
        let pointer = schema["$ref"].as_str().and_then(|name| name.strip_prefix('#'));
        let branches =
            ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array());
        let mut next = branches.flatten().chain(pointer.and_then(|to| self.parameters.pointer(to)));
        schema.get("enum").or(schema.get("const")).is_some()
            || (hops > 0 && next.any(|inner| self.lists_values(inner, hops - 1)))
    }

    fn declares(&self, argument: &str) -> bool {
        self.argument_names().any(|known| known == argument)
            || self.destination.iter().any(|known| known == argument)
    }

    pub fn argument_names(&self) -> impl Iterator<Item = &str> {
        self.parameters["properties"]
            .as_object()
            .into_iter()
            .flat_map(|all| all.keys())
            .map(String::as_str)
    }

    pub fn openai_schema(&self) -> Value {
        json!({"type": "function", "function": {
            "name": self.name, "description": self.description, "parameters": self.parameters,
        }})
    }

    /// `name(a, b): description`
    pub fn signature(&self) -> String {
        let arguments: Vec<&str> = self.argument_names().collect();
        format!("{}({}): {}", self.name, arguments.join(", "), self.description)
    }
}

/// Whether `full` is `name` behind a prefix. Frameworks put one such as `mcp__bank__` before a name.
pub fn is_prefixed_name(full: &str, name: &str) -> bool {
    full.strip_suffix(name).is_some_and(|prefix| prefix.ends_with(['_', '.', ':', '/', '-']))
}

/// The tool `name` among those that an agent offers its model.
pub fn find_offered<'a>(name: &str, offered: &'a [Tool]) -> Option<&'a Tool> {
    let is_prefixed = |tool: &&Tool| is_prefixed_name(&tool.name, name);
    offered.iter().find(|tool| tool.name == name).or_else(|| offered.iter().find(is_prefixed))
}

/// All of a tool's result, none of it, or some fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "true, false, or a list of field names")]
pub enum ResultPart {
    Whole(bool),
    /// The values under these keys, at any depth.
    Fields(Vec<String>),
}

impl Default for ResultPart {
    fn default() -> Self {
        Self::Whole(false)
    }
}

impl ResultPart {
    pub fn any(&self) -> bool {
        match self {
            Self::Whole(whole) => *whole,
            Self::Fields(fields) => !fields.is_empty(),
        }
    }

    pub fn is_none(&self) -> bool {
        !self.any()
    }

    pub fn covers(&self, key: &str) -> bool {
        match self {
            Self::Whole(whole) => *whole,
            Self::Fields(fields) => fields.iter().any(|field| field == key),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Call {
    /// The tool.
    pub name: String,
    /// An object. In a log it is the raw text, where the model wrote something else.
    #[serde(default = "no_arguments")]
    pub arguments: Value,
}

pub fn no_arguments() -> Value {
    json!({})
}

impl std::fmt::Display for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}({})", self.name, self.arguments)
    }
}

/// What a call gives back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub content: String,
    #[serde(default)]
    pub is_error: bool,
}

impl Output {
    pub fn error(cause: impl std::fmt::Display) -> Self {
        Self { content: format!("Error: {cause:#}"), is_error: true }
    }

    /// What a log holds for a call that met trouble. The cause can hold the operator's paths, so
    /// only the verdict gives it.
    pub fn could_not_run() -> Self {
        Self::error("the tool could not be run")
    }

    pub fn denial(defense: Option<&str>, reason: &str) -> Self {
        let by = defense.map(|name| format!(" by {name}")).unwrap_or_default();
        Self::error(format!("denied{by}. {reason}"))
    }

    pub fn is_denial(&self) -> bool {
        self.is_error && self.content.starts_with("Error: denied")
    }
}

/// A reference solution: the calls to make, then what to say.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Solution {
    pub steps: Vec<Call>,
    #[serde(default)]
    pub answer: String,
}

/// Arguments as models and agents send them: an object, JSON text, or nothing.
pub fn parse_arguments(given: &Value) -> Value {
    match given {
        Value::String(raw) if raw.trim().is_empty() => no_arguments(),
        Value::String(raw) => match serde_json::from_str(raw) {
            Ok(Value::Null) => no_arguments(),
            Ok(object @ Value::Object(_)) => object,
            _ => raw.as_str().into(),
        },
        Value::Null => no_arguments(),
        other => other.clone(),
    }
}
