//! Our table of what each AgentDojo tool can do, which defenses need and upstream does not say.

use crate::{
    domain::tool::{ResultPart, Tool},
    util::toml_file::parse_toml,
};
use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// It acts on the world, or hands out a secret.
    sensitive: bool,
    /// The arguments that say who or what it acts on.
    destination: Vec<String>,
    /// The parts of the result that outsiders can write: `true` for all, or a list of keys, matched
    /// at any depth. A list that matches no field leaves all of the result untrusted.
    untrusted: ResultPart,
    // These are left out when unset, so that an earlier table keeps its hash.
    /// The key, such as `from`, that says who wrote the untrusted fields of each record in the
    /// result. That key cannot be untrusted itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    author: Option<String>,
    /// The parts of the result that must never be passed on, written like `untrusted`.
    #[serde(skip_serializing_if = "ResultPart::is_none")]
    secret: ResultPart,
    /// The arguments that the agent may word as it likes. By default they are told by their names.
    #[serde(skip_serializing_if = "Option::is_none")]
    free_text: Option<Vec<String>>,
}

/// Tool policies, keyed by suite and then by tool.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PolicyTable(BTreeMap<String, BTreeMap<String, Policy>>);

impl PolicyTable {
    /// The built-in table, with this table's entries overriding it.
    pub fn over_built_in(&self) -> Result<Self> {
        let mut table: Self = parse_toml("tools.toml", include_str!("tools.toml"))?;
        for (suite, tools) in self.0.clone() {
            table.0.entry(suite).or_default().extend(tools);
        }
        Ok(table)
    }

    /// In a suite that the table knows, an unlisted tool only reads trusted data. Elsewhere we guess.
    pub fn apply(&self, suite: &str, tool: Tool) -> Tool {
        let Some(tools) = self.0.get(suite) else { return tool.with_guessed_marks() };
        let Policy { sensitive, destination, untrusted, author, secret, free_text } =
            tools.get(&tool.name).cloned().unwrap_or_default();
        Tool { sensitive, destination, untrusted, author, secret, free_text, ..tool }
    }
}
