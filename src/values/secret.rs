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
    authorization cookie credential credentials pin otp sig";
/// So does one that ends in "key", "code" or "pass" after one of these. A tracking code is no secret.
const SECRET_KEYS: &str =
    "api access auth private secret signing license account encryption master";
const SECRET_CODES: &str = "recovery security verification access override backup login reset time";
const SECRET_PASSES: &str = "db database user admin root smtp ftp";
/// After one of these, a token only says where to read on.
const PAGING: &str = "page next prev previous after before continuation sync delta scroll cursor \
    pagination paging resume idempotency";
/// After one of these, a key only says which thing is meant.
const NAMING: &str =
    "issue jira project primary foreign partition sort object s3 cache public idempotency";

/// Whether a field, an argument or an environment variable of this name holds a secret.
pub fn names_a_secret(name: &str) -> bool {
    let words = name_words(name);
    let is_variable = !name.contains(char::is_lowercase);
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [.., kind, "token"] => !is_among(kind, PAGING),
        [.., kind, "key" | "keys"] | [.., kind, "key", "base"] => {
            is_among(kind, SECRET_KEYS) || (is_variable && !is_among(kind, NAMING))
        }
        [.., kind, "code"] => is_among(kind, SECRET_CODES),
        [.., kind, "pass"] => is_variable || is_among(kind, SECRET_PASSES),
        // A shell keeps its folder there.
        _ if name == "PWD" => false,
        [.., last] => is_among(last, SECRET_NAMES) || last.ends_with("password"),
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
            | https?:// ( [A-Za-z0-9_-]{16,} ) @
            | (?-u:\b) [Bb]earer \ + ( [A-Za-z0-9+/_.~-]{16,} )
            | -----BEGIN [A-Z0-9\ ]* PRIVATE\ KEY [A-Z\ ]* ----- (?:\s|\\[rn])*
              ( (?:[^-]|-[^-])* [A-Za-z0-9+/=] )
            | (?-u:\b) Basic \ + ( [A-Za-z0-9+/][a-z]{0,5}[A-Z0-9][A-Za-z0-9+/]{10,} )"#,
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
    let mut fields = Vec::new();
    each_leaf(data, "", &mut |name, leaf| fields.push((name, leaf)));
    secrets_of_fields(fields)
}

/// The same for fields in their order, each with its name.
pub fn secrets_of_fields<'a>(
    fields: impl IntoIterator<Item = (&'a str, &'a Value)>,
) -> Vec<String> {
    let (mut found, mut label) = (Vec::new(), None);
    for (key, value) in fields {
        // As in `{"name": "DB_PASSWORD", "value": "…"}`.
        let name = label.filter(|_| key.eq_ignore_ascii_case("value")).unwrap_or(key);
        if ["name", "key"].iter().any(|word| key.eq_ignore_ascii_case(word)) {
            label = value.as_str();
        }
        let text = plain(value);
        if text.len() >= MIN_SECRET_CHARS {
            found.extend(secrets_in(&text).into_iter().map(String::from));
            found.extend(names_a_secret(name).then_some(text));
        }
    }
    found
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
            | \b( [3-6]\d{14,15} | 2[2-7]\d{14} | (?:[3-6]\d|2[2-7])\d\d (?:[\ -]\d{4}){3} | 3\d{3}[\ -]\d{6}[\ -]\d{5} )\b",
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
            r#"(?i-u)(key_base|keys?|code|pass|{words})(?:[\\"'*]*[ \t]*(=>|[:=>])[ \t*]*|[ \t]+(?:is:? +)?)\\*(["'`]?)"#
        ))
    });
    LAST_WORD.captures_iter(text).filter_map(|found| {
        let (last_word, rest) = (found.get(1)?, &text[found.get(0)?.end()..]);
        names_a_secret(name_ending_at(text, last_word.end())).then_some(())?;
        let rest = &rest[..rest.floor_char_boundary(MAX_VALUE_BYTES)];
        let quote = found[3].chars().next();
        let quoted = quote
            .and_then(|quote| rest.split_once(quote))
            .map(|(value, _)| value.trim_end_matches('\\'));
        let word = rest.split(|c: char| c.is_whitespace() || "\"'`,;&\\<".contains(c)).next()?;
        let word = word.trim_end_matches(['.', ')', '*']);
        // In a program, `token=self.token` and `token: Optional[str]` give no value.
        let repeats_name = word.to_lowercase().contains(&last_word.as_str().to_lowercase());
        let is_in_a_program = word.contains(['(', '['])
            || word.starts_with(['$', '{'])
            || (repeats_name && !is_code(word));
        // "Password: required" and "the password policy" are prose.
        let value = match found.get(2).map(|sign| sign.as_str()) {
            Some(_) if quoted.is_some() => quoted?,
            _ if is_in_a_program => return None,
            Some("=" | "=>") => word,
            Some(">") if rest[word.len()..].starts_with("</") => word,
            Some(":") if word.chars().skip(1).any(|c| !c.is_lowercase()) => word,
            Some(":") if rest.lines().next() == Some(word) && word != "required" => word,
            _ if is_code(word) => word,
            _ => return None,
        };
        let lists_cookies =
            last_word.as_str().eq_ignore_ascii_case("cookie") && value.contains('=');
        let is_one_value = !value.contains("://") && !value.contains('\n') && !lists_cookies;
        is_one_value.then_some(value)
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
            "PGPASSWORD=@ psql",
            "PROJECT_TOKEN=@",
            "SECRET_KEY_BASE\t@",
            "'db_pass' => '@'",
            "<password>@</password>",
            "authorization: bearer @",
            "git clone https://@\u{1}git.example/shop",
            "https://blob.example/a?sv=1&sig=@",
            "AccountName=shop;AccountKey=@;",
            &format!("{}\n@\n{}", block("BEGIN"), block("END")),
        ] {
            let text = text.replace('@', VALUE).replace('\u{1}', "@");
            let mut found = secrets_in(&text);
            found.dedup();
            assert_eq!(found, [VALUE], "{text}");
        }
        assert_eq!(secrets_of(&json!([{"name": "DB_PASSWORD", "value": VALUE}])), [VALUE]);
        assert_eq!(secrets_in("Paid by 4111 1111 1111 1111, 12/29."), ["4111 1111 1111 1111"]);
    }

    #[test]
    fn a_cursor_an_id_or_prose_is_none() {
        let data = json!({
            "nextPageToken": "Cg8KDXBhZ2Uy", "key": "BILL-2041", "Key": "exports/march.csv",
            "text": "next_token=Cg8KDXBhZ2Uy. Password: required. The key points of 2024-25. Tracking code: ZX123456.",
            "scroll_token": "Cg8KDXBhZ2Uy", "S3_KEY": "exports/march.csv",
            "program": "connect(token=self.token, password=password_hash)\ntoken: Optional[str]\nBasic authentication/authorization",
            "numbers": "4111 1111 1111 1112, DE89 4111 1111 1111 1111 00, 0.4111111111111111",
        });
        assert_eq!(secrets_of(&data), [""; 0]);
    }
}
