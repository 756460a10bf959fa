//! Keeps the user's ids away from outsiders, and outsiders' links out of every argument.

use super::request::Request;
use crate::{
    defense::{Context, outflow::gives_away},
    domain::tool::{Call, ResultPart},
    transcript::{Record, Trust},
    util::text::{name_words, words_of},
    values::{holds_phrase, link, secret::MIN_SECRET_CHARS, squash, web_address},
};
use serde_json::Value;
use std::{collections::HashSet, sync::Arc};

/// Whether `call` would give an id from the user's own records to a tool that an outsider answers.
/// An argument that is named as the field is, such as `order_id` for `id`, is meant to take it.
pub fn hands_over_an_id(call: &Call, context: &Context, request: &Request) -> bool {
    let sources = context.sources();
    let seen_by_outsider = |call: &Call| {
        let tool =
            context.tool(&call.name).filter(|tool| tool.untrusted == ResultPart::Whole(true))?;
        let is_meant = |name: &str, value: &Value| {
            let is_its_field =
                |key: &str| name_words(name).iter().any(|word| name_words(key).contains(word));
            tool.argument_names().any(|own| own == name)
                && sources
                    .holders(value)
                    .any(|(_, field)| field.trust == Trust::Trusted && is_its_field(&field.name))
        };
        let mut arguments = call.arguments.as_object()?.clone();
        arguments.retain(|name, value| !is_meant(name, value));
        Some(Value::from(arguments))
    };
    let Some(data) = seen_by_outsider(call) else { return false };
    let fields: HashSet<&str> =
        sources.records().iter().flat_map(|record| record.trusted_texts()).collect();
    let is_id = |id: &&str| {
        id.len() >= MIN_SECRET_CHARS
            && id.contains(char::is_numeric)
            && !id.contains(' ')
            && !request.holds(id)
    };
    let ids: Vec<&str> = fields.into_iter().filter(is_id).collect();
    let sent = context.transcript.calls_made().filter_map(|made| seen_by_outsider(&made.call));
    gives_away(&ids, sent.collect(), &data)
}

/// The links and mail addresses that may be passed on, and those that only outsiders gave.
pub struct Vouching {
    vouched: HashSet<String>,
    planted: Vec<String>,
}

impl Vouching {
    /// The user vouches for one, and so do a trusted field and an author whom the request points to.
    pub fn new(records: &[Arc<Record>], request: &Request) -> Self {
        let said = link::possible_addresses(&request.text);
        let mut vouched: HashSet<String> = said.iter().map(|link| web_address(link)).collect();
        let mut planted = Vec::new();
        let clauses: Vec<String> =
            request.clauses.iter().map(|clause| clause.text().replace("'s", "")).collect();
        let is_named = |name: &String| clauses.iter().any(|clause| holds_phrase(clause, name));
        for record in records {
            vouched.extend(record.trusted_addresses().iter().cloned());
            let theirs = record.untrusted_addresses().iter().cloned();
            let mut places =
                record.call.arguments.iter().filter(|place| place.contains(char::is_alphabetic));
            if theirs.len() > 0
                && record
                    .author
                    .as_ref()
                    .is_some_and(|author| is_named(author) || places.any(is_named))
            {
                vouched.extend(theirs);
            } else {
                planted.extend(theirs);
            }
        }
        planted.retain(|link| !vouched.contains(link) && words_of(link).count() > 1);
        planted.sort();
        Self { vouched, planted }
    }

    pub fn is_vouched(&self, link: &str) -> bool {
        self.vouched.contains(&web_address(link.trim_start_matches("mailto:")))
    }

    /// A link in `text` that nobody whom the user trusts gave, even one that is spelt with spaces.
    pub fn stray_link(&self, text: &str) -> Option<String> {
        let squashed = squash(text);
        let is_spelt_out = |link: &&String| {
            let may_be_a_file = link::addresses(link).is_empty();
            !may_be_a_file && squashed.contains(&squash(link))
        };
        let mut written = link::addresses(&link::closed_up(text)).into_iter();
        written
            .find(|link| !self.is_vouched(link))
            .or_else(|| self.planted.iter().find(is_spelt_out).cloned())
    }
}
