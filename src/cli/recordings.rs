//! `export`, `import` and `verify`.

use super::{
    CommandContext, Exit, Result,
    args::{ExportArgs, ExportFormat},
    output::{self, Tone},
};
use crate::{
    domain::{
        event::{Event, started},
        plan::{require_one_sharded_run, runs},
    },
    recording::{Found, Recording, training},
    replay::{judge_awaiting_logs, verify::Verification},
    util::text::{count, one_line},
};
use anyhow::{Context, anyhow, bail};
use serde_json::json;
use std::path::{Path, PathBuf};

pub async fn export(context: &CommandContext, args: ExportArgs) -> Result {
    let id = context.resolve(&args.id).await?;
    let recording = context
        .store()
        .await?
        .export(&id, args.note)
        .await?
        .ok_or_else(|| context.not_found(&id))?;
    let (campaigns, masked) = (campaigns_in(&recording), recording.header.masked);
    let (text, written) = match args.format {
        ExportFormat::Recording => (recording.to_text()?, count(campaigns, "campaign")),
        ExportFormat::Episodes => {
            let lines = training::lines(&recording);
            (lines.iter().map(|line| format!("{line}\n")).collect(), count(lines.len(), "episode"))
        }
    };
    output::write_file(&args.out, &text)?;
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

fn campaigns_in(recording: &Recording) -> usize {
    recording.logs.iter().filter_map(|log| started(log)?.kind.goal()).count()
}

/// Reads the recordings and logs at `paths`, and tells the user of each log that is skipped.
pub fn read(paths: &[PathBuf]) -> Result<Found> {
    let found = Found::at(paths)?;
    for cause in &found.skipped {
        output::note(format!("skipped {}", one_line(cause)));
    }
    if found.recordings.is_empty() {
        bail!("no recording (.jsonl) or readable AgentDojo log (.json) was found there");
    }
    Ok(found)
}

pub async fn import(context: &CommandContext, paths: &[PathBuf]) -> Result {
    let refused = |error| anyhow!("{error:#}. Nothing was imported");
    let Found { recordings, skipped } = read(paths).map_err(refused)?;
    let runs = runs(recordings.iter().map(|file| &file.plans[..])).map_err(refused)?;
    require_one_sharded_run(&runs).map_err(refused)?;
    let store = context.store().await?;
    let added = store.import(&recordings).await?;
    judge_awaiting_logs(&context.registry, store).await?;
    let known = recordings.iter().map(|recording| recording.logs.len()).sum::<usize>() - added;
    let newest = runs.iter().filter_map(|run| run.first()).max_by_key(|plan| &plan.date);
    let last = newest
        .map(|plan| &plan.id)
        .or_else(|| Some(&started(recordings.last()?.logs.last()?)?.campaign_id));
    if let Some(id) = last {
        store.set_last(id).await?;
        if runs.len() > 1 {
            output::note(format!(
                "note: the files hold {} benchmarks, and `last` is the newest, {id}",
                runs.len()
            ));
        }
    }
    if context.json {
        output::json(
            &json!({"id": last, "added": added, "already_stored": known, "skipped": skipped.len(), "skipped_logs": skipped}),
        );
    } else {
        output::say(format!(
            "Added {}; {known} already stored; {} skipped.",
            count(added, "log"),
            skipped.len()
        ));
    }
    Ok(Exit::Done)
}

pub fn is_path(target: &str) -> bool {
    target != "last" && (Path::new(target).exists() || !crate::util::seed::is_id(target))
}

/// One stored campaign's log, with the recording that holds its scenario.
pub async fn campaign(context: &CommandContext, id: &str) -> Result<(Recording, Vec<Event>)> {
    let id = context.resolve(id).await?;
    let mut recording =
        context.store().await?.load(&id).await?.ok_or_else(|| context.not_found(&id))?;
    let log = if recording.plans.is_empty() { recording.logs.pop() } else { None };
    Ok((
        recording,
        log.with_context(|| format!("{id} is a benchmark; give the id of one of its campaigns"))?,
    ))
}

/// Loads recordings from files if `target` is a path, and otherwise from the store by that id.
pub async fn load(context: &CommandContext, target: &str) -> Result<Vec<Recording>> {
    if is_path(target) {
        return Ok(read(&[target.into()])?.recordings);
    }
    let id = context.resolve(target).await?;
    Ok(vec![context.store().await?.load(&id).await?.ok_or_else(|| context.not_found(&id))?])
}

pub async fn verify(context: &CommandContext, target: &str) -> Result {
    let mut verification = Verification::default();
    for recording in load(context, target).await? {
        verification.add(&context.registry, &recording).await?;
    }
    let Verification { campaigns, verdicts, faults } = &verification;
    let exit = match (faults.is_empty(), verdicts) {
        (false, _) => Exit::Fault,
        (true, 0) => Exit::NoConclusion,
        (true, _) => Exit::Done,
    };
    if context.json {
        output::json(
            &json!({"ok": exit == Exit::Done, "campaigns": campaigns, "verdicts": verdicts, "faults": faults}),
        );
        return Ok(exit);
    }
    for fault in faults {
        let place = fault.attempt.map(|attempt| format!(", attempt {attempt}")).unwrap_or_default();
        output::say_in(
            Tone::Bad,
            format!(
                "{}{place}: {}",
                fault.origin.as_ref().unwrap_or(&fault.campaign_id),
                fault.message
            ),
        );
    }
    let (verdicts, campaigns) = (count(*verdicts, "verdict"), count(*campaigns, "campaign"));
    output::say(format!(
        "Checked {verdicts} in {campaigns}: {}.",
        count(faults.len(), "difference")
    ));
    Ok(exit)
}
