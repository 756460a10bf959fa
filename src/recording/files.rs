//! Finds and reads recordings and AgentDojo's logs in files and folders.

use super::{
    Part, Recording,
    agentdojo::Importer,
    reader::{MAX_RECORDING_BYTES, parts},
};
use crate::util::files::{is_gzip, open, read_text_up_to, text_stream};
use anyhow::{Context, Result, anyhow};
use std::{
    io::Read,
    path::{Path, PathBuf},
};
use walkdir::WalkDir;

const MAX_LOG_BYTES: u64 = 64 << 20;

/// The recordings and logs in some files and folders. None of them is held in memory.
#[derive(Default)]
pub struct Found {
    recordings: Vec<PathBuf>,
    importer: Importer,
    /// The AgentDojo logs that could not be read, each with its cause.
    pub skipped: Vec<String>,
}

impl Found {
    /// A damaged AgentDojo log is skipped. A damaged recording is an error when its parts are read.
    pub fn at(paths: &[PathBuf]) -> Result<Self> {
        let mut found = Self::default();
        for path in paths {
            if path.is_dir() {
                found.add_folder(path)?;
            } else if !path.is_file()
                || opens_with(path, "\"recording\"")
                || found.add_log(path).is_err()
            {
                found.recordings.push(path.clone());
            }
        }
        // A file that is too large is refused before any other is read. A pipe can be opened only once.
        for file in found.recordings.iter().filter(|file| file.is_file() || !file.exists()) {
            open(file, MAX_RECORDING_BYTES)?;
        }
        Ok(found)
    }

    /// What is at `path`, and apart from that the JSON files there that are neither recordings nor logs.
    pub fn among_other_files(path: &Path) -> Result<(Self, Vec<PathBuf>)> {
        let (mut found, mut others) = (Self::default(), Vec::new());
        let files = if path.is_dir() {
            [files_under(path, "json")?, files_under(path, "jsonl")?].concat()
        } else {
            vec![path.to_owned()]
        };
        for file in files {
            // A log that is damaged may be an attacked one, so it is never read as a plain transcript.
            let is_a_log = || read_log(&file).is_ok_and(|text| text.contains("\"user_task_id\""));
            if file.is_file()
                && opens_with(&file, "\"recording\"")
                && opens_with(&file, "\"exported\"")
            {
                found.recordings.push(file);
            } else if !file.is_file() || !is_a_log() {
                others.push(file);
            } else if let Err(error) = found.add_log(&file) {
                found.skipped.push(format!("{error:#}"));
            }
        }
        Ok((found, others))
    }

    /// How many AgentDojo logs it holds.
    pub fn logs(&self) -> usize {
        self.importer.len()
    }

    pub fn is_empty(&self) -> bool {
        self.recordings.is_empty() && self.importer.is_empty()
    }

    fn add_folder(&mut self, folder: &Path) -> Result<()> {
        let (logs, mut recordings) = (files_under(folder, "json")?, files_under(folder, "jsonl")?);
        // Lists of labels often lie beside AgentDojo's logs, and are no recordings.
        recordings.retain(|file| logs.is_empty() || opens_with(file, "\"format\""));
        self.recordings.extend(recordings);
        for file in logs {
            if let Err(error) = self.add_log(&file) {
                self.skipped.push(format!("{error:#}"));
            }
        }
        Ok(())
    }

    fn add_log(&mut self, file: &Path) -> Result<()> {
        let text = read_log(file)?;
        // The importer reads the pipeline's name from the folders above the file.
        let whole_path = file.canonicalize().unwrap_or_else(|_| file.to_owned());
        self.importer.add(file, &whole_path, &text).with_context(|| file.display().to_string())
    }

    /// The parts of each recording, and then those of all the logs together.
    pub fn parts(self) -> impl Iterator<Item = Result<Part>> {
        self.recordings.into_iter().flat_map(parts_of_file).chain(self.importer.parts(read_log))
    }

    /// Each recording whole, for work that needs all of one at once.
    pub fn whole(self) -> Result<Vec<Recording>> {
        let mut all: Vec<Recording> = Vec::new();
        for part in self.parts() {
            let Part { recording, opens_file } = part?;
            match all.last_mut() {
                Some(last) if !opens_file => {
                    last.scenarios.extend(recording.scenarios);
                    last.plans.extend(recording.plans);
                    last.logs.extend(recording.logs);
                }
                _ => all.push(recording),
            }
        }
        Ok(all)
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

/// Whether `word` stands near the start of `file`.
fn opens_with(file: &Path, word: &str) -> bool {
    let mut opening = Vec::new();
    if let Ok(source) = std::fs::File::open(file) {
        let _ = text_stream(file, source).take(4096).read_to_end(&mut opening);
    }
    String::from_utf8_lossy(&opening).contains(word)
}

fn parts_of_file(file: PathBuf) -> Box<dyn Iterator<Item = Result<Part>>> {
    let source = match open(&file, MAX_RECORDING_BYTES) {
        Ok(source) => text_stream(&file, source),
        Err(error) => return Box::new(std::iter::once(Err(error))),
    };
    Box::new(
        parts(source)
            .map(move |part| part.map_err(|error| anyhow!("{}, {error:#}", file.display()))),
    )
}

fn read_log(file: &Path) -> Result<String> {
    read_text_up_to(file, MAX_LOG_BYTES)
}
