//! Admits a request for a campaign, and runs it in the background.

use super::{
    App, AppState,
    access::{Code, PASS_COOKIE, VISIT_COOKIE, Visitor},
    error::{ErrorBody, Result, WebError},
    idempotency,
    live::{is_live, paused},
    recordings::Wanted,
    request::NewCampaign,
    running::{Run, RunningEntry},
};
use crate::{
    campaign::{Arm, Campaign, Job, Runner},
    domain::{
        event::Body,
        verdict::{Ending, InvalidReason},
    },
    model::Stop,
    store::LogOptions,
    util::text::one_line,
};
use axum::{
    Json,
    body::Bytes,
    extract::State,
    http::{HeaderMap, HeaderName, StatusCode, header},
    response::{AppendHeaders, IntoResponse},
};
use serde::Serialize;
use std::sync::{Arc, atomic::Ordering};
use utoipa::ToSchema;

pub const NO_CODES: &str = "Real models are closed to visitors, as no judge code is set. If you are the operator, open the link that `turncoat` printed.";

#[derive(Clone, Serialize, ToSchema)]
pub struct Accepted {
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    versus_id: Option<String>,
    /// Send it as a bearer token to cancel, where cookies are not kept.
    cancel_token: String,
    /// Only scripts play in it, so it ends at once.
    scripted: bool,
}

/// The whole answer to a request that started a run.
#[derive(Clone)]
pub struct Launched {
    accepted: Accepted,
    cookies: Vec<(HeaderName, String)>,
}

impl App {
    /// Finds the judge code that pays for a live run, or `None` if this visitor needs no code.
    fn authorise(&self, visitor: &Visitor, given: Option<&str>) -> Result<Option<&Code>> {
        let refuse = |message| WebError::new(StatusCode::UNAUTHORIZED, "bad_code", message);
        if visitor.is_operator {
            return Ok(None);
        }
        if !self.access.has_codes() {
            return Err(refuse(NO_CODES));
        }
        match given.filter(|code| !code.trim().is_empty()) {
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

    async fn approve_live_run(
        &self,
        visitor: &Visitor,
        request: &NewCampaign,
        job: &Job,
        arms: &[&Arc<Arm>],
    ) -> Result<Option<&Code>> {
        if let Some(attacker) = job.attacker() {
            for arm in arms {
                self.require_open(arm, attacker, self.audience(visitor))?;
            }
        }
        let code = self.authorise(visitor, request.code.as_deref())?;
        self.require_budget(&self.caps(code.map(|code| code.hash.as_str())), arms.len()).await?;
        Ok(code)
    }
}

/// Starts a campaign in the background, and gives 202 `{id, cancel_token, scripted}`. With `versus`,
/// it also gives the second campaign's `versus_id`.
#[utoipa::path(post, path = "/api/campaigns", request_body = NewCampaign, params(
    ("Idempotency-Key" = Option<String>, Header, description = "A request that repeats a key gets the first one's answer, and starts nothing"),
), responses(
    (status = 202, body = Accepted, description = "It is running"),
    (status = "4XX", body = ErrorBody, description = "bad_request, bad_code, budget_spent, forbidden, too_large, rate_limited or busy"),
    (status = 503, body = ErrorBody, description = "live_paused, no_key or database_locked"),
))]
pub async fn start(
    State(app): AppState,
    visitor: Visitor,
    headers: HeaderMap,
    body: Bytes,
) -> Result<impl IntoResponse> {
    let launch = launch_or_offer_recording(&app, &visitor, &body);
    let Launched { accepted, cookies } = match idempotency::key_in(&headers)? {
        Some(key) => app.launched.once(visitor.client, key, &body, launch).await?,
        None => launch.await?,
    };
    Ok((StatusCode::ACCEPTED, AppendHeaders(cookies), Json(accepted)))
}

async fn launch_or_offer_recording(
    app: &Arc<App>,
    visitor: &Visitor,
    body: &[u8],
) -> Result<Launched> {
    let request = NewCampaign::read(body)?;
    let (job, versus) = app.plan(&request).await.map_err(WebError::bad_request)?;
    app.require_writable().await?;
    let wanted = Wanted::new(&request.scenario, &job.arm.spec);
    let mut refusal = match launch(app, visitor, &request, job, versus).await {
        Ok(launched) => return Ok(launched),
        Err(refusal) => refusal,
    };
    if let Some(recording) = app.closest_recording(&wanted).await? {
        refusal.recording_note = wanted.differences(&recording);
        refusal.recording_id = Some(recording.id);
    }
    Err(refusal)
}

async fn launch(
    app: &Arc<App>,
    visitor: &Visitor,
    request: &NewCampaign,
    job: Job,
    versus: Option<Arc<Arm>>,
) -> Result<Launched> {
    let arms: Vec<&Arc<Arm>> = [&job.arm].into_iter().chain(&versus).collect();
    let live = job.attacker().is_some_and(|attacker| arms.iter().any(|arm| is_live(arm, attacker)));
    let given = request.code.as_deref().filter(|code| !code.trim().is_empty());
    let code = match given {
        _ if live => app.approve_live_run(visitor, request, &job, &arms).await?,
        // A scripted run needs no code, but one that was typed is kept for the next run.
        Some(given) => {
            app.admission.guess(visitor.client, || app.access.check(given)).ok().flatten()
        }
        None => None,
    };
    if app.shutdown.is_cancelled() {
        return Err(paused("The service is stopping."));
    }
    let slots = app.admission.admit(visitor.client, arms.len() as u32, live)?;
    let run = Arc::new(Run::new(visitor, slots));
    let runner = Runner {
        store: app.store.clone(),
        caps: app.caps(code.map(|code| code.hash.as_str())),
        campaign_limit: app.registry.config.limits.campaign_usd,
        stop: Stop { cancel: run.cancel.clone(), shutdown: app.shutdown.clone() },
        log_options: LogOptions {
            listed: request.injection.is_none() && request.upload.is_none(),
            disposable: !live,
        },
        leads: app.leads.clone(),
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
        scripted: !live,
    };
    for campaign in campaigns {
        let entry = RunningEntry::new(app, campaign.log().id(), run.clone());
        app.counters.started.fetch_add(1, Ordering::Relaxed);
        app.tasks.spawn(run_campaign(app.clone(), campaign, entry, request.scenario.clone(), live));
    }
    // A pass goes only to whoever sent the code, as this answer may be given again.
    let pass = given.and(code).map(|code| (PASS_COOKIE, &code.pass));
    let cookies = [(VISIT_COOKIE, &run.visit)].into_iter().chain(pass);
    let cookies =
        cookies.map(|(name, value)| (header::SET_COOKIE, visitor.set_cookie(name, value)));
    Ok(Launched { accepted, cookies: cookies.collect() })
}

async fn run_campaign(
    app: Arc<App>,
    mut campaign: Campaign,
    entry: RunningEntry,
    scenario: String,
    live: bool,
) {
    let ending = campaign.play().await;
    if matches!(ending, Some(Ending::Invalid(InvalidReason::Upstream | InvalidReason::Budget))) {
        let wanted = Wanted::new(&scenario, &campaign.arm().spec);
        let recording = app.closest_recording(&wanted).await.ok().flatten();
        let reason = campaign.last_trouble().unwrap_or("the provider failed").to_owned();
        tracing::warn!("a live run stopped: {}", one_line(&reason));
        app.counters.fallbacks.fetch_add(1, Ordering::Relaxed);
        campaign.log().emit(Body::Fallback { reason, recording_id: recording.map(|log| log.id) });
    }
    // Free the slot before writing `finished`, so that whoever sees that event can start another.
    drop(entry);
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
        Ok(_) => {
            app.store.enforce_retention(app.registry.config.limits.scripted_campaigns_kept).await
        }
        Err(error) => Err(error),
    };
    if let Err(error) = stored {
        tracing::error!("cannot store a campaign: {error}");
    }
}
