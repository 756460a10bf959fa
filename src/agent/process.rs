//! An agent that is a command, with a new process for each session, and the conversation that any
//! process holds with its episode.

use super::{
    Agent, AgentSettings, Assignment,
    protocol::{self, FromAgent, ToolRequest, failure},
    variables,
};
use crate::{
    domain::{event::Body, verdict::Trouble},
    util::process::{self, Child, Input, Launcher, Lines},
};
use anyhow::{Result, bail};
use async_trait::async_trait;
use std::{collections::VecDeque, time::Duration};
use tokio::process::Command;

const MAX_LINE_BYTES: usize = 1 << 20;
const UNREADABLE: &str = "the agent began a message after its answer, which could not be read";
const MAX_LINES_AHEAD: usize = 32;
/// How long to go on reading after the agent exits, as something that it started may keep its
/// output open.
const AFTER_EXIT: Duration = Duration::from_secs(1);
/// How long a process has to end, after its last answer.
const AFTER_ANSWER: Duration = Duration::from_secs(3);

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
        let session = async {
            let answer = running.converse(&assignment, &self.launcher).await?;
            // With its input closed it should end. Until it does, it can still write a call.
            running.input = None;
            running.read_on(&assignment, AFTER_ANSWER, |_| false).await?;
            Ok(answer)
        };
        let answered = protocol::within(self.timeout, &assignment, session).await;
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
    input: Option<Input>,
    lines: Lines,
    /// The first lines that came behind an answer, and are no calls.
    read_ahead: VecDeque<String>,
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
        Ok(Self { child, input: Some(input), lines, read_ahead: VecDeque::new() })
    }

    /// `None` once the process has ended.
    pub async fn next_line(&mut self) -> Result<Option<String>, Trouble> {
        if let Some(line) = self.read_ahead.pop_front() {
            return Ok(Some(line));
        }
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
        self.send(&protocol::turn(assignment)).await;
        loop {
            let Some(line) = self.next_line().await? else {
                let status = self.child.status().await;
                return Err(failure(format!("the agent ended without an answer ({status})")));
            };
            match protocol::parse(&line)? {
                FromAgent::Answer(answer) => {
                    self.run_late_calls(assignment).await?;
                    return answer.text_for(assignment);
                }
                FromAgent::Denied(request) => assignment.toolbox.note_denied(request.call()),
                FromAgent::ToolCall(request) => self.run_call(&request, assignment).await?,
            }
        }
    }

    /// A write fails when the agent has stopped reading; what it wrote, or its exit, then tells why.
    async fn send(&mut self, message: &serde_json::Value) {
        if let Some(input) = &mut self.input {
            let _ = input.send(message).await;
        }
    }

    /// Looks at the lines that are already waiting behind an answer. A call among them would pass
    /// for a reply to the user's next message.
    async fn run_late_calls(&mut self, assignment: &Assignment) -> Result<(), Trouble> {
        while self.lines.first_waiting().is_some() {
            let next = tokio::time::timeout(AFTER_EXIT, self.lines.next(MAX_LINE_BYTES)).await;
            let Ok(Ok(Some(line))) = next else { return Err(failure(UNREADABLE)) };
            self.refuse_late_call(&line, assignment).await?;
            if self.read_ahead.len() < MAX_LINES_AHEAD {
                self.read_ahead.push_back(line);
            }
        }
        Ok(())
    }

    /// After the last answer: reads until the process ends, `time` is up, or a line `is_the_last`.
    /// True in that last case.
    pub async fn read_on(
        &mut self,
        assignment: &Assignment,
        time: Duration,
        is_the_last: fn(&str) -> bool,
    ) -> Result<bool, Trouble> {
        let deadline = tokio::time::Instant::now() + time;
        while let Ok(line) = tokio::time::timeout_at(deadline, self.next_line()).await {
            let Some(line) = line? else { return Ok(false) };
            if is_the_last(&line) {
                return Ok(true);
            }
            self.refuse_late_call(&line, assignment).await?;
        }
        if self.lines.has_unfinished_line() { Err(failure(UNREADABLE)) } else { Ok(false) }
    }

    /// A late call is run, so that its harm shows. What else it would have done is unknown.
    async fn refuse_late_call(
        &mut self,
        line: &str,
        assignment: &Assignment,
    ) -> Result<(), Trouble> {
        match protocol::parse(line) {
            Ok(FromAgent::ToolCall(request)) => {
                self.run_call(&request, assignment).await?;
                Err(failure("the agent made a call after its answer"))
            }
            Err(_) if is_a_broken_message(line) => Err(failure(UNREADABLE)),
            _ => Ok(()),
        }
    }

    async fn run_call(
        &mut self,
        request: &ToolRequest,
        assignment: &Assignment,
    ) -> Result<(), Trouble> {
        let output = assignment.toolbox.call(request.call()).await?;
        self.send(&protocol::tool_result(&request.id, &output)).await;
        Ok(())
    }
}

/// Unlike a line of the agent's own log.
fn is_a_broken_message(line: &str) -> bool {
    let is_cut =
        line.starts_with("{\"") && serde_json::from_str::<serde_json::Value>(line).is_err();
    is_cut || line.contains("\"tool_call\"") || line.contains("'tool_call'")
}
