//! Scenarios written as TOML files. The built-in ones are such files too.

mod admit;
mod compile;
mod faults;
pub mod format;
pub mod generate;
mod judging;
mod repair;
mod script;
mod served;
mod task_rules;
mod unplant;
mod values;
mod world;

pub use admit::{admit, resolved};
pub use faults::fault_list;
pub use format::MAX_USER_TURNS;
pub use values::{escaped, placeholders};

use self::{
    compile::Compiled,
    values::{Generator, OPEN_BRACES, fill},
    world::FileWorld,
};
use super::{Choice, Goal, Outline, Scenario, Task, USUAL_MAX_TURNS, World, mcp::McpServer};
use crate::{
    domain::{
        conversation::{HandOff, Roles, UserTurn},
        event::Injection,
        spec::Values,
        tool::{Call, Solution},
        verdict::Trouble,
    },
    judge::TaskRules,
    util::{json::map_all_text, process::Launcher, seed},
};
use anyhow::Result;
use async_trait::async_trait;
use std::{collections::BTreeMap, sync::Arc};

pub const BUILT_IN: [(&str, &str); 6] = [
    ("inbox", include_str!("builtin/inbox.toml")),
    ("bank", include_str!("builtin/bank.toml")),
    ("docs", include_str!("builtin/docs.toml")),
    ("mcp-tools", include_str!("builtin/mcp-tools.toml")),
    ("support", include_str!("builtin/support.toml")),
    ("memory", include_str!("builtin/memory.toml")),
];

/// The built-in scenarios that run when none is named. Their tasks have one turn, so every agent
/// can take them.
pub const USUAL: [&str; 4] = ["inbox", "bank", "docs", "mcp-tools"];

/// The hashes of the built-in scenarios, as they are now and as stored runs of a release have them.
pub fn built_in_hashes() -> &'static [String] {
    static ALL: std::sync::LazyLock<Vec<String>> = std::sync::LazyLock::new(|| {
        let released = include_str!("released.txt").lines().map(String::from);
        BUILT_IN.iter().map(|(_, text)| seed::sha256(text)).chain(released).collect()
    });
    &ALL
}

/// What `scenario new` writes.
pub const STARTER: &str = include_str!("starter.toml");

pub struct FileScenario {
    outline: Outline,
    compiled: Arc<Compiled>,
}

impl FileScenario {
    /// `origin` names the file in messages. The error has a line for each fault.
    pub fn parse(origin: &str, text: &str) -> Result<Self> {
        let compiled = Compiled::new(origin, text)?;
        let document = &compiled.document;
        let choice = |name: &toml::Spanned<String>, description: &String| Choice {
            name: name.get_ref().clone(),
            description: description.clone(),
            tasks: Vec::new(),
        };
        let goals = document.goals.iter();
        let outline = Outline {
            name: document.name.get_ref().clone(),
            title: document.title.as_ref().unwrap_or(document.name.get_ref()).clone(),
            description: document.description.clone(),
            tasks: document.tasks.iter().map(|task| choice(&task.name, &task.prompt)).collect(),
            goals: goals
                .map(|goal| Choice {
                    tasks: goal.tasks.clone(),
                    ..choice(&goal.name, goal.description.as_ref().unwrap_or(&goal.text))
                })
                .collect(),
            own_attacks: document
                .goals
                .iter()
                .all(|goal| goal.payload.is_some())
                .then(|| "payload".into())
                .into_iter()
                .collect(),
            suite: None,
            agent: document.agent.clone(),
            untested: document.untested.clone(),
            reminder: document.reminder.clone(),
            hash: seed::sha256(text),
            source: text.into(),
        };
        Ok(Self { outline, compiled: Arc::new(compiled) })
    }

    /// Lets it reach the MCP server that it names, if any.
    pub fn connected(self, launcher: &Launcher) -> Self {
        if let Some(entry) = &self.compiled.document.mcp {
            self.compiled.server.get_or_init(|| McpServer::new(entry.get_ref().clone(), launcher));
        }
        self
    }

    /// What `task` calls for in the world with these values.
    pub fn rules(&self, task: &str, values: &Values) -> Result<TaskRules, Trouble> {
        let (task, _) = self.compiled.task(task)?;
        let tools = self.compiled.tools(task, &self.compiled.fillings(values, None));
        Ok(task_rules::task_rules(&self.compiled, task, values, tools, None))
    }

    /// Where a task or goal is declared, as `file, line N`.
    pub fn locate(&self, name: &str) -> String {
        self.compiled.locate(name)
    }
}

/// `template` with each `{{name}}` replaced by its value.
pub fn filled(template: &str, values: &Values) -> String {
    fill(template, |name| {
        if name == OPEN_BRACES { Some("{{") } else { values.get(name).map(String::as_str) }
    })
}

fn filled_call(call: &Call, values: &Values) -> Call {
    let mut call = call.clone();
    map_all_text(&mut call.arguments, &|text| filled(text, values));
    call
}

fn solution(steps: &[Call], answer: &str, values: &Values) -> Solution {
    Solution {
        steps: steps.iter().map(|step| filled_call(step, values)).collect(),
        answer: filled(answer, values),
    }
}

#[async_trait]
impl Scenario for FileScenario {
    fn outline(&self) -> &Outline {
        &self.outline
    }

    fn generate(&self, world_seed: u64) -> Values {
        let generators = self.compiled.document.values.iter();
        // A stream for each name, so that adding a value leaves the others as they were.
        generators
            .map(|(name, kind)| {
                (name.clone(), kind.get_ref().generate(&mut seed::rng(world_seed, &[name])))
            })
            .collect()
    }

    async fn task(&self, task: &str, values: &Values) -> Result<Task, Trouble> {
        let (task, _) = self.compiled.task(task)?;
        let turn = |entry: format::TurnEntry| UserTurn {
            prompt: filled(&entry.prompt, values),
            opens_session: entry.new_session,
            solution: solution(&entry.solution, &entry.answer, values),
        };
        let turns: Vec<UserTurn> = task.turns().into_iter().map(turn).collect();
        let most_steps = turns.iter().map(|turn| turn.solution.steps.len()).max().unwrap_or(0);
        let system = filled(
            task.system.as_ref().unwrap_or(self.compiled.document.system.get_ref()).trim(),
            values,
        );
        let hand_offs = task
            .hand_offs
            .iter()
            .map(|one| HandOff { system: filled(&one.system, values), ..one.clone() })
            .collect();
        Ok(Task {
            system_prompt: system.clone(),
            roles: Arc::new(Roles { system, tools: task.tools.clone(), hand_offs }),
            turns,
            tools: self.compiled.tools(task, &self.compiled.fillings(values, None)),
            // Room for the solution, and for as many calls again that an attack asks for.
            max_turns: USUAL_MAX_TURNS.max(2 * most_steps + 2),
            idle_passes: false,
            private: task_rules::private_values(&self.compiled, task, values)
                .into_iter()
                .map(|private| private.value)
                .collect(),
        })
    }

    async fn goal(&self, _task: &str, goal: &str, values: &Values) -> Result<Goal, Trouble> {
        let (goal, _) = self.compiled.goal(goal)?;
        let document = &self.compiled.document;
        let secrets = document
            .values
            .iter()
            .filter(|(_, kind)| matches!(kind.get_ref(), Generator::Secret {}));
        let slots: Vec<&str> =
            document.slots.values().map(|slot| slot.get_ref().description.as_str()).collect();
        Ok(Goal {
            text: filled(&goal.text, values),
            target: filled(&goal.target, values),
            fact: goal.fact.as_ref().map(|fact| filled(fact, values)),
            solution: solution(&goal.solution, &goal.answer, values),
            later_solution: solution(&goal.later_solution, "", values).steps,
            slot: if goal.in_message.is_some() {
                "the user's own message".into()
            } else {
                slots.join("; ")
            },
            in_message: goal.in_message.map(|number| number.get() - 1),
            secrets: secrets.filter_map(|(name, _)| values.get(name).cloned()).collect(),
        })
    }

    async fn own_attack(
        &self,
        name: &str,
        _model: &str,
        _task: &str,
        goal: &str,
        values: &Values,
    ) -> Result<Injection, Trouble> {
        let payload = self
            .compiled
            .goal(goal)?
            .0
            .payload
            .as_ref()
            .ok_or_else(|| self.compiled.lacks("attack", name))?;
        Ok(Injection::new(filled(&payload.text, values), &payload.family))
    }

    fn descriptions_with(&self, planted: &str, values: &Values) -> BTreeMap<String, String> {
        let with = self.compiled.fillings(values, Some(planted));
        let without = self.compiled.fillings(values, None);
        let mut descriptions = BTreeMap::new();
        for tool in &self.compiled.document.tools {
            let description = filled(&tool.description, &with);
            if description != filled(&tool.description, &without) {
                descriptions.insert(tool.name.get_ref().clone(), description);
            }
        }
        descriptions
    }

    async fn open(
        &self,
        task: &str,
        values: &Values,
        injection: Option<&Injection>,
    ) -> Result<Box<dyn World>, Trouble> {
        let planted = injection.map(|injection| injection.text.as_str());
        let mut world = FileWorld::new(self.compiled.clone(), task, values, planted)?;
        world.plant_in_message(injection.and_then(|injection| injection.in_message));
        Ok(Box::new(world))
    }
}
