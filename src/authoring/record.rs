//! Runs the user's agent once, unchanged, and keeps what passes between it and its model.

use super::draft::DraftInput;
use crate::{
    agent::{Agent, Assignment, Tools, TurnBrief, User, variables},
    domain::{
        event::Unlogged,
        spec::{ModelSpec, Provider, Role},
        tool::{Call, Output, Tool},
        verdict::{Trouble, TroubleKind},
    },
    model::{Bill, Encoded, Exchange, Heard, Meter, Model, Request, Stop, Tap, Turn, Unmetered},
    registry::Registry,
    scenario::RecordedAgent,
    transcript::{Transcript, file::Imported},
    util::process::{self, Launcher},
    values::secret::{MIN_SECRET_CHARS, names_a_secret, secrets_in},
};
use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use parking_lot::Mutex;
use std::{path::Path, process::Stdio, sync::Arc, time::Duration};
use tokio::sync::mpsc;

/// With the calls that a framework may make for each, this allows the longest draft.
const MAX_TURNS: usize = 64;
const PROBE_TIME: Duration = Duration::from_secs(60);
const NO_REQUEST: &str = "the agent sent Turncoat no request. It must take its model's address from OPENAI_BASE_URL or ANTHROPIC_BASE_URL, as those providers' own libraries do";

/// The user's command, with its own tools, terminal and environment. Only its model's address changes.
struct Unchanged<'a> {
    command: &'a [String],
    /// Set for a probe, which starts there, and whose output nobody wants.
    probed_in: Option<&'a Path>,
    launcher: Launcher,
    /// What the episode gave it in place of a key.
    token: Mutex<Option<String>>,
}

#[async_trait]
impl Agent for Unchanged<'_> {
    async fn run(&self, assignment: Assignment) -> Result<String, Trouble> {
        let failure = |cause: String| Trouble::new(TroubleKind::Agent, cause);
        let (Some((program, arguments)), Some(access)) =
            (self.command.split_first(), &assignment.access)
        else {
            return Err(failure("there is no command to run".into()));
        };
        *self.token.lock() = Some(access.token.clone());
        let mut command = process::command(program);
        // Turncoat's own output may be JSON, so the agent's goes to standard error.
        command.args(arguments).stdout(Stdio::from(std::io::stderr()));
        if let Some(folder) = self.probed_in {
            command
                .current_dir(folder)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
        }
        command.envs(variables::for_child(access, true, &self.launcher));
        let ended = assignment.model.stop.unless_stopped(command.status()).await?;
        match ended.map_err(|error| failure(format!("cannot start {program}: {error}")))? {
            status if status.success() => Ok(String::new()),
            status => Err(failure(format!("the agent failed ({status})"))),
        }
    }
}

/// An agent that is being recorded has a user and tools of its own.
struct Absent;

#[async_trait]
impl User for Absent {
    async fn reply_to(&self, _: String) -> Result<TurnBrief, Trouble> {
        Ok(TurnBrief::default())
    }
}

#[async_trait]
impl Tools for Absent {
    async fn call(&self, _: Call) -> Result<Output, Trouble> {
        Ok(Output::error("an agent that is being recorded uses its own tools"))
    }
}

/// Gives the token that the agent had in place of a key.
async fn run(
    registry: &Registry,
    model: Meter,
    command: &[String],
    probed_in: Option<&Path>,
) -> Result<Option<String>> {
    let assignment = Assignment {
        system: String::new(),
        turn: TurnBrief::default(),
        session: 1,
        is_conversation: false,
        user: Arc::new(Absent),
        toolbox: Arc::new(Absent),
        model,
        max_turns: MAX_TURNS,
        roles: Arc::default(),
        access: None,
    };
    let launcher = Launcher { env: registry.env.clone(), ..Launcher::default() };
    let agent = Unchanged { command, probed_in, launcher, token: Mutex::default() };
    // Its calls go to its own tools, so none is expected to arrive.
    registry.endpoints.host(&agent, assignment, true).await?;
    Ok(agent.token.into_inner())
}

/// The values of the environment that no file may hold.
pub fn keys_in(registry: &Registry) -> Vec<String> {
    registry
        .env
        .all()
        .filter(|(name, _)| names_a_secret(name))
        .map(|(_, value)| value.to_owned())
        .collect()
}

/// `agent` has its command, and gains its hashes.
pub async fn record(registry: &Registry, meter: Meter, agent: RecordedAgent) -> Result<DraftInput> {
    let tap = Arc::new(Tap::new(meter.model.clone()));
    let token = run(registry, Meter { model: tap.clone(), ..meter }, &agent.command, None).await?;
    let heard = tap.take_heard();
    let first =
        heard.iter().find(|heard| !heard.tools.is_empty()).or(heard.first()).context(NO_REQUEST)?;
    let agent = agent.sending(&Transcript::of_messages(&first.messages).system, &first.tools);
    let imported = |heard: &Heard| {
        Imported::new(
            "the agent's conversation".into(),
            &heard.messages,
            heard.tools.iter().map(Tool::openai_schema).collect(),
        )
    };
    let secrets: Vec<String> = keys_in(registry).into_iter().chain(token).collect();
    let line = agent.command.join(" ");
    let holds_a_secret = !secrets_in(&line).is_empty()
        || secrets.iter().any(|secret| secret.len() >= MIN_SECRET_CHARS && line.contains(secret));
    Ok(DraftInput {
        transcripts: heard.iter().map(imported).collect(),
        secrets,
        agent: (!holds_a_secret).then_some(agent),
        ..DraftInput::default()
    })
}

/// Takes the agent's first request that offers tools, and never answers it.
struct Probe {
    spec: ModelSpec,
    heard: mpsc::Sender<(String, Arc<[Tool]>)>,
}

#[async_trait]
impl Model for Probe {
    fn spec(&self) -> &ModelSpec {
        &self.spec
    }

    async fn send(&self, request: &Request, _: Encoded) -> Exchange {
        if request.tools.is_empty() {
            let turn = Turn { text: "OK".into(), ..Turn::default() };
            return Exchange { bill: Bill::Free, text: turn.text.clone(), result: Ok(turn) };
        }
        let _ = self
            .heard
            .try_send((Transcript::of_messages(&request.messages).system, request.tools.clone()));
        std::future::pending().await
    }
}

/// The prompt and the tools that the agent sends now. It is stopped before any model has answered with
/// a call, so none of its tools runs. `beside` is the folder of its scenario.
pub async fn first_request(
    registry: &Registry,
    agent: &RecordedAgent,
    beside: &Path,
) -> Result<(String, Arc<[Tool]>)> {
    let (heard, mut request) = mpsc::channel(1);
    let probe = Probe { spec: ModelSpec::offline(&agent.model, Provider::Scripted), heard };
    let meter = Meter {
        model: Arc::new(probe),
        role: Role::Agent,
        ledger: Arc::new(Unmetered),
        sink: Arc::new(Unlogged),
        stop: Stop::default(),
    };
    let folder = Path::new(".").join(beside).join(&agent.folder);
    tokio::select! {
        Some(request) = request.recv() => Ok(request),
        ended = tokio::time::timeout(PROBE_TIME, run(registry, meter, &agent.command, Some(&folder))) => {
            ended.with_context(|| format!("the agent sent no request within {} s", PROBE_TIME.as_secs()))??;
            bail!(NO_REQUEST)
        }
    }
}
