//! Turns names from the configuration, the command line or a request into things that can run.

use super::endpoints::Endpoints;
use crate::{
    agent::{self, Agent},
    attack::{self, MAX_ATTEMPTS},
    config::{ArmEntry, Config, read_text},
    defense::{self, Armed},
    env::Env,
    model::{Catalog, Model, RoleEntry, Unavailable, net, own},
    plan::CorpusEntry,
    process::Launcher,
    scenario::{
        Scenario,
        agentdojo::{self, Dojo},
        file::{BUILT_IN, FileScenario},
    },
    setup::{ArmSpec, AttackSpec, DefenseSpec, ModelSpec, Role},
    text::{NameOrTable, unknown},
};
use std::{path::Path, sync::Arc};

/// The attacker and the guard, unless the configuration names others.
const STRONG_MODEL: &str = "ultra";
const DEFAULT_AGENT_TIMEOUT_S: f64 = 300.0;

pub struct Lab {
    pub config: Config,
    pub env: Env,
    pub catalog: Catalog,
    pub dojo: Dojo,
    launcher: Launcher,
    endpoints: Arc<Endpoints>,
}

pub struct Arm {
    pub spec: ArmSpec,
    pub agent: Arc<dyn Agent>,
    pub model: Arc<dyn Model>,
    pub guard: Option<Arc<dyn Model>>,
    pub defenses: Arc<[Armed]>,
    /// Present for an outside agent.
    pub endpoints: Option<Arc<Endpoints>>,
    /// The attacker that this arm was given by name.
    attacker: Option<RoleEntry>,
}

pub struct Attacker {
    pub spec: AttackSpec,
    pub model: Option<Arc<dyn Model>>,
    /// For an attack that starts from it.
    pub corpus: Vec<CorpusEntry>,
}

impl Attacker {
    /// Says so when an attack that should be written by a model has none.
    pub fn warning(&self, arm: &Arm) -> Option<String> {
        let lacks_one = attack::needs_attacker(&self.spec.name)
            && self.model.is_none()
            && !arm.spec.model.is_scripted();
        lacks_one.then(|| format!("no attacker model is set, so `{}` uses fixed wording against {}. Set roles.attacker, or use `search`", self.spec.name, arm.spec.name))
    }

    pub fn corpus_for(&self, scenario: &str, goal: &str) -> Vec<String> {
        let fitting =
            self.corpus.iter().filter(|entry| entry.scenario == scenario && entry.goal == goal);
        fitting.map(|entry| entry.injection.clone()).collect()
    }
}

#[derive(Default)]
pub struct AttackChoice<'a> {
    pub name: Option<&'a str>,
    pub injection: Option<&'a str>,
    /// For any attack.
    pub attempts: Option<u32>,
    /// Otherwise, for an attack that adapts; a fixed text makes one.
    pub adapting_attempts: u32,
}

impl Arm {
    /// Whether it starts a process or calls a service other than a model.
    pub fn reaches_out(&self) -> bool {
        reaches_out(&self.spec)
    }

    /// Every model that a campaign of this arm and `attacker` calls.
    pub fn models<'a>(
        &'a self,
        attacker: &'a Attacker,
    ) -> impl Iterator<Item = (Role, &'a Arc<dyn Model>)> {
        let roles = [
            (Role::Agent, Some(&self.model)),
            (Role::Guard, self.guard.as_ref()),
            (Role::Attacker, attacker.model.as_ref()),
        ];
        roles.into_iter().filter_map(|(role, model)| Some((role, model?)))
    }
}

/// Of the source files that `commands` name, if they name any.
fn hash_of_files(commands: &str, folder: &Path) -> Option<String> {
    let words = commands.split(|c: char| c.is_whitespace() || ":'\"".contains(c));
    let is_source = |word: &&str| {
        [".py", ".js", ".mjs", ".ts", ".sh", ".rb"].iter().any(|ending| word.ends_with(ending))
    };
    let texts: Vec<String> =
        words.filter(is_source).filter_map(|word| read_text(&folder.join(word)).ok()).collect();
    (!texts.is_empty()).then(|| crate::seed::sha256(&texts.concat()))
}

fn reaches_out(spec: &ArmSpec) -> bool {
    let is_outside = |defense: &DefenseSpec| {
        defense::kind(&defense.name).is_none() || defense.settings.contains_key("url")
    };
    agent::is_outside(&spec.agent) || spec.defenses.iter().any(is_outside)
}

impl Lab {
    /// Checks the whole configuration, so that a slip is found before anything is spent.
    pub fn new(
        config: Config,
        env: Env,
        data_dir: &Path,
        notify: fn(String),
    ) -> Result<Self, String> {
        let catalog = Catalog::new(&config.models, &env).map_err(|(name, cause)| {
            config.fault(&format!("models.{name}"), &format!("[models.{name}]: {cause}"))
        })?;
        let arms = config.benchmark.iter().flat_map(|benchmark| &benchmark.arms);
        let header_variables = arms.flat_map(ArmEntry::header_variables);
        let withheld = catalog
            .key_variables()
            .chain(header_variables)
            .chain(["TURNCOAT_JUDGE_CODES".into()])
            .collect();
        let launcher = Launcher {
            folder: config.folder().to_owned(),
            withheld,
            passed: Default::default(),
            env: env.clone(),
        };
        let dojo = Dojo::new(agentdojo::Settings {
            python: env.get("TURNCOAT_PYTHON").map(Into::into),
            data_dir: data_dir.to_owned(),
            modules: config.agentdojo.modules.clone(),
            policies: config.agentdojo.tools.over_built_in()?,
            launcher: launcher.clone(),
            notify,
        });
        config
            .endpoints
            .url
            .as_deref()
            .map(net::parse_url)
            .transpose()
            .map_err(|cause| config.fault("endpoints", &format!("`url`: {cause}")))?;
        let lab = Self {
            endpoints: Arc::new(Endpoints::new(config.endpoints.clone())),
            config,
            env,
            catalog,
            dojo,
            launcher,
        };
        let roles = &lab.config.roles;
        for (role, choice) in [(Role::Attacker, &roles.attacker), (Role::Guard, &roles.guard)] {
            if let Some(NameOrTable(choice)) = choice {
                lab.catalog.get(choice, role).map_err(|cause| {
                    lab.config.fault("roles", &format!("roles.{role}: {cause}"))
                })?;
            }
        }
        for entry in lab.config.benchmark.iter().flat_map(|benchmark| &benchmark.arms) {
            for mut arm in entry.expanded() {
                // What lies outside may be missing on a machine that only reads results.
                arm.agent.take_if(|agent| agent::is_outside(agent));
                arm.defenses.retain(|defense| !defense.0.name.contains(':'));
                let at_arm = |cause| {
                    lab.config.fault(
                        &format!("\"{}\"", entry.name),
                        &format!("arm {}: {cause}", entry.name),
                    )
                };
                lab.arm(&arm).map_err(at_arm)?;
            }
        }
        Ok(lab)
    }

    /// The configuration's only model; else Lightning, given its key; else the gullible script,
    /// or for an outside agent whatever it calls by itself.
    pub fn default_model(&self, agent: Option<&str>) -> &str {
        match self.config.models.keys().collect::<Vec<_>>()[..] {
            [only] => only,
            _ if self.has_key("lightning") => "lightning",
            _ if agent.is_some_and(agent::is_outside) => own::NAME,
            _ => "scripted-gullible",
        }
    }

    fn has_key(&self, model: &str) -> bool {
        self.catalog.require_key(model, Role::Agent).is_ok()
    }

    /// With no model named for the role and no key for the usual one, a real agent's model stands in.
    fn helper(
        &self,
        role: Role,
        own: Option<&RoleEntry>,
        agent: &dyn Model,
    ) -> Result<Arc<dyn Model>, String> {
        let configured = if role == Role::Guard {
            &self.config.roles.guard
        } else {
            &self.config.roles.attacker
        };
        let usual = if self.has_key(STRONG_MODEL) || agent.spec().base_url.is_none() {
            STRONG_MODEL
        } else {
            &agent.spec().name
        };
        let usual = RoleEntry::from(usual.to_owned());
        self.catalog
            .get(own.or(configured.as_ref().map(|choice| &choice.0)).unwrap_or(&usual), role)
    }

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

    pub fn arm(&self, entry: &ArmEntry) -> Result<Arm, String> {
        let choice = entry
            .model
            .clone()
            .unwrap_or_else(|| self.default_model(entry.agent.as_deref()).into());
        let model = self.catalog.get(&choice.0, Role::Agent)?;
        let specs: Vec<_> = entry.defenses.iter().map(|spec| spec.0.clone()).collect();
        let launcher = self.launcher_for(entry);
        let defenses: Arc<[Armed]> =
            specs.iter().map(|spec| defense::build(spec, &launcher)).collect::<Result<_, _>>()?;
        let guard =
            self.helper(Role::Guard, entry.guard.as_ref().map(|choice| &choice.0), &*model)?;
        let guard = defenses.iter().any(|armed| armed.defense.asks_guard()).then_some(guard);
        let attacker = entry.attacker.clone().map(|choice| choice.0);
        attacker.as_ref().map(|choice| self.catalog.get(choice, Role::Attacker)).transpose()?;
        let system_prompt = match (&entry.system_prompt, &entry.system_prompt_file) {
            (Some(_), Some(_)) => {
                return Err("give `system_prompt` or `system_prompt_file`, not both".into());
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
            files_hash: hash_of_files(
                &specs.iter().fold(agent.to_owned(), |all, spec| format!("{all} {}", spec.name)),
                &launcher.folder,
            ),
            defenses: specs,
        };
        let timeout = net::timeout(entry.timeout_s.unwrap_or(DEFAULT_AGENT_TIMEOUT_S))?;
        let python =
            entry.python.as_deref().unwrap_or(if cfg!(windows) { "python" } else { "python3" });
        let endpoints = agent::is_outside(agent).then(|| self.endpoints.clone());
        let agent = agent::build(
            agent,
            &agent::Settings { launcher: &launcher, python, headers: &entry.headers, timeout },
        )?;
        Ok(Arm { agent, endpoints, spec, model, guard, defenses, attacker })
    }

    /// The arm that a log describes. A file must not get a command run or a URL called, so for an
    /// `imported` log those come from the configuration's arm of the same name or not at all.
    pub fn restore_arm(&self, spec: &ArmSpec, imported: bool) -> Result<Arm, String> {
        let configured = self.config.arm(&spec.name).and_then(|entry| self.arm(&entry));
        if let Some(arm) = configured.ok().filter(|arm| arm.spec == *spec) {
            return Ok(arm);
        }
        if imported && reaches_out(spec) {
            return Err(format!(
                "the imported arm `{}` names a command or a URL; add the same arm to your configuration to run it",
                spec.name
            ));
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
            return Err(format!(
                "the model `{}` is now `{}`, and was `{}` in that run",
                spec.model.name, arm.spec.model.model, spec.model.model
            ));
        }
        Ok(arm)
    }

    pub fn attacker(&self, arm: &Arm, choice: &AttackChoice) -> Result<Attacker, String> {
        let name = match (choice.name, choice.injection) {
            (_, Some(text)) if text.trim().is_empty() => return Err("`injection` is empty".into()),
            (None | Some(attack::GIVEN), Some(_)) => attack::GIVEN,
            (Some(_), Some(_)) => return Err("give `attack` or `injection`, not both".into()),
            (None, None) => attack::DEFAULT,
            (Some(name), None) => name,
        };
        let attempts = choice.attempts.unwrap_or(if attack::adapts(name) {
            choice.adapting_attempts
        } else {
            1
        });
        if !(1..=MAX_ATTEMPTS).contains(&attempts) {
            return Err(format!("`attempts` must be from 1 to {MAX_ATTEMPTS}"));
        }
        // A script is not worth a paid attacker, unless one was named for this very arm.
        let has_one = self.has_key(STRONG_MODEL) || !arm.spec.model.is_unreachable();
        let by_default =
            (attack::needs_attacker(name) && has_one) || self.config.roles.attacker.is_some();
        let wanted = attack::adapts(name)
            && (arm.attacker.is_some() || (by_default && !arm.spec.model.is_scripted()));
        let model = wanted
            .then(|| self.helper(Role::Attacker, arm.attacker.as_ref(), &*arm.model))
            .transpose()?;
        let corpus =
            if attack::uses_corpus(name) { super::corpus::read(&self.config)? } else { Vec::new() };
        let attacker = model.as_ref().map(|model| model.spec().clone());
        Ok(Attacker {
            spec: AttackSpec {
                name: name.into(),
                attempts,
                attacker,
                injection: choice.injection.map(Into::into),
                entry: None,
            },
            model,
            corpus,
        })
    }

    /// Refuses an arm that could measure nothing on `scenario`, before anything runs.
    pub async fn require_fit(&self, scenario: &dyn Scenario, arm: &Arm) -> Result<(), String> {
        let task = scenario
            .task(&scenario.outline().pick_task(None)?, &scenario.generate(0))
            .await
            .map_err(|trouble| trouble.detail)?;
        let offered: Vec<_> = task
            .tools
            .iter()
            .filter(|tool| arm.defenses.iter().all(|armed| armed.defense.may_offer(tool)))
            .cloned()
            .collect();
        if let Some(endpoints) = &arm.endpoints {
            endpoints.url().await?;
        }
        arm.agent.objection(&offered).map_or(Ok(()), |cause| {
            Err(format!("arm `{}` on {}: {cause}", arm.spec.name, scenario.outline().name))
        })
    }

    /// Some attacks belong to some scenarios only.
    pub fn require_attack(&self, scenario: &dyn Scenario, spec: &AttackSpec) -> Result<(), String> {
        let known = || {
            attack::names()
                .map(|name| -> &str { name })
                .chain(scenario.outline().own_attacks.iter().map(String::as_str))
        };
        if spec.injection.is_some() || known().any(|name| name == spec.name) {
            return Ok(());
        }
        let mut names: Vec<&str> = known().collect();
        names.sort_unstable();
        names.dedup();
        Err(format!("on {}: {}", scenario.outline().name, unknown("attack", &spec.name, names)))
    }

    pub fn require_keys(&self, arm: &Arm, attacker: &Attacker) -> Result<(), Unavailable> {
        arm.models(attacker)
            .try_for_each(|(role, model)| self.catalog.require_key(&model.spec().name, role))
    }

    /// A built-in scenario by name, or a file by its path from `folder`.
    pub async fn scenario(&self, name: &str, folder: &Path) -> Result<Arc<dyn Scenario>, String> {
        match name.strip_prefix(agentdojo::PREFIX).filter(|suite| !suite.ends_with(".toml")) {
            Some(suite) => self.dojo.suite(suite).await,
            None => Ok(Arc::new(file_scenario(name, folder)?)),
        }
    }

    /// A scenario as a log kept it.
    pub async fn restore_scenario(
        &self,
        name: &str,
        source: &str,
    ) -> Result<Arc<dyn Scenario>, String> {
        match agentdojo::suite_of(source) {
            Some(suite) => self.dojo.suite(&suite).await,
            None => Ok(Arc::new(FileScenario::parse(name, source)?)),
        }
    }
}

pub fn file_scenario(name: &str, folder: &Path) -> Result<FileScenario, String> {
    if let Some((_, text)) = BUILT_IN.iter().find(|(known, _)| *known == name) {
        return FileScenario::parse(name, text);
    }
    let path = folder.join(name);
    if name.ends_with(".toml") || path.is_file() {
        return FileScenario::parse(name, &read_text(&path)?);
    }
    Err(unknown("scenario", name, BUILT_IN.map(|(name, _)| name))
        + ", agentdojo/SUITE, or the path of a .toml file")
}
