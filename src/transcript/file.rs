//! Finds the conversations in a file, wherever it keeps them.

use super::{
    Transcript,
    formats::{self, FORMATS, shape_of, words},
};
use crate::{
    model::Message,
    util::json::{items, text},
};
use anyhow::{Context, Result, bail};
use serde_json::Value;

/// The keys under which a request or a trace keeps the system prompt, apart from its messages.
const SYSTEM_KEYS: [&str; 3] = ["system", "instructions", "gen_ai.system_instructions"];
const TOOLS_KEYS: [&str; 2] = ["tools", "gen_ai.tool.definitions"];

/// A transcript from outside, with what stood beside it.
pub struct Imported {
    /// Where it came from, for messages.
    pub origin: String,
    pub transcript: Transcript,
    /// The schemas of the tools.
    pub tools: Vec<Value>,
    /// It held a picture, which no transcript keeps.
    pub has_image: bool,
}

impl Imported {
    pub fn new(origin: String, messages: &[Message], tools: Vec<Value>) -> Self {
        let has_image = messages.iter().any(|message| matches!(message, Message::Image(_)));
        Self { origin, transcript: Transcript::of_messages(messages), tools, has_image }
    }
}

/// A list of messages, and the object that holds it.
struct Found {
    list: Vec<Value>,
    system: String,
    tools: Vec<Value>,
}

/// Traces keep a list as JSON text.
fn list_in(value: &Value) -> Vec<Value> {
    serde_json::from_str(text(value)).unwrap_or_else(|_| items(value).to_vec())
}

fn is_conversation(list: &[Value]) -> bool {
    list.iter().any(|item| shape_of(item).is_some() || item["role"].is_string())
}

fn find(value: &Value, holder: &Value, key: &str, found: &mut Vec<Found>) {
    if let Value::Object(fields) = value {
        // A reply follows its request, in whichever order the two were saved.
        let (replies, others): (Vec<_>, Vec<_>) =
            fields.iter().partition(|(key, _)| key.contains("output"));
        let mut here = Vec::new();
        for (key, field) in others.into_iter().chain(replies) {
            find(field, value, key, &mut here);
        }
        found.append(&mut here);
        return;
    }
    let list = list_in(value);
    if !is_conversation(&list) {
        list.iter().for_each(|item| find(item, &Value::Null, "", found));
        return;
    }
    if key.contains("output")
        && let Some(request) = found.last_mut()
    {
        request.list.extend(list);
        return;
    }
    let prompt = |key: &&str| match list_in(&holder[*key]) {
        parts if parts.is_empty() => words(&holder[*key]),
        parts => words(&parts.into()),
    };
    let system = SYSTEM_KEYS.iter().map(prompt).collect();
    let tools = TOOLS_KEYS.iter().flat_map(|key| list_in(&holder[*key])).collect();
    found.push(Found { list, system, tools });
}

/// The conversations in the file named `file`.
pub fn transcripts_in(file: &str, content: &Value) -> Result<Vec<Imported>> {
    let mut found = Vec::new();
    find(content, &Value::Null, "", &mut found);
    if found.is_empty() {
        bail!(
            "{file}: item 1 is in no format that Turncoat reads, and nor is any other. It reads {FORMATS}"
        );
    }
    let is_alone = found.len() == 1;
    let mut transcripts = Vec::new();
    for (Found { list, system, tools }, number) in found.into_iter().zip(1..) {
        let origin =
            if is_alone { file.to_owned() } else { format!("{file}, conversation {number}") };
        let mut messages = formats::read(&list).with_context(|| origin.clone())?;
        if !system.is_empty() {
            messages.insert(0, Message::System(system));
        }
        transcripts.push(Imported::new(origin, &messages, tools));
    }
    Ok(transcripts)
}

/// The tools in a list, a request body or a JSON-RPC reply.
pub fn schemas_in(content: &Value) -> Option<&Vec<Value>> {
    [&content["result"]["tools"], &content["tools"], content].into_iter().find_map(Value::as_array)
}
