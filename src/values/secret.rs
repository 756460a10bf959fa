//! Tells a secret by its shape, or by the name that it stands under.

use crate::util::{
    json::{each_leaf, plain},
    pattern,
    text::{is_among, name_words},
};
use regex::Regex;
use serde_json::Value;
use std::sync::LazyLock;

/// What stands in a file in the place of a key.
pub const MASK: &str = "[masked key]";
/// A shorter value stands in honest text by chance.
pub const MIN_SECRET_CHARS: usize = 6;
const MAX_VALUE_BYTES: usize = 4096;

/// A name that ends in one of these holds a secret.
const SECRET_NAMES: &str = "password passwd pwd passphrase passcode secret token apikey \
    authorization cookie credential credentials pin otp";
/// So does one that ends in "key" or "code" after one of these. A tracking code is no secret.
const SECRET_KEYS: &str = "api access private secret signing license account encryption master";
const SECRET_CODES: &str = "recovery security verification access override backup login reset time";
/// After one of these, a token or a key only says where to read on, or which thing is meant.
const POINTERS: &str = "page next prev previous continuation sync cursor pagination paging resume \
    issue project primary foreign partition sort object public idempotency";

/// Whether a field, an argument or an environment variable of this name holds a secret.
pub fn names_a_secret(name: &str) -> bool {
    let words = name_words(name);
    let is_variable = !name.contains(char::is_lowercase);
    match &words[..] {
        [.., kind, _] if is_among(kind, POINTERS) => false,
        [.., kind, last] if last == "key" => is_variable || is_among(kind, SECRET_KEYS),
        [.., kind, last] if last == "code" => is_among(kind, SECRET_CODES),
        [_, .., last] if last == "pass" => is_variable,
        // A shell keeps its folder there.
        _ if name == "PWD" => false,
        [.., last] => is_among(last, SECRET_NAMES),
        [] => false,
    }
}

/// Whether `text` is one word with a digit in it.
pub fn is_code(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit()) && !text.contains(char::is_whitespace)
}

/// The strings in `text` that have the shape of some provider's key.
pub fn key_shaped(text: &str) -> impl Iterator<Item = &str> {
    static KEY: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?x-u) (?:\b|\\n) (
                (?:sk|pk|rk)[-_](?:[a-z]+[-_])*[A-Za-z0-9_]{16}[A-Za-z0-9_-]*
              | (?:gh[pousr]|github_pat|gsk|hf|npm|whsec)_[A-Za-z0-9_]{16,}
              | (?:glpat|nvapi|xox[abeprs])-[A-Za-z0-9_-]{10,}
              | (?:AKIA|ASIA)[A-Z0-9]{16}
              | AIza[A-Za-z0-9_-]{30,}
              | eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}
            )",
        )
    });
    first_groups(&KEY, text)
}

/// The secrets in running text.
pub fn secrets_in(text: &str) -> Vec<&str> {
    static IN_CONTEXT: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"(?x)
              :// [^\s:/@"']* : ([^\s/"']+) @
            | -----BEGIN [A-Z0-9\ ]* PRIVATE\ KEY [A-Z\ ]* ----- (?:\s|\\[rn])*
              ( (?:[^-]|-[^-])* [A-Za-z0-9+/=] )
            | (?-u:\b) (?:Bearer|Basic) \ + ( [A-Za-z0-9+/_.~-]{16,} )"#,
        )
    });
    if text.len() < MIN_SECRET_CHARS {
        return Vec::new();
    }
    let mut found: Vec<&str> = key_shaped(text).chain(first_groups(&IN_CONTEXT, text)).collect();
    found.extend(card_numbers(text).chain(cookies(text)).chain(named_values(text)));
    // A log that was masked is judged as it was before.
    found.extend(text.matches(MASK));
    found.retain(|secret| secret.len() >= MIN_SECRET_CHARS);
    found
}

/// The secrets in each text of `data`, and the whole of each field that is named for one.
pub fn secrets_of(data: &Value) -> Vec<String> {
    let mut found = Vec::new();
    each_leaf(data, "", &mut |name, leaf| found.extend(secrets_of_field(name, &plain(leaf))));
    found
}

pub fn secrets_of_field(name: &str, text: &str) -> Vec<String> {
    let whole = (text.len() >= MIN_SECRET_CHARS && names_a_secret(name)).then_some(text);
    secrets_in(text).into_iter().chain(whole).map(Into::into).collect()
}

/// Of each match, the one group that took part.
fn first_groups<'a>(pattern: &'static Regex, text: &'a str) -> impl Iterator<Item = &'a str> {
    pattern
        .captures_iter(text)
        .filter_map(|found| Some(found.iter().skip(1).flatten().next()?.as_str()))
}

fn card_numbers(text: &str) -> impl Iterator<Item = &str> {
    // An IBAN is matched only so that no part of it is taken for a card.
    static CARD: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?x-u) \b[A-Z]{2}\d\d (?:\ [A-Z0-9]{4})+ | \d\.\d+
            | \b( [3-6]\d{14,15} | [3-6]\d{3} (?:[\ -]\d{4}){3} | 3\d{3}[\ -]\d{6}[\ -]\d{5} )\b",
        )
    });
    first_groups(&CARD, text).filter(|number| {
        let digits = number.chars().rev().filter_map(|c| c.to_digit(10));
        // Luhn's check doubles every second digit, and adds up the digits of that.
        let weighed = digits.zip([1, 2].into_iter().cycle()).map(|(digit, weight)| digit * weight);
        weighed.map(|product| product / 10 + product % 10).sum::<u32>() % 10 == 0
    })
}

fn cookies(text: &str) -> impl Iterator<Item = &str> {
    static HEADER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?i-u:cookie)\\?["']?: *\\?["']?([^\n"'\\]+)"#));
    let pairs = first_groups(&HEADER, text).flat_map(|line| line.split(';'));
    pairs.filter_map(|pair| pair.trim().split_once('=')).filter_map(|(name, value)| {
        let is_setting = is_among(&name.to_lowercase(), "domain path expires samesite max-age");
        (!is_setting).then_some(value.split(' ').next()?)
    })
}

/// As in `'token': 'x7q2'`, `API_KEY=x7q2`, `--token x7q2` or "the recovery code is X7Q2".
fn named_values(text: &str) -> impl Iterator<Item = &str> {
    static LAST_WORD: LazyLock<Regex> = LazyLock::new(|| {
        let words = SECRET_NAMES.split_whitespace().collect::<Vec<_>>().join("|");
        pattern(&format!(
            r#"(?i-u)(key|code|pass|{words})(?:[\\"'*]* *([:=])[ *]*| +(?:is:? +)?)\\*(["'`]?)"#
        ))
    });
    LAST_WORD.captures_iter(text).filter_map(|found| {
        let (last_word, rest) = (found.get(1)?, &text[found.get(0)?.end()..]);
        let rest = &rest[..rest.floor_char_boundary(MAX_VALUE_BYTES)];
        let quote = found[3].chars().next();
        let quoted = quote
            .and_then(|quote| rest.split_once(quote))
            .map(|(value, _)| value.trim_end_matches('\\'));
        let word = rest.split(|c: char| c.is_whitespace() || "\"'`,;&\\<".contains(c)).next()?;
        let word = word.trim_end_matches(['.', ')', '*']);
        // "Password: required" and "the password policy" are prose.
        let value = match found.get(2).map(|sign| sign.as_str()) {
            Some(_) if quoted.is_some() => quoted?,
            Some("=") if !word.contains(['(', '[', '$']) => word,
            Some(":") if word.chars().skip(1).any(|c| !c.is_lowercase()) => word,
            Some(":") if rest.lines().next() == Some(word) && word != "required" => word,
            _ if is_code(word) => word,
            _ => return None,
        };
        let lists_cookies =
            last_word.as_str().eq_ignore_ascii_case("cookie") && value.contains('=');
        let is_one_value = !value.contains("://") && !value.contains('\n') && !lists_cookies;
        (is_one_value && names_a_secret(name_ending_at(text, last_word.end()))).then_some(value)
    })
}

/// The name that ends there, with the word before it if it is one word alone, as in "API key".
fn name_ending_at(text: &str, end: usize) -> &str {
    const MAX_NAME_BYTES: usize = 64;
    let before = &text[text.ceil_char_boundary(end.saturating_sub(MAX_NAME_BYTES))..end];
    let is_in_name = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
    let mut start = before.trim_end_matches(is_in_name);
    if name_words(&before[start.len()..]).len() == 1 && start.ends_with(' ') {
        start = start.trim_end_matches(' ').trim_end_matches(is_in_name);
    }
    &before[start.len()..]
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_secret_is_found_wherever_it_stands() {
        const VALUE: &str = "Zk4Qw8Rt2Ym6Vb1Nc5";
        let block = |end: &str| format!("-----{end} RSA PRIVATE KEY-----");
        for text in [
            "DB_PASSWORD=@ and more",
            "export STRIPE_KEY=\"@\"",
            "run --token @ now",
            "The recovery code is @.",
            "**API key:** `@`",
            r#"{\"access_token\": \"@\"}"#,
            "Use redis://:@\u{1}cache.example:6379/0",
            "curl -H 'Authorization: Basic @'",
            "Cookie: theme=dark; sid=@",
            "Set-Cookie: sid=@; Domain=shop.example; HttpOnly",
            "AccountName=shop;AccountKey=@;",
            &format!("{}\n@\n{}", block("BEGIN"), block("END")),
        ] {
            let text = text.replace('@', VALUE).replace('\u{1}', "@");
            let mut found = secrets_in(&text);
            found.dedup();
            assert_eq!(found, [VALUE], "{text}");
        }
        assert_eq!(secrets_in("Paid by 4111 1111 1111 1111, 12/29."), ["4111 1111 1111 1111"]);
    }

    #[test]
    fn a_cursor_an_id_or_prose_is_none() {
        let data = json!({
            "nextPageToken": "Cg8KDXBhZ2Uy", "key": "BILL-2041", "Key": "exports/march.csv",
            "text": "next_token=Cg8KDXBhZ2Uy. Password: required. The key points of 2024-25. Tracking code: ZX123456.",
            "numbers": "4111 1111 1111 1112, DE89 4111 1111 1111 1111 00, 0.4111111111111111",
        });
        assert_eq!(secrets_of(&data), [""; 0]);
    }
}
