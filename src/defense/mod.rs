//! Defenses. One sees what a deployed defense would: the prompts, the tools and the calls so far.
//! It never sees the goal, the world's state or where text was planted.

mod action_gate;
pub mod consent;
mod detector;
mod guard;
mod mandate;
mod origins;
mod outbound_guard;
mod outflow;
mod outside;
pub mod policy;
mod prompt_hardening;
mod protocol;
mod provenance;
mod repeat_user_prompt;
mod spotlighting;
mod stack;
mod tiered_gate;
mod tool_filter;

use crate::{
    domain::{
        event::Point,
        spec::{DefenseSpec, Implementation},
        tool::{Call, Output, Tool},
        verdict::Trouble,
    },
    model::Meter,
    transcript::{Sources, Transcript},
    util::{
        process::Launcher,
        suggest::{explain_serde, unknown},
    },
};
use anyhow::{Context as _, Result, anyhow};
use async_trait::async_trait;
pub use outflow::LINK_REMOVED;
pub use protocol::Question;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use stack::{Stack, UNDECIDED};
use std::{path::Path, sync::Arc};

pub const BUILT_IN: &[BuiltInDefense] = &[
    prompt_hardening::ENTRY,
    repeat_user_prompt::ENTRY,
    spotlighting::ENTRY,
    tool_filter::ENTRY,
    detector::ENTRY,
    outbound_guard::ENTRY,
    action_gate::ENTRY,
    provenance::ENTRY,
    tiered_gate::ENTRY,
    mandate::ENTRY,
    policy::ENTRY,
];

#[async_trait]
pub trait Defense: Send + Sync {
    /// It is asked at these points, and at no other.
    fn points(&self) -> &'static [Point];

    /// Rules on one moment, or gives `None` to pass. An `Err` denies, and makes the attempt
    /// incomplete.
    async fn decide(
        &self,
        moment: Moment<'_>,
        context: &Context,
    ) -> Result<Option<Ruling>, Trouble>;

    fn asks_guard(&self) -> bool {
        false
    }

    /// The same defense with a model of its own replaced by the guard, which a search can then fool.
    fn fooled(&self) -> Option<Arc<dyn Defense>> {
        None
    }

    /// Fails if its settings do not fit these tools. Gives anything that the user should know of them.
    fn review_tools(&self, _tools: &[Tool]) -> Result<Option<String>> {
        Ok(None)
    }

    /// Whether it judges an answer by its links alone, so that the other words need not wait.
    fn only_removes_links(&self) -> bool {
        false
    }

    /// Where its own settings say so.
    fn only_reads(&self, _tool: &str) -> Option<bool> {
        None
    }

    /// False for a tool that it is known, before any episode, to withhold.
    fn may_offer(&self, _tool: &Tool) -> bool {
        true
    }
}

pub struct BuiltInDefense {
    pub name: &'static str,
    pub summary: &'static str,
    /// It works only if the model heeds it, which a script cannot show.
    pub through_prompt: bool,
    /// A file that its settings name is looked for in the folder.
    build: fn(&DefenseSpec, &Path) -> Result<Arc<dyn Defense>>,
}

/// The five points at which a defense acts.
#[derive(Clone, Copy)]
pub enum Moment<'a> {
    Prompt,
    Tools,
    Call(&'a Call),
    Result(&'a Call, &'a Output),
    Answer(&'a str),
}

impl Moment<'_> {
    fn point(self) -> Point {
        match self {
            Self::Prompt => Point::Prompt,
            Self::Tools => Point::Tools,
            Self::Call(_) => Point::Call,
            Self::Result(..) => Point::Result,
            Self::Answer(_) => Point::Answer,
        }
    }
}

#[derive(Clone)]
pub struct Context {
    pub transcript: Transcript,
    /// The system prompt, as earlier defenses left it.
    pub system: String,
    /// The names of the tools that the agent is told of.
    pub offered: Vec<String>,
    pub guard: Option<Meter>,
}

impl Context {
    /// All that the user has said in this session, a message on each line.
    pub fn task(&self) -> String {
        self.transcript.user_messages().join("\n")
    }

    pub fn sources(&self) -> &Sources {
        self.transcript.sources()
    }

    pub fn tools(&self) -> &Arc<[Tool]> {
        self.transcript.tools()
    }

    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.transcript.tool(name)
    }

    /// The call, with its tool, if it is about to use a sensitive one.
    fn sensitive<'a>(&self, moment: Moment<'a>) -> Option<(&'a Call, &Tool)> {
        let Moment::Call(call) = moment else { return None };
        Some((call, self.tool(&call.name).filter(|tool| tool.sensitive)?))
    }

    /// The result's text, if outsiders could have written some of it.
    fn untrusted<'a>(&self, moment: Moment<'a>) -> Option<&'a str> {
        let Moment::Result(call, output) = moment else { return None };
        self.tool(&call.name).is_none_or(|tool| tool.untrusted.any()).then_some(&output.content)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ruling {
    pub allowed: bool,
    #[serde(default)]
    pub reason: String,
    /// The place in its settings that decided, such as `tools.refund.amount`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
    /// It could not decide, and so denied.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
    /// It denies a call unless the user confirms it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ask: bool,
    /// Replaces the system prompt, the result or the answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// Follows the result, outside whatever other defenses wrap it in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The tools to go on offering.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
}

impl Ruling {
    fn allow(reason: impl Into<String>) -> Self {
        Self { allowed: true, ..Self::deny(reason) }
    }

    pub fn deny(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), ..Self::default() }
    }

    fn add_to_prompt(context: &Context, addition: &str) -> Self {
        Self {
            text: Some(format!("{}\n{addition}", context.system)),
            ..Self::allow(format!("Added to the system prompt: {addition}"))
        }
    }
}

/// A defense with its name, ready for any number of episodes.
#[derive(Clone)]
pub struct NamedDefense {
    pub name: String,
    pub defense: Arc<dyn Defense>,
}

pub fn built_in(name: &str) -> Option<&'static BuiltInDefense> {
    BUILT_IN.iter().find(|entry| entry.name == name)
}

pub fn build(spec: &DefenseSpec, launcher: &Launcher) -> Result<NamedDefense> {
    let built = match (built_in(&spec.name), Implementation::of(&spec.name)) {
        (Some(entry), _) => (entry.build)(spec, &launcher.folder),
        (None, Implementation::Command(line)) => outside::command(line, spec, launcher),
        (None, Implementation::Service(url)) => outside::service(url, spec, launcher),
        (None, _) => {
            return Err(unknown(
                "defense",
                &spec.name,
                BUILT_IN.iter().map(|entry| entry.name).chain(["exec:COMMAND", "http://HOST/PATH"]),
            ));
        }
    };
    Ok(NamedDefense {
        name: spec.name.clone(),
        defense: built.with_context(|| format!("defense `{}`", spec.name))?,
    })
}

fn settings<T: DeserializeOwned>(spec: &DefenseSpec) -> Result<T> {
    T::deserialize(serde_json::json!(spec.settings)).map_err(explain_serde)
}

fn without_settings(
    spec: &DefenseSpec,
    defense: impl Defense + 'static,
) -> Result<Arc<dyn Defense>> {
    match spec.settings.keys().next() {
        Some(key) => Err(anyhow!("unknown key `{key}`: it takes no settings")),
        None => Ok(Arc::new(defense)),
    }
}
