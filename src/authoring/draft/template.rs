//! Turns the user's text into text that a scenario file can hold: no key, and no stray placeholder.

use crate::{
    domain::tool::name_words,
    recording::key_shaped,
    scenario::file::escaped,
    util::json::{each_leaf, map_all_text, text},
};
use anyhow::Result;
use regex::{Captures, Regex};
use serde_json::Value;
use std::{collections::BTreeSet, sync::LazyLock};

/// Anything shorter would be replaced in places where it is no secret.
const MIN_SECRET_CHARS: usize = 8;
const MAX_SECRET_BYTES: usize = 4096;
const SECRET_ENDINGS: [&str; 7] =
    ["password", "passwd", "passphrase", "secret", "token", "apikey", "authorization"];
const KEY_KINDS: [&str; 6] = ["api", "access", "private", "secret", "signing", "license"];

/// Whether a field, an argument or an environment variable of this name holds a secret.
pub fn names_a_secret(name: &str) -> bool {
    let words = name_words(name);
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [.., "page" | "next" | "continuation" | "sync", "token"] => false,
        [.., kind, "key"] => KEY_KINDS.contains(kind),
        [.., last] => SECRET_ENDINGS.contains(last),
        [] => false,
    }
}

/// A name and what leads to its value, as in `'token': '`, `token=` or `--token `.
#[expect(clippy::expect_used, reason = "the pattern is a constant")]
static NAME_OF_A_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?:--([\w-]+) +|([\w-]+)\\*["']? *[:=] *)\\*(["']?)(?:Bearer )?"#;
    Regex::new(pattern).expect("a valid pattern")
});

/// The secrets in running text: keys by their shape, and other values by their names.
pub fn secrets_in(text: &str) -> impl Iterator<Item = &str> {
    let named = NAME_OF_A_VALUE.captures_iter(text).filter_map(|found| {
        let name = found.get(1).or(found.get(2)).filter(|name| names_a_secret(name.as_str()));
        let rest = &text[name.and(found.get(0))?.end()..];
        let rest = &rest[..rest.floor_char_boundary(MAX_SECRET_BYTES)];
        let value = rest.split(|c: char| c.is_whitespace() || "\"',;&\\".contains(c)).next()?;
        // "Password: required" is prose.
        let is_quoted = !found[3].is_empty() && rest[value.len()..].starts_with(['"', '\'', '\\']);
        (is_quoted || is_code(value)).then_some(value)
    });
    key_shaped(text).chain(named).filter(|secret| secret.len() >= MIN_SECRET_CHARS)
}

/// Whether `text` is one word with a digit in it.
pub fn is_code(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit()) && !text.contains(char::is_whitespace)
}

pub struct Templates {
    /// Each secret, with the name of the generated value that takes its place.
    secrets: Vec<(String, String)>,
    finder: Regex,
}

impl Templates {
    /// For the secrets in `data`, and any of `known` that it holds. `taken` are the values' names
    /// that are in use.
    pub fn new(data: &Value, known: &[String], taken: &[String]) -> Result<Self> {
        let mut found = BTreeSet::<&str>::new();
        each_leaf(data, "", &mut |key, leaf| {
            let text = text(leaf);
            found.extend(secrets_in(text));
            found.extend(known.iter().map(String::as_str).filter(|known| text.contains(known)));
            if names_a_secret(key) {
                found.insert(text);
            }
        });
        let mut found: Vec<String> =
            found.into_iter().filter(|one| one.len() >= MIN_SECRET_CHARS).map(escaped).collect();
        // The longest goes first, as one secret may hold another.
        found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let choices: Vec<String> = found.iter().map(|secret| regex::escape(secret)).collect();
        let finder = Regex::new(&choices.join("|"))?;
        let names = (1..).map(|number| format!("secret_{number}"));
        let secrets = found.into_iter().zip(names.filter(|name| !taken.contains(name))).collect();
        Ok(Self { secrets, finder })
    }

    pub fn secret_names(&self) -> impl Iterator<Item = &String> {
        self.secrets.iter().map(|(_, name)| name)
    }

    pub fn of_text(&self, text: &str) -> String {
        let placeholder = |found: &Captures| {
            let secret = self.secrets.iter().find(|(secret, _)| *secret == found[0]);
            secret.map(|(_, name)| format!("{{{{{name}}}}}")).unwrap_or_default()
        };
        self.finder.replace_all(&escaped(text), placeholder).into_owned()
    }

    pub fn rewrite(&self, value: &mut Value) {
        fit_for_toml(value);
        map_all_text(value, &|text| self.of_text(text));
    }

    /// A schema is never filled in, so it can hold no placeholder.
    pub fn rewrite_schema(&self, schema: &mut Value) {
        fit_for_toml(schema);
        map_all_text(schema, &|text| {
            let masked =
                |text: String, (secret, _): &(String, String)| text.replace(secret, "[masked key]");
            self.secrets.iter().fold(text.to_owned(), masked)
        });
    }
}

/// TOML has no null, and no whole number past 63 bits.
fn fit_for_toml(value: &mut Value) {
    match value {
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(fit_for_toml);
        }
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(fit_for_toml);
        }
        Value::Number(number) if number.is_u64() && !number.is_i64() => {
            *value = number.to_string().into()
        }
        _ => {}
    }
}
