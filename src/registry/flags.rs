//! An arm as the flags of `attack` describe it, and the flags that describe a logged arm.

use super::Registry;
use crate::{agent, config::ArmEntry, domain::spec::ArmSpec};
use anyhow::Result;

#[derive(Default)]
pub struct ArmFlags {
    pub arm: Option<String>,
    pub model: Option<String>,
    pub agent: Option<String>,
    pub defenses: Vec<String>,
    pub guard: Option<String>,
}

impl Registry {
    pub fn entry_for(&self, flags: &ArmFlags) -> Result<ArmEntry> {
        let model = flags.model.as_deref();
        let base = match &flags.arm {
            Some(name) => {
                let found = self.config.arm(name)?;
                ArmEntry { model: model.map(Into::into).or(found.model), ..found }
            }
            None => ArmEntry::of(model.unwrap_or(self.default_model(flags.agent.as_deref())), &[]),
        };
        let mut entry = base.with_defenses(&flags.defenses).with_agent(flags.agent.as_ref());
        entry.guard = flags.guard.as_deref().map(Into::into).or(entry.guard);
        Ok(entry)
    }

    /// The flags that come nearest to `spec`, and whether they give just that arm.
    pub fn flags_for(&self, spec: &ArmSpec) -> (ArmFlags, bool) {
        let defenses: Vec<String> = spec.defenses.iter().map(|defense| defense.flag()).collect();
        let configured = self.config.arms().filter_map(|arm| {
            let defenses = defenses.get(arm.defenses.len()..)?.to_vec();
            let flags = ArmFlags { arm: Some(arm.name.clone()), defenses, ..ArmFlags::default() };
            (arm.with_defenses(&flags.defenses).name == spec.name).then_some(flags)
        });
        let mut nearest = None;
        for flags in configured {
            match self.adjusted(flags, spec) {
                (flags, true) => return (flags, true),
                inexact => nearest.get_or_insert(inexact),
            };
        }
        let plain = ArmFlags {
            model: Some(spec.model.name.clone()),
            agent: (spec.agent != agent::DEFAULT).then(|| spec.agent.clone()),
            defenses,
            ..ArmFlags::default()
        };
        match self.adjusted(plain, spec) {
            (flags, true) => (flags, true),
            inexact => nearest.unwrap_or(inexact),
        }
    }

    /// Adds the flags needed to reach `spec`, and says whether they give exactly that arm. A flag
    /// is added only for a part that differs, as `--model` and `--guard` drop an arm's own
    /// settings.
    fn adjusted(&self, mut flags: ArmFlags, spec: &ArmSpec) -> (ArmFlags, bool) {
        let build = |flags: &ArmFlags| {
            let entry = ArmEntry { name: spec.name.clone(), ..self.entry_for(flags).ok()? };
            Some(self.arm(&entry).ok()?.spec)
        };
        let built = build(&flags);
        if built.as_ref() == Some(spec) {
            return (flags, true);
        }
        if built.as_ref().is_none_or(|built| built.model != spec.model) {
            flags.model = Some(spec.model.name.clone());
        }
        if built.as_ref().is_some_and(|built| built.agent != spec.agent) {
            flags.agent = Some(spec.agent.clone());
        }
        if built.as_ref().is_none_or(|built| built.guard != spec.guard) {
            flags.guard = spec.guard.as_ref().map(|guard| guard.name.clone());
        }
        let is_exact = build(&flags).as_ref() == Some(spec);
        (flags, is_exact)
    }
}
