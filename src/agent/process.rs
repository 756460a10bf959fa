//! An agent that is a command, with a new process for each session, and the conversation that any
//! process holds with its episode.

use super::{
    Agent, AgentSettings, Assignment,
    protocol::{self, FromAgent, failure},
    variables,
};
use crate::{
    domain::{event::Body, verdict::Trouble},
    util::{
        process::{self, Child, Input, Launcher, Lines},
        text::{clip, one_line},
    },
};
use anyhow::{Result, bail};
use async_trait::async_trait;
use std::time::Duration;
use tokio::process::Command;

const MAX_LINE_BYTES: usize = 1 << 20;
/// How long to go on reading after the agent exits, as something that it started may keep its
/// output open.
const AFTER_EXIT: Duration = Duration::from_secs(1);

pub struct Process {
    line: String,
    launcher: Launcher,
    timeout: Duration,
}

impl Process {
    pub fn new(line: &str, settings: &AgentSettings) -> Result<Self> {
        if line.trim().is_empty() {
            bail!("`exec:` needs a command after it");
        }
        Ok(Self {
            line: line.to_owned(),
            launcher: settings.launcher.clone(),
            timeout: settings.timeout,
        })
    }
}

#[async_trait]
impl Agent for Process {
    async fn run(&self, assignment: Assignment) -> Result<String, Trouble> {
        let command = self.launcher.shell(&self.line);
        let mut running = Running::start(command, &self.launcher, &assignment).map_err(failure)?;
        let answered = protocol::within(
            self.timeout,
            &assignment,
            running.converse(&assignment, &self.launcher),
        )
        .await;
        conclude(answered, &running.child.end().await, &self.launcher, &assignment)
    }
}

/// Logs what the process wrote to standard error, and masks keys in that and in its trouble.
pub fn conclude(
    answered: Result<String, Trouble>,
    log: &str,
    launcher: &Launcher,
    assignment: &Assignment,
) -> Result<String, Trouble> {
    if !log.is_empty() {
        assignment.model.sink.emit(Body::AgentLog { text: launcher.without_keys(log) });
    }
    answered.map_err(|trouble| Trouble::new(trouble.kind, launcher.without_keys(&trouble.detail)))
}

pub struct Running {
    pub child: Child,
    input: Input,
    lines: Lines,
}

impl Running {
    pub fn start(
        mut command: Command,
        launcher: &Launcher,
        assignment: &Assignment,
    ) -> Result<Self> {
        if let Some(access) = &assignment.access {
            let has_model = !assignment.model.model.spec().is_unreachable();
            command.envs(variables::for_child(access, has_model, launcher));
        }
        let (child, input, lines) = process::spawn(command)?;
        Ok(Self { child, input, lines })
    }

    /// `None` once the process has ended.
    pub async fn next_line(&mut self) -> Result<Option<String>, Trouble> {
        tokio::select! {
            line = self.lines.next(MAX_LINE_BYTES) => line.map_err(|cause| failure(format!("cannot read the agent: {cause}"))),
            () = async { self.child.exited().await; tokio::time::sleep(AFTER_EXIT).await } => Ok(None),
        }
    }

    /// Holds a whole session, and masks keys in each answer.
    pub async fn converse(
        &mut self,
        assignment: &Assignment,
        launcher: &Launcher,
    ) -> Result<String, Trouble> {
        let mut assignment = assignment.clone();
        loop {
            let answer = launcher.without_keys(&self.answer(&assignment).await?);
            if !assignment.move_on(&answer).await? {
                return Ok(answer);
            }
        }
    }

    async fn answer(&mut self, assignment: &Assignment) -> Result<String, Trouble> {
        // A write fails when the agent has stopped reading; what it wrote, or its exit, then tells why.
        let _ = self.input.send(&protocol::turn(assignment)).await;
        loop {
            let Some(line) = self.next_line().await? else {
                let status = self.child.status().await;
                return Err(failure(format!("the agent ended without an answer ({status})")));
            };
            match protocol::parse(&line)? {
                FromAgent::Answer(answer) => {
                    self.refuse_late_call()?;
                    return answer.text_for(assignment);
                }
                FromAgent::Denied(request) => assignment.toolbox.note_denied(request.call()),
                FromAgent::ToolCall(request) => {
                    let output = assignment.toolbox.call(request.call()).await?;
                    let _ = self.input.send(&protocol::tool_result(&request.id, &output)).await;
                }
            }
        }
    }

    /// A call behind the answer would never run, or would be taken for a reply to the next message.
    fn refuse_late_call(&mut self) -> Result<(), Trouble> {
        for line in self.lines.unread().lines() {
            if let Ok(FromAgent::ToolCall(request)) = protocol::parse(line) {
                let call = clip(&one_line(&request.call().to_string()), 200);
                return Err(failure(format!("the agent wrote a call after its answer: {call}")));
            }
        }
        Ok(())
    }
}
