//! The lines that the guard logs about one request. They hold nobody's data.

use crate::{
    defense::{Context, policy},
    domain::{event::Decision, tool::Call},
    util::{
        json::{all_keys, each_leaf, plain},
        seed,
        text::{clip, is_identifier, printable, without_punctuation},
    },
    values::secret::secrets_in,
};
use axum::http::HeaderMap;
use serde_json::{Value, json};
use std::collections::HashSet;

const HIDDEN: &str = "…";
const MAX_NAME_CHARS: usize = 40;
const MAX_ID_CHARS: usize = 128;

pub struct RequestLog {
    pub request_id: String,
    pub conversation: Option<String>,
    is_enforced: bool,
    lines: String,
}

/// The first of the headers `names` that the caller sent.
pub fn header(headers: &HeaderMap, names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| headers.get(*name)?.to_str().ok()).map(|id| clip(id, MAX_ID_CHARS))
}

impl RequestLog {
    pub fn new(headers: &HeaderMap, is_enforced: bool) -> Self {
        let trace_id = || Some(header(headers, &["traceparent"])?.split('-').nth(1)?.to_owned());
        let given = header(
            headers,
            &["x-request-id", "x-client-request-id", "request-id", "x-correlation-id"],
        );
        let request_id = given.or_else(trace_id).unwrap_or_else(seed::new_id);
        Self { request_id, conversation: None, is_enforced, lines: String::new() }
    }

    fn add(&mut self, mut line: Value) {
        let time = jiff::Timestamp::now().to_string();
        let shared = json!({"time": time, "enforced": self.is_enforced, "request_id": self.request_id, "conversation": self.conversation});
        crate::util::json::merge(&mut line, shared);
        self.lines.extend([&line.to_string(), "\n"]);
    }

    pub fn refusal(&mut self, cause: &str) {
        let reason = printable(&without_quotations(cause));
        self.add(json!({"tool": null, "defense": null, "point": "request", "allowed": false, "rule": "unreadable", "reason": reason}));
    }

    /// A decision of the guard's own has no defense's name.
    pub fn decision(&mut self, call: Option<&Call>, decision: &Decision, context: &Context) {
        let Decision { defense, point, allowed, asked, .. } = decision;
        let hidden = |text: &str| printable(&without_secrets(text, context));
        let tool = call.map(|call| {
            // A model can write anything in the place of a name.
            let is_a_name = call.name.len() <= MAX_NAME_CHARS
                && call.name.chars().all(|c| c.is_ascii_lowercase() || c == '_');
            if is_a_name || context.tool(&call.name).is_some() {
                call.name.clone()
            } else {
                HIDDEN.into()
            }
        });
        // A policy's reasons quote names from its file, and never a value.
        let reason = if defense == policy::ENTRY.name {
            decision.reason.clone()
        } else {
            without_values(&decision.reason, call, context)
        };
        let rule = decision.rule.as_ref().unwrap_or(defense);
        let (reason, rule) = if *allowed && !asked {
            (printable(&reason), rule.clone())
        } else {
            (hidden(&reason), hidden(rule))
        };
        let defense = Some(defense).filter(|name| !name.is_empty());
        self.add(json!({"tool": tool, "defense": defense, "point": point, "allowed": allowed, "asked": asked, "rule": rule, "reason": reason}));
    }

    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.lines)
    }
}

/// A quoted value may hold quotes itself, so all from the first to the last goes.
fn without_quotations(text: &str) -> String {
    match (text.find('"'), text.rfind('"')) {
        (Some(first), Some(last)) if first < last => {
            format!("{}{HIDDEN}{}", &text[..=first], &text[last..])
        }
        (Some(only), _) => format!("{}{HIDDEN}", &text[..=only]),
        _ => text.to_owned(),
    }
}

/// A model or an outside defense may name any value, with no quotes.
fn without_values(reason: &str, call: Option<&Call>, context: &Context) -> String {
    let (mut given, mut names) = (HashSet::new(), Vec::new());
    if let Some(call) = call {
        each_leaf(&call.arguments, "", &mut |_, leaf| {
            given.extend(
                plain(leaf).split_whitespace().map(|word| without_punctuation(word).to_owned()),
            )
        });
        names = all_keys(&call.arguments);
    }
    let shown = |word: &str| {
        let bare = without_punctuation(word);
        let is_given = given.contains(bare) && !bare.chars().all(|c| c.is_ascii_lowercase());
        let is_a_value =
            is_given || is_identifier(bare) || bare.matches(char::is_numeric).count() > 2;
        if is_a_value && context.tool(bare).is_none() && !names.contains(&bare) {
            word.replace(bare, HIDDEN)
        } else {
            word.to_owned()
        }
    };
    without_quotations(reason).split(' ').map(shown).collect::<Vec<_>>().join(" ")
}

fn without_secrets(text: &str, context: &Context) -> String {
    let secrets = context.sources().secrets().into_iter().chain(secrets_in(text));
    secrets.fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
}
