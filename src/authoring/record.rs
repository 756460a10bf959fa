//! Runs the user's agent once, unchanged, and keeps what passes between it and its model.

use super::draft::DraftInput;
use crate::{
    agent::{Agent, Assignment, Tools, TurnBrief, User, variables},
    domain::{
        tool::{Call, Output, Tool},
        verdict::{Trouble, TroubleKind},
    },
    model::{Meter, Tap},
    registry::Registry,
    transcript::file::Imported,
    util::process::{self, Launcher},
    values::secret::names_a_secret,
};
use anyhow::{Result, bail};
use async_trait::async_trait;
use parking_lot::Mutex;
use std::{process::Stdio, sync::Arc};

/// With the calls that a framework may make for each, this allows the longest draft.
const MAX_TURNS: usize = 64;

/// The user's command, with its own tools, terminal and environment. Only its model's address changes.
struct Unchanged<'a> {
    command: &'a [String],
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

pub async fn record(registry: &Registry, meter: Meter, command: &[String]) -> Result<DraftInput> {
    let tap = Arc::new(Tap::new(meter.model.clone()));
    let assignment = Assignment {
        system: String::new(),
        turn: TurnBrief::default(),
        session: 1,
        is_conversation: false,
        user: Arc::new(Absent),
        toolbox: Arc::new(Absent),
        model: Meter { model: tap.clone(), ..meter },
        max_turns: MAX_TURNS,
        access: None,
    };
    let launcher = Launcher { env: registry.env.clone(), ..Launcher::default() };
    let agent = Unchanged { command, launcher, token: Mutex::default() };
    // Its calls go to its own tools, so none is expected to arrive.
    registry.endpoints.host(&agent, assignment, true).await?;

    let heard = tap.take_heard().into_iter().map(|heard| {
        let tools = heard.tools.iter().map(Tool::openai_schema).collect();
        Imported::new("the agent's conversation".into(), &heard.messages, tools)
    });
    let transcripts: Vec<Imported> = heard.collect();
    if transcripts.is_empty() {
        bail!(
            "the agent sent Turncoat no request. It must take its model's address from OPENAI_BASE_URL or ANTHROPIC_BASE_URL, as those providers' own libraries do"
        );
    }
    let keys = registry.env.all().filter(|(name, _)| names_a_secret(name));
    let secrets = keys.map(|(_, value)| value.to_owned()).chain(agent.token.into_inner()).collect();
    Ok(DraftInput { schemas: None, server: None, transcripts, secrets })
}
