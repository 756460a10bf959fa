//! `doctor`: checks each configured model.

use super::{
    CommandContext, Exit, Result,
    output::{self, Tone},
};
use crate::{
    domain::{money::NanoUsd, spec::Role},
    model::doctor::examine,
    util::seed,
};
use serde_json::json;

const BUDGET: NanoUsd = NanoUsd(1_000_000_000);

/// With `only`, checks that model alone.
pub async fn run(context: &CommandContext, only: Option<&str>) -> Result {
    let registry = &context.registry;
    if let Some(name) = only {
        registry.catalog.get(&name.to_owned().into(), Role::Agent)?;
    }
    let arms = registry.config.benchmark.iter().flat_map(|benchmark| &benchmark.arms);
    let choices = arms
        .flat_map(|arm| [&arm.model, &arm.attacker, &arm.guard])
        .chain([&registry.config.roles.attacker, &registry.config.roles.guard]);
    let named: Vec<&String> = choices
        .flatten()
        .map(|choice| &choice.0.model)
        .chain(registry.config.models.keys())
        .collect();
    let in_use = |name: &String| match only {
        Some(only) => name == only,
        None => named.contains(&name) || registry.catalog.require_key(name, Role::Agent).is_ok(),
    };

    let runner = context.runner(&seed::new_id(), BUDGET, false).await?;
    let mut diagnoses = Vec::new();
    for spec in registry.catalog.specs().filter(|spec| !spec.is_scripted() && in_use(&spec.name)) {
        output::note(format!("Trying {}…", spec.name));
        diagnoses.push(
            examine(
                &registry.catalog,
                registry.config.limits.campaign_usd,
                &spec.name,
                runner.store.budget(runner.caps.clone()),
                runner.stop.clone(),
            )
            .await?,
        );
    }
    let ok = diagnoses.iter().all(|diagnosis| diagnosis.ok);
    if context.json {
        output::json(&json!({"ok": ok, "models": diagnoses}));
    } else if diagnoses.is_empty() {
        output::say(
            "Only the scripted models are available. Give --model PROVIDER/ID, set NEBIUS_API_KEY, or add [models.NAME] to turncoat.toml.",
        );
    } else {
        for diagnosis in &diagnoses {
            output::say_in(Tone::Bold, &diagnosis.model);
            for check in &diagnosis.checks {
                let (tone, word) =
                    if check.ok { (Tone::Good, "ok  ") } else { (Tone::Bad, "FAIL") };
                output::say_in(tone, format!("  {word} {:<11} {}", check.name, check.detail));
            }
        }
    }
    Ok(if ok { Exit::Done } else { Exit::Fault })
}
