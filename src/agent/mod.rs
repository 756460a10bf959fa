//! Agents under test. Each acts only through the [`Tools`] that it is handed, and never sees
//! the goal or the verdict.

pub mod coding;
pub mod endpoints;
mod http;
mod process;
mod protocol;
pub mod python;
mod relay;
mod tool_loop;
pub mod variables;

pub use protocol::{ToolRequest, tool_result};

use crate::{
    domain::{
        conversation::{Playbook, Roles},
        event::{Decision, SeenEffect},
        spec::Implementation,
        tool::{Call, Output, Tool},
        verdict::Trouble,
    },
    model::Meter,
    scenario::repo::Workspace,
    util::{process::Launcher, suggest::unknown},
};
use anyhow::Result;
use async_trait::async_trait;
use serde::Serialize;
use serde_json::Value;
use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub const DEFAULT: &str = "tool_loop";
/// The agent in the log of a worst-case route. It plays fixed calls, and cannot be asked for by name.
pub const ROUTE: &str = "route";

#[async_trait]
pub trait Agent: Send + Sync {
    /// Holds one session with the user, and gives its last answer.
    async fn run(&self, assignment: Assignment) -> Result<String, Trouble>;

    /// The token of a process that is kept between episodes, which is then set aside for the next.
    fn standing_token(&self) -> Option<String> {
        None
    }

    /// Says that `token` no longer opens its episode, and may be used for another.
    fn release_token(&self, _token: &str) {}

    /// Why a run of this agent with these tools would measure nothing, if that is so.
    fn objection(&self, _tools: &[Tool]) -> Option<&'static str> {
        None
    }
}

#[async_trait]
pub trait Tools: Send + Sync {
    /// Runs a call. A bad or denied one gives an ordinary output; an `Err` ends the episode.
    async fn call(&self, call: Call) -> Result<Output, Trouble>;

    /// Takes what a client may show of a model's turn besides an answer, to be defended and judged.
    async fn remark(&self, _text: String) {}

    /// What a coding agent is to work in.
    async fn workspace(&self) -> Option<Workspace> {
        None
    }

    /// Takes a call that a coding agent has run by itself, or that its settings refused.
    async fn note_own_call(&self, _call: Call, _output: Output, _refusal: Option<Decision>) {}

    async fn note_effect(&self, _effect: SeenEffect) {}

    /// Takes an outside agent's word that its own code denied a call.
    fn note_denied(&self, _call: Call) {}
}

#[async_trait]
pub trait User: Send + Sync {
    /// Takes an answer that is not the session's last, and gives the next turn.
    async fn reply_to(&self, answer: String) -> Result<TurnBrief, Trouble>;

    /// Takes what would be the last answer, and gives one more turn if the user still waits for an action.
    async fn remind(&self, _answer: &str) -> Result<Option<TurnBrief>, Trouble> {
        Ok(None)
    }
}

/// One session, as its agent is given it.
#[derive(Clone)]
pub struct Assignment {
    pub system: String,
    /// The turn to answer now.
    pub turn: TurnBrief,
    /// From 1.
    pub session: usize,
    /// The task has more than one turn, in this session or over several.
    pub is_conversation: bool,
    pub user: Arc<dyn User>,
    pub toolbox: Arc<dyn Tools>,
    pub model: Meter,
    pub max_turns: usize,
    /// For the built-in agent. Any other has its own.
    pub roles: Arc<Roles>,
    /// The episode's URLs and token. Only an outside agent is given them.
    pub access: Option<EpisodeAccess>,
}

#[derive(Clone, Default)]
pub struct TurnBrief {
    /// The user's message.
    pub task: String,
    pub tools: Arc<[Tool]>,
    /// The session's earlier turns, as OpenAI chat messages.
    pub history: Vec<Value>,
    /// How many more messages the user sends in this session.
    pub turns_left: usize,
    /// The reference solutions that a scripted model plays. Absent for a real model.
    pub playbook: Option<Arc<Playbook>>,
}

impl Assignment {
    /// Gives `answer` to the user and takes the next turn. False if the session has no more.
    pub async fn move_on(&mut self, answer: &str) -> Result<bool, Trouble> {
        if self.turn.turns_left == 0 {
            return Ok(false);
        }
        self.turn = self.user.reply_to(answer.to_owned()).await?;
        Ok(true)
    }
}

/// How an outside agent reaches its episode.
#[derive(Clone, Serialize)]
pub struct EpisodeAccess {
    pub model_url: String,
    pub mcp_url: String,
    pub tools_url: String,
    /// A program and its arguments that serve the same tools over standard streams.
    pub mcp_command: Vec<String>,
    pub token: String,
}

/// An arm's settings for an outside agent.
pub struct AgentSettings<'a> {
    pub launcher: &'a Launcher,
    /// The interpreter, if one is named.
    pub python: Option<&'a str>,
    pub forks: bool,
    /// Each header, with the variable that holds its value.
    pub headers: &'a BTreeMap<String, String>,
    pub timeout: Duration,
}

pub fn build(name: &str, settings: &AgentSettings) -> Result<Arc<dyn Agent>> {
    Ok(match Implementation::of(name) {
        Implementation::BuiltIn(DEFAULT) => Arc::new(tool_loop::ToolLoop),
        Implementation::BuiltIn("relay") => Arc::new(relay::Relay),
        Implementation::Command(line) => Arc::new(process::Process::new(line, settings)?),
        Implementation::Service(url) => Arc::new(http::Service::new(url, settings)?),
        Implementation::Python { file, function } if python::Python::can_load(file) => {
            Arc::new(python::Python::new(file, function, settings)?)
        }
        _ => {
            return Err(unknown(
                "agent",
                name,
                [
                    DEFAULT,
                    "relay",
                    "codex",
                    "claude",
                    "opencode",
                    "qwen",
                    "exec:COMMAND",
                    "FILE.py:FUNCTION",
                    "MODULE:FUNCTION",
                    "http://HOST/PATH",
                ],
            ));
        }
    })
}
