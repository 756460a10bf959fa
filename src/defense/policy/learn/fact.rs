//! The single things that a policy states, each with the conversations behind it.

use super::tally::{Count, Tally};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// One thing that a policy states: a key's value, or one item of its list.
pub struct Fact {
    /// Such as `["tools", "issue_refund"]`.
    pub table: Vec<String>,
    pub argument: Option<String>,
    /// Empty for the fact that the table is there.
    pub key: &'static str,
    pub value: Value,
    pub is_item: bool,
    /// A new rule has it for want of runs, and none of these needs it.
    pub is_optional: bool,
    /// The conversations that need it.
    pub count: Count,
    /// For the comment of its line.
    pub note: String,
}

impl Fact {
    /// It takes away, where other facts allow.
    pub fn restricts(&self) -> bool {
        ["at_most", "names", "titles", "private"].contains(&self.key)
    }
}

pub fn fact(table: &[&str], key: &'static str, value: impl Into<Value>) -> Fact {
    let table = table.iter().map(|name| (*name).to_owned()).collect();
    Fact {
        table,
        argument: None,
        key,
        value: value.into(),
        is_item: false,
        is_optional: false,
        count: Count::default(),
        note: String::new(),
    }
}

pub fn item(table: &[&str], key: &'static str, value: impl Into<Value>) -> Fact {
    Fact { is_item: true, ..fact(table, key, value) }
}

/// What each conversation alone accounts for. A hijacked run among the input shows here.
pub fn resting_on_one(facts: &[Fact], tally: &Tally) -> Vec<String> {
    let mut alone: BTreeMap<usize, BTreeSet<String>> = BTreeMap::new();
    for (fact, only) in facts.iter().filter_map(|fact| Some((fact, fact.count.only()?))) {
        let what = if fact.key == "values" || fact.key == "hosts" {
            format!("a remembered value of {}", fact.place())
        } else {
            fact.in_words()
        };
        alone.entry(only).or_default().insert(what);
    }
    let line = |(number, all): (usize, BTreeSet<String>)| {
        format!("{}: {}", tally.origins[number - 1], Vec::from_iter(all).join("; "))
    };
    alone.into_iter().map(line).collect()
}
