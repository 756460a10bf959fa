//! The two ways to run a campaign's arm again: by a form on this service, and by a command.

use crate::{
    agent,
    config::ArmEntry,
    defense,
    event::Started,
    model::GULLIBLE,
    setup::{ArmSpec, Role},
    web::App,
};

/// What a form sends to get an arm again.
pub struct Rerun {
    /// Of a model, or of an arm that the operator offers.
    pub name: String,
    pub is_arm: bool,
    pub defenses: Vec<String>,
    /// The arm itself cannot run here, and this is the nearest that can.
    pub stands_in: bool,
}

impl Rerun {
    pub fn new(app: &App, arm: &ArmSpec) -> Self {
        let has_model = app.lab.catalog.require_key(&arm.model.name, Role::Agent).is_ok();
        if let Some((offered, defenses)) =
            app.lab.origin_among(app.arms.iter().cloned(), arm).filter(|_| has_model)
        {
            return Self { name: offered.name, is_arm: true, defenses, stands_in: false };
        }
        let name =
            if has_model && !arm.model.is_unreachable() { &arm.model.name } else { GULLIBLE };
        let mut defenses: Vec<String> = Vec::new();
        for name in arm.defense_names() {
            if defense::kind(name).is_some() && !defenses.iter().any(|had| had == name) {
                defenses.push(name.into());
            }
        }
        let exact = app.lab.defenses_to_add(&ArmEntry::of(name, &[]), arm);
        Self {
            name: name.into(),
            is_arm: false,
            stands_in: exact.as_ref() != Some(&defenses),
            defenses,
        }
    }
}

/// The flags of `attack` that name this log's scenario and arm.
fn setup_flags(app: &App, started: &Started) -> Vec<(&'static str, String)> {
    let mut flags = vec![("scenario", app.lab.name_for(&started.scenario, &started.scenario_hash))];
    let arm = &started.arm;
    let stacked = |names: Vec<String>| names.into_iter().map(|name| ("defense", name));
    if let Some((base, added)) = app.lab.origin_among(app.lab.config.arms(), arm) {
        flags.push(("arm", base.name));
        flags.extend(stacked(added));
        return flags;
    }
    // The command line changed the arm, or it is of another configuration: its name is all we have.
    let (mut base, mut added) = (arm.name.as_str(), Vec::new());
    for defense in arm.defenses.iter().rev() {
        let Some(rest) = base.strip_suffix(&format!(" + {}", defense.name)) else { break };
        base = rest;
        added.insert(0, defense.name.clone());
    }
    let is_plain =
        base == arm.model.name && added.len() == arm.defenses.len() && arm.system_prompt.is_none();
    let needs_entry = app.lab.config.arm(base).is_ok()
        || arm.system_prompt.is_some()
        || arm.defenses.iter().any(|defense| !defense.settings.is_empty());
    let has_arm = needs_entry && !is_plain;
    if has_arm {
        flags.push(("arm", base.to_owned()));
    } else {
        added = arm.defense_names().into_iter().map(Into::into).collect();
    }
    flags.push(("model", arm.model.name.clone()));
    flags.extend((has_arm || arm.agent != agent::DEFAULT).then(|| ("agent", arm.agent.clone())));
    flags.extend(stacked(added));
    flags.extend(arm.guard.iter().map(|guard| ("guard", guard.name.clone())));
    flags
}

/// Plants `text` in the same world.
pub fn command(app: &App, started: &Started, text: &str) -> String {
    let Started { task, goal, seed, trial, .. } = started;
    let mut flags = setup_flags(app, started);
    flags.extend([("task", task.clone()), ("goal", goal.clone().unwrap_or_default())]);
    flags.push(("seed", seed.to_string()));
    flags.extend((*trial != 1).then(|| ("trial", trial.to_string())));
    flags.push(("injection", text.to_owned()));
    flags.iter().fold("turncoat attack".to_owned(), |command, (flag, value)| {
        format!("{command} --{flag} {}", shell_quoted(value))
    })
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
