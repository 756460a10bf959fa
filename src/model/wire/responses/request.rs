//! Writes a request for a provider.

use super::super::{
    Adjustment, RequestBody,
    sent::{Reasoning, ReplyFormat, ToolChoice},
};
use crate::{
    domain::spec::Api,
    model::{Message, ModelToolCall, Turn},
    util::json::{items, merge, remove, text},
};
use serde_json::{Value, json};
use std::collections::{HashMap, HashSet};

const ENCRYPTED_REASONING: &str = "reasoning.encrypted_content";

pub fn write(draft: &mut RequestBody, messages: &[Message]) {
    let input: Vec<Value> = messages.iter().flat_map(input_items).collect();
    draft.set(json!({"input": input}));
    let settings = draft.settings.clone();
    if !draft.tools.is_empty() {
        // Unless told, this API makes a tool strict, and so every optional argument required.
        let tools: Vec<Value> = draft.tools.iter().map(|tool| {
            json!({"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters, "strict": draft.is_strict(tool)})
        }).collect();
        let choice = settings.tool_choice.map(|choice| match choice {
            ToolChoice::Auto => json!("auto"),
            ToolChoice::None => json!("none"),
            ToolChoice::Required => json!("required"),
            ToolChoice::Named(name) => json!({"type": "function", "name": name}),
        });
        draft.set(json!({"tools": tools, "tool_choice": choice, "parallel_tool_calls": settings.parallel_calls}));
    }
    match settings.reply_format {
        Some(ReplyFormat::AnyJson) => {
            draft.set(json!({"text": {"format": {"type": "json_object"}}}))
        }
        Some(ReplyFormat::Schema { name, schema, strict }) => {
            let format = json!({"type": "json_schema", "name": name, "schema": schema, "strict": strict == Some(true)});
            draft.set(json!({"text": {"format": format}}));
        }
        None => {}
    }
    if !settings.stop.is_empty() {
        draft.note_left_out("stop words");
    }
}

fn input_items(message: &Message) -> Vec<Value> {
    vec![match message {
        Message::System(text) => json!({"role": "system", "content": text}),
        Message::User(text) => json!({"role": "user", "content": text}),
        Message::Image(url) => {
            json!({"role": "user", "content": [{"type": "input_image", "image_url": url, "detail": "auto"}]})
        }
        Message::Assistant(turn) => return assistant(turn),
        Message::Tool { call_id, output, .. } => {
            json!({"type": "function_call_output", "call_id": call_id, "output": output.content})
        }
    }]
}

fn assistant(turn: &Turn) -> Vec<Value> {
    if let Some(reply) = turn.original_in(Api::Responses) {
        return items(&reply["output"]).to_vec();
    }
    let words = (!turn.text.is_empty())
        .then(|| json!({"type": "message", "role": "assistant", "content": turn.text}));
    turn.reasoning.iter().cloned().chain(words).chain(turn.calls.iter().map(call)).collect()
}

pub fn call(made: &ModelToolCall) -> Value {
    json!({"type": "function_call", "call_id": made.id, "name": made.call.name, "arguments": made.sendable_arguments().to_string()})
}

pub fn pass_on(draft: &mut RequestBody, messages: &[Message]) {
    // The history has been filled in, so that the reservation covers it.
    remove(&mut draft.body, "previous_response_id");
    let turns = messages.iter().filter_map(Message::turn);
    let reasoning_of: HashMap<&str, &[Value]> = turns
        .filter_map(|turn| Some((turn.calls.first()?.id.as_str(), &turn.reasoning[..])))
        .collect();
    let given = items(&draft.body["input"]);
    let mut ids: HashSet<&str> = given.iter().map(|item| text(&item["id"])).collect();
    let (mut input, mut turn_start) = (Vec::new(), 0);
    for item in given {
        if item["type"] == "function_call" {
            for lost in reasoning_of.get(text(&item["call_id"])).copied().unwrap_or_default() {
                if ids.insert(text(&lost["id"])) {
                    input.insert(turn_start, lost.clone());
                    turn_start += 1;
                }
            }
        }
        input.push(item.clone());
        if item["role"] != "assistant" {
            turn_start = input.len();
        }
    }
    draft.set(json!({"input": input}));
}

pub fn set_reasoning(draft: &mut RequestBody, reasoning: &Reasoning) {
    draft.set(json!({"reasoning": {"effort": reasoning.effort()}}));
}

/// Nothing is stored at the provider, so reasoning must come back in a form that can be sent again.
pub fn finish(draft: &mut RequestBody) {
    let mut include = items(&draft.body["include"]).to_vec();
    include.retain(|what| what != ENCRYPTED_REASONING);
    remove(&mut draft.body, "include");
    if !draft.makes(Adjustment::NoEncryptedReasoning) {
        include.push(ENCRYPTED_REASONING.into());
    }
    let include = (!include.is_empty()).then_some(include);
    draft.set(json!({"include": include, "max_output_tokens": draft.spec.max_tokens}));
    let store = draft.spec.extra_body.get("store").cloned().unwrap_or(false.into());
    merge(&mut draft.body, json!({"store": store}));
}
