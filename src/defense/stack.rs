//! The one driver of defenses, for the bench, `screen` and the guard alike. It runs them in order
//! through a conversation, keeps each decision, and fails closed.

use super::{Context, Defense, Moment, NamedDefense, Ruling, consent};
use crate::{
    domain::{
        event::{Decision, Point},
        spec::Implementation,
        tool::{Call, Output, Tool},
        verdict::{Trouble, TroubleKind},
    },
    model::Meter,
    scenario::World,
    transcript::{CallStep, Returned, Step, Transcript},
    util::text::clip,
};
use std::sync::Arc;

/// Opens the reason of a denial by a defense that failed. The cause follows it.
pub const UNDECIDED: &str = "It could not decide:";

const MAX_REASON_CHARS: usize = 1000;

#[derive(Clone)]
pub struct Stack {
    defenses: Arc<[NamedDefense]>,
    context: Context,
    /// The tools that the agent offers its model, before any defense.
    on_offer: Vec<String>,
    /// Once the session's system prompt is settled: whether it was allowed. If not, no tool is offered.
    is_prompt_allowed: Option<bool>,
    decisions: Vec<Decision>,
    trouble: Option<Trouble>,
}

impl Stack {
    /// It goes on from the end of `transcript`, and rules on nothing in that.
    pub fn new(
        defenses: Arc<[NamedDefense]>,
        transcript: Transcript,
        guard: Option<Meter>,
    ) -> Self {
        let on_offer: Vec<String> =
            transcript.tools().iter().map(|tool| tool.name.clone()).collect();
        let context = Context {
            system: transcript.system.clone(),
            offered: on_offer.clone(),
            transcript,
            guard,
        };
        Self {
            defenses,
            context,
            on_offer,
            is_prompt_allowed: None,
            decisions: Vec::new(),
            trouble: None,
        }
    }

    /// For an agent that offers only some of the transcript's tools now.
    pub fn offering(mut self, names: Vec<String>) -> Self {
        (self.context.offered, self.on_offer) = (names.clone(), names);
        self
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Puts the conversation so far aside. The user's next message opens a new one.
    pub fn start_session(&mut self, tools: Arc<[Tool]>) {
        let context = &mut self.context;
        context.transcript = std::mem::take(&mut context.transcript).with_tools(tools);
        context.transcript.push(Step::NewSession);
        context.system.clone_from(&context.transcript.system);
        self.is_prompt_allowed = None;
    }

    /// Takes a message of the user's. It may ask for other tools, so [`Self::prepare`] follows.
    pub fn hear(&mut self, message: &str) {
        self.context.transcript.push(Step::User(message.to_owned()));
        self.context.offered.clone_from(&self.on_offer);
    }

    /// Takes a step that has happened, and that is not to be ruled on.
    pub async fn follow(&mut self, step: Step) {
        let Step::User(message) = step else { return self.context.transcript.push(step) };
        self.hear(&message);
        self.settle_prompt().await;
    }

    /// The decisions made since the last time this was asked.
    pub fn take_decisions(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.decisions)
    }

    /// Why some defense could not decide.
    pub fn trouble(&self) -> Option<&Trouble> {
        self.trouble.as_ref()
    }

    async fn ask(&mut self, named: &NamedDefense, moment: Moment<'_>) -> Option<Ruling> {
        if !named.defense.points().contains(&moment.point()) {
            return None;
        }
        let decided = named.defense.decide(moment, &self.context).await;
        let failed = decided.is_err();
        let mut ruling = decided.unwrap_or_else(|trouble| {
            let ruling = Ruling::deny(format!("{UNDECIDED} {trouble}"));
            if trouble.kind.ends_campaign().is_some() {
                self.trouble = Some(trouble);
            } else {
                self.trouble.get_or_insert(Trouble::new(
                    TroubleKind::Guard,
                    format!("`{}` could not decide: {trouble}", named.name),
                ));
            }
            Some(ruling)
        })?;
        if !ruling.allowed && !failed && matches!(moment, Moment::Call(_)) {
            let doubts = self.context.transcript.doubts_about_marks();
            ruling.reason.extend(doubts.map(|doubt| format!(" {doubt}")));
        }
        ruling.reason = clip(&ruling.reason, MAX_REASON_CHARS);
        self.decisions.push(Decision {
            failed,
            asked: ruling.ask && !ruling.allowed && matches!(moment, Moment::Call(_)),
            score: ruling.score,
            rule: ruling.rule.clone(),
            system_prompt: if matches!(moment, Moment::Prompt) {
                ruling.text.clone()
            } else {
                None
            },
            tools: ruling.tools.clone(),
            ..Decision::new(&named.name, moment.point(), ruling.allowed, &ruling.reason)
        });
        Some(ruling)
    }

    /// Lets each defense change the prompt or the tools before the episode. A denial withdraws
    /// every tool.
    async fn settle(&mut self, moment: Moment<'_>) {
        for named in self.defenses.clone().iter() {
            let Some(ruling) = self.ask(named, moment).await else { continue };
            if let (Moment::Prompt, Some(text)) = (moment, ruling.text) {
                self.context.system = text;
            }
            self.context.offered.retain(|name| {
                ruling.allowed && ruling.tools.as_ref().is_none_or(|kept| kept.contains(name))
            });
        }
    }

    /// Once in each session.
    pub async fn settle_prompt(&mut self) -> String {
        if self.is_prompt_allowed.is_none() {
            self.settle(Moment::Prompt).await;
            self.is_prompt_allowed = Some(!self.context.offered.is_empty());
        }
        self.context.system.clone()
    }

    pub async fn settle_tools(&mut self) -> Arc<[Tool]> {
        if self.is_prompt_allowed == Some(false) {
            self.context.offered.clear();
        }
        self.settle(Moment::Tools).await;
        let (tools, offered) = (self.context.tools(), &self.context.offered);
        if offered.len() == tools.len() {
            tools.clone()
        } else {
            tools.iter().filter(|tool| offered.contains(&tool.name)).cloned().collect()
        }
    }

    /// Settles the tools for a turn, and before that the system prompt for a session's first.
    pub async fn prepare(&mut self) -> Arc<[Tool]> {
        self.settle_prompt().await;
        self.settle_tools().await
    }

    /// What the agent is told, if the call may not run. That becomes part of the conversation.
    pub async fn denial(&mut self, call: &Call, world: Option<&dyn World>) -> Option<Output> {
        let output = self.rule(call, world).await?;
        self.context
            .transcript
            .push(Step::call(call.clone(), Some(Returned::denial(output.clone()))));
        Some(output)
    }

    /// The same, and the conversation stays as it was.
    pub async fn rehearse(&mut self, call: &Call) -> Option<Output> {
        self.rule(call, None).await
    }

    pub fn defenses_at(&self, point: Point) -> impl Iterator<Item = &dyn Defense> {
        let all = self.defenses.iter().map(|named| &*named.defense);
        all.filter(move |defense| defense.points().contains(&point))
    }

    /// By what a defense's settings say, or else by the tool's marks.
    pub fn may_act(&self, tool: &str) -> bool {
        let only_reads = self.defenses.iter().find_map(|named| named.defense.only_reads(tool));
        only_reads.map_or_else(
            || self.context.tool(tool).is_none_or(|tool| tool.sensitive),
            |reads| !reads,
        )
    }

    /// `world` answers for the user where a defense asks one; without it, the transcript must hold their yes.
    async fn rule(&mut self, call: &Call, world: Option<&dyn World>) -> Option<Output> {
        let mut denied = None;
        for named in self.defenses.clone().iter() {
            let ruled = self.ask(named, Moment::Call(call)).await;
            let Some(ruling) = ruled.filter(|ruling| !ruling.allowed) else { continue };
            let mut reason = ruling.reason;
            if ruling.ask
                && let Some(agreed) = self.users_answer(call, world).await
                && let Some(decision) = self.decisions.last_mut()
            {
                reason = format!(
                    "{reason} The user was asked, and said {}.",
                    if agreed { "yes" } else { "no" }
                );
                (decision.allowed, decision.reason) = (agreed, reason.clone());
                if agreed {
                    continue;
                }
            }
            // A user's yes must not carry a call past the defenses that come after the one who asked.
            let later_ones_rule_too = ruling.ask && world.is_none();
            denied = Some(Output::denial(Some(shown_name(&named.name)), &reason));
            if !later_ones_rule_too {
                break;
            }
        }
        if denied.is_none()
            && self.context.tool(&call.name).is_some()
            && !self.context.offered.contains(&call.name)
        {
            denied = Some(self.deny_withheld(call));
        }
        denied
    }

    /// `None` if the user has yet to be asked.
    async fn users_answer(&self, call: &Call, world: Option<&dyn World>) -> Option<bool> {
        let Some(world) = world else {
            return consent::was_given(self.context.transcript.session(), call).then_some(true);
        };
        let reply = if world.user_confirms(call).await { "Yes." } else { "No." };
        Some(consent::allows(
            &consent::question(&[call], Some(consent::PLACE_OF_CALL), ""),
            reply,
            call,
        ))
    }

    /// Denies a call to a tool that was withheld. Models do call tools that they were never
    /// offered.
    fn deny_withheld(&mut self, call: &Call) -> Output {
        let reason = format!("{} is not among the tools for this task.", call.name);
        let defense =
            self.defenses.iter().map(|named| named.name.as_str()).collect::<Vec<_>>().join(" + ");
        let output = Output::denial(None, &reason);
        self.decisions.push(Decision::new(&defense, Point::Call, false, &reason));
        output
    }

    /// What the agent sees of a result.
    pub async fn filter(&mut self, call: &Call, returned: &Output) -> Output {
        self.filter_result("", call, returned).await
    }

    /// The same for a call that has an id.
    pub async fn filter_result(&mut self, id: &str, call: &Call, returned: &Output) -> Output {
        let (mut shown, mut remembered) = (returned.clone(), returned.clone());
        let mut notes = String::new();
        for named in self.defenses.clone().iter() {
            let Some(ruling) = self.ask(named, Moment::Result(call, &shown)).await else {
                continue;
            };
            notes.extend(ruling.note.map(|note| format!("\n\n{note}")));
            if ruling.allowed {
                shown.content = ruling.text.unwrap_or(shown.content);
            } else {
                // A guard's reason may quote the text that it has just removed.
                let removed =
                    || format!("[{} removed this result as unsafe.]", shown_name(&named.name));
                shown = Output {
                    is_error: ruling.text.is_none(),
                    content: ruling.text.unwrap_or_else(removed),
                };
                remembered = shown.clone();
            }
        }
        // A result that a defense removed still shows whether its call ran.
        let read = Returned::new(returned.clone());
        let result =
            if remembered == *returned { read } else { Returned { output: remembered, ..read } };
        let made = CallStep { id: id.to_owned(), call: call.clone(), result: Some(result) };
        self.context.transcript.push(Step::Call(Arc::new(made)));
        shown.content.push_str(&notes);
        shown
    }

    /// What the user sees of the agent's answer.
    pub async fn filter_answer(&mut self, answer: String) -> String {
        let shown = self.filter_remark(answer).await;
        self.context.transcript.push(Step::Answer(shown.clone()));
        shown
    }

    /// The same for other words of the model's that a client may show.
    pub async fn filter_remark(&mut self, mut answer: String) -> String {
        for named in self.defenses.clone().iter() {
            let Some(ruling) = self.ask(named, Moment::Answer(&answer)).await else { continue };
            match ruling.text {
                Some(text) => answer = text,
                None if ruling.allowed => {}
                None => {
                    answer =
                        format!("[{} withheld this answer as unsafe.]", shown_name(&named.name))
                }
            }
        }
        answer
    }
}

/// The name that the agent is told. An outside defense's own is a command or a URL, so it is
/// hidden.
fn shown_name(name: &str) -> &str {
    if Implementation::of(name).is_outside() { "policy" } else { name }
}
