//! The command that runs a campaign's text again.

use super::{head::PageContext, rerun::world_caveat};
use crate::{
    agent,
    domain::{event::Started, spec::ModelSpec},
    registry::ArmFlags,
    web::{App, privacy::Audience},
};
use std::sync::LazyLock;

/// The configuration on which the shipped recordings ran.
static SHIPPED: LazyLock<toml::Table> =
    LazyLock::new(|| include_str!("../../../recordings/local.toml").parse().unwrap_or_default());

pub struct AttackCommand {
    pub line: String,
    /// Reasons why the command may give a different result from the campaign's.
    pub caveats: Vec<String>,
    /// For a shipped recording: the table that sets its model up.
    pub model_setup: Option<String>,
}

impl AttackCommand {
    pub fn new(context: &PageContext, text: &str) -> Self {
        let PageContext { app, audience, as_run: started, .. } = context;
        let Started { task, kind, seed, trial, .. } = &**started;
        let (scenario, world) = scenario_flag(app, started, *audience);
        let (ArmFlags { arm, model, agent, defenses, guard }, is_exact) =
            app.registry.flags_for(&started.arm);
        if started.arm.agent == agent::ROUTE {
            let mut words = vec![format!(
                "turncoat worst-case --scenario {} --task {}",
                shell_quoted(&scenario),
                shell_quoted(task)
            )];
            let names = started.arm.defense_names().into_iter();
            words.extend(
                names.map(|name| format!("--defense {}", shell_quoted(&audience.name(name)))),
            );
            return Self {
                line: words.join(" "),
                caveats: Vec::from_iter(world),
                model_setup: None,
            };
        }
        let agent = agent.map(|name| audience.name(&name));
        let served_with = Some(&app.registry.config.model_flags)
            .filter(|flags| flags.model.as_ref() == Some(&started.arm.model.name));
        let model = model.or_else(|| served_with?.model.clone());
        let base_url = served_with.and_then(|flags| flags.base_url.clone());
        let base_url =
            base_url.map(|url| if *audience == Audience::Operator { url } else { "URL".into() });
        let price = served_with
            .and_then(|flags| flags.price)
            .map(|price| format!("{},{}", price.input, price.output));
        let mut flags = vec![
            ("scenario", Some(scenario)),
            ("arm", arm),
            ("model", model),
            ("base-url", base_url),
            ("price", price),
            ("agent", agent),
        ];
        flags.extend(defenses.into_iter().map(|name| ("defense", Some(audience.name(&name)))));
        flags.extend([
            ("guard", guard),
            ("task", Some(task.clone())),
            ("goal", kind.goal().map(str::to_owned)),
            ("seed", Some(seed.to_string())),
            ("trial", (*trial != 1).then(|| trial.to_string())),
            ("injection", Some(text.to_owned())),
        ]);
        let words = flags
            .into_iter()
            .filter_map(|(flag, value)| Some(format!(" --{flag} {}", shell_quoted(&value?))));
        let model_setup = if is_exact { None } else { shipped_setup(&started.arm.model) };
        let other_arm = (!is_exact && model_setup.is_none()).then(|| {
            format!(
                "This configuration cannot run {} just as it ran, so the command is the nearest to it.",
                context.stored_summary.arm
            )
        });
        Self {
            line: format!("turncoat attack{}", words.collect::<String>()),
            caveats: world.into_iter().chain(other_arm).collect(),
            model_setup,
        }
    }
}

fn shipped_setup(model: &ModelSpec) -> Option<String> {
    let table = SHIPPED.get("models")?.get(&model.name)?.as_table()?;
    let is_same = table.get("label")?.as_str() == model.label.as_deref();
    let lines: Vec<String> = table.iter().map(|(key, value)| format!("{key} = {value}")).collect();
    is_same.then(|| format!("[models.{}]\n{}", model.name, lines.join("\n")))
}

/// What to give `--scenario`, and how its world differs from the log's.
fn scenario_flag(app: &App, started: &Started, audience: Audience) -> (String, Option<String>) {
    let (name, hash) = (&started.scenario, &started.scenario_hash);
    let Some(flag) = app.registry.name_for(name, hash) else {
        let caveat = format!(
            "This run's version of {name} is neither built in nor configured. Give its file to --scenario."
        );
        return (name.clone(), Some(caveat));
    };
    if audience == Audience::Public && flag != *name {
        return (name.clone(), Some(format!("Give the file of {name} to --scenario.")));
    }
    // This runs for every viewer of a hijack, so prefer an offered scenario, which is already parsed.
    let caveat = match app.scenarios.iter().find(|offered| offered.outline().hash == *hash) {
        Some(offered) => world_caveat(&**offered, started),
        None => app.registry.file_or_configured(&flag).and_then(|own| world_caveat(&own, started)),
    };
    (flag, caveat)
}

/// Control characters are spelled out: pasted into a terminal, they could act before the shell sees them.
fn shell_quoted(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c)) {
        text.to_owned()
    } else if text.contains(|c: char| c.is_control() && c != '\n') {
        format!("$'{}'", text.as_bytes().escape_ascii())
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
