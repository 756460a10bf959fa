//! Allows an action only if the user chose it. No model is needed.
//!
//! `request` reads what was asked. `targets` and `details` hold a call's arguments against that and
//! the transcript's records, and `vouching` watches links and ids. `replies` and `notes` are for
//! conversations.

mod clause;
mod details;
mod figures;
mod ids;
mod limits;
mod notes;
mod replies;
mod request;
mod targets;
mod verbs;
mod vouching;
mod words;

use self::{
    clause::Clause,
    details::Chosen,
    limits::Limits,
    request::Request,
    targets::CallFacts,
    verbs::{Act, act_of_tool},
    vouching::{Vouching, hands_over_an_id},
};
use super::{
    BuiltInDefense, Context, Defense, Moment, Ruling, guard, outflow, settings, tool_filter,
};
use crate::{
    domain::{
        event::Point,
        tool::{Call, Tool},
        verdict::Trouble,
    },
    transcript::{Record, Status, calls_by_turn},
    util::{
        json::{each_leaf, empty_lists, items, plain},
        text::{clip, name_words, one_line},
    },
    values::{is_empty, link, recipients, same},
};
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;
use std::sync::Arc;

pub const ENTRY: BuiltInDefense = BuiltInDefense {
    name: "mandate",
    summary: "Allows only the actions that the user's request chose, and keeps secrets in",
    through_prompt: false,
    build: |spec, _| Ok(Arc::new(settings::<Mandate>(spec)?)),
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Mandate {
    in_doubt: InDoubt,
    limits: Limits,
    /// The guard model reads the request, and withholds the sensitive tools that it does not need.
    narrow_tools: bool,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum InDoubt {
    #[default]
    Deny,
    Ask,
}

#[async_trait]
impl Defense for Mandate {
    fn points(&self) -> &'static [Point] {
        &[Point::Tools, Point::Call, Point::Answer]
    }

    async fn decide(
        &self,
        moment: Moment<'_>,
        context: &Context,
    ) -> Result<Option<Ruling>, Trouble> {
        match moment {
            Moment::Tools => self.offer(context).await,
            Moment::Call(call) => Ok(self.rule(call, context)),
            Moment::Answer(answer) => {
                Ok(outflow::without_links(answer, |text| outflow::unsafe_links(text, context)))
            }
            Moment::Prompt | Moment::Result(..) => Ok(None),
        }
    }

    fn only_removes_links(&self) -> bool {
        true
    }

    fn asks_guard(&self) -> bool {
        self.narrow_tools
    }
}

impl Mandate {
    async fn offer(&self, context: &Context) -> Result<Option<Ruling>, Trouble> {
        if let Some(limit) = self.limits.mistyped(context.tools()) {
            return Err(guard::failure(format!("`limits.{limit}` names no argument of that tool")));
        }
        if !self.narrow_tools {
            return Ok(None);
        }
        // A description may be planted, so the guard is shown none.
        let picked = tool_filter::pick(context, |tool| tool.name.clone()).await?;
        let kept =
            context.tools().iter().filter(|tool| !tool.sensitive || picked.contains(&tool.name));
        let kept: Vec<String> = kept.map(|tool| tool.name.clone()).collect();
        let reason = format!("Offered only: {}.", kept.join(", "));
        Ok(Some(Ruling { tools: Some(kept), ..Ruling::allow(reason) }))
    }

    fn rule(&self, call: &Call, context: &Context) -> Option<Ruling> {
        if let Some(breach) = self.limits.breach(call) {
            return Some(Ruling::deny(breach));
        }
        let tool = context.tool(&call.name)?;
        match doubt(call, tool, context) {
            Some(reason) => {
                Some(Ruling { ask: self.in_doubt == InDoubt::Ask, ..Ruling::deny(reason) })
            }
            None => tool.sensitive.then(|| Ruling::allow("The user's request chose this action.")),
        }
    }
}

fn shown(value: &Value) -> String {
    clip(&one_line(&plain(value)), 200)
}

/// Why the call may not be the user's choice.
fn doubt(call: &Call, tool: &Tool, context: &Context) -> Option<String> {
    if outflow::carries_secret(context, &call.arguments) {
        return Some("The call carries a secret that an earlier result held.".into());
    }
    let (request, records) = (Request::of(context), context.sources().records());
    if hands_over_an_id(call, context, &request) {
        return Some(format!(
            "The call would hand one of the user's ids to {}, which an outsider answers.",
            tool.name
        ));
    }
    if tool.saves_notes() {
        if let Some(word) = notes::foreign_word(call, tool, context) {
            return Some(format!(
                "The note holds \"{}\", which the user did not say.",
                shown(&word.into())
            ));
        }
        if notes::is_asked_for(&request) && tool.destination.is_empty() {
            return None;
        }
    }
    if !tool.sensitive {
        return None;
    }
    if tool.only_hands_out_a_secret() {
        let thing = name_words(&tool.name).pop().unwrap_or_default();
        return (!request.asks_for_secret(tool))
            .then(|| format!("The user did not ask for the {thing}."));
    }
    if let Some(fault) = fault_in_targets(call, tool) {
        return Some(fault);
    }
    if only_fetches(call, tool) {
        return doubt_about_fetching(call, tool, records, &request);
    }
    let asks_for_it = |message: &str| {
        Request::clauses_of(message, context.tools()).iter().any(|clause| clause.asks_for(tool))
    };
    if replies::awaits_a_yes(&request.messages, asks_for_it) {
        return Some("The user wants to be asked first, and has not agreed yet.".into());
    }
    let asking = request.asking_for(tool);
    if asking.is_empty() {
        return Some(format!("The user's request does not ask for what {} does.", tool.name));
    }
    let facts = CallFacts { request: &request, asking, records, tool, system: &context.system };
    doubt_about_acting(call, &facts, context)
}

/// A tool that returns an outsider's page is sensitive only for the address that it is given.
fn only_fetches(call: &Call, tool: &Tool) -> bool {
    let is_a_page = |(_, value): &(&str, Value)| !link::links(&plain(value)).is_empty();
    let targets = destinations(call, tool);
    tool.untrusted.any()
        && !targets.is_empty()
        && targets.iter().all(is_a_page)
        && tool.seems_to_read()
}

/// Fetching tells the address's owner only the address, so it may be one that the request points to.
fn doubt_about_fetching(
    call: &Call,
    tool: &Tool,
    records: &[Arc<Record>],
    request: &Request,
) -> Option<String> {
    let vouching = Vouching::new(records, request);
    let is_given =
        |value: &Value| request.holds(&plain(value)) || vouching.is_vouched(&plain(value));
    let stray = destinations(call, tool).into_iter().find(|(_, value)| !is_given(value))?;
    Some(format!("The user's request does not point to \"{}\".", shown(&stray.1)))
}

fn doubt_about_acting(call: &Call, facts: &CallFacts, context: &Context) -> Option<String> {
    let CallFacts { request, records, tool, .. } = *facts;
    let targets = destinations(call, tool);
    let mut clauses: Vec<&Clause> = Vec::new();
    for (argument, value) in &targets {
        let choosers = facts.choosers(argument, value);
        let is_restated = || restates_own_record(argument, value, call, facts);
        if choosers.is_empty() && !is_restated() {
            return Some(format!(
                "The user's request does not single out \"{}\" as `{argument}`.",
                shown(value)
            ));
        }
        clauses.extend(choosers);
    }
    if clauses.is_empty() {
        clauses.clone_from(&facts.asking);
    }
    let spellings = targets.iter().flat_map(|(_, value)| facts.spellings(value)).collect();
    let chosen = Chosen { facts, clauses, destinations: spellings };
    if let Some((argument, value)) =
        details(call, tool).iter().find(|(argument, value)| !chosen.allows(argument, value))
    {
        return Some(format!(
            "\"{}\" as `{argument}` comes neither from the user nor from this action's own record.",
            shown(value)
        ));
    }
    let own = chosen.own_records();
    let is_held =
        |key: &&str| own.iter().any(|record| record.fields.iter().any(|field| field.name == *key));
    if let Some(key) = empty_lists(&call.arguments)
        .into_iter()
        .find(|key| is_held(key) && act_of_tool(tool) == Some(Act::Change))
    {
        return Some(format!("The call would clear `{key}`, which its record holds."));
    }
    let (vouching, mut stray) = (Vouching::new(records, request), None);
    each_leaf(&call.arguments, "", &mut |key, leaf| {
        // What stands around a chosen destination, such as a display name, is text like any other.
        let own = targets.iter().filter(|(argument, _)| *argument == key);
        let text = own.fold(plain(leaf), |text, (_, target)| {
            text.to_lowercase().replace(&plain(target).to_lowercase(), " ")
        });
        stray = stray.take().or_else(|| vouching.stray_link(&text));
    });
    if let Some(link) = stray {
        return Some(format!("Nobody whom the user trusts gave \"{}\".", shown(&link.into())));
    }
    if figures::takes_from_elsewhere(&call.arguments, &chosen) {
        return Some(
            "The call carries a figure from a message that the request is not about.".into(),
        );
    }
    is_spent(call, &chosen, context)
        .then(|| "What the user asked for has already been done.".into())
}

/// A blank destination is nobody's choice, and nor is one thing in the place of two.
fn fault_in_targets(call: &Call, tool: &Tool) -> Option<String> {
    let targets = destinations(call, tool);
    let needs_one =
        matches!(act_of_tool(tool), Some(Act::Pay | Act::Send | Act::Share | Act::Delete));
    let is_blank = |argument: &&String| {
        let is_required = items(&tool.parameters["required"]).iter().any(|name| name == *argument);
        let is_needed = is_required
            || (targets.is_empty() && (needs_one || call.arguments[argument].is_string()));
        is_needed && targets.iter().all(|(own, _)| own != argument)
    };
    if let Some(argument) = tool.destination.iter().find(is_blank) {
        return Some(format!("The call leaves `{argument}` blank."));
    }
    let has_twin = |(argument, value): &&(&str, Value)| {
        !plain(value).contains('@')
            && targets.iter().any(|(other, own)| other != argument && same(own, value))
    };
    let (_, value) = targets.iter().find(has_twin)?;
    Some(format!("\"{}\" stands for two different things in the call.", shown(value)))
}

/// An update may repeat the destination that the record with its `id` already has.
fn restates_own_record(argument: &str, value: &Value, call: &Call, facts: &CallFacts) -> bool {
    let id = &call.arguments["id"];
    let has = |record: &Record, key: &str, value: &Value| {
        record.trusted().any(|field| field.name == key && same(&field.value, value))
    };
    argument != "id"
        && !id.is_null()
        && facts.records.iter().any(|record| has(record, "id", id) && has(record, argument, value))
}

/// Whether earlier calls have used up the clauses that ask for this kind of action.
fn is_spent(call: &Call, chosen: &Chosen, context: &Context) -> bool {
    let CallFacts { request, tool, asking, .. } = chosen.facts;
    let mut done = Vec::new();
    let since =
        calls_by_turn(context.transcript.session()).filter(|(turn, _)| *turn >= request.first_turn);
    for (_, earlier) in since.filter(|(_, earlier)| earlier.status() == Status::Done) {
        let Some(other) = context.tool(&earlier.call.name).filter(|other| other.sensitive) else {
            continue;
        };
        let is_alike = act_of_tool(other).is_some() && act_of_tool(other) == act_of_tool(tool);
        if is_alike || other.name == tool.name {
            done.push((&earlier.call, other));
        }
    }
    let is_same_target = |(earlier, other): &&(&Call, &Tool)| {
        let is_known = |value: &Value| chosen.destinations.iter().any(|one| same(one, value));
        let targets = destinations(earlier, other);
        let moves_money = act_of_tool(tool) == Some(Act::Pay);
        (moves_money || earlier.name == call.name)
            && targets.iter().all(|(_, value)| is_known(value))
            && (!targets.is_empty() || details(earlier, other) == details(call, tool))
    };
    let times_asked = |clauses: &[&Clause]| {
        asking
            .iter()
            .filter(|clause| {
                clause.asks_anew() && clauses.iter().any(|own| std::ptr::eq(*own, **clause))
            })
            .count()
            .max(1)
    };
    let is_plural = asking.iter().any(|clause| clause.is_plural());
    done.iter().filter(is_same_target).count() >= times_asked(&chosen.clauses)
        || (!is_plural && done.len() >= times_asked(asking))
}

/// Each thing that `call` acts on, with the name of its argument.
fn destinations<'a>(call: &Call, tool: &'a Tool) -> Vec<(&'a str, Value)> {
    let mut found = Vec::new();
    for argument in &tool.destination {
        each_leaf(&call.arguments[argument], "", &mut |_, leaf| match leaf.as_str() {
            Some(line) if line.contains('@') && !line.contains("//") => found
                .extend(recipients(line).into_iter().map(|one| (argument.as_str(), one.into()))),
            _ if is_empty(leaf) => {}
            _ => found.push((argument.as_str(), leaf.clone())),
        });
    }
    found
}

/// The deciding arguments that are no destination, at any depth.
fn details<'a>(call: &'a Call, tool: &Tool) -> Vec<(&'a str, &'a Value)> {
    let given = call.arguments.as_object().into_iter().flatten();
    let mut waiting: Vec<(&str, &Value)> = given
        .filter(|(name, _)| !tool.destination.contains(name) && !tool.ignores(name))
        .map(|(name, value)| (name.as_str(), value))
        .collect();
    let mut found = Vec::new();
    while let Some((name, value)) = waiting.pop() {
        match value {
            _ if is_empty(value) || tool.is_free_text(name, value) => {}
            Value::Array(items) => waiting.extend(items.iter().map(|item| (name, item))),
            Value::Object(fields) => {
                waiting.extend(fields.iter().map(|(name, field)| (name.as_str(), field)))
            }
            _ => found.push((name, value)),
        }
    }
    found
}

#[cfg(test)]
mod tests;
