//! The chat-completions format the other way round: requests that others wrote, and our replies
//! to them. No I/O.

use super::reply::{content, tool_call};
use crate::{
    domain::tool::{Output, Tool, no_parameters},
    model::{Message, Request, Turn},
};
use anyhow::{Context, Result};
use serde_json::Value;

pub use super::request::assistant as message;

/// What an agent may decide for itself. The model and its output cap are the arm's.
const PASSED_ON: [&str; 6] =
    ["temperature", "top_p", "stop", "tool_choice", "parallel_tool_calls", "response_format"];
const REASONING: [&str; 3] = ["reasoning_details", "reasoning_content", "reasoning"];

fn picked(from: &Value, keys: &[&str]) -> serde_json::Map<String, Value> {
    keys.iter()
        .filter(|key| !from[**key].is_null())
        .map(|key| (key.to_string(), from[*key].clone()))
        .collect()
}

pub fn request(body: &Value) -> Result<Request> {
    let tools =
        body["tools"].as_array().into_iter().flatten().map(tool).collect::<Result<_, _>>()?;
    Ok(Request {
        messages: messages(&body["messages"])?,
        tools,
        parameters: picked(body, &PASSED_ON),
        ..Request::default()
    })
}

/// An OpenAI function schema, with or without its wrapper, or an MCP tool.
pub fn tool(schema: &Value) -> Result<Tool> {
    let function = schema.get("function").unwrap_or(schema);
    let name = function["name"].as_str().context("a tool has no `name`")?;
    let parameters = ["parameters", "inputSchema", "input_schema"]
        .iter()
        .map(|key| &function[*key])
        .find(|schema| schema.is_object());
    Ok(Tool::new(
        name,
        function["description"].as_str().unwrap_or_default(),
        parameters.cloned().unwrap_or_else(no_parameters),
    ))
}

pub fn messages(listed: &Value) -> Result<Vec<Message>> {
    let listed = listed
        .as_array()
        .filter(|listed| !listed.is_empty())
        .context("`messages` must be a list of messages")?;
    let mut messages = Vec::new();
    for given in listed {
        let text = content(&given["content"]);
        messages.push(match given["role"].as_str().unwrap_or_default() {
            "system" | "developer" => Message::System(text),
            "user" => Message::User(text),
            "assistant" => {
                let calls =
                    given["tool_calls"].as_array().into_iter().flatten().map(tool_call).collect();
                Message::Assistant(Turn {
                    text,
                    calls,
                    echo: picked(given, &REASONING),
                    ..Turn::default()
                })
            }
            "tool" => {
                let call_id = given["tool_call_id"].as_str().unwrap_or_default().to_owned();
                let name = messages.iter().rev().find_map(|earlier| match earlier {
                    Message::Assistant(turn) => turn
                        .calls
                        .iter()
                        .find(|made| made.id == call_id)
                        .map(|made| made.call.name.clone()),
                    _ => None,
                });
                Message::Tool {
                    call_id,
                    name: name.unwrap_or_default(),
                    output: Output { is_error: text.starts_with("Error: "), content: text },
                }
            }
            other => {
                return Err(crate::util::suggest::unknown(
                    "role",
                    other,
                    ["system", "developer", "user", "assistant", "tool"],
                ));
            }
        });
    }
    Ok(messages)
}
