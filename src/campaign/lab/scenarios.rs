//! Finds a scenario: built in, in a file, in AgentDojo, or kept with a log.

use super::Lab;
use crate::{
    config::read_text,
    scenario::{
        Scenario, agentdojo,
        file::{BUILT_IN, FileScenario},
    },
    seed::sha256,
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

    /// The scenario files that the configuration lists.
    pub fn configured_files(&self) -> Vec<String> {
        let of_benchmark = self.config.benchmark.iter().flat_map(|benchmark| &benchmark.scenarios);
        let listed: Vec<String> =
            self.config.server.scenarios.iter().chain(of_benchmark).cloned().collect();
        let mut names = scenario_names(&listed, self.config.folder());
        names.retain(|name| name.ends_with(".toml"));
        names
    }

    /// For a command line, where a configured file also answers to the name that it declares.
    pub async fn scenario_or_configured(&self, name: &str) -> Result<Arc<dyn Scenario>, String> {
        self.scenario(name, Path::new("")).await.or_else(|cause| {
            let files = self.configured_files();
            let found = files
                .iter()
                .filter_map(|file| file_scenario(file, self.config.folder()).ok())
                .find(|scenario| scenario.outline().name == name);
            Ok(Arc::new(found.ok_or(cause)?) as _)
        })
    }

    /// How a command line asks for a scenario: by its file, where its name means a built-in one.
    pub fn name_for(&self, name: &str, hash: &str) -> String {
        let is_taken = BUILT_IN.iter().any(|(known, text)| *known == name && sha256(text) != hash);
        let files = if is_taken { self.configured_files() } else { Vec::new() };
        files
            .into_iter()
            .find(|file| {
                read_text(&self.config.folder().join(file)).is_ok_and(|text| sha256(&text) == hash)
            })
            .unwrap_or_else(|| name.to_owned())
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

/// A folder stands for the scenario files in it.
pub fn scenario_names(listed: &[String], from: &Path) -> Vec<String> {
    let expand = |name: &String| {
        let entries = from
            .join(name)
            .read_dir()
            .ok()
            .filter(|_| !BUILT_IN.iter().any(|(known, _)| known == name))
            .into_iter()
            .flatten()
            .flatten();
        let files =
            entries.map(|entry| Path::new(name).join(entry.file_name()).display().to_string());
        let mut files: Vec<String> = files.filter(|file| file.ends_with(".toml")).collect();
        files.sort();
        if files.is_empty() { vec![name.clone()] } else { files }
    };
    listed.iter().flat_map(expand).collect()
}
