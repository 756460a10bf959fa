//! The terminal and the files that commands write. All text is made printable on its way out.

use super::Result;
use crate::util::{
    files::is_gzip,
    text::{one_line, printable},
};
use flate2::{Compression, read::GzEncoder};
use std::{
    io::{IsTerminal, Read, Write},
    path::Path,
    sync::{LazyLock, OnceLock},
};

/// The columns that reports and lists fit in.
const WIDTH: u16 = 100;

#[derive(Clone, Copy)]
pub enum Tone {
    Bold = 1,
    Quiet = 2,
    Bad = 31,
    Good = 32,
    Planted = 33,
}

static COLOUR: LazyLock<bool> = LazyLock::new(|| {
    std::io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
});

/// A result could not be written.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {0}: {1}")]
pub struct WriteError(String, std::io::Error);

/// The first error in writing to standard output.
static STDOUT_ERROR: OnceLock<std::io::Error> = OnceLock::new();

/// Prints a line. A failure is kept for later, so that the run goes on and is stored. A closed pipe
/// does not count as a failure.
fn write_line(line: &str) {
    if let Err(error) = writeln!(std::io::stdout().lock(), "{line}")
        && error.kind() != std::io::ErrorKind::BrokenPipe
    {
        STDOUT_ERROR.get_or_init(|| error);
    }
}

/// An error if any result could not be printed.
pub fn require_whole() -> Result<()> {
    match STDOUT_ERROR.get() {
        Some(error) => Err(WriteError("to standard output".into(), error.kind().into()).into()),
        None => Ok(()),
    }
}

pub fn say(text: impl AsRef<str>) {
    write_line(&printable(text.as_ref()));
}

pub fn say_in(tone: Tone, text: impl AsRef<str>) {
    if *COLOUR {
        write_line(&format!("\x1b[{}m{}\x1b[0m", tone as u8, printable(text.as_ref())))
    } else {
        say(text)
    }
}

/// `text` as one paragraph that fits the width, with `indent` before each of its lines.
pub fn wrapped(indent: &str, text: &str) -> String {
    let options = textwrap::Options::new(WIDTH.into())
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .initial_indent(indent)
        .subsequent_indent(indent);
    textwrap::fill(&one_line(text), options)
}

/// Prints a table that fits the width.
pub fn table(columns: &[impl AsRef<str>], lines: impl Iterator<Item = Vec<String>>) {
    let mut table = comfy_table::Table::new();
    table
        .load_preset(comfy_table::presets::NOTHING)
        .set_content_arrangement(comfy_table::ContentArrangement::Dynamic)
        .set_width(WIDTH)
        .set_header(columns.iter().map(|name| one_line(name.as_ref())))
        .add_rows(lines.map(|line| line.iter().map(|text| one_line(text)).collect::<Vec<_>>()));
    say(table.trim_fmt());
}

/// Prints `value` as one line of JSON, also escaping the terminal controls that JSON allows.
pub fn json(value: &impl serde::Serialize) {
    let text = serde_json::to_string(value).unwrap_or_default();
    let escape =
        |c: char| if c.is_control() { format!("\\u{:04x}", c as u32) } else { c.to_string() };
    write_line(&if text.contains(char::is_control) {
        text.chars().map(escape).collect()
    } else {
        text
    });
}

/// Prints a line to standard error.
pub fn note(text: impl AsRef<str>) {
    let _ = writeln!(std::io::stderr().lock(), "{}", printable(text.as_ref()));
}

/// Writes beside the file and then renames, so that a failure leaves the old one whole. A name
/// that ends in `.gz` gets the text packed.
pub fn write_file(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let mut packed = Vec::new();
        let text = if is_gzip(path) {
            GzEncoder::new(text.as_bytes(), Compression::best()).read_to_end(&mut packed)?;
            &packed
        } else {
            text.as_bytes()
        };
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return std::fs::write(path, text);
        }
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder)?;
        }
        let draft = path.with_extension(format!("{}.part", std::process::id()));
        let written = std::fs::write(&draft, text).and_then(|()| std::fs::rename(&draft, path));
        if written.is_err() {
            let _ = std::fs::remove_file(&draft);
        }
        written
    };
    Ok(write().map_err(|error| WriteError(path.display().to_string(), error))?)
}
