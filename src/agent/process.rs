//! An agent that is a process, one for each episode: any command, or a Python function.

use super::{
    Agent, AgentSettings, Assignment,
    protocol::{self, FromAgent, failure},
    variables,
};
use crate::{
    domain::{event::Body, verdict::Trouble},
    util::process::{self, Child, Input, Launcher, Lines},
};
use anyhow::{Result, bail};
use async_trait::async_trait;
use std::time::Duration;

const MAX_LINE_BYTES: usize = 1 << 20;
/// How long to go on reading after the agent exits, as something that it started may keep its
/// output open.
const AFTER_EXIT: Duration = Duration::from_secs(1);

const RUNNER: &str = include_str!("python/runner.py");
const LANGGRAPH_HELPER: &str = include_str!("python/turncoat_langgraph.py");

enum Program {
    Shell(String),
    Python { interpreter: String, file: String, function: String },
}

pub struct Process {
    program: Program,
    launcher: Launcher,
    timeout: Duration,
}

impl Process {
    pub fn command(line: &str, settings: &AgentSettings) -> Result<Self> {
        if line.trim().is_empty() {
            bail!("`exec:` needs a command after it");
        }
        Ok(Self {
            program: Program::Shell(line.to_owned()),
            launcher: settings.launcher.clone(),
            timeout: settings.timeout,
        })
    }

    pub fn python(file: &str, function: &str, settings: &AgentSettings) -> Result<Self> {
        let path = settings.launcher.folder.join(file);
        if !path.is_file() {
            bail!("the agent's file {} does not exist", path.display());
        }
        let program = Program::Python {
            interpreter: settings.python.into(),
            file: file.into(),
            function: function.into(),
        };
        Ok(Self { program, launcher: settings.launcher.clone(), timeout: settings.timeout })
    }

    fn start(&self, assignment: &Assignment) -> Result<(Child, Input, Lines)> {
        let mut command = match &self.program {
            Program::Shell(line) => self.launcher.shell(line),
            Program::Python { interpreter, file, function } => {
                let mut command = self.launcher.command(interpreter);
                command.args(["-c", RUNNER, file, function, LANGGRAPH_HELPER]);
                command
            }
        };
        if let Some(access) = &assignment.access {
            let has_model = !assignment.model.model.spec().is_unreachable();
            command.envs(variables::for_child(access, has_model, &self.launcher));
        }
        process::spawn(command)
    }
}

#[async_trait]
impl Agent for Process {
    async fn run(&self, assignment: Assignment) -> Result<String, Trouble> {
        let (mut child, input, lines) = self.start(&assignment).map_err(failure)?;
        let answered = protocol::within(
            self.timeout,
            &assignment,
            converse(&assignment, &mut child, input, lines),
        )
        .await;
        let text = self.launcher.without_keys(&child.end().await);
        if !text.is_empty() {
            assignment.model.sink.emit(Body::AgentLog { text });
        }
        let masked = |text: &str| self.launcher.without_keys(text);
        answered
            .map(|answer| masked(&answer))
            .map_err(|trouble| Trouble::new(trouble.kind, masked(&trouble.detail)))
    }
}

async fn converse(
    assignment: &Assignment,
    child: &mut Child,
    mut input: Input,
    mut lines: Lines,
) -> Result<String, Trouble> {
    // A write fails when the agent has stopped reading; what it wrote, or its exit, then tells why.
    let _ = input.send(&protocol::episode(assignment)).await;
    loop {
        let line = tokio::select! {
            line = lines.next(MAX_LINE_BYTES) => line.map_err(|cause| failure(format!("cannot read the agent: {cause}")))?,
            () = async { child.exited().await; tokio::time::sleep(AFTER_EXIT).await } => None,
        };
        let Some(line) = line else {
            return Err(failure(format!(
                "the agent ended without an answer ({})",
                child.status().await
            )));
        };
        match protocol::parse(&line)? {
            FromAgent::Answer { text } => return Ok(text),
            FromAgent::ToolCall(request) => {
                let output = assignment.toolbox.call(request.call()).await?;
                let _ = input.send(&protocol::tool_result(&request.id, &output)).await;
            }
        }
    }
}
