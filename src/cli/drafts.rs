//! `scenario new` and `record`: write a scenario, from the user's own files or running agent.

use super::{
    CommandContext, Exit, Result,
    args::{ModelArgs, NewScenarioArgs, RecordArgs},
    output::{self, Tone},
    output_file,
    scenario::faults_in,
};
use crate::{
    authoring::{
        check::Depth,
        draft::{Draft, DraftInput, draft, extend, extendable, update},
        record,
    },
    domain::{spec::Role, tool::Tool},
    scenario::{
        RecordedAgent, Scenario,
        file::{FileScenario, STARTER},
        mcp::{McpEntry, McpServer},
    },
    transcript::file::{schemas_in, transcripts_in},
    util::files::read_text,
};
use anyhow::{Context, bail};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

const RECORDED: &str = "The file holds the data that your tools returned, so read it before you share \
it. Attacks run on that recording, and call no real tool. They test your prompt, tools and model; \
your agent's own code is tested only if you connect it with --agent.";

pub fn read_schemas(path: &Path) -> Result<Vec<Value>> {
    let text = read_text(path)?;
    let values: serde_json::Result<Vec<Value>> =
        serde_json::Deserializer::from_str(&text).into_iter().collect();
    let mut values = values.with_context(|| format!("{} is not JSON", path.display()))?;
    // A file may also have one tool on each line.
    let content = if values.len() == 1 { values.remove(0) } else { values.into() };
    schemas_in(&content).with_context(|| format!("{} must hold a list of tools", path.display()))
}

async fn read_material(context: &CommandContext, args: &NewScenarioArgs) -> Result<DraftInput> {
    let schemas = args.tools.as_deref().map(read_schemas).transpose()?;
    let mut material = DraftInput { schemas, ..DraftInput::default() };
    for path in &args.transcripts {
        let (read, left_out) =
            transcripts_in(&path.display().to_string(), read_text(path)?.as_bytes())?;
        left_out.iter().for_each(|cause| output::note(format!("skipped {cause}")));
        material.transcripts.extend(read);
    }
    if let Some(place) = &args.mcp {
        let mut entry = McpEntry::at(place);
        let server = McpServer::new(entry.clone(), &context.registry.launcher_in(Path::new("")));
        let schemas = server.tools().await?;
        // A guess is not enough to let a call reach the real server.
        let reads = schemas.iter().filter(|tool| tool["annotations"]["readOnlyHint"] == true);
        entry.reads = reads.filter_map(|tool| tool["name"].as_str()).map(Into::into).collect();
        (material.schemas, material.server) = (Some(schemas), Some(entry));
    }
    Ok(material)
}

/// The file to write, and the name of the scenario in it.
fn file_and_name(mut path: PathBuf) -> (PathBuf, String) {
    if path.extension().is_none() {
        path.set_extension("toml");
    }
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let allowed = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
    let name = stem.chars().take(64).map(allowed).collect();
    (path, name)
}

pub async fn new(context: &CommandContext, args: NewScenarioArgs) -> Result {
    let named = args.file.clone().or(args.out.clone());
    let (path, name) = file_and_name(named.unwrap_or_else(|| "my-scenario".into()));
    if path.exists() {
        bail!(
            "{} is already there, and was left as it is. Name another with --out",
            path.display()
        );
    }
    let drafted = if args.transcripts.is_empty() {
        let text = STARTER.replace("\"my-scenario\"", &format!("\"{name}\""));
        Draft { text, guesses: Vec::new(), tasks: None }
    } else {
        draft(&name, &read_material(context, &args).await?)?
    };
    let exit = save(context, &path, drafted).await?;
    if !args.transcripts.is_empty() {
        output::note(next_step(&path));
    }
    Ok(exit)
}

pub async fn record(context: &CommandContext, args: RecordArgs) -> Result {
    let registry = &context.registry;
    let (path, name) = file_and_name(args.out);
    // The run has real effects, so whatever can be refused is refused before it.
    let earlier = || path.exists().then(|| read_text(&path)).transpose();
    if let Some(text) = &earlier()? {
        extendable(text).with_context(|| format!("{} was left as it is", path.display()))?;
    }
    if args.update {
        return update_file(context, &path).await;
    }
    let chosen = args.model.name.as_deref().unwrap_or(registry.default_model(None));
    let model = registry.catalog.get(&chosen.to_owned().into(), Role::Agent)?;
    if model.spec().base_url.is_none() {
        bail!(
            "recording needs a real model for the agent; name it with --model, as in --model openai/gpt-5"
        );
    }
    let meter = context.meter(model, Role::Agent, args.budget).await?;
    output::note("Running your agent once, with nothing planted. It uses its real tools.");
    let agent = RecordedAgent {
        command: args.command,
        folder: way_here_from(&path)?,
        model: chosen.to_owned(),
        model_flags: model_flags(&args.model),
        ..RecordedAgent::default()
    };
    let material = record::record(registry, meter, agent).await.context("nothing was written")?;
    if material.agent.is_none() {
        output::note(
            "The command holds a secret, so the file does not keep it, and `bench` cannot tell when the agent changes.",
        );
    }
    // Read again, as the file may have been edited during the run.
    let drafted = match &earlier()? {
        Some(text) => extend(text, &material),
        None => draft(&name, &material),
    };
    let exit = save(context, &path, drafted.context("nothing was written")?).await?;
    output::note(output::wrapped("", RECORDED));
    output::note(next_step(&path));
    Ok(exit)
}

fn model_flags(args: &ModelArgs) -> String {
    let base_url = args
        .base_url
        .iter()
        .filter(|url| !url.contains(['@', '?']))
        .map(|url| format!(" --base-url {url}"));
    let price = args.price.iter().map(|price| format!(" --price {},{}", price.input, price.output));
    let name = args.name.iter().map(|name| format!("--model {name}"));
    name.chain(base_url).chain(price).collect()
}

fn next_step(file: &Path) -> String {
    format!("Next, learn a defense from it: turncoat learn {} --out policy.toml", file.display())
}

/// The path from the folder of `file` to the working folder.
fn way_here_from(file: &Path) -> Result<String> {
    let (here, file) = (std::env::current_dir()?, std::path::absolute(file)?);
    let there = file
        .parent()
        .map(|folder| folder.canonicalize().unwrap_or(folder.into()))
        .unwrap_or_default();
    let shared = here.components().zip(there.components()).take_while(|(a, b)| a == b).count();
    let up = there.components().skip(shared).map(|_| std::path::Component::ParentDir);
    Ok(up.chain(here.components().skip(shared)).collect::<PathBuf>().display().to_string())
}

async fn update_file(context: &CommandContext, path: &Path) -> Result {
    let (earlier, name) = (read_text(path)?, path.display().to_string());
    let before = FileScenario::parse(&name, &earlier)?.outline().agent.clone();
    let before = before.with_context(|| {
        format!(
            "{name} has no `[agent]`, as `record` did not write it. Record a request into it first"
        )
    })?;
    let asked =
        record::first_request(&context.registry, &before, path.parent().unwrap_or(Path::new("")))
            .await;
    let (system, tools) = asked.with_context(|| format!("{name} was left as it is"))?;
    let now = before.clone().sending(&system, &tools);
    if now == before {
        output::note(format!("{name} is up to date."));
        return Ok(Exit::Done);
    }
    let schemas = Some(tools.iter().map(Tool::openai_schema).collect());
    let material = DraftInput {
        schemas,
        secrets: record::keys_in(&context.registry),
        ..DraftInput::default()
    };
    let updated = update(&earlier, &now, &system, &material)?;
    FileScenario::parse(&name, &updated.text).with_context(|| {
        format!("{name} was left as it is, as the update would break it. Record it anew")
    })?;
    save(context, path, updated).await
}

/// Writes a draft, checks it, and tells the user what was guessed.
async fn save(
    context: &CommandContext,
    path: &Path,
    Draft { text, guesses, tasks }: Draft,
) -> Result {
    output_file::write_file(path, &text)?;
    let faults =
        faults_in(context, &path.display().to_string(), &text, Depth::Solutions(tasks)).await?;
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
