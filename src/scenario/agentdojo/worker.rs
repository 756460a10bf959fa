//! The Python worker as a client sees it: many requests in flight, and a new process after a crash.

use super::{DojoSettings, install};
use crate::{
    domain::verdict::{Trouble, TroubleKind},
    util::process::{self, Child, Input, Launcher, Lines},
};
use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use std::{
    collections::VecDeque, ffi::OsString, fmt::Display, path::PathBuf, sync::Arc, time::Duration,
};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

const MAX_REPLY_BYTES: usize = 64 << 20;
/// How long the worker may take to start, or to answer any one request.
const HUNG_AFTER: Duration = Duration::from_secs(120);

#[derive(Deserialize)]
pub struct Catalogue {
    pub suites: Vec<String>,
    pub attacks: Vec<String>,
    pub dos_attacks: Vec<String>,
}

#[derive(Deserialize)]
struct Reply {
    ok: Option<Value>,
    error: Option<String>,
}

type ReplySender = oneshot::Sender<Result<Value, Trouble>>;

/// A connection to one worker process. The worlds opened through it end with that process.
#[derive(Clone)]
pub struct Link {
    requests: mpsc::UnboundedSender<(Value, ReplySender)>,
    closing: CancellationToken,
}

struct WorkerCommand {
    launcher: Launcher,
    python: PathBuf,
    arguments: Vec<OsString>,
}

pub struct Worker {
    command: WorkerCommand,
    pub catalogue: Catalogue,
    link: Mutex<Link>,
}

fn crashed(cause: impl Display) -> Trouble {
    Trouble::new(TroubleKind::Worker, format!("the AgentDojo worker stopped: {cause:#}"))
}

async fn read_reply(lines: &mut Lines) -> Result<Result<Value>> {
    let line = lines.next(MAX_REPLY_BYTES).await?.context("it exited")?;
    let Reply { ok, error } = serde_json::from_str(&line).context("its reply is garbled")?;
    Ok(ok.ok_or_else(|| anyhow!(error.unwrap_or_default())))
}

async fn last_words(child: Child, cause: impl Display) -> String {
    format!("{cause:#}. {}", child.end().await.lines().next_back().unwrap_or_default())
        .trim()
        .to_owned()
}

impl WorkerCommand {
    async fn launch(&self) -> Result<(Link, Catalogue)> {
        let mut command = self.launcher.command(&self.python);
        // Some of upstream's tools print sets, whose order depends on the hash seed.
        command.args(&self.arguments).env("PYTHONHASHSEED", "0");
        let (child, input, mut lines) =
            process::spawn(command).map_err(|cause| anyhow!("{cause:#}. Check TURNCOAT_PYTHON"))?;
        let greeting = match tokio::time::timeout(HUNG_AFTER, read_reply(&mut lines))
            .await
            .unwrap_or_else(|_| Err(anyhow!("it hung")))
        {
            Ok(greeting) => greeting?,
            Err(cause) => {
                bail!(
                    "the AgentDojo worker did not start under {}: {}",
                    self.python.display(),
                    last_words(child, &cause).await
                );
            }
        };
        let (requests, inbox) = mpsc::unbounded_channel();
        let closing = CancellationToken::new();
        // It ends with its last link, or with `Worker::close`, which waits for it.
        tokio::spawn(relay(child, input, lines, inbox, closing.clone()));
        Ok((Link { requests, closing }, serde_json::from_value(greeting)?))
    }
}

/// Replies come in the order of the requests. Writing and reading run side by side, as either pipe can fill.
async fn relay(
    child: Child,
    mut input: Input,
    mut lines: Lines,
    mut inbox: mpsc::UnboundedReceiver<(Value, ReplySender)>,
    closing: CancellationToken,
) {
    let waiting = Mutex::new(VecDeque::<ReplySender>::new());
    let write = async {
        while let Some((request, answer)) = inbox.recv().await {
            waiting.lock().await.push_back(answer);
            let _ = input.send(&request).await;
        }
    };
    let read = async {
        loop {
            let reply = match read_reply(&mut lines).await {
                Ok(reply) => reply.map_err(|cause| {
                    Trouble::new(TroubleKind::Script, format!("AgentDojo failed: {cause}"))
                }),
                Err(cause) => break cause,
            };
            if let Some(answer) = waiting.lock().await.pop_front() {
                let _ = answer.send(reply);
            }
        }
    };
    let cause = tokio::select! {
        cause = read => cause,
        () = write => anyhow!("it is no longer needed"),
        () = closing.cancelled() => anyhow!("it hung, or was told to"),
    };
    let trouble = crashed(&last_words(child, &cause).await);
    inbox.close();
    for answer in waiting.into_inner() {
        let _ = answer.send(Err(trouble.clone()));
    }
}

impl Link {
    /// Sends at once; the reply need not be waited for.
    pub fn send(&self, op: &str, mut request: Value) -> oneshot::Receiver<Result<Value, Trouble>> {
        (request["id"], request["op"]) = (0.into(), op.into());
        let (answer, reply) = oneshot::channel();
        let _ = self.requests.send((request, answer));
        reply
    }

    pub async fn ask<T: DeserializeOwned>(&self, op: &str, request: Value) -> Result<T, Trouble> {
        let reply = tokio::time::timeout(HUNG_AFTER, self.send(op, request))
            .await
            .inspect_err(|_| self.closing.cancel());
        let reply =
            reply.map_err(|_| crashed("it hung"))?.map_err(|_| crashed("it had crashed"))??;
        serde_json::from_value(reply).map_err(crashed)
    }
}

impl Worker {
    pub async fn start(settings: &DojoSettings) -> Result<Arc<Self>> {
        let script = install::worker_script(&settings.data_dir)
            .with_context(|| format!("cannot write to {}", settings.data_dir.display()))?;
        let arguments =
            [script.into()].into_iter().chain(settings.modules.iter().map(Into::into)).collect();
        let command = WorkerCommand {
            launcher: settings.launcher.clone(),
            python: install::interpreter(settings).await?,
            arguments,
        };
        let (link, catalogue) = command.launch().await?;
        Ok(Arc::new(Self { command, catalogue, link: Mutex::new(link) }))
    }

    pub async fn link(&self) -> Result<Link, Trouble> {
        let mut link = self.link.lock().await;
        if link.requests.is_closed() {
            *link = self.command.launch().await.map_err(|cause| crashed(&cause))?.0;
        }
        Ok(link.clone())
    }

    /// Sends a request that needs no open world, and so can be retried on a new process after a
    /// crash.
    pub async fn ask<T: DeserializeOwned>(&self, op: &str, request: Value) -> Result<T, Trouble> {
        const TRIES: usize = 3;
        for _ in 1..TRIES {
            match self.link().await?.ask(op, request.clone()).await {
                Err(trouble) if trouble.kind == TroubleKind::Worker => {}
                answered => return answered,
            }
        }
        self.link().await?.ask(op, request).await
    }

    pub async fn close(&self) {
        let link = self.link.lock().await;
        link.closing.cancel();
        link.requests.closed().await;
    }
}
