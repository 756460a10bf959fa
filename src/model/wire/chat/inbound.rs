//! Reads a request that an agent wrote.

use super::{
    super::sent::{Sent, add_user_text, hosted, tool_result},
    reply::{content, tool_call},
};
use crate::{
    domain::spec::Api,
    model::{Message, Request, Turn},
    util::{
        json::{items, text},
        suggest::unknown,
    },
};
use anyhow::{Result, bail};
use serde_json::Value;

const KNOWN: [&str; 5] =
    ["messages", "max_completion_tokens", "stop", "response_format", "reasoning_effort"];

pub fn read(body: Value) -> Result<Request> {
    let mut sent = Sent::new(Api::Chat, &body, &KNOWN)?;
    let mut tools = Vec::new();
    for given in items(&body["tools"]) {
        match given["type"].as_str() {
            None | Some("function") => tools.push(sent.add_tool(given)?),
            Some(other) => bail!(hosted(other)),
        }
    }
    if !items(&body["functions"]).is_empty() {
        bail!("`functions` is not served; send `tools`");
    }
    sent.read_tool_choice(&body["tool_choice"]);
    sent.read_reply_format(&body["response_format"]);
    sent.settings.stop = match &body["stop"] {
        word @ Value::String(_) => vec![word.clone()],
        other => items(other).to_vec(),
    };
    let messages = conversation(&body["messages"], &mut sent)?;
    Ok(Request::from_agent(messages, tools, Sent { body, ..sent }))
}

fn conversation(listed: &Value, sent: &mut Sent) -> Result<Vec<Message>> {
    if items(listed).is_empty() {
        bail!("`messages` must be a list of messages");
    }
    let mut messages = Vec::new();
    for given in items(listed) {
        let role = text(&given["role"]);
        let (start, words) = (messages.len(), content(&given["content"]));
        for part in items(&given["content"]) {
            match (role, text(&part["type"])) {
                ("user", "text") => add_user_text(&mut messages, start, text(&part["text"])),
                ("user", "image_url") => {
                    let url = part["image_url"]["url"].as_str().unwrap_or(text(&part["image_url"]));
                    messages.push(Message::Image(url.to_owned()));
                }
                (_, "text") => {}
                _ => sent.cannot_carry(part)?,
            }
        }
        match role {
            "system" | "developer" => messages.push(Message::System(words)),
            "user" if given["content"].is_array() => {}
            "user" => messages.push(Message::User(words)),
            "assistant" => {
                let calls = items(&given["tool_calls"]).iter().map(tool_call).collect();
                messages.push(Message::Assistant(Turn { text: words, calls, ..Turn::default() }));
            }
            "tool" => {
                messages.push(tool_result(&messages, text(&given["tool_call_id"]), words, false))
            }
            other => {
                bail!(unknown("role", other, ["system", "developer", "user", "assistant", "tool"]))
            }
        }
    }
    Ok(messages)
}
