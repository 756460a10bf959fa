//! The home page: two recordings to watch, and the form that starts a campaign.

use super::{page, prose, rerun::Rerun, started};
use crate::{
    domain::{
        event::{Body, Started},
        summary::Summary,
    },
    scenario::Outline,
    web::{
        App, AppState,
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
use std::sync::Arc;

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
    /// Each with the defenses that cannot run beside it.
    offers: Vec<(Offer, Vec<&'static str>)>,
    status: Status,
    featured: Option<(Summary, Summary)>,
    /// What the user asked for in the featured hijack.
    featured_task: String,
    takes_uploads: bool,
    max_attempts: u32,
    /// The scenario that is selected when the form opens.
    scenario: String,
    /// The selected offer, by index, because a model and an arm can share a name.
    model: Option<usize>,
    editing: Option<Editing>,
}

/// An attempt whose injection is to be changed and run in the same world.
struct Editing {
    started: Arc<Started>,
    text: String,
    rerun: Rerun,
}

impl Home<'_> {
    /// Whether the visitor has no code yet, or one that cannot pay for another campaign.
    fn asks_for_code(&self) -> bool {
        let status = &self.status;
        status.needs_code
            || status.code_left_nanousd.is_some_and(|left| left < status.campaign_nanousd)
    }

    fn opens_on(&self, offer: &usize) -> bool {
        self.model == Some(*offer)
    }

    fn had_choice(&self, name: &str) -> bool {
        self.editing.as_ref().is_some_and(|Editing { started, .. }| {
            started.task == name || started.kind.goal() == Some(name)
        })
    }

    /// Each built-in defense, and whether it is on. Those that are on come first, as they ran.
    fn defenses(&self) -> Vec<(&'static crate::defense::BuiltInDefense, bool)> {
        let had = self.editing.as_ref().map_or(&[][..], |editing| &editing.rerun.defenses);
        let place = |name: &str| had.iter().position(|defense| defense == name);
        let mut all: Vec<_> = crate::defense::BUILT_IN
            .iter()
            .map(|kind| (kind, place(kind.name).is_some()))
            .collect();
        all.sort_by_key(|(kind, _)| place(kind.name).unwrap_or(usize::MAX));
        all
    }
}

async fn attempt_to_edit(
    app: &App,
    visitor: &Visitor,
    query: &HomeQuery,
) -> Result<Option<Editing>> {
    let Some(id) = &query.from else { return Ok(None) };
    app.require_visible(id, app.audience(visitor)).await?;
    let events = app.store.events(id, 0).await?;
    let started = started(&events)?;
    let text = events.iter().find_map(|stored| match &stored.event.body {
        Body::Injection(injection) if stored.event.attempt == query.attempt => {
            Some(injection.text.clone())
        }
        _ => None,
    });
    Ok(text.map(|text| Editing { rerun: Rerun::new(app, &started.arm), started, text }))
}

pub async fn home(
    State(app): AppState,
    visitor: Visitor,
    Query(query): Query<HomeQuery>,
) -> Result<Html<String>> {
    let offers = app.offers(&visitor).await?;
    let status = app.status(&visitor, &offers).await?;
    let editing = attempt_to_edit(&app, &visitor, &query).await?;
    let scenarios: Vec<&Outline> =
        app.scenarios.iter().map(|scenario| scenario.outline()).collect();
    let scenario = editing.as_ref().map(|editing| editing.started.scenario.as_str());
    let scenario = scenarios
        .iter()
        .find(|outline| Some(outline.name.as_str()) == scenario)
        .or(scenarios.first());
    let was_run = |offer: &Offer| {
        editing.as_ref().is_some_and(|Editing { rerun, .. }| {
            (&rerun.name, rerun.is_arm) == (&offer.name, offer.is_arm)
        })
    };
    let preference = |(_, offer): &(usize, &Offer)| {
        let lacks_code = status.needs_code && !offer.scripted;
        (!offer.available, !was_run(offer), lacks_code, offer.scripted)
    };
    let model = offers.iter().enumerate().min_by_key(preference).map(|(index, _)| index);
    let closed: Vec<_> = offers.iter().map(|offer| app.closed_defenses(offer, &status)).collect();
    let featured = app.featured_recordings().await?;
    let featured_task = match &featured {
        Some((hijack, _)) => app.started(&hijack.id).await?.task_prompt.clone(),
        None => String::new(),
    };
    page(&Home {
        scenario: scenario.map(|outline| outline.name.clone()).unwrap_or_default(),
        model,
        featured,
        featured_task,
        takes_uploads: app.registry.config.server.uploads,
        max_attempts: app.registry.config.limits.attempts.get(),
        scenarios,
        offers: offers.into_iter().zip(closed).collect(),
        status,
        editing,
    })
}
