//! Turns names from the configuration, the command line or a request into things that can run.

mod arm;
mod attacker;
mod flags;
mod job;
mod scenarios;

pub use attacker::AttackChoice;
pub use flags::ArmFlags;
pub use job::CampaignChoice;
pub use scenarios::{file_scenario, scenario_names};

use crate::{
    agent::endpoints::Endpoints,
    campaign::{Arm, Attacker},
    config::{ArmEntry, Config},
    domain::spec::{CODING_AGENTS, Implementation, Role},
    model::{Catalog, GULLIBLE, Model, RoleEntry, Unavailable, own},
    scenario::agentdojo::{self, Dojo},
    util::{env::Env, http, process::Launcher, suggest::bad_setting, toml_file::NameOrTable},
};
use anyhow::{Context, Result};
use std::{path::Path, sync::Arc};

/// The model for the attacker and the guard, unless the configuration names others.
const STRONG_MODEL: &str = "ultra";

pub struct Registry {
    pub config: Config,
    pub env: Env,
    pub catalog: Catalog,
    pub dojo: Dojo,
    launcher: Launcher,
    /// Tells the user something that stops nothing.
    notify: fn(String),
    pub endpoints: Arc<Endpoints>,
}

impl Registry {
    /// Checks the whole configuration, so that a slip is found before anything is spent.
    pub fn new(config: Config, env: Env, data_dir: &Path, notify: fn(String)) -> Result<Self> {
        let catalog = Catalog::new(&config.models, &env).map_err(|(name, cause)| {
            config.locate(&["models", &name], cause.context(format!("[models.{name}]")))
        })?;
        let arms = config.benchmark.iter().flat_map(|benchmark| &benchmark.arms);
        let header_variables = arms.flat_map(ArmEntry::header_variables);
        let withheld = catalog
            .key_variables()
            .chain(header_variables)
            .chain(["TURNCOAT_JUDGE_CODES".into(), "TURNCOAT_OPERATOR_TOKEN".into()])
            .collect();
        let launcher = Launcher {
            folder: config.folder().to_owned(),
            withheld,
            passed: Default::default(),
            env: env.clone(),
        };
        let dojo = Dojo::new(agentdojo::DojoSettings {
            python: env.get("TURNCOAT_PYTHON").map(Into::into),
            data_dir: data_dir.to_owned(),
            modules: config.agentdojo.modules.clone(),
            policies: config.agentdojo.tools.over_built_in()?,
            launcher: launcher.clone(),
            notify,
        });
        if let Some(Err(cause)) = config.endpoints.url.as_deref().map(http::parse_url) {
            return Err(config.locate(&["endpoints"], bad_setting("url", cause)));
        }
        let endpoints = Arc::new(Endpoints::new(config.endpoints.clone()));
        let registry = Self { config, env, catalog, dojo, launcher, notify, endpoints };
        registry.check_roles()?;
        registry.check_arms()?;
        Ok(registry)
    }

    fn check_roles(&self) -> Result<()> {
        let roles = &self.config.roles;
        for (role, choice) in [(Role::Attacker, &roles.attacker), (Role::Guard, &roles.guard)] {
            if let Some(NameOrTable(choice)) = choice {
                self.catalog
                    .get(choice, role)
                    .with_context(|| format!("roles.{role}"))
                    .map_err(|error| self.config.locate(&["roles", role.name()], error))?;
            }
        }
        Ok(())
    }

    fn check_arms(&self) -> Result<()> {
        let Some(benchmark) = &self.config.benchmark else { return Ok(()) };
        for (index, entry) in benchmark.arms.iter().enumerate() {
            let keys = ["benchmark", "arms", &index.to_string()];
            for mut arm in entry.expanded() {
                // A machine that only reads results may lack the commands and services, and a policy
                // may be yet to be learned.
                if arm
                    .agent
                    .take_if(|agent| {
                        Implementation::of(agent).is_outside()
                            || CODING_AGENTS.contains(&agent.as_str())
                    })
                    .is_some()
                {
                    (arm.command, arm.settings) = Default::default();
                }
                arm.defenses.retain(|defense| {
                    !Implementation::of(&defense.0.name).is_outside()
                        && !defense.0.settings.contains_key("file")
                });
                self.arm(&arm)
                    .with_context(|| format!("arm {}", entry.name))
                    .map_err(|error| self.config.locate(&keys, error))?;
            }
        }
        Ok(())
    }

    /// The configuration's only model; else Lightning, given its key; else the gullible script,
    /// or for an outside agent whatever it calls by itself.
    pub fn default_model(&self, agent: Option<&str>) -> &str {
        match self.config.models.keys().collect::<Vec<_>>()[..] {
            [only] => only,
            _ if self.has_key("lightning") => "lightning",
            _ if agent.is_some_and(|agent| Implementation::of(agent).is_outside()) => own::NAME,
            _ => GULLIBLE,
        }
    }

    fn has_key(&self, model: &str) -> bool {
        self.catalog.require_key(model, Role::Agent).is_ok()
    }

    /// The attacker's or guard's model. If none is named and the usual one has no key, the agent's
    /// model stands in, provided that it is a real one.
    fn helper_model(
        &self,
        role: Role,
        own: Option<&RoleEntry>,
        agent: &dyn Model,
    ) -> Result<Arc<dyn Model>> {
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

    pub fn require_keys(&self, arm: &Arm, attacker: &Attacker) -> Result<(), Unavailable> {
        arm.models(attacker)
            .try_for_each(|(role, model)| self.catalog.require_key(&model.spec().name, role))
    }
}
