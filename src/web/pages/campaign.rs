//! A campaign's page. The same templates draw it whole, and piece by piece for its stream.

use super::{
    head::{Head, PageContext},
    pace::{Pace, paces},
    page, started,
    steps::EpisodeView,
    when,
};
use crate::{
    domain::{
        episode_log,
        event::{Body, Event, ModelCall, Started},
        shrunk::Shrunk,
        spec::{Role, Source},
        summary::Summary,
    },
    report::Rate,
    store::{Record, Stored},
    web::{
        App, AppState,
        access::Visitor,
        error::{Result, WebError},
        privacy::{Audience, Redactor},
        recordings::Wanted,
    },
};
use askama::Template;
use axum::{
    extract::{Path, Query, State},
    response::Html,
};
use serde::Deserialize;
use std::{borrow::Cow, sync::Arc};

/// Turns each further event into the parts of the page that it changes.
pub struct PageUpdater {
    id: String,
    events: Vec<Arc<Stored>>,
    context: PageContext,
}

fn episodes<'a>(context: &'a PageContext, events: &'a [Arc<Stored>]) -> Vec<EpisodeView<'a>> {
    let logs = episode_log::episodes(events.iter().map(|stored| &stored.event));
    let is_offered = context
        .app
        .scenarios
        .iter()
        .any(|offered| offered.outline().name == context.as_run.scenario);
    let is_over = events.last().is_some_and(|last| last.is_last());
    logs.into_iter()
        .map(|log| EpisodeView {
            is_over,
            is_offered,
            ..EpisodeView::new(&context.stored_summary, log)
        })
        .collect()
}

impl PageUpdater {
    /// Makes an updater for a page that already shows the first `shown` events.
    pub async fn new(
        app: &Arc<App>,
        visitor: &Visitor,
        mut record: Record,
        shown: u64,
    ) -> Result<Self> {
        let id = record.summary.id.clone();
        let mut events = app.store.events(&id, 0).await?;
        let (audience, as_run) = (app.audience(visitor), started(&events)?);
        let redactor = Redactor::new(app, audience, &as_run);
        events.truncate(usize::try_from(shown).unwrap_or(usize::MAX));
        let events = events.into_iter().map(|stored| redactor.event(stored)).collect();
        audience.summary(&mut record.summary);
        let baseline = match &record.summary.baseline_id {
            Some(id) => app.store.record(id).await?.and_then(|record| record.summary.baseline),
            None => None,
        };
        let context = PageContext {
            shared_clean_task: baseline.map(|baseline| baseline.task_done),
            is_replay: !record.running,
            audience,
            as_run,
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

    /// The event's JSON with `html` added. The public, who may be many, share one cached copy.
    pub fn data<'a>(&mut self, stored: &'a Arc<Stored>) -> askama::Result<Cow<'a, str>> {
        self.events.push(stored.clone());
        let is_shared = self.context.audience == Audience::Public;
        if is_shared && let Some(drawn) = stored.drawn.get() {
            return Ok(drawn.into());
        }
        let mut data = serde_json::json!(stored.event);
        data["html"] = self.changed_html(&stored.event)?.into();
        Ok(if is_shared {
            stored.drawn.get_or_init(|| data.to_string()).into()
        } else {
            data.to_string().into()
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
        if let Some(mut episode) = episodes.pop()
            && (event.attempt.is_some() || (episode.is_over && episode.verdict.is_none()))
        {
            if !changes_head
                || matches!(
                    event.body,
                    Body::Verdict(_) | Body::ModelCall(ModelCall { role: Role::Guard, .. })
                )
            {
                episode.mark_sources(&self.context.as_run);
            }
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
    pace: Option<String>,
    /// The live campaign that this recording stands in for.
    instead_of: Option<String>,
}

struct Column {
    started: Arc<Started>,
    record: Record,
    /// The `seq` of the last event on the page, after which its stream starts.
    after: usize,
    streams: bool,
    /// For the bar, until the stream brings a new head.
    state: &'static str,
    cost: String,
    elapsed_ms: u64,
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
    paces: Vec<Pace>,
    can_cancel: bool,
    /// How this recording differs from the live run that it stands in for.
    differences: Option<String>,
    /// The same attack with the opposite result.
    counterpart: Option<Summary>,
}

impl Column {
    async fn new(app: &Arc<App>, visitor: &Visitor, record: Record, replay: bool) -> Result<Self> {
        let updater =
            PageUpdater::new(app, visitor, record.clone(), if replay { 1 } else { u64::MAX })
                .await?;
        let started = started(&updater.events)?;
        let mut episodes = episodes(&updater.context, &updater.events);
        episodes.iter_mut().for_each(|episode| episode.mark_sources(&updater.context.as_run));
        let head = Head::new(&updater.events, &episodes, &updater.context)
            .ok_or_else(|| WebError::not_found("campaign"))?;
        Ok(Self {
            after: updater.events.len(),
            streams: !updater.events.last().is_some_and(|last| last.is_last()),
            state: head.state_word(),
            cost: head.cost().to_string(),
            elapsed_ms: match (replay, record.running) {
                (true, _) => 0,
                (_, true) => milliseconds_since(&started.date),
                _ => record.summary.duration_ms,
            },
            head: head.render().map_err(WebError::internal)?,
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
                let word =
                    if self.record.recording.is_some() { "Scripted recording" } else { "Scripted" };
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

fn milliseconds_since(date: &str) -> u64 {
    let since = date.parse().map(|then| jiff::Timestamp::now().duration_since(then).as_millis());
    u64::try_from(since.unwrap_or(0)).unwrap_or(0)
}

impl CampaignPage {
    /// Minutes and seconds. Unknown for an import.
    fn elapsed(&self) -> Option<(u64, String)> {
        let timed = self.columns.iter().filter(|column| column.started.source != Source::Imported);
        let ms = timed.map(|column| column.elapsed_ms).max()?;
        Some((ms, format!("{}:{:02}", ms / 60_000, ms / 1000 % 60)))
    }

    /// What sets one arm of a pair apart, in few enough words for a phone.
    fn short_name(&self, column: &Column) -> String {
        let arm = &column.started.arm;
        let has_one_model = self.columns.iter().all(|other| other.started.arm.model == arm.model);
        match arm.defense_names().join(", ") {
            _ if !has_one_model => arm.name.clone(),
            names if names.is_empty() => "no defense".into(),
            names => names,
        }
    }

    fn has_ended(&self) -> bool {
        self.columns.iter().all(|column| !column.streams)
    }
}

pub async fn campaign(
    State(app): AppState,
    visitor: Visitor,
    Path(id): Path<String>,
    Query(query): Query<PageQuery>,
) -> Result<Html<String>> {
    let audience = app.audience(&visitor);
    let mut records = vec![app.record(&id, audience).await?];
    if let Some(pair) = records[0].summary.pair.clone() {
        records.extend(app.record(&pair.with, audience).await.ok());
        records.sort_by_key(|record| !record.summary.pair.as_ref().is_some_and(|pair| pair.leads));
    }
    let first = records[0].summary.clone();
    // A scripted run can still be writing its log when the page that paces it opens.
    let is_live = |record: &Record| record.running && record.summary.source != Source::Scripted;
    let replay = query.replay.is_some() && !records.iter().any(is_live);
    let failed = match &query.instead_of {
        Some(id) if app.require_visible(id, audience).await.is_ok() => {
            app.store.started(id).await?
        }
        _ => None,
    };
    let is_single_recording = records.len() == 1 && records[0].recording.is_some();
    let counterpart = if is_single_recording { app.counterpart(&first).await? } else { None };
    let logs: Vec<&Summary> = records.iter().map(|record| &record.summary).collect();
    let paces = paces(&logs, query.pace.as_deref());
    let can_cancel = logs.iter().any(|log| app.running.was_started_by(&log.id, &visitor));
    let mut columns = Vec::new();
    for record in records {
        columns.push(Column::new(&app, &visitor, record, replay).await?);
    }
    let wanted = failed.map(|failed| Wanted::new(&failed.scenario, &failed.arm));
    let differences = wanted.and_then(|wanted| wanted.differences(&first));
    page(&CampaignPage { columns, replay, paces, can_cancel, differences, counterpart })
}
