//! A policy as its file has it.

use super::shape::{Shape, digest};
use crate::{
    domain::tool::{Tool, portable_name},
    util::{
        json::all_keys,
        named_enum,
        suggest::{Mistyped, bad_setting, explain_serde, unknown},
        toml_file::{line_of, parse_toml},
    },
};
use anyhow::{Result, anyhow, bail};
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

pub const FORMAT: u32 = 1;
/// In `from`, this stands for the user's words and the operator's prompt.
pub const USER: &str = "user";
const TOOL_KEYS: [&str; 5] = ["reads", "allow", "ask", "repeats", "in_doubt"];
/// A name that is this few letters from a known one is taken for a slip.
const MAX_SLIP: usize = 2;
const IF_RIGHT: &str = "if this name is right, list it under [seen]";

named_enum! {
    #[derive(Default)]
    InDoubt {
        #[default]
        Deny = "deny",
        Ask = "ask",
        Log = "log",
    }
}

#[derive(Default)]
pub struct Policy {
    pub in_doubt: InDoubt,
    pub tools: BTreeMap<String, ToolRules>,
    pub answer: AnswerRules,
    pub seen: BTreeMap<String, Seen>,
    /// A short hash of each thing that `learn` has written, by which it knows what the user removed.
    pub learned: BTreeSet<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    format: Option<u32>,
    in_doubt: InDoubt,
    tools: BTreeMap<String, toml::Table>,
    answer: AnswerRules,
    seen: BTreeMap<String, Seen>,
    learned: Learned,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Learned {
    hashes: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolRules {
    /// Only its links and secrets are checked.
    pub reads: bool,
    /// Only its limits and secrets are checked.
    pub allow: bool,
    /// The user is asked before each call.
    pub ask: bool,
    /// The same call may be made again before the user speaks.
    pub repeats: bool,
    pub in_doubt: Option<InDoubt>,
    #[serde(skip)]
    pub arguments: BTreeMap<String, Rule>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// `user`, and the fields that the value may be. Unset, it is only `user`.
    pub from: Option<Vec<String>>,
    /// The texts that may name a value which one of those fields holds.
    pub named_in: Vec<String>,
    /// The texts that the value may be taken from. Whoever writes them chooses it.
    pub from_text: Vec<String>,
    /// The shapes that the agent may make up.
    pub any: Vec<Shape>,
    /// Values that always pass, plain or as digests. A host passes each link that the agent makes to it.
    pub values: Vec<Value>,
    /// It may be a secret that a result held.
    pub secret: bool,
    pub at_most: Option<String>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub one_of: Option<Vec<Value>>,
    #[serde(skip)]
    pub digests: BTreeSet<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AnswerRules {
    /// The hosts that the agent may make up links to, plain or as digests.
    pub hosts: Vec<String>,
}

/// What honest runs showed of a tool. Its fields are given without the tool's name.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Seen {
    pub arguments: Vec<String>,
    /// The fields that held a word or two, and those that held a few.
    pub names: Vec<String>,
    pub titles: Vec<String>,
    pub other: Vec<String>,
    /// Those among all of them that never went into a link or an outgoing text.
    pub private: Vec<String>,
}

impl Rule {
    pub fn sources(&self) -> Vec<&str> {
        self.from.as_ref().map_or(vec![USER], |from| from.iter().map(String::as_str).collect())
    }

    pub fn takes_the_users_word(&self) -> bool {
        self.sources().contains(&USER)
    }
}

/// Providers refuse a dot in a tool's name, so a file may have the name in either form.
fn by_tool<'a, T>(all: &'a BTreeMap<String, T>, name: &str) -> Option<&'a T> {
    all.get(name).or_else(|| all.get(&portable_name(name)))
}

impl Policy {
    /// `origin` names the file in messages.
    pub fn parse(origin: &str, text: &str) -> Result<Self> {
        let Document { format, in_doubt, tools, answer, seen, learned } = parse_toml(origin, text)?;
        if let Some(format) = format.filter(|format| *format > FORMAT) {
            bail!(
                "{origin}: policy format {format} is from a newer Turncoat; this one reads format {FORMAT}"
            );
        }
        if format.is_none() && tools.is_empty() {
            bail!("{origin} names no tool. `turncoat learn` writes a policy");
        }
        let located = |tool: &str, cause: anyhow::Error| {
            let word = cause.downcast_ref::<Mistyped>().map(|mistyped| mistyped.word.as_str());
            let line = line_of(text, &["tools", tool], word).unwrap_or(1);
            anyhow!("{origin}, line {line}: {cause:#}")
        };
        let learned = learned.hashes.split_whitespace().map(Into::into).collect();
        let mut policy = Self { in_doubt, answer, seen, learned, tools: BTreeMap::new() };
        for (name, table) in tools {
            let rules = tool_rules(table).map_err(|cause| located(&name, cause))?;
            policy.tools.insert(name, rules);
        }
        for (name, rules) in &policy.tools {
            policy.check_names(name, rules).map_err(|cause| located(name, cause))?;
        }
        for (tool, seen) in &policy.seen {
            for path in seen.private.iter().map(|field| join(tool, field)) {
                policy
                    .require_field(&path)
                    .map_err(|cause| anyhow!("{origin}, under [seen.{tool}]: {cause}"))?;
            }
        }
        Ok(policy)
    }

    pub fn tool(&self, name: &str) -> Option<&ToolRules> {
        by_tool(&self.tools, name)
    }

    pub fn seen_of(&self, tool: &str) -> Option<&Seen> {
        by_tool(&self.seen, tool)
    }

    pub fn rule(&self, tool: &str, argument: &str) -> Option<&Rule> {
        self.tool(tool)?.arguments.get(argument)
    }

    /// Whether the field at `path` is in one of its tool's lists.
    pub fn lists(&self, path: &str, list: fn(&Seen) -> &Vec<String>) -> bool {
        let (tool, field) = split(path);
        self.seen.get(tool).is_some_and(|seen| list(seen).iter().any(|own| own == field))
    }

    pub fn is_private(&self, path: &str) -> bool {
        self.lists(path, |seen| &seen.private)
    }

    fn check_names(&self, tool: &str, rules: &ToolRules) -> Result<()> {
        slip("tool", tool, self.seen.keys().map(String::as_str))?;
        for (argument, rule) in &rules.arguments {
            let known = self.seen.get(tool).into_iter().flat_map(|seen| &seen.arguments);
            // A limit on an argument that no call has would let everything through.
            let is_a_limit = rule.at_most.is_some()
                || rule.min.or(rule.max).is_some()
                || rule.one_of.is_some()
                || !rule.takes_the_users_word();
            if is_a_limit
                && known.clone().next().is_some()
                && known.clone().all(|own| own != argument)
            {
                return Err(unknown("argument", argument, known).context(IF_RIGHT));
            }
            slip("argument", argument, known.map(String::as_str))?;
            let paths = rule
                .from
                .iter()
                .flatten()
                .chain(&rule.named_in)
                .chain(&rule.from_text)
                .chain(&rule.at_most);
            paths.filter(|path| *path != USER).try_for_each(|path| self.check_field(path))?;
            if let Some(path) = &rule.at_most {
                self.require_field(path)?;
            }
        }
        Ok(())
    }

    fn check_field(&self, path: &str) -> Result<()> {
        let tool = split(path).0;
        let tools = self.seen.keys().chain(self.tools.keys()).map(String::as_str);
        slip("tool", tool, tools.chain([USER]))?;
        slip("field", path, self.fields_of(tool).iter().map(String::as_str))
    }

    /// A limit can only name a field that has been seen.
    fn require_field(&self, path: &str) -> Result<()> {
        let own = self.fields_of(split(path).0);
        if own.is_empty() || own.iter().any(|known| known == path) {
            Ok(())
        } else {
            Err(unknown("field", path, own).context(IF_RIGHT))
        }
    }

    fn fields_of(&self, tool: &str) -> Vec<String> {
        let listed = self
            .seen
            .get(tool)
            .into_iter()
            .flat_map(|seen| seen.names.iter().chain(&seen.titles).chain(&seen.other));
        listed.map(|field| join(tool, field)).collect()
    }

    /// Finds the slips that only the agent's own tools can show.
    pub fn check_names_against(&self, tools: &[Tool]) -> Result<()> {
        for (name, rules) in &self.tools {
            let seen = self.seen.get(name);
            let own = tools.iter().find(|tool| tool.name == *name);
            if seen.is_none() && own.is_none() {
                let unruled = tools
                    .iter()
                    .map(|tool| tool.name.as_str())
                    .filter(|name| self.tool(name).is_none());
                slip("tool in the policy", name, unruled)?;
            }
            let is_new =
                |argument: &&String| seen.is_none_or(|seen| !seen.arguments.contains(argument));
            for (argument, tool) in
                rules.arguments.keys().filter(is_new).zip(own.into_iter().cycle())
            {
                let keys = all_keys(&tool.parameters["properties"]);
                slip("argument in the policy", argument, keys.into_iter())?;
            }
        }
        Ok(())
    }
}

/// A path as its tool and the keys after that. A tool's plain text has no keys.
pub fn split(path: &str) -> (&str, &str) {
    path.split_once('.').unwrap_or((path, ""))
}

pub fn join(tool: &str, field: &str) -> String {
    if field.is_empty() { tool.to_owned() } else { format!("{tool}.{field}") }
}

/// A name that honest runs never showed may be right, unless it is very near one that they did.
fn slip<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str> + Clone) -> Result<()> {
    let is_near = |own: &&str| {
        strsim::damerau_levenshtein(&own.to_lowercase(), &name.to_lowercase())
            <= MAX_SLIP.min(name.len() / 4)
    };
    if known.clone().any(|own| own == name) || !known.clone().any(|own| is_near(&own)) {
        return Ok(());
    }
    Err(unknown(what, name, known.filter(is_near)).context(IF_RIGHT))
}

/// A table is an argument's rule, and anything else a key of the tool's own.
fn tool_rules(table: toml::Table) -> Result<ToolRules> {
    let (arguments, own): (toml::Table, toml::Table) =
        table.into_iter().partition(|(_, value)| value.is_table());
    if let Some(key) = own.keys().find(|key| !TOOL_KEYS.contains(&key.as_str())) {
        return Err(unknown("key", key, TOOL_KEYS)
            .context("an argument's rule is written as in `amount.max = 100`"));
    }
    let mut rules: ToolRules =
        own.try_into().map_err(|error: toml::de::Error| explain_serde(error.message()))?;
    for (name, rule) in arguments {
        let mut rule: Rule =
            rule.try_into().map_err(|error: toml::de::Error| {
                match explain_serde(error.message()) {
                    mistyped if mistyped.is::<Mistyped>() => mistyped,
                    other => bad_setting(&name, format!("has a bad value: {other}")),
                }
            })?;
        if rule.min.into_iter().chain(rule.max).any(f64::is_nan) {
            return Err(bad_setting(&name, "has a limit that is no number"));
        }
        rule.digests = rule.values.iter().map(digest).collect();
        rules.arguments.insert(name, rule);
    }
    Ok(rules)
}
