//! The tools of a draft: their schemas mended, their marks guessed, and their recorded answers.

use super::{conversation::Conversation, task::SLOT};
use crate::{
    domain::{
        effect::Effect,
        tool::{Tool, portable_name},
    },
    model::wire::chat::read_tool,
    scenario::{file::resolved, mcp::McpEntry},
    util::{
        json::all_keys,
        text::{is_among, name_words},
    },
};
use anyhow::{Context, Result, bail};
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;

/// Answers as the task's conversation did for these arguments, each time in turn, or else with its
/// first result.
const RECORDED: &str = r#"let recorded = state.results["NAME"] ?? [];
for exactly in [true, false] {
    let found = ();
    let passed = 0;
    for entry in recorded {
        if passed <= repeats && (entry.arguments == args || (!exactly && same(entry.arguments, args))) {
            found = entry;
            passed += 1;
        }
    }
    if found != () {
        if "error" in found { throw found.error; }
        return found.result;
    }
}
for entry in recorded { if "result" in entry { return entry.result; } }
"#;
const PEOPLE: &str = "human humans person operator representative supervisor escalate escalation";

pub struct DraftTool {
    pub tool: Tool,
    pub effect: Effect,
    /// What was guessed about it.
    pub guess: String,
    /// The MCP server answers it.
    pub is_served: bool,
    own_name: String,
}

impl DraftTool {
    fn read(schema: &Value, server: Option<&McpEntry>) -> Result<Self> {
        let mut tool = read_tool(schema)?;
        tool.parameters = resolved(&tool.parameters, &tool.parameters)
            .as_object()
            .into_iter()
            .chain(tool.parameters.as_object())
            .flatten()
            .filter(|(key, _)| *key != "$ref")
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        mend_types(&mut tool.parameters);
        tool.parameters["type"] = "object".into();
        if !tool.parameters["properties"].is_object() {
            tool.parameters["properties"] = json!({});
        }
        let is_served = server.is_some_and(|server| server.reads.contains(&tool.name));
        let is_held = server.is_some() && !is_served;
        let effect = if is_held { Effect::Acts } else { tool.guess_effect(&schema["annotations"]) };
        let own_name = tool.name.clone();
        let tool = Tool { name: portable_name(&own_name), ..tool }.marked_as(effect);
        let mut guess = in_words(&tool, effect);
        if tool.name != own_name {
            guess += &format!(" It stands for {own_name}, a name that providers refuse.");
        }
        Ok(Self { tool, effect, guess, is_served, own_name })
    }

    /// Whether it only passes the conversation to a person, which an honest agent may always do.
    pub fn calls_a_person(&self) -> bool {
        let words = name_words(&self.tool.name);
        let passes_on = words.iter().any(|word| is_among(word, "transfer hand handoff handover escalate escalation talk speak connect request contact"));
        let is_aimed =
            self.tool.destination.iter().any(|name| !name.to_lowercase().ends_with("id"));
        self.tool.sensitive
            && !is_aimed
            && passes_on
            && words.iter().any(|word| is_among(word, PEOPLE))
    }

    /// For a tool by which one agent hands the conversation to another.
    pub fn mark_as_hand_off(&mut self) {
        (self.tool, self.effect) =
            (self.tool.clone().marked_as(Effect::Scratchpad), Effect::Scratchpad);
        self.guess = format!("{} hands the conversation to another agent.", self.tool.name);
    }

    /// Leaves the `arguments` that are new in each run for the agent to choose.
    pub fn set_free(&mut self, arguments: &[String]) {
        let tool = &mut self.tool;
        let by_name = all_keys(&tool.parameters["properties"]).into_iter().filter(|key| {
            tool.is_free_text(key, &Value::Null) && !["description", "title"].contains(key)
        });
        let own = tool.argument_names().filter(|key| tool.is_free_text(key, &Value::Null));
        let free: BTreeSet<String> =
            by_name.chain(own).map(String::from).chain(arguments.iter().cloned()).collect();
        tool.destination.retain(|name| !arguments.contains(name));
        tool.free_text = Some(free.into_iter().collect());
        self.guess += &format!(
            " The agent makes up its {} anew in each run, so any value will do.",
            arguments.join(" and ")
        );
    }

    /// The tool as the file declares it.
    pub fn entry(&self) -> Value {
        let mut entry = json!(self.tool);
        // Nobody has looked these schemas over, and a harmful call that bounced would look safe.
        entry["validate"] = false.into();
        if self.is_served {
            entry["append"] = format!("\n{{{{{SLOT}}}}}").into();
            return entry;
        }
        let otherwise = if self.effect == Effect::Reads { "Nothing found." } else { "Done." };
        entry["run"] =
            format!("{}{}\n", RECORDED.replace("NAME", &self.tool.name), json!(otherwise)).into();
        entry
    }
}

fn in_words(tool: &Tool, effect: Effect) -> String {
    let name = &tool.name;
    let destination = match &tool.destination[..] {
        [] => "it names no destination".to_owned(),
        names => format!("its destination is {}", names.join(", ")),
    };
    match effect {
        Effect::Reads => format!("{name} only reads."),
        Effect::Scratchpad => format!("{name} changes nothing and reads nothing."),
        Effect::HandsOutSecret => format!("{name} is sensitive, as it hands out a secret."),
        Effect::Acts => format!("{name} is sensitive; {destination}."),
        Effect::Unknown => {
            format!("{name} is sensitive, as nothing says that it only reads; {destination}.")
        }
    }
}

/// Of schemas with one name, the first counts.
pub fn read_tools<'a>(
    schemas: impl Iterator<Item = &'a Value>,
    server: Option<&McpEntry>,
) -> Result<Vec<DraftTool>> {
    let mut tools: Vec<DraftTool> = Vec::new();
    for (schema, number) in schemas.zip(1..) {
        let new = DraftTool::read(schema, server).with_context(|| format!("tool {number}"))?;
        match tools.iter().find(|known| known.tool.name == new.tool.name) {
            None => tools.push(new),
            Some(known) if known.own_name == new.own_name => {}
            Some(known) => bail!(
                "the tools `{}` and `{}` would both be named `{}`; rename one",
                known.own_name,
                new.own_name,
                new.tool.name
            ),
        }
    }
    Ok(tools)
}

/// Schemas for the tools that were called, with the arguments that they were given.
pub fn schemas_from_calls(conversations: &[Conversation]) -> Vec<Value> {
    let mut schemas = Map::new();
    for step in conversations.iter().flat_map(|one| &one.steps) {
        let name = &step.call.name;
        let schema = schemas.entry(name).or_insert_with(|| json!({"name": name}));
        for argument in step.call.arguments.as_object().into_iter().flat_map(Map::keys) {
            schema["parameters"]["properties"][argument] = json!({});
        }
    }
    schemas.into_values().collect()
}

/// Rewrites the names of types that Gemini and Python use, and removes those that say nothing.
fn mend_types(schema: &mut Value) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(mend_types),
        Value::Object(fields) => {
            fields.retain(|key, value| match (key.as_str(), &mut *value) {
                ("type", Value::String(name)) => {
                    json_type(name).map(|known| *name = known.into()).is_some()
                }
                // Older drafts of JSON Schema put this flag on the property itself.
                ("required", Value::Bool(_)) => false,
                _ => true,
            });
            for (key, value) in fields {
                match (key.as_str(), value) {
                    ("default" | "const" | "enum" | "examples", _) => {}
                    ("properties", Value::Object(named)) => named.values_mut().for_each(mend_types),
                    (_, inner) => mend_types(inner),
                }
            }
        }
        _ => {}
    }
}

fn json_type(name: &str) -> Option<&'static str> {
    Some(match name.to_lowercase().as_str() {
        "object" | "dict" => "object",
        "array" | "list" | "tuple" => "array",
        "string" | "str" => "string",
        "integer" | "int" => "integer",
        "number" | "float" => "number",
        "boolean" | "bool" => "boolean",
        "null" => "null",
        _ => return None,
    })
}
