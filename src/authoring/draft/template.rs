//! Turns the user's text into text that a scenario file can hold: no key, and no stray placeholder.

use crate::{
    scenario::file::escaped,
    util::json::{all_text, map_all_text},
    values::secret::{MASK, MIN_SECRET_CHARS, secrets_of},
};
use anyhow::Result;
use regex::{Captures, Regex};
use serde_json::Value;
use std::collections::BTreeSet;

/// A shorter secret is replaced only as a whole word, as it stands inside others by chance.
const LONG_SECRET_CHARS: usize = 8;

pub struct Templates {
    /// Each secret, with the name of the generated value that takes its place.
    secrets: Vec<(String, String)>,
    finder: Regex,
}

impl Templates {
    /// For the secrets in `data`, and any of `known` that it holds. `taken` are the values' names
    /// that are in use.
    pub fn new(data: &Value, known: &[String], taken: &[String]) -> Result<Self> {
        let mut found: BTreeSet<String> = secrets_of(data).into_iter().collect();
        let all = all_text(data);
        found.extend(known.iter().filter(|known| all.contains(*known)).cloned());
        found.retain(|one| {
            one.len() >= LONG_SECRET_CHARS
                || (one.len() >= MIN_SECRET_CHARS && !one.chars().all(char::is_lowercase))
        });
        let mut found: Vec<String> = found.iter().map(|one| escaped(one)).collect();
        // The longest goes first, as one secret may hold another.
        found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let choice = |secret: &String| match regex::escape(secret) {
            short if secret.len() < LONG_SECRET_CHARS => {
                format!(r"\b{{start-half}}{short}\b{{end-half}}")
            }
            long => long,
        };
        let choices: Vec<String> = found.iter().map(choice).collect();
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
            let masked = |text: String, (secret, _): &(String, String)| text.replace(secret, MASK);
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
