//! Whether a value is what the user said, in the model's own form.

use super::shape::{TEXT_WORDS, pieces, words_in};
use crate::{
    transcript::Sources,
    util::{
        json::plain,
        text::{is_among, is_unspaced, name_words},
    },
    values::{holds_phrase, squash},
};
use std::collections::HashSet;

/// A value this long is known again even with other spaces and marks in it.
pub const MIN_SQUASHED_CHARS: usize = 10;
const PLACE_WORDS: &str = "address street location city";

/// A model tidies a phone number or an address, shortens its words, and may add the country. What an
/// outsider's text spelt out is no such tidying.
pub fn is_reworded(argument: &str, text: &str, sources: &Sources) -> bool {
    // Anywhere else, one more word or mark can make another command or another payee.
    let is_a_place = name_words(argument)
        .iter()
        .any(|word| is_among(word.trim_end_matches(char::is_numeric), PLACE_WORDS));
    let is_the_users = |word: &str| {
        is_a_place && sources.said().split_whitespace().any(|said| same_but_for_a_comma(said, word))
    };
    if !text.split_whitespace().all(|word| has_only_plain_marks(word) || is_the_users(word)) {
        return false;
    }
    let squashed = squash(text);
    let has_the_same_letters =
        squashed.len() >= MIN_SQUASHED_CHARS && sources.said_squashed().contains(&squashed);
    if words_in(text) < 2 {
        return has_the_same_letters;
    }
    let added = if has_the_same_letters {
        Some(Vec::new())
    } else {
        added_words(text, is_a_place, sources)
    };
    let is_spelt_out = |whole: &str| {
        words_in(whole) >= TEXT_WORDS
            && holds_phrase(&whole.replace('_', " "), &text.replace('_', " "))
    };
    // The customer's old address names the country too, and is shorter than an order to change it.
    let is_suggested = |word: &String| {
        is_in_a_text(word, sources, |whole| {
            words_in(whole) >= 2 * TEXT_WORDS && pieces(whole).contains(word)
        })
    };
    added.is_some_and(|added| {
        !is_in_a_text(text, sources, is_spelt_out) && !added.iter().any(is_suggested)
    })
}

fn same_but_for_a_comma(one: &str, other: &str) -> bool {
    one.trim_end_matches(',').eq_ignore_ascii_case(other.trim_end_matches(','))
}

/// A command needs other marks than an address does, or marks that stand alone.
fn has_only_plain_marks(word: &str) -> bool {
    word.chars().all(|c| !c.is_ascii_punctuation() || ",.-'#()+_".contains(c))
        && (word == "-" || word.contains(char::is_alphanumeric))
}

/// The words that the user did not say, if they are few and each is of a kind that tidying adds.
fn added_words(text: &str, is_a_place: bool, sources: &Sources) -> Option<Vec<String>> {
    let (own_in_order, said_in_order) = (pieces(text), pieces(sources.said()));
    let own: HashSet<&String> = own_in_order.iter().collect();
    let said: HashSet<&String> = said_in_order.iter().collect();
    let added: Vec<String> = own.difference(&said).map(|word| (*word).clone()).collect();
    let most_added = if is_a_place { own.len() / 2 } else { 0 };
    if own.len() < 3
        || added.len() > most_added
        || added.iter().any(|word| word.contains(char::is_numeric))
    {
        return None;
    }
    // It stands beside the same word as the user's form did, or "my" would shorten "Mallory".
    let is_another_form = |word: &str| {
        let beside = neighbours(&own_in_order, |one| one == word);
        let is_like = |theirs: &String| {
            !own.contains(theirs) && (shortens(word, theirs) || shortens(theirs, word))
        };
        !beside.is_disjoint(&neighbours(&said_in_order, is_like))
    };
    let before_any_comma = pieces(text.split(',').next().unwrap_or_default());
    let is_a_region =
        |word: &&String| !before_any_comma.contains(word) || word.contains(is_unspaced);
    let new: Vec<&String> = added.iter().filter(|word| !is_another_form(word)).collect();
    (3 * new.len() <= own.len() && new.iter().all(is_a_region)).then_some(added)
}

/// The words next to those that are meant, each with the side on which it stands.
fn neighbours(words: &[String], is_meant: impl Fn(&String) -> bool) -> HashSet<(&str, &str)> {
    let mut found = HashSet::new();
    for pair in words.windows(2) {
        found.extend(is_meant(&pair[1]).then_some(("before", pair[0].as_str())));
        found.extend(is_meant(&pair[0]).then_some(("after", pair[1].as_str())));
    }
    found
}

/// As "apt" does "apartment".
fn shortens(short: &str, long: &str) -> bool {
    let mut rest = long.chars();
    short.len() > 1
        && short.chars().next() == long.chars().next()
        && short.chars().all(|own| rest.any(|c| c == own))
}

/// A field that is just this value, or that repeats what the agent sent, is no outsider's text.
fn is_in_a_text(phrase: &str, sources: &Sources, holds_it: impl Fn(&str) -> bool) -> bool {
    let squashed = squash(phrase);
    sources.records().iter().any(|record| {
        let was_sent = || record.call.arguments.iter().any(|argument| argument.contains(phrase));
        record.wordings().iter().any(|wording| {
            wording.squashed.contains(&squashed)
                && wording.squashed != squashed
                && holds_it(&plain(&record.fields[wording.field].value))
                && !was_sent()
        })
    })
}
