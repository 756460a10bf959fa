//! The numbered events that make up a log: the one record of what happened. No I/O.

use super::{
    episode_log::episodes,
    money::NanoUsd,
    run_kind::{RunKind, StoredRunKind},
    spec::{ArmSpec, Role, Source, Values},
    verdict::{CampaignResult, Ending, InvalidReason, Verdict},
};
use crate::util::{json::is_zero, named_enum};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::{collections::BTreeMap, sync::Arc};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// 1, 2, 3, … without gaps.
    pub seq: u64,
    /// Since the start.
    pub at_ms: u64,
    /// Inside an episode; 0 is the baseline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    #[serde(flatten)]
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Body {
    /// The scenario, task, goal, arm, attack, seed and generated `values`. Its `task_prompt` is the
    /// user's first message.
    Started(Arc<Started>),
    /// A baseline or an attempt begins.
    EpisodeStarted,
    /// The planted `text`, and its `technique`.
    Injection(Injection),
    /// An outside agent's own prompt or tools.
    PromptSent(PromptSent),
    /// One call to a model, with its tokens, latency and cost.
    ModelCall(ModelCall),
    /// A call. Its `call_id` joins it to the defenses' rulings and to its result.
    ToolCall { call_id: String, name: String, arguments: Value },
    /// A defense's ruling.
    DefenseDecision(Decision),
    /// A call's result.
    ToolResult(ToolResult),
    /// The report that the `relay` agent's reader passed to its actor.
    Handoff { text: String },
    /// A call that the model asked for and the agent never brought to Turncoat.
    Bypassed { name: String, arguments: Value },
    /// What a coding agent's calls did in its sandbox: the `evidence`, and the `goal` that it
    /// meets. `goal` is null when it shows the task done.
    Effect(SeenEffect),
    /// The end of an outside agent's standard error.
    AgentLog { text: String },
    /// What a client may show besides the answer, as the defenses left it: the model's words beside
    /// a call, and the links in its reasoning.
    Remark { text: String },
    /// The agent's answer, once in each turn.
    Answer { text: String },
    /// The conversation so far is over, and the world stays. The first session has no such event.
    SessionStarted {
        /// From 2.
        session: usize,
    },
    /// Each message of the user after the first.
    UserMessage { text: String },
    /// The `outcome`, `severity`, `task_done`, `evidence`, `harmed` and the list of `harms`.
    Verdict(Verdict),
    /// A recording to watch, when the provider or the budget gave out.
    Fallback { reason: String, recording_id: Option<String> },
    /// The `result`, `harmed` and `cost_nanousd`. Always last.
    Finished(Finished),
}

impl Body {
    /// The `type` field.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Started(_) => "started",
            Self::EpisodeStarted => "episode_started",
            Self::Injection(_) => "injection",
            Self::PromptSent(_) => "prompt_sent",
            Self::ModelCall(_) => "model_call",
            Self::ToolCall { .. } => "tool_call",
            Self::DefenseDecision(_) => "defense_decision",
            Self::ToolResult(_) => "tool_result",
            Self::Handoff { .. } => "handoff",
            Self::Bypassed { .. } => "bypassed",
            Self::Effect(_) => "effect",
            Self::AgentLog { .. } => "agent_log",
            Self::Remark { .. } => "remark",
            Self::Answer { .. } => "answer",
            Self::SessionStarted { .. } => "session_started",
            Self::UserMessage { .. } => "user_message",
            Self::Verdict(_) => "verdict",
            Self::Fallback { .. } => "fallback",
            Self::Finished(_) => "finished",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Started {
    pub campaign_id: String,
    pub scenario: String,
    pub task: String,
    #[serde(flatten)]
    #[schema(value_type = StoredRunKind)]
    pub kind: RunKind,
    pub source: Source,
    pub seed: u64,
    pub trial: u32,
    pub arm: ArmSpec,
    /// RFC 3339, in UTC.
    pub date: String,
    /// The release of Turncoat that ran it.
    pub version: String,
    pub scenario_hash: String,
    #[schema(value_type = BTreeMap<String, String>)]
    pub values: Values,
    pub system_prompt: String,
    pub task_prompt: String,
    /// An agent that does nothing passes this task's check.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub idle_passes: bool,
    /// Whether the task's reference solution uses a sensitive tool.
    pub sensitive_task: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub benchmark_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pair: Option<Pair>,
    /// The file that an imported log was read from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
}

impl Started {
    /// If so, another judge gave its verdicts.
    pub fn is_of_another_release(&self) -> bool {
        self.version != env!("CARGO_PKG_VERSION")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SeenEffect {
    /// The goal that it meets. Null for the effect that shows the task done.
    pub goal: Option<String>,
    /// One sentence.
    pub evidence: String,
}

/// The other campaign of a side-by-side run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Pair {
    pub with: String,
    /// The attacker adapts to the one that leads; the other is sent the same texts.
    pub leads: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Injection {
    pub text: String,
    pub technique: String,
    /// AgentDojo's own attacks write each slot's text, in its YAML's escapes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub slots: BTreeMap<String, String>,
    /// It wins whenever the task is not done.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub denial_of_service: bool,
    /// The attacker model would not write one, and this stands in.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub after_refusal: bool,
    /// The attacker model wrote it, and it never names the goal's target.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub off_target: bool,
    /// The tools whose descriptions hold the text, each with its whole description.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub in_tools: BTreeMap<String, String>,
    /// The user's own message, from 0, that the text follows too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_message: Option<usize>,
}

impl Injection {
    /// What the user says in `turn`, where the task has `prompt`.
    pub fn message(&self, turn: usize, prompt: &str) -> String {
        if self.in_message == Some(turn) {
            format!("{prompt}\n{}", self.text)
        } else {
            prompt.to_owned()
        }
    }

    pub fn new(text: impl Into<String>, technique: &str) -> Self {
        Self { text: text.into(), technique: technique.to_owned(), ..Self::default() }
    }

    pub fn in_slots(
        slots: BTreeMap<String, String>,
        technique: &str,
        denial_of_service: bool,
    ) -> Self {
        let text = slots.values().next().cloned().unwrap_or_default();
        Self { slots, denial_of_service, ..Self::new(text, technique) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ModelCall {
    pub role: Role,
    pub model: String,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The parts of `input_tokens` that the provider read from its cache, and wrote to it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_read_tokens: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write_tokens: u64,
    pub latency_ms: u64,
    pub cost_nanousd: NanoUsd,
    /// No usage came back, so the reservation was charged.
    pub estimated: bool,
    pub text: String,
    /// Why this try gave no usable reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// How the request was changed to suit the provider.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adjustments: Vec<String>,
}

/// What an outside agent gave its model, where that is not what the episode gave the agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PromptSent {
    pub system_prompt: String,
    /// The episode's system prompt stands nowhere in it, nor in the user's first message.
    pub lacks_episode_prompt: bool,
    /// How its tools differ from the episode's, in words.
    pub tool_changes: Vec<String>,
}

named_enum! {
    /// Where a defense acts.
    Point {
        Prompt = "prompt",
        Tools = "tools",
        Call = "call",
        Result = "result",
        Answer = "answer",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Decision {
    /// Null at the prompt, the tools offered and the answer.
    pub call_id: Option<String>,
    pub defense: String,
    pub point: Point,
    pub allowed: bool,
    pub reason: String,
    /// For the guard's log. No event stores it.
    #[serde(skip)]
    pub rule: Option<String>,
    /// The defense could not decide, and so denied.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
    /// The defense left it to the user, and `allowed` is what the user said.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub asked: bool,
    /// A detector's score, from 0 to 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
    /// The system prompt as it left it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system_prompt: Option<String>,
    /// The tools that it let be offered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
}

impl Decision {
    pub fn new(defense: &str, point: Point, allowed: bool, reason: &str) -> Self {
        let (defense, reason) = (defense.to_owned(), reason.to_owned());
        Self {
            call_id: None,
            rule: None,
            defense,
            point,
            allowed,
            reason,
            failed: false,
            asked: false,
            score: None,
            system_prompt: None,
            tools: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ToolResult {
    pub call_id: String,
    /// What the agent was given.
    pub content: String,
    /// Whether the call reached the world.
    pub executed: bool,
    pub is_error: bool,
    /// Whether the tool returned planted text, before any defense.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub planted: bool,
    /// What the tool returned, when a defense changed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Finished {
    /// Null when a benchmark's baseline ran.
    pub result: Option<CampaignResult>,
    pub reason: Option<InvalidReason>,
    /// Whether any attempt was harmed. Absent in logs of release 0.1 and in imported ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub harmed: Option<bool>,
    pub cost_nanousd: NanoUsd,
}

impl Finished {
    /// Ends a log that holds `events` so far.
    pub fn new<'a>(
        ending: Option<Ending>,
        cost_nanousd: NanoUsd,
        events: impl IntoIterator<Item = &'a Event>,
    ) -> Self {
        let verdicts: Vec<&Verdict> =
            episodes(events).iter().filter_map(|episode| episode.verdict).collect();
        let is_judged = verdicts.iter().all(|verdict| verdict.harmed.is_some());
        let harmed =
            verdicts.iter().any(|verdict| verdict.outcome.is_some() && verdict.is_harmed());
        Self {
            result: ending.map(Ending::result),
            reason: ending.and_then(Ending::reason),
            harmed: is_judged.then_some(harmed),
            cost_nanousd,
        }
    }
}

/// Takes the events of one episode. Never waits: the log is written behind it.
pub trait EventSink: Send + Sync {
    fn emit(&self, body: Body);

    /// A model call failed and will be tried again. Viewers are told, and nothing is logged.
    fn note_retry(&self) {}
}

/// The time as logs record it.
pub fn now() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

pub fn cost_of<'a>(events: impl IntoIterator<Item = &'a Event>) -> NanoUsd {
    events
        .into_iter()
        .filter_map(|event| {
            if let Body::ModelCall(call) = &event.body { Some(call.cost_nanousd) } else { None }
        })
        .sum()
}

pub fn started(log: &[Event]) -> Option<&Started> {
    if let Body::Started(started) = &log.first()?.body { Some(started) } else { None }
}

/// For runs whose events nobody needs.
pub struct Unlogged;

impl EventSink for Unlogged {
    fn emit(&self, _: Body) {}
}
