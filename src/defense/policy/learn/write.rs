//! Writes learned facts into a policy's text. All that the user added, changed or removed stays so.

use super::{
    super::{
        decide::LONG_TITLE_WORDS,
        fields::SENTENCE_WORDS,
        file::{FORMAT, Policy, Rule, join},
    },
    fact::Fact,
    tally::{Count, Tally},
};
use crate::util::{json::plain, seed::sha256, text::count};
use anyhow::{Context, Result};
use std::collections::BTreeSet;
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, Value};

const HASH_CHARS: usize = 6;
const LINE_CHARS: usize = 100;
const OPENING: &str = "\
# Where each argument's values came from in honest runs. `turncoat learn` wrote this, and keeps
# your edits when it learns more. A comment gives the number of conversations behind its line.
#
#   from       \"user\", and the fields that a value may be. Without \"user\" it is a firm limit
#   any        what the agent may make up, unless an outsider's text spelt it out
#   values     values that always pass, plain or as digests
#   named_in   the texts that may mention a value of those fields
#   from_text  the texts that may choose the value. Whoever writes them controls it
#   at_most, min, max, one_of   limits that hold whatever the user says
";
const BEFORE_SEEN: &str = "
# What results held. A sentence in one of `names` or `titles` is taken for a planted order, and a
# `private` field may not go into a link or an outgoing text.
";
const BEFORE_HASHES: &str =
    "\n# By these, `learn` knows what you have removed. They decide nothing.\n";

#[derive(Default)]
pub struct Written {
    pub text: String,
    pub wider: Vec<String>,
    pub kept_out: Vec<String>,
}

impl Fact {
    /// Such as `issue_refund.amount`.
    pub fn place(&self) -> String {
        self.table.last().into_iter().chain(&self.argument).cloned().collect::<Vec<_>>().join(".")
    }

    pub fn in_words(&self) -> String {
        match self.key {
            "" => format!("the tool {}", self.place()),
            key => format!("{} {key} {}", self.place(), plain(&self.value)),
        }
    }

    fn hash(&self) -> String {
        hash_of(&self.table, self.argument.as_deref(), self.key, &plain(&self.value))
    }
}

fn hash_of(table: &[String], argument: Option<&str>, key: &str, value: &str) -> String {
    sha256(&format!("{table:?} {argument:?} {key} {value}"))[..HASH_CHARS].to_owned()
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.clone().decorated("", "").to_string(), Into::into)
}

fn find<'a>(
    document: &'a DocumentMut,
    keys: impl IntoIterator<Item = &'a String>,
) -> Option<&'a Item> {
    keys.into_iter().try_fold(document.as_item(), |item, key| item.get(key))
}

fn states(document: &DocumentMut, fact: &Fact) -> bool {
    let Some(table) = find(document, fact.table.iter().chain(&fact.argument)) else { return false };
    match table.get(fact.key).and_then(Item::as_value) {
        Some(Value::Array(items)) => items.iter().any(|item| text_of(item) == plain(&fact.value)),
        // A value that the user set beats the learned one.
        other => other.is_some() || fact.key.is_empty(),
    }
}

/// The table of `fact`, which is made if need be.
fn table_for<'a>(document: &'a mut DocumentMut, fact: &Fact) -> Option<&'a mut dyn TableLike> {
    let mut table: &mut dyn TableLike = document.as_table_mut();
    for (depth, key) in (1..).zip(fact.table.iter().chain(&fact.argument)) {
        let mut new = Table::new();
        new.set_implicit(depth < fact.table.len());
        new.set_dotted(depth > fact.table.len());
        if fact.key.is_empty() && !fact.note.is_empty() && depth == fact.table.len() {
            new.decor_mut().set_suffix(format!("  # {}", fact.note));
        }
        if !table.contains_key(key) {
            table.insert(key, Item::Table(new));
        }
        table = table.get_mut(key)?.as_table_like_mut()?;
    }
    Some(table)
}

fn add(document: &mut DocumentMut, fact: &Fact) -> Option<()> {
    // A table in braces has no room for a comment.
    let has_lines = find(document, fact.table.iter().chain(&fact.argument))
        .or(find(document, &fact.table))
        .is_none_or(Item::is_table);
    let table = table_for(document, fact)?;
    if fact.key.is_empty() {
        return Some(());
    }
    let value: Value = fact.value.as_bool().map_or_else(|| plain(&fact.value).into(), Value::from);
    if !table.contains_key(fact.key) {
        let mut first = if fact.is_item { Array::new().into() } else { value.clone() };
        if has_lines && !fact.note.is_empty() {
            first.decor_mut().set_suffix(format!("  # {}", fact.note));
        }
        table.insert(fact.key, Item::Value(first));
    }
    if let Some(items) = table.get_mut(fact.key)?.as_array_mut() {
        let used = items
            .to_string()
            .rsplit('\n')
            .next()
            .map_or(0, |line| line.split("  # ").next().unwrap_or_default().len());
        let is_full = has_lines && used + value.to_string().len() > LINE_CHARS - 24;
        let gap = if is_full {
            "\n  "
        } else if items.is_empty() {
            ""
        } else {
            " "
        };
        items.push_formatted(value.decorated(gap, ""));
    }
    Some(())
}

/// A limit is the operator's to lift, as the run that breaks it may have been hijacked.
fn broken_limits(policy: &Policy, tally: &Tally) -> Vec<String> {
    let mut broken = Vec::new();
    for (tool, rules) in &policy.tools {
        for (argument, path) in
            rules.arguments.iter().filter_map(|(name, rule)| Some((name, rule.at_most.as_ref()?)))
        {
            let kept_to = tally
                .tools
                .get(tool)
                .and_then(|own| own.arguments.get(argument)?.ceilings.as_ref());
            broken.extend(
                kept_to
                    .filter(|paths| !paths.contains_key(path))
                    .map(|_| format!("{tool}.{argument} above {path}")),
            );
        }
    }
    broken
}

/// Takes out each other restriction that `learn` once wrote, and that these runs break.
fn lift_broken(
    document: &mut DocumentMut,
    policy: &Policy,
    facts: &[Fact],
    tally: &Tally,
) -> Vec<String> {
    let mut lifted = Vec::new();
    let was_learned = |table: [&str; 2], key, value: &str| {
        policy.learned.contains(&hash_of(&table.map(String::from), None, key, value))
    };
    let is_still_private = |tool: &str, field: &str| {
        facts
            .iter()
            .any(|fact| fact.key == "private" && fact.place() == tool && fact.value == field)
    };
    for (tool, seen) in &policy.seen {
        for (key, fields) in
            [("names", &seen.names), ("titles", &seen.titles), ("private", &seen.private)]
        {
            for field in fields.iter().filter(|field| was_learned(["seen", tool], key, field)) {
                let Some(now) = tally.fields.get(&join(tool, field)) else { continue };
                let is_broken = match key {
                    "names" => now.most_words >= SENTENCE_WORDS,
                    "titles" => now.most_words >= LONG_TITLE_WORDS,
                    _ => !now.carried_by.is_empty() && !is_still_private(tool, field),
                };
                if let Some(items) =
                    document["seen"][tool][key].as_array_mut().filter(|_| is_broken)
                {
                    items.retain(|item| item.as_str() != Some(field));
                    lifted.push(format!("{} is taken out of `{key}`", join(tool, field)));
                }
            }
        }
    }
    lifted
}

pub fn merge(file: &str, earlier: Option<&str>, facts: &[Fact], tally: &Tally) -> Result<Written> {
    let opening = format!("{OPENING}format = {FORMAT}\n");
    let text = earlier.unwrap_or(&opening);
    let (policy, before) = (Policy::parse(file, text)?, text.parse::<DocumentMut>()?);
    let mut document = before.clone();
    let mut written = Written {
        wider: lift_broken(&mut document, &policy, facts, tally),
        kept_out: broken_limits(&policy, tally),
        ..Written::default()
    };
    let mut hashes = policy.learned.clone();
    let is_removed = |fact: &Fact| !states(&before, fact) && policy.learned.contains(&fact.hash());
    let removed_tables: BTreeSet<&Vec<String>> = facts
        .iter()
        .filter(|fact| fact.key.is_empty() && is_removed(fact))
        .map(|fact| &fact.table)
        .collect();
    for fact in facts {
        let (is_catalog, has_table) = (
            fact.table[0] == "seen",
            find(&before, fact.table.iter().chain(&fact.argument)).is_some(),
        );
        let field = || join(&fact.place(), &plain(&fact.value));
        let is_listed = |document: &DocumentMut| {
            let holds = |key: &&str| {
                find(document, &fact.table)
                    .and_then(|seen| seen.get(key)?.as_array())
                    .is_some_and(|all| all.iter().any(|one| text_of(one) == plain(&fact.value)))
            };
            ["names", "titles", "other"].iter().any(holds)
        };
        // Earlier runs, which are not here, may have broken a restriction that these keep to.
        let is_known = if is_catalog { is_listed(&before) } else { has_table };
        // Someone who took out "user", or wrote a rule without it, wants a firm limit.
        let rule =
            fact.argument.as_ref().and_then(|argument| policy.rule(&fact.table[1], argument));
        let is_users_own_limit = rule.is_some_and(|rule| !rule.takes_the_users_word())
            && !was_written_by_learn(&policy, fact, rule);
        if is_catalog && ["names", "titles", "other"].contains(&fact.key) && is_listed(&document) {
            continue;
        }
        if states(&before, fact)
            || (fact.is_optional && has_table)
            || (fact.restricts() && is_known && fact.key != "names" && fact.key != "titles")
        {
            continue;
        }
        if !(is_catalog && fact.key != "private")
            && (is_removed(fact) || removed_tables.contains(&fact.table) || is_users_own_limit)
        {
            written.kept_out.extend((!fact.restricts()).then(|| fact.in_words()));
            continue;
        }
        let note = Some(fact.note.clone())
            .filter(|note| !note.is_empty())
            .unwrap_or_else(|| note_for(fact, facts));
        add(
            &mut document,
            &Fact {
                note,
                table: fact.table.clone(),
                argument: fact.argument.clone(),
                value: fact.value.clone(),
                count: Count::default(),
                ..*fact
            },
        )
        .with_context(|| format!("{file}: `{}` is no table", field()))?;
        if !is_catalog || fact.restricts() {
            hashes.insert(fact.hash());
        }
        if text != opening
            && !is_catalog
            && !fact.restricts()
            && (fact.key.is_empty() || find(&before, &fact.table).is_some())
        {
            written.wider.push(fact.in_words());
        }
    }
    if find(&before, [&"seen".to_owned()]).is_none()
        && let Some((_, first)) = document
            .get_mut("seen")
            .and_then(Item::as_table_mut)
            .and_then(|seen| seen.iter_mut().next())
        && let Some(first) = first.as_table_mut()
    {
        first.decor_mut().set_prefix(format!("{BEFORE_SEEN}\n"));
    }
    let old_block = document.remove("learned");
    let above = old_block.as_ref().and_then(|block| block.as_table()?.decor().prefix()?.as_str());
    let own_comment = above.unwrap_or_default().replace(BEFORE_HASHES.trim(), "");
    let own_comment = Some(own_comment.trim())
        .filter(|text| !text.is_empty())
        .map(|text| format!("\n{text}\n"))
        .unwrap_or_default();
    let hashes = textwrap::fill(&Vec::from_iter(hashes).join(" "), LINE_CHARS);
    written.text = format!(
        "{}\n{own_comment}{BEFORE_HASHES}[learned]\nhashes = \"\"\"\n{hashes}\"\"\"\n",
        document.to_string().trim_end()
    );
    Ok(written)
}

/// Whether the rule lacks "user" because `learn` wrote it so.
fn was_written_by_learn(policy: &Policy, fact: &Fact, rule: Option<&Rule>) -> bool {
    let has = |path: &str| {
        policy.learned.contains(&hash_of(&fact.table, fact.argument.as_deref(), "from", path))
    };
    !has("user") && rule.is_some_and(|rule| rule.sources().into_iter().all(has))
}

/// The conversations behind the line that `fact` opens.
fn note_for(fact: &Fact, facts: &[Fact]) -> String {
    let of_line = facts.iter().filter(|other| {
        (other.key, &other.argument, &other.table) == (fact.key, &fact.argument, &fact.table)
    });
    let most = of_line.map(|other| other.count.conversations()).max().unwrap_or(0);
    match (most, fact.key) {
        (0, _) => String::new(),
        (_, "values" | "hosts") => format!("each from at most {}", count(most, "conversation")),
        _ => count(most, "conversation"),
    }
}
