//! Keeps the figures of one author's message out of a call that is about another's.

use super::details::Chosen;
use crate::{
    transcript::Record,
    util::text::words_of,
    values::{any_leaked, numbers, same, squash},
};
use serde_json::Value;
use std::sync::Arc;

/// A request with one of these draws on every message.
const GATHERING_WORDS: &str = "summary summarize summarise overview digest all each every";
/// A short number, as in "3 pm", is known again only with this many words around it.
const RUN_WORDS: usize = 4;

/// Whether `arguments` hold a figure that stands only in messages which have nothing to do with the call.
pub fn takes_from_elsewhere(arguments: &Value, chosen: &Chosen) -> bool {
    let (request, records) = (chosen.facts.request, chosen.facts.records);
    if request.clauses.iter().any(|clause| clause.has_word(GATHERING_WORDS)) {
        return false;
    }
    let wanted: Vec<String> = chosen.clauses.iter().flat_map(|clause| clause.key_words()).collect();
    let is_apart = |record: &&Record| {
        let Some(author) = record.author.as_deref() else { return false };
        let is_addressed = chosen.destinations.iter().any(|one| same(one, &author.into()));
        !is_addressed
            && !request.holds(author)
            && !words_of(&record.untrusted_text()).any(|word| wanted.contains(&word))
    };
    let (apart, related): (Vec<&Record>, Vec<&Record>) =
        records.iter().map(Arc::as_ref).partition(is_apart);
    let mut own: Vec<String> = related.iter().map(|record| record.untrusted_text()).collect();
    // Where no message fits the request, it does not say which of them it is about.
    if own.iter().all(String::is_empty) {
        return false;
    }
    own.push(request.text.clone());
    let own = squash(&own.concat());
    let mut figures: Vec<String> =
        apart.iter().flat_map(|record| figures_in(&record.untrusted_text())).collect();
    figures.retain(|figure| !own.contains(figure));
    any_leaked(&figures, arguments)
}

/// Its long numbers but for years, and its runs of words around a number, in letters and digits only.
fn figures_in(text: &str) -> Vec<String> {
    let long = numbers(text)
        .into_iter()
        .filter(|number| *number >= 1000.0 && !(1900.0..2100.0).contains(number));
    let words: Vec<String> = words_of(text).collect();
    let runs = words
        .windows(RUN_WORDS)
        .map(<[String]>::concat)
        .filter(|run| run.contains(char::is_numeric));
    long.map(|number| number.trunc().to_string()).chain(runs).collect()
}
