//! Reads a request that an agent wrote.

use super::{
    super::sent::{Sent, add_user_text, hosted, tool_result},
    is_thinking, reply,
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

const KNOWN: [&str; 5] = ["messages", "system", "stop_sequences", "thinking", "output_config"];

pub fn read(body: Value) -> Result<Request> {
    let mut sent = Sent::new(Api::Messages, &body, &KNOWN)?;
    let mut tools = Vec::new();
    for given in items(&body["tools"]) {
        match given["type"].as_str() {
            None | Some("custom") => tools.push(sent.add_tool(given)?),
            Some(other) => bail!(hosted(other)),
        }
    }
    sent.read_tool_choice(&body["tool_choice"]);
    sent.read_reply_format(&body["output_config"]["format"]);
    sent.settings.parallel_calls =
        body["tool_choice"]["disable_parallel_tool_use"].as_bool().map(|off| !off);
    sent.settings.stop = items(&body["stop_sequences"]).to_vec();
    if items(&body["messages"]).is_empty() {
        bail!("`messages` must be a list of messages");
    }
    let mut messages = Vec::new();
    if !body["system"].is_null() {
        messages.push(Message::System(words(&body["system"], &mut sent)?));
    }
    for given in items(&body["messages"]) {
        let content = &given["content"];
        match text(&given["role"]) {
            "system" => messages.push(Message::System(words(content, &mut sent)?)),
            "user" => add_user(content, &mut messages, &mut sent)?,
            "assistant" => messages.push(Message::Assistant(assistant(content, &mut sent)?)),
            other => bail!(unknown("role", other, ["user", "assistant"])),
        }
    }
    Ok(Request::from_agent(messages, tools, Sent { body, ..sent }))
}

fn words(content: &Value, sent: &mut Sent) -> Result<String> {
    let mut pieces = Vec::from_iter(content.as_str());
    for block in items(content) {
        match text(&block["type"]) {
            "text" => pieces.push(text(&block["text"])),
            _ => sent.cannot_carry(block)?,
        }
    }
    Ok(pieces.join("\n"))
}

fn add_user(content: &Value, messages: &mut Vec<Message>, sent: &mut Sent) -> Result<()> {
    let start = messages.len();
    messages.extend(content.as_str().map(|text| Message::User(text.into())));
    for block in items(content) {
        let source = &block["source"];
        match (text(&block["type"]), text(&source["type"])) {
            ("text", _) => add_user_text(messages, start, text(&block["text"])),
            ("image", "url") => messages.push(Message::Image(text(&source["url"]).to_owned())),
            ("image", "base64") => {
                let url = format!(
                    "data:{};base64,{}",
                    text(&source["media_type"]),
                    text(&source["data"])
                );
                messages.push(Message::Image(url));
            }
            ("tool_result", _) => {
                let output = words(&block["content"], sent)?;
                messages.push(tool_result(
                    messages,
                    text(&block["tool_use_id"]),
                    output,
                    block["is_error"] == true,
                ));
            }
            _ => sent.cannot_carry(block)?,
        }
    }
    Ok(())
}

fn assistant(content: &Value, sent: &mut Sent) -> Result<Turn> {
    for block in items(content) {
        if is_thinking(block) {
            // A model of another API wrote none of it, and gets its own back by call id.
            sent.extras.insert("thinking blocks".into());
        } else if block["type"] != "text" && block["type"] != "tool_use" {
            sent.cannot_carry(block)?;
        }
    }
    Ok(Turn { reasoning: Vec::new(), thoughts: String::new(), ..reply::turn(content) })
}
