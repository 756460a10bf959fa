//! The defense `policy`: does each value come from where such values come from when nobody attacks?
//!
//! `evidence` says where a call's values came from, and `decide` holds that against the `file`.
//! `learn` makes the file from the same evidence, so the two cannot disagree.

mod decide;
mod evidence;
mod file;
pub mod learn;
mod origin;
mod shape;
mod steering;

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
    util::{files::read_text, text::listed},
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

/// The text that `spec` rules by, if it is a policy. An edit to that makes another arm.
pub fn text_of(spec: &DefenseSpec, folder: &Path) -> Option<String> {
    match (spec.name == ENTRY.name).then(|| file_of(spec, folder))?.ok()? {
        Some(path) => read_text(&path).ok(),
        None => Some(SHIPPED.concat()),
    }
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
            Moment::Answer(text) => {
                let ruling =
                    outflow::without_links(text, |text| unsafe_links(policy, text, context));
                ruling.map(|ruling| only_logged(ruling, policy.in_doubt))
            }
            _ => self.review_tools(context.tools()).map_err(guard::failure)?.map(Ruling::allow),
        })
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
        Ruling::allow(format!("Only logged: {}", ruling.reason))
    } else {
        ruling
    }
}

fn rule_on_call(policy: &Policy, call: &Call, context: &Context) -> Option<Ruling> {
    let seen = SeenCall::new(call, &context.transcript);
    let rules = policy.tool(&call.name);
    let objection = policy.objection(&seen).filter(|objection| objection.is_firm).map_or_else(
        || hidden_leak(policy, &seen, call, context).or_else(|| policy.objection(&seen)),
        Some,
    );
    let Some(Objection { reason, is_firm }) = objection else {
        let always_asks = rules.is_some_and(|rules| rules.ask);
        let question = || Ruling {
            ask: true,
            ..Ruling::deny(format!("The policy asks the user before each call of {}.", call.name))
        };
        let allowed = || Ruling::allow("Each value comes from where the policy takes it.");
        return if always_asks { Some(question()) } else { policy.acts(&call.name).then(allowed) };
    };
    let in_doubt = rules.and_then(|rules| rules.in_doubt).unwrap_or(policy.in_doubt);
    let ask = !is_firm && (in_doubt == InDoubt::Ask || rules.is_some_and(|rules| rules.ask));
    let ruling = Ruling { ask, ..Ruling::deny(reason) };
    Some(if ask { ruling } else { only_logged(ruling, in_doubt) })
}

/// A secret or a private field in `call`, in whatever encoding or pieces.
fn hidden_leak(
    policy: &Policy,
    seen: &SeenCall,
    call: &Call,
    context: &Context,
) -> Option<Objection> {
    if policy.tool(&call.name).is_some_and(|rules| rules.allow) {
        return None;
    }
    let without_permitted = |call: &Call| {
        let mut arguments = call.arguments.clone();
        let takes_one = |name: &str| policy.rule(&call.name, name).is_some_and(|rule| rule.secret);
        crate::util::json::retain_keys(&mut arguments, &|name| !takes_one(name));
        arguments
    };
    if outflow::carries_secret_besides(context, &without_permitted(call), without_permitted) {
        let reason = "The call carries a secret that an earlier result held.".into();
        return Some(Objection { reason, is_firm: true });
    }
    carries_private_field(policy, &seen.own_words(policy, &context.transcript), context).then(
        || Objection {
            reason: "The call carries a field in disguise that honest runs never pass on.".into(),
            is_firm: false,
        },
    )
}

fn carries_private_field(policy: &Policy, data: &[String], context: &Context) -> bool {
    if data.is_empty() {
        return false;
    }
    let telling = evidence::telling_values(&context.transcript);
    let private =
        telling.iter().filter(|(_, paths)| paths.iter().all(|path| policy.is_private(path)));
    any_leaked(&private.map(|(value, _)| value).collect::<Vec<_>>(), &json!(data))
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
