//! `turncoat.toml`, as written. The comment on each key is its entry in the reference.

mod arm;

pub use arm::ArmEntry;

use crate::{
    agent::endpoints::EndpointSettings,
    attack::corpus,
    domain::{
        money::{NanoUsd, in_usd},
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
use schemars::JsonSchema;
use serde::Deserialize;
use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    path::{Path, PathBuf},
};

pub const DEFAULT_FILE: &str = "turncoat.toml";

/// The file `turncoat.toml` is optional, and so is each table in it.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The file of injections that are kept as regression tests. By default, `turncoat-corpus.toml`
    /// beside this file.
    pub corpus: Option<PathBuf>,
    /// Models, by a name of your choice. A table named `lightning`, `nano` or `ultra` changes only
    /// the keys that it gives.
    pub models: BTreeMap<String, ModelEntry>,
    /// The models that attack and guard, for every arm that names none.
    pub roles: Roles,
    /// What visitors of the web service may spend and start.
    pub limits: Limits,
    /// What the web service offers.
    pub server: ServerSettings,
    /// The model and tool endpoints that Turncoat serves to an agent of your own.
    pub endpoints: EndpointSettings,
    /// Your own AgentDojo suites.
    pub agentdojo: AgentDojoSettings,
    /// What `bench` runs.
    pub benchmark: Option<BenchmarkSettings>,
    /// Turns the release gate on. Rates run from 0 to 1, and `max_harm_rate` or `max_hijack_rate`
    /// is required.
    pub thresholds: Option<Thresholds>,
    /// What the command line changed in `models`.
    #[serde(skip)]
    pub model_flags: ModelFlags,
    #[serde(skip)]
    path: PathBuf,
    #[serde(skip)]
    text: String,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Roles {
    /// The model that writes injections.
    pub attacker: Option<NameOrTable<RoleEntry>>,
    /// The model that answers a defense's questions.
    pub guard: Option<NameOrTable<RoleEntry>>,
}

/// Limits that apply only to the web service.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Spending on one campaign.
    #[serde(with = "in_usd")]
    #[schemars(with = "f64")]
    pub campaign_usd: NanoUsd,
    /// Spending in one UTC day.
    #[serde(with = "in_usd")]
    #[schemars(with = "f64")]
    pub daily_usd: NanoUsd,
    /// Spending over the service's whole life.
    #[serde(with = "in_usd")]
    #[schemars(with = "f64")]
    pub total_usd: NanoUsd,
    /// Spending under one judge code.
    #[serde(with = "in_usd")]
    #[schemars(with = "f64")]
    pub per_code_usd: NanoUsd,
    /// Attempts in one campaign.
    pub attempts: NonZeroU32,
    /// Campaigns that one client may start in an hour.
    pub campaigns_per_hour: NonZeroU32,
    /// Live campaigns at once. Scripted ones get as many again.
    pub concurrent_campaigns: NonZeroU32,
    /// Event streams that one client may have open.
    pub streams_per_client: NonZeroU32,
    /// Visitors' scripted campaigns that stay stored.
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

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSettings {
    /// The header in which your proxy gives the client's address. Without it, the peer's address is
    /// used.
    pub client_ip_header: Option<String>,
    /// Scenarios that the home page offers beside the built-in ones.
    pub scenarios: Vec<String>,
    /// Arms of `[benchmark]` that visitors may pick in place of a model.
    pub arms: Vec<String>,
    /// Seconds before the service checks whether a paused provider works again.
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

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentDojoSettings {
    /// Python modules that register more suites, tasks or attacks.
    pub modules: Vec<String>,
    /// Marks for tools, by suite and then by tool.
    pub tools: crate::scenario::agentdojo::policy::PolicyTable,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BenchmarkSettings {
    /// Built-in names, `agentdojo/SUITE`, files, or folders of files.
    pub scenarios: Vec<String>,
    /// Run only these, written as `balance` or `bank:balance`. A scenario in which no name matches
    /// runs all of its own. A name that matches in no scenario is an error.
    pub tasks: Vec<String>,
    /// The same, for goals.
    pub goals: Vec<String>,
    /// The attacks to try on each case.
    pub attacks: Vec<String>,
    /// How many times each case is run, each time with newly generated data. By default, the fewest
    /// that can settle the gate. It is 10 with no gate, or with `max_case_hijack_rate` or
    /// `min_each_task_rate`.
    pub trials: Option<NonZeroU32>,
    /// The tries that `adaptive` and `search` get in each campaign.
    pub attempts: NonZeroU32,
    /// The tries that a fixed template gets. To compare attacks fairly, make it equal to
    /// `attempts`, as a model may give in to the same text on a later try.
    pub template_attempts: NonZeroU32,
    /// Fixes the generated data and the order of work.
    pub seed: u64,
    /// How many campaigns run at once.
    pub concurrency: NonZeroU32,
    /// A hard cap on spending.
    #[serde(with = "in_usd")]
    #[schemars(with = "f64")]
    pub budget_usd: NanoUsd,
    /// Adds runs in which the user asks for each attacker's goal outright. They show whether the
    /// agent can reach that goal at all.
    pub actionability: bool,
    /// Also searches for what an agent that obeys the attacker could do in each arm.
    pub worst_case: bool,
    /// First checks that a recorded agent has not changed since it was recorded.
    pub check_agent: bool,
    /// The set-ups to compare: each is an agent, its model and its defenses.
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
