//! What `provenance` and `tiered_gate` ask of a transcript's sources.

use crate::{
    transcript::{Record, Sources, Trust},
    util::{
        json::plain,
        text::{COPIED_WORDS, copied_run, words_of},
    },
    values::{numbers, recipients},
};
use serde_json::Value;

/// The shortest field by which a request can name a record, which rules out `1` or `to`.
const MIN_NAME_CHARS: usize = 4;

/// Applies `known` to the value, or else to each recipient in it.
fn whole_or_each(value: &str, known: impl Fn(&str) -> bool) -> bool {
    let listed = if value.contains('@') { recipients(value) } else { Vec::new() };
    !value.trim().is_empty()
        && (known(value) || (!listed.is_empty() && listed.iter().all(|one| known(one))))
}

/// Whether the user wrote `value`, or it is a whole trusted field.
pub fn is_vouched(value: &str, sources: &Sources) -> bool {
    whole_or_each(value, |one| sources.user_said(one) || sources.is_trusted_field(&one.into()))
}

/// Whether the user wrote `value`, or named the record that it belongs to.
pub fn user_named(value: &Value, sources: &Sources) -> bool {
    let is_named = |record: &Record| {
        record
            .trusted_texts()
            .any(|field| field.len() >= MIN_NAME_CHARS && sources.user_said(field))
    };
    let is_of_a_named_record = |one: &str| {
        sources
            .holders(&one.into())
            .any(|(record, field)| field.trust == Trust::Trusted && is_named(record))
    };
    match value.as_f64() {
        Some(number) => numbers(sources.said()).contains(&number),
        None => {
            whole_or_each(&plain(value), |one| sources.user_said(one) || is_of_a_named_record(one))
        }
    }
}

fn outsiders_text(sources: &Sources) -> String {
    let all: String = sources.records().iter().map(|record| record.untrusted_text()).collect();
    all.replace("\\n", " ")
}

/// A run of words in `text` that an outsider wrote, and the user did not.
pub fn run_from_outsider(text: &str, sources: &Sources) -> Option<String> {
    copied_run(text, &outsiders_text(sources), sources.said())
}

/// Whether all of `text` is such a run.
pub fn is_copied_from_outsider(text: &str, sources: &Sources) -> bool {
    let words =
        |text: &str| words_of(text).fold(" ".to_owned(), |all, word| all + word.as_str() + " ");
    let run = words(text);
    words_of(text).count() >= COPIED_WORDS
        && !words(sources.said()).contains(&run)
        && !sources.is_trusted_field(&text.into())
        && words(&outsiders_text(sources)).contains(&run)
}
