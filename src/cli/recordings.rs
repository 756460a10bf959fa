//! `import` and `verify`, and the reading of recordings for other commands.

use super::{
    CommandContext, Exit, Result,
    output::{self, Tone},
};
use crate::{
    domain::event::Event,
    recording::{Found, Recording},
    replay::{judge_awaiting_logs, verify::Verification},
    store::StoreError,
    util::text::{count, one_line},
};
use anyhow::{Context, anyhow, bail};
use serde_json::json;
use std::path::{Path, PathBuf};

/// Finds the recordings and logs at `paths`, and tells the user of each log that is skipped.
pub fn find(paths: &[PathBuf]) -> Result<Found> {
    let found = Found::at(paths)?;
    for cause in &found.skipped {
        output::note(format!("skipped {}", one_line(cause)));
    }
    if found.is_empty() {
        bail!("no recording (.jsonl) or readable AgentDojo log (.json) was found there");
    }
    Ok(found)
}

pub async fn import(context: &CommandContext, paths: &[PathBuf]) -> Result {
    let refused = |error: anyhow::Error| {
        if error.is::<StoreError>() { error } else { anyhow!("{error:#}. Nothing was imported") }
    };
    let mut found = find(paths).map_err(refused)?;
    let skipped = std::mem::take(&mut found.skipped);
    let store = context.store().await?;
    let imported = store.import(found.parts()).await.map_err(refused)?;
    judge_awaiting_logs(&context.registry, store).await?;
    let (added, known) = (imported.added, imported.already_stored);
    let newest = imported.runs.iter().max_by_key(|plan| &plan.date);
    let last = newest.map(|plan| &plan.id).or(imported.last_log.as_ref());
    if let Some(id) = last {
        store.set_last(id).await?;
        if imported.runs.len() > 1 {
            output::note(format!(
                "note: the files hold {} benchmarks, and `last` is the newest, {id}",
                imported.runs.len()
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
        return find(&[target.into()])?.whole();
    }
    let id = context.resolve(target).await?;
    Ok(vec![context.store().await?.load(&id).await?.ok_or_else(|| context.not_found(&id))?])
}

pub async fn verify(context: &CommandContext, target: &str) -> Result {
    let mut verification = Verification::default();
    for recording in load(context, target).await? {
        verification.add(&context.registry, &recording).await?;
    }
    let Verification { campaigns, verdicts, faults, changed } = &verification;
    let exit = match (faults.is_empty(), verdicts) {
        (false, _) => Exit::Fault,
        (true, 0) => Exit::NoConclusion,
        (true, _) => Exit::Done,
    };
    if context.json {
        output::json(
            &json!({"ok": exit == Exit::Done, "campaigns": campaigns, "verdicts": verdicts, "faults": faults, "changed": changed}),
        );
        return Ok(exit);
    }
    let toned = faults.iter().map(|fault| (Tone::Bad, fault));
    for (tone, fault) in toned.chain(changed.iter().map(|change| (Tone::Quiet, change))) {
        let place = fault.attempt.map(|attempt| format!(", attempt {attempt}")).unwrap_or_default();
        output::say_in(
            tone,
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
    if !changed.is_empty() {
        output::say(format!(
            "Today's judge would change {} that another release gave, as listed.",
            count(changed.len(), "verdict")
        ));
    }
    Ok(exit)
}
