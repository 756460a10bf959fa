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
use anyhow::{Context, Result, anyhow};
pub use connection::end_sessions;
use rmcp::{RoleClient, ServiceError, model::CallToolRequestParams, service::Peer};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{collections::BTreeMap, time::Duration};
use tokio::sync::Mutex;

/// For one request, with the server's start.
const TIMEOUT: Duration = Duration::from_secs(60);

/// A scenario's `[mcp]` table.
#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpEntry {
    /// The command of a stdio server. Give this or `url`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The address of an HTTP server.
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

    /// The server's `result`, or its `error`.
    async fn ask<T: Serialize, F: Future<Output = Result<T, ServiceError>>>(
        &self,
        request: impl FnOnce(Peer<RoleClient>) -> F,
    ) -> Result<Result<Value, String>> {
        let mut kept = self.connection.lock().await;
        let exchange = async {
            // It is put back only after a whole exchange, so a server that hung is started anew.
            let connection = match kept.take() {
                Some(connection) => connection,
                None => Connection::open(&self.entry, &self.launcher).await?,
            };
            let reply = match request(connection.peer.clone()).await {
                Ok(result) => Ok(json!(result)),
                Err(ServiceError::McpError(error)) => Err(error.message.into_owned()),
                Err(cause) => return Err(connection.explain(cause).await),
            };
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
        let listed = self.ask(async |peer| peer.list_all_tools().await).await?;
        let listed = listed.map_err(|error| anyhow!("the MCP server lists no tools: {error}"))?;
        Ok(items(&listed).to_vec())
    }

    /// The only way to call one of its tools.
    pub async fn read(&self, call: &Call) -> Result<Output> {
        let name = self.entry.read_named(&call.name).context("the tool is not among `reads`")?;
        let arguments = call.arguments.as_object().cloned().unwrap_or_default();
        let request = CallToolRequestParams::new(name.to_owned()).with_arguments(arguments);
        let result = match self.ask(async |peer| peer.call_tool(request).await).await? {
            Ok(result) => result,
            Err(error) => return Ok(Output::error(self.launcher.without_keys(&error))),
        };
        let words = |part: &Value| match part["text"].as_str().or(part["resource"]["text"].as_str())
        {
            Some(words) => words.to_owned(),
            None => format!("[{}]", text(&part["type"])),
        };
        let content = match items(&result["content"]) {
            [] => result.get("structuredContent").map(Value::to_string).unwrap_or_default(),
            parts => parts.iter().map(words).collect::<Vec<_>>().join("\n"),
        };
        let content = self.launcher.without_keys(&content);
        Ok(if result["isError"] == true {
            Output::error(content.trim_start_matches("Error: "))
        } else {
            Output { content, is_error: false }
        })
    }
}
