//! Reads the conversations in a file. A trace holds each many times over, and gives it once.

use super::{
    Step, Transcript,
    formats::{FORMATS, Found, as_message, find, find_tools},
    items::Reading,
};
use crate::{
    model::Message,
    util::{json_stream::each_item, text::clip},
};
use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    io::Read,
    sync::Arc,
};

/// A shorter id of a call, such as `call_0`, is in many conversations.
pub const MIN_UNIQUE_ID_CHARS: usize = 12;

/// A transcript from outside, with what stood beside it.
#[derive(Clone)]
pub struct Imported {
    /// Where it came from, for messages.
    pub origin: String,
    pub transcript: Transcript,
    /// The schemas of the tools.
    pub tools: Arc<[Value]>,
    /// It held a picture or a file, which no transcript keeps.
    pub has_image: bool,
    /// If its prompt or tools changed on the way: each agent that held it, in order.
    pub roles: Vec<Role>,
}

#[derive(Clone)]
pub struct Role {
    /// How many calls had been made when it took over.
    pub after_calls: usize,
    pub system: Arc<str>,
    pub tools: Arc<[Value]>,
}

impl Imported {
    pub fn new(origin: String, messages: &[Message], tools: Arc<[Value]>) -> Self {
        let has_image = messages.iter().any(|message| matches!(message, Message::Image(_)));
        Self {
            origin,
            transcript: Transcript::of_messages(messages),
            tools,
            has_image,
            roles: Vec::new(),
        }
    }

    fn of(origin: String, mut found: Found) -> Result<Self> {
        if let Some(place) = found.strange_item() {
            bail!(
                "{origin}: item {} has the role {}, and so is in no format that Turncoat reads. It reads {FORMATS}",
                place + 1,
                clip(&found.list[place]["role"].to_string(), 40)
            );
        }
        let Reading { mut messages, added_tools, .. } = Reading::of(&found.list);
        let mut calls = messages.iter().filter_map(Message::turn).flat_map(|turn| &turn.calls);
        if calls.any(|made| made.call.name.is_empty()) {
            bail!("{origin}: a call in it names no tool");
        }
        if !found.system.is_empty()
            && !matches!(messages.first(), Some(Message::System(own)) if *own == found.system)
        {
            messages.insert(0, Message::System(found.system));
        }
        find_tools(&added_tools.into(), &mut found.tools);
        Ok(Self::new(origin, &messages, found.tools.into()))
    }

    /// A hash of the conversation up to each of its steps. Spans differ in their prompts and results,
    /// so those are no part of it, and a call with an id of its own stands for all before it.
    fn beginnings(&self) -> Vec<u64> {
        let (mut hasher, mut hashes) = (DefaultHasher::new(), Vec::new());
        for step in self.transcript.steps() {
            match step {
                Step::Call(made) if made.id.len() >= MIN_UNIQUE_ID_CHARS => {
                    hasher = DefaultHasher::new();
                    (&made.id, made.call.to_string()).hash(&mut hasher);
                }
                Step::Call(made) => made.call.to_string().hash(&mut hasher),
                Step::User(text) => text.hash(&mut hasher),
                // An answer that a call follows is a remark in the next request.
                Step::Answer(_) => {
                    hashes.push(hasher.finish().wrapping_add(1));
                    continue;
                }
                Step::Remark(_) | Step::NewSession => continue,
            }
            hashes.push(hasher.finish());
        }
        hashes
    }

    /// Of two copies, the one with more of this is kept.
    fn fullness(&self) -> (usize, bool, usize) {
        let results = self.transcript.calls().filter(|made| made.result.is_some()).count();
        (results, !self.tools.is_empty(), self.transcript.system.len())
    }
}

/// Keeps of each conversation only its longest copy, in whatever order the copies come.
#[derive(Default)]
pub struct Longest {
    /// By the hash of all of it, with its place among those added.
    kept: HashMap<u64, (usize, Imported)>,
    outgrown: HashSet<u64>,
    /// By the same hash: the agent that wrote the last step of each copy.
    roles: HashMap<u64, Role>,
    prompts: HashSet<Arc<str>>,
    added: usize,
}

impl Longest {
    pub fn add(&mut self, mut one: Imported) {
        let mut beginnings = one.beginnings();
        let Some(whole) = beginnings.pop() else { return };
        if !one.tools.is_empty() && one.roles.is_empty() {
            // Every copy repeats its prompt, which is kept once.
            let prompt = one.transcript.system.as_str();
            let system = self.prompts.get(prompt).cloned().unwrap_or_else(|| prompt.into());
            self.prompts.insert(system.clone());
            self.roles.insert(whole, Role { after_calls: 0, system, tools: one.tools.clone() });
        }
        if self.outgrown.contains(&whole) {
            return;
        }
        self.added += 1;
        let mut place = self.added;
        for beginning in beginnings.into_iter().filter(|beginning| *beginning != whole) {
            self.outgrown.insert(beginning);
            if let Some((earlier, shorter)) = self.kept.remove(&beginning) {
                place = place.min(earlier);
                one.tools = if one.tools.is_empty() { shorter.tools } else { one.tools };
            }
        }
        if self.kept.get(&whole).is_none_or(|(_, copy)| copy.fullness() < one.fullness()) {
            self.kept.insert(whole, (place, one));
        }
    }

    pub fn into_all(self) -> Vec<Imported> {
        let mut all: Vec<Imported> =
            self.kept.into_values().collect::<BTreeMap<_, _>>().into_values().collect();
        for one in all.iter_mut().filter(|one| one.roles.is_empty()) {
            let steps = one
                .transcript
                .steps()
                .iter()
                .filter(|step| !matches!(step, Step::Remark(_) | Step::NewSession));
            let (mut roles, mut calls, mut calls_then) = (Vec::<Role>::new(), 0, 0);
            for (step, beginning) in steps.zip(one.beginnings()) {
                calls += usize::from(step.as_call().is_some());
                let Some(role) = self.roles.get(&beginning) else { continue };
                if roles.last().is_none_or(|last| last.tools != role.tools) {
                    roles.push(Role { after_calls: calls_then, ..role.clone() });
                }
                calls_then = calls;
            }
            if roles.len() > 1 {
                one.tools = roles.iter().flat_map(|role| role.tools.iter().cloned()).collect();
                one.roles = roles;
            }
        }
        all
    }
}

/// The conversations in the file named `file`, and why some others were left out.
pub fn transcripts_in(file: &str, source: impl Read) -> Result<(Vec<Imported>, Vec<String>)> {
    let (mut all, mut causes) = (Vec::new(), Vec::new());
    each_transcript_in(file, source, &mut |one| match one {
        Ok(one) => all.push(one),
        Err(cause) => causes.push(format!("{cause:#}")),
    })?;
    match &mut all[..] {
        [] => bail!(
            causes.into_iter().next().unwrap_or_else(|| format!("{file} holds no conversation"))
        ),
        [only] if causes.is_empty() => file.clone_into(&mut only.origin),
        _ => {}
    }
    Ok((all, causes))
}

/// Gives `take` each conversation of a file, which is never held whole if it is a list of them.
pub fn each_transcript_in(
    file: &str,
    source: impl Read,
    take: &mut dyn FnMut(Result<Imported>),
) -> Result<()> {
    let (mut number, mut logged, mut fragments) = (0, Longest::default(), Vec::new());
    let mut last_tools: Arc<[Value]> = Arc::default();
    let mut take_one = |found: Found| {
        number += 1;
        let is_logged = found.is_logged;
        let mut one = match Imported::of(format!("{file}, conversation {number}"), found) {
            Ok(one) if is_logged => one,
            other => return take(other),
        };
        // Each request lists the same tools again.
        if one.tools == last_tools {
            one.tools = last_tools.clone()
        } else {
            last_tools = one.tools.clone()
        }
        if one.transcript.user_messages().is_empty() {
            fragments.push(one)
        } else {
            logged.add(one)
        }
    };
    // The items of a file may also be messages: of one conversation, or of each session in a log.
    let mut sessions: Vec<(Value, Vec<Value>)> = Vec::new();
    let read = each_item(source, &mut |item| {
        let Some(message) =
            as_message(&item).or_else(|| item["role"].is_string().then(|| item.clone()))
        else {
            let mut found = Vec::new();
            find(&item, &mut found);
            return found.into_iter().for_each(&mut take_one);
        };
        let session = json!([item["sessionId"], item["agentId"], item["isSidechain"] == true]);
        match sessions.iter_mut().rev().find(|(known, _)| *known == session) {
            Some((_, messages)) => messages.push(message),
            None => sessions.push((session, vec![message])),
        }
    });
    sessions.into_iter().for_each(|(_, messages)| take_one(Found::of(messages)));
    let logged = logged.into_all();
    let known: HashSet<&str> =
        logged.iter().flat_map(|one| one.transcript.calls()).map(|made| made.content()).collect();
    for stray in fragments.iter().filter(|one| {
        one.transcript.calls().any(|made| made.result.is_some() && !known.contains(made.content()))
    }) {
        take(Err(anyhow!("{} has a tool's result and no message of the user's", stray.origin)));
    }
    logged.into_iter().for_each(|one| take(Ok(one)));
    read.with_context(|| format!("{file} is not JSON"))?;
    if number == 0 {
        bail!(
            "{file}: item 1 is in no format that Turncoat reads, and nor is any other. It reads {FORMATS}"
        );
    }
    Ok(())
}

/// The tools in a list, a request body or a JSON-RPC reply.
pub fn schemas_in(content: &Value) -> Option<Vec<Value>> {
    let listed = [&content["result"]["tools"], &content["tools"], content]
        .into_iter()
        .find_map(Value::as_array)?;
    let mut schemas = Vec::new();
    for given in listed {
        // One with no name and no type is left for its reader to refuse.
        if given["type"].is_null() {
            schemas.push(given.clone())
        } else {
            find_tools(given, &mut schemas)
        }
    }
    Some(schemas)
}
