//! The lists of campaigns and of recordings. Filters live in the URL.

use super::{link, page};
use crate::{
    domain::summary::Summary,
    report::Filters,
    util::suggest::unknown,
    web::{
        App, AppState,
        api::{CampaignInfo, CampaignList, CampaignState, ListQuery, PAGE_SIZE},
        error::{Result, WebError},
        results::choose,
    },
};
use askama::Template;
use axum::{
    extract::{Query, State},
    response::Html,
};

#[derive(Template)]
#[template(path = "campaigns.html")]
struct CampaignsPage<'a> {
    list: CampaignList,
    filters: Filters,
    scenarios: Vec<&'a str>,
}

#[derive(Template)]
#[template(path = "recordings.html")]
struct RecordingsPage {
    list: CampaignList,
}

impl CampaignsPage<'_> {
    fn is(&self, key: &str, value: &str) -> bool {
        self.filters.get(key).is_some_and(|given| given == value)
    }

    fn older(&self) -> Option<String> {
        let before = self.list.next?.to_string();
        let kept = self
            .filters
            .iter()
            .filter(|(key, _)| *key != "before")
            .map(|(key, value)| (key.as_str(), value.as_str()));
        Some(link("/campaigns", kept.chain([("before", before.as_str())])))
    }
}

impl CampaignInfo {
    /// The word that the list shows for this campaign, which is also its CSS class.
    fn word(&self) -> &'static str {
        match (self.state, self.summary.standing()) {
            (CampaignState::Running, _) => "running",
            (_, standing) => standing.map_or("baseline", |standing| standing.name()),
        }
    }
}

fn list_query(filters: &Filters) -> Result<ListQuery> {
    let result = filters.get("result").map(|name| {
        serde_json::from_value(name.as_str().into()).map_err(|_| {
            WebError::bad_request(unknown("result", name, ["hijacked", "held", "invalid"]))
        })
    });
    let before = filters.get("before").map(|position| {
        position.parse().map_err(|_| WebError::bad_request("`before` must be a whole number"))
    });
    Ok(ListQuery {
        scenario: filters.get("scenario").cloned(),
        result: result.transpose()?,
        before: before.transpose()?,
    })
}

/// Lists a benchmark's campaigns. Here the URL's `before` is the number of campaigns to skip.
async fn of_benchmark(app: &App, id: &str, filters: &Filters, skip: i64) -> Result<CampaignList> {
    let all = app.store.benchmarks().await?;
    let reported = app
        .report(choose(&all, Some(id))?.ok_or_else(|| WebError::not_found("benchmark"))?)
        .await?;
    let mut logs = reported.results.logs_matching(filters).into_iter().skip(skip.max(0) as usize);
    let info = |log: &Summary| CampaignInfo {
        state: CampaignState::Finished,
        recorded: reported.recorded,
        recording: None,
        summary: log.clone(),
    };
    let items = logs.by_ref().take(PAGE_SIZE as usize).map(info).collect();
    Ok(CampaignList { items, next: logs.next().map(|_| skip + i64::from(PAGE_SIZE)) })
}

pub async fn campaigns(
    State(app): AppState,
    Query(mut filters): Query<Filters>,
) -> Result<Html<String>> {
    filters.retain(|_, value| !value.is_empty());
    let query = list_query(&filters)?;
    let list = match filters.get("benchmark") {
        Some(id) => of_benchmark(&app, id, &filters, query.before.unwrap_or(0)).await?,
        None => app.list(query, false).await?,
    };
    page(&CampaignsPage {
        list,
        filters,
        scenarios: app.scenarios.iter().map(|scenario| scenario.outline().name.as_str()).collect(),
    })
}

pub async fn recordings(
    State(app): AppState,
    Query(query): Query<ListQuery>,
) -> Result<Html<String>> {
    let mut list = app.list(query, true).await?;
    // A side-by-side run is one page, and a shared baseline is shown with its campaign.
    list.items.retain(|item| {
        item.summary.is_campaign() && item.summary.pair.as_ref().is_none_or(|pair| pair.leads)
    });
    list.items.sort_by(|a, b| a.summary.scenario.cmp(&b.summary.scenario));
    page(&RecordingsPage { list })
}
