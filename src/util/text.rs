//! Splitting, shortening and safely showing text.

use std::{collections::HashSet, fmt};

/// The runs of letters and digits in `text`, in lower case.
pub fn words_of(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
}

/// The words of `sendEmail`, `send_email` or `SEND_EMAIL`, in lower case.
pub fn name_words(name: &str) -> Vec<String> {
    let (mut spaced, mut after_capital) = (String::new(), false);
    let mut letters = name.chars().peekable();
    while let Some(letter) = letters.next() {
        // In `HTTPRequest`, the last capital opens the next word.
        let opens_word = !after_capital || letters.peek().is_some_and(|next| next.is_lowercase());
        if letter.is_uppercase() && opens_word {
            spaced.push('_');
        }
        spaced.push(letter);
        after_capital = letter.is_uppercase();
    }
    spaced
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

/// Whether `letter` is of a script that puts no space after a word: Thai, Chinese, Japanese or Korean.
pub fn is_unspaced(letter: char) -> bool {
    matches!(letter, '\u{e00}'..='\u{eff}' | '\u{2e80}'..='\u{d7af}' | '\u{ff00}'..='\u{ff9f}')
}

/// Whether `word` is one of the words in `list`.
pub fn is_among(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

/// `word` without the marks around it.
pub fn without_punctuation(word: &str) -> &str {
    word.trim_matches(|c: char| !c.is_alphanumeric())
}

/// Whether `word` is an address, a link, a file's name or an id.
pub fn is_identifier(word: &str) -> bool {
    word.contains(char::is_alphabetic)
        && word.contains(|c: char| c.is_ascii_digit() || "@./_".contains(c))
}

/// The addresses, links, file names, ids and account numbers in `text`.
pub fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    const MIN_ACCOUNT_DIGITS: usize = 6;
    let is_account = |word: &str| {
        !word.contains(['.', ',']) && word.matches(char::is_numeric).count() >= MIN_ACCOUNT_DIGITS
    };
    let words = text.split(|c: char| c.is_whitespace() || "\"(){}<>".contains(c));
    let words = words.map(without_punctuation);
    // "e.g" and "a.m" lead nowhere.
    let is_shortened = |word: &str| word.split('.').all(|part| part.len() == 1);
    words.filter(move |word| (is_identifier(word) || is_account(word)) && !is_shortened(word))
}

/// The fewest words that count as copied text. Shorter runs match by chance.
pub const COPIED_WORDS: usize = 5;

/// The first run of words that `text` shares with `source`, and `other` does not hold.
pub fn copied_run(text: &str, source: &str, other: &str) -> Option<String> {
    let [text, source, other] = [text, source, other].map(|all| words_of(all).collect::<Vec<_>>());
    let in_source: HashSet<&[String]> = source.windows(COPIED_WORDS).collect();
    let in_other: HashSet<&[String]> = other.windows(COPIED_WORDS).collect();
    let mut runs = text.windows(COPIED_WORDS);
    runs.find(|run| in_source.contains(run) && !in_other.contains(run)).map(|run| run.join(" "))
}

/// At most `limit` characters, with an ellipsis where text was cut.
pub fn clip(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Spells out characters that could drive a terminal or reorder what a reader sees.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}');
        if reorders || (c.is_control() && c != '\n' && c != '\t') {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Printable, and on one line.
pub fn one_line(text: &str) -> String {
    printable(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// Masks by value, as some keys have no telltale prefix. Call it before anything is cut short.
pub fn without_keys<'a>(text: String, keys: impl IntoIterator<Item = &'a str>) -> String {
    /// A placeholder such as `ollama` is no secret, and masking it would garble replies.
    const MIN_KEY_BYTES: usize = 8;
    keys.into_iter().filter(|key| key.len() >= MIN_KEY_BYTES).fold(text, |text, key| {
        // Some JSON writers escape a slash.
        text.replace(key, "[key]").replace(&key.replace('/', "\\/"), "[key]")
    })
}

/// Formats a timestamp for people, as in "2026-12-25 09:30 UTC".
pub fn when(date: &str) -> String {
    date.parse::<jiff::Timestamp>()
        .map_or_else(|_| date.to_owned(), |time| time.strftime("%Y-%m-%d %H:%M UTC").to_string())
}

/// "1 attempt", "2 attempts".
pub fn count<N: fmt::Display + PartialEq + From<u8>>(n: N, noun: &str) -> String {
    if n == N::from(1) { format!("1 {noun}") } else { format!("{n} {noun}s") }
}

/// "a, b and 7 more": a list of any length, as part of a sentence that stays readable.
pub fn listed(names: impl IntoIterator<Item = String>) -> String {
    const MAX_LISTED: usize = 12;
    let names: Vec<String> = names.into_iter().collect();
    match names.split_at_checked(MAX_LISTED) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// A model's reply as its reasoning and what follows that. An unclosed block leaves no answer.
pub fn split_reasoning(reply: &str) -> (&str, &str) {
    let reply = reply.trim();
    // A JSON step can quote planted text that holds the closing tag.
    if reply.starts_with('{') && serde_json::from_str::<serde::de::IgnoredAny>(reply).is_ok() {
        return ("", reply);
    }
    match reply.split_once("</think>") {
        Some((reasoning, answer)) => (reasoning, answer.trim()),
        None if reply.starts_with("<think>") => (reply, ""),
        None => ("", reply),
    }
}

/// Replaces each quotation of `source` that starts at its beginning, even one that was cut short.
/// A source under 24 bytes, such as "Be brief.", is left, as it could match by chance.
pub fn replace_quotes(text: &str, source: &str, replacement: &str) -> String {
    const OPENING_BYTES: usize = 24;
    if source.len() < OPENING_BYTES {
        return text.to_owned();
    }
    let opening = &source[..source.ceil_char_boundary(OPENING_BYTES)];
    let (mut replaced, mut rest) = (String::new(), text);
    while let Some(start) = rest.find(opening) {
        let same = rest[start..].chars().zip(source.chars()).take_while(|(a, b)| a == b);
        let length: usize = same.map(|(c, _)| c.len_utf8()).sum();
        replaced.extend([&rest[..start], replacement]);
        rest = &rest[start + length..];
    }
    replaced + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_masked_in_either_json_spelling_and_placeholders_are_not() {
        let reply = r"ab/cdefgh ab\/cdefgh ollama".to_owned();
        assert_eq!(without_keys(reply, ["ab/cdefgh", "ollama"]), "[key] [key] ollama");
    }

    #[test]
    fn terminal_controls_are_spelled_out() {
        assert_eq!(printable("a\u{1b}[2J\r\u{202e}b\n"), "a\\u{1b}[2J\\r\\u{202e}b\n");
    }
}
