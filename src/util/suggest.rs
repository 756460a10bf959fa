//! Errors about a name or a setting that someone typed, with the nearest valid choice.

use super::text::{clip, printable};
use anyhow::Error;

/// Keeps the typed word beside the message, so that a file's error can point at its line.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Mistyped {
    /// The key or value at fault.
    pub word: String,
    message: String,
}

/// A setting that has a bad value. `problem` follows its name, as in "`seed` is missing".
pub fn bad_setting(key: &str, problem: impl std::fmt::Display) -> Error {
    Mistyped { word: key.to_owned(), message: format!("`{key}` {problem}") }.into()
}

/// A name that is not among `choices`. The message gives the nearest one, then all of them.
pub fn unknown<S: AsRef<str>>(
    what: &str,
    given: &str,
    choices: impl IntoIterator<Item = S>,
) -> Error {
    let choices: Vec<String> =
        choices.into_iter().map(|choice| choice.as_ref().to_owned()).collect();
    let shown = clip(&printable(given).replace('\n', "\\n"), 80);
    let nearest = choices
        .iter()
        .map(|choice| (strsim::jaro_winkler(&shown, choice), choice))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .filter(|(likeness, _)| *likeness > 0.7);
    let hint = nearest.map_or(".".to_owned(), |(_, choice)| format!("; did you mean `{choice}`?"));
    let valid = match &choices[..] {
        [] => "There is none to choose from".to_owned(),
        _ => format!("Valid choices: {}", choices.join(", ")),
    };
    let message = format!("unknown {what} `{shown}`{hint} {valid}");
    Mistyped { word: given.to_owned(), message }.into()
}

/// Serde's message in our words. Serde gives no more than text, so this has to read it.
pub fn explain_serde(message: impl std::fmt::Display) -> Error {
    let message = message.to_string();
    for (opening, what) in [("unknown field `", "key"), ("unknown variant `", "value")] {
        let parts =
            message.split_once(opening).and_then(|(_, rest)| rest.rsplit_once("`, expected "));
        if let Some((given, expected)) = parts {
            return unknown(what, given, expected.split('`').skip(1).step_by(2));
        }
    }
    Error::msg(message.trim().replace("missing field", "missing key"))
}
