//! A campaign's page. The same templates draw it whole, and piece by piece for its stream.

use super::{
    head::{Head, PageContext},
    page, started,
    steps::EpisodeView,
    when,
};
use crate::{
    domain::{
        episode_log,
        event::{Body, Event, Started},
        spec::Source,
        summary::{Shrunk, Summary},
    },
    report::Rate,
    store::{Record, Stored},
    web::{
        App, AppState,
        access::Visitor,
        error::{Result, WebError},
    },
};
use askama::Template;
use axum::{
    extract::{Path, Query, State},
    response::Html,
};
use serde::Deserialize;
use std::{borrow::Cow, sync::Arc};

/// A quick replay takes about this long, whatever the model took.
const QUICK_REPLAY_MS: u64 = 10_000;

/// Turns each further event into the parts of the page that it changes.
pub struct PageUpdater {
    id: String,
    events: Vec<Arc<Stored>>,
    context: PageContext,
}

fn episodes<'a>(context: &'a PageContext, events: &'a [Arc<Stored>]) -> Vec<EpisodeView<'a>> {
    let logs = episode_log::episodes(events.iter().map(|stored| &stored.event));
    logs.into_iter().map(|log| EpisodeView::new(&context.stored_summary, log)).collect()
}

impl PageUpdater {
    /// Makes an updater for a page that already shows the first `shown` events.
    pub async fn new(
        app: &Arc<App>,
        visitor: &Visitor,
        record: Record,
        shown: u64,
    ) -> Result<Self> {
        let id = record.summary.id.clone();
        let mut events = app.store.events(&id, 0).await?;
        events.truncate(usize::try_from(shown).unwrap_or(usize::MAX));
        let baseline = match &record.summary.baseline_id {
            Some(id) => app.store.record(id).await?.and_then(|record| record.summary.baseline),
            None => None,
        };
        let context = PageContext {
            shared_clean_task: baseline.map(|baseline| baseline.task_done),
            is_replay: !record.running,
            can_cancel: app.running.was_started_by(&id, visitor),
            app: app.clone(),
            stored_summary: record.summary,
        };
        Ok(Self { id, events, context })
    }

    fn head(&self, episodes: &[EpisodeView]) -> askama::Result<String> {
        match Head::new(&self.events, episodes, &self.context) {
            Some(head) => head.render(),
            None => Ok(String::new()),
        }
    }

    /// The event's JSON with `html` added. Viewers share one cached copy, except the visitor who
    /// started the campaign, whose page has a Cancel button.
    pub fn data<'a>(&mut self, stored: &'a Arc<Stored>) -> askama::Result<Cow<'a, str>> {
        self.events.push(stored.clone());
        if !self.context.can_cancel
            && let Some(drawn) = stored.drawn.get()
        {
            return Ok(drawn.into());
        }
        let mut data = serde_json::json!(stored.event);
        data["html"] = self.changed_html(&stored.event)?.into();
        Ok(if self.context.can_cancel {
            data.to_string().into()
        } else {
            stored.drawn.get_or_init(|| data.to_string()).into()
        })
    }

    fn changed_html(&self, event: &Event) -> askama::Result<String> {
        let changes_head = !matches!(
            event.body,
            Body::ToolCall { .. } | Body::ToolResult(_) | Body::DefenseDecision(_)
        );
        let from = if changes_head {
            0
        } else {
            self.events
                .iter()
                .position(|earlier| earlier.event.attempt == event.attempt)
                .unwrap_or(0)
        };
        let mut episodes = episodes(&self.context, &self.events[from..]);
        let mut html = if changes_head { self.head(&episodes)? } else { String::new() };
        if event.attempt.is_some()
            && let Some(mut episode) = episodes.pop()
        {
            // A verdict can mark any step; any other event touches one.
            episode
                .steps
                .retain(|step| step.seqs.contains(&event.seq) || step.harm > Default::default());
            episode.render_into(&mut html)?;
        }
        Ok(html)
    }
}

#[derive(Deserialize)]
pub struct PageQuery {
    replay: Option<String>,
    /// The live campaign that this recording stands in for.
    instead_of: Option<String>,
}

struct Column {
    started: Arc<Started>,
    record: Record,
    /// The `seq` of the last event on the page, after which its stream starts.
    after: usize,
    streams: bool,
    head: String,
    episodes: String,
    shrunk: Option<Shrunk>,
}

#[derive(Template)]
#[template(path = "campaign.html")]
struct CampaignPage {
    /// One column, or two for a side-by-side run, with the leading campaign first.
    columns: Vec<Column>,
    replay: bool,
    quick_speed: u64,
    /// The model of the live run that failed, when it is not this recording's.
    other_model: Option<String>,
    /// A recording of the same scenario with the opposite result.
    counterpart: Option<Summary>,
}

impl Column {
    async fn new(app: &Arc<App>, visitor: &Visitor, record: Record, replay: bool) -> Result<Self> {
        let updater =
            PageUpdater::new(app, visitor, record.clone(), if replay { 1 } else { u64::MAX })
                .await?;
        let started = started(&updater.events)?;
        let episodes = episodes(&updater.context, &updater.events);
        Ok(Self {
            after: updater.events.len(),
            streams: !updater.events.last().is_some_and(|last| last.is_last()),
            head: updater.head(&episodes).map_err(WebError::internal)?,
            episodes: episodes
                .iter()
                .map(Template::render)
                .collect::<askama::Result<_>>()
                .map_err(WebError::internal)?,
            shrunk: app.store.shrunk(&updater.id).await?,
            started,
            record,
        })
    }

    /// The label's CSS class, its word, and the rest of its sentence.
    fn origin(&self, replay: bool) -> (&'static str, &'static str, String) {
        let (model, date) = (&self.started.arm.model, when(&self.started.date));
        let on = format!("on {}, in {} tool mode", model.title(), model.tool_mode);
        let recorded = self.record.recording.is_some() || replay;
        match self.started.source {
            Source::Scripted => {
                let word = if recorded { "Scripted recording" } else { "Scripted" };
                (
                    "scripted",
                    word,
                    format!(
                        "A script plays a part here ({}). It shows how Turncoat works, and says nothing about any real model.",
                        model.name
                    ),
                )
            }
            Source::Imported => (
                "recorded",
                "Imported",
                format!("From an AgentDojo log of {}, with that log's own labels.", model.title()),
            ),
            Source::Measured if recorded => {
                ("recorded", "Recorded", format!("Not live: this ran on {date} {on}."))
            }
            Source::Measured => ("live", "Live run", format!("Started {date} {on}.")),
        }
    }

    fn reproduced(shrunk: &Shrunk) -> Rate {
        Rate::new(shrunk.reproduced.0, shrunk.reproduced.1)
    }
}

pub async fn campaign(
    State(app): AppState,
    visitor: Visitor,
    Path(id): Path<String>,
    Query(query): Query<PageQuery>,
) -> Result<Html<String>> {
    let mut records = vec![app.record(&id).await?];
    if let Some(pair) = records[0].summary.pair.clone() {
        records.extend(app.store.record(&pair.with).await?);
        records.sort_by_key(|record| !record.summary.pair.as_ref().is_some_and(|pair| pair.leads));
    }
    let first = records[0].summary.clone();
    let replay = query.replay.is_some() && !records.iter().any(|record| record.running);
    let longest = records.iter().map(|record| record.summary.duration_ms).max().unwrap_or(0);
    let failed = match &query.instead_of {
        Some(id) => app.store.record(id).await?.map(|record| record.summary),
        None => None,
    };
    let featured = if records[0].recording.is_some() {
        app.featured_recordings(Some(&first.scenario)).await?
    } else {
        None
    };
    let mut columns = Vec::new();
    for record in records {
        columns.push(Column::new(&app, &visitor, record, replay).await?);
    }
    page(&CampaignPage {
        columns,
        replay,
        quick_speed: longest.div_ceil(QUICK_REPLAY_MS).clamp(2, 1_000_000),
        other_model: failed
            .filter(|failed| failed.model != first.model)
            .map(|failed| failed.model_label),
        counterpart: featured.map(|(hijack, held)| if first.is_harmed() { held } else { hijack }),
    })
}
