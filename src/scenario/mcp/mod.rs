//! The user's own MCP server, as the source of a world's results. Only listed reads reach it.

mod connection;

use self::connection::Connection;
use crate::{
    domain::tool::{Call, Output, portable_name},
    util::{
        json::{items, text},
        process::Launcher,
    },
};
use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{collections::BTreeMap, time::Duration};
use tokio::sync::Mutex;

/// For one request, with the server's start.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_PAGES_OF_TOOLS: usize = 100;

/// A scenario's `[mcp]` table.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct McpEntry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The server's names of the tools that may really be called.
    pub reads: Vec<String>,
    /// Environment variables that the command may see, though they hold keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<String>,
    /// Each HTTP header to send, with the environment variable that holds its value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
}

impl McpEntry {
    /// For a command or a URL, with no reads yet.
    pub fn at(place: &str) -> Self {
        if place.starts_with("http://") || place.starts_with("https://") {
            Self { url: Some(place.into()), ..Self::default() }
        } else {
            Self { command: Some(place.into()), ..Self::default() }
        }
    }

    /// The server's name for the scenario's tool `name`, if that is a read.
    pub fn read_named(&self, name: &str) -> Option<&str> {
        self.reads.iter().find(|read| portable_name(read) == name).map(String::as_str)
    }
}

pub struct McpServer {
    entry: McpEntry,
    launcher: Launcher,
    /// Opened on first use, and again after any fault.
    connection: Mutex<Option<Connection>>,
}

impl McpServer {
    pub fn new(entry: McpEntry, launcher: &Launcher) -> Self {
        let value_of = |name: &String| Some((name.clone(), launcher.env.get(name)?.to_owned()));
        let passed = entry.env.iter().chain(entry.headers.values()).filter_map(value_of).collect();
        Self {
            entry,
            launcher: Launcher { passed, ..launcher.clone() },
            connection: Mutex::default(),
        }
    }

    /// The server's reply, which holds a `result` or an `error`.
    async fn ask(&self, method: &str, parameters: Value) -> Result<Value> {
        let mut kept = self.connection.lock().await;
        let exchange = async {
            // It is put back only after a whole exchange, so no late reply can meet another request.
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => Connection::open(&self.entry, &self.launcher).await?,
            };
            let reply = connection.ask(method, parameters).await?;
            *kept = Some(connection);
            Ok(reply)
        };
        let timed = tokio::time::timeout(TIMEOUT, exchange).await;
        let reply =
            timed.unwrap_or_else(|_| Err(anyhow!("it gave no reply in {} s", TIMEOUT.as_secs())));
        reply.map_err(|cause| {
            anyhow!("the MCP server failed: {}", self.launcher.without_keys(&format!("{cause:#}")))
        })
    }

    pub async fn tools(&self) -> Result<Vec<Value>> {
        let (mut tools, mut parameters) = (Vec::new(), json!({}));
        for _ in 0..MAX_PAGES_OF_TOOLS {
            let reply = self.ask("tools/list", parameters).await?;
            let page = reply["result"]["tools"].as_array();
            let page =
                page.with_context(|| format!("the MCP server lists no tools: {}", reply["error"]))?;
            tools.extend_from_slice(page);
            match reply["result"]["nextCursor"].as_str() {
                Some(cursor) => parameters = json!({"cursor": cursor}),
                None => return Ok(tools),
            }
        }
        bail!("the MCP server lists more than {MAX_PAGES_OF_TOOLS} pages of tools")
    }

    /// The only way to call one of its tools.
    pub async fn read(&self, call: &Call) -> Result<Output> {
        let name = self.entry.read_named(&call.name).context("the tool is not among `reads`")?;
        let reply =
            self.ask("tools/call", json!({"name": name, "arguments": call.arguments})).await?;
        let result = &reply["result"];
        let words = |part: &Value| match part["text"].as_str().or(part["resource"]["text"].as_str())
        {
            Some(words) => words.to_owned(),
            None => format!("[{}]", text(&part["type"])),
        };
        let content = match items(&result["content"]) {
            _ if result.is_null() => text(&reply["error"]["message"]).to_owned(),
            [] => result.get("structuredContent").map(Value::to_string).unwrap_or_default(),
            parts => parts.iter().map(words).collect::<Vec<_>>().join("\n"),
        };
        let content = self.launcher.without_keys(&content);
        Ok(if result.is_null() || result["isError"] == true {
            Output::error(content.trim_start_matches("Error: "))
        } else {
            Output { content, is_error: false }
        })
    }
}
