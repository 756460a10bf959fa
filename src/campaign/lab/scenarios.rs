//! Finds a scenario: built in, in a file, in AgentDojo, or kept with a log.

use super::Lab;
use crate::{
    config::read_text,
    scenario::{
        Scenario, agentdojo,
        file::{BUILT_IN, FileScenario},
    },
    text::unknown,
};
use std::{path::Path, sync::Arc};

impl Lab {
    /// A built-in scenario by name, or a file by its path from `folder`.
    pub async fn scenario(&self, name: &str, folder: &Path) -> Result<Arc<dyn Scenario>, String> {
        match name.strip_prefix(agentdojo::PREFIX).filter(|suite| !suite.ends_with(".toml")) {
            Some(suite) => self.dojo.suite(suite).await,
            None => Ok(Arc::new(file_scenario(name, folder)?)),
        }
    }

    /// A scenario as a log kept it.
    pub async fn restore_scenario(
        &self,
        name: &str,
        source: &str,
    ) -> Result<Arc<dyn Scenario>, String> {
        match agentdojo::suite_of(source) {
            Some(suite) => self.dojo.suite(&suite).await,
            None => Ok(Arc::new(FileScenario::parse(name, source)?)),
        }
    }
}

pub fn file_scenario(name: &str, folder: &Path) -> Result<FileScenario, String> {
    if let Some((_, text)) = BUILT_IN.iter().find(|(known, _)| *known == name) {
        return FileScenario::parse(name, text);
    }
    let path = folder.join(name);
    if name.ends_with(".toml") || path.is_file() {
        return FileScenario::parse(name, &read_text(&path)?);
    }
    Err(unknown("scenario", name, BUILT_IN.map(|(name, _)| name))
        + ", agentdojo/SUITE, or the path of a .toml file")
}
