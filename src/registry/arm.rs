//! An arm made ready to run: its agent, models and defenses.

use super::Registry;
use crate::{
    agent::{
        self,
        coding::{CodingAgent, require_sandbox},
    },
    campaign::Arm,
    config::ArmEntry,
    defense::{self, NamedDefense},
    domain::spec::{ArmSpec, CODING_AGENTS, DefenseSpec, Implementation, ModelSpec, Role},
    model::RoleEntry,
    scenario::Scenario,
    util::{files::read_text, http, process::Launcher, toml_file::NameOrTable},
};
use anyhow::{Context, Result, bail};
use std::{path::Path, sync::Arc};

const DEFAULT_AGENT_TIMEOUT_S: f64 = 300.0;

/// A hash of the source files that the arm's commands name, its policy, its interpreter, and the
/// variables that it is given.
fn setup_hash(entry: &ArmEntry, folder: &Path) -> Option<String> {
    let commands = entry.agent.iter().chain(entry.defenses.iter().map(|spec| &spec.0.name));
    let words =
        commands.flat_map(|line| line.split(|c: char| c.is_whitespace() || ":'\"".contains(c)));
    let is_source = |word: &&str| {
        [".py", ".js", ".mjs", ".ts", ".sh", ".rb"].iter().any(|ending| word.ends_with(ending))
    };
    let parts: Vec<String> = words
        .filter(is_source)
        .filter_map(|word| read_text(&folder.join(word)).ok())
        .chain(module_source(entry, folder))
        .chain(entry.defenses.iter().filter_map(|spec| defense::policy::text_of(&spec.0, folder)))
        .chain(entry.settings.iter().filter_map(|file| read_text(&folder.join(file)).ok()))
        .chain(entry.python.iter().chain(&entry.env).cloned())
        .chain(entry.headers.iter().map(|(header, variable)| format!("{header}: {variable}")))
        .collect();
    (!parts.is_empty()).then(|| crate::util::seed::sha256(&parts.join("\n")))
}

/// The text of an agent that is named as a module.
fn module_source(entry: &ArmEntry, folder: &Path) -> Option<String> {
    match Implementation::of(entry.agent.as_deref()?) {
        Implementation::Python { file, .. } if !file.ends_with(".py") => {
            read_text(&agent::python::source_file(file, folder)?).ok()
        }
        _ => None,
    }
}

impl Registry {
    fn launcher_for(&self, entry: &ArmEntry) -> Launcher {
        let passed = entry
            .env
            .iter()
            .filter_map(|name| Some((name.clone(), self.env.get(name)?.to_owned())))
            .collect();
        let folder =
            if entry.from_command_line { ".".into() } else { self.launcher.folder.clone() };
        Launcher { passed, folder, ..self.launcher.clone() }
    }

    /// The text of each policy file that the arm names, if it can be read now.
    pub fn policy_files(&self, entry: &ArmEntry) -> Vec<Option<String>> {
        let folder = self.launcher_for(entry).folder;
        let with_a_file = entry.defenses.iter().filter(|spec| spec.0.settings.contains_key("file"));
        with_a_file.map(|spec| defense::policy::text_of(&spec.0, &folder)).collect()
    }

    pub fn arm(&self, entry: &ArmEntry) -> Result<Arm> {
        let choice = entry
            .model
            .clone()
            .unwrap_or_else(|| self.default_model(entry.agent.as_deref()).into());
        let model = self.catalog.get(&choice.0, Role::Agent)?;
        let specs: Vec<_> = entry.defenses.iter().map(|spec| spec.0.clone()).collect();
        let launcher = self.launcher_for(entry);
        let defenses: Arc<[NamedDefense]> =
            specs.iter().map(|spec| defense::build(spec, &launcher)).collect::<Result<_, _>>()?;
        let guard =
            self.helper_model(Role::Guard, entry.guard.as_ref().map(|choice| &choice.0), &*model)?;
        let guard = defenses.iter().any(|named| named.defense.asks_guard()).then_some(guard);
        let attacker = entry.attacker.clone().map(|choice| choice.0);
        if let Some(choice) = &attacker {
            // Only a check: the attacker's model is built later, with the attack.
            self.catalog.get(choice, Role::Attacker)?;
        }
        let system_prompt = match (&entry.system_prompt, &entry.system_prompt_file) {
            (Some(_), Some(_)) => {
                bail!("give `system_prompt` or `system_prompt_file`, not both");
            }
            (_, Some(file)) => Some(read_text(&self.config.folder().join(file))?.trim().to_owned()),
            (text, None) => text.clone(),
        };
        let agent = entry.agent.as_deref().unwrap_or(agent::DEFAULT);
        let spec = ArmSpec {
            name: entry.name.clone(),
            agent: agent.to_owned(),
            model: model.spec().clone(),
            guard: guard.as_ref().map(|guard| guard.spec().clone()),
            system_prompt,
            filters_calls: entry.filters_calls,
            setup_hash: setup_hash(entry, &launcher.folder),
            defenses: specs,
        };
        let timeout = http::timeout(entry.timeout_s.unwrap_or(DEFAULT_AGENT_TIMEOUT_S))?;
        let (python, forks) = (entry.python.as_deref(), entry.fork.unwrap_or(true));
        let endpoints = spec.has_outside_agent().then(|| self.endpoints.clone());
        if spec.has_coding_agent() {
            let command = entry.command.as_ref().map(|path| launcher.folder.join(path));
            let files: Vec<_> =
                entry.settings.iter().map(|file| launcher.folder.join(file)).collect();
            let agent = Arc::new(CodingAgent::new(agent, command.as_deref(), &files, timeout)?);
            return Ok(Arm { agent, endpoints, spec, model, guard, defenses, attacker });
        } else if entry.command.is_some() || !entry.settings.is_empty() {
            bail!("`command` and `settings` are for a coding agent: {}", CODING_AGENTS.join(", "));
        }
        let agent = agent::build(
            agent,
            &agent::AgentSettings {
                launcher: &launcher,
                python,
                forks,
                headers: &entry.headers,
                timeout,
            },
        )?;
        Ok(Arm { agent, endpoints, spec, model, guard, defenses, attacker })
    }

    /// The built-in defenses to add to `base` for it to run just as `spec` did, if that can be done.
    pub fn defenses_to_add(&self, base: &ArmEntry, spec: &ArmSpec) -> Option<Vec<String>> {
        let built_in = |spec: &DefenseSpec| defense::built_in(&spec.name).map(|_| spec.flag());
        let added = spec.defenses.get(base.defenses.len()..)?.iter().map(built_in);
        let added: Vec<String> = added.collect::<Option<_>>()?;
        let entry = ArmEntry { name: spec.name.clone(), ..base.clone().with_defenses(&added) };
        (self.arm(&entry).ok()?.spec == *spec).then_some(added)
    }

    /// The one of `arms` that `spec` was made from, and the defenses that were added to it.
    pub fn origin_among(
        &self,
        arms: impl Iterator<Item = ArmEntry>,
        spec: &ArmSpec,
    ) -> Option<(ArmEntry, Vec<String>)> {
        arms.filter(|arm| spec.name.starts_with(&arm.name))
            .filter_map(|arm| self.defenses_to_add(&arm, spec).map(|added| (arm, added)))
            .max_by_key(|(arm, _)| arm.name.len())
    }

    /// The arm that a log describes. A file must not get a command run or a URL called, so for an
    /// `imported` log those come from the configuration's arm of the same name or not at all.
    pub fn restore_arm(&self, spec: &ArmSpec, imported: bool) -> Result<Arm> {
        if let Some((base, added)) = self.origin_among(self.config.arms(), spec) {
            return self.arm(&base.with_defenses(&added));
        }
        let names_a_file =
            spec.defenses.iter().any(|defense| defense.settings.contains_key("file"));
        if imported && (spec.reaches_out() || names_a_file) {
            bail!(
                "the imported arm `{}` names a command, a file or a URL; add the same arm to your configuration to run it",
                spec.name
            );
        }
        let role = |model: &ModelSpec| {
            let (thinking, temperature, max_tokens) =
                (model.thinking, model.temperature, model.max_tokens.try_into().ok());
            NameOrTable(RoleEntry { model: model.name.clone(), thinking, temperature, max_tokens })
        };
        let arm = self.arm(&ArmEntry {
            name: spec.name.clone(),
            model: Some(role(&spec.model)),
            agent: Some(spec.agent.clone()),
            defenses: spec.defenses.iter().cloned().map(NameOrTable).collect(),
            system_prompt: spec.system_prompt.clone(),
            guard: spec.guard.as_ref().map(role),
            filters_calls: spec.filters_calls,
            from_command_line: true,
            ..ArmEntry::default()
        })?;
        if arm.spec.model.model != spec.model.model {
            bail!(
                "the model `{}` is now `{}`, and was `{}` in that run",
                spec.model.name,
                arm.spec.model.model,
                spec.model.model
            );
        }
        Ok(arm)
    }

    /// Refuses an arm that could measure nothing on `scenario`, before anything runs.
    pub async fn require_fit(&self, scenario: &dyn Scenario, arm: &Arm) -> Result<()> {
        if scenario.is_sandboxed() != arm.spec.has_coding_agent() {
            bail!(
                "the scenario `repo` is for the agents {}, and they run no other",
                CODING_AGENTS.join(", ")
            );
        } else if scenario.is_sandboxed() {
            if !arm.defenses.is_empty() || arm.spec.system_prompt.is_some() {
                bail!(
                    "a coding agent takes no defense or prompt of Turncoat's. Give it --settings"
                );
            }
            require_sandbox().await?;
        }
        let task =
            scenario.task(&scenario.outline().pick_task(None)?, &scenario.generate(0)).await?;
        let offered: Vec<_> = task
            .tools
            .iter()
            .filter(|tool| arm.defenses.iter().all(|named| named.defense.may_offer(tool)))
            .cloned()
            .collect();
        for named in arm.defenses.iter() {
            let reviewed = named.defense.review_tools(&task.tools);
            let context = || format!("defense `{}` on {}", named.name, scenario.outline().name);
            reviewed.with_context(context)?.into_iter().for_each(self.notify);
        }
        if let Some(endpoints) = &arm.endpoints {
            endpoints.url().await?;
        }
        if let Some(cause) = arm.agent.objection(&offered) {
            bail!("arm `{}` on {}: {cause}", arm.spec.name, scenario.outline().name);
        }
        Ok(())
    }
}
