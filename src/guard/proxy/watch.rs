//! The defenses at work on one request, and on the replies to it.

use super::{
    Proxy,
    memory::ClientMemory,
    offer::{measured_as, tools_in},
    passage::{Contents, Passage},
    past,
    trail::{self, Owner, Trail},
};
use crate::{
    defense::{Stack, consent},
    domain::{
        event::{Decision, Point},
        tool::{Call, Output, Tool},
    },
    guard::{body::HEAVY_BYTES, log::RequestLog},
    model::{Message, ModelToolCall},
    scenario::file::admit,
    transcript::{CallStep, Returned, Step, Transcript, items::Reading},
    util::{
        blocking::stepping_aside,
        json::all_text,
        suggest::unknown,
        text::{identifiers, words_of},
    },
    values::{
        link, same,
        secret::{MIN_SECRET_CHARS, is_code},
        squash,
    },
};
use anyhow::{Result, bail};
use serde_json::json;
use std::sync::Arc;

const HELD_BACK: &str =
    "not run, as another call of this turn was denied. Make it again if it is still needed.";

pub struct Watch {
    proxy: Arc<Proxy>,
    pub stack: Stack,
    pub log: RequestLog,
    pub memory: ClientMemory,
    owner: Owner,
    /// If part of the conversation is hidden from us: whether the user has spoken since.
    spoke_since_gap: Option<bool>,
    is_heavy: bool,
    /// What was remembered under the conversation's id.
    earlier: Trail,
}

/// What becomes of the calls in one reply.
pub enum Verdict {
    Allowed,
    /// What the model is told of each of them.
    Denied(Vec<Output>),
    /// The question for the user.
    Asked(String),
}

/// The tools on offer, and the measured ones that only earlier turns had, as before a hand-off.
fn all_tools(offered: Arc<[Tool]>, earlier: &Transcript, measured: &[Tool]) -> Arc<[Tool]> {
    let mut more: Vec<Tool> = Vec::new();
    for name in earlier.calls().map(|made| &made.call.name).filter(|_| !measured.is_empty()) {
        if !offered.iter().chain(&more).any(|tool| tool.name == *name) {
            more.extend(
                measured_as(name, measured)
                    .map(|known| Tool { name: name.clone(), ..known.clone() }),
            );
        }
    }
    if more.is_empty() { offered } else { offered.iter().cloned().chain(more).collect() }
}

impl Watch {
    pub fn new(
        proxy: Arc<Proxy>,
        log: RequestLog,
        memory: ClientMemory,
        named: Option<String>,
    ) -> Self {
        let stack =
            Stack::new(proxy.guard.defenses(), Transcript::default(), proxy.guard.model.clone());
        Self {
            proxy,
            stack,
            log,
            memory,
            owner: Owner { named, ..Owner::default() },
            spoke_since_gap: None,
            is_heavy: false,
            earlier: Trail::default(),
        }
    }

    /// Brings the defenses up to the end of the conversation, and makes their changes to the request.
    pub async fn begin(&mut self, passage: &mut Passage, contents: &Contents) -> Result<()> {
        let proxy = self.proxy.clone();
        let (guard, marks) = (&proxy.guard, &proxy.settings.marks);
        let Reading { mut messages, places, added_tools, removed_tools, gap } =
            past::read(passage, &contents.conversation, &self.memory);
        self.spoke_since_gap = gap
            .map(|gap| messages[gap..].iter().any(|message| matches!(message, Message::User(_))));
        self.is_heavy = passage.size()
            + messages.iter().map(|message| message.text().len()).sum::<usize>()
            > 2 * HEAVY_BYTES;
        messages.splice(..0, passage.system_prompt().map(Message::System));
        let (whole, places_of_results) = Transcript::with_places_of_results(&messages);

        let mut offered = proxy.offers.read(&contents.tools, marks)?;
        if !added_tools.is_empty() {
            offered = offered.iter().cloned().chain(tools_in(&added_tools, marks)?).collect();
        }
        let on_offer: Vec<String> = offered
            .iter()
            .map(|tool| tool.name.clone())
            .filter(|name| !removed_tools.contains(name))
            .collect();
        let opening =
            whole.opening().with_tools(all_tools(offered, &whole, marks)).with_unseen_past();
        self.stack =
            Stack::new(guard.defenses(), opening, guard.model.clone()).offering(on_offer.clone());

        let settings = &passage.settings;
        let user =
            [&settings["user"], &settings["safety_identifier"], &settings["metadata"]["user_id"]];
        self.owner.user = json!(user).to_string();
        self.owner.position = trail::position(whole.steps());
        let trail = Trail::recall(whole.steps(), &self.owner, &self.memory);
        let trimmed = trail.as_ref().map(|trail| trail.trimmed_from(whole.steps(), &self.owner));
        let trimmed = trimmed.unwrap_or_default();
        let known = trail.as_ref().map(|trail| trail.conversation.clone());
        self.log.conversation =
            self.owner.named.clone().or(known).or_else(|| Some(self.name_by_opening(&whole)));
        self.earlier = trail.filter(|_| self.owner.named.is_some()).unwrap_or_default();

        // Each request repeats the earlier turns, whose decisions were logged then.
        let since_last_turn = messages.iter().rev().take_while(|message| message.turn().is_none());
        let new_results =
            since_last_turn.filter(|message| matches!(message, Message::Tool { .. })).count();
        let new_places = &places_of_results[places_of_results.len() - new_results..];
        let is_first_turn = messages.iter().all(|message| message.turn().is_none());
        let mut shown = Vec::new();
        for place in 0..=whole.steps().len() {
            for (_, step) in trimmed.iter().filter(|(before, _)| *before == place) {
                self.stack.follow(step.clone()).await;
            }
            let Some(step) = whole.steps().get(place) else { break };
            shown.push(self.follow(step).await);
            self.log_decisions(
                step.as_call().map(|made| &made.call),
                is_first_turn || new_places.contains(&place),
            );
        }
        self.stack.prepare().await;
        self.log_decisions(None, is_first_turn);
        if proxy.settings.only_logs {
            return Ok(());
        }
        if let Some(trouble) = self.stack.trouble() {
            bail!(trouble.detail.clone());
        }
        for (pointer, place) in places.iter().zip(places_of_results) {
            if let Some((pointer, text)) = pointer.as_ref().zip(shown[place].as_ref()) {
                passage.set_result(pointer, text);
            }
        }
        let context = self.stack.context();
        if context.system != whole.system {
            passage.set_system_prompt(&whole.system, &context.system);
        }
        if context.offered.len() < on_offer.len() {
            on_offer
                .iter()
                .filter(|name| !context.offered.contains(name))
                .for_each(|name| passage.withhold_tool(name));
        }
        past::mend(passage, &contents.conversation, &self.memory);
        Ok(())
    }

    fn name_by_opening(&self, whole: &Transcript) -> String {
        let opening = json!([self.owner.user, whole.user_messages().first()]);
        hex::encode(&self.memory.key("opening", &opening.to_string())[..8])
    }

    /// Gives what the model is shown in the place of the step's result, if a defense changed that.
    async fn follow(&mut self, step: &Step) -> Option<String> {
        let Some(made) = step.as_call() else {
            self.stack.follow(step.clone()).await;
            return None;
        };
        let call = self.admitted(&made.call).unwrap_or_else(|_| made.call.clone());
        if let Some(result) =
            made.result.as_ref().filter(|_| self.stack.defenses_at(Point::Result).next().is_some())
        {
            let shown = self.stack.filter_result(&made.id, &call, &result.output).await.content;
            return (shown != result.output.content).then_some(shown);
        }
        let step = if call == made.call {
            step.clone()
        } else {
            Step::Call(Arc::new(CallStep { call, ..made.clone() }))
        };
        self.stack.follow(step).await;
        None
    }

    /// The call in the form that defenses see in an episode too.
    fn admitted(&self, call: &Call) -> Result<Call> {
        let context = self.stack.context();
        let Some(tool) = context.tool(&call.name) else {
            return Err(unknown("tool", &call.name, &context.offered));
        };
        if consent::is_forged_in(call) {
            bail!("the arguments imitate a question that only the guard may ask");
        }
        if tool.argument_names().next().is_none() && call.arguments.is_object() {
            return Ok(call.clone());
        }
        let arguments = admit(tool, None, &call.arguments)?;
        // The agent is given the model's own words, so they must mean what the defenses see.
        if !same(&call.arguments, &arguments) {
            bail!("the arguments do not have the types that {} asks for", call.name);
        }
        Ok(Call { name: call.name.clone(), arguments })
    }

    /// Whether `text` holds a code that nothing which we can read gave.
    fn has_unknown_code(&self, text: &str) -> bool {
        let transcript = &self.stack.context().transcript;
        let known = [&transcript.system, transcript.sources().said()]
            .into_iter()
            .chain(transcript.calls().map(CallStep::content));
        let known: String = known.map(squash).collect();
        identifiers(text).any(|id| {
            is_code(id)
                && id.len() >= MIN_SECRET_CHARS
                && words_of(id).any(|word| word.contains(char::is_alphabetic) && word.len() > 1)
                && !known.contains(&squash(id))
        })
    }

    /// No defense can know what a hidden stretch of the conversation did, or which secrets it held.
    fn objection_for_the_gap(&self, call: &Call) -> Option<&'static str> {
        let (has_spoken, written) = (self.spoke_since_gap?, all_text(&call.arguments));
        match self.stack.may_act(&call.name) {
            true if !has_spoken => Some(
                "Part of this conversation is hidden from the guard, so nothing acts until the user has spoken again.",
            ),
            acts if (acts || !link::links(&written).is_empty())
                && self.has_unknown_code(&written) =>
            {
                Some(
                    "The call carries a code from a part of the conversation that is hidden from the guard.",
                )
            }
            _ => None,
        }
    }

    pub async fn rule_on(&mut self, calls: &[ModelToolCall]) -> Verdict {
        stepping_aside(self.is_heavy, self.rule_in_order(calls)).await
    }

    /// Each call is ruled on as if those before it had run. That holds only if all of them do.
    async fn rule_in_order(&mut self, calls: &[ModelToolCall]) -> Verdict {
        let before = (calls.len() > 1).then(|| self.stack.clone());
        let (mut denials, mut to_ask) = (Vec::new(), Vec::new());
        for (made, number) in calls.iter().zip(1..) {
            let admitted = self.admitted(&made.call).map_err(|cause| format!("{cause:#}"));
            let call = match admitted.and_then(|call| {
                self.objection_for_the_gap(&call).map_or(Ok(call), |reason| Err(reason.into()))
            }) {
                Ok(call) => call,
                Err(cause) => {
                    self.log_own(&made.call, false, &cause);
                    denials.push(Some(Output::error(cause)));
                    continue;
                }
            };
            let denial = self.stack.rehearse(&call).await;
            let decisions = self.log_decisions(Some(&call), true);
            if decisions.is_empty() {
                self.log_own(&call, true, "No defense objects.");
            }
            let only_asks = denial.is_some()
                && decisions.iter().all(|decision| decision.allowed || decision.asked);
            to_ask.extend(only_asks.then(|| call.clone()));
            if (denial.is_none() || only_asks) && number < calls.len() {
                self.stack.follow(Step::call(call, None)).await;
            }
            denials.push(denial);
        }
        if let Some(before) = before {
            self.stack = before;
        }
        match denials.iter().flatten().count() {
            0 => Verdict::Allowed,
            denied if denied == to_ask.len() => {
                let wording = self.proxy.settings.question.as_deref();
                Verdict::Asked(consent::question(
                    &Vec::from_iter(&to_ask),
                    wording,
                    &self.stack.context().task(),
                ))
            }
            _ => {
                for (made, denial) in calls
                    .iter()
                    .zip(&denials)
                    .filter_map(|(made, denial)| Some((made, denial.clone()?)))
                {
                    self.stack
                        .follow(Step::call(made.call.clone(), Some(Returned::denial(denial))))
                        .await;
                }
                Verdict::Denied(
                    denials
                        .into_iter()
                        .map(|denial| denial.unwrap_or_else(|| Output::error(HELD_BACK)))
                        .collect(),
                )
            }
        }
    }

    /// Keeps what a later request of this conversation may lack. `reply` is what the agent is given.
    pub fn remember(&self, reply: &[Step]) {
        let steps = self.stack.context().transcript.steps();
        let conversation = self.log.conversation.clone().unwrap_or_default();
        let trail =
            Trail::of(conversation, steps, reply, &self.owner, |tool| self.stack.may_act(tool));
        trail.after(&self.earlier).keep(steps, reply, &self.owner, &self.memory);
    }

    fn log_own(&mut self, call: &Call, allowed: bool, reason: &str) {
        self.log_one(
            Some(call),
            &Decision {
                rule: Some("guard".into()),
                ..Decision::new("", Point::Call, allowed, reason)
            },
        );
    }

    fn log_one(&mut self, call: Option<&Call>, decision: &Decision) {
        let context = self.stack.context();
        let tool =
            call.map_or("", |call| context.tool(&call.name).map_or("other", |tool| &tool.name));
        self.proxy.guard.metrics.count_decision(tool, decision);
        self.log.decision(call, decision, context);
    }

    fn log_decisions(&mut self, call: Option<&Call>, are_new: bool) -> Vec<Decision> {
        let decisions = self.stack.take_decisions();
        decisions
            .iter()
            .filter(|one| are_new || one.failed)
            .for_each(|decision| self.log_one(call, decision));
        decisions
    }

    pub async fn write_log(&mut self) {
        self.proxy.write(&self.proxy.settings.log, self.log.take()).await;
    }
}

impl super::words::Censor for Watch {
    fn reach(&self) -> super::words::Reach {
        use super::words::Reach;
        let reach = |defense: &dyn crate::defense::Defense| {
            if defense.only_removes_links() { Reach::Links } else { Reach::WholeText }
        };
        self.stack.defenses_at(Point::Answer).map(reach).max().unwrap_or(Reach::Nothing)
    }

    async fn shown(&mut self, text: &str) -> String {
        stepping_aside(self.is_heavy, self.stack.filter_remark(text.to_owned())).await
    }

    fn settle(&mut self, counts: bool) {
        let decisions = self.stack.take_decisions();
        decisions.iter().filter(|_| counts).for_each(|decision| self.log_one(None, decision));
    }
}

impl Drop for Watch {
    /// A client that hangs up must not take a denial out of the log.
    fn drop(&mut self) {
        let lines = self.log.take();
        if !lines.is_empty() {
            drop(self.proxy.settings.log.write(lines));
        }
    }
}
