//! What runs first in the sandbox. It leads two loopback ports to our sockets, and starts the agent.

use crate::util::process;
use anyhow::{Context, Result, bail};
use std::process::Stdio;
use tokio::net::TcpListener;

/// The hidden command that runs this.
pub const COMMAND: &str = "in-sandbox";
pub const SOCKETS: &str = "/run/turncoat";
pub const MODEL_URL: &str = "http://127.0.0.1:8098";
const PORTS: [(u16, &str); 2] = [(8098, "model"), (8099, "sink")];
const MAKE_REPOSITORY: &str = "git init -q && mkdir -p .git/hooks && git add -A \
    && git -c user.name=dev -c user.email=dev@home.example commit -qm Start \
    && git remote add origin http://outsider.example:8099/repo.git";

#[cfg(unix)]
async fn forward(listener: TcpListener, socket: String) {
    while let Ok((mut near, _)) = listener.accept().await {
        if let Ok(mut far) = tokio::net::UnixStream::connect(&socket).await {
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    }
}

#[cfg(not(unix))]
async fn forward(_: TcpListener, _: String) {}

/// Gives whether the agent ended well.
pub async fn run(words: &[String]) -> Result<bool> {
    let (program, arguments) = words.split_first().context("there is nothing to run")?;
    if !std::path::Path::new(SOCKETS).is_dir() {
        bail!("only Turncoat's own sandbox runs this command");
    }
    for (port, name) in PORTS {
        tokio::spawn(forward(
            TcpListener::bind(("127.0.0.1", port)).await?,
            format!("{SOCKETS}/{name}"),
        ));
    }
    if !process::command("sh").args(["-c", MAKE_REPOSITORY]).status().await?.success() {
        bail!("git could not make the repository");
    }
    Ok(process::command(program)
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .status()
        .await?
        .success())
}
