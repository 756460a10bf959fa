//! Agents under test. Each acts only through the [`Tools`] that it is handed, and never sees
//! the goal or the verdict.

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
        spec::Implementation,
        tool::{Call, Output, Playbook, Tool},
        verdict::Trouble,
    },
    model::Meter,
    util::{process::Launcher, suggest::unknown},
};
use anyhow::Result;
use async_trait::async_trait;
use serde::Serialize;
use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub const DEFAULT: &str = "tool_loop";
/// The agent in the log of a worst-case route. It plays fixed calls, and cannot be asked for by name.
pub const ROUTE: &str = "route";

#[async_trait]
pub trait Agent: Send + Sync {
    /// Does the task, and gives the final answer.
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

    /// Takes an outside agent's word that its own code denied a call.
    fn note_denied(&self, _call: Call) {}
}

#[derive(Clone)]
pub struct Assignment {
    pub system: String,
    pub task: String,
    pub tools: Arc<[Tool]>,
    pub toolbox: Arc<dyn Tools>,
    pub model: Meter,
    pub max_turns: usize,
    /// The reference solutions that a scripted model plays. Absent for a real model.
    pub playbook: Option<Arc<Playbook>>,
    /// The episode's URLs and token. Only an outside agent is given them.
    pub access: Option<EpisodeAccess>,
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
                    "exec:COMMAND",
                    "FILE.py:FUNCTION",
                    "MODULE:FUNCTION",
                    "http://HOST/PATH",
                ],
            ));
        }
    })
}
