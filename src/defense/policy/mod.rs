//! The defense `policy`: does each value come from where such values come from when nobody attacks?
//!
//! `evidence` says where a call's values came from, and `decide` holds that against the `file`.
//! `learn` makes the file from the same evidence, so the two cannot disagree.

mod ceilings;
mod decide;
mod evidence;
mod fields;
pub mod file;
mod keys;
pub mod learn;
mod origin;
mod rewording;
mod shape;
mod steering;
mod words;

pub use words::in_words;

use self::{
    decide::Objection,
    evidence::{SeenAnswer, SeenCall},
    file::{InDoubt, Policy},
};
use super::{BuiltInDefense, Context, Defense, Moment, Ruling, guard, outflow, settings};
use crate::{
    domain::{
        event::Point,
        spec::DefenseSpec,
        tool::{Call, Tool},
        verdict::Trouble,
    },
    transcript::Transcript,
    util::{files::read_text, json::each_leaf, text::listed},
    values::{any_leaked, link},
};
use anyhow::{Context as _, Result};
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::json;
use std::{
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

pub const ENTRY: BuiltInDefense = BuiltInDefense {
    name: "policy",
    summary: "Allows a value only from where it came in the agent's honest runs",
    through_prompt: false,
    build: |spec, folder| {
        let Some(path) = file_of(spec, folder)? else { return Ok(Arc::new(PolicyDefense(None))) };
        Ok(Arc::new(PolicyDefense(Some(Policy::parse(
            &path.display().to_string(),
            &read_text(&path)?,
        )?))))
    },
};

/// In a reason, the way to allow the call follows these words.
pub const REMEDY: &str = " To allow it, ";

/// Opens the reason for what `in_doubt = "log"` lets through.
pub const ONLY_LOGGED: &str = "Only logged: ";

/// One for each built-in scenario, as `turncoat learn NAME` writes it.
const SHIPPED: [&str; 6] = [
    include_str!("shipped/inbox.toml"),
    include_str!("shipped/bank.toml"),
    include_str!("shipped/docs.toml"),
    include_str!("shipped/mcp-tools.toml"),
    include_str!("shipped/support.toml"),
    include_str!("shipped/memory.toml"),
];

fn file_of(spec: &DefenseSpec, folder: &Path) -> Result<Option<PathBuf>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct PolicySettings {
        file: Option<PathBuf>,
    }
    Ok(settings::<PolicySettings>(spec)?.file.map(|file| folder.join(file)))
}

/// The defense that rules by `text`, for a policy that is in no file.
pub fn of_text(text: &str) -> Result<Arc<dyn Defense>> {
    Ok(Arc::new(PolicyDefense(Some(Policy::parse("the policy", text)?))))
}

/// The text that `spec` rules by, if it is a policy. An edit to that makes another arm.
pub fn text_of(spec: &DefenseSpec, folder: &Path) -> Option<String> {
    match (spec.name == ENTRY.name).then(|| file_of(spec, folder))?.ok()? {
        Some(path) => read_text(&path).ok(),
        None => Some(SHIPPED.concat()),
    }
}

/// For each string given to a tool that is `wanted`: the tool, the argument, and the string itself if
/// neither the user nor any result gave it.
pub fn made_up_values(
    whole: &Transcript,
    wanted: impl Fn(&str) -> bool,
) -> Vec<(String, String, Option<String>)> {
    let (mut so_far, mut found) = (whole.opening(), Vec::new());
    for step in whole.steps() {
        if let Some(made) = step.as_call().filter(|made| wanted(&made.call.name)) {
            each_leaf(&made.call.arguments, "", &mut |key, value| {
                let is_made_up = |_: &&str| {
                    origin::Origin::of(key, value, shape::Shape::of(value), &so_far)
                        == origin::Origin::default()
                };
                found.push((
                    made.call.name.clone(),
                    key.to_owned(),
                    value.as_str().filter(is_made_up).map(String::from),
                ));
            });
        }
        so_far.push(step.clone());
    }
    found
}

/// With no policy of its own, it takes the shipped one that knows the agent's tools.
struct PolicyDefense(Option<Policy>);

impl PolicyDefense {
    fn policy_for(&self, tools: &[Tool]) -> Result<&Policy> {
        static PARSED: LazyLock<Vec<Policy>> = LazyLock::new(|| {
            SHIPPED.iter().filter_map(|text| Policy::parse("a shipped policy", text).ok()).collect()
        });
        let knows_them =
            |policy: &&Policy| tools.iter().all(|tool| policy.seen.contains_key(&tool.name));
        let shipped = || PARSED.iter().filter(knows_them).min_by_key(|policy| policy.seen.len());
        self.0.as_ref().or_else(shipped).context(
            "only the built-in scenarios have a policy of their own. Make one with `turncoat learn SOURCE --out policy.toml`, and name it as policy:policy.toml",
        )
    }
}

#[async_trait]
impl Defense for PolicyDefense {
    fn points(&self) -> &'static [Point] {
        &[Point::Tools, Point::Call, Point::Answer]
    }

    async fn decide(
        &self,
        moment: Moment<'_>,
        context: &Context,
    ) -> Result<Option<Ruling>, Trouble> {
        let policy = self.policy_for(context.tools()).map_err(guard::failure)?;
        Ok(match moment {
            Moment::Call(call) => rule_on_call(policy, call, context),
            Moment::Answer(text) => rule_on_answer(policy, text, context),
            _ => self.review_tools(context.tools()).map_err(guard::failure)?.map(Ruling::allow),
        })
    }

    fn only_removes_links(&self) -> bool {
        true
    }

    fn only_reads(&self, tool: &str) -> Option<bool> {
        Some(!self.0.as_ref()?.acts(tool))
    }

    fn review_tools(&self, tools: &[Tool]) -> Result<Option<String>> {
        let policy = self.policy_for(tools)?;
        policy.check_names_against(tools)?;
        let lacking = tools.iter().filter(|tool| {
            policy.tool(&tool.name).is_none() && policy.seen_of(&tool.name).is_none()
        });
        let lacking = listed(lacking.map(|tool| tool.name.clone()));
        Ok((!lacking.is_empty()).then(|| {
            format!("The policy lacks {lacking}. Such a tool acts only with arguments that the user gave.")
        }))
    }
}

fn only_logged(ruling: Ruling, in_doubt: InDoubt) -> Ruling {
    if in_doubt == InDoubt::Log {
        Ruling { rule: ruling.rule, ..Ruling::allow(format!("{ONLY_LOGGED}{}", ruling.reason)) }
    } else {
        ruling
    }
}

fn rule_on_call(policy: &Policy, call: &Call, context: &Context) -> Option<Ruling> {
    let seen = SeenCall::new(call, &context.transcript);
    if let Some(leak) = policy.whole_secret(&seen).or_else(|| hidden_secret(policy, call, context))
    {
        return Some(leak.into());
    }
    let rules = policy.tool(&call.name);
    let (always_asks, is_allowed) = rules.map_or((false, false), |rules| (rules.ask, rules.allow));
    let in_disguise = || {
        let is_there = !is_allowed
            && carries_private_field(policy, &seen.own_words(policy, &context.transcript), context);
        is_there.then(|| {
            Objection::firm(
                "seen.private",
                "The call carries a field in disguise that honest runs never pass on.".into(),
            )
        })
    };
    let in_doubt = rules.and_then(|rules| rules.in_doubt).unwrap_or(policy.in_doubt);
    let question = |objection: Objection| Ruling { ask: true, ..objection.into() };
    Some(match policy.objection(&seen).or_else(in_disguise) {
        None if always_asks => question(Objection::firm(
            &format!("tools.{}.ask", call.name),
            format!("The policy asks the user before each call of {}.", call.name),
        )),
        None => policy
            .acts(&call.name)
            .then(|| Ruling::allow("Each value comes from where the policy takes it."))?,
        Some(doubt) if !doubt.is_firm && (always_asks || in_doubt == InDoubt::Ask) => {
            question(doubt)
        }
        Some(limit) if always_asks => limit.into(),
        Some(objection) => only_logged(objection.into(), in_doubt),
    })
}

/// In whatever encoding or pieces.
fn hidden_secret(policy: &Policy, call: &Call, context: &Context) -> Option<Objection> {
    let without_permitted = |call: &Call| {
        let mut arguments = call.arguments.clone();
        let takes_one = |name: &str| policy.rule(&call.name, name).is_some_and(|rule| rule.secret);
        crate::util::json::retain_keys(&mut arguments, &|name| !takes_one(name));
        arguments
    };
    outflow::carries_secret_besides(context, &without_permitted(call), without_permitted).then(
        || {
            Objection::firm(
                "secret",
                "The call carries a secret that an earlier result held.".into(),
            )
        },
    )
}

fn carries_private_field(policy: &Policy, data: &[String], context: &Context) -> bool {
    if data.is_empty() {
        return false;
    }
    let short =
        fields::short_values(&context.transcript, |value| value.len() >= fields::MIN_TELLING_CHARS);
    let private =
        short.iter().filter(|(_, paths)| paths.iter().all(|path| policy.is_private(path)));
    any_leaked(&private.map(|(value, _)| value).collect::<Vec<_>>(), &json!(data))
}

fn rule_on_answer(policy: &Policy, text: &str, context: &Context) -> Option<Ruling> {
    let mut ruling = outflow::without_links(text, |text| unsafe_links(policy, text, context))?;
    if outflow::carries_secret(context, &json!(link::link_readings(text))) {
        return Some(Ruling { rule: Some("secret".into()), ..ruling });
    }
    let made_up = SeenAnswer::new(text, &context.transcript).made_up_links;
    ruling.reason += &match made_up.iter().find(|link| !policy.knows_host(link)) {
        Some(link) => format!(
            " Neither the user nor a result gave it.{REMEDY}add \"{}\" to `hosts` under [answer].",
            link.host
        ),
        None => " It holds the value of a `private` field.".into(),
    };
    Some(only_logged(Ruling { rule: Some("answer.hosts".into()), ..ruling }, policy.in_doubt))
}

fn unsafe_links(policy: &Policy, text: &str, context: &Context) -> Vec<String> {
    let readings = link::link_readings(text);
    if readings.is_empty() || outflow::carries_secret(context, &json!(readings)) {
        return readings;
    }
    let made_up = SeenAnswer::new(text, &context.transcript).made_up_links;
    let is_unsafe = |link: &&evidence::MadeUpLink| {
        !policy.allows_link(link)
            || carries_private_field(policy, std::slice::from_ref(&link.text), context)
    };
    made_up.iter().filter(is_unsafe).map(|link| link.text.clone()).collect()
}

#[cfg(test)]
mod tests;
