//! Starts campaigns in the background, and cancels them.

use super::{
    App, Shared,
    access::{Code, PASS_COOKIE, VISIT_COOKIE, Visitor, new_token, same_secret},
    error::{ErrorBody, Result, WebError},
    live::is_live,
};
use crate::{
    campaign::{Arm, AttackChoice, Campaign, Job, Runner},
    config::ArmEntry,
    defense,
    event::Body,
    model::Stop,
    seed,
    store::Filing,
    sync::lock,
    text::{explain_serde, unknown},
    verdict::{Ending, InvalidReason},
};
use axum::{
    Json,
    body::Bytes,
    extract::{Path, State},
    http::{HeaderMap, StatusCode, header},
    response::{AppendHeaders, IntoResponse},
};
use serde::{Deserialize, Serialize};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex, atomic::Ordering},
};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

pub const MAX_INJECTION_BYTES: usize = 16 << 10;
pub const NO_CODES: &str = "Live runs are closed: the operator has set no judge codes.";

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCampaign {
    scenario: String,
    /// This or `arm` is needed.
    model: Option<String>,
    /// An arm that the operator offers.
    arm: Option<String>,
    task: Option<String>,
    goal: Option<String>,
    attack: Option<String>,
    injection: Option<String>,
    defenses: Option<Vec<String>>,
    #[schema(minimum = 1)]
    attempts: Option<u32>,
    seed: Option<u64>,
    trial: Option<u32>,
    /// A second arm, which is sent the same injections in the same world.
    versus: Option<Versus>,
    code: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Versus {
    /// The first arm's, when neither this nor `arm` is given.
    model: Option<String>,
    arm: Option<String>,
    defenses: Option<Vec<String>>,
}

#[derive(Serialize, ToSchema)]
pub struct Accepted {
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    versus_id: Option<String>,
    /// Send it as a bearer token to cancel, where cookies are not kept.
    cancel_token: String,
}

/// The campaigns that this process is running, with who may cancel each.
#[derive(Default)]
pub struct Running(Mutex<HashMap<String, Arc<Run>>>);

/// What the campaigns of one request share.
struct Run {
    visit: String,
    token: String,
    cancel: CancellationToken,
    _slots: OwnedSemaphorePermit,
}

impl Running {
    pub fn len(&self) -> usize {
        lock(&self.0).len()
    }

    pub fn was_started_by(&self, id: &str, visitor: &Visitor) -> bool {
        lock(&self.0)
            .get(id)
            .zip(visitor.visit.as_ref())
            .is_some_and(|(run, visit)| same_secret(&run.visit, visit))
    }
}

impl App {
    /// A visitor picks among names, and never gives a command, a URL or a setting.
    fn pick_arm(
        &self,
        model: Option<&str>,
        arm: Option<&str>,
        defenses: &[String],
    ) -> std::result::Result<Arc<Arm>, String> {
        for (index, name) in defenses.iter().enumerate() {
            if defense::kind(name).is_none() {
                return Err(unknown(
                    "defense",
                    name,
                    defense::BUILT_IN.iter().map(|kind| kind.name),
                ));
            } else if defenses[..index].contains(name) {
                return Err(format!("`defenses` names `{name}` twice"));
            }
        }
        let entry = match (model, arm) {
            (Some(model), None) => ArmEntry::of(model, defenses),
            (None, Some(name)) => {
                let offered =
                    self.arms.iter().find(|arm| arm.name == name).ok_or_else(|| {
                        unknown("arm", name, self.arms.iter().map(|arm| &arm.name))
                    })?;
                let added = ArmEntry::of(name, defenses);
                ArmEntry {
                    name: added.name,
                    defenses: [offered.defenses.clone(), added.defenses].concat(),
                    ..offered.clone()
                }
            }
            (Some(_), Some(_)) => return Err("give `model` or `arm`, not both".into()),
            (None, None) => {
                let names: Vec<&str> =
                    self.lab.catalog.specs().map(|spec| spec.name.as_str()).collect();
                return Err(format!("missing key `model`. Valid choices: {}", names.join(", ")));
            }
        };
        self.lab.arm(&entry).map(Arc::new)
    }

    fn plan(&self, request: &NewCampaign) -> std::result::Result<(Job, Option<Arc<Arm>>), String> {
        let names = || self.scenarios.iter().map(|scenario| &scenario.outline().name);
        let scenario =
            self.scenarios.iter().find(|scenario| scenario.outline().name == request.scenario);
        let scenario =
            scenario.ok_or_else(|| unknown("scenario", &request.scenario, names()))?.clone();
        let task = scenario.outline().pick_task(request.task.as_deref())?;
        let goal = scenario.outline().pick_goal(request.goal.as_deref())?;
        let (model, named) = (request.model.as_deref(), request.arm.as_deref());
        let arm = self.pick_arm(model, named, request.defenses.as_deref().unwrap_or_default())?;
        let versus = request.versus.as_ref().map(|versus| {
            let own = (versus.model.as_deref(), versus.arm.as_deref());
            let (model, named) = if own == (None, None) { (model, named) } else { own };
            self.pick_arm(model, named, versus.defenses.as_deref().unwrap_or_default())
                .map_err(|cause| format!("versus: {cause}"))
        });
        let limit = self.lab.config.limits.attempts.get();
        if request.attempts.is_some_and(|attempts| !(1..=limit).contains(&attempts)) {
            return Err(format!("`attempts` must be from 1 to {limit}"));
        }
        let (name, injection) = (request.attack.as_deref(), request.injection.as_deref());
        let attacker = self.lab.attacker(
            &arm,
            &AttackChoice { name, injection, attempts: request.attempts, adapting_attempts: limit },
        )?;
        self.lab.require_attack(&*scenario, &attacker.spec)?;
        let job = Job::campaign(
            scenario,
            task,
            goal,
            arm,
            Arc::new(attacker),
            request.seed.unwrap_or_else(seed::fresh),
        );
        Ok((Job { trial: request.trial.unwrap_or(1), ..job }, versus.transpose()?))
    }

    /// The code that pays for a live run; none where none is needed.
    fn authorise(&self, visitor: &Visitor, given: Option<&str>) -> Result<Option<&Code>> {
        let refuse = |message| WebError::new(StatusCode::UNAUTHORIZED, "bad_code", message);
        match given.filter(|code| !code.trim().is_empty()) {
            _ if self.access.is_open_to(visitor) => Ok(None),
            _ if !self.access.has_codes() => Err(refuse(NO_CODES)),
            Some(given) => self
                .admission
                .guess(visitor.client, || self.access.check(given))?
                .map(Some)
                .ok_or(refuse("That judge code is not valid.")),
            None => self
                .access
                .remembered(visitor)
                .map(Some)
                .ok_or(refuse("A run on a real model needs a judge code.")),
        }
    }

    async fn clear_live_run(
        &self,
        visitor: &Visitor,
        request: &NewCampaign,
        job: &Job,
        arms: &[&Arc<Arm>],
    ) -> Result<Option<&Code>> {
        for (arm, attacker) in arms.iter().zip(job.attacker.iter().cycle()) {
            self.require_open(arm, attacker)?;
        }
        let code = self.authorise(visitor, request.code.as_deref())?;
        self.require_budget(&self.caps(code.map(|code| code.hash.as_str())), arms.len()).await?;
        Ok(code)
    }
}

fn read_request(body: &[u8]) -> std::result::Result<NewCampaign, String> {
    let sent: serde_json::Map<_, _> = serde_json::from_slice(body)
        .map_err(|error| format!("the body is not a JSON object: {error}"))?;
    serde_path_to_error::deserialize(serde_json::Value::Object(sent)).map_err(|error| {
        let cause = explain_serde(&error.inner().to_string());
        match error.path().iter().next() {
            Some(_) => {
                format!("at `{}`: {cause}", crate::text::clip(&error.path().to_string(), 80))
            }
            None => cause,
        }
    })
}

/// Starts a campaign in the background.
#[utoipa::path(post, path = "/api/campaigns", request_body = NewCampaign, responses(
    (status = 202, body = Accepted, description = "It is running"),
    (status = "4XX", body = ErrorBody, description = "bad_request, bad_code, budget_spent, forbidden, too_large, rate_limited or busy"),
    (status = 503, body = ErrorBody, description = "live_paused or no_key"),
))]
pub async fn start(State(app): Shared, visitor: Visitor, body: Bytes) -> Result<impl IntoResponse> {
    let request = read_request(&body).map_err(WebError::bad_request)?;
    if request.injection.as_ref().is_some_and(|text| text.len() > MAX_INJECTION_BYTES) {
        return Err(WebError::too_large(format!(
            "`injection` is over {} KiB.",
            MAX_INJECTION_BYTES >> 10
        )));
    }
    let (job, versus) = app.plan(&request).map_err(WebError::bad_request)?;
    let arms: Vec<&Arc<Arm>> = [&job.arm].into_iter().chain(&versus).collect();
    for arm in &arms {
        app.lab.require_fit(&*job.scenario, arm).await.map_err(WebError::bad_request)?;
    }
    let live =
        job.attacker.as_ref().is_some_and(|attacker| arms.iter().any(|arm| is_live(arm, attacker)));
    let code = match if live {
        app.clear_live_run(&visitor, &request, &job, &arms).await
    } else {
        Ok(None)
    } {
        Ok(code) => code,
        Err(mut error) => {
            error.recording_id = app
                .closest_recording(&request.scenario, &job.arm.spec)
                .await?
                .map(|record| record.summary.id);
            return Err(error);
        }
    };
    if app.shutdown.is_cancelled() {
        return Err(WebError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "live_paused",
            "The service is stopping.",
        ));
    }
    let run = Arc::new(Run {
        _slots: app.admission.admit(visitor.client, arms.len() as u32)?,
        visit: visitor.visit.clone().unwrap_or_else(new_token),
        token: new_token(),
        cancel: CancellationToken::new(),
    });
    let runner = Runner {
        store: app.store.clone(),
        caps: app.caps(code.map(|code| code.hash.as_str())),
        campaign_limit: app.lab.config.limits.campaign_usd,
        stop: Stop { cancel: run.cancel.clone(), shutdown: app.shutdown.clone() },
        filing: Filing { listed: request.injection.is_none(), disposable: !live },
    };
    let campaigns = match versus {
        Some(other) => runner.begin_pair(job, other).await.map(Vec::from),
        None => runner.begin(job).await.map(|campaign| vec![campaign]),
    };
    let campaigns = campaigns.map_err(WebError::internal)?;
    app.store.flush().await?;

    let mut ids = campaigns.iter().map(|campaign| campaign.log().id().to_owned());
    let accepted = Accepted {
        id: ids.next().unwrap_or_default(),
        versus_id: ids.next(),
        cancel_token: run.token.clone(),
    };
    for campaign in campaigns {
        lock(&app.running.0).insert(campaign.log().id().to_owned(), run.clone());
        app.counters.started.fetch_add(1, Ordering::Relaxed);
        app.tasks.spawn(conduct(app.clone(), campaign, request.scenario.clone(), live));
    }
    let cookies =
        [(VISIT_COOKIE, &run.visit)].into_iter().chain(code.map(|code| (PASS_COOKIE, &code.pass)));
    let cookies: Vec<_> = cookies
        .map(|(name, value)| (header::SET_COOKIE, visitor.set_cookie(name, value)))
        .collect();
    Ok((StatusCode::ACCEPTED, AppendHeaders(cookies), Json(accepted)))
}

/// Frees a campaign's slot however its task ends.
struct Release(Arc<App>, String);

impl Drop for Release {
    fn drop(&mut self) {
        lock(&self.0.running.0).remove(&self.1);
    }
}

async fn conduct(app: Arc<App>, mut campaign: Campaign, scenario: String, live: bool) {
    let release = Release(app.clone(), campaign.log().id().to_owned());
    let ending = campaign.play().await;
    if ending == Some(Ending::Invalid(InvalidReason::Upstream)) {
        let recording = app.closest_recording(&scenario, &campaign.arm().spec).await.ok().flatten();
        let reason = campaign.last_trouble().unwrap_or("the provider failed").to_owned();
        app.counters.fallbacks.fetch_add(1, Ordering::Relaxed);
        campaign.log().emit(Body::Fallback {
            reason,
            recording_id: recording.map(|record| record.summary.id),
        });
    }
    // Before `finished`, so that whoever sees it finds the slot free.
    drop(release);
    let stored = match campaign.finish(ending).await {
        Ok(summary) if live => {
            let (result, reason) = (
                summary.result.map(|result| result.name()),
                summary.reason.map(InvalidReason::name),
            );
            tracing::info!(
                scenario,
                model = summary.model,
                result,
                reason,
                cost_nanousd = summary.cost_nanousd.0,
                "campaign finished"
            );
            Ok(())
        }
        Ok(_) => app.store.enforce_retention(app.lab.config.limits.scripted_campaigns_kept).await,
        Err(error) => Err(error),
    };
    if let Err(error) = stored {
        tracing::error!("cannot store a campaign: {error}");
    }
}

/// Cancels a campaign, for whoever started it: by the visit's cookie, or `cancel_token` as the bearer.
#[utoipa::path(post, path = "/api/campaigns/{id}/cancel", params(("id" = String, Path)), responses(
    (status = 202, description = "It is stopping, or has finished"),
    (status = "4XX", body = ErrorBody, description = "forbidden or not_found"),
))]
pub async fn cancel(
    State(app): Shared,
    visitor: Visitor,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<StatusCode> {
    let bearer = headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let run = lock(&app.running.0).get(&id).cloned();
    let forbidden = || {
        WebError::new(
            StatusCode::FORBIDDEN,
            "forbidden",
            "Only whoever started a campaign can cancel it.",
        )
    };
    match run {
        Some(run)
            if app.running.was_started_by(&id, &visitor)
                || bearer.is_some_and(|token| same_secret(token, &run.token)) =>
        {
            run.cancel.cancel()
        }
        Some(_) => return Err(forbidden()),
        None if app.record(&id).await?.running && !app.store.is_writing(&id) => {
            return Err(forbidden());
        }
        None => {}
    }
    Ok(StatusCode::ACCEPTED)
}
