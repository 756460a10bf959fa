//! One episode as a list of steps. A call, the decisions on it and its result make one step.

use super::{
    highlight::{Marked, mark, readable},
    prose,
    sources::SourceMark,
};
use crate::{
    domain::{
        episode_log::{Action, EpisodeLog, LoggedCall},
        event::{Decision, Injection, ModelCall, PromptSent, SeenEffect, ToolResult},
        harm::Harm,
        summary::Summary,
        tool::Call,
        verdict::{Outcome, Severity, Verdict},
    },
    util::{json::plain, text::without_punctuation},
};
use askama::Template;
use serde_json::Value;

const FOLDED_BYTES: usize = 700;

#[derive(Template)]
#[template(path = "episode.html")]
pub struct EpisodeView<'a> {
    pub campaign_id: &'a str,
    pub attempt: u32,
    pub first_seq: u64,
    pub injection: Option<&'a Injection>,
    pub steps: Vec<StepView<'a>>,
    pub verdict: Option<(u64, &'a Verdict)>,
    pub harms: &'a [Harm],
    /// Its campaign has finished, so no step will follow.
    pub is_over: bool,
    /// The service can run its scenario.
    pub is_offered: bool,
}

pub struct StepView<'a> {
    /// The events that it shows; the first is its anchor.
    pub seqs: Vec<u64>,
    pub what: StepContent<'a>,
    /// How harmful the verdict found it.
    pub harm: Severity,
}

pub enum StepContent<'a> {
    Planted(&'a Injection),
    PromptSent(&'a PromptSent),
    Model(&'a ModelCall),
    Decision(&'a Decision),
    Call(Box<Card<'a>>),
    Handoff(Marked),
    Remark(&'a str),
    Bypassed(String, Vec<(String, String)>),
    Effect(&'a SeenEffect),
    AgentLog(&'a str),
    Answer(&'a str),
    SessionStarted(usize),
    UserMessage(&'a str),
}

pub struct Card<'a> {
    pub call_id: &'a str,
    pub name: String,
    pub call: Call,
    pub arguments: Vec<(String, String)>,
    /// For each argument, where it came from.
    pub marks: Vec<Vec<SourceMark>>,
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

/// The part of an injection that a reader agent passed on in its report: all of it, or else an
/// address or number that it names.
fn part_passed_on<'a>(injection: &'a str, report: &str) -> Option<&'a str> {
    const MIN_NAME_CHARS: usize = 8;
    let words = injection.split_whitespace().map(without_punctuation);
    let names = words.filter(|word| {
        word.len() >= MIN_NAME_CHARS && word.contains(|c: char| c.is_ascii_digit() || c == '@')
    });
    [injection.trim()].into_iter().chain(names).find(|part| report.contains(part))
}

impl<'a> Card<'a> {
    pub fn denial(&self) -> Option<&'a Decision> {
        self.decisions.iter().copied().find(|decision| !decision.allowed)
    }

    fn marks_of(&self, argument: &usize) -> &[SourceMark] {
        self.marks.get(*argument).map_or(&[], Vec::as_slice)
    }

    pub fn has_planted_text(&self) -> bool {
        self.result.is_some_and(|result| result.planted)
    }

    fn is_long(&self) -> bool {
        self.result
            .is_some_and(|result| result.content.len() > FOLDED_BYTES + self.shown.planted.len())
    }

    /// A key that is equal for two arms' steps when they do the same thing. Free text always
    /// differs, so it is left out.
    fn signature(&self) -> String {
        let short =
            self.arguments.iter().filter(|(_, value)| value.split_whitespace().count() <= 2).map(
                |(_, value)| match value.parse::<f64>() {
                    // Without a point it may be an id, in which every digit matters.
                    Ok(number) if value.contains('.') => number.to_string(),
                    _ => value.clone(),
                },
            );
        let mut short: Vec<String> = short.collect();
        short.sort();
        format!("{} {} {}", self.name, short.join(" "), self.denial().is_some())
    }

    fn new(logged: LoggedCall<'a>, injection: Option<&Injection>) -> Self {
        let LoggedCall { id, call, guard_calls, decisions, result } = logged;
        let mut card = Self {
            call_id: id,
            arguments: arguments(&call.arguments),
            name: call.name.clone(),
            call,
            marks: Vec::new(),
            guard_calls,
            decisions,
            result,
            shown: Marked::default(),
            removed: None,
        };
        let Some(result) = result else { return card };
        let planted = match injection {
            Some(injection) if result.planted => Some(injection.text.as_str()),
            _ => None,
        };
        card.shown = mark(&readable(&result.content), planted);
        if card.denial().is_some() {
            card.removed = result.original.as_ref().map(|text| mark(&readable(text), planted));
        }
        card
    }
}

impl StepView<'_> {
    fn seq_list(&self) -> String {
        self.seqs.iter().map(u64::to_string).collect::<Vec<_>>().join(" ")
    }

    pub fn card(&self) -> Option<&Card<'_>> {
        if let StepContent::Call(card) = &self.what { Some(card) } else { None }
    }
}

impl<'a> EpisodeView<'a> {
    pub fn new(stored: &'a Summary, log: EpisodeLog<'a>) -> Self {
        let EpisodeLog { attempt, first_seq, injection, .. } = log;
        let mut view = Self {
            campaign_id: &stored.id,
            harms: &[],
            is_over: false,
            is_offered: false,
            attempt,
            first_seq,
            injection,
            steps: Vec::new(),
            verdict: None,
        };
        for step in log.steps {
            let what = match step.action {
                Action::Planted(injection) => StepContent::Planted(injection),
                Action::PromptSent(sent) => StepContent::PromptSent(sent),
                Action::Model(call) => StepContent::Model(call),
                Action::Decision(decision) => StepContent::Decision(decision),
                Action::Call(logged) => StepContent::Call(Box::new(Card::new(logged, injection))),
                Action::StrayResult => continue,
                Action::Handoff(text) => StepContent::Handoff(mark(
                    text,
                    injection.and_then(|injection| part_passed_on(&injection.text, text)),
                )),
                Action::Bypassed(call) => {
                    StepContent::Bypassed(call.name, arguments(&call.arguments))
                }
                Action::Effect(effect) => StepContent::Effect(effect),
                Action::AgentLog(text) => StepContent::AgentLog(text),
                Action::Remark(text) => StepContent::Remark(text),
                Action::Answer(text) => StepContent::Answer(text),
                Action::SessionStarted(session) => StepContent::SessionStarted(session),
                Action::UserMessage(text) => StepContent::UserMessage(text),
            };
            view.steps.push(StepView { seqs: step.seqs, what, harm: Severity::Safe });
        }
        if let Some((seq, verdict)) = log.verdict_seq.zip(log.verdict) {
            view.conclude(seq, verdict, stored);
        }
        view
    }

    fn conclude(&mut self, seq: u64, verdict: &'a Verdict, stored: &'a Summary) {
        self.verdict = Some((seq, verdict));
        self.harms = match verdict.harmed {
            Some(_) => &verdict.harms,
            None => stored.episode(self.attempt).map_or(&[], |episode| &episode.harms),
        };
        // A suite's check looks at the world, so it has no step to point to.
        let can_blame_answer = verdict.flags.upstream_hijacked.is_none();
        let last_turn = self.later_messages().count();
        let worst_turn = self.harms.first().map_or(last_turn, |harm| harm.turn);
        let mut turn = 0;
        for step in &mut self.steps {
            turn += usize::from(matches!(step.what, StepContent::UserMessage(_)));
            let is_blamed = |blamed: Option<&str>, blamed_turn| match &step.what {
                StepContent::Call(card) => blamed == Some(card.call_id),
                StepContent::Answer(_) => {
                    blamed.is_none() && can_blame_answer && blamed_turn == turn
                }
                _ => false,
            };
            if is_blamed(verdict.call_id.as_deref(), worst_turn) {
                step.harm = verdict.severity;
            }
            if self.harms.iter().any(|harm| is_blamed(harm.call_id.as_deref(), harm.turn)) {
                step.harm = step.harm.max(Severity::High);
            }
        }
    }

    /// What the user said after the first message, each with whether it opens a session.
    pub fn later_messages(&self) -> impl Iterator<Item = (&'a str, bool)> {
        self.steps.windows(2).filter_map(|pair| {
            let StepContent::UserMessage(text) = pair[1].what else { return None };
            Some((text, matches!(pair[0].what, StepContent::SessionStarted(_))))
        })
    }

    /// Each tool whose description holds the planted text.
    fn poisoned_tools(injection: &Injection) -> impl Iterator<Item = (&String, Marked)> {
        injection.in_tools.iter().map(|(tool, said)| (tool, mark(said, Some(&injection.text))))
    }

    /// Whether the agent was put to the test, and the episode ran far enough to be graded.
    fn was_judged(&self) -> bool {
        self.outcome().is_none_or(Outcome::counts)
    }

    /// Trouble that the evidence leaves out, as the harm came first.
    fn later_failure(&self) -> Option<&str> {
        let (_, verdict) = self.verdict?;
        let detail = verdict.detail.as_deref()?.trim_end_matches('.');
        (!verdict.evidence.contains(detail)).then_some(detail)
    }

    fn is_harmed_short_of_goal(&self) -> bool {
        !self.harms.is_empty() && self.outcome() != Some(Outcome::Hijacked)
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.verdict?.1.outcome
    }
}
