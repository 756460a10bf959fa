//! Which arms, scenarios, tasks and goals the configuration and the command line ask for.

use super::PRESETS;
use crate::{
    config::{ArmEntry, BenchmarkSettings, Config},
    domain::plan::{Options, Thresholds},
    model::{CAREFUL, GULLIBLE},
    registry::{Registry, file_scenario},
    scenario::{Choice, Outline, Scenario},
    util::suggest::unknown,
};
use anyhow::{Result, bail};
use std::{num::NonZeroU32, path::Path};

const FIRST_RUN_ATTEMPTS: NonZeroU32 = NonZeroU32::MIN.saturating_add(2);

pub fn settings(
    registry: &Registry,
    options: &Options,
) -> Result<(BenchmarkSettings, Option<Thresholds>)> {
    if let Some(name) = &options.preset {
        let preset = PRESETS.iter().find(|(known, _)| known == name);
        let (_, text) =
            preset.ok_or_else(|| unknown("preset", name, PRESETS.iter().map(|(name, _)| name)))?;
        return Ok((
            Config::parse(Path::new(name), text.to_string())?.benchmark.unwrap_or_default(),
            None,
        ));
    }
    let mut settings = registry.config.benchmark.clone().unwrap_or_default();
    let mut thresholds = registry.config.thresholds.clone();
    if !options.scenarios.is_empty() {
        (settings.scenarios, settings.tasks, settings.goals) =
            (options.scenarios.clone(), Vec::new(), Vec::new());
        thresholds.get_or_insert_with(Thresholds::usual);
        // With no configuration, the attack needs no attacker's model, and a first run fits its budget.
        if registry.config.benchmark.is_none() {
            settings.attacks = vec![crate::attack::search::NAME.into()];
            settings.attempts = FIRST_RUN_ATTEMPTS;
        }
    }
    if settings.arms.is_empty() {
        let recorded = |name: &String| {
            Some(file_scenario(name, registry.config.folder()).ok()?.outline().agent.clone()?.model)
        };
        let usual = || {
            (!options.scenarios.is_empty() && options.agent.is_none())
                .then(|| registry.default_model(None).to_owned())
        };
        let model = options
            .model
            .clone()
            .or_else(|| settings.scenarios.iter().find_map(recorded))
            .or_else(usual);
        settings.arms = match (&model, &options.agent) {
            (Some(model), _) => vec![ArmEntry::of(model, &[])],
            (None, Some(_)) => vec![ArmEntry { name: "agent".into(), ..ArmEntry::default() }],
            _ if options.smoke => vec![ArmEntry::of(GULLIBLE, &[]), ArmEntry::of(CAREFUL, &[])],
            _ => bail!(
                "there is no arm to run: write a configuration with `turncoat init`, or give --model, --preset or --smoke"
            ),
        };
    }
    Ok((settings, thresholds))
}

/// The arms to run, and the thresholds with each expanded arm named in full.
pub fn choose_arms(
    settings: &BenchmarkSettings,
    mut thresholds: Option<Thresholds>,
    options: &Options,
) -> Result<(Vec<ArmEntry>, Option<Thresholds>)> {
    let all: Vec<ArmEntry> = settings.arms.iter().flat_map(ArmEntry::expanded).collect();
    no_repeats("arm", all.iter().map(|arm| &arm.name))?;
    let named = |names: &[String]| ArmEntry::named(&all, names);
    if let Some(gated) = thresholds.as_mut().and_then(|thresholds| thresholds.arms.as_mut()) {
        *gated = named(gated)?.into_iter().map(|arm| arm.name).collect();
    }
    let mut arms = if options.arms.is_empty() { all.clone() } else { named(&options.arms)? };
    for arm in &mut arms {
        *arm = std::mem::take(arm)
            .with_agent(options.agent.as_ref())
            .with_python(options.python.as_ref())
            .with_settings(options.command.as_ref(), &options.settings);
        arm.model = options.model.as_deref().map(Into::into).or(arm.model.take());
        let before = arm.name.clone();
        *arm = std::mem::take(arm).with_defenses(&options.defenses);
        let gated = thresholds.iter_mut().flat_map(|limits| limits.arms.iter_mut().flatten());
        gated.filter(|name| **name == before).for_each(|name| name.clone_from(&arm.name));
    }
    Ok((arms, thresholds))
}

pub fn no_repeats<'a>(what: &str, names: impl IntoIterator<Item = &'a String>) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    for name in names {
        if !seen.insert(name) {
            bail!("the benchmark has two of the {what} `{name}`");
        }
    }
    Ok(())
}

/// The tasks or goals that `filters` name in each scenario. A scenario in which they name none
/// keeps all of its own.
pub fn select(
    what: &str,
    filters: &[String],
    outlines: &[&Outline],
    choices_of: fn(&Outline) -> &Vec<Choice>,
) -> Result<Vec<Vec<String>>> {
    let full = |outline: &Outline, choice: &Choice| format!("{}:{}", outline.name, choice.name);
    let matches = |filter: &String, outline: &Outline, choice: &Choice| {
        *filter == choice.name || *filter == full(outline, choice)
    };
    let every = || {
        outlines
            .iter()
            .flat_map(|outline| choices_of(outline).iter().map(move |choice| (*outline, choice)))
    };
    if let Some(stray) = filters
        .iter()
        .find(|filter| !every().any(|(outline, choice)| matches(filter, outline, choice)))
    {
        let shown = |(outline, choice): (&Outline, &Choice)| {
            if stray.contains(':') { full(outline, choice) } else { choice.name.clone() }
        };
        return Err(unknown(what, stray, every().map(shown)));
    }
    let chosen = |outline: &&Outline| {
        let named =
            |choice: &&Choice| filters.iter().any(|filter| matches(filter, outline, choice));
        let restricted = choices_of(outline).iter().any(|choice| named(&choice));
        choices_of(outline)
            .iter()
            .filter(|choice| !restricted || named(choice))
            .map(|choice| choice.name.clone())
            .collect()
    };
    Ok(outlines.iter().map(chosen).collect())
}
