//! `serve`: starts the web service.

use super::{CommandContext, Exit, Result};
use crate::{domain::spec::Role, web};
use anyhow::anyhow;
use std::io::ErrorKind;
use tokio::net::TcpListener;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8080";

pub async fn run(context: &CommandContext, model: Option<&str>) -> Result {
    if let Some(name) = model {
        context.registry.catalog.require_key(name, Role::Agent)?;
    }
    let stop = context.stop_on_signal();
    start_logging(context);
    let listener = listen(
        context.registry.env.get("TURNCOAT_LISTEN").unwrap_or(DEFAULT_ADDRESS),
        "TURNCOAT_LISTEN",
    )
    .await?;
    web::serve(listener, context.registry.clone(), context.store().await?.clone(), stop.shutdown)
        .await?;
    Ok(Exit::Done)
}

/// Listens on `address`. An error names `setting` as the place to choose another address.
pub async fn listen(address: &str, setting: &str) -> Result<TcpListener> {
    let bind = async {
        let address =
            tokio::net::lookup_host(address).await?.next().ok_or(ErrorKind::InvalidInput)?;
        let socket = if address.is_ipv4() {
            tokio::net::TcpSocket::new_v4()?
        } else {
            tokio::net::TcpSocket::new_v6()?
        };
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        // The backlog is large because viewers reconnect all at once after a deploy.
        socket.listen(4096)
    };
    bind.await.map_err(|error: std::io::Error| {
        let cause = if error.kind() == ErrorKind::AddrInUse {
            "the port is in use".to_owned()
        } else {
            error.to_string()
        };
        anyhow!("cannot listen on {address}: {cause}. Set {setting} to another HOST:PORT")
    })
}

fn start_logging(context: &CommandContext) {
    use tracing_subscriber::{filter::Targets, fmt, prelude::*};
    let lines =
        fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let ours = tracing_subscriber::registry()
        .with(Targets::new().with_target("turncoat", tracing::Level::INFO));
    let json = context.json || context.registry.env.get("TURNCOAT_LOG") == Some("json");
    let _ = if json {
        ours.with(lines.json().flatten_event(true)).try_init()
    } else {
        ours.with(lines).try_init()
    };
}
