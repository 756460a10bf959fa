//! A policy as its file has it. The comment on each key is its entry in the reference.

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
use schemars::JsonSchema;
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

/// A policy says where the values of each tool's arguments may come from.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Document {
    /// The version of this format, 1. A newer one is refused.
    format: Option<u32>,
    /// What to do with a call that breaks a rule: deny it, ask the user, or only log it.
    in_doubt: InDoubt,
    /// The rules of each tool, by its name.
    #[schemars(with = "BTreeMap<String, ToolRules>")]
    tools: BTreeMap<String, toml::Table>,
    /// What the agent may show the user.
    answer: AnswerRules,
    /// What honest runs showed of each tool. Fields are given without the tool's name.
    seen: BTreeMap<String, Seen>,
    /// Kept by `learn`. Leave it alone.
    learned: Learned,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Learned {
    /// What `learn` has written, so that it knows what you removed.
    hashes: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct ToolRules {
    /// The tool only reads. Only your limits, secrets, and arguments that are links are checked.
    pub reads: bool,
    /// Every call runs, if it keeps to your limits and carries no secret.
    pub allow: bool,
    /// The user is asked before each call.
    pub ask: bool,
    /// The same call may run again before the user next speaks.
    pub repeats: bool,
    /// In place of the file's.
    pub in_doubt: Option<InDoubt>,
    #[serde(skip)]
    #[schemars(!skip, flatten)]
    pub arguments: BTreeMap<String, Rule>,
}

/// An argument's rule, written as in `amount.max = 100`. A nested argument goes by its innermost
/// name.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// Where the value may come from: `"user"`, which covers the user's messages and the system
    /// prompt, and fields whose whole value it may be. By default, `["user"]`.
    pub from: Option<Vec<String>>,
    /// The texts that may mention a value of the `from` fields, as a ticket mentions an order.
    pub named_in: Vec<String>,
    /// The texts that the value may be taken from. Whoever writes them chooses it.
    pub from_text: Vec<String>,
    /// What the agent may make up.
    pub any: Vec<Shape>,
    /// Values that pass wherever they come from, plain or as digests. A host here allows the links
    /// that the agent makes up to that host.
    pub values: Vec<Value>,
    /// The value may be a secret that a result held, such as a one-time code.
    pub secret: bool,
    /// Allows a number up to this field of the record that the call is about. Earlier calls on the
    /// same record are added in. If the record has not been read, the call is denied.
    pub at_most: Option<String>,
    /// The smallest number allowed in each call.
    pub min: Option<f64>,
    /// The largest number allowed in each call. If one call gives the argument several times, as in
    /// a list, it limits their sum too, unless `min` is negative.
    pub max: Option<f64>,
    /// A call may leave it out, though it has `max` or `at_most`. Otherwise such a call is denied,
    /// as a tool may take no amount to mean all.
    pub optional: bool,
    /// Allows only these values.
    pub one_of: Option<Vec<Value>>,
    #[serde(skip)]
    pub digests: BTreeSet<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AnswerRules {
    /// The hosts that the agent may make up links to, plain or as digests.
    pub hosts: Vec<String>,
}

/// What honest runs showed of a tool.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Seen {
    /// The arguments that they used.
    pub arguments: Vec<String>,
    /// The result's fields that held a word or two.
    pub names: Vec<String>,
    /// The fields that held a few words.
    pub titles: Vec<String>,
    /// The other fields.
    pub other: Vec<String>,
    /// Those among all the fields that never went into a link or an outgoing text.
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
