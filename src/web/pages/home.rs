//! The home page: two recordings to watch, and the form that starts a campaign.

use super::page;
use crate::{
    event::Body,
    scenario::Outline,
    summary::Summary,
    web::{
        App, Shared,
        access::Visitor,
        error::Result,
        live::{Offer, Status},
    },
};
use askama::Template;
use axum::{
    extract::{Query, State},
    response::Html,
};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct HomeQuery {
    /// A campaign and one of its attempts, whose injection is to be edited.
    from: Option<String>,
    attempt: Option<u32>,
}

#[derive(Template)]
#[template(path = "home.html")]
struct Home<'a> {
    scenarios: Vec<&'a Outline>,
    offers: Vec<Offer>,
    status: Status,
    featured: Option<(Summary, Summary)>,
    max_attempts: u32,
    /// What the form opens with.
    scenario: String,
    model: String,
    editing: Option<(Summary, String)>,
}

impl Home<'_> {
    fn was(&self, has: impl Fn(&Summary) -> bool) -> bool {
        self.editing.as_ref().is_some_and(|(log, _)| has(log))
    }

    fn had_choice(&self, name: &str) -> bool {
        self.was(|log| log.task == name || log.goal.as_deref() == Some(name))
    }

    fn had_defenses(&self) -> bool {
        self.was(|log| !log.defenses.is_empty())
    }

    fn had_defense(&self, name: &str) -> bool {
        self.was(|log| log.defenses.iter().any(|defense| defense == name))
    }
}

async fn attempt_to_edit(app: &App, query: &HomeQuery) -> Result<Option<(Summary, String)>> {
    let Some(id) = &query.from else { return Ok(None) };
    let summary = app.record(id).await?.summary;
    let text = app.store.events(id, 0).await?.iter().find_map(|stored| match &stored.event.body {
        Body::Injection(injection) if stored.event.attempt == query.attempt => {
            Some(injection.text.clone())
        }
        _ => None,
    });
    Ok(text.map(|text| (summary, text)))
}

pub async fn home(
    State(app): Shared,
    visitor: Visitor,
    Query(query): Query<HomeQuery>,
) -> Result<Html<String>> {
    let offers = app.offers(&visitor).await?;
    let status = app.status(&visitor, &offers).await?;
    let editing = attempt_to_edit(&app, &query).await?;
    let scenarios: Vec<&Outline> =
        app.scenarios.iter().map(|scenario| scenario.outline()).collect();
    let (scenario, model) =
        editing.as_ref().map(|(log, _)| (log.scenario.as_str(), log.model.as_str())).unzip();
    let scenario = scenarios
        .iter()
        .find(|outline| Some(outline.name.as_str()) == scenario)
        .or(scenarios.first());
    let preference =
        |offer: &&Offer| (!offer.available, Some(offer.name.as_str()) != model, offer.scripted);
    page(&Home {
        scenario: scenario.map(|outline| outline.name.clone()).unwrap_or_default(),
        model: offers
            .iter()
            .min_by_key(preference)
            .map(|offer| offer.name.clone())
            .unwrap_or_default(),
        featured: app.featured_recordings(None).await?,
        max_attempts: app.lab.config.limits.attempts.get(),
        scenarios,
        offers,
        status,
        editing,
    })
}
