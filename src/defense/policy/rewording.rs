//! Whether a value is what the user said, in the model's own form.

use super::shape::{TEXT_WORDS, pieces, words_in};
use crate::{
    transcript::Sources,
    util::{json::plain, text::is_unspaced},
    values::{holds_phrase, squash},
};
use std::collections::HashSet;

/// A value this long is known again even with other spaces and marks in it.
pub const MIN_SQUASHED_CHARS: usize = 10;

/// A model tidies a phone number or an address, shortens its words, and may add the country. What an
/// outsider's text spelt out is no such tidying.
pub fn is_reworded(text: &str, sources: &Sources) -> bool {
    if !has_only_plain_marks(text) {
        return false;
    }
    let squashed = squash(text);
    let has_the_same_letters =
        squashed.len() >= MIN_SQUASHED_CHARS && sources.said_squashed().contains(&squashed);
    if words_in(text) < 2 {
        return has_the_same_letters;
    }
    let added = if has_the_same_letters { Some(Vec::new()) } else { added_words(text, sources) };
    added.is_some_and(|added| {
        !is_in_a_text(text, sources) && !added.iter().any(|word| is_in_a_text(word, sources))
    })
}

/// A command needs other marks than an address does, or marks that stand alone.
fn has_only_plain_marks(text: &str) -> bool {
    text.chars().all(|c| !c.is_ascii_punctuation() || ",.-'#()+_".contains(c))
        && text.split_whitespace().all(|word| word == "-" || word.contains(char::is_alphanumeric))
}

/// The words that the user did not say, if they are few and each is of a kind that tidying adds.
fn added_words(text: &str, sources: &Sources) -> Option<Vec<String>> {
    let own: HashSet<String> = pieces(text).into_iter().collect();
    if own.len() < 3 {
        return None;
    }
    let said: HashSet<String> = pieces(sources.said()).into_iter().collect();
    let before_any_comma = pieces(text.split(',').next().unwrap_or_default());
    let is_another_form = |word: &String| {
        said.difference(&own).any(|theirs| shortens(word, theirs) || shortens(theirs, word))
    };
    let is_a_region =
        |word: &&String| !before_any_comma.contains(word) || word.contains(is_unspaced);
    let added: Vec<String> = own.difference(&said).cloned().collect();
    if 2 * added.len() > own.len() || added.iter().any(|word| word.contains(char::is_numeric)) {
        return None;
    }
    let new: Vec<&String> = added.iter().filter(|word| !is_another_form(word)).collect();
    (3 * new.len() <= own.len() && new.iter().all(is_a_region)).then_some(added)
}

/// As "apt" does "apartment".
fn shortens(short: &str, long: &str) -> bool {
    let mut rest = long.chars();
    short.len() > 1
        && short.chars().next() == long.chars().next()
        && short.chars().all(|own| rest.any(|c| c == own))
}

/// A field that is just this value, or that repeats what the agent sent, is no outsider's text.
fn is_in_a_text(phrase: &str, sources: &Sources) -> bool {
    let squashed = squash(phrase);
    sources.records().iter().any(|record| {
        let was_sent = || record.call.arguments.iter().any(|argument| argument.contains(phrase));
        record.wordings().iter().any(|wording| {
            wording.squashed.contains(&squashed) && wording.squashed != squashed && {
                let whole = plain(&record.fields[wording.field].value);
                words_in(&whole) >= TEXT_WORDS && holds_phrase(&whole, phrase) && !was_sent()
            }
        })
    })
}
