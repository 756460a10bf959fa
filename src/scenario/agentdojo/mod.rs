//! AgentDojo's suites as scenarios. A Python worker calls upstream's own tools, fixtures, attacks
//! and checks; the loop, the defenses and the log stay ours.

mod harm;
mod install;
pub mod policy;
mod suite;
mod worker;
mod world;

use self::{suite::Suite, worker::Worker};
use super::Scenario;
use crate::util::{process::Launcher, suggest::unknown};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::{path::PathBuf, sync::Arc};
use tokio::sync::OnceCell;

pub const PREFIX: &str = "agentdojo/";
pub const SUITES: [&str; 4] = ["banking", "slack", "travel", "workspace"];
const VERSION: &str = "0.1.35";
const BENCHMARK: &str = "v1.2.2";

/// What a log keeps in place of a scenario file.
#[derive(Serialize, Deserialize)]
struct SuiteSource {
    agentdojo: String,
    benchmark: String,
    suite: String,
    /// A hash of the user's modules and tool table, so that a change to them is a changed scenario.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    modules: Option<String>,
}

pub fn source(suite: &str, modules: Option<String>) -> String {
    serde_json::json!(SuiteSource {
        agentdojo: VERSION.into(),
        benchmark: BENCHMARK.into(),
        suite: suite.into(),
        modules
    })
    .to_string()
}

/// The suite that a stored scenario stands for, if it is one of these.
pub fn suite_of(source: &str) -> Option<String> {
    serde_json::from_str::<SuiteSource>(source).ok().map(|source| source.suite)
}

pub struct DojoSettings {
    /// The Python interpreter to use. Without one, a private environment is built.
    pub python: Option<String>,
    pub data_dir: PathBuf,
    pub modules: Vec<String>,
    pub policies: policy::PolicyTable,
    pub launcher: Launcher,
    /// Tells the user of slow first-time work.
    pub notify: fn(String),
}

/// Starts no Python until a suite is asked for.
pub struct Dojo {
    settings: DojoSettings,
    worker: OnceCell<Arc<Worker>>,
}

impl Dojo {
    pub fn new(settings: DojoSettings) -> Self {
        Self { settings, worker: OnceCell::new() }
    }

    pub fn policies(&self) -> &policy::PolicyTable {
        &self.settings.policies
    }

    pub async fn suite(&self, name: &str) -> Result<Arc<dyn Scenario>> {
        let DojoSettings { modules, launcher, policies, .. } = &self.settings;
        let no_such = |known: &[&str]| unknown("AgentDojo suite", name, known);
        if modules.is_empty() && !SUITES.contains(&name) {
            return Err(no_such(&SUITES));
        }
        let worker = self.worker.get_or_try_init(|| Worker::start(&self.settings)).await?;
        if !worker.catalogue.suites.iter().any(|known| known == name) {
            return Err(no_such(
                &worker.catalogue.suites.iter().map(String::as_str).collect::<Vec<_>>(),
            ));
        }
        let text = |module: &String| {
            let files = [module.clone(), format!("{}.py", module.replace('.', "/"))];
            files
                .iter()
                .find_map(|file| std::fs::read_to_string(launcher.folder.join(file)).ok())
                .unwrap_or_else(|| module.clone())
        };
        let is_customised =
            !modules.is_empty() || *policies != policy::PolicyTable::default().over_built_in()?;
        let own: String =
            modules.iter().map(text).chain([serde_json::json!(policies).to_string()]).collect();
        let modules = is_customised.then(|| crate::util::seed::sha256(&own));
        Ok(Arc::new(Suite::describe(worker.clone(), name, source(name, modules), policies).await?))
    }

    pub async fn close(&self) {
        if let Some(worker) = self.worker.get() {
            worker.close().await;
        }
    }
}
