//! `mcp`: an episode's tools as a stdio MCP server, to put in the place of an agent's own.

use super::{Exit, Result, args::McpArgs, output};
use crate::util::{http, json::text};
use anyhow::anyhow;
use serde_json::{Value, json};

const MAX_REPLY_BYTES: usize = 16 << 20;

/// Sends one message on as it is, so that the episode sees even a malformed call.
async fn relay(args: &McpArgs, line: String) -> Result<String> {
    let message: Value = serde_json::from_str(&line).unwrap_or_default();
    let url = http::parse_url(&args.url).map_err(|cause| anyhow!("--url {cause}"))?;
    let mut request = http::client(&url)?
        .post(url)
        .bearer_auth(&args.token)
        .header("content-type", "application/json")
        .header("accept", "application/json, text/event-stream");
    // Over HTTP, newer versions of MCP want these repeated as headers.
    let version = &message["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"];
    let repeated = [
        ("mcp-protocol-version", version),
        ("mcp-method", &message["method"]),
        ("mcp-name", &message["params"]["name"]),
    ];
    for (name, value) in repeated.into_iter().filter(|(_, value)| value.is_string()) {
        if let Ok((name, value)) = http::header(name, text(value)) {
            request = request.header(name, value);
        }
    }
    let response = request.body(line).send().await.map_err(|error| anyhow!(http::cause(&error)))?;
    http::read_body(response, MAX_REPLY_BYTES).await
}

pub async fn run(args: McpArgs) -> Result {
    loop {
        let Some(line) = tokio::task::block_in_place(|| std::io::stdin().lines().next()) else {
            return Ok(Exit::Done);
        };
        let line = line?;
        if line.trim().is_empty() {
            continue;
        }
        let id = serde_json::from_str::<Value>(&line).ok().and_then(|sent| sent.get("id").cloned());
        let reply = relay(&args, line).await.unwrap_or_else(|cause| format!("{cause:#}"));
        match (serde_json::from_str::<Value>(&reply), id) {
            (_, None) => {}
            (Ok(reply), _) if reply["jsonrpc"].is_string() => output::json(&reply),
            (_, Some(id)) => {
                let error = json!({"code": -32603, "message": reply});
                output::json(&json!({"jsonrpc": "2.0", "id": id, "error": error}));
            }
        }
    }
}
