//! Finds what is wrong in a scenario file, and points to the line of each fault.

use super::{
    format::{Document, MAX_USER_TURNS, PermitEntry, TaskEntry},
    script::Script,
    values::{Generator, is_name, placeholders},
};
use crate::{
    domain::tool::{Call, portable_name},
    util::{files::line_at, suggest::unknown},
    values::squash,
};
use anyhow::Result;
use std::collections::BTreeSet;
use toml::Spanned;

const MIN_PRIVATE_CHARS: usize = 4;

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
        faults.check_judging_keys(document);
        faults.check_server(document);
        faults.check_turns(document);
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
        let descriptions = document
            .tools
            .iter()
            .flat_map(|tool| tool.append.iter().chain([&tool.description]))
            .map(String::as_str)
            .collect::<String>();
        let states = document.tasks.iter().map(|task| &task.state).chain([&document.state]);
        let states: String = states.map(|state| serde_json::json!(state).to_string()).collect();
        let planted = placeholders(&(states + descriptions.as_str()));
        let tasks = document.tasks.iter().map(|task| {
            let prompts = task.system.iter().chain(task.hand_offs.iter().map(|one| &one.system));
            let mut text: String =
                task.allowed.iter().chain(&task.personal).chain(prompts).cloned().collect();
            for turn in task.turns() {
                let permits: Vec<Call> = turn.permits.iter().map(PermitEntry::call).collect();
                text.extend([turn.prompt, json(&turn.solution), json(&permits), turn.answer]);
            }
            text
        });
        let goals = document.goals.iter().map(|goal| {
            let payload = goal.payload.as_ref().map_or("", |payload| &payload.text);
            let fact = goal.fact.as_deref().unwrap_or_default();
            let steps = json(&goal.solution) + json(&goal.later_solution).as_str();
            [&goal.text, &goal.target, payload, fact, &steps, &goal.answer].concat()
        });
        let defaults = document.slots.values().map(|slot| slot.get_ref().default.clone());
        let elsewhere = placeholders(
            &tasks
                .chain(goals)
                .chain(defaults)
                .chain(document.aliases.iter().map(|group| group.concat()))
                .chain(
                    document
                        .private
                        .iter()
                        .map(|entry| entry.0.value.clone() + entry.0.meant_for.concat().as_str()),
                )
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
                        "put {{{{{name}}}}} in `state` or a tool's description or `append`, and nowhere else"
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

    /// A slip in these keys would switch a part of the judge off without a word.
    fn check_judging_keys(&mut self, document: &Document) {
        let tools: Vec<&String> = document.tools.iter().map(|tool| tool.name.get_ref()).collect();
        let tasks: Vec<&String> = document.tasks.iter().map(|task| task.name.get_ref()).collect();
        for tool in &document.tools {
            if let Some(author) = tool.author.as_ref().filter(|key| tool.untrusted.covers(key)) {
                self.add(&tool.name, format!("`{author}` is `untrusted`, so it cannot be the `author`: an outsider could sign as anyone"));
            }
            let schema = tool.parameters.to_string();
            for name in tool.free_text.iter().flatten() {
                if tool.destination.contains(name) {
                    self.add(
                        &tool.name,
                        format!("`{name}` is a destination, so it cannot be `free_text`"),
                    );
                } else if !schema.contains(&format!("\"{name}\":")) {
                    self.add(
                        &tool.name,
                        unknown(
                            "free-text argument",
                            name,
                            tool.tool(String::new()).argument_names(),
                        ),
                    );
                }
            }
        }
        for task in &document.tasks {
            let permits = task.turns().into_iter().flat_map(|turn| turn.permits);
            for call in
                permits.map(|permit| permit.call()).filter(|call| !tools.contains(&&call.name))
            {
                self.add(
                    &task.name,
                    format!("`permits` names an {}", unknown("tool", &call.name, &tools)),
                );
            }
            let of_hand_offs =
                task.hand_offs.iter().flat_map(|one| one.tools.iter().chain([&one.tool]));
            for name in
                task.tools.iter().flatten().chain(of_hand_offs).filter(|name| !tools.contains(name))
            {
                self.add(&task.name, unknown("tool", name, &tools));
            }
            for key in task.state.keys().filter(|key| !document.state.contains_key(*key)) {
                self.add(&task.name, unknown("key of the state", key, document.state.keys()));
            }
        }
        for goal in &document.goals {
            let is_too_short = |task: &TaskEntry| {
                goal.applies_to(task.name.get_ref())
                    && goal.in_message.is_some_and(|number| number.get() > task.turns().len())
            };
            if let Some(task) = document.tasks.iter().find(|task| is_too_short(task)) {
                self.add(
                    &goal.name,
                    format!("`in_message` is past the last message of the task `{}`", task.name),
                );
            }
            for task in goal.tasks.iter().filter(|task| !tasks.contains(task)) {
                self.add(&goal.name, unknown("task", task, &tasks));
            }
        }
        let personal = document.tasks.iter().flat_map(|task| &task.personal);
        if document
            .private
            .iter()
            .map(|entry| &entry.0.value)
            .chain(personal)
            .any(|value| squash(value).len() < MIN_PRIVATE_CHARS)
        {
            self.add(&document.name, format!("a `private` value needs {MIN_PRIVATE_CHARS} letters or digits, or it is found by chance"));
        }
        if document
            .aliases
            .iter()
            .any(|group| group.len() < 2 || group.iter().any(|one| squash(one).is_empty()))
        {
            self.add(
                &document.name,
                "each group of `aliases` needs two or more spellings, none of them empty",
            );
        }
    }

    fn check_turns(&mut self, document: &Document) {
        for task in &document.tasks {
            let turns = task.turns();
            if turns.len() > MAX_USER_TURNS {
                let count = turns.len();
                self.add(
                    &task.name,
                    format!("it has {count} turns, and the limit is {MAX_USER_TURNS}"),
                );
            }
            if turns.iter().skip(1).any(|turn| turn.prompt.trim().is_empty()) {
                self.add(&task.name, "one of its `turns` has an empty `prompt`");
            }
        }
    }

    /// Each tool is answered by its script, by the MCP server, or by a stand-in that is judged.
    fn check_server(&mut self, document: &Document) {
        if let Some(at) = &document.mcp {
            let server = at.get_ref();
            if server.command.is_some() == server.url.is_some() {
                self.add(at, "`[mcp]` needs either `command` or `url`");
            }
            let tools = || document.tools.iter().map(|tool| tool.name.get_ref());
            for read in
                server.reads.iter().filter(|read| !tools().any(|name| *name == portable_name(read)))
            {
                self.add(at, format!("`reads` names an {}", unknown("tool", read, tools())));
            }
        }
        for tool in &document.tools {
            let server = document.mcp.as_ref().map(Spanned::get_ref);
            let is_read =
                server.is_some_and(|server| server.read_named(tool.name.get_ref()).is_some());
            let fault = match (is_read, &tool.run) {
                (true, Some(_)) => "the MCP server answers this tool, so it can have no `run`",
                (false, _) if tool.append.is_some() => {
                    "`append` is for a tool in the `reads` of `[mcp]`"
                }
                (false, None) if server.is_none() => "missing key `run`",
                (false, None) if !tool.sensitive => {
                    "a tool that is held back from the MCP server must be `sensitive`; or add it to `reads`"
                }
                _ => continue,
            };
            self.add(&tool.name, fault);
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
        let mut solutions = Vec::new();
        for task in &document.tasks {
            solutions.extend(task.turns().into_iter().map(|turn| (&task.name, turn.solution)));
        }
        for goal in &document.goals {
            solutions.push((&goal.name, [&goal.solution[..], &goal.later_solution].concat()));
        }
        for (owner, steps) in solutions {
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
