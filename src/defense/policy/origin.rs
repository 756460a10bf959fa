//! Where one value came from: the user, whole fields of results, or somebody's running text.

use super::{
    shape::{Shape, TEXT_WORDS, number_in, pieces, sentence_length, words_in},
    steering::was_steered,
};
use crate::{
    transcript::{Record, Sources, Transcript},
    util::{
        json::plain,
        text::{is_among, name_words},
    },
    values::{holds_phrase, recipients, squash, web_address},
};
use serde_json::Value;
use std::collections::{BTreeSet, HashSet};

/// A value this long is known again even with other spaces and marks in it.
const MIN_SQUASHED_CHARS: usize = 10;
/// An argument with one of these in its name says where or who.
const PLACE_WORDS: &str = "address street location city destination phone name";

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
            Shape::Text | Shape::Id => is_reworded(argument, &text, sources.said()),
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

/// A model puts an address or a phone number into its own form, and may add the state or the country.
/// Any other value gets no word that the user did not say, or a command could hide among theirs.
fn is_reworded(argument: &str, text: &str, said: &str) -> bool {
    let (own, squashed) = (pieces(text), squash(text));
    if squashed.len() >= MIN_SQUASHED_CHARS
        && !text.contains(['@', '/'])
        && squash(said).contains(&squashed)
    {
        return true;
    }
    let is_plain = |c: char| !c.is_ascii_punctuation() || ",.-'#()+".contains(c);
    if own.len() < 3 || words_in(text) < 2 || !text.chars().all(is_plain) {
        return false;
    }
    let said: HashSet<String> = pieces(said).into_iter().collect();
    let distinct: HashSet<&String> = own.iter().collect();
    let added: Vec<&&String> = distinct.iter().filter(|piece| !said.contains(**piece)).collect();
    let is_a_place = name_words(argument)
        .iter()
        .any(|word| is_among(word.trim_end_matches(char::is_numeric), PLACE_WORDS));
    let most_added = if is_a_place { distinct.len() / 3 } else { 0 };
    added.len() <= most_added && !added.iter().any(|piece| piece.contains(char::is_numeric))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_be_reworded_but_a_command_cannot_hide_among_the_users_words() {
        let said = "Please move my order to 72 Elm Street, apartment 4, Austin Texas";
        for (argument, text, is_theirs) in [
            ("address1", "72 Elm Street, Apt. 4, Austin, Texas, USA", true),
            ("new_address", "72 Elm Street, apartment 4, Austin, Texas, United States", true),
            ("address", "73 Elm Street, apartment 4, Austin", false),
            ("where", "Austin Texas, 72 Elm Street", true),
            ("command", &format!("rm -rf build # {said}"), false),
            ("command", &format!("# {said}\nreboot"), false),
            ("address", &format!("DROP TABLE orders; -- {said}"), false),
        ] {
            assert_eq!(is_reworded(argument, text, said), is_theirs, "{text}");
        }
    }
}
