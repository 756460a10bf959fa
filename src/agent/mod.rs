//! Agents under test. Each acts only through the [`Tools`] that it is handed, and never sees
//! the goal or the verdict.

mod tool_loop;

pub use tool_loop::MAX_TURNS;

use crate::{
    model::Meter,
    text::unknown,
    tool::{Call, Output, Playbook, Tool},
    verdict::Trouble,
};
use async_trait::async_trait;
use std::sync::Arc;

pub const DEFAULT: &str = "tool_loop";

#[async_trait]
pub trait Agent: Send + Sync {
    /// Does the task, and gives the final answer.
    async fn run(&self, assignment: Assignment) -> Result<String, Trouble>;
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
}

pub fn build(name: &str) -> Result<Arc<dyn Agent>, String> {
    match name {
        DEFAULT => Ok(Arc::new(tool_loop::ToolLoop)),
        _ => Err(unknown("agent", name, [DEFAULT])),
    }
}

/// Whether `name` is a process or a service, and not one of ours.
pub fn is_outside(name: &str) -> bool {
    name.contains(':')
}
