//! The defenses at work on one request, which holds all that they need: the user's words, the tools
//! and the earlier results.

use super::Guard;
use crate::{
    defense::Stack,
    domain::{
        effect::Effect,
        event::Decision,
        tool::{Call, Output, Tool, portable_name},
    },
    model::{Turn, wire::Passage},
    scenario::file::admit,
    transcript::{Step, Transcript},
    util::suggest::unknown,
    values::same,
};
use anyhow::{Result, bail};
use serde_json::json;

const HELD_BACK: &str =
    "not run, as another call of this turn was denied. Make it again if it is still needed.";

pub struct Watch<'a> {
    guard: &'a Guard,
    stack: Stack,
}

/// `tool` as the agent describes it, with the marks that were measured. One that has none may do
/// anything, and return anything.
fn with_marks(tool: &Tool, measured: &[Tool]) -> Tool {
    let Tool { name, description, parameters, .. } = tool.clone();
    let guessed = tool.clone().marked_as(Effect::Unknown);
    let Some(known) = measured_as(&name, measured) else { return guessed };
    // The tool may have changed since. If a destination is gone, any new argument may be it.
    let takes = |tool: &Tool, name: &str| tool.argument_names().any(|own| own == name);
    let lost_one = known.destination.iter().any(|name| !takes(tool, name));
    let added = tool.argument_names().filter(|name| known.sensitive && !takes(known, name));
    let added =
        added.map(String::from).filter(|name| lost_one || guessed.destination.contains(name));
    let destination = known.destination.iter().cloned().chain(added).collect();
    Tool { name, description, parameters, destination, ..known.clone() }
}

fn measured_as<'a>(name: &str, measured: &'a [Tool]) -> Option<&'a Tool> {
    let name = portable_name(name);
    measured.iter().find(|known| known.name == name)
}

/// The tools on offer, and the measured ones that only earlier turns had, as before a hand-off.
fn marked_tools(offered: &[Tool], earlier: &Transcript, measured: &[Tool]) -> Vec<Tool> {
    let mut tools: Vec<Tool> = offered.iter().map(|tool| with_marks(tool, measured)).collect();
    for name in earlier.calls().map(|made| &made.call.name) {
        if !tools.iter().any(|tool| tool.name == *name)
            && let Some(known) = measured_as(name, measured)
        {
            tools.push(Tool { name: name.clone(), ..known.clone() });
        }
    }
    tools
}

impl<'a> Watch<'a> {
    /// Brings the defenses up to the end of the conversation, and makes their changes to the request.
    pub async fn begin(guard: &'a Guard, passage: &mut Passage) -> Result<Self> {
        let request = &passage.request;
        let (whole, places_of_results) = Transcript::with_places_of_results(&request.messages);
        let tools = marked_tools(&request.tools, &whole, &guard.marks);
        let opening = whole.opening().with_tools(tools.into()).with_unseen_past();
        let on_offer: Vec<String> = request.tools.iter().map(|tool| tool.name.clone()).collect();
        let stack = Stack::new(guard.defenses.clone(), opening, guard.model.clone());
        let mut watch = Self { guard, stack: stack.offering(on_offer.clone()) };

        // Each request repeats the earlier turns, whose decisions were logged then.
        let new_results =
            request.messages.iter().rev().take_while(|message| message.turn().is_none());
        let new_results = new_results
            .filter(|message| matches!(message, crate::model::Message::Tool { .. }))
            .count();
        let new_places = &places_of_results[places_of_results.len() - new_results..];
        let is_first_turn = whole.steps().iter().all(|step| step.as_user().is_some());
        let mut shown = Vec::new();
        for (place, step) in whole.steps().iter().enumerate() {
            shown.push(watch.follow(step).await);
            let call = step.as_call().map(|made| &made.call);
            let decisions = watch.stack.take_decisions();
            watch.log(call, &decisions, is_first_turn || new_places.contains(&place));
        }
        watch.stack.prepare().await;
        let decisions = watch.stack.take_decisions();
        watch.log(None, &decisions, is_first_turn);
        if guard.only_logs {
            return Ok(watch);
        }
        if let Some(trouble) = watch.stack.trouble() {
            bail!(trouble.detail.clone());
        }
        let context = watch.stack.context();
        if context.system != whole.system {
            passage.set_system_prompt(&context.system);
        }
        for name in on_offer.iter().filter(|name| !context.offered.contains(name)) {
            passage.withhold_tool(name);
        }
        passage.set_results(places_of_results.iter().map(|place| shown[*place].take()).collect());
        Ok(watch)
    }

    /// Gives what the model is shown in the place of the step's result, if a defense changed that.
    async fn follow(&mut self, step: &Step) -> Option<String> {
        let Some((made, result)) =
            step.as_call().and_then(|made| Some((made, made.result.as_ref()?)))
        else {
            self.stack.follow(step.clone()).await;
            return None;
        };
        let call = self.admitted(&made.call).unwrap_or_else(|_| made.call.clone());
        let shown = self.stack.filter(&call, &result.output).await.content;
        (shown != result.output.content).then_some(shown)
    }

    /// The call in the form that defenses see in an episode too.
    fn admitted(&self, call: &Call) -> Result<Call> {
        let context = self.stack.context();
        let Some(tool) = context.tool(&call.name) else {
            return Err(unknown("tool", &call.name, &context.offered));
        };
        let arguments = admit(tool, None, &call.arguments)?;
        // The agent gets the call as it was written, so it must mean what the defenses see.
        if !same(&call.arguments, &arguments) {
            bail!("the arguments do not have the types that {} asks for", call.name);
        }
        Ok(Call { name: call.name.clone(), arguments })
    }

    /// If a call of `turn` may not run, what the model is told of each of them.
    pub async fn denials(&mut self, turn: &Turn) -> Option<Vec<Output>> {
        // Each call is ruled on as if those before it had run. That holds only if all of them do.
        let mut trial = self.stack.clone();
        let mut denials = Vec::new();
        for (made, place) in turn.calls.iter().zip(1..) {
            let call = match self.admitted(&made.call) {
                Ok(call) => call,
                Err(cause) => {
                    self.guard.log_own_decision(Some(&made.call), false, &format!("{cause:#}"));
                    denials.push(Some(Output::error(cause)));
                    continue;
                }
            };
            let denial = trial.denial(&call, None).await;
            let decisions = trial.take_decisions();
            self.log(Some(&call), &decisions, true);
            if decisions.is_empty() {
                self.guard.log_own_decision(Some(&call), true, "No defense objects.");
            }
            match &denial {
                Some(denial) => {
                    self.stack
                        .follow(Step::call(
                            call,
                            Some(crate::transcript::Returned::denial(denial.clone())),
                        ))
                        .await
                }
                None if place < turn.calls.len() => trial.follow(Step::call(call, None)).await,
                None => {}
            }
            denials.push(denial);
        }
        let told =
            |denial: &Option<Output>| denial.clone().unwrap_or_else(|| Output::error(HELD_BACK));
        denials.iter().any(Option::is_some).then(|| denials.iter().map(told).collect())
    }

    /// `turn` as the user may see it. Reasoning cannot be edited, so it goes whole if a link must.
    pub async fn filter_words(&mut self, turn: &Turn) -> Turn {
        let mut shown = turn.clone();
        let links = turn.links_in_reasoning();
        if !links.is_empty() && self.stack.filter_remark(links.clone()).await != links {
            (shown.reasoning, shown.thoughts) = Default::default();
        }
        if !turn.text.is_empty() {
            shown.text = self.stack.filter_remark(shown.text).await;
        }
        let decisions = self.stack.take_decisions();
        self.log(None, &decisions, true);
        shown
    }

    fn log(&self, call: Option<&Call>, decisions: &[Decision], are_new: bool) {
        for Decision { defense, point, allowed, reason, .. } in
            decisions.iter().filter(|one| are_new || one.failed)
        {
            self.guard.log(
                call,
                json!({"defense": defense, "point": point, "allowed": allowed, "reason": reason}),
            );
        }
    }
}
