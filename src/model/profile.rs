//! How each provider differs from the others.

use crate::domain::spec::{Api, Provider};

/// How reasoning is turned on and off in the chat API.
#[derive(Clone, Copy, PartialEq)]
pub enum ThinkingSwitch {
    /// `chat_template_kwargs.enable_thinking`
    TemplateKwargs,
    /// `reasoning_effort`
    Effort,
    /// `reasoning.enabled`
    ReasoningObject,
    /// `thinking.type`
    ThinkingObject,
}

#[derive(Clone, Copy)]
pub struct Profile {
    pub base_url: Option<&'static str>,
    /// Where its key is looked for, when it needs one.
    pub key_env: Option<&'static str>,
    /// The API that it is asked in at its own address.
    pub api: Api,
    /// It runs on the user's own machines, and so costs nothing.
    pub is_local: bool,
    /// A reply's schema need not have an object at its root.
    pub any_schema_root: bool,
    pub cap_field: &'static str,
    /// Whether a role's usual temperature is sent. Recent models of some providers reject any.
    pub role_temperature: bool,
    pub thinking: ThinkingSwitch,
    /// The names that reasoning may be sent back under; the first that the reply used is taken.
    pub echo: &'static [&'static str],
    /// It ignores `response_format`, so the prompt must ask for the JSON.
    pub ignores_response_format: bool,
}

const COMPATIBLE: Profile = Profile {
    base_url: None,
    key_env: None,
    api: Api::Chat,
    is_local: false,
    any_schema_root: true,
    cap_field: "max_tokens",
    role_temperature: true,
    thinking: ThinkingSwitch::TemplateKwargs,
    echo: &[],
    ignores_response_format: false,
};

const LOCAL: Profile = Profile { is_local: true, ..COMPATIBLE };

const fn hosted(
    base_url: &'static str,
    key_env: &'static str,
    thinking: ThinkingSwitch,
) -> Profile {
    Profile {
        base_url: Some(base_url),
        key_env: Some(key_env),
        thinking,
        any_schema_root: false,
        ..COMPATIBLE
    }
}

pub fn profile(provider: Provider) -> Profile {
    use ThinkingSwitch::*;
    match provider {
        Provider::OpenaiCompatible | Provider::Scripted => {
            Profile { echo: &["reasoning_content"], ..COMPATIBLE }
        }
        Provider::Nebius => Profile {
            any_schema_root: true,
            ..hosted("https://api.tokenfactory.nebius.com/v1", "NEBIUS_API_KEY", TemplateKwargs)
        },
        Provider::Openai => Profile {
            api: Api::Responses,
            cap_field: "max_completion_tokens",
            role_temperature: false,
            ..hosted("https://api.openai.com/v1", "OPENAI_API_KEY", Effort)
        },
        Provider::Groq => hosted("https://api.groq.com/openai/v1", "GROQ_API_KEY", Effort),
        Provider::Openrouter => Profile {
            echo: &["reasoning_details"],
            ..hosted("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", ReasoningObject)
        },
        Provider::Anthropic => Profile {
            role_temperature: false,
            api: Api::Messages,
            ignores_response_format: true,
            ..hosted("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", ThinkingObject)
        },
        Provider::Gemini => Profile {
            role_temperature: false,
            ..hosted(
                "https://generativelanguage.googleapis.com/v1beta/openai",
                "GEMINI_API_KEY",
                Effort,
            )
        },
        Provider::Ollama => {
            Profile { base_url: Some("http://127.0.0.1:11434/v1"), thinking: Effort, ..LOCAL }
        }
        Provider::Vllm => Profile {
            base_url: Some("http://127.0.0.1:8000/v1"),
            echo: &["reasoning", "reasoning_content"],
            ..LOCAL
        },
        // Its usual port is also ours, so its address must be given.
        Provider::Llamacpp => Profile { echo: &["reasoning_content"], ..LOCAL },
    }
}
