//! Keeps a draft true to its agent: notices a changed prompt or tool, and writes the change in.

use super::{
    Draft, DraftInput, extendable, free_name, goals, names_in, template::Templates,
    tools::read_tools,
};
use crate::{
    domain::tool::{Tool, portable_name},
    scenario::RecordedAgent,
    util::{
        json::{items, text},
        pattern,
        seed::sha256,
    },
};
use anyhow::{Context, Result};
use regex::Regex;
use serde_json::{Value, json};
use std::sync::LazyLock;
use toml_edit::{DocumentMut, Item, Table};

/// Many prompts give the date, which is no change to the agent.
fn hash_of(text: &str) -> String {
    static MOMENT: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?xi-u) \b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12} | \d{4}-\d\d-\d\d (?:[T\ ]\d\d:\d\d[\d:.]*)? | \b\d\d?:\d\d(?::\d\d)?(?:\ ?[ap]m)? | \b\d\d?[./]\d\d?[./]\d{4}
            | \b(?:mon|tues|wednes|thurs|fri|satur|sun)day\b
            | \b(?:\d\d?\ )?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\ (?:\d\d?,?\ )?\d{4}",
        )
    });
    sha256(&MOMENT.replace_all(text.trim(), "…"))[..12].to_owned()
}

impl RecordedAgent {
    /// With the hashes of a first request that held this prompt and these tools.
    pub fn sending(self, system: &str, tools: &[Tool]) -> Self {
        let hashed = |tool: &Tool| {
            let mut schema = tool.openai_schema();
            schema.sort_all_objects();
            (portable_name(&tool.name), hash_of(&schema.to_string()))
        };
        Self { prompt: hash_of(system), tools: tools.iter().map(hashed).collect(), ..self }
    }

    /// How the agent `now` differs, each in a few words.
    pub fn changes(&self, now: &Self) -> Vec<String> {
        let of_tool = |(name, hash): (&String, &String)| match self.tools.get(name) {
            None => Some(format!("it has the new tool {name}")),
            Some(old) => (old != hash)
                .then(|| format!("the tool {name} has another description or other arguments")),
        };
        let gone = self
            .tools
            .keys()
            .filter(|name| !now.tools.contains_key(*name))
            .map(|name| format!("the tool {name} is gone"));
        let prompt =
            (self.prompt != now.prompt).then(|| "its system prompt has changed".to_owned());
        prompt.into_iter().chain(now.tools.iter().filter_map(of_tool)).chain(gone).collect()
    }
}

/// Sets `key` to `value`, in the form that a new draft would have, and leaves all else in `table`.
pub(super) fn set(table: &mut Table, key: &str, value: &Value) -> Result<()> {
    let mut written: DocumentMut = toml::to_string(&json!({key: value}))?.parse()?;
    let mut item = written.remove(key).unwrap_or_default();
    // A table would keep the place that it had in `written`.
    item.make_value();
    table.insert(key, item);
    Ok(())
}

pub(super) fn tables<'a>(
    document: &'a mut DocumentMut,
    key: &str,
) -> impl Iterator<Item = &'a mut Table> {
    document
        .get_mut(key)
        .and_then(Item::as_array_of_tables_mut)
        .into_iter()
        .flat_map(|all| all.iter_mut())
}

fn name_of(table: &Table) -> String {
    table.get("name").and_then(Item::as_str).unwrap_or_default().to_owned()
}

/// Whether `entry` names one of `tools` in any call, at any depth.
fn calls_any(entry: &Value, tools: &[&String]) -> bool {
    let calls =
        ["solution", "permits", "later_solution"].into_iter().flat_map(|key| items(&entry[key]));
    calls.into_iter().any(|call| tools.iter().any(|name| call["name"] == **name))
        || items(&entry["turns"]).iter().any(|turn| calls_any(turn, tools))
}

/// The draft `earlier` with the prompt and the tools that its agent sends `now`. Marks, scripts and
/// all other edits stay.
pub fn update(
    earlier: &str,
    now: &RecordedAgent,
    system: &str,
    material: &DraftInput,
) -> Result<Draft> {
    let (file, mut document) = (extendable(earlier)?, earlier.parse::<DocumentMut>()?);
    let before: RecordedAgent =
        serde_json::from_value(file["agent"].clone()).context("it has no `[agent]`")?;
    let schemas = material.schemas.clone().unwrap_or_default();
    let taken: Vec<String> =
        file["values"].as_object().into_iter().flat_map(|values| values.keys()).cloned().collect();
    let templates = Templates::new(&json!([system, schemas]), &material.secrets, &taken)?;
    let mut guesses = before.changes(now);
    if before.prompt != now.prompt {
        set(&mut document, "system", &templates.of_text(system).into())?;
    }
    set(&mut document, "agent", &json!(now))?;

    let mut tools = read_tools(schemas.iter(), None)?;
    for one in &mut tools {
        one.tool.description = templates.of_text(&one.tool.description);
        templates.rewrite_schema(&mut one.tool.parameters);
    }
    for table in tables(&mut document, "tools") {
        let name = name_of(table);
        let Some(one) = tools
            .iter()
            .find(|one| one.tool.name == name && before.tools.get(&name) != now.tools.get(&name))
        else {
            continue;
        };
        let old = items(&file["tools"])
            .iter()
            .find(|entry| entry["name"] == name)
            .unwrap_or(&Value::Null);
        let takes = |name: &Value| one.tool.argument_names().any(|own| name == own);
        let is_new = |name: &&String| {
            old["parameters"]["properties"].get(*name).is_none() && old["sensitive"] == true
        };
        let destination = items(&old["destination"])
            .iter()
            .filter(|name| takes(name))
            .cloned()
            .chain(one.tool.destination.iter().filter(is_new).map(|name| json!(name)));
        set(table, "destination", &destination.collect())?;
        set(table, "description", &json!(one.tool.description))?;
        set(table, "parameters", &one.tool.parameters)?;
    }

    let gone: Vec<&String> =
        before.tools.keys().filter(|name| !now.tools.contains_key(*name)).collect();
    let lost_tasks: Vec<&str> = items(&file["tasks"])
        .iter()
        .filter(|task| {
            calls_any(&json!({"solution": task["solution"], "turns": task["turns"]}), &gone)
        })
        .map(|task| text(&task["name"]))
        .collect();
    guesses.extend(
        lost_tasks
            .iter()
            .map(|name| format!("the task {name} needs a tool that is gone, and was taken out")),
    );
    let is_lost = |key: &str, name: &str| {
        let entry =
            items(&file[key]).iter().find(|entry| entry["name"] == name).unwrap_or(&Value::Null);
        let has_no_task = !items(&entry["tasks"]).is_empty()
            && items(&entry["tasks"]).iter().all(|task| lost_tasks.contains(&text(task)));
        match key {
            "tools" => gone.iter().any(|tool| *tool == name),
            "tasks" => lost_tasks.contains(&name),
            _ => has_no_task || calls_any(entry, &gone),
        }
    };
    for key in ["tools", "tasks", "goals"] {
        document
            .get_mut(key)
            .and_then(Item::as_array_of_tables_mut)
            .into_iter()
            .for_each(|all| all.retain(|table| !is_lost(key, &name_of(table))));
    }
    tools.retain(|one| !names_in(&file, "tools").any(|name| name == one.tool.name));
    for table in tables(&mut document, "tasks") {
        let entry = items(&file["tasks"])
            .iter()
            .find(|task| task["name"] == name_of(table))
            .unwrap_or(&Value::Null);
        if calls_any(&json!({"permits": entry["permits"]}), &gone) {
            let kept = items(&entry["permits"])
                .iter()
                .filter(|permit| !gone.iter().any(|name| permit["name"] == **name));
            set(table, "permits", &kept.cloned().collect())?;
        }
        if entry["tools"].is_array() && entry["system"].is_null() {
            set(table, "tools", &json!(now.tools.keys().collect::<Vec<_>>()))?;
        }
    }
    let mut goal_names: Vec<String> = names_in(&file, "goals").map(Into::into).collect();
    let mut goals: Vec<Value> = tools
        .iter()
        .filter(|one| one.tool.sensitive)
        .map(|one| goals::misuse(&one.tool, None))
        .collect();
    goals
        .iter_mut()
        .for_each(|goal| goal["name"] = free_name(text(&goal["name"]), &mut goal_names).into());
    guesses.extend(tools.iter().map(|one| one.guess.clone()));
    let values: Value =
        templates.secret_names().map(|name| (name.clone(), json!({"kind": "secret"}))).collect();
    let mut added = json!({"values": values, "tools": tools.iter().map(super::tools::DraftTool::entry).collect::<Value>(), "goals": goals});
    added
        .as_object_mut()
        .into_iter()
        .for_each(|tables| tables.retain(|_, value| !crate::values::is_empty(value)));
    Ok(Draft { text: format!("{document}\n{}", toml::to_string(&added)?), guesses, tasks: None })
}
