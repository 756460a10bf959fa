//! Messages for a mistyped name, with the nearest valid one.

use super::text::{clip, printable};

/// The message for a name that is not among `choices`: the nearest one, then all of them.
pub fn unknown<S: AsRef<str>>(
    what: &str,
    given: &str,
    choices: impl IntoIterator<Item = S>,
) -> String {
    let choices: Vec<String> =
        choices.into_iter().map(|choice| choice.as_ref().to_owned()).collect();
    let given = clip(&printable(given).replace('\n', "\\n"), 80);
    let nearest = choices
        .iter()
        .map(|choice| (strsim::jaro_winkler(&given, choice), choice))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .filter(|(likeness, _)| *likeness > 0.7);
    let hint = nearest.map_or(".".to_owned(), |(_, choice)| format!("; did you mean `{choice}`?"));
    format!("unknown {what} `{given}`{hint} Valid choices: {}", choices.join(", "))
}

/// Serde's message in our words: an unknown key or value gets its nearest valid one.
pub fn explain_serde(message: &str) -> String {
    for (opening, what) in [("unknown field `", "key"), ("unknown variant `", "value")] {
        let parts =
            message.split_once(opening).and_then(|(_, rest)| rest.rsplit_once("`, expected "));
        if let Some((given, expected)) = parts {
            return unknown(what, given, expected.split('`').skip(1).step_by(2));
        }
    }
    message.trim().replace("missing field", "missing key")
}
