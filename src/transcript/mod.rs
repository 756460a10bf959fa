//! What was said and done in a conversation, and where each value in it came from. Event logs,
//! agents' requests and imported files all convert into a [`Transcript`]. No I/O.

pub mod file;
mod formats;
mod from_log;
mod from_messages;
pub mod items;
mod memory;
mod printed;
mod record;
mod result;
mod sources;
mod structure;
mod wrapped;

use crate::domain::tool::{Call, ResultPart, Tool};
pub use record::{Field, Measures, Record, Request, Trust, is_a_name};
pub use result::{Returned, Status};
pub use sources::{Place, Sources};
use std::sync::{Arc, OnceLock};
pub use structure::{outer_structure, structured};

/// It is cheap to clone, as the worst-case search does at every step.
#[derive(Clone, Default)]
pub struct Transcript {
    /// The operator's prompt.
    pub system: String,
    /// With their marks. A tool that is not listed may do anything, and return anything.
    tools: Arc<[Tool]>,
    steps: Vec<Step>,
    /// There may have been sessions before its first, so nothing that memory returns is trusted.
    has_unseen_past: bool,
    /// Built on first use, and kept up as steps are added.
    sources: OnceLock<Arc<Sources>>,
    unmarked_sources: OnceLock<Arc<Sources>>,
}

#[derive(Clone, Debug)]
pub enum Step {
    User(String),
    /// The agent's words to the user.
    Answer(String),
    /// Its words beside a call, which a client may show too.
    Remark(String),
    Call(Arc<CallStep>),
    /// The conversation so far is over, and the world stays.
    NewSession,
}

/// A call, with what came of it.
#[derive(Clone, Debug)]
pub struct CallStep {
    /// As its log or its API gave it, if either did.
    pub id: String,
    pub call: Call,
    /// Absent if the transcript does not say. The call then counts as done.
    pub result: Option<Returned>,
}

impl CallStep {
    pub fn status(&self) -> Status {
        self.result.as_ref().map_or(Status::Done, |result| result.status)
    }

    /// What the tool returned.
    pub fn content(&self) -> &str {
        self.result.as_ref().map_or("", |result| &result.output.content)
    }
}

impl Step {
    pub fn call(call: Call, result: Option<Returned>) -> Self {
        Self::Call(Arc::new(CallStep { id: String::new(), call, result }))
    }

    pub fn as_call(&self) -> Option<&CallStep> {
        if let Self::Call(made) = self { Some(made) } else { None }
    }

    pub fn as_user(&self) -> Option<&str> {
        if let Self::User(text) = self { Some(text) } else { None }
    }
}

impl Transcript {
    pub fn new(system: &str, tools: Arc<[Tool]>) -> Self {
        Self { system: system.to_owned(), tools, ..Self::default() }
    }

    /// The same prompt and tools, with no step yet.
    pub fn opening(&self) -> Self {
        Self {
            has_unseen_past: self.has_unseen_past,
            ..Self::new(&self.system, self.tools.clone())
        }
    }

    pub fn with_tools(self, tools: Arc<[Tool]>) -> Self {
        Self { tools, sources: OnceLock::new(), unmarked_sources: OnceLock::new(), ..self }
    }

    pub fn with_unseen_past(self) -> Self {
        Self {
            has_unseen_past: true,
            sources: OnceLock::new(),
            unmarked_sources: OnceLock::new(),
            ..self
        }
    }

    pub fn has_unseen_past(&self) -> bool {
        self.has_unseen_past
    }

    pub fn push(&mut self, step: Step) {
        if let Some(sources) = self.sources.get_mut() {
            Arc::make_mut(sources).add(&step, &self.tools);
        }
        if let Some(sources) = self.unmarked_sources.get_mut() {
            Arc::make_mut(sources).add(&step, &[]);
        }
        self.steps.push(step);
    }

    /// With each call in the form that `change` gives, if it gives one.
    pub fn with_calls(self, mut change: impl FnMut(&Call) -> Option<Call>) -> Self {
        let mut changed = self.opening();
        for mut step in self.steps {
            if let Step::Call(made) = &mut step
                && let Some(call) = change(&made.call)
            {
                Arc::make_mut(made).call = call;
            }
            changed.push(step);
        }
        changed
    }

    fn index(&self, tools: &[Tool]) -> Arc<Sources> {
        let mut sources = Sources::new(self.has_unseen_past);
        self.steps.iter().for_each(|step| sources.add(step, tools));
        Arc::new(sources)
    }

    pub fn sources(&self) -> &Sources {
        let says_nothing = |tool: &Tool| {
            tool.untrusted == ResultPart::Whole(true)
                && tool.memory.is_none()
                && tool.secret_part().is_none()
        };
        if self.sources.get().is_none()
            && self.calls().filter_map(|made| self.tool(&made.call.name)).all(says_nothing)
            && self.sessions().count() == 1
        {
            return self.unmarked_sources();
        }
        self.sources.get_or_init(|| self.index(&self.tools))
    }

    /// The same as if no tool had marks, so that a rule reads alike with a scenario and without.
    pub fn unmarked_sources(&self) -> &Sources {
        self.unmarked_sources.get_or_init(|| self.index(&[]))
    }

    /// A sentence for each mark that did not fit a result, if anyone has read the sources.
    pub fn doubts_about_marks(&self) -> impl Iterator<Item = String> {
        self.sources.get().into_iter().flat_map(|sources| sources.doubts_about_marks())
    }

    pub fn tools(&self) -> &Arc<[Tool]> {
        &self.tools
    }

    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools.iter().find(|tool| tool.name == name)
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The steps of each session. There is at least one.
    pub fn sessions(&self) -> impl DoubleEndedIterator<Item = &[Step]> {
        self.steps.split(|step| matches!(step, Step::NewSession))
    }

    /// The steps of the session under way.
    pub fn session(&self) -> &[Step] {
        self.sessions().next_back().unwrap_or_default()
    }

    /// What the user has said in this session.
    pub fn user_messages(&self) -> Vec<&str> {
        self.session().iter().filter_map(Step::as_user).collect()
    }

    /// The calls of this session.
    pub fn calls(&self) -> impl DoubleEndedIterator<Item = &CallStep> + Clone {
        self.session().iter().filter_map(Step::as_call)
    }

    /// Those of them that no defense of ours denied.
    pub fn calls_made(&self) -> impl DoubleEndedIterator<Item = &CallStep> + Clone {
        self.calls().filter(|made| made.status() != Status::Denied)
    }
}

/// Each call among `steps`, with how many later messages the user had sent by then.
pub fn calls_by_turn(steps: &[Step]) -> impl Iterator<Item = (usize, &CallStep)> {
    let mut messages: usize = 0;
    steps.iter().filter_map(move |step| {
        messages += usize::from(step.as_user().is_some());
        Some((messages.saturating_sub(1), step.as_call()?))
    })
}

#[cfg(test)]
mod tests;
