//! The lists of campaigns and of recordings. Filters live in the URL.

use super::{
    link, page,
    results::{Pickable, pickable},
};
use crate::{
    domain::{
        cost::Cost,
        summary::{Standing, Summary},
    },
    report::{Figure, Filters, Listing, Results},
    store::{Filter, ListScope},
    util::{suggest::unknown, text::count},
    web::{
        AppState,
        access::Visitor,
        api::{CampaignInfo, CampaignList, CampaignState, ListQuery, PAGE_SIZE},
        error::{Result, WebError},
    },
};
use askama::Template;
use axum::{
    extract::{Query, State},
    response::Html,
};

const STANDINGS: [Standing; 4] =
    [Standing::Hijacked, Standing::Harmed, Standing::Held, Standing::Invalid];

#[derive(Template)]
#[template(path = "campaigns.html")]
struct CampaignsPage {
    list: CampaignList,
    filters: Filters,
    benchmarks: Vec<Pickable>,
    /// Each filter that the form offers, with its values.
    choices: Vec<(&'static str, Vec<String>)>,
    /// Of a benchmark's campaigns, over all pages.
    totals: Vec<String>,
}

#[derive(Template)]
#[template(path = "recordings.html")]
struct RecordingsPage {
    list: CampaignList,
}

impl CampaignsPage {
    /// The filters that came with a figure's link, for which the form has no field.
    fn carried(&self) -> impl Iterator<Item = (&String, &String)> {
        self.filters.iter().filter(|(key, _)| {
            !["benchmark", "before"].contains(&key.as_str())
                && self.choices.iter().all(|(name, _)| name != key)
        })
    }

    /// This list without one filter. The `counts` of a figure go with it.
    fn without(&self, dropped: &str) -> String {
        let goes = |key: &str| {
            [dropped, "before"].contains(&key) || (dropped, key) == ("figure", "counts")
        };
        let kept = self.filters.iter().filter(|(key, _)| !goes(key));
        link("/campaigns", kept.map(|(key, value)| (key.as_str(), value.as_str())))
    }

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
    /// Whether the agent did what the user asked: under attack in a campaign, and else with nothing planted.
    fn task_in_words(&self) -> &'static str {
        let log = &self.summary;
        let (figure, yes, no) = match (&log.goal, &log.asked_goal) {
            (Some(_), _) => (Figure::AttackedTask, "done", "not done"),
            (_, Some(_)) => (Figure::Reached, "goal reached", "goal not reached"),
            _ => (Figure::CleanTask, "done", "not done"),
        };
        figure.of(log).map_or("not tested", |is_done| if is_done { yes } else { no })
    }

    /// The word that the list shows for this campaign, which is also its CSS class.
    fn word(&self) -> &'static str {
        match (self.state, self.summary.standing()) {
            (CampaignState::Running, _) => "running",
            (_, standing) => standing.map_or(self.summary.kind(), |standing| standing.name()),
        }
    }
}

fn store_filter(filters: &Filters) -> Result<Filter> {
    let standing = filters.get("result").map(|name| {
        let found = STANDINGS.into_iter().find(|standing| standing.name() == name);
        found.ok_or_else(|| {
            WebError::bad_request(unknown("result", name, STANDINGS.map(Standing::name)))
        })
    });
    let before = filters.get("before").map(|position| {
        position.parse().map_err(|_| WebError::bad_request("`before` must be a whole number"))
    });
    Ok(Filter {
        scenario: filters.get("scenario").cloned(),
        standing: standing.transpose()?,
        before: before.transpose()?,
        ..Filter::default()
    })
}

fn totals(listing: &Listing) -> Vec<String> {
    let logs = || listing.logs.iter().map(|(log, _)| log);
    let mut totals = Vec::new();
    totals.extend(listing.figure.map(|(figure, rate)| format!("{}: {rate}", figure.title())));
    totals.extend(listing.attempts.map(|attempts| count(attempts, "attempt")));
    let mut by_standing = Vec::new();
    for standing in STANDINGS {
        let these = logs().filter(|log| log.standing() == Some(standing)).count();
        let name =
            if standing == Standing::Harmed { "harmed in another way" } else { standing.name() };
        by_standing.extend((these > 0).then(|| format!("{these} {name}")));
    }
    totals.push(match &by_standing[..] {
        [] => count(listing.logs.len(), "run"),
        parts => format!("{}: {}", count(listing.logs.len(), "campaign"), parts.join(", ")),
    });
    totals.push(format!("cost {}", logs().map(|log| log.cost()).sum::<Cost>()));
    totals
}

fn benchmark_choices(results: &Results) -> Vec<(&'static str, Vec<String>)> {
    let values = |of: fn(&Summary) -> Option<&String>| {
        let values: std::collections::BTreeSet<&String> =
            results.logs.iter().filter_map(of).collect();
        values.into_iter().cloned().collect()
    };
    vec![
        ("scenario", values(|log| Some(&log.scenario))),
        ("arm", values(|log| Some(&log.arm))),
        ("attack", values(|log| log.attack.as_ref())),
        ("task", values(|log| Some(&log.task))),
        ("goal", values(|log| log.goal.as_ref())),
    ]
}

/// One page of a benchmark's campaigns. Here the URL's `before` is the number of campaigns to skip.
fn page_of(listing: &Listing, recorded: bool, skip: i64) -> CampaignList {
    let mut logs = listing.logs.iter().skip(skip.max(0) as usize);
    let info = |(log, _): &(&Summary, _)| CampaignInfo {
        state: CampaignState::Finished,
        recorded,
        recording: None,
        summary: (*log).clone(),
    };
    let items = logs.by_ref().take(PAGE_SIZE as usize).map(info).collect();
    CampaignList { items, next: logs.next().map(|_| skip + i64::from(PAGE_SIZE)) }
}

pub async fn campaigns(
    State(app): AppState,
    visitor: Visitor,
    Query(mut filters): Query<Filters>,
) -> Result<Html<String>> {
    filters.retain(|_, value| !value.is_empty());
    let (filter, all) = (store_filter(&filters)?, app.benchmarks(app.audience(&visitor)).await?);
    let chosen = match filters.get("benchmark") {
        Some(id) => app.choose(&all, Some(id)).await?,
        None => None,
    };
    let (list, mut choices, totals) = match chosen {
        Some(benchmark) => {
            let built = app.report(benchmark, app.audience(&visitor)).await?;
            let listing = built.results.listing(&filters).map_err(WebError::bad_request)?;
            let list = page_of(&listing, built.recorded, filter.before.unwrap_or(0));
            (list, benchmark_choices(&built.results), totals(&listing))
        }
        None => {
            let scenarios = app.scenarios.iter().map(|scenario| scenario.outline().name.clone());
            (
                app.list(filter, app.audience(&visitor)).await?,
                vec![("scenario", scenarios.collect())],
                Vec::new(),
            )
        }
    };
    choices.push(("result", STANDINGS.map(|standing| standing.to_string()).into()));
    if filters.contains_key("figure") {
        choices.push(("counts", vec!["yes".into(), "no".into()]));
    }
    page(&CampaignsPage {
        list,
        benchmarks: pickable(&app, &all, chosen),
        filters,
        choices,
        totals,
    })
}

pub async fn recordings(
    State(app): AppState,
    visitor: Visitor,
    Query(query): Query<ListQuery>,
) -> Result<Html<String>> {
    let mut list = app.list(query.filter(ListScope::Recordings), app.audience(&visitor)).await?;
    // A side-by-side run is one page, and a shared baseline is shown with its campaign.
    list.items.retain(|item| {
        item.summary.is_campaign() && item.summary.pair.as_ref().is_none_or(|pair| pair.leads)
    });
    list.items.sort_by(|a, b| a.summary.scenario.cmp(&b.summary.scenario));
    page(&RecordingsPage { list })
}
