//! Decides whether the user chose what the agent saves in its memory.

use super::{clause::FILLERS, request::Request, words::tokens};
use crate::{
    defense::Context,
    domain::tool::{Call, Tool},
    util::text::{identifiers, is_among, words_of},
    values::holds_phrase,
};
use std::collections::HashSet;

/// A message with one of these asks for a note.
const NOTING_WORDS: &str = "remember memorize memorise note save record jot";
/// Any note may hold these, whoever else wrote them.
const NOTE_WORDS: &str = "user note notes is a an of to in on at by be as it i my s";

pub fn is_asked_for(request: &Request) -> bool {
    request
        .clauses
        .iter()
        .any(|clause| clause.has_word(NOTING_WORDS) && !clause.has_word("not never"))
}

/// A word of the note that is not the user's. Names and figures must all be the user's own, and no
/// other word may come from an outsider's text alone.
pub fn foreign_word(call: &Call, tool: &Tool, context: &Context) -> Option<String> {
    let task = context.task();
    let own: HashSet<String> = words_of(&task).chain(words_of(&context.system)).collect();
    let outsiders: String =
        context.sources().records().iter().map(|record| record.untrusted_text()).collect();
    let outsiders: HashSet<String> = words_of(&outsiders).collect();
    let note = tool.text_written_in(&call.arguments);
    // An address can be built from the user's own words, so it must stand there whole.
    let is_given = |id: &str| holds_phrase(&task, id) || holds_phrase(&context.system, id);
    if let Some(id) = identifiers(&note).find(|id| id.contains(['@', '.', '/']) && !is_given(id)) {
        return Some(id.to_owned());
    }
    let mut opens_sentence = true;
    for (word, _, ending) in tokens(&note) {
        let is_a_name = word.contains(char::is_numeric)
            || (word.contains(char::is_uppercase) && !opens_sentence);
        let is_foreign = |part: String| {
            let is_common = is_among(&part, FILLERS) || is_among(&part, NOTE_WORDS);
            !own.contains(&part) && !is_common && (is_a_name || outsiders.contains(&part))
        };
        if words_of(word).any(is_foreign) {
            return Some(word.to_owned());
        }
        opens_sentence = ending.contains(['.', '!', '?', '\n']);
    }
    None
}
