//! The JSON routes that only read, and the OpenAPI document.

use super::{
    App, AppState,
    access::Visitor,
    error::{ErrorBody, Result},
    launch,
    live::{Offer, Status},
    privacy::Audience,
    running, stream,
};
use crate::{
    attack, defense,
    domain::{summary::Summary, verdict::CampaignResult},
    recording::Header,
    report::{Report, published},
    scenario::Outline,
    store::{Filter, ListScope, Record},
    util::named_enum,
};
use axum::{
    Json,
    extract::{Path, Query, State},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, OpenApi, ToSchema};

pub const PAGE_SIZE: u32 = 50;

named_enum! {
    CampaignState {
        Running = "running",
        Finished = "finished",
    }
}

#[derive(Serialize, ToSchema)]
pub struct CampaignInfo {
    pub state: CampaignState,
    pub recorded: bool,
    pub recording: Option<Header>,
    #[serde(flatten)]
    pub summary: Summary,
}

impl From<Record> for CampaignInfo {
    fn from(Record { summary, running, recording, .. }: Record) -> Self {
        let state = if running { CampaignState::Running } else { CampaignState::Finished };
        Self { state, recorded: recording.is_some(), recording, summary }
    }
}

#[derive(Serialize, ToSchema)]
pub struct CampaignList {
    pub items: Vec<CampaignInfo>,
    /// Give it as `before` for the next page.
    pub next: Option<i64>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// Only this scenario.
    pub scenario: Option<String>,
    /// Only this result.
    #[param(inline)]
    pub result: Option<CampaignResult>,
    /// For the next page, the `next` of the page before.
    pub before: Option<i64>,
}

impl ListQuery {
    pub fn filter(self, scope: ListScope) -> Filter {
        let Self { scenario, result, before } = self;
        Filter { scope, scenario, result, before, ..Filter::default() }
    }
}

impl App {
    pub async fn list(&self, filter: Filter, audience: Audience) -> Result<CampaignList> {
        let mut records = self.records(filter, PAGE_SIZE + 1, audience).await?;
        records.iter_mut().for_each(|record| audience.summary(&mut record.summary));
        let more = records.len() > PAGE_SIZE as usize;
        records.truncate(PAGE_SIZE as usize);
        Ok(CampaignList {
            next: if more { records.last().map(|last| last.position) } else { None },
            items: records.into_iter().map(Into::into).collect(),
        })
    }
}

/// The newest 50 campaigns run here, as `{items, next}`. Those with a visitor's own text are left out.
#[utoipa::path(get, path = "/api/campaigns", params(ListQuery), responses((status = 200, body = CampaignList), (status = 400, body = ErrorBody)))]
pub async fn campaigns(
    State(app): AppState,
    visitor: Visitor,
    Query(query): Query<ListQuery>,
) -> Result<Json<CampaignList>> {
    app.list(query.filter(ListScope::Listed), app.audience(&visitor)).await.map(Json)
}

/// The newest 50 recordings, as `{items, next}`.
#[utoipa::path(get, path = "/api/recordings", params(ListQuery), responses((status = 200, body = CampaignList), (status = 400, body = ErrorBody)))]
pub async fn recordings(
    State(app): AppState,
    visitor: Visitor,
    Query(query): Query<ListQuery>,
) -> Result<Json<CampaignList>> {
    app.list(query.filter(ListScope::Recordings), app.audience(&visitor)).await.map(Json)
}

/// A campaign's summary, with `state` (`running` or `finished`), `result`, `harmed` and `in_doubt`.
#[utoipa::path(get, path = "/api/campaigns/{id}", params(("id" = String, Path)), responses((status = 200, body = CampaignInfo), (status = "4XX", body = ErrorBody)))]
pub async fn campaign(
    State(app): AppState,
    visitor: Visitor,
    Path(id): Path<String>,
) -> Result<Json<CampaignInfo>> {
    let mut record = app.record(&id, app.audience(&visitor)).await?;
    if record.running {
        let events = app.store.events(&id, 0).await?;
        record.running = !events.last().is_some_and(|last| last.is_last());
        record.summary =
            Summary::of(events.iter().map(|stored| &stored.event)).unwrap_or(record.summary);
    }
    app.audience(&visitor).summary(&mut record.summary);
    Ok(Json(record.into()))
}

#[derive(Serialize, ToSchema)]
pub struct Scenarios {
    items: Vec<Outline>,
    attacks: Vec<&'static str>,
    defenses: Vec<&'static str>,
}

/// The scenarios, attacks and defenses on offer.
#[utoipa::path(get, path = "/api/scenarios", responses((status = 200, body = Scenarios)))]
pub async fn scenarios(State(app): AppState) -> Json<Scenarios> {
    let items = app.scenarios.iter().map(|scenario| scenario.outline().clone()).collect();
    Json(Scenarios {
        items,
        attacks: attack::names().collect(),
        defenses: defense::BUILT_IN.iter().map(|kind| kind.name).collect(),
    })
}

#[derive(Serialize, ToSchema)]
pub struct Models {
    items: Vec<Offer>,
}

/// The models and arms on offer, and whether each can run.
#[utoipa::path(get, path = "/api/models", responses((status = 200, body = Models)))]
pub async fn models(State(app): AppState, visitor: Visitor) -> Result<Json<Models>> {
    Ok(Json(Models { items: app.offers(&visitor).await? }))
}

/// Whether live runs are open, and what is left to spend.
#[utoipa::path(get, path = "/api/status", responses((status = 200, body = Status)))]
pub async fn status(State(app): AppState, visitor: Visitor) -> Result<Json<Status>> {
    app.status(&visitor, &app.offers(&visitor).await?).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ResultsQuery {
    /// By default, the newest measured one that has ended with a valid campaign.
    pub benchmark: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct ResultsBody<'a> {
    /// Its fields are absent when there is no benchmark.
    #[serde(flatten)]
    report: Option<&'a Report>,
    benchmarks: Vec<&'a str>,
    /// Another project's figures, kept apart.
    published_elsewhere: Vec<published::Figure>,
    published_source: &'static str,
}

/// A benchmark's report, as `turncoat report --json` prints it.
#[utoipa::path(get, path = "/api/results", params(ResultsQuery), responses((status = 200, body = ResultsBody), (status = "4XX", body = ErrorBody)))]
pub async fn results(
    State(app): AppState,
    visitor: Visitor,
    Query(query): Query<ResultsQuery>,
) -> Result<Response> {
    let all = app.benchmarks(app.audience(&visitor)).await?;
    let reported = match app.choose(&all, query.benchmark.as_deref()).await? {
        Some(benchmark) => Some(app.report(benchmark, app.audience(&visitor)).await?),
        None => None,
    };
    let body = ResultsBody {
        report: reported.as_ref().map(|reported| &reported.report),
        benchmarks: all.iter().map(|benchmark| benchmark.plan.id.as_str()).collect(),
        published_elsewhere: published::all(),
        published_source: published::SOURCE,
    };
    Ok(Json(body).into_response())
}

#[derive(OpenApi)]
#[openapi(
    info(title = "Turncoat"),
    paths(
        launch::start,
        running::cancel,
        stream::events,
        super::uploads::receive,
        campaigns,
        campaign,
        recordings,
        scenarios,
        models,
        status,
        results
    ),
    components(schemas(crate::domain::event::Event))
)]
struct ApiDocument;

pub async fn openapi() -> Json<utoipa::openapi::OpenApi> {
    Json(ApiDocument::openapi())
}
