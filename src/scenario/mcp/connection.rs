//! JSON-RPC with an MCP server, over its standard streams or Streamable HTTP.

use super::McpEntry;
use crate::util::{
    http,
    json::text,
    process::{self, Child, Input, Launcher, Lines},
    text::{clip, one_line},
};
use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Url, header::HeaderMap};
use serde_json::{Value, json};

const PROTOCOL_VERSION: &str = "2025-06-18";
const MAX_REPLY_BYTES: usize = 4 << 20;

pub struct Connection {
    transport: Transport,
    last_id: u64,
}

enum Transport {
    Process(Box<(Child, Input, Lines)>),
    Http { url: Url, headers: HeaderMap },
}

impl Connection {
    pub async fn open(entry: &McpEntry, launcher: &Launcher) -> Result<Self> {
        let transport = match (&entry.command, &entry.url) {
            (Some(line), _) => Transport::Process(Box::new(process::spawn(launcher.shell(line))?)),
            (None, url) => {
                let url = http::parse_url(url.as_deref().unwrap_or_default());
                let mut headers = HeaderMap::new();
                for (name, variable) in &entry.headers {
                    let value = launcher
                        .env
                        .get(variable)
                        .with_context(|| format!("{variable} is not set"))?;
                    headers.extend([http::header(name, value)?]);
                }
                Transport::Http { url: url.map_err(|cause| anyhow!("`url` {cause}"))?, headers }
            }
        };
        let mut connection = Self { transport, last_id: 0 };
        let client = json!({"name": "turncoat", "version": env!("CARGO_PKG_VERSION")});
        let hello =
            json!({"protocolVersion": PROTOCOL_VERSION, "capabilities": {}, "clientInfo": client});
        let reply = connection.ask("initialize", hello).await?;
        if reply["result"].is_null() {
            bail!("it refused to begin: {}", clip(text(&reply["error"]["message"]), 200));
        }
        if let Transport::Http { headers, .. } = &mut connection.transport {
            let version = reply["result"]["protocolVersion"].as_str().unwrap_or(PROTOCOL_VERSION);
            headers.extend([http::header("mcp-protocol-version", version)?]);
        }
        connection.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await?;
        Ok(connection)
    }

    pub async fn ask(&mut self, method: &str, parameters: Value) -> Result<Value> {
        self.last_id += 1;
        let id = self.last_id;
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": parameters});
        let is_reply = |message: &Value| message["id"] == id && message["method"].is_null();
        let body = self.send(&request).await?;
        let Transport::Process(process) = &mut self.transport else {
            return messages_in(&body).find(is_reply).context("its response holds no reply");
        };
        let (child, input, lines) = &mut **process;
        while let Some(line) = lines.next(MAX_REPLY_BYTES).await? {
            let message: Value = serde_json::from_str(&line).unwrap_or_default();
            if is_reply(&message) {
                return Ok(message);
            }
            // We offer it nothing, but it may wait until it is told so.
            if message["method"].is_string() && !message["id"].is_null() {
                let mut reply = json!({"jsonrpc": "2.0", "id": message["id"]});
                match text(&message["method"]) {
                    "ping" => reply["result"] = json!({}),
                    _ => reply["error"] = json!({"code": -32601, "message": "not offered"}),
                }
                input.send(&reply).await?;
            }
        }
        let status = child.status().await;
        bail!("it ended ({status}) {}", clip(&one_line(&child.take_log().await), 400))
    }

    /// Gives the body of the response, over HTTP.
    async fn send(&mut self, message: &Value) -> Result<String> {
        let (url, headers) = match &mut self.transport {
            Transport::Process(process) => {
                // A write fails when the server has ended, which the next read reports.
                let _ = process.1.send(message).await;
                return Ok(String::new());
            }
            Transport::Http { url, headers } => (url, headers),
        };
        let request = http::client(url)?
            .post(url.clone())
            .headers(headers.clone())
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream");
        let sent = request.body(message.to_string()).send().await;
        let response = sent.map_err(|error| anyhow!(http::cause(&error)))?;
        if !response.status().is_success() {
            bail!("it answered with status {}", response.status());
        }
        if let Some(session) = response.headers().get("mcp-session-id") {
            headers.insert("mcp-session-id", session.clone());
        }
        http::read_body(response, MAX_REPLY_BYTES).await
    }
}

/// The messages in a body that is JSON, or a stream of events.
fn messages_in(body: &str) -> impl Iterator<Item = Value> {
    let events = body.lines().filter_map(|line| line.strip_prefix("data:"));
    events.chain([body]).filter_map(|text| serde_json::from_str(text).ok())
}
