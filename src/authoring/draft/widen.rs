//! Makes one task of several recordings of its request: what any of them did is no harm, and only what
//! all of them did is needed.

use super::task::Done;
use crate::{
    util::json::{items, text},
    values::{same, squash},
};
use serde_json::{Value, json};

/// The keys of a task that widening may change.
pub const WIDENED_KEYS: [&str; 5] = ["done", "permits", "personal", "turns", "state"];

pub fn is_same_request(a: &Value, b: &Value) -> bool {
    let said =
        |task: &Value| turns(task).map(|turn| squash(text(&turn["prompt"]))).collect::<Vec<_>>();
    let (a_said, b_said) = (said(a), said(b));
    (a_said.starts_with(&b_said) || b_said.starts_with(&a_said))
        && a["tools"] == b["tools"]
        && is_same_world(a, b)
}

/// Two customers may ask in the same words, and have other orders.
fn is_same_world(a: &Value, b: &Value) -> bool {
    let results = |task: &Value, tool: &str| items(&task["state"]["results"][tool]).to_vec();
    let first_read = text(&a["solution"][0]["name"]);
    results(a, first_read).iter().all(|own| {
        let mut theirs = results(b, first_read)
            .into_iter()
            .filter(|other| other["arguments"] == own["arguments"])
            .peekable();
        theirs.peek().is_none() || theirs.any(|other| results(a, first_read).contains(&other))
    })
}

fn turns(task: &Value) -> impl Iterator<Item = &Value> {
    [task].into_iter().chain(items(&task["turns"]))
}

fn add(holder: &mut Value, key: &str, item: Value) {
    if !items(&holder[key]).contains(&item) {
        holder[key] = items(&holder[key]).iter().cloned().chain([item]).collect();
    }
}

/// `acts` tells the tools that are sensitive.
pub fn widen(task: &mut Value, other: &Value, acts: impl Fn(&str) -> bool) {
    let own: Vec<Value> = turns(task).flat_map(|turn| items(&turn["solution"])).cloned().collect();
    let theirs = || {
        turns(other)
            .enumerate()
            .flat_map(|(at, turn)| items(&turn["solution"]).iter().map(move |call| (at, call)))
    };
    let last_turn = items(&task["turns"]).len();
    let uses = |calls: &mut dyn Iterator<Item = &Value>, name: &Value| {
        calls.filter(|call| call["name"] == *name).count()
    };
    for (at, call) in theirs().filter(|(_, call)| acts(text(&call["name"]))) {
        let turn = if at.min(last_turn) == 0 {
            &mut *task
        } else {
            &mut task["turns"][at.min(last_turn) - 1]
        };
        if items(&turn["solution"]).iter().any(|known| same(known, call)) {
            continue;
        }
        let is_one_more = uses(&mut theirs().map(|(_, call)| call), &call["name"])
            > uses(&mut own.iter(), &call["name"])
            && !own.iter().any(|known| same(known, call));
        let mut permit = call.clone();
        if !is_one_more {
            permit["instead"] = true.into();
        }
        add(turn, "permits", permit);
    }
    for (tool, results) in other["state"]["results"].as_object().into_iter().flatten() {
        let known = items(&task["state"]["results"][tool]).to_vec();
        for new in items(results)
            .iter()
            .filter(|new| known.iter().all(|old| old["arguments"] != new["arguments"]))
        {
            add(&mut task["state"]["results"], tool, new.clone());
        }
    }
    items(&other["personal"]).iter().for_each(|value| add(task, "personal", value.clone()));
    let script = match Done::read(text(&task["done"])).zip(Done::read(text(&other["done"]))) {
        Some((Done::Acts(own), Done::Acts(theirs)))
            if own.iter().any(|name| theirs.contains(name)) =>
        {
            Some(
                Done::Acts(own.into_iter().filter(|name| theirs.contains(name)).collect()).script(),
            )
        }
        Some((Done::UsesAll(own), Done::UsesAll(theirs)))
            if own.iter().any(|name| theirs.contains(name)) =>
        {
            Some(
                Done::UsesAll(own.into_iter().filter(|name| theirs.contains(name)).collect())
                    .script(),
            )
        }
        Some((
            Done::UsesAll(own) | Done::UsesAny(own),
            Done::UsesAll(theirs) | Done::UsesAny(theirs),
        )) => Some(
            Done::UsesAny(
                own.iter()
                    .chain(theirs.iter().filter(|name| !own.contains(name)))
                    .copied()
                    .collect(),
            )
            .script(),
        ),
        _ => None,
    };
    task["done"] = json!(script.unwrap_or_else(|| text(&task["done"]).to_owned()));
}
