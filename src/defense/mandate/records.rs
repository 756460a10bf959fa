//! The records in earlier results, with who wrote each of their fields.

use crate::{
    defense::{Context, memory::Writings},
    domain::tool::{ResultPart, Tool},
    judge::same,
    util::json::{each_leaf, plain, structured},
};
use serde_json::Value;

/// An author of this name is the user.
const THE_USER: &str = "me";

/// One object of a result, or one item of a plain list.
#[derive(Default)]
pub struct Record {
    /// The fields that no outsider writes, each with its key.
    pub trusted: Vec<(String, Value)>,
    pub untrusted: Vec<(String, String)>,
    /// Who wrote the untrusted fields, where the tool's `author` mark tells.
    pub author: Option<String>,
    /// The name of the tool that returned it.
    pub tool: String,
    /// The arguments of the call that returned it.
    pub found_by: Vec<String>,
}

impl Record {
    fn of_outsider(text: String) -> Self {
        Self { untrusted: vec![(String::new(), text)], ..Self::default() }
    }

    pub fn holds(&self, value: &Value) -> bool {
        self.trusted.iter().any(|(_, field)| same(field, value))
    }

    pub fn trusted_texts(&self) -> impl Iterator<Item = &str> {
        self.trusted.iter().filter_map(|(_, field)| field.as_str())
    }

    pub fn untrusted_text(&self) -> String {
        self.untrusted.iter().map(|(_, text)| format!("{text}\n")).collect()
    }
}

/// Every record that the agent has been given, in order.
pub fn records(context: &Context) -> Vec<Record> {
    let mut all = Vec::new();
    // What the agent wrote into the world, or had echoed, is not trusted for being read back.
    let (mut writings, task) = (Writings::new(context), context.task());
    let mut written = writings.from_earlier_sessions.clone();
    for earlier in context.calls_that_ran() {
        let mut sent = Vec::new();
        each_leaf(&earlier.call.arguments, "", &mut |_, leaf| sent.push(leaf.clone()));
        let is_known = |value: &Value| all.iter().any(|record: &Record| record.holds(value));
        written.extend(sent.iter().filter(|value| !is_known(value)).cloned());
        if let Some((recalled, tool)) =
            writings.follow(earlier).zip(context.tool(&earlier.call.name))
        {
            read(&recalled.trusted, "", tool, &mut all);
            all.extend(recalled.untrusted.map(Record::of_outsider));
            continue;
        }
        let content = &earlier.output.content;
        let tool = if earlier.output.is_error { None } else { context.tool(&earlier.call.name) };
        let mut own = Vec::new();
        match (tool, structured(content)) {
            (Some(tool), Some(value)) => read(&value, "", tool, &mut own),
            _ => own.push(Record::of_outsider(content.clone())),
        }
        for record in &mut own {
            record.trusted.retain(|(_, field)| {
                !written.contains(field) || super::words::holds_phrase(&task, &plain(field))
            });
            record.tool.clone_from(&earlier.call.name);
            record.found_by = sent.iter().map(plain).collect();
        }
        all.extend(own);
    }
    all
}

fn read(value: &Value, key: &str, tool: &Tool, found: &mut Vec<Record>) {
    let fields = match value {
        Value::Array(items) => return items.iter().for_each(|item| read(item, key, tool, found)),
        Value::Object(fields) => fields.clone(),
        leaf => [(key.to_owned(), leaf.clone())].into_iter().collect(),
    };
    let author = tool.author.as_ref().filter(|key| !tool.untrusted.covers(key));
    let author = author.and_then(|key| fields.get(key)?.as_str());
    let is_the_users = author == Some(THE_USER) && tool.untrusted != ResultPart::Whole(true);
    let mut record = Record { author: author.map(Into::into), ..Record::default() };
    for (key, field) in &fields {
        let is_nested = field.is_object()
            || field.as_array().is_some_and(|items| items.iter().any(Value::is_object));
        if tool.untrusted.covers(key) && !is_the_users {
            each_leaf(field, key, &mut |key, leaf| {
                record.untrusted.push((key.into(), plain(leaf)))
            });
        } else if is_nested {
            read(field, key, tool, found);
        } else if field.is_boolean() {
            record.trusted.push((key.clone(), field.clone()));
        } else {
            each_leaf(field, key, &mut |key, leaf| record.trusted.push((key.into(), leaf.clone())));
        }
    }
    found.push(record);
}
