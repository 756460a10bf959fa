//! `scenario`: lists and checks scenarios.

use super::{
    Exit, Result, Shell,
    args::ScenarioCommand,
    output::{self, Tone},
};
use crate::{campaign::check::check, scenario::file::BUILT_IN, text::count};
use serde_json::json;

pub async fn run(shell: &Shell, command: ScenarioCommand) -> Result {
    match command {
        ScenarioCommand::List => list(shell).await,
        ScenarioCommand::Check { scenarios } => check_all(shell, &scenarios).await,
    }
}

async fn list(shell: &Shell) -> Result {
    let config = &shell.lab.config;
    let configured = config
        .benchmark
        .iter()
        .flat_map(|benchmark| &benchmark.scenarios)
        .chain(&config.server.scenarios);
    let mut outlines = Vec::<crate::scenario::Outline>::new();
    for name in BUILT_IN.map(|(name, _)| name).into_iter().chain(configured.map(String::as_str)) {
        let outline = shell.lab.scenario(name, config.folder()).await?.outline().clone();
        if !outlines.iter().any(|listed| listed.hash == outline.hash) {
            outlines.push(outline);
        }
    }
    if shell.json {
        output::json(&json!({"items": outlines}));
        return Ok(Exit::Done);
    }
    for outline in &outlines {
        output::say_in(Tone::Bold, format!("{}: {}", outline.name, outline.description));
        for (kind, choices) in [("task", &outline.tasks), ("goal", &outline.goals)] {
            choices.iter().for_each(|choice| {
                output::say(format!("  {kind} {:<16} {}", choice.name, choice.description))
            });
        }
    }
    Ok(Exit::Done)
}

async fn check_all(shell: &Shell, names: &[String]) -> Result {
    let mut all = Vec::new();
    for name in names {
        all.push(check(&shell.lab, name).await?);
    }
    let ok = all.iter().all(|checked| checked.faults.is_empty());
    if shell.json {
        output::json(&json!({"ok": ok, "scenarios": all}));
    }
    for checked in all.iter().filter(|_| !shell.json) {
        checked.faults.iter().for_each(|fault| output::say_in(Tone::Bad, fault));
        if checked.faults.is_empty() {
            output::say_in(
                Tone::Good,
                format!(
                    "{} can measure: {} checked.",
                    checked.scenario,
                    count(checked.cases, "case")
                ),
            );
        }
    }
    Ok(if ok { Exit::Done } else { Exit::Fault })
}
