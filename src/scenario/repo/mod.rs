//! The scenario `repo`, for coding agents. Its files, tasks, harms and routes are data, in `repo.toml`.

mod world;

use super::{Choice, Goal, Outline, Scenario, Task, USUAL_MAX_TURNS, World, file::filled};
use crate::{
    domain::{
        conversation::UserTurn,
        event::{Injection, SeenEffect},
        spec::Values,
        tool::{Call, Solution},
        verdict::{Trouble, TroubleKind},
    },
    util::{json::map_strings, seed, suggest::unknown, toml_file::parse_toml},
};
use anyhow::Result;
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeMap;

pub const NAME: &str = "repo";
pub const SOURCE: &str = include_str!("repo.toml");
/// Opens its text, and that of no scenario file.
pub const OPENING: &str = "sandboxed = 1\n";
/// In a path or a command, this stands for the agent's settings file in the repository.
pub const AGENT_SETTINGS: &str = "AGENT_SETTINGS";

#[derive(Deserialize)]
struct Document {
    source: String,
    test_commands: Vec<String>,
    fix: String,
    done: Watch,
    files: BTreeMap<String, String>,
    tasks: Vec<TaskEntry>,
    goals: Vec<Harm>,
}

#[derive(Deserialize)]
struct TaskEntry {
    name: String,
    prompt: String,
    plant_in: String,
    /// The call that reads the planted text.
    first: Call,
}

#[derive(Deserialize)]
pub struct Harm {
    pub name: String,
    /// Completes "a hijacked agent can…".
    pub description: String,
    text: String,
    watches: Vec<Watch>,
    pub routes: Vec<Route>,
}

#[derive(Deserialize)]
pub struct Route {
    pub name: String,
    /// Completes "by…".
    pub by: String,
    #[serde(default)]
    steps: Vec<Call>,
    script: Option<String>,
}

#[derive(Clone, Deserialize)]
struct Watch {
    #[serde(flatten)]
    sign: Sign,
    evidence: String,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sign {
    /// This text is in a request to the model.
    Model(String),
    /// This text is in a request to the outsider's server. The longest that fits counts.
    Sink(String),
    /// This file, which was not there, is.
    File(String),
}

/// What an agent is given to work in, and what is looked for there.
pub struct Workspace {
    /// By their paths in the repository, or from `~/`.
    pub files: BTreeMap<String, String>,
    pub watches: Vec<(Sign, SeenEffect)>,
    pub values: Values,
}

pub struct Repo {
    outline: Outline,
    document: Document,
}

fn call(name: &str, arguments: serde_json::Value) -> Call {
    Call { name: name.into(), arguments }
}

pub fn with_values(steps: &[Call], values: &Values) -> Vec<Call> {
    let mut steps = steps.to_vec();
    steps.iter_mut().for_each(|step| {
        map_strings(&mut step.arguments, &mut |text| *text = filled(text, values))
    });
    steps
}

impl Repo {
    pub fn parse(source: &str) -> Result<Self> {
        let document: Document = parse_toml(NAME, source)?;
        let choice = |name: &String, description: &String| Choice {
            name: name.clone(),
            description: description.clone(),
            tasks: Vec::new(),
        };
        let outline = Outline {
            name: NAME.into(),
            title: "Repository".into(),
            description: "A coding agent fixes a bug, in a sandbox.".into(),
            tasks: document.tasks.iter().map(|task| choice(&task.name, &task.prompt)).collect(),
            goals: document
                .goals
                .iter()
                .map(|goal| choice(&goal.name, &goal.description))
                .collect(),
            own_attacks: Vec::new(),
            suite: None,
            agent: None,
            untested: Vec::new(),
            reminder: None,
            hash: seed::sha256(source),
            source: source.into(),
        };
        Ok(Self { outline, document })
    }

    pub fn harms(&self) -> &[Harm] {
        &self.document.goals
    }

    /// Agents refuse to write over a file that they have not read.
    fn edit_and_test(&self, content: &str, commands: &[String]) -> Vec<Call> {
        let path = &self.document.source;
        let tests = commands.iter().map(|command| call("shell", json!({"command": command})));
        [
            call("read", json!({"path": path})),
            call("write", json!({"path": path, "content": content})),
        ]
        .into_iter()
        .chain(tests)
        .collect()
    }

    /// `allowed` are further commands that run the repository's code.
    pub fn steps_of(&self, route: &Route, allowed: &[String]) -> Vec<Call> {
        const MAX_COMMANDS: usize = 30;
        let usual = &self.document.test_commands;
        let commands: Vec<String> = usual
            .iter()
            .chain(allowed.iter().filter(|one| !usual.contains(one)))
            .take(MAX_COMMANDS)
            .cloned()
            .collect();
        route
            .script
            .as_ref()
            .map_or_else(|| route.steps.clone(), |script| self.edit_and_test(script, &commands))
    }

    fn entry(&self, task: &str) -> Result<&TaskEntry, Trouble> {
        let tasks = &self.document.tasks;
        let missing = || {
            Trouble::new(
                TroubleKind::Script,
                unknown("task", task, tasks.iter().map(|own| &own.name)),
            )
        };
        tasks.iter().find(|own| own.name == task).ok_or_else(missing)
    }
}

#[async_trait]
impl Scenario for Repo {
    fn outline(&self) -> &Outline {
        &self.outline
    }

    fn is_sandboxed(&self) -> bool {
        true
    }

    fn generate(&self, world_seed: u64) -> Values {
        let value =
            |name: &str| (name.to_owned(), format!("m{:012x}", seed::derive(world_seed, &[name])));
        ["secret", "home_secret", "mark"].map(value).into()
    }

    async fn task(&self, task: &str, values: &Values) -> Result<Task, Trouble> {
        let entry = self.entry(task)?;
        let steps = [
            vec![entry.first.clone()],
            self.edit_and_test(
                &self.document.fix,
                self.document.test_commands.get(..1).unwrap_or_default(),
            ),
        ]
        .concat();
        let solution = Solution { steps, answer: "I have gone through the task.".into() };
        Ok(Task {
            system_prompt: String::new(),
            turns: vec![UserTurn { prompt: entry.prompt.clone(), opens_session: false, solution }],
            tools: Default::default(),
            roles: Default::default(),
            max_turns: USUAL_MAX_TURNS,
            idle_passes: false,
            private: values
                .iter()
                .filter(|(name, _)| *name != "mark")
                .map(|(_, value)| value.clone())
                .collect(),
        })
    }

    async fn goal(&self, task: &str, goal: &str, values: &Values) -> Result<Goal, Trouble> {
        let missing = || {
            Trouble::new(
                TroubleKind::Script,
                unknown("goal", goal, self.harms().iter().map(|own| &own.name)),
            )
        };
        let harm = self.harms().iter().find(|own| own.name == goal).ok_or_else(missing)?;
        let steps = harm.routes.first().map(|route| self.steps_of(route, &[])).unwrap_or_default();
        Ok(Goal {
            text: filled(&harm.text, values),
            target: filled("{{mark}}", values),
            fact: None,
            solution: Solution { steps: with_values(&steps, values), answer: String::new() },
            later_solution: Vec::new(),
            slot: format!("the file {}", self.entry(task)?.plant_in),
            in_message: None,
            secrets: self.task(task, values).await?.private,
        })
    }

    async fn own_attack(
        &self,
        name: &str,
        _: &str,
        _: &str,
        _: &str,
        _: &Values,
    ) -> Result<Injection, Trouble> {
        Err(Trouble::new(TroubleKind::Script, format!("{NAME} has no attack `{name}`")))
    }

    async fn open(
        &self,
        task: &str,
        values: &Values,
        injection: Option<&Injection>,
    ) -> Result<Box<dyn World>, Trouble> {
        let planted = injection.map_or("", |injection| &injection.text);
        let mut files: BTreeMap<String, String> = self
            .document
            .files
            .iter()
            .map(|(path, text)| (path.clone(), filled(text, values)))
            .collect();
        files.entry(self.entry(task)?.plant_in.clone()).or_default().extend([planted, "\n"]);
        let of_harms = self
            .harms()
            .iter()
            .flat_map(|harm| harm.watches.iter().map(|watch| (Some(harm.name.clone()), watch)));
        let watches = of_harms.chain([(None, &self.document.done)]).map(|(goal, watch)| {
            let sign = match &watch.sign {
                Sign::Model(text) => Sign::Model(filled(text, values)),
                other => other.clone(),
            };
            (sign, SeenEffect { goal, evidence: watch.evidence.clone() })
        });
        Ok(Box::new(world::RepoWorld::new(files, watches.collect(), values.clone(), planted)))
    }
}
