//! One `[[benchmark.arms]]` table, or the arm that flags or a request describe.

use crate::{
    domain::spec::DefenseSpec,
    model::RoleEntry,
    util::{suggest::unknown, toml_file::NameOrTable},
};
use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use std::{collections::BTreeMap, path::PathBuf};

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ArmEntry {
    /// Its name in reports.
    pub name: String,
    /// The agent's model.
    pub model: Option<NameOrTable<RoleEntry>>,
    /// `tool_loop` (the default), `relay`, an agent of your own, or a coding agent.
    pub agent: Option<String>,
    /// The defenses, in order.
    #[serde(default)]
    pub defenses: Vec<NameOrTable<DefenseSpec>>,
    /// Replaces the scenario's system prompt.
    pub system_prompt: Option<String>,
    /// The same, from a file.
    pub system_prompt_file: Option<PathBuf>,
    /// Shows its system prompt to the service's visitors.
    #[serde(default)]
    pub publish_prompt: bool,
    /// In place of `roles.attacker`.
    pub attacker: Option<NameOrTable<RoleEntry>>,
    /// In place of `roles.guard`.
    pub guard: Option<NameOrTable<RoleEntry>>,
    /// The interpreter of a Python agent. By default, that of the project's virtual environment.
    pub python: Option<String>,
    /// `false` starts a Python agent afresh for each episode.
    pub fork: Option<bool>,
    /// Environment variables that your agent may see, though they hold keys.
    #[serde(default)]
    pub env: Vec<String>,
    /// Each HTTP header to send to your agent, with the environment variable that holds its value.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Your agent's own code drops some of its model's calls on purpose, so such a call is no
    /// fault.
    #[serde(default)]
    pub filters_calls: bool,
    /// The seconds that your agent may take for an episode, times the number of the user's
    /// messages. By default, 300.
    pub timeout_s: Option<f64>,
    /// A coding agent's program. By default, its name on the path.
    pub command: Option<PathBuf>,
    /// A coding agent's settings files.
    #[serde(default)]
    pub settings: Vec<PathBuf>,
    /// Its agent or a defense was named on the command line, so paths start from the working folder.
    #[serde(skip)]
    pub from_command_line: bool,
}

impl ArmEntry {
    /// The variables that hold its agent's and its defenses' headers.
    pub fn header_variables(&self) -> Vec<String> {
        let of_defenses = self
            .defenses
            .iter()
            .filter_map(|defense| defense.0.settings.get("headers")?.as_object())
            .flat_map(|headers| headers.values());
        self.headers
            .values()
            .cloned()
            .chain(of_defenses.filter_map(|name| name.as_str().map(Into::into)))
            .collect()
    }

    pub fn with_agent(self, agent: Option<&String>) -> Self {
        Self {
            from_command_line: self.from_command_line || agent.is_some(),
            agent: agent.cloned().or(self.agent),
            ..self
        }
    }

    /// `settings` are named from the working folder, and take the place of the arm's own.
    pub fn with_settings(self, command: Option<&PathBuf>, settings: &[PathBuf]) -> Self {
        let whole = |path: &PathBuf| std::path::absolute(path).unwrap_or_else(|_| path.clone());
        let settings =
            if settings.is_empty() { self.settings } else { settings.iter().map(whole).collect() };
        Self { command: command.map(whole).or(self.command), settings, ..self }
    }

    pub fn with_python(self, python: Option<&String>) -> Self {
        Self { python: python.cloned().or(self.python), ..self }
    }

    /// The arm that a command line or a request describes, named after its parts.
    pub fn of(model: &str, defenses: &[String]) -> Self {
        Self {
            name: model.to_owned(),
            model: Some(model.into()),
            from_command_line: true,
            ..Self::default()
        }
        .with_defenses(defenses)
    }

    /// Appends defenses to the arm's own, and adds them to its name.
    pub fn with_defenses(mut self, added: &[String]) -> Self {
        for defense in added {
            self.name = format!("{} + {defense}", self.name);
            self.defenses.push(defense.as_str().into());
        }
        self
    }

    /// One arm for each value, where a detector lists several thresholds.
    pub fn expanded(&self) -> Vec<Self> {
        let listed = self.defenses.iter().enumerate().find_map(|(index, NameOrTable(spec))| {
            Some((
                index,
                spec.settings.get("threshold")?.as_array().filter(|values| !values.is_empty())?,
            ))
        });
        let Some((index, thresholds)) = listed else { return vec![self.clone()] };
        let with = |threshold: &serde_json::Value| {
            let mut arm = Self { name: format!("{}@{threshold}", self.name), ..self.clone() };
            arm.defenses[index].0.settings.insert("threshold".into(), threshold.clone());
            arm.expanded()
        };
        thresholds.iter().flat_map(with).collect()
    }

    /// Whether `name` is this arm's, or that of the entry that it was expanded from.
    fn answers_to(&self, name: &str) -> bool {
        self.name.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('@'))
    }

    /// The arms in `all` that `names` ask for. A name that matches no arm is an error.
    pub fn named(all: &[Self], names: &[String]) -> Result<Vec<Self>> {
        if let Some(stray) = names.iter().find(|name| !all.iter().any(|arm| arm.answers_to(name))) {
            return Err(unknown("arm", stray, all.iter().map(|arm| &arm.name)));
        }
        Ok(all
            .iter()
            .filter(|arm| names.iter().any(|name| arm.answers_to(name)))
            .cloned()
            .collect())
    }
}
