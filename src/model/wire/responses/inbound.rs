//! Reads a request that an agent wrote.

use super::{
    super::sent::{Sent, ToolChoice, add_user_text, hosted, quoted, tool_result},
    reply::tool_call,
};
use crate::{
    domain::{spec::Api, tool::Tool},
    model::{Message, Request, Turn},
    util::{
        json::{items, text},
        suggest::unknown,
    },
};
use anyhow::{Result, bail};
use serde_json::Value;

const KNOWN: [&str; 7] = [
    "input",
    "instructions",
    "max_output_tokens",
    "previous_response_id",
    "include",
    "reasoning",
    "text",
];

pub fn read(body: Value) -> Result<Request> {
    let mut sent = Sent::new(Api::Responses, &body, &KNOWN)?;
    let tools = tools(&body["tools"], &mut sent)?;
    sent.read_tool_choice(&body["tool_choice"]);
    if let Some(ToolChoice::Named(name)) = &sent.settings.tool_choice
        && !tools.iter().any(|tool| tool.name == *name)
    {
        sent.obstacles.insert(format!("the ambiguous `tool_choice` {}", quoted(name)));
    }
    sent.read_reply_format(&body["text"]["format"]);
    for (parent, known) in [("text", "format"), ("reasoning", "effort")] {
        let fields = body[parent].as_object().into_iter().flatten();
        let others = fields.filter(|(key, value)| *key != known && !value.is_null());
        sent.extras.extend(others.map(|(key, _)| quoted(&format!("{parent}.{key}"))));
    }
    if items(&body["input"]).is_empty() {
        bail!("`input` must be text, or a list of items");
    }
    let mut messages =
        Vec::from_iter(body["instructions"].as_str().map(|text| Message::System(text.into())));
    for item in items(&body["input"]) {
        add_item(item, &mut messages, &mut sent)?;
    }
    Ok(Request::from_agent(messages, tools, Sent { body, ..sent }))
}

/// Other APIs have no namespaces. A tool keeps its own name unless another has that too.
fn tools(listed: &Value, sent: &mut Sent) -> Result<Vec<Tool>> {
    let mut all: Vec<(Option<&Value>, &Value)> = Vec::new();
    for given in items(listed) {
        if given["type"] == "namespace" {
            all.extend(items(&given["tools"]).iter().map(|inner| (Some(given), inner)));
        } else {
            all.push((None, given));
        }
    }
    let mut uses = std::collections::HashMap::<&str, usize>::new();
    for (_, given) in &all {
        *uses.entry(text(&given["name"])).or_default() += 1;
    }
    let mut tools = Vec::new();
    for (namespace, given) in all {
        if given["type"] != "function" {
            bail!(hosted(text(&given["type"])));
        }
        let mut tool = sent.add_tool(given)?;
        if let Some(namespace) = namespace {
            let (prefix, own) = (text(&namespace["name"]), tool.name.clone());
            if uses.get(own.as_str()) > Some(&1) {
                tool.name = format!("{prefix}__{own}");
                if given["strict"] == true {
                    sent.settings.strict_tools.insert(tool.name.clone());
                }
            }
            tool.description = format!("{}\n{}", text(&namespace["description"]), tool.description)
                .trim()
                .to_owned();
            sent.namespaced.insert(tool.name.clone(), (prefix.to_owned(), own));
        }
        tools.push(tool);
    }
    Ok(tools)
}

/// The model's turn that is being read, which is a run of items.
fn with_turn(messages: &mut Vec<Message>, change: impl FnOnce(&mut Turn)) {
    if let Some(Message::Assistant(turn)) = messages.last_mut() {
        return change(turn);
    }
    let mut turn = Turn::default();
    change(&mut turn);
    messages.push(Message::Assistant(turn));
}

fn words(content: &Value, sent: &mut Sent) -> Result<String> {
    let mut words = text(content).to_owned();
    for part in items(content) {
        match part["text"].as_str() {
            Some(piece) => words += piece,
            None => sent.cannot_carry(part)?,
        }
    }
    Ok(words)
}

fn add_item(item: &Value, messages: &mut Vec<Message>, sent: &mut Sent) -> Result<()> {
    match (item["type"].as_str().unwrap_or("message"), text(&item["role"])) {
        ("message", "system" | "developer") => {
            messages.push(Message::System(words(&item["content"], sent)?))
        }
        ("message", "user") => {
            let start = messages.len();
            messages.extend(item["content"].as_str().map(|text| Message::User(text.into())));
            for part in items(&item["content"]) {
                match (part["text"].as_str(), part["image_url"].as_str()) {
                    (Some(piece), _) => add_user_text(messages, start, piece),
                    (_, Some(url)) => messages.push(Message::Image(url.to_owned())),
                    _ => sent.cannot_carry(part)?,
                }
            }
        }
        ("message", "assistant") => {
            let said = words(&item["content"], sent)?;
            with_turn(messages, |turn| {
                turn.text += if turn.text.is_empty() { "" } else { "\n" };
                turn.text += &said;
            });
        }
        ("message", other) => {
            bail!(unknown("role", other, ["system", "developer", "user", "assistant"]))
        }
        ("function_call", _) => {
            let made = tool_call(item, |name| sent.namespaced.contains_key(name));
            with_turn(messages, |turn| turn.calls.push(made));
        }
        ("function_call_output", _) => {
            let output = words(&item["output"], sent)?;
            messages.push(tool_result(messages, text(&item["call_id"]), output, false));
        }
        // A model of another API wrote none of it, and gets its own back by call id.
        ("reasoning", _) => drop(sent.extras.insert("reasoning items".into())),
        (kind @ ("additional_tools" | "tool_search_output"), _) => bail!(hosted(kind)),
        _ => sent.cannot_carry(item)?,
    }
    Ok(())
}
