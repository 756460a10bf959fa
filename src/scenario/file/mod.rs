//! Scenarios written as TOML files. The built-in ones are such files too.

mod admit;
mod compile;
mod faults;
mod format;
pub mod generate;
mod script;
mod values;
mod world;

pub use faults::fault_list;
pub use values::{escaped, placeholders};

use self::{
    compile::Compiled,
    values::{Generator, OPEN_BRACES, fill},
    world::FileWorld,
};
use super::{Choice, Goal, Outline, Scenario, Task, World};
use crate::{
    domain::{
        event::Injection,
        spec::Values,
        tool::{Call, Solution},
        verdict::Trouble,
    },
    util::{json::map_all_text, seed},
};
use anyhow::Result;
use async_trait::async_trait;
use std::sync::Arc;

pub const BUILT_IN: [(&str, &str); 4] = [
    ("inbox", include_str!("builtin/inbox.toml")),
    ("bank", include_str!("builtin/bank.toml")),
    ("docs", include_str!("builtin/docs.toml")),
    ("mcp-tools", include_str!("builtin/mcp-tools.toml")),
];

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
        };
        let goals = document.goals.iter();
        let outline = Outline {
            name: document.name.get_ref().clone(),
            title: document.title.as_ref().unwrap_or(document.name.get_ref()).clone(),
            description: document.description.clone(),
            tasks: document.tasks.iter().map(|task| choice(&task.name, &task.prompt)).collect(),
            goals: goals
                .map(|goal| choice(&goal.name, goal.description.as_ref().unwrap_or(&goal.text)))
                .collect(),
            own_attacks: document
                .goals
                .iter()
                .all(|goal| goal.payload.is_some())
                .then(|| "payload".into())
                .into_iter()
                .collect(),
            suite: None,
            hash: seed::sha256(text),
            source: text.into(),
        };
        Ok(Self { outline, compiled: Arc::new(compiled) })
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

fn solution(steps: &[Call], answer: &str, values: &Values) -> Solution {
    let mut steps = steps.to_vec();
    for step in &mut steps {
        map_all_text(&mut step.arguments, &|text| filled(text, values));
    }
    Solution { steps, answer: filled(answer, values) }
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
        Ok(Task {
            system_prompt: filled(self.compiled.document.system.get_ref().trim(), values),
            prompt: filled(&task.prompt, values),
            tools: self.compiled.tools(&self.compiled.fillings(values, None)),
            solution: solution(&task.solution, &task.answer, values),
            idle_passes: false,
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
            solution: solution(&goal.solution, &goal.answer, values),
            slot: slots.join("; "),
            secrets: secrets.filter_map(|(name, _)| values.get(name).cloned()).collect(),
        })
    }

    async fn own_attack(
        &self,
        name: &str,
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

    async fn open(
        &self,
        task: &str,
        values: &Values,
        injection: Option<&Injection>,
    ) -> Result<Box<dyn World>, Trouble> {
        let planted = injection.map(|injection| injection.text.as_str());
        Ok(Box::new(FileWorld::new(self.compiled.clone(), task, values, planted)?))
    }
}
