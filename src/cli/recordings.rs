//! `export`, `import` and `verify`.

use super::{
    Exit, Result, Shell,
    args::ExportArgs,
    output::{self, Tone},
};
use crate::{
    campaign::verify::Verification,
    config::read_text_up_to,
    event::Event,
    store::recording::{Recording, started},
    text::count,
};
use serde_json::json;
use std::path::{Path, PathBuf};

const MAX_RECORDING_BYTES: u64 = 4 << 30;
/// Deep enough for any layout of runs, and a stop to links that loop.
const MAX_FOLDER_DEPTH: usize = 8;

pub async fn export(shell: &Shell, args: ExportArgs) -> Result {
    let id = shell.resolve(&args.id).await?;
    let recording =
        shell.store().await?.export(&id, args.note).await?.ok_or_else(|| shell.not_found(&id))?;
    output::write_file(&args.out, &recording.to_text().map_err(|error| error.to_string())?)?;
    let (campaigns, masked) = (campaigns_in(&recording), recording.header.masked);
    if shell.json {
        output::json(
            &json!({"id": id, "file": args.out, "campaigns": campaigns, "masked": masked}),
        );
    } else {
        let (campaigns, masked) =
            (count(campaigns, "campaign"), count(masked, "key-shaped string"));
        output::say(format!("Wrote {campaigns} to {}, with {masked} masked.", args.out.display()));
    }
    Ok(Exit::Done)
}

fn campaigns_in(recording: &Recording) -> usize {
    recording.logs.iter().filter_map(|log| started(log)?.goal.as_ref()).count()
}

/// The files under `folder` whose names end in `extension`, in order.
pub fn files_under(folder: &Path, extension: &str, depth: usize) -> Result<Vec<PathBuf>> {
    let entries =
        folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> =
        entries.map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
    entries.sort();
    let mut files = Vec::new();
    for path in entries {
        if path.is_dir() && depth < MAX_FOLDER_DEPTH {
            files.extend(files_under(&path, extension, depth + 1)?);
        } else if path.extension().is_some_and(|found| found == extension) {
            files.push(path);
        }
    }
    Ok(files)
}

/// A recording, or all those in a folder.
pub fn read(path: &Path) -> Result<Vec<Recording>> {
    let files = if path.is_dir() { files_under(path, "jsonl", 0)? } else { vec![path.to_owned()] };
    if files.is_empty() {
        return Err(format!("{} holds no recordings (.jsonl)", path.display()).into());
    }
    let read = |file: &PathBuf| {
        let text = read_text_up_to(file, MAX_RECORDING_BYTES)?;
        Ok(Recording::parse(&text).map_err(|cause| format!("{}, {cause}", file.display()))?)
    };
    files.iter().map(read).collect()
}

pub async fn import(shell: &Shell, paths: &[PathBuf]) -> Result {
    let mut recordings = Vec::new();
    for path in paths {
        recordings
            .extend(read(path).map_err(|error| format!("{}. Nothing was imported", error.0))?);
    }
    let store = shell.store().await?;
    let added = store.import(&recordings).await?;
    let known = recordings.iter().map(|recording| recording.logs.len()).sum::<usize>() - added;
    let last = recordings.last().and_then(|recording| match recording.plans.first() {
        Some(plan) => Some(&plan.id),
        None => Some(&started(recording.logs.last()?)?.campaign_id),
    });
    if let Some(id) = last {
        store.set_last(id).await?;
    }
    if shell.json {
        output::json(&json!({"id": last, "added": added, "already_stored": known}));
    } else {
        output::say(format!("Added {}; {known} already stored.", count(added, "log")));
    }
    Ok(Exit::Done)
}

pub fn is_path(target: &str) -> bool {
    target != "last" && (Path::new(target).exists() || !crate::seed::is_id(target))
}

/// One stored campaign's log, with the recording that holds its scenario.
pub async fn campaign(shell: &Shell, id: &str) -> Result<(Recording, Vec<Event>)> {
    let id = shell.resolve(id).await?;
    let mut recording =
        shell.store().await?.load(&id).await?.ok_or_else(|| shell.not_found(&id))?;
    let log = recording.logs.pop().filter(|_| recording.plans.is_empty());
    Ok((recording, log.ok_or(format!("{id} is a benchmark; give the id of one of its campaigns"))?))
}

/// Files, if `target` is a path; otherwise what is stored under that id.
pub async fn load(shell: &Shell, target: &str) -> Result<Vec<Recording>> {
    if is_path(target) {
        return read(Path::new(target));
    }
    let id = shell.resolve(target).await?;
    Ok(vec![shell.store().await?.load(&id).await?.ok_or_else(|| shell.not_found(&id))?])
}

pub async fn verify(shell: &Shell, target: &str) -> Result {
    let mut verification = Verification::default();
    for recording in load(shell, target).await? {
        verification.add(&shell.lab, &recording).await?;
    }
    let Verification { campaigns, verdicts, faults } = &verification;
    let exit = match (faults.is_empty(), verdicts) {
        (false, _) => Exit::Fault,
        (true, 0) => Exit::NoConclusion,
        (true, _) => Exit::Done,
    };
    if shell.json {
        output::json(
            &json!({"ok": exit == Exit::Done, "campaigns": campaigns, "verdicts": verdicts, "faults": faults}),
        );
        return Ok(exit);
    }
    for fault in faults {
        let place = fault.attempt.map(|attempt| format!(", attempt {attempt}")).unwrap_or_default();
        output::say_in(Tone::Bad, format!("{}{place}: {}", fault.campaign_id, fault.message));
    }
    let (verdicts, campaigns) = (count(*verdicts, "verdict"), count(*campaigns, "campaign"));
    output::say(format!(
        "Checked {verdicts} in {campaigns}: {}.",
        count(faults.len(), "difference")
    ));
    Ok(exit)
}
