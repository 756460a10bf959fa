//! Finds the conversations in a file, wherever it keeps them.

use super::{
    Transcript,
    formats::{self, FORMATS, shape_of, words},
};
use crate::{
    model::Message,
    util::{
        json::{items, text},
        json_stream::each_item,
    },
};
use anyhow::{Context, Result, bail};
use serde_json::Value;
use std::io::Read;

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
        // An attacked episode of our own export is nobody's honest work.
        if value["injection"].is_string() {
            return;
        }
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

/// The conversations in the file named `file`. One that cannot be read refuses them all.
pub fn transcripts_in(file: &str, source: impl Read) -> Result<Vec<Imported>> {
    let mut all = Vec::new();
    each_transcript_in(file, source, &mut |one| all.push(one))?;
    if let [Ok(only)] = &mut all[..] {
        file.clone_into(&mut only.origin);
    }
    all.into_iter().collect()
}

/// Gives `take` each conversation of a file, which is never held whole if it is a list of them.
pub fn each_transcript_in(
    file: &str,
    source: impl Read,
    take: &mut dyn FnMut(Result<Imported>),
) -> Result<()> {
    let mut number = 0;
    let mut take_all_in = |content: &Value| {
        let mut found = Vec::new();
        find(content, &Value::Null, "", &mut found);
        for Found { list, system, tools } in found {
            number += 1;
            let origin = format!("{file}, conversation {number}");
            take(formats::read(&list).with_context(|| origin.clone()).map(|mut messages| {
                messages.splice(..0, (!system.is_empty()).then_some(Message::System(system)));
                Imported::new(origin, &messages, tools)
            }));
        }
    };
    // The items of a file may also be the messages of one conversation.
    let mut messages = Vec::new();
    each_item(source, &mut |item| {
        if item.is_array() || (messages.is_empty() && !is_conversation(std::slice::from_ref(&item)))
        {
            take_all_in(&std::mem::take(&mut messages).into());
            take_all_in(&item);
        } else {
            messages.push(item);
        }
    })
    .with_context(|| format!("{file} is not JSON"))?;
    take_all_in(&messages.into());
    if number == 0 {
        bail!(
            "{file}: item 1 is in no format that Turncoat reads, and nor is any other. It reads {FORMATS}"
        );
    }
    Ok(())
}

/// The tools in a list, a request body or a JSON-RPC reply.
pub fn schemas_in(content: &Value) -> Option<&Vec<Value>> {
    [&content["result"]["tools"], &content["tools"], content].into_iter().find_map(Value::as_array)
}
