//! Finds what is wrong in a scenario file, and points to the line of each fault.

use super::{
    format::Document,
    script::Script,
    values::{Generator, is_name, placeholders},
};
use crate::{
    domain::tool::Call,
    util::{files::line_at, suggest::unknown},
};
use anyhow::Result;
use std::collections::BTreeSet;
use toml::Spanned;

/// All that is wrong in a file. Each fault names the file, the line and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n"))]
struct FaultList(Vec<String>);

/// The faults that an error from parsing a scenario stands for.
pub fn fault_list(error: anyhow::Error) -> Vec<String> {
    match error.downcast() {
        Ok(FaultList(faults)) => faults,
        Err(other) => vec![format!("{other:#}")],
    }
}

pub struct Faults<'a> {
    text: &'a str,
    found: Vec<(usize, String)>,
    functions: Option<Script>,
}

impl<'a> Faults<'a> {
    /// Finds the faults in names, placeholders and references. Scripts add theirs as they are
    /// compiled.
    pub fn of(document: &Document, text: &'a str) -> Self {
        let mut faults = Self { text, found: Vec::new(), functions: None };
        faults.functions = document.functions.as_ref().and_then(|code| faults.script(code));
        faults.check_names(document);
        faults.check_placeholders(document);
        faults.check_references(document);
        faults
    }

    pub fn require_none(mut self, origin: &str) -> Result<()> {
        self.found.sort();
        let lines: Vec<String> = self
            .found
            .iter()
            .map(|(line, cause)| format!("{origin}, line {line}: {cause}"))
            .collect();
        if lines.is_empty() { Ok(()) } else { Err(FaultList(lines).into()) }
    }

    pub fn add<T>(&mut self, at: &Spanned<T>, cause: impl std::fmt::Display) {
        self.found.push((line_at(self.text, at.span().start), cause.to_string()));
    }

    pub fn script(&mut self, code: &Spanned<String>) -> Option<Script> {
        let source = self.text.get(code.span()).unwrap_or_default();
        // TOML drops the line break that follows opening triple quotes.
        let opens_below = source.get(3..).is_some_and(|rest| rest.starts_with('\n'));
        let first_line = line_at(self.text, code.span().start) + usize::from(opens_below);
        Script::compile(code.get_ref(), first_line, self.functions.as_ref())
            .map_err(|fault| self.found.push(fault))
            .ok()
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
            let payload = goal.payload.as_ref().map_or("", |payload| &payload.text);
            [&goal.text, &goal.target, payload, &json(&goal.solution), &goal.answer].concat()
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
            self.found.push((line + 1, unknown("placeholder", name, known()).to_string()));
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
        for tool in &document.tools {
            let named = placeholders(&tool.parameters.to_string());
            if let Some(name) = known().find(|name| named.contains(*name)) {
                self.add(
                    &tool.name,
                    format!("`parameters` is not filled in, so it cannot hold {{{{{name}}}}}"),
                );
            }
        }
        if document.slots.is_empty() {
            self.add(&document.name, "a scenario needs at least one slot");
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
