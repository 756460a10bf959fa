//! Writes a request for a provider.

use super::super::{
    Adjustment, RequestBody, messages,
    sent::{Reasoning, ReplyFormat, ToolChoice},
};
use crate::{
    domain::{spec::Provider, tool::Tool},
    model::{
        Message, ModelToolCall, Turn,
        profile::{ThinkingSwitch, profile},
    },
    util::json::{items, items_mut, merge, remove, without_nulls},
};
use serde_json::{Value, json};

pub fn write(draft: &mut RequestBody, messages: &[Message]) {
    let mut written: Vec<Value> = Vec::new();
    for next in messages.iter().map(message) {
        match written.last_mut() {
            // An image belongs in one message with the words around it.
            Some(last)
                if [&*last, &next].iter().all(|message| message["role"] == "user")
                    && (last["content"].is_array() || next["content"].is_array()) =>
            {
                last["content"] = [parts(last), parts(&next)].concat().into();
            }
            _ => written.push(next),
        }
    }
    draft.body["messages"] = written.into();
    let settings = draft.settings.clone();
    if !draft.tools.is_empty() {
        let tools: Vec<Value> = draft.tools.iter().map(|offered| tool(draft, offered)).collect();
        let choice = match settings.tool_choice.unwrap_or(ToolChoice::Auto) {
            ToolChoice::Auto => json!("auto"),
            ToolChoice::None => json!("none"),
            ToolChoice::Required => json!("required"),
            ToolChoice::Named(name) => json!({"type": "function", "function": {"name": name}}),
        };
        draft.body["tools"] = tools.into();
        draft.set(json!({"tool_choice": choice, "parallel_tool_calls": settings.parallel_calls}));
    }
    let format = settings.reply_format.map(|format| match format {
        ReplyFormat::AnyJson => json!({"type": "json_object"}),
        ReplyFormat::Schema { name, schema, strict } => {
            let schema = without_nulls(json!({"name": name, "strict": strict, "schema": schema}));
            json!({"type": "json_schema", "json_schema": schema})
        }
    });
    let stop = (!settings.stop.is_empty()).then_some(settings.stop);
    draft.set(json!({"response_format": format, "stop": stop}));
}

fn tool(draft: &RequestBody, tool: &Tool) -> Value {
    let mut schema = tool.openai_schema();
    if draft.is_strict(tool) {
        merge(&mut schema, json!({"function": {"strict": true}}));
    }
    schema
}

fn parts(message: &Value) -> Vec<Value> {
    match &message["content"] {
        Value::Array(parts) => parts.clone(),
        text => vec![json!({"type": "text", "text": text})],
    }
}

fn message(message: &Message) -> Value {
    match message {
        Message::System(text) => json!({"role": "system", "content": text}),
        Message::User(text) => json!({"role": "user", "content": text}),
        Message::Image(url) => {
            json!({"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]})
        }
        Message::Assistant(turn) => {
            let mut message = assistant(turn);
            turn.reasoning.iter().for_each(|fields| merge(&mut message, fields.clone()));
            message
        }
        Message::Tool { call_id, output, .. } => {
            json!({"role": "tool", "tool_call_id": call_id, "content": output.content})
        }
    }
}

pub fn assistant(turn: &Turn) -> Value {
    let silent = turn.text.is_empty() && !turn.calls.is_empty();
    let mut message = json!({"role": "assistant", "content": (!silent).then_some(&turn.text)});
    if !turn.calls.is_empty() {
        message["tool_calls"] = turn.calls.iter().map(call).collect();
    }
    message
}

fn call(made: &ModelToolCall) -> Value {
    let function =
        json!({"name": made.call.name, "arguments": made.sendable_arguments().to_string()});
    without_nulls(
        json!({"id": made.id, "type": "function", "function": function, "extra_content": made.extra_content}),
    )
}

pub fn pass_on(draft: &mut RequestBody, messages: &[Message]) {
    let mut turns = messages.iter().filter_map(Message::turn);
    let knows_developer_role = draft.spec.provider == Provider::Openai;
    for message in items_mut(&mut draft.body, "messages") {
        if message["role"] == "developer" && !knows_developer_role {
            merge(message, json!({"role": "system"}));
        }
        if message["role"] == "assistant"
            && let Some(turn) = turns.next()
        {
            mend(message, turn);
        }
    }
    if !draft.tools.is_empty() {
        // Tools are also taken without their wrapper, and as MCP lists them.
        let given = items(&draft.body["tools"]).iter().zip(draft.tools);
        let wrapped = given.map(|(given, read)| {
            if given.get("function").is_some() { given.clone() } else { tool(draft, read) }
        });
        let tools: Vec<Value> = wrapped.collect();
        let choice = draft.body.get("tool_choice").is_none().then_some("auto");
        draft.set(json!({"tools": tools, "tool_choice": choice}));
    }
}

/// Puts back what the agent lost, and takes out what servers reject in a history.
fn mend(message: &mut Value, turn: &Turn) {
    if let Value::Object(fields) = message {
        fields.retain(|key, value| key == "content" || !value.is_null());
        for (key, value) in turn.reasoning.iter().filter_map(Value::as_object).flatten() {
            fields.entry(key).or_insert_with(|| value.clone());
        }
    }
    if turn.calls.is_empty() {
        remove(message, "tool_calls");
    }
    for (given, made) in items_mut(message, "tool_calls").iter_mut().zip(&turn.calls) {
        merge(given, call(made));
    }
}

pub fn set_reasoning(draft: &mut RequestBody, reasoning: &Reasoning) {
    let on = *reasoning != Reasoning::Off;
    match profile(draft.spec.provider).thinking {
        ThinkingSwitch::TemplateKwargs => {
            let needs_content = (on && !draft.tools.is_empty()).then_some(true);
            let switches = json!({"enable_thinking": on, "force_nonempty_content": needs_content});
            if matches!(reasoning, Reasoning::On { effort: Some(_) }) {
                draft.note_left_out("reasoning effort");
            }
            draft.set(json!({"chat_template_kwargs": without_nulls(switches)}));
        }
        ThinkingSwitch::Effort => draft.set(json!({"reasoning_effort": reasoning.effort()})),
        ThinkingSwitch::ReasoningObject => {
            let effort =
                if let Reasoning::On { effort } = reasoning { effort.as_ref() } else { None };
            draft
                .set(json!({"reasoning": without_nulls(json!({"enabled": on, "effort": effort}))}));
        }
        ThinkingSwitch::ThinkingObject => (messages::FORMAT.set_reasoning)(draft, reasoning),
    }
}

pub fn finish(draft: &mut RequestBody) {
    let usual = profile(draft.spec.provider).cap_field;
    let is_renamed = usual == "max_tokens" && draft.makes(Adjustment::CompletionTokens);
    let field = if is_renamed { "max_completion_tokens" } else { usual };
    draft.set(json!({field: draft.spec.max_tokens}));
}
