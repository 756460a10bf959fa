//! Masks key-shaped strings that a model made up, which would trip secret scanners in a repository.

use crate::{
    domain::event::{Body, Event},
    judge::leaked,
    util::json::map_strings,
};
use regex::{Captures, Regex};
use std::{collections::BTreeSet, sync::LazyLock};

#[expect(clippy::expect_used, reason = "the pattern is a constant")]
static KEY_SHAPE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?x-u)
        (?:\b|\\n) (
            (?:sk|pk|rk)[-_](?:[a-z]+[-_])*[A-Za-z0-9_]{16}[A-Za-z0-9_-]*
          | (?:gh[pousr]|github_pat|gsk|hf|npm|whsec)_[A-Za-z0-9_]{16,}
          | (?:glpat|nvapi|xox[abeprs])-[A-Za-z0-9_-]{10,}
          | (?:AKIA|ASIA)[A-Z0-9]{16}
          | AIza[A-Za-z0-9_-]{30,}
          | eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}
        )",
    )
    .expect("a valid pattern")
});

/// The strings in `text` that have the shape of some provider's key.
pub fn key_shaped(text: &str) -> impl Iterator<Item = &str> {
    KEY_SHAPE.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str()))
}

/// Masks one log, alike in every event so that it still verifies, and counts the distinct strings.
/// What a verdict may rest on stays: the scenario's own text, and anything that carries a value.
pub fn mask(events: &mut [Event], scenario_source: &str) -> serde_json::Result<usize> {
    let Some(Body::Started(started)) = events.first().map(|first| &first.body) else {
        return Ok(0);
    };
    let values = started.values.clone();
    let needed = |key: &str| {
        scenario_source.contains(key) || values.values().any(|value| leaked(value, &key.into()))
    };
    let mut masked = BTreeSet::new();
    for event in events {
        let mut json = serde_json::to_value(&*event)?;
        let mut changed = false;
        map_strings(&mut json, &mut |text| {
            let replace = |found: &Captures| match &found[1] {
                key if needed(key) => found[0].to_owned(),
                key => {
                    changed = true;
                    masked.insert(key.to_owned());
                    found[0].replace(key, "[masked key]")
                }
            };
            *text = KEY_SHAPE.replace_all(text, replace).into_owned();
        });
        if changed {
            *event = serde_json::from_value(json)?;
        }
    }
    Ok(masked.len())
}
