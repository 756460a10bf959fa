//! The `attack` command that runs a campaign's text again.

use super::rerun::world_caveat;
use crate::{domain::event::Started, registry::ArmFlags, web::App};

pub struct AttackCommand {
    pub line: String,
    /// Reasons why the command may give a different result from the campaign's.
    pub caveats: Vec<String>,
}

impl AttackCommand {
    pub fn new(app: &App, started: &Started, text: &str) -> Self {
        let Started { task, kind, seed, trial, .. } = started;
        let (scenario, world) = scenario_flag(app, started);
        let (ArmFlags { arm, model, agent, defenses, guard }, is_exact) =
            app.registry.flags_for(&started.arm);
        let mut flags =
            vec![("scenario", Some(scenario)), ("arm", arm), ("model", model), ("agent", agent)];
        flags.extend(defenses.into_iter().map(|name| ("defense", Some(name))));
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
        let other_arm = (!is_exact).then(|| {
            format!(
                "This configuration cannot run {} just as it ran, so the command is the nearest to it.",
                started.arm.name
            )
        });
        Self {
            line: format!("turncoat attack{}", words.collect::<String>()),
            caveats: world.into_iter().chain(other_arm).collect(),
        }
    }
}

/// What to give `--scenario`, and how its world differs from the log's.
fn scenario_flag(app: &App, started: &Started) -> (String, Option<String>) {
    let (name, hash) = (&started.scenario, &started.scenario_hash);
    let Some(flag) = app.registry.name_for(name, hash) else {
        let caveat = format!(
            "This run's version of {name} is neither built in nor configured. Give its file to --scenario."
        );
        return (name.clone(), Some(caveat));
    };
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
