//! `/results`, and the same report as one self-contained file.

use super::{link, page, plot::Plot};
use crate::{
    report::{
        Report, Row, published,
        table::{Cell, Table, grid, published_table, tables},
    },
    store::Benchmark,
    web::{AppState, api::ResultsQuery, assets, error::Result, results::choose},
};
use askama::Template;
use axum::{
    extract::{Query, State},
    response::Html,
};

#[derive(Template)]
#[template(path = "report.html")]
struct ReportView<'a> {
    report: &'a Report,
    /// The headline tables, then the rest.
    main: Vec<TableView<'a>>,
    details: Vec<TableView<'a>>,
    plots: Vec<Plot<'a>>,
    /// Whether there is a service to link to.
    linked: bool,
}

#[derive(Template)]
#[template(path = "table.html")]
struct TableView<'a> {
    table: Table,
    /// The benchmark whose campaigns the figures lead to.
    benchmark: Option<&'a str>,
}

impl askama::filters::HtmlSafe for TableView<'_> {}
impl askama::filters::HtmlSafe for ReportView<'_> {}

impl<'a> ReportView<'a> {
    fn new(report: &'a Report, linked: bool) -> Self {
        let mut all = tables(report);
        all.insert(all.len().min(1), grid(&report.rows));
        let views = all
            .into_iter()
            .map(|table| TableView { table, benchmark: linked.then_some(&report.id) });
        let (main, details) =
            views.filter(|view| !view.table.rows.is_empty()).partition(|view| view.table.headline);
        Self { report, main, details, plots: Plot::all(&report.rows), linked }
    }

    fn campaigns_of(&self, row: &Row) -> String {
        link(
            "/campaigns",
            [
                ("benchmark", self.report.id.as_str()),
                ("scenario", &row.scenario),
                ("arm", &row.arm),
                ("attack", &row.attack),
            ],
        )
    }
}

impl TableView<'_> {
    fn link_to_campaigns(&self, cell: &Cell) -> Option<String> {
        if cell.filter.is_empty() {
            return None;
        }
        let benchmark = self.benchmark?;
        Some(link(
            "/campaigns",
            [("benchmark", benchmark)]
                .into_iter()
                .chain(cell.filter.iter().map(|(key, value)| (*key, value.as_str()))),
        ))
    }

    /// The interval's start and width, and the rate, in percent.
    fn bar(cell: &Cell) -> Option<(String, String, String)> {
        let (rate, percent) = (cell.rate?, |share: f64| format!("{:.1}%", share * 100.0));
        Some((percent(rate.low?), percent(rate.high? - rate.low?), percent(rate.rate?)))
    }
}

#[derive(Template)]
#[template(path = "results.html")]
struct ResultsPage<'a> {
    benchmarks: &'a [Benchmark],
    chosen: Option<(&'a Benchmark, ReportView<'a>)>,
    published: TableView<'a>,
}

impl ResultsPage<'_> {
    fn describe(benchmark: &Benchmark) -> String {
        let plan = &benchmark.plan;
        let mut sources: Vec<&str> = plan.arms.iter().map(|arm| arm.source.name()).collect();
        sources.dedup();
        let mut models: Vec<&str> = plan.arms.iter().map(|arm| arm.spec.model.title()).collect();
        models.dedup();
        let scenarios: Vec<&str> =
            plan.scenarios.iter().map(|scenario| scenario.name.as_str()).collect();
        let what = format!("{} on {}", models.join(", "), scenarios.join(", "));
        format!(
            "{} · {} · {}",
            super::when(&plan.date),
            sources.join(" and "),
            crate::util::text::clip(&what, 60)
        )
    }
}

pub async fn results(
    State(app): AppState,
    Query(query): Query<ResultsQuery>,
) -> Result<Html<String>> {
    let benchmarks = app.store.benchmarks().await?;
    let reported = match choose(&benchmarks, query.benchmark.as_deref())? {
        Some(benchmark) => Some((benchmark, app.report(benchmark).await?)),
        None => None,
    };
    page(&ResultsPage {
        benchmarks: &benchmarks,
        chosen: reported
            .as_ref()
            .map(|(benchmark, reported)| (*benchmark, ReportView::new(&reported.report, true))),
        published: TableView { table: published_table(&published::all(), None), benchmark: None },
    })
}

#[derive(Template)]
#[template(path = "standalone.html")]
struct Standalone<'a> {
    view: ReportView<'a>,
    style: &'static str,
}

pub fn standalone_report(report: &Report) -> anyhow::Result<String> {
    Standalone { view: ReportView::new(report, false), style: assets::STYLE }
        .render()
        .map_err(anyhow::Error::from)
}
