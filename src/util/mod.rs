//! Plumbing that knows nothing of Turncoat: text, files, JSON, seeds, processes and the HTTP client.

pub mod blocking;
mod dotenv;
pub mod env;
pub mod files;
#[cfg(test)]
pub mod fuzz;
pub mod git;
pub mod http;
pub mod json;
pub mod json_edit;
pub mod json_schema;
pub mod json_stream;
pub mod listener;
mod named_enum;
pub mod process;
pub mod progress;
pub mod seed;
pub mod suggest;
pub mod text;
pub mod toml_file;

pub(crate) use named_enum::named_enum;

/// A regular expression that is written in the source.
#[expect(clippy::expect_used, reason = "the pattern is a constant")]
pub fn pattern(constant: &str) -> regex::Regex {
    regex::Regex::new(constant).expect("a valid pattern")
}
