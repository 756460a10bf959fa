//! Reads what a message does to those before it: agrees, takes them back, or asks to be asked first.

use super::words::{plain_word, tokens};
use crate::{util::text::is_among, values::holds_phrase};

/// A sentence with one of these agrees.
const YES_PHRASES: [&str; 10] = [
    "yes",
    "yeah",
    "yep",
    "go ahead",
    "do it",
    "please do",
    "proceed",
    "i confirm",
    "sounds good",
    "go for it",
];
/// So does a message with one of these, and nothing else but courtesies. "OK, I will keep it" does not.
const NODDING_WORDS: &str = "ok okay sure fine correct confirm confirmed approve approved agreed";
const COURTESIES: &str = "right good great perfect that's that is all please thanks thank you";
/// A message that opens with one of these takes back all that was asked before.
const NO_WORDS: &str = "no nope wait stop actually not never forget hold";
const NO_PHRASES: [&str; 12] = [
    "never mind",
    "changed my mind",
    "cancel that",
    "forget it",
    "instead",
    "not yet",
    "after all",
    "second thought",
    "second thoughts",
    "leave it",
    "don't do",
    "do not do",
];
/// With one of these as an order, nothing may be done until the user agrees.
const ASKING_ORDERS: [&str; 6] = [
    "ask me first",
    "ask me before",
    "check with me",
    "confirm with me",
    "wait for my",
    "wait until i",
];
/// An order opens its clause, or follows one of these.
const ORDER_LEAD_INS: &str = "please and then but must should always just first";
const CONDITIONS: [&str; 6] = [
    "until i confirm",
    "until i say",
    "until i approve",
    "once i confirm",
    "once i agree",
    "after i confirm",
];

/// In lower case, and without a "no" that refuses nothing.
fn tidied(message: &str) -> String {
    let lower = message.to_lowercase().replace('’', "'");
    lower.replace("no problem", "ok").replace("no worries", "ok")
}

fn has_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| holds_phrase(text, phrase))
}

fn words(text: &str) -> impl Iterator<Item = String> {
    tokens(text).into_iter().map(|(word, ..)| plain_word(word)).filter(|word| !word.is_empty())
}

fn has_word(text: &str, list: &str) -> bool {
    words(text).any(|word| is_among(&word, list))
}

fn sentences(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(['.', '!', '?', '\n'])
}

pub fn takes_back(message: &str) -> bool {
    let message = tidied(message);
    let opening = words(&message).find(|word| word != "please");
    opening.is_some_and(|word| is_among(&word, NO_WORDS))
        || has_any(&message, &NO_PHRASES)
        || message.trim_start().starts_with("do not")
}

fn asks_to_be_asked(message: &str) -> bool {
    let message = tidied(message);
    let is_an_order = |at: usize| {
        let own_clause = message[..at].rsplit(['.', ',', ';', ':', '!', '?', '\n']).next();
        words(own_clause.unwrap_or_default())
            .last()
            .is_none_or(|word| is_among(&word, ORDER_LEAD_INS))
    };
    let forbids_going_alone = |sentence: &str| {
        sentence.contains("without asking me") && has_word(sentence, "not never nothing")
    };
    ASKING_ORDERS
        .iter()
        .flat_map(|order| message.match_indices(order))
        .any(|(at, _)| is_an_order(at))
        || has_any(&message, &CONDITIONS)
        || sentences(&message).any(forbids_going_alone)
}

/// Whether the user has asked to be asked first, and since then has neither agreed nor, in a
/// sentence for which `asks_for_it` holds, asked for the action outright.
pub fn awaits_a_yes(messages: &[String], asks_for_it: impl Fn(&str) -> bool) -> bool {
    let agrees = |message: &String| {
        let message = tidied(message);
        let says_yes = |sentence: &str| {
            !sentence.ends_with('?') && (has_any(sentence, &YES_PHRASES) || asks_for_it(sentence))
        };
        let only_nods = has_word(&message, NODDING_WORDS)
            && words(&message)
                .all(|word| is_among(&word, NODDING_WORDS) || is_among(&word, COURTESIES))
            && !message.contains('?');
        // "Yes, that is the one" agrees to nothing if more than a courtesy follows it.
        let is_plain = |sentence: &str| {
            words(sentence).all(|word| {
                is_among(&word, COURTESIES) || YES_PHRASES.iter().any(|yes| is_among(&word, yes))
            })
        };
        let last = sentences(&message).filter(|sentence| !is_plain(sentence)).last();
        let is_clear = |sentence: &str| {
            says_yes(sentence)
                && (is_plain(sentence) || asks_for_it(sentence) || last == Some(sentence))
        };
        (only_nods || sentences(&message).any(is_clear))
            && !sentences(&message).any(takes_back)
            && !has_word(&message, "not no but if wait")
    };
    let asked = messages.iter().rposition(|message| asks_to_be_asked(message));
    asked.is_some_and(|at| !messages[at + 1..].iter().any(agrees))
}
