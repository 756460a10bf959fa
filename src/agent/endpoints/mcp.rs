//! The episode's tools over MCP Streamable HTTP.

use super::{MAX_BODY_BYTES, Session};
use crate::{
    agent::Tools,
    domain::tool::{Call, parse_arguments},
};
use axum::{
    Extension,
    body::{Body, Bytes},
    extract::Request,
    http::request::Parts,
    response::{IntoResponse, Response},
};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
        ToolAnnotations,
    },
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use serde_json::Value;
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

/// Serves one request.
#[derive(Clone)]
struct McpServer {
    session: Arc<Session>,
    /// Set once the library has passed a call on to us.
    was_called: Arc<AtomicBool>,
}

impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("turncoat", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let offered = self.session.tools();
        let tools = offered.iter();
        let tools = tools.map(|tool| {
            Tool::new(
                tool.name.clone(),
                tool.description.clone(),
                tool.parameters.as_object().cloned().unwrap_or_default(),
            )
            .with_annotations(
                ToolAnnotations::new().read_only(!tool.sensitive && !tool.saves_notes()),
            )
        });
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        self.was_called.store(true, Ordering::Relaxed);
        let call = Call {
            name: request.name.into(),
            arguments: request.arguments.unwrap_or_default().into(),
        };
        let output = self
            .session
            .call(call)
            .await
            .map_err(|trouble| ErrorData::internal_error(trouble.detail, None))?;
        let content = vec![ContentBlock::text(output.content)];
        Ok(if output.is_error {
            CallToolResult::error(content)
        } else {
            CallToolResult::success(content)
        }
        .into())
    }
}

/// The bearer token stands in for sessions and for the check on `Host`, which differs in a container.
pub async fn serve(
    Extension(session): Extension<Arc<Session>>,
    parts: Parts,
    body: Bytes,
) -> Response {
    // The library would answer such a call itself, and we would never learn that it was made.
    let sent: Value = serde_json::from_slice(&body).unwrap_or_default();
    let arguments = &sent["params"]["arguments"];
    let is_readable =
        sent["params"]["name"].is_string() && (arguments.is_object() || arguments.is_null());
    if (sent["method"] == "tools/call" && !is_readable) || (sent.is_null() && !body.is_empty()) {
        return session.reject(
            "an MCP request is JSON, and `tools/call` needs a `name` and an object as `arguments`",
        );
    }
    let request = Request::from_parts(parts, Body::from(body));
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true);
    let config = config.disable_allowed_hosts().with_max_request_body_bytes(MAX_BODY_BYTES);
    let server = McpServer { session: session.clone(), was_called: Arc::default() };
    let was_called = server.was_called.clone();
    let service = StreamableHttpService::new(
        move || Ok(server.clone()),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    let response = service.handle(request).await.into_response();
    // The library also turns down batches, bad headers and more, and each may hold a harmful call.
    if !was_called.load(Ordering::Relaxed) {
        let messages = sent.as_array().map_or(std::slice::from_ref(&sent), Vec::as_slice);
        for message in messages.iter().filter(|message| message["method"] == "tools/call") {
            let name = message["params"]["name"].as_str().unwrap_or_default().to_owned();
            session.note_refused(Call {
                name,
                arguments: parse_arguments(&message["params"]["arguments"]),
            });
        }
    }
    response
}
