//! `scenario`: lists, writes and checks scenarios.

use super::{
    CommandContext, Exit, Result,
    args::{GenerateArgs, NewScenarioArgs, ScenarioCommand},
    output::{self, Tone},
};
use crate::{
    authoring::{
        check::{check, check_parsed},
        draft::draft,
    },
    registry::{file_scenario, scenario_names},
    scenario::{
        agentdojo,
        file::{BUILT_IN, FileScenario, STARTER, fault_list, generate},
    },
    util::{files::read_text, text::count},
};
use anyhow::{Context, anyhow, bail};
use serde_json::json;
use std::path::Path;

pub async fn run(context: &CommandContext, command: ScenarioCommand) -> Result {
    match command {
        ScenarioCommand::List => list(context).await,
        ScenarioCommand::New(args) => new(context, args).await,
        ScenarioCommand::Generate(args) => generate_files(context, args).await,
        ScenarioCommand::Check { scenarios } => check_all(context, &scenarios).await,
    }
}

async fn list(context: &CommandContext) -> Result {
    let config = &context.registry.config;
    let configured = context.registry.configured_files();
    let mut outlines = Vec::<crate::scenario::Outline>::new();
    for name in
        BUILT_IN.map(|(name, _)| name).into_iter().chain(configured.iter().map(String::as_str))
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

/// Reads a file as one JSON value, or as a list if it has one value on each line.
fn read_json(path: &Path) -> Result<serde_json::Value> {
    let text = read_text(path)?;
    let values: serde_json::Result<Vec<serde_json::Value>> =
        serde_json::Deserializer::from_str(&text).into_iter().collect();
    let mut values = values.with_context(|| format!("{} is not JSON", path.display()))?;
    Ok(if values.len() == 1 { values.remove(0) } else { values.into() })
}

async fn faults_in(context: &CommandContext, origin: &str, text: &str) -> Result<Vec<String>> {
    Ok(match FileScenario::parse(origin, text) {
        Ok(scenario) => check_parsed(&context.registry, scenario).await?.faults,
        Err(faults) => fault_list(faults),
    })
}

async fn new(context: &CommandContext, args: NewScenarioArgs) -> Result {
    let mut path = args.file.or(args.out).unwrap_or_else(|| "my-scenario".into());
    if path.extension().is_none() {
        path.set_extension("toml");
    }
    if path.exists() {
        bail!(
            "{} is already there, and was left as it is. Name another with --out",
            path.display()
        );
    }
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let name: String = stem
        .chars()
        .take(64)
        .map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' })
        .collect();
    let (text, guesses) = match args.tools.zip(args.transcript) {
        Some((tools, transcript)) => draft(&name, &read_json(&tools)?, &read_json(&transcript)?)
            .map(|draft| (draft.text, draft.guesses))?,
        None => (STARTER.replace("\"my-scenario\"", &format!("\"{name}\"")), Vec::new()),
    };
    output::write_file(&path, &text)?;
    let faults = faults_in(context, &path.display().to_string(), &text).await?;
    if context.json {
        output::json(&json!({"file": path, "guesses": guesses, "faults": faults}));
    } else {
        output::say(format!(
            "Wrote {0}. Try it with `turncoat attack --scenario {0}`.",
            path.display()
        ));
        for guess in &guesses {
            output::say(format!("  guessed: {guess}"));
        }
        for fault in &faults {
            output::say_in(Tone::Bad, fault);
        }
    }
    Ok(if faults.is_empty() { Exit::Done } else { Exit::Fault })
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
        faults = faults_in(context, &name, &text).await?;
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
    files.iter().try_for_each(|(path, text)| output::write_file(path, text))?;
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
