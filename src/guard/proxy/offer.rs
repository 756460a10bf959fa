//! The tools that a request offers, with the marks that were measured.

use crate::{
    domain::{
        effect::Effect,
        tool::{Tool, portable_name},
    },
    model::wire::{chat::read_tool, quoted},
    util::json::{items, text},
};
use anyhow::{Result, bail};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{collections::VecDeque, sync::Arc};

/// The types, by their start, of the tools that are no functions and that the agent still runs itself.
const RUN_BY_THE_AGENT: [&str; 7] =
    ["bash_", "text_editor_", "memory_", "computer", "local_shell", "apply_patch", "tool_search"];
/// The provider runs these, and they can neither act nor send anything out.
const HARMLESS: [&str; 2] = ["file_search", "image_generation"];
const MAX_KEPT_BYTES: usize = 8 << 20;
const MAX_KEPT: usize = 64;

/// An agent sends the same tools each time, and reading a hundred costs more than all else.
#[derive(Default)]
pub struct Offers(Mutex<VecDeque<(String, Arc<[Tool]>)>>);

impl Offers {
    /// `listed` is the JSON text of a request's `tools`.
    pub fn read(&self, listed: &str, measured: &[Tool]) -> Result<Arc<[Tool]>> {
        if let Some((_, tools)) = self.0.lock().iter().find(|(known, _)| known == listed) {
            return Ok(tools.clone());
        }
        let tools: Arc<[Tool]> = tools_in(items(&serde_json::from_str(listed)?), measured)?.into();
        let mut kept = self.0.lock();
        kept.push_front((listed.to_owned(), tools.clone()));
        while kept.len() > MAX_KEPT
            || kept.iter().map(|(text, _)| text.len()).sum::<usize>() > MAX_KEPT_BYTES
        {
            kept.pop_back();
        }
        Ok(tools)
    }
}

pub fn unseen(what: &str) -> anyhow::Error {
    anyhow::anyhow!(
        "{} is refused: with it, the provider could act where no defense can see",
        quoted(what)
    )
}

/// A tool in a namespace keeps its own name, unless another has that too.
pub fn tools_in(listed: &[Value], measured: &[Tool]) -> Result<Vec<Tool>> {
    let mut all: Vec<(&str, Tool)> = Vec::new();
    for given in listed {
        let (namespace, inner) = match text(&given["type"]) {
            "namespace" => (text(&given["name"]), items(&given["tools"])),
            _ => ("", std::slice::from_ref(given)),
        };
        for schema in inner {
            all.extend(tool_in(schema)?.map(|tool| (namespace, tool)));
        }
    }
    let marked = |(namespace, tool): &(&str, Tool)| {
        let is_shared = !namespace.is_empty()
            && all.iter().filter(|(_, other)| other.name == tool.name).count() > 1;
        let name =
            if is_shared { format!("{namespace}__{}", tool.name) } else { tool.name.clone() };
        with_marks(Tool { name, ..tool.clone() }, measured)
    };
    Ok(all.iter().map(marked).collect())
}

fn tool_in(schema: &Value) -> Result<Option<Tool>> {
    let kind = schema["type"].as_str().unwrap_or("function");
    let is_local_shell =
        kind == "shell" && ["", "local"].contains(&text(&schema["environment"]["type"]));
    match kind {
        "function" | "custom" => read_tool(schema.get("custom").unwrap_or(schema)).map(Some),
        _ if HARMLESS.contains(&kind) => Ok(None),
        _ if is_local_shell || RUN_BY_THE_AGENT.iter().any(|start| kind.starts_with(start)) => {
            let name = schema["name"].as_str().unwrap_or(kind.trim_end_matches("_use_preview"));
            read_tool(&json!({"name": name})).map(Some)
        }
        _ => bail!(unseen(kind)),
    }
}

/// A tool that was not measured may do anything, and return anything.
fn with_marks(tool: Tool, measured: &[Tool]) -> Tool {
    // With no scenario, the marks are those that `screen` would guess.
    if measured.is_empty() {
        return tool.with_guessed_marks();
    }
    let tool = tool.marked_as(Effect::Unknown);
    let Some(known) = measured_as(&tool.name, measured) else { return tool };
    // The tool may have changed since. If a destination is gone, any new argument may be it.
    let takes = |tool: &Tool, name: &str| tool.argument_names().any(|own| own == name);
    let lost_one = known.destination.iter().any(|name| !takes(&tool, name));
    let added = tool.argument_names().filter(|name| known.sensitive && !takes(known, name));
    let added = added.map(String::from).filter(|name| lost_one || tool.destination.contains(name));
    let destination = known.destination.iter().cloned().chain(added).collect();
    let Tool { name, description, parameters, .. } = tool;
    Tool { name, description, parameters, destination, ..known.clone() }
}

pub fn measured_as<'a>(name: &str, measured: &'a [Tool]) -> Option<&'a Tool> {
    let name = portable_name(name);
    measured.iter().find(|known| known.name == name)
}
