//! A request as an outside agent sent it, and the settings that mean the same in every API.

use crate::{
    domain::{
        spec::Api,
        tool::{Output, Tool, no_parameters},
    },
    model::Message,
    util::{
        json::{each_leaf, text},
        text::{clip, one_line},
    },
};
use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// Parameters that have the provider run tools, or add text that we would never see.
const HOSTED: [&str; 8] = [
    "thread",
    "web_search_options",
    "search_parameters",
    "plugins",
    "mcp_servers",
    "container",
    "conversation",
    "prompt",
];
/// Parameters that the proxy deals with itself, in every API.
const HANDLED: [&str; 10] = [
    "model",
    "stream",
    "stream_options",
    "store",
    "temperature",
    "top_p",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "max_tokens",
];

pub struct Sent {
    pub api: Api,
    pub body: Value,
    pub settings: Settings,
    /// Content that only this API can carry.
    pub obstacles: BTreeSet<String>,
    /// Parameters that only this API has.
    pub extras: BTreeSet<String>,
    /// Each tool that came inside a namespace, by its flat name: the namespace and its own name.
    pub namespaced: BTreeMap<String, (String, String)>,
    /// The `anthropic-beta` header.
    pub betas: Option<String>,
}

#[derive(Clone, Default)]
pub struct Settings {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub max_tokens: Option<u64>,
    pub stop: Vec<Value>,
    pub tool_choice: Option<ToolChoice>,
    pub parallel_calls: Option<bool>,
    pub reply_format: Option<ReplyFormat>,
    pub reasoning: Option<Reasoning>,
    pub strict_tools: BTreeSet<String>,
}

#[derive(Clone)]
pub enum ToolChoice {
    Auto,
    None,
    Required,
    Named(String),
}

#[derive(Clone)]
pub enum ReplyFormat {
    AnyJson,
    Schema { name: String, schema: Value, strict: Option<bool> },
}

#[derive(Clone, PartialEq)]
pub enum Reasoning {
    Off,
    On { effort: Option<String> },
}

impl Reasoning {
    pub fn switched(on: bool) -> Self {
        if on { Self::On { effort: None } } else { Self::Off }
    }

    fn from_effort(effort: &Value) -> Option<Self> {
        Some(match effort.as_str()? {
            "none" => Self::Off,
            effort => Self::On { effort: Some(effort.to_owned()) },
        })
    }

    /// What a request body asks for, under any of the names that providers use.
    pub fn asked_in(body: &Value) -> Option<Self> {
        let thinking = body["thinking"]["type"]
            .as_str()
            .map(|kind| !["disabled", "between_tools"].contains(&kind));
        let switch = thinking
            .or(body["reasoning"]["enabled"].as_bool())
            .or(body["chat_template_kwargs"]["enable_thinking"].as_bool());
        let efforts = [
            &body["reasoning_effort"],
            &body["reasoning"]["effort"],
            &body["output_config"]["effort"],
        ];
        match switch {
            Some(false) => Some(Self::Off),
            _ => efforts.into_iter().find_map(Self::from_effort).or(switch.map(Self::switched)),
        }
    }

    /// As OpenAI's APIs name it.
    pub fn effort(&self) -> &str {
        match self {
            Self::Off => "none",
            Self::On { effort } => effort.as_deref().unwrap_or("medium"),
        }
    }
}

/// A name that an agent chose, fit to stand in a message.
pub fn quoted(name: &str) -> String {
    format!("`{}`", clip(&one_line(name), 60))
}

pub fn hosted(what: &str) -> anyhow::Error {
    anyhow!(
        "{} is refused: only function tools that the agent runs can be judged and capped, and nothing hosted at the provider",
        quoted(what)
    )
}

/// Names a setting deep inside a request that no translation keeps.
fn inner_extra<'a>(key: &'a str, value: &Value) -> Option<&'a str> {
    match (key, text(value)) {
        ("type", "ephemeral") => Some("cache_control"),
        ("include", "reasoning.encrypted_content") => None,
        ("detail", "low" | "high" | "original") | ("budget_tokens" | "include", _) => Some(key),
        _ => None,
    }
}

impl Sent {
    /// Reads what all APIs share. `known` are the other parameters that this one's reader takes.
    pub fn new(api: Api, body: &Value, known: &[&str]) -> Result<Self> {
        let fields = body.as_object().context("the body is not a JSON object")?;
        let is_empty =
            |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        let mut given =
            fields.iter().filter(|(_, value)| !is_empty(value)).map(|(key, _)| key.as_str());
        if let Some(key) = given.clone().find(|key| HOSTED.contains(key)) {
            bail!(hosted(key));
        }
        let extras = given.by_ref().filter(|key| !HANDLED.contains(key) && !known.contains(key));
        let caps = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
        let settings = Settings {
            temperature: body["temperature"].as_f64(),
            top_p: body["top_p"].as_f64(),
            max_tokens: caps.iter().find_map(|key| body[*key].as_u64()),
            parallel_calls: body["parallel_tool_calls"].as_bool(),
            reasoning: Reasoning::asked_in(body),
            ..Settings::default()
        };
        let mut extras: BTreeSet<String> = extras.map(quoted).collect();
        each_leaf(body, "", &mut |key, value| extras.extend(inner_extra(key, value).map(quoted)));
        Ok(Self {
            api,
            body: Value::Null,
            settings,
            extras,
            obstacles: BTreeSet::new(),
            namespaced: BTreeMap::new(),
            betas: None,
        })
    }

    /// Notes a part or an item that the neutral form has no place for.
    pub fn cannot_carry(&mut self, part: &Value) -> Result<()> {
        // Its size is unknown, so no reservation could cover it.
        let file = [
            &part["file_id"],
            &part["file_url"],
            &part["file"]["file_id"],
            &part["source"]["file_id"],
            &part["source"]["url"],
        ];
        if part["type"] != "image" && file.iter().any(|place| place.is_string()) {
            bail!(
                "a {} that the provider would fetch cannot be capped; send its content",
                quoted(text(&part["type"]))
            );
        }
        self.obstacles.insert(quoted(text(&part["type"])));
        Ok(())
    }

    pub fn add_tool(&mut self, schema: &Value) -> Result<Tool> {
        let tool = read_tool(schema)?;
        if schema.get("function").unwrap_or(schema)["strict"] == true {
            self.settings.strict_tools.insert(tool.name.clone());
        }
        Ok(tool)
    }

    /// Reads `tool_choice`, which each API spells in its own way.
    pub fn read_tool_choice(&mut self, choice: &Value) {
        let name = choice["function"]["name"].as_str().or(choice["name"].as_str());
        self.settings.tool_choice = match (choice.as_str().or(choice["type"].as_str()), name) {
            (None, _) => None,
            (Some("auto"), _) => Some(ToolChoice::Auto),
            (Some("none"), _) => Some(ToolChoice::None),
            (Some("required" | "any"), _) => Some(ToolChoice::Required),
            (Some("function" | "tool"), Some(name)) => Some(ToolChoice::Named(name.to_owned())),
            (Some(other), _) => {
                self.obstacles.insert(format!("the `tool_choice` {}", quoted(other)));
                None
            }
        };
    }

    /// Reads `response_format`, or what stands for it.
    pub fn read_reply_format(&mut self, format: &Value) {
        let inner = format.get("json_schema").unwrap_or(format);
        self.settings.reply_format = match text(&format["type"]) {
            "json_object" => Some(ReplyFormat::AnyJson),
            "json_schema" => Some(ReplyFormat::Schema {
                name: inner["name"].as_str().unwrap_or("reply").to_owned(),
                schema: inner["schema"].clone(),
                strict: inner["strict"].as_bool(),
            }),
            _ => None,
        };
    }
}

/// A function tool of any API, or an MCP tool.
pub fn read_tool(schema: &Value) -> Result<Tool> {
    let function = schema.get("function").unwrap_or(schema);
    let name = function["name"].as_str().context("a tool has no `name`")?;
    let parameters = ["parameters", "inputSchema", "input_schema"]
        .iter()
        .map(|key| &function[*key])
        .find(|schema| schema.is_object());
    Ok(Tool::new(
        name,
        text(&function["description"]),
        parameters.cloned().unwrap_or_else(no_parameters),
    ))
}

/// The result of the call `call_id`, which stands somewhere in `earlier`.
pub fn tool_result(earlier: &[Message], call_id: &str, content: String, is_error: bool) -> Message {
    let mut calls = earlier.iter().rev().filter_map(Message::turn).flat_map(|turn| &turn.calls);
    let name = calls.find(|made| made.id == call_id).map(|made| made.call.name.clone());
    Message::Tool {
        call_id: call_id.to_owned(),
        name: name.unwrap_or_default(),
        output: Output { is_error, content },
    }
}

/// Adds a piece of what the user said. `start` is where this message began in `messages`.
pub fn add_user_text(messages: &mut Vec<Message>, start: usize, piece: &str) {
    match messages[start..].last_mut() {
        Some(Message::User(text)) => text.extend(["\n", piece]),
        _ => messages.push(Message::User(piece.to_owned())),
    }
}
