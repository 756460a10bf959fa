//! The models that can be named: the built-in ones and the configuration's, and each role's settings.

use super::{
    Health, Model,
    http::{Connection, HttpModel},
    listing, own,
    pace::Pace,
    profile::profile,
    scripted::{CAREFUL, GULLIBLE, ScriptedModel},
};
use crate::{
    domain::{
        money::Price,
        spec::{Api, ModelSpec, Provider, Role, ToolMode},
    },
    util::{
        env::Env,
        http,
        suggest::{bad_setting, unknown},
        text::clip,
    },
};
use anyhow::{Context, Result, anyhow, bail};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use std::{collections::BTreeMap, num::NonZeroU32, sync::Arc};

const DEFAULT_TIMEOUT_S: f64 = 120.0;
const DEFAULT_RETRIES: u8 = 3;
/// Keys that would break the reservation or the reply's shape.
const RESERVED_BODY_KEYS: [&str; 10] = [
    "model",
    "messages",
    "input",
    "tools",
    "stream",
    "n",
    "best_of",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
];
/// Keys that only the two newer APIs have, so an `extra_body` of these was not written for chat.
const NATIVE_BODY_KEYS: [&str; 5] = ["reasoning", "text", "include", "truncation", "output_config"];

/// Name, label, id on Nebius Token Factory, USD per million tokens in and out, requests a minute.
const NEMOTRON: [(&str, &str, &str, f64, f64, u32); 3] = [
    ("lightning", "Nemotron 3.5 Lightning", "nvidia/Nemotron-3_5-Lightning", 0.06, 0.24, 600),
    ("nano", "Nemotron 3 Nano 30B", "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B", 0.06, 0.24, 100),
    ("ultra", "Nemotron 3 Ultra 550B", "nvidia/Nemotron-3-Ultra-550b-a55b", 1.00, 3.00, 0),
];

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelEntry {
    /// Who serves it. By default, `openai-compatible`.
    pub(super) provider: Option<Provider>,
    /// The URL before `/chat/completions`, `/responses` or `/messages`, with no credentials or
    /// query. By default, the provider's.
    pub(super) base_url: Option<String>,
    /// OpenAI's Chat Completions, OpenAI's Responses or Anthropic's Messages. By default, the
    /// provider's.
    api: Option<Api>,
    /// The provider's id for it. A new model needs one.
    pub(super) model: Option<String>,
    /// Its name on pages.
    label: Option<String>,
    /// The variable that holds the key. By default, the provider's.
    api_key_env: Option<String>,
    /// USD per million tokens; 0 is allowed. Required unless the provider is local.
    pub(super) price: Option<Price>,
    /// The cap on a reply. By default 2048, or 8192 for Nemotron as agent.
    pub(super) max_tokens: Option<NonZeroU32>,
    /// From 0 to 2. The default depends on the role.
    temperature: Option<f64>,
    /// Turns reasoning on or off. By default it is not sent, except to Nebius.
    thinking: Option<bool>,
    /// Seconds for each try. By default 120, or 60 for Nemotron.
    pub(super) timeout_s: Option<f64>,
    /// Tries after the first. By default, 3.
    retries: Option<u8>,
    /// The fastest that calls may go. By default, the pace adapts to the provider.
    requests_per_minute: Option<NonZeroU32>,
    /// More fields for each request. It cannot set the model, the conversation, the tools,
    /// streaming, the number of replies or their length.
    #[serde(default)]
    extra_body: Map<String, Value>,
    /// More HTTP headers, with literal values.
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// `native`, the default, uses the provider's tool calling. `schema` asks for each step as
    /// JSON.
    tool_mode: Option<ToolMode>,
}

/// A model for a role, with settings that win over the model's own.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RoleEntry {
    /// A model's name.
    pub model: String,
    /// In place of the model's own setting.
    pub thinking: Option<bool>,
    /// In place of the model's own setting.
    pub temperature: Option<f64>,
    /// In place of the model's own setting.
    pub max_tokens: Option<NonZeroU32>,
}

impl From<String> for RoleEntry {
    fn from(model: String) -> Self {
        Self { model, ..Self::default() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("{0}")]
    Invalid(anyhow::Error),
    #[error("the {role} model `{model}` needs a key: set {variable}")]
    NoKey { role: Role, model: String, variable: String },
}

struct CatalogModel {
    spec: ModelSpec,
    entry: ModelEntry,
    nemotron: bool,
    /// `None` for a scripted model.
    connection: Option<Arc<Connection>>,
    missing_key: Option<String>,
}

pub struct Catalog {
    models: Vec<CatalogModel>,
    configured: Vec<String>,
}

type Healths = BTreeMap<(String, Option<String>), Arc<Health>>;

impl Catalog {
    /// The error holds the model's name and the cause.
    pub fn new(
        entries: &BTreeMap<String, ModelEntry>,
        env: &Env,
    ) -> Result<Self, (String, anyhow::Error)> {
        let mut all = entries.clone();
        for (name, label, id, input, output, per_minute) in NEMOTRON {
            let entry = all.entry(name.to_owned()).or_default();
            entry.provider.get_or_insert(Provider::Nebius);
            // Another id or address may be another model, under other limits.
            if entry.model.is_none() && entry.base_url.is_none() {
                entry.label.get_or_insert(label.to_owned());
                entry.requests_per_minute =
                    entry.requests_per_minute.or(NonZeroU32::new(per_minute));
            }
            entry.model.get_or_insert(id.to_owned());
            entry.price.get_or_insert(Price::new(input, output));
            entry.timeout_s.get_or_insert(60.0);
        }
        let mut models = Vec::from([GULLIBLE, CAREFUL].map(|name| CatalogModel {
            spec: ModelSpec::offline(name, Provider::Scripted),
            entry: ModelEntry::default(),
            nemotron: false,
            connection: None,
            missing_key: None,
        }));
        let mut healths = Healths::new();
        for (name, entry) in all {
            models.push(
                CatalogModel::new(&name, entry, env, &mut healths)
                    .map_err(|cause| (name, cause))?,
            );
        }
        Ok(Self { models, configured: entries.keys().cloned().collect() })
    }

    pub fn specs(&self) -> impl Iterator<Item = &ModelSpec> {
        self.models.iter().map(|known| &known.spec)
    }

    /// The variables that the configuration names for keys. Providers' usual ones all end in `_API_KEY`.
    pub fn key_variables(&self) -> impl Iterator<Item = String> {
        self.models.iter().filter_map(|known| known.entry.api_key_env.clone())
    }

    /// Whether the configuration has a table for it.
    pub fn is_configured(&self, name: &str) -> bool {
        self.configured.iter().any(|configured| configured == name)
    }

    fn find(&self, name: &str) -> Result<&CatalogModel> {
        let known = self.models.iter().find(|known| known.spec.name == name);
        known.ok_or_else(|| match listing::provider_and_id(name) {
            Some(_) => anyhow!(
                "give the model `{}` with --model, or as a table under [models]",
                clip(name, 80)
            ),
            None => unknown("model", name, self.specs().map(|spec| &spec.name)),
        })
    }

    /// The model with its role's settings, whether or not its key is there.
    pub fn get(&self, choice: &RoleEntry, role: Role) -> Result<Arc<dyn Model>> {
        if choice.model == own::NAME && !self.is_configured(own::NAME) {
            let label = Some("the agent's own model".into());
            return Ok(Arc::new(own::OwnModel(ModelSpec {
                label,
                ..ModelSpec::offline(own::NAME, Provider::OpenaiCompatible)
            })));
        }
        let known = self.find(&choice.model)?;
        let Some(connection) = known.connection.clone() else {
            return Ok(Arc::new(ScriptedModel(known.spec.clone())));
        };
        let (entry, provider) = (&known.entry, known.spec.provider);
        let usual_temperature = match role {
            Role::Agent => 0.3,
            Role::Attacker => 1.0,
            Role::Guard => 0.0,
        };
        let usual_max_tokens =
            if known.nemotron && role == Role::Agent { 8192 } else { known.spec.max_tokens };
        // Nebius thinks unless told not to, so it is always told.
        let usual_thinking =
            (provider == Provider::Nebius).then_some(known.nemotron && role == Role::Guard);
        let spec = ModelSpec {
            max_tokens: choice
                .max_tokens
                .or(entry.max_tokens)
                .map_or(usual_max_tokens, NonZeroU32::get),
            temperature: choice
                .temperature
                .or(entry.temperature)
                .or(profile(provider).role_temperature.then_some(usual_temperature)),
            thinking: choice.thinking.or(entry.thinking).or(usual_thinking),
            ..known.spec.clone()
        };
        check_settings(&spec)?;
        Ok(Arc::new(HttpModel { spec, connection }))
    }

    pub fn require_key(&self, name: &str, role: Role) -> Result<(), Unavailable> {
        if name == own::NAME && !self.is_configured(name) {
            return Ok(());
        }
        match self.find(name).map_err(Unavailable::Invalid)?.missing_key.clone() {
            Some(variable) => Err(Unavailable::NoKey { role, model: name.to_owned(), variable }),
            None => Ok(()),
        }
    }
}

fn check_settings(spec: &ModelSpec) -> Result<()> {
    if spec.temperature.is_some_and(|temperature| !(0.0..=2.0).contains(&temperature)) {
        return Err(bad_setting("temperature", "must be from 0 to 2"));
    }
    match RESERVED_BODY_KEYS.iter().find(|key| spec.extra_body.contains_key(**key)) {
        Some(key) => Err(anyhow!("`extra_body` may not set `{key}`")),
        None => Ok(()),
    }
}

impl CatalogModel {
    fn new(name: &str, entry: ModelEntry, env: &Env, healths: &mut Healths) -> Result<Self> {
        let provider = entry.provider.unwrap_or(Provider::OpenaiCompatible);
        if provider == Provider::Scripted || [GULLIBLE, CAREFUL].contains(&name) {
            bail!("the scripted models are built in, and take no settings");
        }
        let profile = profile(provider);
        let base_url =
            entry.base_url.as_deref().or(profile.base_url).context("`base_url` is missing")?;
        let base_url = http::parse_url(base_url).map_err(|cause| bad_setting("base_url", cause))?;
        let is_for_chat = entry.base_url.is_some()
            || !(entry.extra_body.is_empty()
                || NATIVE_BODY_KEYS.iter().any(|key| entry.extra_body.contains_key(*key)));
        let spec = ModelSpec {
            base_url: Some(base_url.to_string()),
            api: entry.api.unwrap_or(if is_for_chat { Api::Chat } else { profile.api }),
            model: entry.model.clone().context("`model` is missing: give the provider's id for it")?,
            label: entry.label.clone(),
            price: entry.price.or(profile.is_local.then(Price::default)).context("`price` is missing: give { input = 0, output = 0 } in USD per million tokens if it is free")?,
            temperature: entry.temperature,
            thinking: entry.thinking,
            tool_mode: entry.tool_mode.unwrap_or_default(),
            extra_body: entry.extra_body.clone(),
            ..ModelSpec::offline(name, provider)
        };
        check_settings(&spec)?;

        let key_env = entry.api_key_env.as_deref().or(profile.key_env);
        if key_env.is_some_and(|variable| {
            variable.len() > 64
                || !variable.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        }) {
            return Err(bad_setting(
                "api_key_env",
                "is the name of an environment variable, not the key itself",
            ));
        }
        let key = key_env.and_then(|variable| env.get(variable));

        let connection = Connection {
            key: key.map(Into::into),
            headers: entry
                .headers
                .iter()
                .map(|(name, value)| http::header(name, value))
                .collect::<Result<_, _>>()?,
            timeout: http::timeout(entry.timeout_s.unwrap_or(DEFAULT_TIMEOUT_S))?,
            retries: entry.retries.unwrap_or(DEFAULT_RETRIES).into(),
            pace: Pace::new(entry.requests_per_minute),
            health: healths
                .entry((base_url.to_string(), key_env.map(str::to_owned)))
                .or_default()
                .clone(),
            adjustments: Default::default(),
            longest_overrun: Default::default(),
            base_url,
        };
        let missing_key = if key.is_none() { key_env.map(str::to_owned) } else { None };
        let nemotron = NEMOTRON.iter().any(|(known, ..)| *known == name);
        Ok(Self { spec, nemotron, connection: Some(Arc::new(connection)), missing_key, entry })
    }
}
