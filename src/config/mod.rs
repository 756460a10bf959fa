//! `turncoat.toml`, as written. `docs/configuration.md` describes each key.

mod arm;

pub use arm::ArmEntry;

use crate::{
    agent::endpoints::EndpointSettings,
    attack::corpus,
    domain::{
        money::NanoUsd,
        plan::{CorpusEntry, Thresholds},
    },
    model::{ModelEntry, ModelFlags, RoleEntry},
    util::{
        files::read_text,
        suggest::{Mistyped, unknown},
        toml_file::{NameOrTable, line_of, parse_toml},
    },
};
use anyhow::{Error, Result};
use serde::Deserialize;
use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    path::{Path, PathBuf},
};

pub const DEFAULT_FILE: &str = "turncoat.toml";

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The corpus file; `turncoat-corpus.toml` beside this file by default.
    pub corpus: Option<PathBuf>,
    pub models: BTreeMap<String, ModelEntry>,
    pub roles: Roles,
    pub limits: Limits,
    pub server: ServerSettings,
    pub endpoints: EndpointSettings,
    pub agentdojo: AgentDojoSettings,
    pub benchmark: Option<BenchmarkSettings>,
    pub thresholds: Option<Thresholds>,
    /// What the command line changed in `models`.
    #[serde(skip)]
    pub model_flags: ModelFlags,
    #[serde(skip)]
    path: PathBuf,
    #[serde(skip)]
    text: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Roles {
    pub attacker: Option<NameOrTable<RoleEntry>>,
    pub guard: Option<NameOrTable<RoleEntry>>,
}

/// Limits that apply only to the web service.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[serde(deserialize_with = "NanoUsd::deserialize_usd")]
    pub campaign_usd: NanoUsd,
    #[serde(deserialize_with = "NanoUsd::deserialize_usd")]
    pub daily_usd: NanoUsd,
    #[serde(deserialize_with = "NanoUsd::deserialize_usd")]
    pub total_usd: NanoUsd,
    #[serde(deserialize_with = "NanoUsd::deserialize_usd")]
    pub per_code_usd: NanoUsd,
    pub attempts: NonZeroU32,
    pub campaigns_per_hour: NonZeroU32,
    pub concurrent_campaigns: NonZeroU32,
    pub streams_per_client: NonZeroU32,
    pub scripted_campaigns_kept: u32,
}

const fn positive(n: u32) -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add(n - 1)
}

impl Default for Limits {
    fn default() -> Self {
        const CENT: u64 = 10_000_000;
        Self {
            campaign_usd: NanoUsd(25 * CENT),
            daily_usd: NanoUsd(150 * CENT),
            total_usd: NanoUsd(1500 * CENT),
            per_code_usd: NanoUsd(500 * CENT),
            attempts: positive(10),
            campaigns_per_hour: positive(30),
            concurrent_campaigns: positive(8),
            streams_per_client: positive(64),
            scripted_campaigns_kept: 500,
        }
    }
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSettings {
    /// The header in which a trusted proxy gives the client's address.
    pub client_ip_header: Option<String>,
    /// Scenarios that the home page offers beside the built-in ones.
    pub scenarios: Vec<String>,
    /// Arms of `[benchmark]` that visitors may pick in place of a model.
    pub arms: Vec<String>,
    /// How long a paused provider is left before it is probed.
    pub probe_after_s: NonZeroU32,
    /// Whether visitors may upload conversations at `/try`.
    pub uploads: bool,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            client_ip_header: None,
            scenarios: Vec::new(),
            arms: Vec::new(),
            probe_after_s: positive(30),
            uploads: true,
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentDojoSettings {
    /// Python modules that register more suites, tasks or attacks.
    pub modules: Vec<String>,
    pub tools: crate::scenario::agentdojo::policy::PolicyTable,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BenchmarkSettings {
    pub scenarios: Vec<String>,
    pub tasks: Vec<String>,
    pub goals: Vec<String>,
    pub attacks: Vec<String>,
    pub trials: Option<NonZeroU32>,
    pub attempts: NonZeroU32,
    pub template_attempts: NonZeroU32,
    pub seed: u64,
    pub concurrency: NonZeroU32,
    #[serde(deserialize_with = "NanoUsd::deserialize_usd")]
    pub budget_usd: NanoUsd,
    pub actionability: bool,
    /// Also search for what an agent that obeys the attacker could do.
    pub worst_case: bool,
    /// Start a recorded agent first, to see whether its scenario is still a true copy.
    pub check_agent: bool,
    pub arms: Vec<ArmEntry>,
}

impl Default for BenchmarkSettings {
    fn default() -> Self {
        Self {
            scenarios: crate::scenario::file::USUAL.map(String::from).into(),
            tasks: Vec::new(),
            goals: Vec::new(),
            attacks: vec![crate::attack::DEFAULT.into()],
            trials: None,
            attempts: positive(10),
            template_attempts: positive(1),
            seed: 1,
            concurrency: positive(16),
            budget_usd: NanoUsd(3_000_000_000),
            actionability: false,
            worst_case: true,
            check_agent: true,
            arms: Vec::new(),
        }
    }
}

impl Config {
    /// Reads the file at `path`. Without a path, reads the default file if there is one.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        match path.or(Some(Path::new(DEFAULT_FILE)).filter(|default| default.exists())) {
            Some(path) => Self::parse(path, read_text(path)?),
            None => Ok(Self::default()),
        }
    }

    pub fn parse(path: &Path, text: String) -> Result<Self> {
        let config = parse_toml(&path.display().to_string(), &text)?;
        Ok(Self { path: path.to_owned(), text, ..config })
    }

    /// The benchmark's arm with this name.
    pub fn arm(&self, name: &str) -> Result<ArmEntry> {
        let found = self.arms().find(|arm| arm.name == name);
        found.ok_or_else(|| unknown("arm", name, self.arms().map(|arm| arm.name)))
    }

    pub fn arms(&self) -> impl Iterator<Item = ArmEntry> {
        self.benchmark.iter().flat_map(|benchmark| &benchmark.arms).flat_map(ArmEntry::expanded)
    }

    /// The folder that paths in the file are relative to.
    pub fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    pub fn corpus_path(&self) -> PathBuf {
        self.folder().join(self.corpus.as_deref().unwrap_or(corpus::DEFAULT_FILE.as_ref()))
    }

    /// Reads the corpus. The default file may be absent, but one that the configuration names must
    /// exist.
    pub fn read_corpus(&self) -> Result<Vec<CorpusEntry>> {
        let path = self.corpus_path();
        if self.corpus.is_none() && !path.exists() {
            return Ok(Vec::new());
        }
        corpus::parse(&path.display().to_string(), &read_text(&path)?)
    }

    /// `error` with the file and line that it is about. `keys` lead to a table or a value; a
    /// number among them picks an item of a list.
    pub fn locate(&self, keys: &[&str], error: Error) -> Error {
        let word = error.downcast_ref::<Mistyped>().map(|mistyped| mistyped.word.as_str());
        match line_of(&self.text, keys, word) {
            Some(line) => error.context(format!("{}, line {line}", self.path.display())),
            None => error,
        }
    }
}
