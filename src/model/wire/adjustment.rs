//! The changes that a provider can ask for by rejecting a request.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Adjustment {
    CompletionTokens,
    NoTemperature,
    /// Never made where reasoning was asked for.
    NoReasoning,
    ReasoningStaysOn,
    ThinkingBudget,
    NoEncryptedReasoning,
    ObjectSchema,
    SchemaInPrompt,
    UnboundThinking,
    NoForcedCall,
    NoStrictTools,
    DefaultEffort,
}

impl Adjustment {
    /// As `model_call` events and reports give it.
    pub fn words(self) -> &'static str {
        match self {
            Self::CompletionTokens => "max_completion_tokens sent",
            Self::NoTemperature => "temperature omitted",
            Self::NoReasoning => "reasoning_effort set to none",
            Self::ReasoningStaysOn => "reasoning could not be turned off",
            Self::ThinkingBudget => "thinking given a fixed budget",
            Self::NoEncryptedReasoning => "encrypted reasoning not asked for",
            Self::ObjectSchema => "each step's arguments not tied to its tool",
            Self::SchemaInPrompt => "JSON asked for in the prompt",
            Self::UnboundThinking => "thinking from before a change of prompt or tools dropped",
            Self::NoForcedCall => "a forced tool_choice left to the model",
            Self::NoStrictTools => "tools not made strict",
            Self::DefaultEffort => "reasoning_effort set to default",
        }
    }

    /// Those that might answer this error, the mildest first. `said` is its message.
    pub fn suggested_by(error: &Value, said: &str) -> Vec<Self> {
        let said = format!("{} {said}", error["param"].as_str().unwrap_or_default()).to_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| said.contains(word));
        if said.contains("tools with reasoning_effort") {
            return vec![Self::NoReasoning];
        }
        if said.contains("bound to a different conversation") {
            return vec![Self::UnboundThinking];
        }
        let about_schema = has(&[
            "response_format",
            "json_schema",
            "text.format",
            "output_config.format",
            "output format",
        ]);
        [
            (
                Self::CompletionTokens,
                error["param"] == "max_tokens" && error["code"] == "unsupported_parameter",
            ),
            (Self::NoTemperature, has(&["temperature"])),
            (
                Self::NoEncryptedReasoning,
                has(&["encrypted content is not supported", "reasoning.encrypted_content"]),
            ),
            (Self::NoForcedCall, has(&["tool_choice"])),
            (Self::NoStrictTools, has(&["strict tools"])),
            (Self::DefaultEffort, has(&["reasoning_effort"]) && has(&["default"])),
            (Self::ThinkingBudget, has(&["adaptive"])),
            (Self::ReasoningStaysOn, has(&["reasoning", "thinking"])),
            (Self::ObjectSchema, about_schema),
            (Self::SchemaInPrompt, about_schema),
        ]
        .into_iter()
        .filter_map(|(adjustment, fits)| fits.then_some(adjustment))
        .collect()
    }
}
