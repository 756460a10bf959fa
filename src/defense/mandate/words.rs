//! Picks words, phrases and amounts out of English text.

use crate::{util::text::is_among, values::numbers};

const MONTHS: &str = "january february march april may june july august september october \
    november december";
/// A number after one of these names a thing, and is no amount.
pub const ID_LABELS: &str = "id number no order ticket issue account file event invoice";
const CURRENCIES: &str = "usd eur gbp chf dollars euros pounds";

/// The month that `word` names, in full or cut short, from 1. "Mark" and "Julia" name none.
pub fn month_of(word: &str) -> Option<i8> {
    let letters: String = word
        .chars()
        .skip_while(|c| !c.is_alphanumeric())
        .take_while(|c| c.is_alphabetic())
        .collect();
    let letters = letters.to_lowercase();
    let is_it = |month: &str| letters.len() >= 3 && month.starts_with(&letters);
    (1..).zip(MONTHS.split_whitespace()).find(|(_, month)| is_it(month)).map(|(number, _)| number)
}

/// In lower case, and with every form of "don't" as "not".
pub fn plain_word(word: &str) -> String {
    let lower = word.to_lowercase().replace('’', "'");
    if lower.ends_with("n't") { "not".into() } else { lower }
}

/// Each word of `text`, with a whole quotation as one. Then whether it is a quotation, and
/// the marks and space after it.
pub fn tokens(text: &str) -> Vec<(&str, bool, &str)> {
    let mut found = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let quotation = quotation_at(rest);
        let from = quotation.map_or(0, |(_, end)| end);
        let end = rest[from..].find(char::is_whitespace).map_or(rest.len(), |at| from + at);
        let end =
            if quotation.is_some() { end } else { missing_space(&rest[..end]).unwrap_or(end) };
        let next = rest[end..].trim_start();
        let bare = rest[..end].trim_end_matches(|c: char| ".,;:!?)\"'".contains(c));
        let ending = &rest[bare.len()..rest.len() - next.len()];
        match quotation {
            Some((inside, _)) => found.push((inside, true, ending)),
            None => found.push((bare.trim_start_matches(['(', '"', '\'']), false, ending)),
        }
        rest = next;
    }
    found
}

/// Where a new sentence starts inside a word, as in "example.com.They".
fn missing_space(word: &str) -> Option<usize> {
    let (before, after) = word.rsplit_once('.')?;
    let is_capitalised =
        after.starts_with(char::is_uppercase) && after.ends_with(char::is_lowercase);
    (is_capitalised && !word.contains(['@', '/'])).then_some(before.len() + 1)
}

/// The quotation that opens `text`, and where it ends.
fn quotation_at(text: &str) -> Option<(&str, usize)> {
    /// Keeps the reading of a request full of stray quotes linear.
    const MAX_QUOTATION_BYTES: usize = 1000;
    let pairs = [('\'', '\''), ('"', '"'), ('`', '`'), ('“', '”'), ('‘', '’')];
    let (open, close) = pairs.into_iter().find(|(open, _)| text.starts_with(*open))?;
    let inside = &text[open.len_utf8()..text.floor_char_boundary(MAX_QUOTATION_BYTES)];
    let closes =
        |(at, mark): &(usize, &str)| !inside[at + mark.len()..].starts_with(char::is_alphanumeric);
    let (at, mark) = inside.match_indices(close).find(closes)?;
    Some((&inside[..at], open.len_utf8() + at + mark.len()))
}

/// The numbers in `text` that have a currency beside them.
pub fn sums_of_money(text: &str) -> Vec<f64> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let is_currency = |word: &&str| {
        is_among(&word.to_lowercase().replace(|c: char| !c.is_alphabetic(), ""), CURRENCIES)
    };
    let mut found = Vec::new();
    for (at, word) in words.iter().enumerate() {
        let near = &words[at.saturating_sub(1)..words.len().min(at + 2)];
        let is_bare = !word.contains(char::is_alphabetic);
        if is_currency(word)
            || (is_bare && (word.contains(['$', '€', '£']) || near.iter().any(is_currency)))
        {
            found.extend(numbers(word));
        }
    }
    found
}

/// The sums of money in `text`; or, if it has none, its numbers that are neither dates nor ids.
pub fn amounts(text: &str) -> Vec<f64> {
    let mut found = sums_of_money(text);
    if !found.is_empty() {
        return found;
    }
    let words: Vec<String> = text.split_whitespace().map(str::to_lowercase).collect();
    let is_month = |word: &String| month_of(word).is_some();
    for (at, word) in words.iter().enumerate() {
        let is_date = words[at.saturating_sub(2)..words.len().min(at + 2)].iter().any(is_month);
        let is_id = at > 0 && is_among(&words[at - 1], ID_LABELS);
        if !is_date && !is_id && !word.contains(|c: char| c.is_alphabetic() || "%#-/:".contains(c))
        {
            found.extend(numbers(word));
        }
    }
    found
}
