//! `/results`: one benchmark's report, and a choice of the others.

use super::{
    page,
    report::{ReportView, TableView},
    view::View,
};
use crate::{
    report::{Filters, published, table::published_table},
    store::Benchmark,
    util::text::{clip, when},
    web::{App, AppState, access::Visitor, error::Result},
};
use askama::Template;
use axum::{
    extract::{Query, State},
    response::Html,
};

/// How many of the newest benchmarks can be picked. Older ones are reached by their id.
const MAX_PICKABLE: usize = 100;

/// An entry of a list that picks a benchmark.
pub struct Pickable {
    pub id: String,
    pub label: String,
    pub is_chosen: bool,
}

pub fn pickable(app: &App, all: &[Benchmark], chosen: Option<&Benchmark>) -> Vec<Pickable> {
    let mut entries = Vec::new();
    for (index, benchmark) in all.iter().enumerate() {
        let plan = &benchmark.plan;
        let is_chosen = chosen.is_some_and(|chosen| chosen.plan.id == plan.id);
        if index >= MAX_PICKABLE && !is_chosen {
            continue;
        }
        let mut sources: Vec<&str> = plan.arms.iter().map(|arm| arm.source.name()).collect();
        sources.sort_unstable();
        sources.dedup();
        let running = if app.store.is_running(benchmark) { " · running" } else { "" };
        let label = format!(
            "{} · {} · {}{running}",
            clip(&plan.title(), 60),
            sources.join(" and "),
            when(&plan.date)
        );
        entries.push(Pickable { id: plan.id.clone(), label, is_chosen });
    }
    entries
}

#[derive(Template)]
#[template(path = "results.html")]
struct ResultsPage<'a> {
    benchmarks: Vec<Pickable>,
    report: Option<ReportView<'a>>,
    is_recorded: bool,
    is_running: bool,
    is_published_open: bool,
    published: TableView<'a>,
}

pub async fn results(
    State(app): AppState,
    visitor: Visitor,
    Query(parameters): Query<Filters>,
) -> Result<Html<String>> {
    let all = app.benchmarks(app.audience(&visitor)).await?;
    let chosen = app.choose(&all, parameters.get("benchmark").map(String::as_str)).await?;
    let built = match chosen {
        Some(benchmark) => Some(app.report(benchmark, app.audience(&visitor)).await?),
        None => None,
    };
    let view = View::of_page(chosen.map_or("", |benchmark| &benchmark.plan.id), parameters);
    let benchmarks = pickable(&app, &all, chosen);
    let is_recorded = chosen.is_some_and(|benchmark| benchmark.recorded);
    let is_running = chosen.is_some_and(|benchmark| app.store.is_running(benchmark));
    let draw = move || {
        page(&ResultsPage {
            benchmarks,
            report: built.as_ref().map(|built| ReportView::new(&built.report, &view)),
            is_recorded,
            is_running,
            is_published_open: view.is_open("published"),
            published: TableView::new(published_table(&published::all(), None), &View::of_file()),
        })
    };
    app.reports.draw(draw).await
}
