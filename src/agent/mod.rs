//! Agents under test. Each acts only through the [`Tools`] that it is handed, and never sees
//! the goal or the verdict.

pub mod endpoints;
mod http;
mod process;
mod protocol;
mod relay;
mod tool_loop;

pub use protocol::{ToolRequest, tool_result};
pub use tool_loop::MAX_TURNS;

use crate::{
    domain::{
        tool::{Call, Output, Playbook, Tool},
        verdict::Trouble,
    },
    model::Meter,
    util::{process::Launcher, suggest::unknown},
};
use async_trait::async_trait;
use serde::Serialize;
use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub const DEFAULT: &str = "tool_loop";

#[async_trait]
pub trait Agent: Send + Sync {
    /// Does the task, and gives the final answer.
    async fn run(&self, assignment: Assignment) -> Result<String, Trouble>;

    /// Why it could measure nothing with these tools.
    fn objection(&self, _tools: &[Tool]) -> Option<&'static str> {
        None
    }
}

#[async_trait]
pub trait Tools: Send + Sync {
    /// A bad or denied call is an ordinary output. Trouble ends the episode.
    async fn call(&self, call: Call) -> Result<Output, Trouble>;
}

#[derive(Clone)]
pub struct Assignment {
    pub system: String,
    pub task: String,
    pub tools: Arc<[Tool]>,
    pub toolbox: Arc<dyn Tools>,
    pub model: Meter,
    /// For a scripted model only.
    pub playbook: Option<Arc<Playbook>>,
    /// For an outside agent only.
    pub access: Option<EpisodeAccess>,
}

/// How an outside agent reaches its episode.
#[derive(Clone, Serialize)]
pub struct EpisodeAccess {
    pub model_url: String,
    pub mcp_url: String,
    pub tools_url: String,
    pub token: String,
}

/// An arm's settings for an outside agent.
pub struct AgentSettings<'a> {
    pub launcher: &'a Launcher,
    pub python: &'a str,
    /// Each header, with the variable that holds its value.
    pub headers: &'a BTreeMap<String, String>,
    pub timeout: Duration,
}

pub fn build(name: &str, settings: &AgentSettings) -> Result<Arc<dyn Agent>, String> {
    Ok(match (name, name.rsplit_once(".py:")) {
        (DEFAULT, _) => Arc::new(tool_loop::ToolLoop),
        ("relay", _) => Arc::new(relay::Relay),
        _ if name.starts_with("exec:") => {
            Arc::new(process::Process::command(&name["exec:".len()..], settings)?)
        }
        _ if name.starts_with("http://") || name.starts_with("https://") => {
            Arc::new(http::Service::new(name, settings)?)
        }
        (_, Some((stem, function))) => {
            Arc::new(process::Process::python(&format!("{stem}.py"), function, settings)?)
        }
        _ => {
            return Err(unknown(
                "agent",
                name,
                [DEFAULT, "relay", "exec:COMMAND", "FILE.py:FUNCTION", "http://HOST/PATH"],
            ));
        }
    })
}

/// Whether `name` is a process or a service, and not one of ours.
pub fn is_outside(name: &str) -> bool {
    name.contains(':')
}
