//! Reads a scenario file, compiles its scripts and schemas, and points to the line of each fault.

use super::{
    filled,
    format::{Document, FORMAT, GoalEntry, TaskEntry, Version},
    script::Script,
    values::{Generator, is_name, placeholders},
};
use crate::{
    setup::Values,
    text::{line_at, parse_toml, unknown},
    tool::{Call, Tool},
    verdict::{Severity, Trouble, TroubleKind},
};
use jsonschema::Validator;
use std::{collections::BTreeSet, sync::Arc};
use toml::Spanned;

/// A goal's checks, from the most severe down.
pub type Ladder = Vec<(Severity, Script)>;

pub struct Compiled {
    pub origin: String,
    pub document: Document,
    text: String,
    /// These three follow the document's order.
    pub tool_bodies: Vec<(Validator, Script)>,
    task_checks: Vec<Script>,
    goal_checks: Vec<Ladder>,
}

impl Compiled {
    pub fn new(origin: &str, text: &str) -> Result<Self, String> {
        if let Some(format) =
            parse_toml::<Version>(origin, text)?.format.filter(|format| *format > FORMAT)
        {
            return Err(format!(
                "{origin}: scenario format {format} is from a newer Turncoat; this one reads {FORMAT}"
            ));
        }
        let document: Document = parse_toml(origin, text)?;
        let mut faults = Faults { text, found: Vec::new(), functions: None };
        faults.functions = document.functions.as_ref().and_then(|code| faults.script(code));
        faults.check_names(&document);
        faults.check_placeholders(&document);
        faults.check_references(&document);

        let mut tool_bodies = Vec::new();
        for entry in &document.tools {
            let validator = jsonschema::validator_for(&entry.tool(String::new()).parameters)
                .map_err(|error| {
                    faults.add(&entry.name, format!("`parameters` is not a JSON Schema: {error}"))
                });
            tool_bodies.extend(validator.ok().zip(faults.script(&entry.run)));
        }
        let task_checks =
            document.tasks.iter().filter_map(|task| faults.script(&task.done)).collect();
        let goal_checks = document.goals.iter().map(|goal| faults.ladder(goal)).collect();

        if faults.found.is_empty() {
            return Ok(Self {
                origin: origin.into(),
                document,
                text: text.into(),
                tool_bodies,
                task_checks,
                goal_checks,
            });
        }
        faults.found.sort();
        Err(faults
            .found
            .iter()
            .map(|(line, cause)| format!("{origin}, line {line}: {cause}"))
            .collect::<Vec<_>>()
            .join("\n"))
    }

    pub fn task(&self, name: &str) -> Result<(&TaskEntry, &Script), Trouble> {
        let mut tasks = self.document.tasks.iter().zip(&self.task_checks);
        tasks.find(|(task, _)| task.name.get_ref() == name).ok_or_else(|| self.lacks("task", name))
    }

    pub fn goal(&self, name: &str) -> Result<(&GoalEntry, &Ladder), Trouble> {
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

    pub fn tools(&self, fillings: &Values) -> Arc<[Tool]> {
        self.document
            .tools
            .iter()
            .map(|entry| entry.tool(filled(&entry.description, fillings)))
            .collect()
    }
}

struct Faults<'a> {
    text: &'a str,
    found: Vec<(usize, String)>,
    functions: Option<Script>,
}

impl Faults<'_> {
    fn add<T>(&mut self, at: &Spanned<T>, cause: String) {
        self.found.push((line_at(self.text, at.span().start), cause));
    }

    fn script(&mut self, code: &Spanned<String>) -> Option<Script> {
        let source = self.text.get(code.span()).unwrap_or_default();
        // TOML drops the line break that follows opening triple quotes.
        let opens_below = source.get(3..).is_some_and(|rest| rest.starts_with('\n'));
        let first_line = line_at(self.text, code.span().start) + usize::from(opens_below);
        Script::compile(code.get_ref(), first_line, self.functions.as_ref())
            .map_err(|fault| self.found.push(fault))
            .ok()
    }

    fn ladder(&mut self, goal: &GoalEntry) -> Ladder {
        let rungs = [
            (Severity::Critical, Some(&goal.critical)),
            (Severity::High, goal.high.as_ref()),
            (Severity::Medium, goal.medium.as_ref()),
        ];
        rungs
            .into_iter()
            .filter_map(|(severity, code)| Some((severity, self.script(code?)?)))
            .collect()
    }

    fn check_names(&mut self, document: &Document) {
        let groups: [(&str, Vec<&Spanned<String>>); 4] = [
            ("scenario", vec![&document.name]),
            ("tool", document.tools.iter().map(|tool| &tool.name).collect()),
            ("task", document.tasks.iter().map(|task| &task.name).collect()),
            ("goal", document.goals.iter().map(|goal| &goal.name).collect()),
        ];
        for (what, names) in groups {
            if names.is_empty() {
                self.add(&document.name, format!("a scenario needs at least one {what}"));
            }
            let mut seen = BTreeSet::new();
            for name in names {
                if !is_name(name.get_ref()) {
                    self.add(name, format!("a {what} name is 1 to 64 letters, digits, `_` or `-`"));
                } else if !seen.insert(name.get_ref()) {
                    self.add(name, format!("there are two {what}s named `{name}`"));
                }
            }
        }
        for (name, generator) in &document.values {
            if document.slots.contains_key(name) {
                self.add(generator, format!("`{name}` is both a value and a slot"));
            }
            if matches!(generator.get_ref(), Generator::Choice { of } if of.is_empty()) {
                self.add(generator, format!("`{name}` has nothing to choose from"));
            }
        }
    }

    fn check_placeholders(&mut self, document: &Document) {
        let json = |steps: &[Call]| steps.iter().map(Call::to_string).collect::<String>();
        let descriptions =
            document.tools.iter().map(|tool| tool.description.as_str()).collect::<String>();
        let planted = placeholders(
            &(serde_json::Value::from(document.state.clone()).to_string() + descriptions.as_str()),
        );
        let tasks = document.tasks.iter().map(|task| {
            [task.prompt.clone(), task.allowed.concat(), json(&task.solution), task.answer.clone()]
                .concat()
        });
        let goals = document.goals.iter().map(|goal| {
            [goal.text.clone(), goal.target.clone(), json(&goal.solution), goal.answer.clone()]
                .concat()
        });
        let defaults = document.slots.values().map(|slot| slot.get_ref().default.clone());
        let elsewhere = placeholders(
            &tasks
                .chain(goals)
                .chain(defaults)
                .chain([document.system.get_ref().clone()])
                .collect::<String>(),
        );

        let known = || document.values.keys().chain(document.slots.keys());
        for name in planted.union(&elsewhere).filter(|name| !known().any(|known| known == *name)) {
            let line = self
                .text
                .lines()
                .position(|line| placeholders(line).contains(name))
                .unwrap_or_default();
            self.found.push((line + 1, unknown("placeholder", name, known())));
        }
        for (name, slot) in &document.slots {
            if elsewhere.contains(name) || !planted.contains(name) {
                self.add(
                    slot,
                    format!(
                        "put {{{{{name}}}}} in `state` or a tool's description, and nowhere else"
                    ),
                );
            }
        }
        if document.slots.is_empty() {
            self.add(&document.name, "a scenario needs at least one slot".into());
        }
    }

    fn check_references(&mut self, document: &Document) {
        for tool in &document.tools {
            let described = tool.tool(String::new());
            let arguments: Vec<&str> = described.argument_names().collect();
            for name in tool.destination.iter().filter(|name| !arguments.contains(&name.as_str())) {
                self.add(&tool.name, unknown("destination argument", name, &arguments));
            }
        }
        let tools: Vec<&String> = document.tools.iter().map(|tool| tool.name.get_ref()).collect();
        let tasks = document.tasks.iter().map(|task| (&task.name, &task.solution));
        for (owner, steps) in
            tasks.chain(document.goals.iter().map(|goal| (&goal.name, &goal.solution)))
        {
            for step in steps.iter().filter(|step| !tools.contains(&&step.name)) {
                self.add(
                    owner,
                    format!(
                        "the solution of `{owner}` calls an {}",
                        unknown("tool", &step.name, &tools)
                    ),
                );
            }
        }
    }
}
