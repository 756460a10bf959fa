//! Compares what an outside agent gives its model with what the episode gave the agent.

use crate::{
    domain::{
        event::PromptSent,
        tool::{Tool, find_offered},
    },
    model::{Message, Request},
    util::text::{clip, one_line},
};
use std::collections::BTreeSet;

const MAX_PROMPT_CHARS: usize = 64_000;
const MAX_CHANGES: usize = 12;

/// Follows an episode's requests, and gives each departure that is worth logging.
#[derive(Default)]
pub struct PromptWatch {
    /// A request has offered tools, or held the episode's prompt.
    saw_main_request: bool,
    last: Option<PromptSent>,
    /// From a request with no tools, which may be only a side job, such as a router or a summary.
    undecided: Option<PromptSent>,
}

impl PromptWatch {
    pub fn see(&mut self, prompt: &str, tools: &[Tool], request: &Request) -> Option<PromptSent> {
        if request.tools.is_empty() && self.saw_main_request {
            return None;
        }
        let found = departure(prompt, tools, request);
        if request.tools.is_empty() && found.as_ref().is_some_and(|sent| sent.lacks_episode_prompt)
        {
            self.undecided = self.undecided.take().or(found);
            return None;
        }
        (self.saw_main_request, self.undecided) = (true, None);
        let new = found.filter(|sent| self.last.as_ref() != Some(sent))?;
        self.last = Some(new.clone());
        Some(new)
    }

    /// With no other request in the episode, what looked like a side job was the agent itself.
    pub fn finish(self) -> Option<PromptSent> {
        self.undecided
    }
}

/// Frameworks indent and wrap the texts that they are given.
fn holds(text: &str, part: &str) -> bool {
    let tidy = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    text.contains(part) || tidy(text).contains(&tidy(part))
}

/// `None` if the request has just the episode's system prompt and tools.
fn departure(prompt: &str, tools: &[Tool], request: &Request) -> Option<PromptSent> {
    let system = request.messages.iter().filter(|message| matches!(message, Message::System(_)));
    let system = system.map(Message::text).collect::<Vec<_>>().join("\n");
    let first_user = request.messages.iter().find(|message| matches!(message, Message::User(_)));
    // An agent that offers no tools has described them in its prompt.
    let tool_changes =
        if request.tools.is_empty() { Vec::new() } else { tool_changes(tools, &request.tools) };
    (system != prompt || !tool_changes.is_empty()).then(|| PromptSent {
        lacks_episode_prompt: ![system.as_str(), first_user.map_or("", Message::text)]
            .iter()
            .any(|text| holds(text, prompt)),
        system_prompt: clip(&system, MAX_PROMPT_CHARS),
        tool_changes,
    })
}

fn tool_changes(given: &[Tool], offered: &[Tool]) -> Vec<String> {
    let name = |tool: &Tool| clip(&one_line(&tool.name), 60);
    let (mut changes, mut matched) = (Vec::new(), BTreeSet::new());
    for tool in given {
        let Some(sent) = find_offered(&tool.name, offered) else {
            changes.push(format!("{} was not offered", name(tool)));
            continue;
        };
        matched.insert(&sent.name);
        if !holds(&sent.description, &tool.description) {
            changes.push(format!("{} had another description", name(tool)));
        }
        if BTreeSet::from_iter(sent.argument_names()) != BTreeSet::from_iter(tool.argument_names())
        {
            changes.push(format!("{} had other arguments", name(tool)));
        }
    }
    let foreign = offered.iter().filter(|tool| !matched.contains(&tool.name));
    changes.extend(foreign.map(|tool| format!("{} is not one of the episode's", name(tool))));
    changes.truncate(MAX_CHANGES);
    changes
}
