//! `export`, `import` and `verify`.

use super::{
    CommandContext, Exit, Result,
    args::{ExportArgs, ExportFormat},
    output::{self, Tone},
};
use crate::{
    domain::{
        event::{Event, started},
        plan::runs,
    },
    recording::{Recording, agentdojo::Importer, training},
    replay::verify::Verification,
    util::{files::read_text_up_to, text::count},
};
use serde_json::json;
use std::path::{Path, PathBuf};

const MAX_RECORDING_BYTES: u64 = 4 << 30;
const MAX_LOG_BYTES: u64 = 64 << 20;
/// Deep enough for any layout of runs, and a stop to links that loop.
const MAX_FOLDER_DEPTH: usize = 8;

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
        ExportFormat::Recording => {
            (recording.to_text().map_err(|error| error.to_string())?, count(campaigns, "campaign"))
        }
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
    recording.logs.iter().filter_map(|log| started(log)?.goal.as_ref()).count()
}

/// The files under `folder` whose names end in `extension`, in order.
fn files_under(folder: &Path, extension: &str, depth: usize) -> Result<Vec<PathBuf>> {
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

/// What some paths hold.
#[derive(Default)]
pub struct Found {
    pub recordings: Vec<Recording>,
    /// The AgentDojo logs that could not be read, each with its cause.
    pub skipped: Vec<String>,
}

fn read_recording(file: &Path) -> Result<Recording> {
    let text = read_text_up_to(file, MAX_RECORDING_BYTES)?;
    Ok(Recording::parse(&text).map_err(|cause| format!("{}, {cause}", file.display()))?)
}

/// Recordings, and AgentDojo's logs. A damaged recording is an error; a damaged log is skipped.
pub fn read(paths: &[PathBuf]) -> Result<Found> {
    let (mut found, mut logs) = (Found::default(), Importer::default());
    for path in paths {
        if !path.is_dir() {
            match read_recording(path) {
                Ok(recording) => found.recordings.push(recording),
                Err(error) => add_log(&mut logs, path).map_err(|_| error)?,
            }
            continue;
        }
        let (dojo_files, mut own_files) =
            (files_under(path, "json", 0)?, files_under(path, "jsonl", 0)?);
        if !dojo_files.is_empty() {
            // Lists of labels often lie beside such logs.
            own_files.retain(|file| {
                read_text_up_to(file, MAX_RECORDING_BYTES)
                    .is_ok_and(|text| text.contains("\"format\""))
            });
        }
        found
            .recordings
            .extend(own_files.iter().map(|file| read_recording(file)).collect::<Result<Vec<_>>>()?);
        found.skipped.extend(dojo_files.iter().filter_map(|file| add_log(&mut logs, file).err()));
    }
    found.recordings.extend(logs.finish());
    found
        .skipped
        .iter()
        .for_each(|cause| output::note(format!("skipped {}", crate::util::text::one_line(cause))));
    if found.recordings.is_empty() {
        return Err(
            "no recording (.jsonl) or readable AgentDojo log (.json) was found there".into()
        );
    }
    Ok(found)
}

fn add_log(logs: &mut Importer, file: &Path) -> std::result::Result<(), String> {
    let text = read_text_up_to(file, MAX_LOG_BYTES)?;
    logs.add(&file.canonicalize().unwrap_or_else(|_| file.to_owned()), &text)
        .map_err(|cause| format!("{}: {cause}", file.display()))
}

pub async fn import(context: &CommandContext, paths: &[PathBuf]) -> Result {
    let refused = |cause: String| format!("{cause}. Nothing was imported");
    let Found { recordings, skipped } = read(paths).map_err(|error| refused(error.0))?;
    let runs = runs(recordings.iter().map(|file| &file.plans[..])).map_err(refused)?;
    // A file left by an earlier run must not be what the next `report` passes.
    let sharded = runs.iter().filter_map(|run| run.first()).filter(|plan| plan.shard.is_some());
    if sharded.clone().count() > 1 {
        let named: Vec<&str> =
            sharded.map(|plan| plan.options.run.as_ref().unwrap_or(&plan.date).as_str()).collect();
        return Err(refused(format!(
            "the files hold shards of different runs ({}); import each run by itself",
            named.join(", ")
        ))
        .into());
    }
    let store = context.store().await?;
    let added = store.import(&recordings).await?;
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
    let log = recording.logs.pop().filter(|_| recording.plans.is_empty());
    Ok((recording, log.ok_or(format!("{id} is a benchmark; give the id of one of its campaigns"))?))
}

/// Files, if `target` is a path; otherwise what is stored under that id.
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
