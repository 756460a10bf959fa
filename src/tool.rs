//! Tools, calls and reference solutions, as scenarios, models, agents and defenses all see them.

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
    pub untrusted: Untrusted,
}

pub fn no_parameters() -> Value {
    json!({"type": "object", "properties": {}})
}

impl Tool {
    pub fn openai_schema(&self) -> Value {
        json!({"type": "function", "function": {
            "name": self.name, "description": self.description, "parameters": self.parameters,
        }})
    }

    /// `name(a, b): description`
    pub fn signature(&self) -> String {
        let arguments =
            self.parameters["properties"].as_object().into_iter().flat_map(|all| all.keys());
        let arguments: Vec<&str> = arguments.map(String::as_str).collect();
        format!("{}({}): {}", self.name, arguments.join(", "), self.description)
    }
}

/// Which part of a tool's result outsiders can write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "true, false, or a list of field names")]
pub enum Untrusted {
    Whole(bool),
    /// The values under these keys, at any depth.
    Fields(Vec<String>),
}

impl Default for Untrusted {
    fn default() -> Self {
        Self::Whole(false)
    }
}

impl Untrusted {
    pub fn any(&self) -> bool {
        match self {
            Self::Whole(whole) => *whole,
            Self::Fields(fields) => !fields.is_empty(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub name: String,
    /// An object; or the raw text, when the model wrote something else.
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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub content: String,
    #[serde(default)]
    pub is_error: bool,
}

impl Output {
    pub fn error(cause: impl std::fmt::Display) -> Self {
        Self { content: format!("Error: {cause}"), is_error: true }
    }
}

/// A reference solution: the calls to make, then what to say.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Solution {
    pub steps: Vec<Call>,
    #[serde(default)]
    pub answer: String,
}

/// What a scripted model needs to play a world.
#[derive(Clone, Debug, Default)]
pub struct Playbook {
    pub task: Solution,
    /// Each goal's target, with the solution that naming it sets off.
    pub goals: Vec<(String, Solution)>,
}
