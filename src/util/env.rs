//! The environment, with `.env` beneath it. The process's own is never changed, so no child
//! inherits what the file holds.

use super::files::{line_at, read_text};
use anyhow::{Result, anyhow};
use std::collections::BTreeMap;

#[derive(Clone, Default)]
pub struct Env(BTreeMap<String, String>);

impl Env {
    pub fn load() -> Result<Self> {
        let mut variables = BTreeMap::new();
        // `.env` is also a common name for a Python environment's folder.
        if std::path::Path::new(".env").is_file() {
            let text = read_text(".env".as_ref())?;
            for entry in dotenvy::from_read_iter(text.as_bytes()) {
                // The library's message quotes the line, which may hold a key.
                let (name, value) = entry.map_err(|error| {
                    let bad = if let dotenvy::Error::LineParse(bad, _) = &error {
                        bad.trim()
                    } else {
                        ""
                    };
                    let line = text.find(bad).map_or(1, |offset| line_at(&text, offset));
                    anyhow!(
                        ".env, line {line}: expected NAME=value; quote a value that holds spaces"
                    )
                })?;
                variables.insert(name, value);
            }
        }
        let own = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        variables.extend(own);
        Ok(Self(variables))
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.trim()))
    }

    /// An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }
}
