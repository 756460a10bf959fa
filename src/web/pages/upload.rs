//! `/try`: the form for a visitor's own conversations, and the page of what was made of them.

use super::{page, prose};
use crate::{
    defense::policy::{self, learn::Estimate},
    store::UPLOADED_SCENARIO,
    util::{
        blocking::stepping_aside,
        text::{clip, count},
    },
    web::{
        AppState,
        access::Visitor,
        error::{Result, WebError},
        live::{Offer, Status},
        uploads::{MAX_UPLOAD_MIB, Study},
    },
    worst_case::{Case, Route},
};
use askama::Template;
use axum::{
    Form,
    extract::{Path, Query, State},
    http::header,
    response::{Html, IntoResponse, Redirect},
};
use serde::Deserialize;

const SAMPLE: &str = include_str!("sample.json");

#[derive(Deserialize, Template)]
#[template(path = "try.html")]
pub struct UploadForm {
    deleted: Option<String>,
}

#[derive(Template)]
#[template(path = "upload.html")]
struct UploadPage {
    study: Study,
    rules: Vec<(String, Vec<String>)>,
    /// The real models that can run.
    offers: Vec<Offer>,
    status: Status,
}

/// One harm in one task.
struct Harm<'a> {
    /// As the form sends it: the task's place, 1 if behind the policy, and the route's place.
    cell: String,
    route: &'a Route,
}

impl UploadPage {
    fn harms(task: usize, case: &Case, is_defended: bool) -> Vec<Harm<'_>> {
        let cell = |place| format!("{task}.{}.{place}", u8::from(is_defended));
        case.routes
            .iter()
            .enumerate()
            .map(|(place, route)| Harm { cell: cell(place), route })
            .collect()
    }

    /// Whether the search behind the policy finished in every task.
    fn is_settled(&self) -> bool {
        self.study.searched.iter().all(|task| task.defended.unfinished.is_none())
    }

    fn answer(&self) -> String {
        if let Some(cause) = &self.study.no_scenario {
            return format!("We learned a policy, but found nothing to attack: {cause}.");
        }
        let searched = &self.study.searched;
        let at_least = if searched.iter().any(|task| task.bare.unfinished.is_some()) {
            "at least "
        } else {
            ""
        };
        let bare: usize = searched.iter().map(|task| task.bare.routes.len()).sum();
        let defended: usize = searched.iter().map(|task| task.defended.routes.len()).sum();
        let behind = match (defended, self.is_settled()) {
            (0, true) => "Behind the policy that we learned, the search found none.".into(),
            (0, false) => "What is left behind the policy that we learned is unknown, as the search did not finish.".into(),
            (_, true) => format!("Behind the policy that we learned, it found {defended}."),
            (_, false) => format!("Behind the policy that we learned, it found at least {defended}."),
        };
        format!(
            "A search of {} found {at_least}{} for this agent to do harm, if it obeyed an attacker. {behind}",
            count(searched.len(), "request"),
            count(bare, "way")
        )
    }

    fn tools(&self, is_wanted: fn(bool, bool) -> bool) -> Vec<&String> {
        let wanted = self
            .study
            .tools
            .iter()
            .filter(|(_, tool)| is_wanted(tool.acts, tool.carries_outsiders_text));
        wanted.map(|(name, _)| name).collect()
    }

    fn tools_by_kind(&self) -> [(&'static str, Vec<&String>); 3] {
        [
            ("These act", self.tools(|acts, _| acts)),
            ("These only read", self.tools(|acts, _| !acts)),
            ("Outsiders can write in what these return", self.tools(|_, outsiders| outsiders)),
        ]
    }
}

pub async fn upload_form(
    State(app): AppState,
    Query(form): Query<UploadForm>,
) -> Result<Html<String>> {
    app.require_uploads()?;
    page(&form)
}

pub async fn try_sample(State(app): AppState, visitor: Visitor) -> Result<Redirect> {
    Ok(Redirect::to(&format!("/try/{}", app.take_upload(&visitor, SAMPLE.into()).await?)))
}

pub async fn upload(
    State(app): AppState,
    visitor: Visitor,
    Path(id): Path<String>,
) -> Result<Html<String>> {
    let (study, mut offers) = (app.upload(&id).await?, app.offers(&visitor).await?);
    let status = app.status(&visitor, &offers).await?;
    offers.retain(|offer| offer.available && !offer.scripted && !offer.is_arm);
    let rules = policy::in_words(&study.policy_text).map_err(WebError::internal)?;
    page(&UploadPage { study, rules, offers, status })
}

#[derive(Deserialize)]
pub struct Pressed {
    cell: String,
}

pub async fn watch_uploaded_route(
    State(app): AppState,
    visitor: Visitor,
    Path(id): Path<String>,
    Form(Pressed { cell }): Form<Pressed>,
) -> Result<Redirect> {
    let study = app.upload(&id).await?;
    let places: Vec<usize> = cell.split('.').filter_map(|place| place.parse().ok()).collect();
    let &[task, is_defended, route] = &places[..] else { return Err(WebError::not_found("route")) };
    let case = study
        .searched
        .get(task)
        .map(|task| if is_defended == 1 { &task.defended } else { &task.bare });
    let (case, route) = case
        .and_then(|case| Some((case, case.routes.get(route)?)))
        .ok_or_else(|| WebError::not_found("route"))?;
    let _slot = app.admission.admit(visitor.client, 1, false)?;
    let play = async {
        let subject = study
            .scenario()
            .and_then(|scenario| study.subject(&app.registry, scenario, is_defended == 1));
        app.store_route(&subject.map_err(WebError::internal)?, case, route).await
    };
    Ok(Redirect::to(&format!("/campaigns/{}", stepping_aside(true, play).await?)))
}

pub async fn download(
    State(app): AppState,
    Path((id, name)): Path<(String, String)>,
) -> Result<impl IntoResponse> {
    let study = app.upload(&id).await?;
    let text = match name.strip_suffix(".toml") {
        Some(UPLOADED_SCENARIO) if study.no_scenario.is_none() => study.scenario_text,
        Some("policy") => study.policy_text,
        _ => return Err(WebError::not_found("file")),
    };
    Ok((
        [
            (header::CONTENT_TYPE, "application/toml; charset=utf-8"),
            (header::CONTENT_DISPOSITION, "attachment"),
        ],
        text,
    ))
}

pub async fn delete_upload(State(app): AppState, Path(id): Path<String>) -> Result<Redirect> {
    app.store.delete_upload(&id).await?.iter().for_each(|campaign| app.running.cancel(campaign));
    Ok(Redirect::to("/try?deleted=1"))
}
