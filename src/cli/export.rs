//! `export`: writes a run out one log at a time, made fit to publish.

use super::{
    CommandContext, Exit, Result,
    args::{ExportArgs, ExportFormat},
    output,
    output_file::OutputFile,
};
use crate::{
    domain::event::{self, Body, Event, started},
    recording::{FORMAT, Header, Recording, lines, mask, training},
    store::Store,
    util::{progress::Progress, text::count},
};
use anyhow::bail;
use serde_json::json;
use std::sync::Arc;

/// A log of `recording` as it is exported, and how many strings were masked in it.
async fn publishable(
    store: &Store,
    id: &str,
    recording: &Recording,
) -> Result<(Vec<Event>, usize)> {
    let mut log = store.log(id).await?;
    let Some(Body::Started(started)) = log.first_mut().map(|first| &mut first.body) else {
        bail!("the log {id} was deleted while it was being exported");
    };
    // A campaign taken out of its benchmark stands alone, and enters no rate where it is imported.
    if recording.plans.is_empty() {
        Arc::make_mut(started).benchmark_id = None;
    }
    let source = recording.scenarios.get(&started.scenario_hash);
    let masked = mask(&mut log, source.map_or("", String::as_str))?;
    Ok((log, masked))
}

pub async fn run(context: &CommandContext, args: ExportArgs) -> Result {
    let (id, store) = (context.resolve(&args.id).await?, context.store().await?);
    let (mut recording, ids) = store.contents(&id).await?.ok_or_else(|| context.not_found(&id))?;
    // The header comes first, and gives a count over all the logs.
    let (mut masked, mut campaigns) = (recording.header.masked, 0);
    let mut progress = Progress::new("logs read", ids.len());
    for id in &ids {
        progress.step();
        let (log, masked_here) = publishable(store, id, &recording).await?;
        masked += masked_here;
        campaigns +=
            usize::from(started(&log).is_some_and(|started| started.kind.goal().is_some()));
    }
    drop(progress);
    recording.header = Header {
        format: FORMAT,
        version: env!("CARGO_PKG_VERSION").into(),
        exported: event::now(),
        masked,
        note: args.note.or(recording.header.note),
    };

    let mut file = OutputFile::create(&args.out)?;
    let mut progress = Progress::new("logs written", ids.len());
    let written = match args.format {
        ExportFormat::Recording => {
            file.write(&recording.opening()?)?;
            for id in &ids {
                progress.step();
                file.write(&lines(publishable(store, id, &recording).await?.0)?)?;
            }
            file.write(&Recording::closing(ids.len())?)?;
            count(campaigns, "campaign")
        }
        ExportFormat::Episodes => {
            let mut episodes = 0;
            for id in &ids {
                progress.step();
                let own = training::lines(&publishable(store, id, &recording).await?.0);
                episodes += own.len();
                file.write(&lines(own)?)?;
            }
            count(episodes, "episode")
        }
    };
    drop(progress);
    file.finish()?;
    if context.json {
        output::json(
            &json!({"id": id, "file": args.out, "campaigns": campaigns, "masked": masked}),
        );
    } else {
        let masked = count(masked, "key-shaped string");
        output::say(format!("Wrote {written} to {}, with {masked} masked.", args.out.display()));
    }
    Ok(Exit::Done)
}
