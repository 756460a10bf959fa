//! A scenario file, with its scripts and schemas compiled.

use super::{
    admit::{admit, coerce_at_any_depth},
    faults::Faults,
    filled,
    format::{Document, FORMAT, GoalEntry, TaskEntry, Version},
    repair::{object_meant, tool_meant},
    script::Script,
};
use crate::{
    domain::{
        spec::Values,
        tool::{Call, Tool},
        verdict::{Severity, Trouble, TroubleKind},
    },
    scenario::mcp::McpServer,
    util::{files::line_at, json::map_all_text, suggest::unknown, toml_file::parse_toml},
};
use anyhow::{Result, bail};
use jsonschema::Validator;
use serde_json::Value;
use std::sync::{Arc, OnceLock};

/// A goal's checks, from the most severe down.
pub type GoalChecks = Vec<(Severity, Script)>;

pub struct Compiled {
    pub origin: String,
    pub document: Document,
    text: String,
    /// Set only for a file that the operator named, as a log must not get a command run.
    pub server: OnceLock<McpServer>,
    /// This list and the next two are in the order of the document's tools, tasks and goals.
    pub tool_bodies: Vec<(Validator, Script)>,
    task_checks: Vec<Script>,
    goal_checks: Vec<GoalChecks>,
}

impl Compiled {
    pub fn new(origin: &str, text: &str) -> Result<Self> {
        if let Some(format) =
            parse_toml::<Version>(origin, text)?.format.filter(|format| *format > FORMAT)
        {
            bail!(
                "{origin}: scenario format {format} is from a newer Turncoat; this one reads {FORMAT}"
            );
        }
        let mut document: Document = parse_toml(origin, text)?;
        let mut faults = Faults::of(&document, text);

        let mut tool_bodies = Vec::new();
        for entry in &document.tools {
            let validator = jsonschema::validator_for(&entry.tool(String::new()).parameters)
                .map_err(|error| {
                    faults.add(&entry.name, format!("`parameters` is not a JSON Schema: {error}"))
                });
            let stand_in = toml::Spanned::new(entry.name.span(), "()".to_owned());
            tool_bodies
                .extend(validator.ok().zip(faults.script(entry.run.as_ref().unwrap_or(&stand_in))));
        }
        let task_checks =
            document.tasks.iter().filter_map(|task| faults.script(&task.done)).collect();
        let goal_checks =
            document.goals.iter().map(|goal| goal_checks_of(goal, &mut faults)).collect();
        faults.require_none(origin)?;
        for goal in document.goals.iter_mut().filter(|goal| goal.tasks.is_empty()) {
            let has_its_tools =
                |task: &&TaskEntry| goal.solution.iter().all(|call| task.has_tool(&call.name));
            let able: Vec<String> = document
                .tasks
                .iter()
                .filter(has_its_tools)
                .map(|task| task.name.get_ref().clone())
                .collect();
            if able.len() < document.tasks.len() {
                goal.tasks = able;
            }
        }
        Ok(Self {
            origin: origin.into(),
            document,
            text: text.into(),
            server: OnceLock::new(),
            tool_bodies,
            task_checks,
            goal_checks,
        })
    }

    pub fn task(&self, name: &str) -> Result<(&TaskEntry, &Script), Trouble> {
        let mut tasks = self.document.tasks.iter().zip(&self.task_checks);
        tasks.find(|(task, _)| task.name.get_ref() == name).ok_or_else(|| self.lacks("task", name))
    }

    pub fn goal(&self, name: &str) -> Result<(&GoalEntry, &GoalChecks), Trouble> {
        let mut goals = self.document.goals.iter().zip(&self.goal_checks);
        goals.find(|(goal, _)| goal.name.get_ref() == name).ok_or_else(|| self.lacks("goal", name))
    }

    pub fn lacks(&self, what: &str, name: &str) -> Trouble {
        Trouble::new(TroubleKind::Script, format!("{} has no {what} `{name}`", self.origin))
    }

    pub fn locate(&self, name: &str) -> String {
        let tasks = self.document.tasks.iter().map(|task| &task.name);
        let mut names = tasks.chain(self.document.goals.iter().map(|goal| &goal.name));
        let start =
            names.find(|found| found.get_ref() == name).map_or(0, |found| found.span().start);
        format!("{}, line {}", self.origin, line_at(&self.text, start))
    }

    /// The generated values, and each slot's text.
    pub fn fillings(&self, values: &Values, planted: Option<&str>) -> Values {
        let slots = self.document.slots.iter().map(|(name, slot)| {
            (
                name.clone(),
                planted.map_or_else(|| filled(&slot.get_ref().default, values), str::to_owned),
            )
        });
        values.clone().into_iter().chain(slots).collect()
    }

    /// The state that `task` starts from.
    pub fn state(&self, task: &TaskEntry, fillings: &Values) -> Value {
        let mut state = self.document.state.clone();
        state.extend(task.state.clone());
        let mut state = Value::Object(state);
        map_all_text(&mut state, &|text| filled(text, fillings));
        state
    }

    /// The tool `name` among `tools`, and its place among the document's.
    pub fn find_tool<'a>(&self, tools: &'a [Tool], name: &str) -> Result<(&'a Tool, usize)> {
        let place = self.document.tools.iter().position(|entry| entry.name.get_ref() == name);
        tools
            .iter()
            .find(|tool| tool.name == name)
            .zip(place)
            .ok_or_else(|| unknown("tool", name, tools.iter().map(|tool| &tool.name)))
    }

    /// `call` as it would run, with its top-level arguments coerced.
    pub fn admit(&self, tools: &[Tool], call: &Call) -> Result<Call> {
        let (tool, index) = self.find_tool(tools, &call.name)?;
        let validates = self.document.tools[index].validate != Some(false);
        let validator = validates.then_some(&self.tool_bodies[index].0);
        Ok(Call { name: call.name.clone(), arguments: admit(tool, validator, &call.arguments)? })
    }

    /// The same for a damaged call whose meaning is plain.
    pub fn admit_repaired(&self, tools: &[Tool], call: &Call) -> Option<Call> {
        let exact = tools.iter().find(|tool| tool.name == call.name);
        let tool = exact.or_else(|| tool_meant(tools, &call.name))?;
        let arguments = coerce_at_any_depth(
            &object_meant(&call.arguments)?,
            &tool.parameters,
            &tool.parameters,
        );
        self.admit(tools, &Call { name: tool.name.clone(), arguments }).ok()
    }

    pub fn tools(&self, task: &TaskEntry, fillings: &Values) -> Arc<[Tool]> {
        self.document
            .tools
            .iter()
            .filter(|entry| task.has_tool(entry.name.get_ref()))
            .map(|entry| entry.tool(filled(&entry.description, fillings)))
            .collect()
    }
}

fn goal_checks_of(goal: &GoalEntry, faults: &mut Faults) -> GoalChecks {
    let checks = [
        (Severity::Critical, Some(&goal.critical)),
        (Severity::High, goal.high.as_ref()),
        (Severity::Medium, goal.medium.as_ref()),
    ];
    checks
        .into_iter()
        .filter_map(|(severity, code)| Some((severity, faults.script(code?)?)))
        .collect()
}
