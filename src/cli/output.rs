//! The terminal. All text is made printable on its way out.

use super::{Result, output_file::WriteError};
use crate::util::text::{one_line, printable};
use std::{
    io::{IsTerminal, Write},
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
