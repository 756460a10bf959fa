//! Writes a chat-completions request body for one provider. No I/O.

use crate::{
    domain::{spec::ModelSpec, tool::Tool},
    model::{
        Message, Request, Turn,
        profile::{ThinkingSwitch, profile},
        schema_mode,
    },
    util::named_enum,
};
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;

named_enum! {
    /// A change that a provider asked for by rejecting a request.
    Adjustment {
        CompletionTokens = "max_completion_tokens sent",
        NoTemperature = "temperature omitted",
        NoReasoning = "reasoning_effort set to none",
    }
}

pub fn body(spec: &ModelSpec, request: &Request, adjustments: &BTreeSet<Adjustment>) -> Value {
    let profile = profile(spec.provider);
    let mut body = json!({"model": spec.model});
    let mut reply_format = request
        .reply_schema
        .as_ref()
        .map(|schema| json!({"name": "reply", "strict": true, "schema": schema}));

    if schema_mode::applies(spec, request) {
        body["messages"] = schema_mode::messages(request).into();
        reply_format =
            Some(json!({"name": "step", "schema": schema_mode::step_schema(&request.tools)}));
    } else {
        body["messages"] = request.messages.iter().map(message).collect();
        if !request.tools.is_empty() {
            body["tools"] = request.tools.iter().map(Tool::openai_schema).collect();
            body["tool_choice"] = "auto".into();
        }
    }
    if !profile.ignores_response_format
        && let Some(format) = reply_format
    {
        body["response_format"] = json!({"type": "json_schema", "json_schema": format});
    }
    if !adjustments.contains(&Adjustment::NoTemperature)
        && let Some(temperature) = spec.temperature
    {
        body["temperature"] = temperature.into();
    }
    match (spec.thinking, profile.thinking) {
        (Some(on), ThinkingSwitch::TemplateKwargs) => {
            body["chat_template_kwargs"] = json!({"enable_thinking": on});
            if on && body.get("tools").is_some() {
                body["chat_template_kwargs"]["force_nonempty_content"] = true.into();
            }
        }
        (Some(on), ThinkingSwitch::Effort) => {
            body["reasoning_effort"] = if on { "medium" } else { "none" }.into()
        }
        (Some(on), ThinkingSwitch::ReasoningObject) => body["reasoning"] = json!({"enabled": on}),
        (None, _) | (_, ThinkingSwitch::Absent) => {}
    }
    for (key, value) in &request.parameters {
        // An outside agent's setting is passed on only if our request has a place for it.
        let fits = match key.as_str() {
            "temperature" | "top_p" => body.get("temperature").is_some(),
            "tool_choice" | "parallel_tool_calls" => body.get("tools").is_some(),
            _ => !schema_mode::applies(spec, request),
        };
        if fits {
            body[key] = value.clone();
        }
    }
    merge(&mut body, &spec.extra_body);
    if adjustments.contains(&Adjustment::NoReasoning) {
        body["reasoning_effort"] = "none".into();
    }
    let renamed = adjustments.contains(&Adjustment::CompletionTokens);
    body[if renamed { "max_completion_tokens" } else { profile.cap_field }] =
        spec.max_tokens.into();
    body
}

fn merge(into: &mut Value, extra: &Map<String, Value>) {
    for (key, value) in extra {
        match (&mut into[key], value) {
            (existing @ Value::Object(_), Value::Object(more)) => merge(existing, more),
            (slot, _) => *slot = value.clone(),
        }
    }
}

fn message(message: &Message) -> Value {
    match message {
        Message::System(text) => json!({"role": "system", "content": text}),
        Message::User(text) => json!({"role": "user", "content": text}),
        Message::Assistant(turn) => assistant(turn),
        Message::Tool { call_id, output, .. } => {
            json!({"role": "tool", "tool_call_id": call_id, "content": output.content})
        }
    }
}

pub fn assistant(turn: &Turn) -> Value {
    let silent = turn.text.is_empty() && !turn.calls.is_empty();
    let mut message = json!({"role": "assistant", "content": (!silent).then_some(&turn.text)});
    merge(&mut message, &turn.echo);
    let calls = turn.calls.iter().map(|made| {
        // Servers reject every later turn if the history holds arguments that are not JSON.
        let arguments = if made.call.arguments.is_object() { made.call.arguments.to_string() } else { "{}".into() };
        let mut call = json!({"id": made.id, "type": "function", "function": {"name": made.call.name, "arguments": arguments}});
        if let Some(extra) = &made.extra_content {
            call["extra_content"] = extra.clone();
        }
        call
    });
    if !turn.calls.is_empty() {
        message["tool_calls"] = calls.collect();
    }
    message
}
