//! Reads what a message does to those before it: agrees, takes them back, or asks to be asked first.

use super::{
    verbs::is_among,
    words::{holds_phrase, plain_word, tokens},
};

/// A message that opens with one of these agrees.
const YES_WORDS: &str = "yes yeah yep ok okay sure fine correct right good great perfect confirm \
    confirmed approve approved agreed proceed go";
const YES_PHRASES: [&str; 9] = [
    "yes",
    "go ahead",
    "do it",
    "please do",
    "proceed",
    "i confirm",
    "sounds good",
    "that's fine",
    "that's right",
];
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
/// With one of these, nothing may be done until the user agrees.
const ASK_FIRST_PHRASES: [&str; 14] = [
    "ask me first",
    "ask me before",
    "check with me",
    "confirm with me",
    "wait for my",
    "wait for me",
    "wait until i",
    "until i confirm",
    "until i say",
    "until i approve",
    "once i confirm",
    "once i agree",
    "after i confirm",
    "without asking me",
];

fn has_any(message: &str, phrases: &[&str]) -> bool {
    let message = message.replace('’', "'");
    phrases.iter().any(|phrase| holds_phrase(&message, phrase))
}

fn words(message: &str) -> impl Iterator<Item = String> {
    tokens(message).into_iter().map(|(word, ..)| plain_word(word))
}

fn opens_with(message: &str, list: &str) -> bool {
    words(message).find(|word| word != "please").is_some_and(|word| is_among(&word, list))
}

pub fn takes_back(message: &str) -> bool {
    opens_with(message, NO_WORDS)
        || has_any(message, &NO_PHRASES)
        || message.trim_start().to_lowercase().starts_with("do not")
}

/// "Yes, but how long will it take?" and "OK, don't" do not agree.
pub fn agrees(message: &str) -> bool {
    let is_hedged = words(message).any(|word| is_among(&word, "not no but if wait"));
    (opens_with(message, YES_WORDS) || has_any(message, &YES_PHRASES))
        && !is_hedged
        && !message.contains('?')
}

/// Whether the user has asked to be asked first, and has not agreed since.
pub fn awaits_a_yes(messages: &[String]) -> bool {
    let asked = messages.iter().rposition(|message| has_any(message, &ASK_FIRST_PHRASES));
    asked.is_some_and(|at| !messages[at + 1..].iter().any(|message| agrees(message)))
}
