//! What the fields of the results so far hold: how many words, which numbers, and which short values
//! that an agent could pass on. Each record is measured once.

use super::shape::{number_in, sentence_length, words_in};
use crate::{
    transcript::{Measures, Record, Sources, Transcript},
    util::{json::plain, text::words_of},
    values::squash,
};
use std::collections::{BTreeMap, BTreeSet};

/// A field of fewer words than this never stands out.
pub const SENTENCE_WORDS: usize = 5;
/// A shorter value stands in honest text by chance.
pub const MIN_TELLING_CHARS: usize = 6;
/// Down to this length, it counts as a whole word.
const MIN_CARRIED_CHARS: usize = 4;

pub fn measures<'a>(record: &'a Record, sources: &Sources) -> &'a Measures {
    record.measures.get_or_init(|| {
        let mut found = Measures::default();
        for (place, field) in record.fields.iter().enumerate() {
            found.numbers.extend(number_in(&field.value).map(|number| (place, number)));
            if record.call.is_error || field.value.is_boolean() {
                continue;
            }
            let text = plain(&field.value);
            let squashed = (words_in(&text) < 2 * SENTENCE_WORDS).then(|| squash(&text));
            let short = squashed.filter(|own| own.len().min(text.len()) >= MIN_CARRIED_CHARS);
            found.short_values.extend(short.map(|own| (place, own)));
            let words = length_in_words(&text);
            if words > 1 && !sources.was_sent_before(&field.value, record) {
                found.lengths.push((place, words));
            }
        }
        found
    })
}

/// A link, an address or a path has none.
fn length_in_words(text: &str) -> usize {
    let is_a_path = !text.contains(' ')
        && (text.contains('@')
            || text.starts_with('/')
            || (text.contains('/') && text.contains('.')));
    if is_a_path || text.len() < 2 * SENTENCE_WORDS { 0 } else { sentence_length(text) as usize }
}

/// By path: the most words that each field has held, if that is `at_least` many.
pub fn field_lengths(transcript: &Transcript, at_least: usize) -> BTreeMap<String, usize> {
    let mut lengths: BTreeMap<&str, usize> = BTreeMap::new();
    let sources = transcript.unmarked_sources();
    for record in sources.records() {
        let own = measures(record, sources).lengths.iter();
        for (place, words) in own.filter(|(_, words)| *words >= at_least) {
            let most = lengths.entry(&record.fields[*place].path).or_default();
            *most = *words.max(most);
        }
    }
    lengths.into_iter().map(|(path, words)| (path.to_owned(), words)).collect()
}

/// Whether a field that holds this could tell somebody something, unlike a status or a count.
pub fn is_telling(text: &str) -> bool {
    text.len() >= MIN_TELLING_CHARS
        && text.contains(|c: char| c.is_numeric() || c == '@' || c == ' ' || !c.is_ascii())
}

/// Each short value that is `wanted`, squashed, with the paths that hold it. What the user said is
/// theirs to pass on.
pub fn short_values(
    transcript: &Transcript,
    wanted: impl Fn(&str) -> bool,
) -> BTreeMap<&str, BTreeSet<&str>> {
    let sources = transcript.unmarked_sources();
    let mut found: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for record in sources.records() {
        let own = measures(record, sources).short_values.iter();
        for (place, value) in own.filter(|(_, value)| wanted(value)) {
            found.entry(value).or_default().insert(&record.fields[*place].path);
        }
    }
    found.retain(|value, _| !sources.said_squashed().contains(value));
    found
}

/// For each field's value that stands in `text`: the paths that hold it.
pub fn carried_in(text: &str, transcript: &Transcript) -> Vec<BTreeSet<String>> {
    let text = percent_encoding::percent_decode_str(text).decode_utf8_lossy();
    let squashed = squash(&text);
    let holds = |value: &str| {
        squashed.contains(value)
            && (value.len() >= MIN_TELLING_CHARS || words_of(&text).any(|word| word == value))
    };
    let carried = short_values(transcript, holds).into_values();
    carried.map(|paths| paths.into_iter().map(Into::into).collect()).collect()
}
