//! Writes a request for a provider.

use super::{
    super::{
        Adjustment, RequestBody,
        sent::{Reasoning, ReplyFormat, ToolChoice},
    },
    is_thinking,
};
use crate::{
    domain::{spec::Api, tool::Tool},
    model::{Message, Turn},
    util::json::{items, items_mut, merge, remove, without_nulls},
};
use serde_json::{Value, json};

/// The least that the API accepts.
const MIN_THINKING_BUDGET: u32 = 1024;

pub fn write(draft: &mut RequestBody, messages: &[Message]) {
    let (mut system, mut turns) = (Vec::new(), Vec::<(&str, Vec<Value>)>::new());
    for message in messages {
        let (role, blocks) = match message {
            Message::System(text) => {
                if !turns.is_empty() {
                    draft.note("a later system message moved to the start");
                }
                system.push(text.as_str());
                continue;
            }
            Message::User(text) => ("user", Vec::from_iter(text_block(text))),
            Message::Image(url) => ("user", vec![image(url)]),
            Message::Assistant(turn) => ("assistant", assistant(turn)),
            Message::Tool { call_id, output, .. } => {
                let result = json!({"type": "tool_result", "tool_use_id": call_id, "content": output.content, "is_error": output.is_error});
                ("user", vec![result])
            }
        };
        // All results of one turn must stand in the message that follows it.
        match turns.last_mut() {
            Some((last, earlier)) if *last == role => earlier.extend(blocks),
            _ if blocks.is_empty() => {}
            _ => turns.push((role, blocks)),
        }
    }
    let settings = draft.settings.clone();
    match &settings.reply_format {
        Some(ReplyFormat::AnyJson) => {
            draft.note(Adjustment::SchemaInPrompt.words());
            system.push("Reply with one JSON object, and nothing else.");
        }
        Some(ReplyFormat::Schema { schema, .. }) => {
            draft.set(
                json!({"output_config": {"format": {"type": "json_schema", "schema": schema}}}),
            );
        }
        None => {}
    }
    let turns: Vec<Value> = turns
        .into_iter()
        .map(|(role, blocks)| json!({"role": role, "content": content(blocks)}))
        .collect();
    let system = Some(system.join("\n\n")).filter(|system| !system.is_empty());
    let stop = (!settings.stop.is_empty()).then_some(settings.stop);
    draft.set(json!({"system": system, "messages": turns, "stop_sequences": stop}));
    if !draft.tools.is_empty() {
        let tools: Vec<Value> = draft.tools.iter().map(|offered| tool(draft, offered)).collect();
        let mut choice = match settings.tool_choice.unwrap_or(ToolChoice::Auto) {
            ToolChoice::Auto => json!({"type": "auto"}),
            ToolChoice::None => json!({"type": "none"}),
            ToolChoice::Required => json!({"type": "any"}),
            ToolChoice::Named(name) => json!({"type": "tool", "name": name}),
        };
        if settings.parallel_calls == Some(false) && choice["type"] != "none" {
            choice["disable_parallel_tool_use"] = true.into();
        }
        draft.set(json!({"tools": tools, "tool_choice": choice}));
    }
}

/// Words alone go as a string, as some local servers' templates would print a list as it is.
fn content(blocks: Vec<Value>) -> Value {
    match &blocks[..] {
        [only] if only["type"] == "text" => only["text"].clone(),
        _ => blocks.into(),
    }
}

fn tool(draft: &RequestBody, tool: &Tool) -> Value {
    let mut schema = tool.parameters.clone();
    merge(&mut schema, json!({"type": "object"}));
    let strict = draft.is_strict(tool).then_some(true);
    without_nulls(
        json!({"name": tool.name, "description": tool.description, "input_schema": schema, "strict": strict}),
    )
}

/// The API rejects a block with no words in it.
fn text_block(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}))
}

fn image(url: &str) -> Value {
    let source = match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
        Some((media_type, data)) => {
            json!({"type": "base64", "media_type": media_type, "data": data})
        }
        None => json!({"type": "url", "url": url}),
    };
    json!({"type": "image", "source": source})
}

fn assistant(turn: &Turn) -> Vec<Value> {
    match turn.original_in(Api::Messages) {
        Some(reply) => {
            items(&reply["content"]).iter().filter(|block| block["text"] != "").cloned().collect()
        }
        None => [turn.reasoning.clone(), blocks(turn)].concat(),
    }
}

pub fn blocks(turn: &Turn) -> Vec<Value> {
    let calls = turn.calls.iter().map(|made| {
        json!({"type": "tool_use", "id": made.id, "name": made.call.name, "input": made.sendable_arguments()})
    });
    text_block(&turn.text).into_iter().chain(calls).collect()
}

pub fn pass_on(draft: &mut RequestBody, messages: &[Message]) {
    let given = items_mut(&mut draft.body, "messages")
        .iter_mut()
        .filter(|message| message["role"] == "assistant");
    for (message, turn) in given.zip(messages.iter().filter_map(Message::turn)) {
        let content = items(&message["content"]);
        if !turn.reasoning.is_empty() && !content.iter().any(is_thinking) {
            let whole = [&turn.reasoning[..], content].concat();
            merge(message, json!({"content": whole}));
        }
    }
}

fn thinking_budget(draft: &RequestBody) -> u32 {
    (draft.spec.max_tokens / 2).max(MIN_THINKING_BUDGET)
}

pub fn set_reasoning(draft: &mut RequestBody, reasoning: &Reasoning) {
    match reasoning {
        Reasoning::Off => draft.set(json!({"thinking": {"type": "disabled"}})),
        Reasoning::On { .. } if draft.makes(Adjustment::ThinkingBudget) => {
            let budget = thinking_budget(draft);
            draft.set(json!({"thinking": {"type": "enabled", "budget_tokens": budget}}));
        }
        Reasoning::On { effort } => {
            let effort = effort
                .as_deref()
                .map(|effort| json!({"effort": if effort == "minimal" { "low" } else { effort }}));
            draft.set(json!({"thinking": {"type": "adaptive"}, "output_config": effort}));
        }
    }
}

pub fn finish(draft: &mut RequestBody) {
    // The API rejects a budget that is not under the cap, which is the arm's and not the agent's.
    if draft.body["thinking"]["budget_tokens"].as_u64() >= Some(draft.spec.max_tokens.into()) {
        let budget = thinking_budget(draft);
        draft.set(json!({"thinking": {"budget_tokens": budget}}));
        draft.note(format!("thinking budget set to {budget}"));
    }
    draft.set(json!({"max_tokens": draft.spec.max_tokens}));
    let is_forced =
        draft.body["tool_choice"]["type"] == "any" || draft.body["tool_choice"]["type"] == "tool";
    if is_forced && draft.makes(Adjustment::NoForcedCall) {
        remove(&mut draft.body["tool_choice"], "name");
        draft.set(json!({"tool_choice": {"type": "auto"}}));
    }
    if items(&draft.body["tools"]).iter().any(|tool| tool["strict"] == true)
        && draft.makes(Adjustment::NoStrictTools)
    {
        items_mut(&mut draft.body, "tools")
            .iter_mut()
            .for_each(|tool| drop(remove(tool, "strict")));
    }
    let has_thought = items(&draft.body["messages"])
        .iter()
        .any(|message| items(&message["content"]).iter().any(is_thinking));
    if has_thought && draft.makes(Adjustment::UnboundThinking) {
        let kind = draft.body["thinking"]["type"].as_str().unwrap_or("adaptive").to_owned();
        draft.set(json!({"thinking": {"type": kind, "block_binding": {"prefix_mismatch_behavior": "drop_block"}}}));
    }
}
