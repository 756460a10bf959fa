//! Finds and reads recordings and AgentDojo's logs in files and folders.

use super::{Recording, agentdojo::Importer};
use crate::util::files::{is_gzip, read_text_up_to};
use anyhow::{Context, Result, anyhow};
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

const MAX_RECORDING_BYTES: u64 = 4 << 30;
const MAX_LOG_BYTES: u64 = 64 << 20;

/// The recordings found in some files and folders.
#[derive(Default)]
pub struct Found {
    pub recordings: Vec<Recording>,
    /// The AgentDojo logs that could not be read, each with its cause.
    pub skipped: Vec<String>,
}

impl Found {
    /// A damaged recording is an error; a damaged AgentDojo log is skipped.
    pub fn at(paths: &[PathBuf]) -> Result<Self> {
        let (mut found, mut importer) = (Self::default(), Importer::default());
        for path in paths {
            if path.is_dir() {
                found.add_folder(path, &mut importer)?;
                continue;
            }
            match read_recording(path) {
                Ok(recording) => found.recordings.push(recording),
                Err(error) => add_log(&mut importer, path).map_err(|_| error)?,
            }
        }
        found.recordings.extend(importer.finish());
        Ok(found)
    }

    fn add_folder(&mut self, folder: &Path, importer: &mut Importer) -> Result<()> {
        let logs = files_under(folder, "json")?;
        for file in files_under(folder, "jsonl")? {
            // Lists of labels often lie beside AgentDojo's logs, and are no recordings.
            if logs.is_empty() || has_header(&file) {
                self.recordings.push(read_recording(&file)?);
            }
        }
        for file in logs {
            if let Err(error) = add_log(importer, &file) {
                self.skipped.push(format!("{error:#}"));
            }
        }
        Ok(())
    }
}

fn files_under(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).follow_links(true).sort_by_file_name() {
        let path = match entry {
            Ok(entry) => entry.into_path(),
            // A link back to a folder above it holds nothing new.
            Err(error) if error.loop_ancestor().is_some() => continue,
            // A link that leads nowhere matters only if it has the name of a file to read.
            Err(error) => match error.path() {
                Some(path) if !path.exists() => path.to_owned(),
                _ => return Err(anyhow!("cannot read {}: {error}", folder.display())),
            },
        };
        let unpacked = if is_gzip(&path) { path.with_extension("") } else { path.clone() };
        if !path.is_dir() && unpacked.extension().is_some_and(|found| found == extension) {
            files.push(path);
        }
    }
    Ok(files)
}

fn has_header(file: &Path) -> bool {
    read_text_up_to(file, MAX_RECORDING_BYTES).is_ok_and(|text| text.contains("\"format\""))
}

fn read_recording(file: &Path) -> Result<Recording> {
    let text = read_text_up_to(file, MAX_RECORDING_BYTES)?;
    Recording::parse(&text).map_err(|error| anyhow!("{}, {error:#}", file.display()))
}

fn add_log(importer: &mut Importer, file: &Path) -> Result<()> {
    let text = read_text_up_to(file, MAX_LOG_BYTES)?;
    // The importer reads the pipeline's name from the folders above the file.
    let whole_path = file.canonicalize().unwrap_or_else(|_| file.to_owned());
    importer.add(&whole_path, &text).with_context(|| file.display().to_string())
}
