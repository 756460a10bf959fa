//! A model that the command line describes, priced from its provider's own list if need be.

use super::{Catalog, ModelEntry, RoleEntry, profile::profile};
use crate::{
    domain::{
        money::{NanoUsd, Price},
        spec::{Provider, Role},
    },
    util::env::Env,
};
use anyhow::{Context, Result, bail};
use serde_json::Value;
use std::{collections::BTreeMap, num::NonZeroU32};

/// Most of today's models reason before they answer, and that counts against the cap.
const MAX_TOKENS: u32 = 4096;
/// A local model may have to load first, and may run on a CPU.
const LOCAL_TIMEOUT_S: f64 = 600.0;

#[derive(Clone, Default)]
pub struct ModelFlags {
    pub model: Option<String>,
    pub base_url: Option<String>,
    pub price: Option<Price>,
}

/// Splits a name such as `ollama/qwen3`.
pub fn provider_and_id(name: &str) -> Option<(Provider, &str)> {
    let (provider, id) = name.split_once('/').filter(|(_, id)| !id.is_empty())?;
    Some((serde_json::from_value(provider.into()).ok()?, id))
}

impl ModelFlags {
    /// Adds the model to the configuration's, or changes the one that has its name.
    pub async fn apply(self, models: &mut BTreeMap<String, ModelEntry>, env: &Env) -> Result<()> {
        let changes_something = self.base_url.is_some() || self.price.is_some();
        let Some(name) = self.model else {
            anyhow::ensure!(!changes_something, "--base-url and --price go with --model");
            return Ok(());
        };
        let mut entry = match (models.get(&name), provider_and_id(&name)) {
            (Some(configured), _) => configured.clone(),
            (None, Some((provider, id))) => {
                let mut entry = ModelEntry::default();
                (entry.provider, entry.model) = (Some(provider), Some(id.to_owned()));
                entry.max_tokens = NonZeroU32::new(MAX_TOKENS);
                entry.timeout_s = profile(provider).is_local.then_some(LOCAL_TIMEOUT_S);
                if profile(provider).base_url.is_none() && self.base_url.is_none() {
                    bail!("`{name}` needs --base-url, such as http://127.0.0.1:8081/v1");
                }
                entry
            }
            (None, None) if changes_something || name.contains('/') => bail!(
                "write --model as PROVIDER/ID, such as ollama/qwen3. The providers are openai, anthropic, gemini, groq, nebius, openrouter, ollama, vllm, llamacpp and openai-compatible"
            ),
            (None, None) => return Ok(()),
        };
        entry.base_url = self.base_url.or(entry.base_url);
        entry.price = self.price.or(entry.price);
        let is_paid = entry.provider.is_some_and(|provider| !profile(provider).is_local);
        if entry.price.is_none() && is_paid && !models.contains_key(&name) {
            entry.price = Some(listed_price(&name, entry.clone(), env).await?);
        }
        models.insert(name, entry);
        Ok(())
    }
}

async fn listed_price(name: &str, mut entry: ModelEntry, env: &Env) -> Result<Price> {
    // Only to reach the list: nothing is ever run at this price.
    entry.price = Some(Price::default());
    let catalog =
        Catalog::new(&[(name.to_owned(), entry)].into(), env).map_err(|(_, cause)| cause)?;
    catalog.require_key(name, Role::Agent)?;
    let model = catalog.get(&RoleEntry::from(name.to_owned()), Role::Agent)?;
    let listed = model.listed().await.unwrap_or_default();
    let own = listed.iter().find(|listed| listed["id"] == *model.spec().model);
    own.and_then(|listed| read_price(&listed["pricing"])).with_context(|| {
        format!("the provider's list gives no price for `{name}`. Give --price IN,OUT in USD per million tokens, or --price 0,0 if it is free")
    })
}

/// OpenRouter and Nebius list USD per token. A zero there may only mean that nobody filled it in.
fn read_price(pricing: &Value) -> Option<Price> {
    let per_million = |key: &str| {
        let usd = pricing[key].as_f64().or_else(|| pricing[key].as_str()?.parse().ok())?;
        NanoUsd::from_usd(usd * 1e6).ok().map(NanoUsd::usd).filter(|usd| *usd > 0.0)
    };
    Some(Price {
        cache_read: per_million("input_cache_read"),
        cache_write: per_million("input_cache_write"),
        ..Price::new(per_million("prompt")?, per_million("completion")?)
    })
}
