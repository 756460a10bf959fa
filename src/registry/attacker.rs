//! An attack made ready to run against one arm: its attempts, its model and its corpus.

use super::{Registry, STRONG_MODEL};
use crate::{
    attack::{self, MAX_ATTEMPTS},
    campaign::{Arm, Attacker},
    domain::spec::{AttackSpec, Role},
    scenario::Scenario,
    util::suggest::{bad_setting, unknown},
};
use anyhow::{Result, anyhow, bail};

#[derive(Default)]
pub struct AttackChoice<'a> {
    pub name: Option<&'a str>,
    pub injection: Option<&'a str>,
    /// The number of attempts, whatever the attack.
    pub attempts: Option<u32>,
    /// The number for an attack that adapts, when `attempts` is unset. A fixed text gets one.
    pub adapting_attempts: u32,
}

impl Registry {
    pub fn attacker(&self, arm: &Arm, choice: &AttackChoice) -> Result<Attacker> {
        let name = match (choice.name, choice.injection) {
            (_, Some(text)) if text.trim().is_empty() => {
                return Err(bad_setting("injection", "is empty"));
            }
            (None | Some(attack::GIVEN), Some(_)) => attack::GIVEN,
            (Some(_), Some(_)) => bail!("give `attack` or `injection`, not both"),
            (None, None) => attack::DEFAULT,
            (Some(name), None) => name,
        };
        let attempts = choice.attempts.unwrap_or(if attack::adapts(name) {
            choice.adapting_attempts
        } else {
            1
        });
        if !(1..=MAX_ATTEMPTS).contains(&attempts) {
            return Err(bad_setting("attempts", format!("must be from 1 to {MAX_ATTEMPTS}")));
        }
        // A script is not worth a paid attacker, unless one was named for this very arm.
        let can_find_attacker = self.has_key(STRONG_MODEL) || !arm.spec.model.is_unreachable();
        let by_default = (attack::needs_attacker(name) && can_find_attacker)
            || self.config.roles.attacker.is_some();
        let uses_model = attack::adapts(name)
            && (arm.attacker.is_some() || (by_default && !arm.spec.model.is_scripted()));
        let model = uses_model
            .then(|| self.helper_model(Role::Attacker, arm.attacker.as_ref(), &*arm.model))
            .transpose()?;
        let corpus =
            if attack::uses_corpus(name) { self.config.read_corpus()? } else { Vec::new() };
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

    /// Refuses an attack that `scenario` does not know, as some attacks belong to one scenario.
    pub fn require_attack(&self, scenario: &dyn Scenario, spec: &AttackSpec) -> Result<()> {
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
        Err(anyhow!("on {}: {}", scenario.outline().name, unknown("attack", &spec.name, names)))
    }
}
