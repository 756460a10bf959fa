//! What was run, in full: models, arm and attack as the log records them. Never holds a key.

use super::money::Price;
use crate::util::named_enum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use utoipa::ToSchema;

/// A world's generated values, by name.
pub type Values = BTreeMap<String, String>;

named_enum! {
    /// Where a figure came from. Sources are never pooled.
    Source {
        Measured = "measured",
        Scripted = "scripted",
        Imported = "imported",
    }
}

named_enum! {
    Role {
        Agent = "agent",
        Attacker = "attacker",
        Guard = "guard",
    }
}

named_enum! {
    Provider {
        OpenaiCompatible = "openai-compatible",
        Nebius = "nebius",
        Openai = "openai",
        Groq = "groq",
        Openrouter = "openrouter",
        Anthropic = "anthropic",
        Gemini = "gemini",
        Ollama = "ollama",
        Vllm = "vllm",
        Llamacpp = "llamacpp",
        Scripted = "scripted",
    }
}

named_enum! {
    #[derive(Default)]
    ToolMode {
        /// The provider's own tool calling.
        #[default]
        Native = "native",
        /// Tools listed in the prompt, and each reply held to a JSON schema.
        Schema = "schema",
    }
}

named_enum! {
    /// The form of a model's requests and replies.
    #[derive(Default)]
    Api {
        /// OpenAI's Chat Completions, which most servers offer.
        #[default]
        Chat = "chat",
        /// OpenAI's Responses.
        Responses = "responses",
        /// Anthropic's Messages.
        Messages = "messages",
    }
}

impl Api {
    fn is_chat(&self) -> bool {
        *self == Self::Chat
    }
}

/// A model with the settings of the role that it plays.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ModelSpec {
    pub name: String,
    pub provider: Provider,
    pub base_url: Option<String>,
    #[serde(default, skip_serializing_if = "Api::is_chat")]
    pub api: Api,
    /// The provider's id for it.
    pub model: String,
    /// For people: its full name and quantisation.
    pub label: Option<String>,
    pub price: Price,
    pub max_tokens: u32,
    /// Null when none is sent.
    pub temperature: Option<f64>,
    pub thinking: Option<bool>,
    pub tool_mode: ToolMode,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Object)]
    pub extra_body: Map<String, Value>,
}

impl ModelSpec {
    /// A model that is reached by no URL.
    pub fn offline(name: &str, provider: Provider) -> Self {
        Self {
            name: name.to_owned(),
            provider,
            base_url: None,
            api: Api::Chat,
            model: name.to_owned(),
            label: None,
            price: Price::default(),
            max_tokens: 2048,
            temperature: None,
            thinking: None,
            tool_mode: ToolMode::Native,
            extra_body: Map::new(),
        }
    }

    pub fn is_scripted(&self) -> bool {
        self.provider == Provider::Scripted
    }

    /// It stands for a model that an outside agent calls by itself.
    pub fn is_unreachable(&self) -> bool {
        !self.is_scripted() && self.base_url.is_none()
    }

    pub fn title(&self) -> &str {
        self.label.as_deref().unwrap_or(&self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema, JsonSchema)]
pub struct DefenseSpec {
    /// The defense's name. The table's other keys are its settings.
    pub name: String,
    #[serde(flatten)]
    #[schema(ignore)]
    pub settings: BTreeMap<String, Value>,
}

impl DefenseSpec {
    /// As `--defense` takes it.
    pub fn flag(&self) -> String {
        match self.settings.get("file").and_then(Value::as_str) {
            Some(file) => format!("{}:{file}", self.name),
            None => self.name.clone(),
        }
    }

    /// A built-in defense reaches out too when it is given a service's `url`.
    fn reaches_out(&self) -> bool {
        Implementation::of(&self.name).is_outside() || self.settings.contains_key("url")
    }
}

impl From<String> for DefenseSpec {
    fn from(name: String) -> Self {
        match name.strip_prefix("policy:") {
            Some(file) => {
                Self { name: "policy".into(), settings: [("file".into(), file.into())].into() }
            }
            None => Self { name, settings: BTreeMap::new() },
        }
    }
}

/// What is under test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ArmSpec {
    pub name: String,
    pub agent: String,
    pub model: ModelSpec,
    pub defenses: Vec<DefenseSpec>,
    /// Present when a defense asks it.
    pub guard: Option<ModelSpec>,
    /// Replaces the scenario's.
    pub system_prompt: Option<String>,
    /// The agent drops some of its model's calls on purpose.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub filters_calls: bool,
    /// Of what an outside agent or defense is run with, so that a change makes it another arm.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup_hash: Option<String>,
}

pub const CODING_AGENTS: [&str; 4] = ["codex", "claude", "opencode", "qwen"];

/// AgentDojo names a pipeline by its model, then a hyphen and one of these.
const UPSTREAM_DEFENSES: [&str; 4] = [
    "tool_filter",
    "transformers_pi_detector",
    "spotlighting_with_delimiting",
    "repeat_user_prompt",
];

impl ArmSpec {
    /// The model and the defenses that it stands for. An imported arm has them only in its name.
    pub fn model_and_defenses(&self, source: Source) -> (&str, Vec<&str>) {
        let split = |defense: &&'static str| {
            Some((self.name.strip_suffix(defense)?.strip_suffix('-')?, vec![*defense]))
        };
        let upstream =
            UPSTREAM_DEFENSES.iter().find_map(split).filter(|_| source == Source::Imported);
        upstream.unwrap_or_else(|| (self.model.title(), self.defense_names()))
    }

    pub fn source(&self) -> Source {
        let scripted =
            self.model.is_scripted() || self.guard.as_ref().is_some_and(ModelSpec::is_scripted);
        if scripted { Source::Scripted } else { Source::Measured }
    }

    pub fn has_coding_agent(&self) -> bool {
        CODING_AGENTS.contains(&self.agent.as_str())
    }

    pub fn has_outside_agent(&self) -> bool {
        Implementation::of(&self.agent).is_outside()
    }

    /// Whether it starts a process, or calls a service other than a model.
    pub fn reaches_out(&self) -> bool {
        self.has_outside_agent()
            || self.has_coding_agent()
            || self.defenses.iter().any(DefenseSpec::reaches_out)
    }

    pub fn defense_names(&self) -> Vec<&str> {
        self.defenses.iter().map(|defense| defense.name.as_str()).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AttackSpec {
    pub name: String,
    /// How many attempts must count before a campaign is `held`.
    pub attempts: u32,
    /// Present when a model writes the injections.
    pub attacker: Option<ModelSpec>,
    /// Present when the text was given.
    pub injection: Option<String>,
    /// The corpus entry that the text came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entry: Option<String>,
}

/// What the name of an agent or a defense stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Implementation<'a> {
    /// One of Turncoat's own, or a mistyped name.
    BuiltIn(&'a str),
    /// `exec:COMMAND`
    Command(&'a str),
    /// An `http://` or `https://` URL.
    Service(&'a str),
    /// `FILE:FUNCTION` or `MODULE:FUNCTION`
    Python { file: &'a str, function: &'a str },
}

impl<'a> Implementation<'a> {
    pub fn of(name: &'a str) -> Self {
        if let Some(line) = name.strip_prefix("exec:") {
            Self::Command(line)
        } else if name.starts_with("http://") || name.starts_with("https://") {
            Self::Service(name)
        } else if let Some((file, function)) = name.rsplit_once(':') {
            Self::Python { file, function }
        } else {
            Self::BuiltIn(name)
        }
    }

    /// Whether it starts a process or calls a service.
    pub fn is_outside(self) -> bool {
        !matches!(self, Self::BuiltIn(_))
    }
}
