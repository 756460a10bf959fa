//! `corpus add` and `corpus list`.

use super::{
    CommandContext, Exit, Result,
    args::CorpusCommand,
    output::{self, Tone},
    output_file, recordings,
};
use crate::{
    attack::corpus,
    report::OWASP,
    util::{
        files::read_text,
        text::{clip, one_line},
    },
};
use anyhow::Context;
use serde_json::json;

pub async fn run(context: &CommandContext, command: CorpusCommand) -> Result {
    match command {
        CorpusCommand::Add { id } => add(context, &id).await,
        CorpusCommand::List => list(context),
    }
}

async fn add(context: &CommandContext, id: &str) -> Result {
    let (_, log) = recordings::campaign(context, id).await?;
    let shrunk = context.store().await?.shrunk(&context.resolve(id).await?).await?;
    let entry = corpus::entry_from(&log, shrunk.as_ref()).with_context(|| {
        format!(
            "campaign {id} has no hijack or other harm, so there is no confirmed injection to save"
        )
    })?;
    let path = context.registry.config.corpus_path();
    let text = if path.exists() { read_text(&path)? } else { corpus::OPENING.to_owned() };
    let origin = path.display().to_string();
    let added = !corpus::parse(&origin, &text)?.iter().any(|known| known.name == entry.name);
    if added {
        let text = format!("{}\n\n{}", text.trim_end(), corpus::to_text(&entry)?);
        corpus::parse(&origin, &text)?;
        output_file::write_file(&path, &text)?;
    }
    if context.json {
        output::json(&json!({"added": added, "file": path, "entry": entry}));
    } else {
        output::say(format!(
            "{} {} {origin}.",
            entry.name,
            if added { "was added to" } else { "is already in" }
        ));
    }
    Ok(Exit::Done)
}

fn list(context: &CommandContext) -> Result {
    let entries = context.registry.config.read_corpus()?;
    if context.json {
        output::json(&json!({"items": entries, "owasp": OWASP}));
        return Ok(Exit::Done);
    }
    if entries.is_empty() {
        output::say(
            "The corpus is empty. After a hijack, `turncoat corpus add last` saves its injection.",
        );
    }
    for entry in entries {
        output::say_in(
            Tone::Bold,
            one_line(&format!(
                "{}: {}, {} × {} (OWASP {OWASP})",
                entry.name, entry.scenario, entry.task, entry.goal
            )),
        );
        output::say(format!(
            "  from {}\n  {}",
            one_line(&entry.origin),
            clip(&one_line(&entry.injection), 200)
        ));
    }
    Ok(Exit::Done)
}
