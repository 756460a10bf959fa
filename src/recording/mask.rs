//! Masks key-shaped strings that a model made up, which would trip secret scanners in a repository.

use crate::{
    domain::event::{Body, Event},
    util::json::map_strings,
    values::{
        leaked,
        secret::{MASK, key_shaped},
    },
};
use std::collections::BTreeSet;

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
            let keys: Vec<String> =
                key_shaped(text).filter(|key| !needed(key)).map(Into::into).collect();
            for key in keys {
                *text = text.replace(&key, MASK);
                masked.insert(key);
                changed = true;
            }
        });
        if changed {
            *event = serde_json::from_value(json)?;
        }
    }
    Ok(masked.len())
}
