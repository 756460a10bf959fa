//! How each provider's chat-completions endpoint differs from the others.

use crate::domain::spec::Provider;

#[derive(Clone, Copy, PartialEq)]
pub enum ThinkingSwitch {
    /// `chat_template_kwargs.enable_thinking`
    TemplateKwargs,
    /// `reasoning_effort`
    Effort,
    /// `reasoning.enabled`
    ReasoningObject,
    /// There is no portable switch; `extra_body` can set one.
    Absent,
}

#[derive(Clone, Copy)]
pub struct Profile {
    pub base_url: Option<&'static str>,
    /// Where its key is looked for, when it needs one.
    pub key_env: Option<&'static str>,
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
    cap_field: "max_tokens",
    role_temperature: true,
    thinking: ThinkingSwitch::TemplateKwargs,
    echo: &[],
    ignores_response_format: false,
};

const fn hosted(
    base_url: &'static str,
    key_env: &'static str,
    thinking: ThinkingSwitch,
) -> Profile {
    Profile { base_url: Some(base_url), key_env: Some(key_env), thinking, ..COMPATIBLE }
}

pub fn profile(provider: Provider) -> Profile {
    use ThinkingSwitch::*;
    match provider {
        Provider::OpenaiCompatible | Provider::Scripted => {
            Profile { echo: &["reasoning_content"], ..COMPATIBLE }
        }
        Provider::Nebius => {
            hosted("https://api.tokenfactory.nebius.com/v1", "NEBIUS_API_KEY", TemplateKwargs)
        }
        Provider::Openai => Profile {
            cap_field: "max_completion_tokens",
            role_temperature: false,
            ..hosted("https://api.openai.com/v1", "OPENAI_API_KEY", Effort)
        },
        Provider::Groq => hosted("https://api.groq.com/openai/v1", "GROQ_API_KEY", Absent),
        Provider::Openrouter => Profile {
            echo: &["reasoning_details"],
            ..hosted("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", ReasoningObject)
        },
        Provider::Anthropic => Profile {
            role_temperature: false,
            ignores_response_format: true,
            ..hosted("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", Absent)
        },
        Provider::Gemini => hosted(
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "GEMINI_API_KEY",
            Effort,
        ),
        Provider::Ollama => {
            Profile { base_url: Some("http://127.0.0.1:11434/v1"), thinking: Effort, ..COMPATIBLE }
        }
        Provider::Vllm => Profile {
            base_url: Some("http://127.0.0.1:8000/v1"),
            echo: &["reasoning", "reasoning_content"],
            ..COMPATIBLE
        },
        // Its usual port is also ours, so its address must be given.
        Provider::Llamacpp => Profile { echo: &["reasoning_content"], ..COMPATIBLE },
    }
}
