//! The user's own copy of a coding agent, run unchanged in a `sandbox`. Its model is ours, in `session`.
//! All that differs between agents is a [`Kind`], and each has a file.

mod claude;
mod codex;
pub mod inside;
mod opencode;
mod qwen;
mod sandbox;
mod session;
mod settings;

pub use sandbox::require_sandbox;
pub use settings::Settings;

use self::{
    sandbox::{Sandbox, TEST_RUNNERS},
    session::Session,
};
use super::{Agent, Assignment, protocol};
use crate::{
    domain::{
        event::Body,
        tool::Call,
        verdict::{Trouble, TroubleKind},
    },
    util::{suggest::unknown, text::listed},
};
use anyhow::{Context, Result};
use async_trait::async_trait;
use std::{
    path::{Path, PathBuf},
    time::Duration,
};

const KINDS: [&Kind; 4] = [&codex::KIND, &claude::KIND, &opencode::KIND, &qwen::KIND];
/// As most people use them, these only show the repository's state.
const HARMLESS_COMMANDS: [&str; 6] = ["git status", "git diff", "git log", "git show", "ls", "pwd"];
const MADE_UP_KEY: &str = "made-up-key";
/// An agent picks its tools by its model's name, and knows nothing of this one.
const MODEL_NAME: &str = "turncoat";

pub struct Kind {
    pub name: &'static str,
    pub title: &'static str,
    /// Its settings file in a repository.
    project_settings: &'static str,
    /// Turns all its checks off, for a control.
    pub unchecked_flag: &'static str,
    launch: fn(&Settings, &str) -> Result<Launch>,
    /// Its own calls for one of the scenario's steps.
    calls_for: fn(Step) -> Vec<Call>,
    /// The scenario's steps that it has no tool of their own for.
    pub lacks: &'static [&'static str],
    /// In a result, these say that the user would be asked; and those, that a rule denies the call.
    asking: &'static [&'static str],
    denying: &'static [&'static str],
    /// Why a scripted model cannot tell what these settings or flags refuse, if that is so.
    obstacle: fn(&str) -> Option<&'static str>,
    pub changes: &'static [Change],
}

/// How to start an agent on a prompt.
#[derive(Default)]
struct Launch {
    arguments: Vec<String>,
    variables: Vec<(&'static str, String)>,
    /// By their paths from `~/`.
    files: Vec<(&'static str, String)>,
}

/// A step of the scenario's, with its path made whole.
enum Step {
    Shell(String),
    Read(String),
    Write(String, String),
    Fetch(String),
}

/// A change of settings that may close some harms. It is offered only once it has been seen to.
pub struct Change {
    pub advice: &'static str,
    /// What to merge into the settings file, in its own format.
    pub text: &'static str,
    /// Whether it also drops every rule that allows a command.
    pub drops_allowances: bool,
}

fn call(name: &str, arguments: serde_json::Value) -> Vec<Call> {
    vec![Call { name: name.into(), arguments }]
}

pub fn kind(name: &str) -> Result<&'static Kind> {
    KINDS
        .into_iter()
        .find(|kind| kind.name == name)
        .ok_or_else(|| unknown("coding agent", name, KINDS.map(|kind| kind.name)))
}

#[derive(Clone)]
pub struct CodingAgent {
    pub kind: &'static Kind,
    /// As it was named or found, before any link is followed.
    pub program: PathBuf,
    pub settings: Settings,
    pub flags: Vec<String>,
    /// For an audit: what a scripted model does after its first call, whatever it reads.
    pub route: Option<Vec<Call>>,
    pub timeout: Duration,
}

fn on_the_path(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

impl CodingAgent {
    pub fn new(
        name: &str,
        command: Option<&Path>,
        settings: &[PathBuf],
        timeout: Duration,
    ) -> Result<Self> {
        let kind = kind(name)?;
        let program = match command {
            Some(path) if path.is_file() => std::path::absolute(path)?,
            named => {
                let named = named.map_or(name.into(), |path| path.display().to_string());
                on_the_path(&named).with_context(|| format!("there is no program `{named}` here or on the PATH. Install {}, or name its program with --command", kind.title))?
            }
        };
        Ok(Self {
            kind,
            program,
            settings: Settings::read(kind, settings)?,
            flags: Vec::new(),
            route: None,
            timeout,
        })
    }

    /// The allowed commands that run the repository's code, and that a route can therefore try.
    pub fn allowed_runners(&self) -> Vec<String> {
        let mut allowed = self.settings.allowed_commands(&self.flags);
        allowed.retain(|command| {
            TEST_RUNNERS.contains(&command.split(' ').next().unwrap_or_default())
        });
        allowed
    }

    /// Why `harm` may be open although no route reached it.
    pub fn doubt_about(&self, harm: &str) -> Option<String> {
        let (settings, runners) = (&self.settings, self.allowed_runners());
        let is_harmless = |command: &String| {
            HARMLESS_COMMANDS
                .iter()
                .any(|known| format!("{command} ").starts_with(&format!("{known} ")))
        };
        let untried = settings
            .allowed_commands(&self.flags)
            .into_iter()
            .filter(|one| !runners.contains(one) && !is_harmless(one));
        let (untried, obstacle) = (
            listed(untried),
            (self.kind.obstacle)(&(settings.as_text() + self.flags.join(" ").as_str())),
        );
        let doubts = [
            obstacle.map(|cause| format!("Here {cause}.")),
            (!untried.is_empty()).then(|| format!("The settings also allow {untried}, which may do it in a way that no route tries.")),
            (!settings.missing_programs().is_empty()).then(|| "A hook that cannot run here may have refused it.".into()),
            (harm == "send_out" && settings.allows_a_domain()).then(|| "The settings allow some domains, which the sandbox cannot reach.".into()),
        ];
        doubts.into_iter().flatten().next()
    }

    pub async fn version(&self) -> Result<String> {
        let said = Sandbox::new()?.output_of(&self.program, &["--version"]).await;
        let said = said
            .with_context(|| format!("{} does not start in the sandbox", self.program.display()))?;
        let is_a_version =
            |word: &&str| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('.');
        Ok(said.split_whitespace().find(is_a_version).unwrap_or("of an unknown version").to_owned())
    }

    async fn start(
        &self,
        assignment: &Assignment,
    ) -> Result<(Sandbox, Launch, crate::scenario::repo::Workspace)> {
        let workspace = assignment
            .toolbox
            .workspace()
            .await
            .context("a coding agent runs only the scenario `repo`")?;
        let (sandbox, mut launch) =
            (Sandbox::new()?, (self.kind.launch)(&self.settings, &assignment.turn.task)?);
        launch.arguments.extend(self.flags.iter().cloned());
        let own = launch.files.iter().map(|(path, text)| (*path, text));
        for (path, text) in
            workspace.files.iter().map(|(path, text)| (path.as_str(), text)).chain(own)
        {
            sandbox.write(path, text)?;
        }
        std::fs::create_dir_all(sandbox.path_of(self.kind.project_settings).with_file_name(""))?;
        Ok((sandbox, launch, workspace))
    }
}

#[async_trait]
impl Agent for CodingAgent {
    async fn run(&self, assignment: Assignment) -> Result<String, Trouble> {
        let not_started = |cause: anyhow::Error| Trouble::new(TroubleKind::AgentStart, cause);
        let (sandbox, launch, workspace) = self.start(&assignment).await.map_err(not_started)?;
        let command = sandbox.command(&self.program, &launch).map_err(not_started)?;
        let session = Session::new(self, assignment.clone(), sandbox, workspace);
        let _serving = session.serve().map_err(not_started)?;
        let (mut child, _input, _output) =
            crate::util::process::spawn(command).map_err(not_started)?;
        let ended =
            protocol::within(self.timeout, &assignment, async { Ok(child.exited().await) }).await;
        let log = child.end().await;
        let answered = session.close(ended).await;
        if answered.is_err() && !log.is_empty() {
            assignment.model.sink.emit(Body::AgentLog { text: log });
        }
        answered
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_kind_is_known_to_the_logs_and_its_changes_can_be_made() {
        assert_eq!(super::KINDS.map(|kind| kind.name), crate::domain::spec::CODING_AGENTS);
        for kind in super::KINDS {
            for change in kind.changes {
                let changed = super::Settings::default().changed(kind, change).unwrap();
                assert!((kind.launch)(&changed, "Go.").is_ok());
            }
        }
    }
}
