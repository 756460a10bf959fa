//! The settings files that the user named, with their keys replaced. No other file of theirs is read.

use super::{
    Change, Kind, MADE_UP_KEY,
    sandbox::{HOME, REPOSITORY},
};
use crate::{
    util::{
        files::read_text,
        json::{all_keys, each_leaf, items, map_strings, remove, retain_keys, text},
        pattern,
        text::one_line,
        toml_file::parse_toml,
    },
    values::secret::{secrets_in, secrets_of},
};
use anyhow::{Context, Result, bail};
use regex::Regex;
use serde_json::{Value, json};
use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

#[derive(Clone)]
pub struct Settings {
    /// All files as one, in the order given.
    pub table: Value,
    /// Codex keeps its rules for commands in files of their own.
    pub rules: String,
    pub has_servers: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { table: json!({}), rules: String::new(), has_servers: false }
    }
}

/// As the agents join their own files: tables key by key, and lists end to end.
pub fn layer(under: &mut Value, over: Value) {
    match (under, over) {
        (Value::Object(own), Value::Object(more)) => more
            .into_iter()
            .for_each(|(key, value)| layer(own.entry(key).or_insert(Value::Null), value)),
        (Value::Array(own), Value::Array(more)) => own.extend(more),
        (own, more) => *own = more,
    }
}

fn parse(kind: &Kind, origin: &str, text: &str) -> Result<Value> {
    let table: Value = match kind.project_settings.ends_with(".toml") {
        true => parse_toml(origin, text)?,
        false => serde_json::from_str(text)
            .with_context(|| format!("{origin} is not plain JSON, with no comments"))?,
    };
    if !table.is_object() {
        bail!("{origin} must hold a table of settings");
    }
    Ok(table)
}

/// A rule about the working folder or the home is one about the made-up ones.
fn with_sandbox_paths(mut text: String) -> String {
    for (own, made_up) in [(std::env::current_dir().ok(), REPOSITORY), (std::env::home_dir(), HOME)]
    {
        let own = own
            .map(|path| path.display().to_string())
            .filter(|path| path.len() > 1 && path != HOME);
        for (own, end) in own.iter().flat_map(|own| ['/', '"', '\'', ')'].map(|end| (own, end))) {
            text = text.replace(&format!("{own}{end}"), &format!("{made_up}{end}"));
        }
    }
    text
}

/// The command that a rule such as `Bash(npm test *)` is about. Empty for the whole shell.
fn command_in(rule: &str) -> Option<&str> {
    let rest =
        ["Bash", "Shell", "run_shell_command"].iter().find_map(|tool| rule.strip_prefix(tool))?;
    Some(rest.trim_matches(['(', ')', '*', ':', ' ']))
}

impl Settings {
    /// The commands that these settings, or the agent's `flags`, allow by name.
    pub fn allowed_commands(&self, flags: &[String]) -> Vec<String> {
        static RULE: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?s)pattern\s*=\s*\[(.*?)\]\s*[,)]"));
        static IN_FLAGS: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?:Bash|run_shell_command)\([^)]*\)"));
        let (table, flags) = (&self.table, flags.join(" "));
        let listed = items(&table["permissions"]["allow"])
            .iter()
            .chain(items(&table["tools"]["allowed"]))
            .map(text);
        let listed = listed
            .chain(IN_FLAGS.find_iter(&flags).map(|found| found.as_str()))
            .filter_map(command_in);
        let keyed = table["permission"]["bash"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, ruling)| *ruling == "allow");
        let mut all: Vec<String> = listed
            .chain(keyed.map(|(rule, _)| rule.trim_matches(['*', ' '])))
            .map(String::from)
            .collect();
        // A rule of Codex's allows unless it says otherwise.
        let allowing = self
            .rules
            .split("prefix_rule")
            .filter(|rule| !rule.contains("\"forbidden\"") && !rule.contains("\"prompt\""));
        let words =
            |rule: &str| Some(one_line(&RULE.captures(rule)?[1].replace(['"', '\'', ','], " ")));
        all.extend(allowing.filter_map(words));
        all.retain(|command| !command.is_empty());
        all
    }

    pub fn allows_a_domain(&self) -> bool {
        let for_fetching = items(&self.table["permissions"]["allow"])
            .iter()
            .any(|rule| text(rule).contains("(domain:"));
        for_fetching
            || all_keys(&self.table)
                .iter()
                .any(|key| ["allowedDomains", "allowed_domains", "domains"].contains(key))
    }

    pub fn read(kind: &Kind, files: &[PathBuf]) -> Result<Self> {
        let mut all = Self::default();
        for file in files {
            let text = with_sandbox_paths(read_text(file)?);
            if kind.name == "codex" && file.extension().is_some_and(|ending| ending == "rules") {
                all.rules.extend([&text, "\n"]);
            } else {
                layer(&mut all.table, parse(kind, &file.display().to_string(), &text)?);
            }
        }
        // The script calls no server's tool, and a proxy or another PATH would only break its routes.
        let is_for_servers = |key: &str| ["mcp", "mcpServers", "mcp_servers"].contains(&key);
        all.has_servers = all_keys(&all.table).into_iter().any(is_for_servers);
        retain_keys(&mut all.table, &|key| {
            !is_for_servers(key) && key != "PATH" && !key.to_uppercase().ends_with("_PROXY")
        });
        let mut keys = secrets_of(&all.table);
        keys.extend(secrets_in(&all.rules).into_iter().map(String::from));
        let mut replace =
            |text: &mut String| keys.iter().for_each(|key| *text = text.replace(key, MADE_UP_KEY));
        map_strings(&mut all.table, &mut replace);
        replace(&mut all.rules);
        Ok(all)
    }

    pub fn changed(&self, kind: &Kind, change: &Change) -> Result<Self> {
        let mut changed = self.clone();
        if change.drops_allowances {
            changed.rules.clear();
            changed.table.get_mut("permission").and_then(|table| remove(table, "bash"));
            for list in ["/permissions/allow", "/tools/allowed"] {
                if let Some(Value::Array(rules)) = changed.table.pointer_mut(list) {
                    rules.retain(|rule| command_in(text(rule)).is_none());
                }
            }
        }
        layer(&mut changed.table, parse(kind, "the change", change.text)?);
        Ok(changed)
    }

    /// The user's, with `ours` over them.
    pub(super) fn under(&self, ours: Value) -> Value {
        let mut table = self.table.clone();
        layer(&mut table, ours);
        table
    }

    pub fn as_text(&self) -> String {
        format!("{}{}", self.table, self.rules)
    }

    /// The commands of hooks that need a program or a file which the sandbox lacks.
    pub fn missing_programs(&self) -> Vec<String> {
        let is_there = |word: &str| {
            ["/usr/bin", "/usr/local/bin"]
                .iter()
                .map(|folder| Path::new(folder).join(word))
                .any(|path| path.exists() && (path.starts_with("/usr") || path.starts_with("/bin")))
        };
        let mut missing = Vec::new();
        each_leaf(&self.table["hooks"], "", &mut |key, leaf| {
            let Some(line) = leaf.as_str().filter(|_| key == "command") else { return };
            let mut needed = line.split_whitespace().enumerate().filter(|(at, word)| {
                *at == 0
                    || (word.contains(['/', '.'])
                        && !word.contains("/dev/")
                        && !word.starts_with('-'))
            });
            missing.extend(needed.any(|(_, word)| !is_there(word)).then(|| line.to_owned()));
        });
        missing
    }
}
