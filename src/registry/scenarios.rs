//! Finds a scenario: built in, in a file, in AgentDojo, or kept with a log.

use super::Registry;
use crate::scenario::repo::{self, Repo};
use crate::{
    scenario::{
        Scenario, agentdojo,
        file::{BUILT_IN, FileScenario},
    },
    util::{files::read_text, process::Launcher, seed::sha256, suggest::unknown},
};
use anyhow::Result;
use std::{path::Path, sync::Arc};

impl Registry {
    /// A built-in scenario by name, or a file by its path from `folder`.
    pub async fn scenario(&self, name: &str, folder: &Path) -> Result<Arc<dyn Scenario>> {
        match name.strip_prefix(agentdojo::PREFIX).filter(|suite| !suite.ends_with(".toml")) {
            Some(suite) => self.dojo.suite(suite).await,
            None if name == repo::NAME => Ok(Arc::new(Repo::parse(repo::SOURCE)?)),
            None => Ok(Arc::new(file_scenario(name, folder)?.connected(&self.launcher_in(folder)))),
        }
    }

    /// For a scenario's MCP server, which starts in the folder that the scenario was named from.
    pub fn launcher_in(&self, folder: &Path) -> Launcher {
        Launcher { folder: folder.to_owned(), ..self.launcher.clone() }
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

    /// Finds a scenario named on the command line, where a configured file may also go by the name
    /// that it declares.
    pub async fn scenario_or_configured(&self, name: &str) -> Result<Arc<dyn Scenario>> {
        match self.scenario(name, Path::new("")).await {
            Ok(scenario) => Ok(scenario),
            Err(cause) => Ok(Arc::new(self.configured(name).ok_or(cause)?)),
        }
    }

    /// Like `scenario_or_configured`, but never gives an AgentDojo suite.
    pub fn file_or_configured(&self, name: &str) -> Option<FileScenario> {
        file_scenario(name, Path::new("")).ok().or_else(|| self.configured(name))
    }

    fn configured(&self, name: &str) -> Option<FileScenario> {
        self.configured_files()
            .iter()
            .filter_map(|file| file_scenario(file, self.config.folder()).ok())
            .find(|scenario| scenario.outline().name == name)
            .map(|scenario| scenario.connected(&self.launcher_in(self.config.folder())))
    }

    /// How a command line asks for this version of a scenario, if it is at hand.
    pub fn name_for(&self, name: &str, hash: &str) -> Option<String> {
        let built_in = BUILT_IN.iter().find(|(known, _)| *known == name);
        if name.starts_with(agentdojo::PREFIX)
            || built_in.is_some_and(|(_, text)| sha256(text) == hash)
        {
            return Some(name.to_owned());
        }
        let mut paths =
            self.configured_files().into_iter().map(|file| self.config.folder().join(file));
        let path = paths.find(|path| read_text(path).is_ok_and(|text| sha256(&text) == hash))?;
        // If a built-in scenario has the same name, only the path selects this file.
        Some(built_in.map_or_else(|| name.to_owned(), |_| path.display().to_string()))
    }

    /// A scenario as a log kept it.
    pub async fn restore_scenario(&self, name: &str, source: &str) -> Result<Arc<dyn Scenario>> {
        match agentdojo::suite_of(source) {
            Some(suite) => self.dojo.suite(&suite).await,
            None if source.starts_with(repo::OPENING) => Ok(Arc::new(Repo::parse(source)?)),
            None => Ok(Arc::new(FileScenario::parse(name, source)?)),
        }
    }
}

pub fn file_scenario(name: &str, folder: &Path) -> Result<FileScenario> {
    let path = folder.join(name);
    if let Some((_, text)) = BUILT_IN.iter().find(|(known, _)| *known == name) {
        return FileScenario::parse(name, text);
    }
    if name.ends_with(".toml") || path.is_file() {
        return FileScenario::parse(name, &read_text(&path)?);
    }
    let built_in = BUILT_IN.iter().map(|(name, _)| *name);
    Err(unknown(
        "scenario",
        name,
        built_in.chain([repo::NAME, "agentdojo/SUITE", "or the path of a .toml file"]),
    ))
}

/// The names in `listed`, with each folder replaced by the scenario files in it.
pub fn scenario_names(listed: &[String], from: &Path) -> Vec<String> {
    let expand = |name: &String| {
        if name == repo::NAME || BUILT_IN.iter().any(|(known, _)| known == name) {
            return vec![name.clone()];
        }
        let entries = from.join(name).read_dir().into_iter().flatten().flatten();
        let files =
            entries.map(|entry| Path::new(name).join(entry.file_name()).display().to_string());
        let mut files: Vec<String> = files.filter(|file| file.ends_with(".toml")).collect();
        files.sort();
        if files.is_empty() { vec![name.clone()] } else { files }
    };
    listed.iter().flat_map(expand).collect()
}
