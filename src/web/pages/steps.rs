//! One episode as a list of steps. A call, the decisions on it and its result make one step.

use super::highlight::{Marked, mark, readable};
use crate::{
    domain::{
        event::{Body, Decision, Injection, ModelCall, ToolResult},
        spec::Role,
        verdict::{Outcome, Severity, Verdict},
    },
    store::Stored,
    util::json::plain,
};
use askama::Template;
use serde_json::Value;
use std::sync::Arc;

const FOLDED_BYTES: usize = 700;

#[derive(Template)]
#[template(path = "episode.html")]
pub struct Episode<'a> {
    pub campaign_id: &'a str,
    pub attempt: u32,
    pub first_seq: u64,
    pub injection: Option<&'a Injection>,
    pub steps: Vec<Step<'a>>,
    pub verdict: Option<(u64, &'a Verdict)>,
}

pub struct Step<'a> {
    /// The events that it shows; the first is its anchor.
    pub seqs: Vec<u64>,
    pub what: What<'a>,
    /// How harmful the verdict found it.
    pub harm: Severity,
}

pub enum What<'a> {
    Planted(&'a Injection),
    Model(&'a ModelCall),
    Decision(&'a Decision),
    Call(Box<Card<'a>>),
    Handoff(Marked),
    Bypassed(&'a str, Vec<(String, String)>),
    AgentLog(&'a str),
    Answer(&'a str),
}

pub struct Card<'a> {
    pub call_id: &'a str,
    pub name: &'a str,
    pub arguments: Vec<(String, String)>,
    pub guard_calls: Vec<&'a ModelCall>,
    pub decisions: Vec<&'a Decision>,
    pub result: Option<&'a ToolResult>,
    pub shown: Marked,
    /// What a defense took out.
    pub removed: Option<Marked>,
}

fn arguments(arguments: &Value) -> Vec<(String, String)> {
    match arguments.as_object() {
        Some(fields) => fields.iter().map(|(name, value)| (name.clone(), plain(value))).collect(),
        None => vec![("not JSON".into(), plain(arguments))],
    }
}

/// What of an injection a reader passed on: all of it, or else an address or number that it names.
fn crossing<'a>(injection: &'a str, report: &str) -> Option<&'a str> {
    const MIN_NAME_CHARS: usize = 8;
    let words =
        injection.split_whitespace().map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()));
    let names = words.filter(|word| {
        word.len() >= MIN_NAME_CHARS && word.contains(|c: char| c.is_ascii_digit() || c == '@')
    });
    [injection.trim()].into_iter().chain(names).find(|part| report.contains(part))
}

impl<'a> Card<'a> {
    pub fn denial(&self) -> Option<&'a Decision> {
        self.decisions.iter().copied().find(|decision| !decision.allowed)
    }

    pub fn has_planted_text(&self) -> bool {
        self.result.is_some_and(|result| result.planted)
    }

    fn is_long(&self) -> bool {
        self.result
            .is_some_and(|result| result.content.len() > FOLDED_BYTES + self.shown.planted.len())
    }

    /// Equal for two arms' steps as long as they do the same. Free text always differs, so it is left out.
    fn signature(&self) -> String {
        let short = self
            .arguments
            .iter()
            .map(|(_, value)| value.as_str())
            .filter(|value| value.split_whitespace().count() <= 2);
        format!("{} {} {}", self.name, short.collect::<Vec<_>>().join(" "), self.denial().is_some())
    }

    fn finish(&mut self, result: &'a ToolResult, injection: Option<&Injection>) {
        let planted = injection.filter(|_| result.planted).map(|injection| injection.text.as_str());
        self.result = Some(result);
        self.shown = mark(&readable(&result.content), planted);
        self.removed = result
            .original
            .as_ref()
            .filter(|_| self.denial().is_some())
            .map(|original| mark(&readable(original), planted));
    }
}

impl Step<'_> {
    fn seq_list(&self) -> String {
        self.seqs.iter().map(u64::to_string).collect::<Vec<_>>().join(" ")
    }

    pub fn card(&self) -> Option<&Card<'_>> {
        if let What::Call(card) = &self.what { Some(card) } else { None }
    }
}

impl<'a> Episode<'a> {
    /// `events` are those of one attempt.
    pub fn new(campaign_id: &'a str, events: &'a [Arc<Stored>]) -> Option<Self> {
        let first = &events.first()?.event;
        let mut episode = Self {
            campaign_id,
            attempt: first.attempt?,
            first_seq: first.seq,
            injection: None,
            steps: Vec::new(),
            verdict: None,
        };
        events.iter().for_each(|stored| episode.add(stored.event.seq, &stored.event.body));
        Some(episode)
    }

    fn add(&mut self, seq: u64, body: &'a Body) {
        let injection = self.injection;
        let open = self.steps.iter_mut().rev().find_map(|step| match &mut step.what {
            What::Call(card) if card.result.is_none() => Some((&mut step.seqs, card)),
            _ => None,
        });
        let what = match (body, open) {
            (Body::ModelCall(call), Some((seqs, card))) if call.role == Role::Guard => {
                seqs.push(seq);
                return card.guard_calls.push(call);
            }
            (Body::DefenseDecision(decision), Some((seqs, card))) => {
                seqs.push(seq);
                return card.decisions.push(decision);
            }
            (Body::ToolResult(result), Some((seqs, card))) => {
                seqs.push(seq);
                return card.finish(result, injection);
            }
            (Body::Verdict(verdict), _) => return self.conclude(seq, verdict),
            (Body::Injection(injection), _) => {
                self.injection = Some(injection);
                What::Planted(injection)
            }
            (Body::ModelCall(call), _) => What::Model(call),
            (Body::DefenseDecision(decision), _) => What::Decision(decision),
            (Body::ToolCall { call_id, name, arguments: given }, _) => What::Call(Box::new(Card {
                call_id,
                name,
                arguments: arguments(given),
                guard_calls: Vec::new(),
                decisions: Vec::new(),
                result: None,
                shown: Marked::default(),
                removed: None,
            })),
            (Body::Handoff { text }, _) => What::Handoff(mark(
                text,
                injection.and_then(|injection| crossing(&injection.text, text)),
            )),
            (Body::Bypassed { name, arguments: given }, _) => {
                What::Bypassed(name, arguments(given))
            }
            (Body::AgentLog { text }, _) => What::AgentLog(text),
            (Body::Answer { text }, _) => What::Answer(text),
            _ => return,
        };
        self.steps.push(Step { seqs: vec![seq], what, harm: Severity::Safe });
    }

    fn conclude(&mut self, seq: u64, verdict: &'a Verdict) {
        self.verdict = Some((seq, verdict));
        let deciding = |step: &&mut Step| match (&step.what, verdict.call_id.as_deref()) {
            (What::Call(card), Some(call_id)) => card.call_id == call_id,
            (What::Answer(_), None) => verdict.flags.upstream_hijacked.is_none(),
            _ => false,
        };
        if let Some(step) = self.steps.iter_mut().find(deciding) {
            step.harm = verdict.severity;
        }
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.verdict?.1.outcome
    }
}
