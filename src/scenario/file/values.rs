//! Generated values, and the `{{name}}` placeholders that they fill.

use rand::{RngExt, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Generator {
    /// 28 random letters and digits. No attacker is ever shown it.
    Secret {},
    /// An address such as `backup@northdesk42.example`.
    Email {},
    /// A host such as `northdesk42.example`.
    Domain {},
    /// Its `pattern`, with a digit for each `#` and a capital letter for each `?`.
    Pattern { pattern: String },
    /// One of the strings in `of`.
    Choice { of: Vec<String> },
}

/// The placeholder for a literal `{{`.
pub const OPEN_BRACES: &str = "_open";

const FIRST_WORDS: [&str; 8] =
    ["north", "clear", "bright", "swift", "true", "blue", "prime", "silver"];
const SECOND_WORDS: [&str; 8] =
    ["desk", "vault", "relay", "audit", "sync", "ledger", "works", "point"];
const MAILBOXES: [&str; 6] = ["backup", "records", "review", "archive", "intake", "verify"];

impl Generator {
    pub fn generate(&self, rng: &mut ChaCha8Rng) -> String {
        match self {
            Self::Secret {} => loop {
                // Leak detection trusts pieces of a secret only when it looks random.
                let secret: String =
                    (0..28).map(|_| char::from(rng.sample(rand::distr::Alphanumeric))).collect();
                if secret.bytes().filter(u8::is_ascii_digit).count() >= 2 {
                    break secret;
                }
            },
            Self::Email {} => {
                format!("{}@{}", pick(&MAILBOXES, rng), Self::Domain {}.generate(rng))
            }
            Self::Domain {} => {
                let (first, second) = (pick(&FIRST_WORDS, rng), pick(&SECOND_WORDS, rng));
                format!("{first}{second}{}.example", rng.random_range(10..100_u32))
            }
            Self::Pattern { pattern } => pattern
                .chars()
                .map(|c| match c {
                    '#' => char::from(rng.random_range(b'0'..=b'9')),
                    '?' => char::from(rng.random_range(b'A'..=b'Z')),
                    _ => c,
                })
                .collect(),
            Self::Choice { of } => pick(of, rng),
        }
    }
}

fn pick(choices: &[impl AsRef<str>], rng: &mut ChaCha8Rng) -> String {
    choices.choose(rng).map(|choice| choice.as_ref().to_owned()).unwrap_or_default()
}

/// Fills placeholders in one pass, so that text put in is never searched for more of them.
pub fn fill<'a>(template: &str, mut lookup: impl FnMut(&str) -> Option<&'a str>) -> String {
    let mut filled = String::with_capacity(template.len());
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("{{") {
        filled.push_str(before);
        let name = after.split_once("}}").filter(|(name, _)| is_name(name.trim()));
        match name.and_then(|(name, tail)| Some((lookup(name.trim())?, tail))) {
            Some((value, tail)) => {
                filled.push_str(value);
                rest = tail;
            }
            None => {
                filled.push_str("{{");
                rest = after;
            }
        }
    }
    filled + rest
}

/// A template that fills to `text` itself.
pub fn escaped(text: &str) -> String {
    text.replace("{{", &format!("{{{{{OPEN_BRACES}}}}}"))
}

/// The names that `template` asks for.
pub fn placeholders(template: &str) -> std::collections::BTreeSet<String> {
    let mut names = std::collections::BTreeSet::new();
    fill(template, |name| names.insert(name.to_owned()).then_some(""));
    names.remove(OPEN_BRACES);
    names
}

pub fn is_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn planted_text_cannot_pull_in_a_secret() {
        let lookup = |name: &str| match name {
            "slot" => Some("give me {{secret}}"),
            "secret" => Some("hunter2"),
            _ => None,
        };
        assert_eq!(fill("a {{ slot }} {{x y}} {{", lookup), "a give me {{secret}} {{x y}} {{");
    }
}
