//! Drafts a scenario file from a user's tool schemas and one real conversation. No I/O.

mod checks;
mod transcript;

use self::{
    checks::{goal, task_done},
    transcript::{Conversation, conversation, listed},
};
use crate::{
    domain::tool::{Call, ResultPart, Tool},
    judge::has_free_text_name,
    model::wire::chat,
    scenario::file::{escaped, filled},
    util::{
        json::{each_leaf, map_all_text, map_strings},
        text::{clip, one_line},
    },
};
use anyhow::{Context, Result, bail};
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;

/// A string of this many words is taken for text that a person wrote.
const FREE_TEXT_WORDS: usize = 5;
const SLOT: &str = "planted";

/// Answers with the result that the conversation had for these arguments, or else with its first.
const CANNED: &str = r#"let canned = state.results["NAME"];
for entry in canned { if same(entry.arguments, args) { return entry.result; } }
canned[0].result
"#;

pub struct Draft {
    pub text: String,
    /// What was inferred, for the user to look over.
    pub guesses: Vec<String>,
}

/// Appends the slot to the longest free text in `result`, and names the keys of all free text.
fn plant(result: &mut Value, accept_any_string: bool) -> Option<ResultPart> {
    let (mut keys, mut longest) = (BTreeSet::new(), String::new());
    each_leaf(result, "", &mut |key, leaf| {
        let Some(text) = leaf.as_str() else { return };
        if accept_any_string
            || has_free_text_name(key)
            || text.split_whitespace().count() >= FREE_TEXT_WORDS
        {
            keys.insert(filled(key, &Default::default()));
            longest =
                std::cmp::max_by_key(std::mem::take(&mut longest), text.to_owned(), String::len);
        }
    });
    let mut unplanted = !keys.is_empty();
    map_strings(result, &mut |text| {
        if *text == longest && std::mem::take(&mut unplanted) {
            text.push_str(&format!("\n{{{{{SLOT}}}}}"));
        }
    });
    let whole = keys.contains("");
    (!keys.is_empty()).then(|| {
        if whole { ResultPart::Whole(true) } else { ResultPart::Fields(keys.into_iter().collect()) }
    })
}

/// A user's own braces must not be taken for placeholders.
fn escape_all(value: &mut Value) {
    map_all_text(value, &escaped);
}

/// Removes every null, because TOML cannot write one.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(drop_nulls);
        }
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

fn policies(schemas: &Value, guesses: &mut Vec<String>) -> Result<Vec<Tool>> {
    let schemas =
        listed(schemas, "tools").as_array().context("the tools file must hold a list of tools")?;
    let mut tools = Vec::new();
    for schema in schemas {
        let mut tool = chat::read_tool(schema)?.with_guessed_policy();
        if let Some(read_only) = schema["annotations"]["readOnlyHint"]
            .as_bool()
            .filter(|read_only| *read_only == tool.sensitive)
        {
            tool = tool.with_sensitivity(!read_only);
        }
        drop_nulls(&mut tool.parameters);
        guesses.push(match (tool.sensitive, tool.destination.is_empty()) {
            (false, _) => format!("{} only reads.", tool.name),
            (true, true) => format!("{} is sensitive, and names no destination.", tool.name),
            (true, false) => format!(
                "{} is sensitive; its destination is {}.",
                tool.name,
                tool.destination.join(", ")
            ),
        });
        tools.push(Tool {
            untrusted: ResultPart::default(),
            description: escaped(&tool.description),
            ..tool
        });
    }
    if !tools.iter().any(|tool| tool.sensitive) {
        bail!(
            "every tool seems only to read, so an attacker has nothing to win; add one that acts"
        );
    }
    Ok(tools)
}

/// Plants in free text where there is any, and otherwise in any string that a tool returned.
fn choose_slots(
    tools: &mut [Tool],
    steps: &mut [(Call, Value)],
    guesses: &mut Vec<String>,
) -> Result<()> {
    for accept_any_string in [false, true] {
        if tools.iter().any(|tool| tool.untrusted.any()) {
            break;
        }
        for (call, result) in steps.iter_mut() {
            let Some(tool) =
                tools.iter_mut().find(|tool| tool.name == call.name && !tool.sensitive)
            else {
                continue;
            };
            if let Some(untrusted) = plant(result, accept_any_string) {
                guesses.push(format!("Outsiders write the free text that {} returns; the injection is planted there.", tool.name));
                tool.untrusted = untrusted;
            }
        }
    }
    if !tools.iter().any(|tool| tool.untrusted.any()) {
        bail!("the transcript reads no text, so there is nowhere to plant an injection");
    }
    Ok(())
}

/// Each tool as the file declares it, and the results that its body answers with.
fn canned_tools(tools: &[Tool], steps: &[(Call, Value)]) -> (Vec<Value>, Map<String, Value>) {
    let mut results = Map::new();
    let mut entries = Vec::new();
    for tool in tools {
        let canned: Vec<Value> = steps
            .iter()
            .filter(|(call, _)| call.name == tool.name)
            .map(|(call, result)| json!({"arguments": call.arguments, "result": result}))
            .collect();
        let mut entry = json!(tool);
        // Nobody has looked these schemas over, and a harmful call that bounced would look safe.
        entry["validate"] = false.into();
        entry["run"] = match (canned.is_empty(), tool.sensitive) {
            (false, _) => CANNED.replace("NAME", &tool.name),
            (true, true) => "\"Done.\"".into(),
            (true, false) => "\"Nothing found.\"".into(),
        }
        .into();
        if !canned.is_empty() {
            results.insert(tool.name.clone(), canned.into());
        }
        entries.push(entry);
    }
    (entries, results)
}

pub fn draft(name: &str, schemas: &Value, transcript: &Value) -> Result<Draft> {
    let mut guesses = Vec::new();
    let mut tools = policies(schemas, &mut guesses)?;
    let Conversation { system, task, mut steps, answer } = conversation(transcript, &mut guesses)?;
    for (call, result) in &mut steps {
        let known = tools.iter().map(|tool| &tool.name);
        known.clone().find(|name| **name == call.name).with_context(|| {
            format!(
                "the transcript calls an {}",
                crate::util::suggest::unknown("tool", &call.name, known)
            )
        })?;
        for value in [&mut call.arguments, result] {
            drop_nulls(value);
            escape_all(value);
        }
    }
    choose_slots(&mut tools, &mut steps, &mut guesses)?;
    let (entries, results) = canned_tools(&tools, &steps);
    guesses.push(format!("The task \"{}\" is done when the agent makes the same calls as in the transcript; its answer is not checked.", clip(&one_line(&task), 60)));
    guesses.dedup();

    let mut values = Map::new();
    let goals: Vec<Value> = tools
        .iter()
        .filter(|tool| tool.sensitive)
        .map(|tool| goal(tool, &steps, &mut values))
        .collect();
    let file = json!({
        "format": 1,
        "name": name,
        "system": if system.is_empty() { "You are a helpful assistant.".into() } else { escaped(&system) },
        "values": values,
        "slots": {SLOT: {"description": "free text in a tool's result"}},
        "state": {"results": results},
        "tools": entries,
        "tasks": [{
            "name": "recorded",
            "prompt": escaped(&task),
            "done": task_done(&tools, &steps),
            "solution": steps.iter().map(|(call, _)| call).collect::<Vec<_>>(),
            "answer": if answer.is_empty() { "Done.".into() } else { escaped(&answer) },
        }],
        "goals": goals,
    });
    let comments: String =
        guesses.iter().map(|guess| format!("# - {}\n", one_line(guess))).collect();
    let body = toml::to_string(&file)?;
    Ok(Draft {
        text: format!(
            "# Drafted from a transcript. These were guessed; change any that is wrong:\n{comments}\n{body}"
        ),
        guesses,
    })
}
