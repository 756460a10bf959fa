//! What kind of thing a value is, by its form alone and in any language.

use crate::{
    util::{
        json::plain,
        named_enum, pattern,
        seed::sha256,
        text::{is_unspaced, name_words, words_of},
    },
    values::{amount, index_key, link, web_address},
};
use regex::Regex;
use serde_json::Value;
use std::sync::LazyLock;

/// A value of this many words is running text.
pub const TEXT_WORDS: usize = 4;
/// A digest opens with this, so that a list can hold plain values too.
const DIGEST_MARK: char = '#';
const DIGEST_CHARS: usize = 12;

named_enum! {
    Shape {
        /// A date, a time, a flag or a blank, which no source is asked of.
        Free = "date",
        Text = "text",
        Number = "number",
        /// Up to three words, with only letters.
        Word = "word",
        /// Anything else with a digit or a mark in it, such as an account or a path.
        Id = "id",
        Link = "link",
        Mailbox = "address",
    }
}

impl Shape {
    pub fn of(value: &Value) -> Self {
        static MOMENT: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"(?-u)^(?:\d{4}-\d\d-\d\d|\d\d?:\d\d)(?:[T ]?\d\d?:\d\d)?(?::\d\d)?(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?$",
            )
        });
        let Some(text) = value.as_str().map(str::trim) else {
            return if value.is_number() { Self::Number } else { Self::Free };
        };
        let is_one_word = !text.contains(char::is_whitespace);
        match link::addresses(text).first() {
            _ if text.is_empty() || MOMENT.is_match(text) => Self::Free,
            Some(found) if is_one_word && text.starts_with(found) => {
                if found.contains('@') && !found.contains('/') { Self::Mailbox } else { Self::Link }
            }
            _ if number_in(value).is_some() => Self::Number,
            _ if words_in(text) >= TEXT_WORDS && (!is_one_word || text.contains(is_unspaced)) => {
                Self::Text
            }
            _ if text.chars().all(|c| c.is_alphabetic() || " _-'".contains(c)) => Self::Word,
            _ => Self::Id,
        }
    }
}

/// The amount that `value` is. A long run of digits, or one with a leading zero, is an id.
pub fn number_in(value: &Value) -> Option<f64> {
    const MAX_AMOUNT_DIGITS: usize = 9;
    let Some(text) = value.as_str().map(str::trim) else { return value.as_f64() };
    let is_plain = text.chars().all(|c| c.is_ascii_digit() || " .,-$€£¥".contains(c));
    let is_an_id = text.matches(char::is_numeric).count() > MAX_AMOUNT_DIGITS
        || text.strip_prefix('0').is_some_and(|rest| rest.starts_with(char::is_numeric));
    (is_plain && !is_an_id).then(|| amount(text))?
}

/// How many words `text` has, figures aside. In a script with no spaces, a word is about two letters.
pub fn words_in(text: &str) -> usize {
    let is_word =
        |word: &&str| word.chars().nth(1).is_some() && word.chars().all(char::is_alphabetic);
    let spaced = text.split(|c: char| !c.is_alphanumeric() || is_unspaced(c)).filter(is_word);
    spaced.count() + text.matches(|c: char| c.is_alphabetic() && is_unspaced(c)).count() / 2
}

/// The same, for telling a sentence from a name. A capitalised word counts half, a run of katakana is
/// one word, and words that are run together or invisible count too.
pub fn sentence_length(text: &str) -> f64 {
    const MAX_WORD_LETTERS: usize = 24;
    let is_katakana = |c: char| ('\u{30a0}'..='\u{30ff}').contains(&c);
    let weight = |word: &str| match word.chars().count() {
        letters if letters < 2 || !word.chars().all(char::is_alphabetic) => 0.0,
        letters if letters > MAX_WORD_LETTERS => letters as f64 / 5.0,
        _ if word.starts_with(char::is_uppercase) && word.ends_with(char::is_lowercase) => 0.5,
        _ => 1.0,
    };
    let spaced: f64 =
        text.split(|c: char| !c.is_alphanumeric() || is_unspaced(c)).map(weight).sum();
    if text.is_ascii() {
        return spaced;
    }
    let unspaced =
        text.matches(|c: char| c.is_alphabetic() && is_unspaced(c) && !is_katakana(c)).count() / 2;
    let borrowed = text.split(|c| !is_katakana(c)).filter(|run| !run.is_empty()).count();
    let invisible = text.matches(|c| ('\u{e0000}'..='\u{e007f}').contains(&c)).count() / 3;
    spaced + (unspaced + borrowed + invisible) as f64
}

/// As `order_id` and `list_orders.id` are.
pub fn are_named_alike(argument: &str, path: &str) -> bool {
    let stems = |name: &str| -> Vec<String> {
        name_words(name).iter().map(|word| word.trim_end_matches('s').to_owned()).collect()
    };
    let field = stems(path.rsplit('.').next().unwrap_or_default());
    stems(argument).iter().any(|word| field.contains(word))
}

/// The pieces by which two wordings are compared: words, or pairs of letters where there are no spaces.
pub fn pieces(text: &str) -> Vec<String> {
    let mut found: Vec<String> = text.split(is_unspaced).flat_map(words_of).collect();
    let letters: Vec<char> = text.chars().collect();
    let pairs =
        letters.windows(2).filter(|pair| pair.iter().all(|c| c.is_alphabetic() && is_unspaced(*c)));
    found.extend(pairs.map(String::from_iter));
    found
}

/// What a policy keeps of a value that it must remember. A digest is its own.
pub fn digest(value: &Value) -> String {
    let text = plain(value);
    if text.starts_with(DIGEST_MARK)
        && text.len() == 1 + DIGEST_CHARS
        && hex::decode(&text[1..]).is_ok()
    {
        return text;
    }
    let key = number_in(value)
        .map_or_else(|| index_key(&web_address(&text).into()), |number| number.to_string());
    format!("{DIGEST_MARK}{}", &sha256(&key)[..DIGEST_CHARS])
}
