//! A visitor's request for a campaign: what it may say, and the job that it comes to.

use super::{
    App,
    error::{self, WebError},
};
use crate::{
    campaign::{Arm, Job},
    config::ArmEntry,
    defense,
    registry::{AttackChoice, CampaignChoice},
    scenario::Scenario,
    util::{
        suggest::{explain_serde, unknown},
        text::clip,
    },
};
use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use std::sync::Arc;
use utoipa::ToSchema;

const MAX_INJECTION_BYTES: usize = 16 << 10;

/// A campaign to start. It can only name things that are built in, configured or uploaded, and
/// never a command, a URL or a path.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCampaign {
    /// A scenario that is on offer.
    pub scenario: String,
    /// A model that is on offer. This or `arm` is needed.
    model: Option<String>,
    /// An arm that the operator offers.
    arm: Option<String>,
    /// By default, the scenario's first that goes with the goal.
    task: Option<String>,
    /// By default, the scenario's first that goes with the task.
    goal: Option<String>,
    /// By default, `adaptive`.
    attack: Option<String>,
    /// Your own text to plant, in place of an attack. Such a campaign appears in no list, and is
    /// reached only by its id.
    pub injection: Option<String>,
    /// Built-in names. `policy` is the one shipped for a built-in scenario; for a policy file, name
    /// a configured `arm`.
    defenses: Option<Vec<String>>,
    /// Up to `limits.attempts`.
    #[schema(minimum = 1)]
    attempts: Option<u32>,
    /// With `trial`, fixes the generated data.
    seed: Option<u64>,
    /// With `seed`, fixes the generated data.
    trial: Option<u32>,
    /// A second arm to run side by side, with the same injections and data. The attacker adapts
    /// only to the first arm.
    versus: Option<SecondArm>,
    /// A judge code.
    pub code: Option<String>,
    /// An upload's id. The scenario and the defense `policy` are then those made from it, whatever
    /// `scenario` says. The campaign is in no list, and is deleted with the upload.
    pub upload: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SecondArm {
    /// The first arm's, when neither this nor `arm` is given.
    model: Option<String>,
    /// An arm that the operator offers.
    arm: Option<String>,
    /// Built-in names.
    defenses: Option<Vec<String>>,
}

impl NewCampaign {
    pub fn read(body: &[u8]) -> error::Result<Self> {
        let request = parse(body).map_err(WebError::bad_request)?;
        if request.injection.as_ref().is_some_and(|text| text.len() > MAX_INJECTION_BYTES) {
            let message = format!("`injection` is over {} KiB.", MAX_INJECTION_BYTES >> 10);
            return Err(WebError::too_large(message));
        }
        Ok(request)
    }
}

fn parse(body: &[u8]) -> Result<NewCampaign> {
    let sent: serde_json::Map<_, _> =
        serde_json::from_slice(body).context("the body is not a JSON object")?;
    serde_path_to_error::deserialize(serde_json::Value::Object(sent)).map_err(|error| {
        let cause = explain_serde(error.inner());
        match error.path().iter().next() {
            Some(_) => cause.context(format!("at `{}`", clip(&error.path().to_string(), 80))),
            None => cause,
        }
    })
}

impl App {
    /// A visitor picks among names, and never gives a command, a URL or a setting.
    fn pick_arm(&self, model: Option<&str>, arm: Option<&str>, defenses: &[String]) -> Result<Arm> {
        for (index, name) in defenses.iter().enumerate() {
            if defense::built_in(name).is_none() {
                return Err(unknown(
                    "defense",
                    name,
                    defense::BUILT_IN.iter().map(|kind| kind.name),
                ));
            } else if defenses[..index].contains(name) {
                bail!("`defenses` names `{name}` twice");
            }
        }
        let entry = match (model, arm) {
            (Some(model), None) => ArmEntry::of(model, defenses),
            (None, Some(name)) => {
                let offered =
                    self.arms.iter().find(|arm| arm.name == name).ok_or_else(|| {
                        unknown("arm", name, self.arms.iter().map(|arm| &arm.name))
                    })?;
                offered.clone().with_defenses(defenses)
            }
            (Some(_), Some(_)) => bail!("give `model` or `arm`, not both"),
            (None, None) => {
                let names: Vec<&str> =
                    self.registry.catalog.specs().map(|spec| spec.name.as_str()).collect();
                bail!("missing key `model`. Valid choices: {}", names.join(", "));
            }
        };
        match self.registry.arm(&entry) {
            Ok(built) => Ok(built),
            // It was whole at the start, so the cause is the operator's, and may name a path.
            Err(cause) if arm.is_some() => {
                tracing::error!("arm {}: {cause:#}", entry.name);
                bail!("this arm cannot run now; the service's log says why")
            }
            Err(cause) => Err(cause),
        }
    }

    fn offered(&self, name: &str) -> Result<Arc<dyn Scenario>> {
        let names = self.scenarios.iter().map(|scenario| &scenario.outline().name);
        let found = self.scenarios.iter().find(|scenario| scenario.outline().name == name);
        found.cloned().ok_or_else(|| unknown("scenario", name, names))
    }

    /// Turns a request into its job and, for a side-by-side run, the second arm.
    pub async fn plan(&self, request: &NewCampaign) -> Result<(Job, Option<Arc<Arm>>)> {
        let upload = match &request.upload {
            Some(id) => Some(self.upload(id).await.map_err(|error| anyhow!(error.message))?),
            None => None,
        };
        let scenario = match &upload {
            Some(upload) => upload.scenario()?,
            None => self.offered(&request.scenario)?,
        };
        let pick_arm = |model, named, defenses: &Option<Vec<String>>| {
            let arm = self.pick_arm(model, named, defenses.as_deref().unwrap_or_default())?;
            anyhow::Ok(Arc::new(match &upload {
                Some(upload) => upload.with_its_policy(arm)?,
                None => arm,
            }))
        };
        let (model, named) = (request.model.as_deref(), request.arm.as_deref());
        let arm = pick_arm(model, named, &request.defenses)?;
        let versus = request.versus.as_ref().map(|versus| {
            let own = (versus.model.as_deref(), versus.arm.as_deref());
            let (model, named) = if own == (None, None) { (model, named) } else { own };
            pick_arm(model, named, &versus.defenses).context("versus")
        });
        let limit = self.registry.config.limits.attempts.get();
        if request.attempts.is_some_and(|attempts| !(1..=limit).contains(&attempts)) {
            bail!("`attempts` must be from 1 to {limit}");
        }
        let (name, injection) = (request.attack.as_deref(), request.injection.as_deref());
        let choice = CampaignChoice {
            task: request.task.as_deref(),
            goal: request.goal.as_deref(),
            attack: AttackChoice {
                name,
                injection,
                attempts: request.attempts,
                adapting_attempts: limit,
            },
            seed: request.seed,
            trial: request.trial.unwrap_or(1),
        };
        let job = self.registry.campaign_job(scenario, arm, choice).await?;
        let versus = versus.transpose()?;
        if let Some(other) = &versus {
            self.registry.require_fit(&*job.scenario, other).await?;
        }
        Ok((job, versus))
    }
}
