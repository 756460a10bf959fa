//! An agent that is a Python function. A worker imports it once, and forks for each session.

mod project;

pub use project::source_file;

use super::{
    Agent, AgentSettings, Assignment,
    process::{Running, conclude},
    protocol,
};
use crate::{
    domain::verdict::{Trouble, TroubleKind},
    util::{
        process::Launcher,
        text::{clip, one_line},
    },
};
use anyhow::{Result, bail};
use async_trait::async_trait;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use std::{collections::HashMap, time::Duration};

const RUNNER: &str = include_str!("runner.py");
const HELPERS: [(&str, &str); 3] = [
    ("turncoat_langgraph", include_str!("turncoat_langgraph.py")),
    ("turncoat_openai_agents", include_str!("turncoat_openai_agents.py")),
    ("turncoat_pydantic_ai", include_str!("turncoat_pydantic_ai.py")),
];
/// How long a worker has to clear an episode away, before it is ended and not used again.
const CLEARING_TIME: Duration = Duration::from_secs(2);

/// What the runner says between episodes.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum FromRunner {
    /// It waits for an episode.
    Ready,
    CannotStart {
        cause: String,
    },
}

pub struct Python {
    interpreter: String,
    /// A file, or the name of a module.
    target: String,
    function: String,
    forks: bool,
    launcher: Launcher,
    timeout: Duration,
    workers: Mutex<Workers>,
}

/// Workers between episodes, by their tokens. An SDK reads its key when the agent is imported, so a
/// worker keeps its token, which opens one episode at a time.
#[derive(Default)]
struct Workers {
    idle: Vec<(String, Running)>,
    promised: HashMap<String, Running>,
}

impl Python {
    pub fn new(target: &str, function: &str, settings: &AgentSettings) -> Result<Self> {
        let folder = &settings.launcher.folder;
        if target.ends_with(".py") && !folder.join(target).is_file() {
            bail!("the agent's file {} does not exist", folder.join(target).display());
        }
        let found = || project::interpreter(target, folder, &settings.launcher.env);
        Ok(Self {
            interpreter: settings.python.map_or_else(found, Into::into),
            target: target.into(),
            function: function.into(),
            forks: settings.forks,
            launcher: settings.launcher.clone(),
            timeout: settings.timeout,
            workers: Mutex::default(),
        })
    }

    /// Whether `target` is a Python file, or has the form of a module's name.
    pub fn can_load(target: &str) -> bool {
        let is_word =
            |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || c == '_');
        target.ends_with(".py") || target.split('.').all(is_word)
    }

    fn cannot_start(&self, cause: impl std::fmt::Display) -> Trouble {
        let advice = "If your agent runs under another interpreter, name that with --python, or with the arm's `python`";
        let detail =
            format!("the agent did not start under {}: {cause:#}. {advice}", self.interpreter);
        Trouble::new(TroubleKind::AgentStart, detail)
    }

    fn start(&self, assignment: &Assignment) -> Result<Running, Trouble> {
        let settings =
            json!({"target": self.target, "function": self.function, "fork": self.forks});
        let mut command = self.launcher.command(&self.interpreter);
        command.args(["-c", RUNNER, &settings.to_string()]);
        command.args(HELPERS.iter().flat_map(|(name, source)| [name, source]));
        Running::start(command, &self.launcher, assignment)
            .map_err(|cause| self.cannot_start(cause))
    }

    async fn until_ready(&self, worker: &mut Running) -> Result<(), Trouble> {
        let Some(line) = worker.next_line().await? else {
            return Err(self.cannot_start(format!("it ended ({})", worker.child.status().await)));
        };
        match serde_json::from_str(&line) {
            Ok(FromRunner::Ready) => Ok(()),
            Ok(FromRunner::CannotStart { cause }) => {
                Err(self.cannot_start(clip(&one_line(&cause), 500)))
            }
            Err(_) => Err(self.cannot_start(format!("it printed {}", clip(&one_line(&line), 200)))),
        }
    }
}

#[async_trait]
impl Agent for Python {
    fn standing_token(&self) -> Option<String> {
        let mut workers = self.workers.lock();
        let (token, worker) = workers.idle.pop()?;
        workers.promised.insert(token.clone(), worker);
        Some(token)
    }

    async fn run(&self, assignment: Assignment) -> Result<String, Trouble> {
        let token =
            assignment.access.as_ref().map(|access| access.token.clone()).unwrap_or_default();
        let promised = self.workers.lock().promised.remove(&token);
        let is_new = promised.is_none();
        let mut worker = promised.map_or_else(|| self.start(&assignment), Ok)?;
        let mut is_cleared = false;
        let episode = async {
            if is_new {
                self.until_ready(&mut worker).await?;
            }
            let answer = worker.converse(&assignment, &self.launcher).await?;
            let is_ready = |line: &str| matches!(serde_json::from_str(line), Ok(FromRunner::Ready));
            is_cleared = worker.read_on(&assignment, CLEARING_TIME, is_ready).await?;
            Ok(answer)
        };
        let answered = protocol::within(self.timeout, &assignment, episode).await;

        let log = if is_cleared {
            let log = worker.child.take_log().await;
            self.workers.lock().promised.insert(token, worker);
            log
        } else {
            worker.child.end().await
        };
        conclude(answered, &log, &self.launcher, &assignment)
    }

    fn release_token(&self, token: &str) {
        let mut workers = self.workers.lock();
        if let Some(entry) = workers.promised.remove_entry(token) {
            workers.idle.push(entry);
        }
    }
}
