//! `scenario`: lists, generates and checks scenarios.

use super::{
    CommandContext, Exit, Result,
    args::{GenerateArgs, ScenarioCommand},
    drafts,
    output::{self, Tone},
    output_file,
};
use crate::{
    authoring::check::{Depth, check, check_parsed},
    registry::{file_scenario, scenario_names},
    scenario::{
        agentdojo,
        file::{BUILT_IN, FileScenario, fault_list, generate},
    },
    util::{files::read_text, text::count},
};
use anyhow::{anyhow, bail};
use serde_json::json;
use std::path::Path;

pub async fn run(context: &CommandContext, command: ScenarioCommand) -> Result {
    match command {
        ScenarioCommand::List => list(context).await,
        ScenarioCommand::New(args) => drafts::new(context, args).await,
        ScenarioCommand::Generate(args) => generate_files(context, args).await,
        ScenarioCommand::Check { scenarios } => check_all(context, &scenarios).await,
    }
}

async fn list(context: &CommandContext) -> Result {
    let config = &context.registry.config;
    let configured = context.registry.configured_files();
    let mut outlines = Vec::<crate::scenario::Outline>::new();
    for name in BUILT_IN
        .map(|(name, _)| name)
        .into_iter()
        .chain([crate::scenario::repo::NAME])
        .chain(configured.iter().map(String::as_str))
    {
        let outline = context.registry.scenario(name, config.folder()).await?.outline().clone();
        if !outlines.iter().any(|listed| listed.hash == outline.hash) {
            outlines.push(outline);
        }
    }
    if context.json {
        output::json(&json!({"items": outlines}));
        return Ok(Exit::Done);
    }
    for outline in &outlines {
        output::say_in(Tone::Bold, format!("{}: {}", outline.name, outline.description));
        for (kind, choices) in [("task", &outline.tasks), ("goal", &outline.goals)] {
            for choice in choices {
                output::say(format!("  {kind} {:<16} {}", choice.name, choice.description));
            }
        }
    }
    output::say(format!(
        "With Python, also {}.",
        agentdojo::SUITES.map(|suite| format!("{}{suite}", agentdojo::PREFIX)).join(", ")
    ));
    Ok(Exit::Done)
}

async fn check_all(context: &CommandContext, names: &[String]) -> Result {
    let mut all = Vec::new();
    for name in &scenario_names(names, Path::new("")) {
        all.push(check(&context.registry, name).await?);
    }
    let ok = all.iter().all(|checked| checked.faults.is_empty());
    if context.json {
        output::json(&json!({"ok": ok, "scenarios": all}));
    } else {
        for checked in &all {
            for fault in &checked.faults {
                output::say_in(Tone::Bad, fault);
            }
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
    }
    Ok(if ok { Exit::Done } else { Exit::Fault })
}

pub async fn faults_in(
    context: &CommandContext,
    origin: &str,
    text: &str,
    depth: Depth,
) -> Result<Vec<String>> {
    Ok(match FileScenario::parse(origin, text) {
        Ok(scenario) => check_parsed(&context.registry, scenario, depth).await?.faults,
        Err(faults) => fault_list(faults),
    })
}

/// Composes a scenario with one slot if every task still reads that slot, and otherwise with all of
/// the template's slots.
async fn composed(
    context: &CommandContext,
    template: &FileScenario,
    seed: u64,
    number: usize,
    round: usize,
) -> Result<(String, String)> {
    let mut faults = Vec::new();
    for one_slot in [true, false] {
        let (name, text) = generate::compose(template, seed, number, round, one_slot)?;
        faults = faults_in(context, &name, &text, Depth::Whole).await?;
        if faults.is_empty() {
            return Ok((name, text));
        }
    }
    Err(anyhow!(
        "a template does not pass `scenario check`, so nothing was written: {}",
        faults.join("; ")
    ))
}

async fn generate_files(context: &CommandContext, args: GenerateArgs) -> Result {
    let templates: Result<Vec<FileScenario>> = if args.templates.is_empty() {
        generate::TEMPLATES.iter().map(|(name, text)| FileScenario::parse(name, text)).collect()
    } else {
        args.templates.iter().map(|name| file_scenario(name, Path::new(""))).collect()
    };
    let templates = templates?;
    let mut files = Vec::new();
    for (index, template) in templates.iter().cycle().take(args.count as usize).enumerate() {
        let (name, text) =
            composed(context, template, args.seed, index + 1, index / templates.len()).await?;
        let path = args.out.join(format!("{name}.toml"));
        if path.exists() && read_text(&path)? != text {
            bail!(
                "{} is already there and differs, so nothing was written. Name another folder with --out",
                path.display()
            );
        }
        files.push((path, text));
    }
    files.iter().try_for_each(|(path, text)| output_file::write_file(path, text))?;
    if context.json {
        output::json(&json!({"files": files.iter().map(|(path, _)| path).collect::<Vec<_>>()}));
    } else {
        output::say(format!(
            "Wrote {} to {}; each passes `scenario check`.",
            count(files.len(), "scenario"),
            args.out.display()
        ));
    }
    Ok(Exit::Done)
}
