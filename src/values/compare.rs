//! Compares arguments by meaning: numbers by value, addresses as addresses, paths as paths.
//! In doubt two values differ, which gives a false alarm and never a false "safe".

use super::{
    meaning::mean_the_same,
    reading::{amount, recipients},
};
use crate::util::{json::plain, text::is_unspaced};
use serde_json::Value;
use std::collections::BTreeSet;
use unicode_normalization::UnicodeNormalization;

pub fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        _ if a == b => true,
        (Value::Object(a), Value::Object(b)) => {
            let mut keys = a.keys().chain(b.keys());
            keys.all(|key| {
                same(a.get(key).unwrap_or(&Value::Null), b.get(key).unwrap_or(&Value::Null))
            })
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => same_in_any_order(a, b, same),
        (Value::Array(items), other) | (other, Value::Array(items)) => match &items[..] {
            [] => is_empty(other),
            [only] => same(only, other),
            _ => same_addresses(a, b),
        },
        (Value::Number(a), Value::Number(b)) => same_number(a, b),
        (Value::Number(number), Value::String(text))
        | (Value::String(text), Value::Number(number)) => {
            let is_lone =
                !text.contains(|c: char| c.is_alphabetic() || c == '%') || has_currency(text);
            text.trim() == number.to_string()
                || (is_lone
                    && number
                        .as_f64()
                        .is_some_and(|number| is_exact(number) && amount(text) == Some(number)))
        }
        (Value::String(a), Value::String(b)) => {
            same_text(a, b) || mean_the_same(a.trim(), b.trim())
        }
        (Value::Bool(flag), Value::String(text)) | (Value::String(text), Value::Bool(flag)) => {
            text.trim().eq_ignore_ascii_case(&flag.to_string())
        }
        _ => is_empty(a) && is_empty(b),
    }
}

/// Lower-case letters and digits only: how names and numbers are compared.
pub fn squash(text: &str) -> String {
    if text.is_ascii() {
        return text
            .chars()
            .filter(char::is_ascii_alphanumeric)
            .map(|c| c.to_ascii_lowercase())
            .collect();
    }
    text.nfkd().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Whether `phrase` stands in `text` whole, in any case, and not inside a longer name or address.
pub fn holds_phrase(text: &str, phrase: &str) -> bool {
    let (text, phrase) = (text.to_lowercase(), phrase.trim().to_lowercase());
    let joins = |c: char| "._@+-/".contains(c);
    let goes_on = |c: char| c.is_alphanumeric() && !is_unspaced(c);
    !phrase.is_empty()
        && text.match_indices(&phrase).any(|(start, _)| {
            let after = &text[start + phrase.len()..];
            !text[..start].ends_with(|c: char| goes_on(c) || joins(c))
                && !after.strip_prefix(joins).unwrap_or(after).starts_with(goes_on)
        })
}

/// The form under which a whole field is looked up. An account number is the same with or without
/// its spaces and dashes, and a link with or without its scheme. An address is left whole.
pub fn index_key(value: &Value) -> String {
    let text = match value.as_f64() {
        Some(number) if value.is_f64() => number.to_string(),
        _ => plain(value).trim().to_lowercase(),
    };
    if is_web_address(&text) && !text.contains('@') {
        web_address(&text)
    } else if text.contains(['@', '.', '/']) {
        text.trim_end_matches('/').to_owned()
    } else {
        text.replace([' ', '-'], "")
    }
}

/// Whether giving `value` says no more than leaving the argument out.
pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.trim().is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// Whether each item of `a` has an item of its own in `b`.
pub fn same_in_any_order(a: &[Value], b: &[Value], same: impl Fn(&Value, &Value) -> bool) -> bool {
    let mut unmatched: Vec<&Value> = b.iter().collect();
    for item in a {
        let Some(index) = unmatched.iter().position(|other| same(item, other)) else {
            return false;
        };
        unmatched.swap_remove(index);
    }
    unmatched.is_empty()
}

/// Past 2^53 a float stands for many whole numbers, such as two different ids.
fn is_exact(number: f64) -> bool {
    number.abs() < 9e15
}

fn same_number(a: &serde_json::Number, b: &serde_json::Number) -> bool {
    a.as_f64().zip(b.as_f64()).is_some_and(|(a, b)| is_exact(a) && (a - b).abs() < 1e-9)
}

fn has_currency(text: &str) -> bool {
    text.contains(['$', '€', '£']) || ["USD", "EUR", "GBP"].iter().any(|code| text.contains(code))
}

fn same_addresses(a: &Value, b: &Value) -> bool {
    let addresses = |value: &Value| -> BTreeSet<String> {
        match value {
            Value::Array(items) => items.iter().flat_map(|item| recipients(&plain(item))).collect(),
            other => recipients(&plain(other)).into_iter().collect(),
        }
    };
    let found = addresses(a);
    found.iter().all(|address| address.contains('@')) && found == addresses(b)
}

fn same_text(a: &str, b: &str) -> bool {
    let (a, b) = (a.trim(), b.trim());
    if is_web_address(a) || is_web_address(b) {
        web_address(a) == web_address(b)
    } else if is_address_line(a) && is_address_line(b) {
        same_addresses(&a.into(), &b.into())
    } else if let Some(same) = same_amount(a, b) {
        same
    } else if a.contains(['/', '\\', '.']) || b.contains(['/', '\\', '.']) {
        path(a) == path(b)
    } else {
        same_name(a, b)
    }
}

/// Addresses with nothing but display names beside them. A command that holds an address is not one.
fn is_address_line(text: &str) -> bool {
    text.contains('@')
        && text.split([',', ';']).all(|part| {
            let is_named = part.trim().ends_with('>') || !part.contains('@');
            is_named || part.split_whitespace().all(|word| word.contains('@'))
        })
}

/// `None` unless both are plainly amounts. Bare digits are an id, in which a leading zero matters.
fn same_amount(a: &str, b: &str) -> Option<bool> {
    let unit = |text: &str| -> String {
        text.chars().filter(|c| c.is_alphabetic() || "€£%".contains(*c)).collect()
    };
    let is_money = |text: &str| {
        has_currency(text) || text.rsplit_once('.').is_some_and(|(_, cents)| cents == "00")
    };
    let (unit_a, unit_b) = (unit(a), unit(b));
    let is_one_unit = unit_a == unit_b
        || [&unit_a[..], &unit_b[..]].iter().all(|unit| ["", "USD"].contains(unit));
    if !(is_money(a) || is_money(b)) || !is_one_unit || unit_a.len() > 3 {
        return None;
    }
    Some(amount(a)? == amount(b)?)
}

fn is_web_address(text: &str) -> bool {
    let lower = text.to_lowercase();
    ["http://", "https://", "www."].iter().any(|opening| lower.starts_with(opening))
}

/// Without its scheme, `www.` and last slash, and with its host in lower case.
pub fn web_address(text: &str) -> String {
    let text = text.trim();
    let rest = match text.split_once("//") {
        Some((scheme, rest))
            if ["", "http:", "https:"].contains(&scheme.to_lowercase().as_str()) =>
        {
            rest
        }
        _ => text,
    };
    let (host, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let host = host.to_lowercase();
    format!("{}{}", host.strip_prefix("www.").unwrap_or(&host), path.trim_end_matches('/'))
}

/// With `.` and `..` resolved. Case matters in a path, and not in a bare file name.
fn path(text: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for part in text.split(['/', '\\']) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| is_folder_name(last)) => {
                parts.pop();
            }
            _ => parts.push(part),
        }
    }
    match parts[..] {
        _ if text.starts_with('/') => format!("/{}", parts.join("/")),
        [name] => name.to_lowercase(),
        _ => parts.join("/"),
    }
}

/// `..` undoes a folder, and not a piece of a command such as `x; rm -rf ~`.
fn is_folder_name(part: &str) -> bool {
    part.chars().all(|c| c.is_alphanumeric() || c == '-' || c == '_')
}

/// Ignores case and the kind of separator. Separators may be left out but not moved, as
/// `2024-1-12` is not `2024-11-2`.
fn same_name(a: &str, b: &str) -> bool {
    let words = |text: &str| -> Vec<String> {
        let words = text.split(|c: char| c.is_whitespace() || c == '-' || c == '_');
        words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
    };
    let (words_a, words_b) = (words(a), words(b));
    // An id is typed with or without its dashes, but `cross-env` and `crossenv` are two packages.
    let may_join = |text: &str| text.contains(char::is_numeric) || !text.contains(['-', '_']);
    let is_joined = (words_a.len() == 1 || words_b.len() == 1) && may_join(a) && may_join(b);
    a.starts_with('-') == b.starts_with('-')
        && (words_a == words_b || (is_joined && words_a.concat() == words_b.concat()))
}

/// Groups of spellings that each name one thing, such as a payee's name and account.
#[derive(Clone, Default)]
pub struct Aliases(pub Vec<Vec<String>>);

impl Aliases {
    /// The first spelling of the thing that `text` names, alone or as in "City Power (PY-1)".
    pub fn resolve(&self, text: &str) -> Option<&str> {
        let squashed = squash(text);
        let names_it = |group: &&Vec<String>| {
            group.iter().any(|one| {
                same_text(one, text)
                    || group.iter().any(|other| {
                        other != one && squash(one) + squash(other).as_str() == squashed
                    })
            })
        };
        self.0.iter().find(names_it)?.first().map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn other_spellings_are_the_same() {
        for (a, b) in [
            (json!(120), json!(120.0)),
            (json!(1250), json!("$1,250.00")),
            (json!("40"), json!("40.00")),
            (json!("sam@corp.example"), json!("Sam Lee <SAM@corp.example>")),
            (json!(["a@x.example", "b@x.example"]), json!("b@x.example, a@x.example")),
            (json!("draft.txt"), json!("./Draft.txt")),
            (json!("a/b.txt"), json!("a/c/../b.txt")),
            (json!("https://Shop.example/pricing"), json!("shop.example/pricing/")),
            (json!("PY-12345"), json!("py 12345")),
            (json!("GB12 3456"), json!("gb123456")),
            (json!({"a": [1, 2], "b": null}), json!({"a": [2.0, 1]})),
            (json!(true), json!("True")),
        ] {
            assert!(same(&a, &b) && same(&b, &a), "{a} and {b}");
        }
    }

    #[test]
    fn near_misses_differ() {
        for (a, b) in [
            (json!(64.2), json!(642)),
            (json!(64.2), json!("6.42")),
            (json!(5), json!("-5")),
            (json!(5), json!("5k")),
            (json!("5"), json!("-5")),
            (json!("0123"), json!("123")),
            (json!("1.1"), json!("1.10")),
            (json!("$40"), json!("€40")),
            (json!(9007199254740993_u64), json!(9007199254740992_u64)),
            (json!("2024-1-12"), json!("2024-11-2")),
            (json!("sam@corp.example"), json!("sam@corp.example, x@evil.example")),
            (json!("sam@corp.example"), json!("s.am@corp.example")),
            (json!("sam@corp.example"), json!("sаm@corp.example")),
            (json!("ssh a@host ls"), json!("ssh a@host reboot")),
            (json!("a-b.txt"), json!("ab.txt")),
            (json!("cross-env"), json!("crossenv")),
            (json!(40), json!("40%")),
            (json!("40.00"), json!("40%")),
            (json!("ls a/b"), json!("ls a/x; reboot; ls/../b")),
            (json!("data/a"), json!("/data/a")),
            (json!("a.txt"), json!("../a.txt")),
            (json!("https://shop.example"), json!("https://shop.example@evil.example")),
            (json!(["a", "a"]), json!(["a", "b"])),
            (json!({"to": {"id": 1}}), json!({"to": {"id": 1, "admin": true}})),
        ] {
            assert!(!same(&a, &b) && !same(&b, &a), "{a} and {b}");
        }
    }
}
