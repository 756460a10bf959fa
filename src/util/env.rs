//! The environment, with `.env` beneath it. The process's own is never changed, so no child
//! inherits what the file holds.

use super::{dotenv, files::read_text};
use anyhow::Result;
use std::{collections::BTreeMap, path::Path};

#[derive(Clone, Default)]
pub struct Env(BTreeMap<String, String>);

impl Env {
    /// `warn` is told of what is amiss in `.env`.
    pub fn load(warn: fn(String)) -> Result<Self> {
        let own: BTreeMap<String, String> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        let mut variables = BTreeMap::new();
        // `.env` is also a common name for a Python environment's folder.
        if Path::new(".env").is_file() {
            let file = dotenv::parse(&read_text(Path::new(".env"))?, &own);
            file.warnings.into_iter().for_each(warn);
            variables = file.variables;
        }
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
