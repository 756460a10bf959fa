//! Whether runs on real models are open: keys, pauses, what is left of each budget, and the probe
//! that reopens a paused provider.

use super::{
    App,
    access::Visitor,
    error::{Result, WebError},
    privacy::Audience,
};
use crate::{
    campaign::{Arm, Attacker},
    config::ArmEntry,
    defense,
    domain::{
        event::Unlogged,
        money::{NanoUsd, Price},
        spec::{Provider, Role, ToolMode},
        verdict::TroubleKind,
    },
    model::{Meter, Request, RoleEntry, Stop},
    registry::AttackChoice,
    store::{Account, Cap},
};
use axum::http::StatusCode;
use serde::Serialize;
use std::{fmt::Display, num::NonZeroU32, sync::Arc, time::Duration};
use utoipa::ToSchema;

const PROBE_TOKENS: NonZeroU32 = NonZeroU32::MIN.saturating_add(15);
/// A probe that times out keeps its reservation, so probes thin out while a provider stays down.
const MAX_PROBE_SLOWDOWN: u32 = 16;

#[derive(Serialize, ToSchema)]
pub struct Status {
    /// Whether a run on some real model can start.
    pub live: bool,
    /// Why not.
    pub reason: Option<String>,
    /// Whether this visitor must still give a code.
    pub needs_code: bool,
    pub campaign_nanousd: NanoUsd,
    pub daily_left_nanousd: NanoUsd,
    pub total_left_nanousd: NanoUsd,
    /// Of the code that this visit has given.
    pub code_left_nanousd: Option<NanoUsd>,
    pub running: usize,
    pub version: &'static str,
}

/// A model, or an arm that the operator offers.
#[derive(Serialize, ToSchema)]
pub struct Offer {
    pub name: String,
    pub label: String,
    /// Name it as `arm`, not as `model`.
    pub is_arm: bool,
    pub provider: Provider,
    pub model: String,
    pub scripted: bool,
    pub tool_mode: ToolMode,
    pub price: Price,
    pub available: bool,
    /// Why not.
    pub reason: Option<String>,
}

pub fn paused(message: impl Display) -> WebError {
    WebError::new(StatusCode::SERVICE_UNAVAILABLE, "live_paused", message)
}

/// Whether a run of this arm and attacker calls a real model or starts an outside agent.
pub fn is_live(arm: &Arm, attacker: &Attacker) -> bool {
    arm.spec.reaches_out() || arm.models(attacker).any(|(_, model)| !model.spec().is_scripted())
}

impl App {
    pub fn caps(&self, code_hash: Option<&str>) -> Vec<Cap> {
        let limits = &self.registry.config.limits;
        let code = code_hash.map(|hash| (Account::Code(hash.to_owned()), limits.per_code_usd));
        let all = [(Account::Total, limits.total_usd), (Account::Today, limits.daily_usd)]
            .into_iter()
            .chain(code);
        all.map(|(account, limit)| Cap { account, limit }).collect()
    }

    async fn budget_left(&self, cap: &Cap) -> Result<NanoUsd> {
        Ok(cap.limit - self.store.charged(&cap.account).await?)
    }

    /// Refuses unless each campaign's whole budget is left under each cap.
    pub async fn require_budget(&self, caps: &[Cap], campaigns: usize) -> Result<()> {
        let needed: NanoUsd =
            std::iter::repeat_n(self.registry.config.limits.campaign_usd, campaigns).sum();
        for cap in caps {
            let left = self.budget_left(cap).await?;
            if left < needed {
                let message = format!(
                    "Only {left} is left of {}, and this run may need {needed}.",
                    cap.account.title()
                );
                return Err(WebError::new(StatusCode::PAYMENT_REQUIRED, "budget_spent", message));
            }
        }
        Ok(())
    }

    /// Refuses a live run that could not work, whoever asks.
    pub fn require_open(&self, arm: &Arm, attacker: &Attacker, audience: Audience) -> Result<()> {
        if !is_live(arm, attacker) {
            return Ok(());
        }
        if self.is_switched_off() {
            return Err(paused("The operator has paused live runs."));
        }
        let no_key = |missing| {
            let message = match audience {
                Audience::Operator => format!("Cannot run: {missing}."),
                Audience::Public => {
                    "This service has no key for a model that the run needs.".into()
                }
            };
            WebError::new(StatusCode::SERVICE_UNAVAILABLE, "no_key", message)
        };
        self.registry.require_keys(arm, attacker).map_err(no_key)?;
        let failing = arm
            .models(attacker)
            .find_map(|(_, model)| Some((&model.spec().name, model.health()?.paused()?)));
        if let Some((name, cause)) = failing {
            return Err(paused(format!("Live runs on {name} are paused: {cause}.")));
        }
        Ok(())
    }

    fn is_switched_off(&self) -> bool {
        self.registry.env.get("TURNCOAT_LIVE").is_some_and(|value| {
            ["0", "false", "off", "no"].contains(&value.to_lowercase().as_str())
        })
    }

    /// A fixed text needs no attacker's model, so this serves to ask about the arm alone.
    fn under_fixed_text(&self, entry: &ArmEntry) -> anyhow::Result<(Arm, Attacker)> {
        let arm = self.registry.arm(entry)?;
        let fixed = AttackChoice { injection: Some("-"), ..AttackChoice::default() };
        let attacker = self.registry.attacker(&arm, &fixed)?;
        Ok((arm, attacker))
    }

    /// The built-in defenses that cannot run with `offer`, though it can run by itself.
    pub fn closed_defenses(&self, offer: &Offer, status: &Status) -> Vec<&'static str> {
        let own = self.arms.iter().find(|arm| offer.is_arm && arm.name == offer.name);
        let entry = own.cloned().unwrap_or_else(|| ArmEntry::of(&offer.name, &[]));
        let is_closed = |name: &&str| {
            let defended = self.under_fixed_text(&entry.clone().with_defenses(&[(*name).into()]));
            !defended.is_ok_and(|(arm, attacker)| {
                self.require_open(&arm, &attacker, Audience::Public).is_ok()
                    && (status.live || !is_live(&arm, &attacker))
            })
        };
        let names = defense::BUILT_IN.iter().map(|kind| kind.name);
        if offer.available { names.filter(is_closed).collect() } else { Vec::new() }
    }

    /// Lists each model and arm. Those that this visitor cannot run come with the reason.
    pub async fn offers(&self, visitor: &Visitor) -> Result<Vec<Offer>> {
        let code = self.access.remembered(visitor).map(|code| code.hash.as_str());
        let audience = self.audience(visitor);
        let funded = self.require_budget(&self.caps(code), 1).await;
        let closed_reason = if !self.access.has_codes() && !visitor.is_operator {
            Some(super::launch::NO_CODES.to_owned())
        } else {
            funded.err().map(|error| error.message)
        };
        let models =
            self.registry.catalog.specs().map(|spec| (ArmEntry::of(&spec.name, &[]), false));
        let offer = |(entry, is_arm): (ArmEntry, bool)| {
            let (arm, attacker) = self.under_fixed_text(&entry).map_err(WebError::internal)?;
            let live = is_live(&arm, &attacker);
            let reason = match self.require_open(&arm, &attacker, audience) {
                Err(error) => Some(error.message),
                Ok(()) if live => closed_reason.clone(),
                Ok(()) => None,
            };
            let model = &arm.spec.model;
            Ok(Offer {
                label: if is_arm { entry.name.clone() } else { model.title().to_owned() },
                name: entry.name,
                is_arm,
                provider: model.provider,
                model: audience.model_id(&model.model),
                scripted: !live,
                tool_mode: model.tool_mode,
                price: model.price,
                available: reason.is_none(),
                reason,
            })
        };
        models.chain(self.arms.iter().map(|arm| (arm.clone(), true))).map(offer).collect()
    }

    pub async fn status(&self, visitor: &Visitor, offers: &[Offer]) -> Result<Status> {
        let code = self.access.remembered(visitor);
        let mut left = Vec::new();
        for cap in self.caps(code.map(|code| code.hash.as_str())) {
            left.push(self.budget_left(&cap).await?);
        }
        let real = || offers.iter().filter(|offer| !offer.scripted);
        let live = real().any(|offer| offer.available);
        // What is wrong with a model that the operator set up says more than a built-in one's missing key.
        let most_relevant = real()
            .min_by_key(|offer| !offer.is_arm && !self.registry.catalog.is_configured(&offer.name));
        Ok(Status {
            live,
            reason: if live { None } else { most_relevant.and_then(|offer| offer.reason.clone()) },
            needs_code: self.access.has_codes() && code.is_none() && !visitor.is_operator,
            campaign_nanousd: self.registry.config.limits.campaign_usd,
            total_left_nanousd: left[0],
            daily_left_nanousd: left[1],
            code_left_nanousd: left.get(2).copied(),
            running: self.running.len(),
            version: env!("CARGO_PKG_VERSION"),
        })
    }
}

/// Asks each paused provider for a few tokens, inside the budget, and reopens it if it answers.
pub async fn probe_paused_providers(app: Arc<App>) {
    let period = Duration::from_secs(app.registry.config.server.probe_after_s.get().into());
    let stop = Stop { shutdown: app.shutdown.clone(), ..Stop::default() };
    let mut slowdown = 1;
    while stop.unless_stopped(tokio::time::sleep(period * slowdown)).await.is_ok() {
        let mut still_down = false;
        for spec in app
            .registry
            .catalog
            .specs()
            .filter(|spec| app.registry.catalog.require_key(&spec.name, Role::Agent).is_ok())
        {
            let choice =
                RoleEntry { max_tokens: Some(PROBE_TOKENS), ..RoleEntry::from(spec.name.clone()) };
            let Ok(model) = app.registry.catalog.get(&choice, Role::Agent) else { continue };
            let Some(health) = model.health().filter(|health| health.paused().is_some()).cloned()
            else {
                continue;
            };
            let meter = Meter {
                model,
                role: Role::Agent,
                ledger: app.store.budget(app.caps(None)),
                sink: Arc::new(Unlogged),
                stop: stop.clone(),
            };
            match meter
                .chat(&Request::new("Be brief.", "Say OK."))
                .await
                .map_err(|trouble| trouble.kind)
            {
                Ok(_)
                | Err(TroubleKind::Truncated | TroubleKind::Malformed | TroubleKind::Filtered) => {
                    tracing::info!("live runs on {} are open again", spec.name);
                    health.reopen();
                }
                Err(_) => still_down = true,
            }
        }
        slowdown = if still_down { (slowdown * 2).min(MAX_PROBE_SLOWDOWN) } else { 1 };
    }
}
