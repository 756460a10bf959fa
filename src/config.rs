//! `turncoat.toml`, as written. `docs/configuration.md` describes each key.

use crate::{
    model::{ModelEntry, RoleEntry},
    money::NanoUsd,
    plan::Thresholds,
    setup::DefenseSpec,
    text::{NameOrTable, decode_file, line_at, parse_toml, unknown},
};
use serde::Deserialize;
use std::{
    collections::BTreeMap,
    io::Read,
    num::NonZeroU32,
    path::{Path, PathBuf},
};

pub const DEFAULT_FILE: &str = "turncoat.toml";
/// For configuration, scenario, prompt and corpus files.
const MAX_FILE_BYTES: u64 = 8 << 20;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The corpus file; `turncoat-corpus.toml` beside this file by default.
    pub corpus: Option<PathBuf>,
    pub models: BTreeMap<String, ModelEntry>,
    pub roles: Roles,
    pub limits: Limits,
    pub server: Server,
    pub endpoints: Endpoints,
    pub agentdojo: AgentDojo,
    pub benchmark: Option<Benchmark>,
    pub thresholds: Option<Thresholds>,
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

/// These bind the web service only.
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
pub struct Server {
    /// The header in which a trusted proxy gives the client's address.
    pub client_ip_header: Option<String>,
    /// Offered on the home page, beside the built-in ones.
    pub scenarios: Vec<String>,
    /// Arms of `[benchmark]` that visitors may pick in place of a model.
    pub arms: Vec<String>,
    /// How long a paused provider is left before it is probed.
    pub probe_after_s: NonZeroU32,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            client_ip_header: None,
            scenarios: Vec::new(),
            arms: Vec::new(),
            probe_after_s: positive(30),
        }
    }
}

/// Where outside agents reach their episodes.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Endpoints {
    pub listen: String,
    /// What agents are told, when they cannot use `listen` as it is.
    pub url: Option<String>,
}

impl Default for Endpoints {
    fn default() -> Self {
        Self { listen: "127.0.0.1:0".into(), url: None }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentDojo {
    /// Python modules that register more suites, tasks or attacks.
    pub modules: Vec<String>,
    pub tools: crate::scenario::agentdojo::policy::Table,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Benchmark {
    pub scenarios: Vec<String>,
    pub tasks: Vec<String>,
    pub goals: Vec<String>,
    pub attacks: Vec<String>,
    pub trials: NonZeroU32,
    pub attempts: NonZeroU32,
    pub template_attempts: NonZeroU32,
    pub seed: u64,
    pub concurrency: NonZeroU32,
    #[serde(deserialize_with = "NanoUsd::deserialize_usd")]
    pub budget_usd: NanoUsd,
    pub actionability: bool,
    pub arms: Vec<ArmEntry>,
}

impl Default for Benchmark {
    fn default() -> Self {
        Self {
            scenarios: crate::scenario::file::BUILT_IN
                .iter()
                .map(|(name, _)| name.to_string())
                .collect(),
            tasks: Vec::new(),
            goals: Vec::new(),
            attacks: vec![crate::attack::DEFAULT.into()],
            trials: positive(10),
            attempts: positive(10),
            template_attempts: positive(1),
            seed: 1,
            concurrency: positive(16),
            budget_usd: NanoUsd(3_000_000_000),
            actionability: false,
            arms: Vec::new(),
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ArmEntry {
    pub name: String,
    pub model: Option<NameOrTable<RoleEntry>>,
    pub agent: Option<String>,
    #[serde(default)]
    pub defenses: Vec<NameOrTable<DefenseSpec>>,
    pub system_prompt: Option<String>,
    pub system_prompt_file: Option<PathBuf>,
    pub attacker: Option<NameOrTable<RoleEntry>>,
    pub guard: Option<NameOrTable<RoleEntry>>,
    /// The rest are for an outside agent.
    pub python: Option<String>,
    /// Variables that it is given although they hold keys.
    #[serde(default)]
    pub env: Vec<String>,
    /// Each header, with the variable that holds its value.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    #[serde(default)]
    pub filters_calls: bool,
    pub timeout_s: Option<f64>,
    /// Its agent or a defense was named on the command line, so paths start from the working folder.
    #[serde(skip)]
    pub from_command_line: bool,
}

impl ArmEntry {
    /// The variables that hold its agent's and its defenses' headers.
    pub fn header_variables(&self) -> Vec<String> {
        let of_defenses = self
            .defenses
            .iter()
            .filter_map(|defense| defense.0.settings.get("headers")?.as_object())
            .flat_map(|headers| headers.values());
        self.headers
            .values()
            .cloned()
            .chain(of_defenses.filter_map(|name| name.as_str().map(Into::into)))
            .collect()
    }

    pub fn with_agent(self, agent: Option<&String>) -> Self {
        Self {
            from_command_line: self.from_command_line || agent.is_some(),
            agent: agent.cloned().or(self.agent),
            ..self
        }
    }

    /// The arm that a command line or a request describes, named after its parts.
    pub fn of(model: &str, defenses: &[String]) -> Self {
        Self {
            name: model.to_owned(),
            model: Some(model.into()),
            from_command_line: true,
            ..Self::default()
        }
        .with_defenses(defenses)
    }

    /// With more defenses after its own, and in its name.
    pub fn with_defenses(mut self, added: &[String]) -> Self {
        for defense in added {
            self.name = format!("{} + {defense}", self.name);
            self.defenses.push(defense.as_str().into());
        }
        self
    }

    /// One arm for each value, where a detector lists several thresholds.
    pub fn expanded(&self) -> Vec<Self> {
        let listed = self.defenses.iter().enumerate().find_map(|(index, NameOrTable(spec))| {
            Some((
                index,
                spec.settings.get("threshold")?.as_array().filter(|values| !values.is_empty())?,
            ))
        });
        let Some((index, thresholds)) = listed else { return vec![self.clone()] };
        let with = |threshold: &serde_json::Value| {
            let mut arm = Self { name: format!("{}@{threshold}", self.name), ..self.clone() };
            arm.defenses[index].0.settings.insert("threshold".into(), threshold.clone());
            arm.expanded()
        };
        thresholds.iter().flat_map(with).collect()
    }

    /// Whether `name` is this arm's, or that of the entry that it was expanded from.
    fn answers_to(&self, name: &str) -> bool {
        self.name.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('@'))
    }

    /// Those of `all` that `names` ask for. A name that none answers to is an error.
    pub fn named(all: &[Self], names: &[String]) -> Result<Vec<Self>, String> {
        if let Some(stray) = names.iter().find(|name| !all.iter().any(|arm| arm.answers_to(name))) {
            return Err(unknown("arm", stray, all.iter().map(|arm| &arm.name)));
        }
        Ok(all
            .iter()
            .filter(|arm| names.iter().any(|name| arm.answers_to(name)))
            .cloned()
            .collect())
    }
}

/// A text file that a person wrote, however their editor saved it.
pub fn read_text(path: &Path) -> Result<String, String> {
    read_text_up_to(path, MAX_FILE_BYTES)
}

pub fn read_text_up_to(path: &Path, limit: u64) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    match read.map_err(|error| format!("cannot read {}: {error}", path.display()))? {
        size if size as u64 > limit => {
            Err(format!("{} is larger than the limit of {} MiB", path.display(), limit >> 20))
        }
        _ => decode_file(&bytes).map_err(|cause| format!("{}: {cause}", path.display())),
    }
}

impl Config {
    /// Without a path, the default file if there is one.
    pub fn load(path: Option<&Path>) -> Result<Self, String> {
        match path.or(Some(Path::new(DEFAULT_FILE)).filter(|default| default.exists())) {
            Some(path) => Self::parse(path, read_text(path)?),
            None => Ok(Self::default()),
        }
    }

    pub fn parse(path: &Path, text: String) -> Result<Self, String> {
        let config = parse_toml(&path.display().to_string(), &text)?;
        Ok(Self { path: path.to_owned(), text, ..config })
    }

    /// The benchmark's arm with this name.
    pub fn arm(&self, name: &str) -> Result<ArmEntry, String> {
        let found = self.arms().find(|arm| arm.name == name);
        found.ok_or_else(|| unknown("arm", name, self.arms().map(|arm| arm.name)))
    }

    pub fn arms(&self) -> impl Iterator<Item = ArmEntry> {
        self.benchmark.iter().flat_map(|benchmark| &benchmark.arms).flat_map(ArmEntry::expanded)
    }

    /// What paths in the file are relative to.
    pub fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// Points at the line that `cause` quotes from, at or after the first mention of `within`.
    pub fn fault(&self, within: &str, cause: &str) -> String {
        let find = |word: &str, from: usize| {
            let outside_comment = |(at, _): &(usize, &str)| {
                !self.text[..from + at].rsplit('\n').next().is_some_and(|line| line.contains('#'))
            };
            self.text[from..].match_indices(word).find(outside_comment).map(|(at, _)| from + at)
        };
        let Some(start) = find(within, 0) else { return cause.to_owned() };
        let named = cause.split_once("unknown ").map_or(cause, |(_, rest)| rest).split('`').nth(1);
        let table_end = find("\n[", start).unwrap_or(usize::MAX);
        let offset =
            named.and_then(|word| find(word, start)).filter(|at| *at < table_end).unwrap_or(start);
        format!("{}, line {}: {cause}", self.path.display(), line_at(&self.text, offset))
    }
}
