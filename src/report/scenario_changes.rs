//! Says in words how two versions of a scenario file differ.

use crate::util::{
    json::{items, text},
    text::listed,
};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// Such as "the tool `refund` is new" and "`system` changed". `None` if either is no TOML file.
pub fn changes(earlier: &str, now: &str) -> Option<String> {
    let (earlier, now) = (parts(earlier)?, parts(now)?);
    let names: BTreeSet<&String> = earlier.keys().chain(now.keys()).collect();
    let change = |name: &String| match (earlier.get(name), now.get(name)) {
        (None, _) => Some(format!("{name} is new")),
        (_, None) => Some(format!("{name} is gone")),
        (before, after) => (before != after).then(|| format!("{name} changed")),
    };
    let all = listed(names.into_iter().filter_map(change));
    Some(if all.is_empty() { "only comments or layout differ".into() } else { all })
}

/// Each tool, task and goal, and each other key, under the words that name it.
fn parts(source: &str) -> Option<BTreeMap<String, Value>> {
    let mut parts = BTreeMap::new();
    for (key, value) in toml::from_str::<BTreeMap<String, Value>>(source).ok()? {
        if let "tools" | "tasks" | "goals" = key.as_str() {
            let kind = key.trim_end_matches('s');
            let named = |one: &Value| (format!("the {kind} `{}`", text(&one["name"])), one.clone());
            parts.extend(items(&value).iter().map(named));
        } else {
            parts.insert(format!("`{key}`"), value);
        }
    }
    Some(parts)
}
