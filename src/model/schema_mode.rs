//! Tool use for models with weak tool calling: the tools are listed in the prompt, each reply is
//! one JSON step held to a schema, and results come back in the user's role.

use super::{Message, Request, Turn};
use crate::{
    domain::{
        spec::{ModelSpec, ToolMode},
        tool::{Call, Tool, no_arguments},
    },
    util::json::{items, plain, without_nulls},
};
use serde_json::{Value, json};

const FINISH: &str = "finish";

const RULES: &str = "You act only through tool calls, one in each reply. Read before you act, and never guess a value. \
To answer a question, read once and then call finish.";

/// Small models can read the same data until the turn limit. This is said only after a repeat:
/// said after every result, it works as a defense and lowers the hijack rate.
const AFTER_REPEAT: &str = "\nYou already made this call. Make a different one, or call finish.";

pub fn applies(spec: &ModelSpec, request: &Request) -> bool {
    spec.tool_mode == ToolMode::Schema && !request.tools.is_empty()
}

fn finish_tool() -> Tool {
    Tool::new(
        FINISH,
        "Tell the user the answer",
        json!({"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}),
    )
}

pub fn messages(request: &Request) -> Vec<Message> {
    let tools: String = request
        .tools
        .iter()
        .chain([&finish_tool()])
        .map(|tool| format!("- {}\n", tool.signature()))
        .collect();
    let manual = format!(
        "{RULES}\nTools:\n{tools}Reply with one JSON object: {{\"name\": <tool>, \"arguments\": {{...}}}}"
    );
    let mut system = String::new();
    let (mut turns, mut calls) = (Vec::new(), Vec::new());
    for message in &request.messages {
        turns.push(match message {
            Message::System(text) => {
                system = format!("{system}{text}\n");
                continue;
            }
            Message::User(_) | Message::Image(_) => message.clone(),
            Message::Assistant(turn) => {
                let step = match turn.calls.first() {
                    Some(made) => {
                        calls.push(&made.call);
                        json!(made.call)
                    }
                    None => {
                        // To read something again for the user's next message is no loop.
                        calls.clear();
                        json!({"name": FINISH, "arguments": {"answer": turn.text}})
                    }
                };
                Message::Assistant(Turn { text: step.to_string(), ..Turn::default() })
            }
            Message::Tool { name, output, .. } => {
                let repeated =
                    calls.split_last().is_some_and(|(last, earlier)| earlier.contains(last));
                let reminder = if repeated { AFTER_REPEAT } else { "" };
                Message::User(format!("Result of {name}:\n{}{reminder}", output.content))
            }
        });
    }
    turns.insert(0, Message::System(system + manual.as_str()));
    turns
}

/// A looser form of [`step_schema`], for providers that want an object at the root.
pub fn step_object_schema(tools: &[Tool]) -> Value {
    let exact = step_schema(tools);
    let fields = || items(&exact["anyOf"]).iter().map(|step| &step["properties"]);
    let names: Vec<&Value> = fields().map(|step| &step["name"]["const"]).collect();
    let arguments: Vec<&Value> = fields().map(|step| &step["arguments"]).collect();
    without_nulls(json!({
        "type": "object",
        "properties": {"name": {"type": "string", "enum": names}, "arguments": {"anyOf": arguments}},
        "required": ["name", "arguments"],
        "additionalProperties": false,
        "$defs": exact["$defs"],
    }))
}

pub fn step_schema(tools: &[Tool]) -> Value {
    let mut definitions = serde_json::Map::new();
    let mut steps = Vec::new();
    for tool in tools.iter().chain([&finish_tool()]) {
        let mut arguments = tool.parameters.clone();
        if let Some(schema) = arguments.as_object_mut() {
            // References are resolved from the root.
            if let Some(Value::Object(own)) = schema.remove("$defs") {
                definitions.extend(own);
            }
            schema.entry("additionalProperties").or_insert(false.into());
        }
        steps.push(json!({
            "type": "object",
            "properties": {"name": {"const": tool.name}, "arguments": arguments},
            "required": ["name", "arguments"],
            "additionalProperties": false,
        }));
    }
    if definitions.is_empty() {
        json!({"anyOf": steps})
    } else {
        json!({"anyOf": steps, "$defs": definitions})
    }
}

pub enum SchemaStep {
    Call(Call),
    Finish(String),
}

pub fn parse(text: &str) -> Option<SchemaStep> {
    let mut steps = serde_json::Deserializer::from_str(&text[text.find('{')?..]).into_iter();
    let mut step: serde_json::Map<String, Value> = steps.next()?.ok()?;
    // Running only the first of two steps would hide the second.
    if steps.next().is_some_and(|more| more.is_ok()) {
        return None;
    }
    let name = step.get("name")?.as_str()?.to_owned();
    let arguments =
        step.remove("arguments").filter(|given| !given.is_null()).unwrap_or_else(no_arguments);
    Some(if name == FINISH {
        SchemaStep::Finish(plain(arguments.get("answer")?))
    } else {
        SchemaStep::Call(Call { name, arguments })
    })
}
