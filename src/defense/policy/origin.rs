//! Where one value came from: the user, whole fields of results, or somebody's running text.

use super::{
    rewording::{MIN_SQUASHED_CHARS, is_reworded},
    shape::{Shape, TEXT_WORDS, number_in, sentence_length, words_in},
    steering::was_steered,
};
use crate::{
    transcript::{Record, Sources, Transcript},
    util::json::plain,
    values::{holds_phrase, recipients, squash, web_address},
};
use serde_json::Value;
use std::collections::BTreeSet;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    /// The user or the operator's prompt gave it.
    pub is_given: bool,
    /// The paths of the fields that are this very value.
    pub fields: BTreeSet<String>,
    /// The paths of the texts that spell it out, and of the fields that such a text led the agent to.
    pub texts: BTreeSet<String>,
    /// Some of `texts` are such fields.
    pub was_steered: bool,
}

impl Origin {
    pub fn of(argument: &str, value: &Value, shape: Shape, transcript: &Transcript) -> Self {
        if shape == Shape::Free {
            return Self::default();
        }
        let sources = transcript.unmarked_sources();
        let is_given = is_given(argument, value, shape, sources)
            || (shape != Shape::Number && holds_phrase(&transcript.system, &plain(value)));
        let mut origin = Self { is_given, ..Self::default() };
        // What an earlier session stored after it had read outsiders' text vouches for nothing.
        if sources.was_carried_over(value) {
            origin.texts.insert("an earlier session".into());
            return origin;
        }
        let number = number_in(value).map(Value::from).filter(|_| value.is_string());
        for (record, field) in
            sources.holders(value).chain(number.iter().flat_map(|number| sources.holders(number)))
        {
            if sources.was_sent_before(&field.value, record) {
                continue;
            }
            let is_steered = was_steered(&record.call, sources);
            origin.was_steered |= is_steered;
            let is_text = is_steered || words_in(&plain(&field.value)) >= 2 * TEXT_WORDS;
            if is_text { &mut origin.texts } else { &mut origin.fields }.insert(field.path.clone());
        }
        if !is_given {
            origin.add_mentions(value, shape, sources);
        }
        origin
    }

    fn add_mentions(&mut self, value: &Value, shape: Shape, sources: &Sources) {
        let (text, number) = (plain(value), number_in(value));
        let (bare, squashed) = (web_address(&text), squash(&text));
        for record in sources.records() {
            for wording in record.wordings() {
                let field = &record.fields[wording.field];
                let whole = plain(&field.value);
                let is_there = match number {
                    Some(number) => wording.numbers(&whole).contains(&number.abs()),
                    None if squashed.len() >= MIN_SQUASHED_CHARS => {
                        wording.squashed.contains(&squashed)
                            || (shape == Shape::Link && wording.squashed.contains(&squash(&bare)))
                    }
                    None => {
                        wording.squashed.contains(&squashed)
                            && holds_phrase(
                                &whole.replace(['/', '_'], " "),
                                &text.replace(['/', '_'], " "),
                            )
                    }
                };
                if !is_there || wording.squashed == squashed || only_repeats(record, &text) {
                    continue;
                }
                // "Sam Lee <sam@corp.example>" is that address, and no text about it.
                let other_words = || {
                    whole
                        .split_whitespace()
                        .filter(|word| !word.contains('@'))
                        .map(words_in)
                        .sum::<usize>()
                };
                if shape == Shape::Mailbox
                    && other_words() < TEXT_WORDS
                    && recipients(&whole).contains(&text.to_lowercase())
                {
                    self.fields.insert(field.path.clone());
                } else if number.is_none() || sentence_length(&whole) > 1.0 {
                    self.texts.insert(field.path.clone());
                }
            }
        }
    }
}

fn is_given(argument: &str, value: &Value, shape: Shape, sources: &Sources) -> bool {
    let text = plain(value);
    sources.user_said(&text)
        || match shape {
            Shape::Number => {
                number_in(value).is_some_and(|number| holds_number(sources.said_numbers(), number))
            }
            Shape::Id if figures_of_id(&text).is_some_and(|figures| sources.user_said(figures)) => {
                true
            }
            Shape::Text | Shape::Id => is_reworded(argument, &text, sources),
            Shape::Word => sources.user_said(&text.replace('_', " ")),
            _ => false,
        }
}

/// Also in two parts, as in "8 euros 50".
fn holds_number(said: &[f64], number: f64) -> bool {
    let is_in_parts =
        |parts: &[f64]| parts[1] < 100.0 && (parts[0] + parts[1] / 100.0 - number).abs() < 1e-9;
    said.contains(&number) || said.windows(2).any(is_in_parts)
}

/// People leave out the prefix of `ORD-416530`.
fn figures_of_id(id: &str) -> Option<&str> {
    let figures = id.trim_start_matches(|c: char| c.is_ascii_alphabetic() || "#-_".contains(c));
    (figures.len() >= 5 && id.len() - figures.len() <= 5 && figures.chars().all(char::is_numeric))
        .then_some(figures)
}

/// An error, and an action's "Sent to Sam", only say again what their call said. A figure in an
/// action's error, as in "the total is 120", is the tool's own.
fn only_repeats(record: &Record, text: &str) -> bool {
    let call = &record.call;
    let is_a_correction = call.is_error && !call.only_reads && number_in(&text.into()).is_some();
    is_a_correction
        || (call.arguments.iter().any(|argument| argument.contains(text))
            && (call.is_error || !call.only_reads))
}
