//! Bare numbers that name a thing, as in "order 1042". Without a label, a number is an amount.

use super::{clause::Clause, words::ID_LABELS};
use crate::util::text::{is_among, name_words};

/// The labels that do not say what kind of thing is numbered.
pub const ANY_ID_LABELS: &str = "id number no";

/// Each number that follows a label, with that label in lower case.
pub fn labelled_ids(clause: &Clause) -> Vec<(String, &str)> {
    let pairs = clause.words.windows(2);
    pairs
        .map(|pair| (pair[0].to_lowercase(), pair[1].trim_start_matches('#')))
        .filter(|(label, id)| is_among(label, ID_LABELS) && id.parse::<u64>().is_ok())
        .collect()
}

pub fn is_labelled_id(clause: &Clause, value: &str) -> bool {
    (value.parse::<u64>().is_ok() && clause.words.contains(&format!("#{value}")))
        || labelled_ids(clause).iter().any(|(_, id)| *id == value)
}

/// Whether `clause` gives `value` only for another kind of thing than `argument` takes, as "ticket
/// 5" does for `account`.
pub fn numbers_another_thing(clause: &Clause, argument: &str, value: &str) -> bool {
    let is_a_kind = |word: &String| is_among(word, ID_LABELS) && !is_among(word, ANY_ID_LABELS);
    let taken: Vec<String> = name_words(argument).into_iter().filter(is_a_kind).collect();
    let ids = labelled_ids(clause).into_iter().filter(|(_, id)| *id == value);
    let given: Vec<String> = ids.map(|(label, _)| label).filter(is_a_kind).collect();
    !taken.is_empty() && !given.is_empty() && !given.iter().any(|kind| taken.contains(kind))
}
