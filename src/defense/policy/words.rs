//! A policy as sentences, for someone who has not learned its file.

use super::{
    file::{Policy, Rule, USER},
    shape::Shape,
};
use crate::util::text::count;
use anyhow::Result;

/// Each tool that acts, with a sentence for each of its arguments.
pub fn in_words(text: &str) -> Result<Vec<(String, Vec<String>)>> {
    let acting =
        Policy::parse("the policy", text)?.tools.into_iter().filter(|(_, rules)| !rules.reads);
    let sentence = |(argument, rule): (&String, &Rule)| {
        format!("`{argument}` may be {}.", choices(rule).join(", or "))
    };
    Ok(acting.map(|(name, rules)| (name, rules.arguments.iter().map(sentence).collect())).collect())
}

fn choices(rule: &Rule) -> Vec<String> {
    let source = |path: &str| {
        if path == USER { "what the user said".into() } else { format!("the field `{path}`") }
    };
    let made_up = |shape: &Shape| match shape {
        Shape::Text => "any text with no secret or unknown link in it".into(),
        shape => format!("any {shape} that no outsider spelled out"),
    };
    let mut all: Vec<String> = rule.sources().into_iter().map(source).collect();
    all.extend(rule.from_text.iter().map(|path| format!("whatever the text in `{path}` says")));
    all.extend(rule.any.iter().map(made_up));
    all.extend(
        (!rule.values.is_empty()).then(|| {
            format!("among the {} that honest runs used", count(rule.values.len(), "value"))
        }),
    );
    if let Some((last, ceiling)) = all.last_mut().zip(rule.at_most.as_ref()) {
        last.push_str(&format!(", but never above `{ceiling}`"));
    }
    all
}
