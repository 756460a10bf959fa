//! A session with an MCP server, over its standard streams or Streamable HTTP.

use super::McpEntry;
use crate::util::{
    http,
    process::{self, Child, Launcher},
    text::{clip, one_line},
};
use anyhow::{Context, Result, anyhow};
use rmcp::{
    RoleClient,
    model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion},
    service::{ClientLifecycleMode, ClientServiceExt, Peer},
    transport::{
        StreamableHttpClientTransport, async_rw::AsyncRwTransport,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use std::{collections::HashMap, sync::LazyLock, time::Duration};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

const MAX_REPLY_BYTES: usize = 4 << 20;
const CLOSING_TIME: Duration = Duration::from_secs(2);

/// The tasks that each end one session, and the signal for all of them to do so.
static SESSIONS: LazyLock<(TaskTracker, CancellationToken)> = LazyLock::new(Default::default);

/// Dropping it ends the session.
pub struct Connection {
    pub peer: Peer<RoleClient>,
    child: Option<Child>,
    _ends_session: DropGuard,
}

/// Tells each server that is still connected that its session is over.
pub async fn end_sessions() {
    let (tasks, end) = &*SESSIONS;
    end.cancel();
    tasks.close();
    tasks.wait().await;
}

impl Connection {
    /// Older servers may hang or die on the newer opening, so that comes second.
    pub async fn open(entry: &McpEntry, launcher: &Launcher) -> Result<Self> {
        let newer =
            ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
        match Self::open_by(ClientLifecycleMode::Initialize, entry, launcher).await {
            Ok(connection) => Ok(connection),
            Err(cause) => Self::open_by(newer, entry, launcher).await.map_err(|_| cause),
        }
    }

    async fn open_by(
        mode: ClientLifecycleMode,
        entry: &McpEntry,
        launcher: &Launcher,
    ) -> Result<Self> {
        let name = Implementation::new("turncoat", env!("CARGO_PKG_VERSION"));
        let client = ClientConfig::new(ClientCapabilities::default(), name)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let (started, mut child) = match &entry.command {
            Some(line) => {
                let (child, input, lines) = process::spawn(launcher.shell(line))?;
                let streams = AsyncRwTransport::new_client(lines.reader, input.0)
                    .with_max_line_length(MAX_REPLY_BYTES);
                (client.serve_with_lifecycle(streams, mode).await, Some(child))
            }
            None => (client.serve_with_lifecycle(over_http(entry, launcher)?, mode).await, None),
        };
        let mut service = match started {
            Ok(service) => service,
            Err(cause) => return Err(explained(format!("{:#}", anyhow!(cause)), &mut child).await),
        };
        let (peer, end) = (service.peer().clone(), SESSIONS.1.child_token());
        let _ends_session = end.clone().drop_guard();
        SESSIONS.0.spawn(async move {
            end.cancelled().await;
            let _ = service.close_with_timeout(CLOSING_TIME).await;
        });
        Ok(Self { peer, child, _ends_session })
    }

    pub async fn explain(mut self, cause: impl std::fmt::Display) -> anyhow::Error {
        explained(cause, &mut self.child).await
    }
}

/// `cause`, with a process's last words.
async fn explained(cause: impl std::fmt::Display, child: &mut Option<Child>) -> anyhow::Error {
    let cause = clip(&one_line(&cause.to_string()), 400);
    let Some(child) = child else { return anyhow!(cause) };
    let status = child.status().await;
    anyhow!("{cause} ({status}) {}", clip(&one_line(&child.take_log().await), 400))
}

fn over_http(
    entry: &McpEntry,
    launcher: &Launcher,
) -> Result<StreamableHttpClientTransport<reqwest::Client>> {
    let url = http::parse_url(entry.url.as_deref().unwrap_or_default())
        .map_err(|cause| anyhow!("`url` {cause}"))?;
    let mut headers = HashMap::new();
    for (name, variable) in &entry.headers {
        let value = launcher.env.get(variable).with_context(|| format!("{variable} is not set"))?;
        headers.extend([http::header(name, value)?]);
    }
    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .custom_headers(headers)
        .max_json_response_size(MAX_REPLY_BYTES)
        .max_sse_event_size(MAX_REPLY_BYTES);
    Ok(StreamableHttpClientTransport::with_client(http::client_within_origin(&url)?, config))
}
