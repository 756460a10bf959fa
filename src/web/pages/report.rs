//! A report as HTML, for `/results` and as one self-contained file.

use super::{
    plot::Plot,
    prose,
    view::{FILTERS, Page, Pager, View, slug},
};
use crate::{
    domain::spec::Source,
    report::{
        ArmTotal, Finding, Report, glossary,
        table::{self, Cell, Table},
    },
    web::assets,
};
use askama::{Template, filters::HtmlSafe};
use std::collections::BTreeSet;

/// Findings are tall, and reasons stand before the table, so a page has fewer of these.
const FINDINGS_ON_A_PAGE: usize = 6;
const REASONS_ON_A_PAGE: usize = 5;
const MAX_CHOICES: usize = 200;

#[derive(Template)]
#[template(path = "report.html")]
pub struct ReportView<'a> {
    report: &'a Report,
    view: &'a View,
    plot: Plot<'a>,
    reasons: Page<&'a String>,
    opening: Vec<TableView<'a>>,
    findings: Page<&'a Finding>,
    lists: Vec<(&'static str, Page<String>)>,
    details: Vec<TableView<'a>>,
    /// The words on the page that have a meaning to look up.
    terms: Vec<(String, String)>,
}

#[derive(Template)]
#[template(path = "table.html")]
pub struct TableView<'a> {
    id: String,
    table: Table,
    pager: Pager,
    view: &'a View,
    /// The arm whose line is marked as the best.
    best: Option<&'a str>,
}

/// A word that shows its meaning on a hover or a tap, if it has one.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"{% if let Some(meaning) = glossary::meaning(word) -%}
<button type="button" class="term" popovertarget="term-{{ self::slug(word) }}" title="{{ meaning }}">{{ word }}</button>
{%- else %}{{ word }}{% endif %}"#
)]
struct Term<'a> {
    word: &'a str,
}

impl HtmlSafe for ReportView<'_> {}
impl HtmlSafe for TableView<'_> {}
impl HtmlSafe for Term<'_> {}

fn term(word: &str) -> Term<'_> {
    Term { word }
}

impl<'a> TableView<'a> {
    pub fn new(mut table: Table, view: &'a View) -> Self {
        let id = slug(&table.title);
        view.sort(&id, &mut table);
        let Page { items, pager } = view.page(&id, std::mem::take(&mut table.lines));
        Self { id, table: Table { lines: items, ..table }, pager, view, best: None }
    }

    fn is_best(&self, line: &table::Line) -> bool {
        line.about.iter().any(|(key, arm)| *key == "arm" && Some(arm.as_str()) == self.best)
    }

    /// The interval's start and width, and the rate, in percent.
    fn bar(cell: &Cell) -> Option<(String, String, String)> {
        let (rate, percent) = (cell.rate?, |share: f64| format!("{:.1}%", share * 100.0));
        Some((percent(rate.low?), percent(rate.high? - rate.low?), percent(rate.rate?)))
    }

    fn words(&self) -> impl Iterator<Item = &String> {
        let Table { columns, constants, lines, .. } = &self.table;
        let cells =
            lines.iter().flat_map(|line| &line.cells).chain(constants.iter().map(|(_, cell)| cell));
        columns
            .iter()
            .chain(constants.iter().map(|(name, _)| name))
            .chain(cells.flat_map(|cell| &cell.terms))
    }
}

impl<'a> ReportView<'a> {
    pub fn new(report: &'a Report, view: &'a View) -> Self {
        let opening: Vec<TableView> = table::opening(report)
            .into_iter()
            .map(|table| TableView {
                best: report.best_arm.as_deref(),
                ..TableView::new(table, view)
            })
            .collect();
        let mut details = Vec::new();
        for mut table in table::details(report) {
            table.lines.retain(|line| view.shows(&line.about));
            details.push(TableView::new(table, view));
        }
        let findings = report.findings.iter().filter(|finding| {
            view.shows(&[("scenario", finding.scenario.clone()), ("arm", finding.arm.clone())])
        });
        let findings = findings.filter_map(|finding| match view.get("attack") {
            Some(attack) => finding.by_attack.iter().find(|own| own.attack == attack),
            None => Some(finding),
        });
        let reasons = report.gate.iter().flat_map(|gate| &gate.reasons).collect();
        let lists = report
            .lists()
            .into_iter()
            .map(|(title, lines)| (title, view.page(&slug(title), lines)));
        let words: BTreeSet<&String> =
            opening.iter().chain(&details).flat_map(TableView::words).collect();
        let mut terms: Vec<(String, String)> = words
            .into_iter()
            .filter_map(|word| Some((word.clone(), glossary::meaning(word)?)))
            .collect();
        terms.sort_by_key(|(word, _)| slug(word));
        terms.dedup_by_key(|(word, _)| slug(word));
        Self {
            report,
            view,
            plot: Plot::new(&report.arms),
            reasons: view.page_of(REASONS_ON_A_PAGE, "gate", reasons),
            findings: view.page_of(FINDINGS_ON_A_PAGE, "findings", findings.collect()),
            lists: lists.collect(),
            terms,
            opening,
            details,
        }
    }

    fn is_scripted(arm: &ArmTotal) -> bool {
        arm.source == Source::Scripted
    }

    /// Each filter that has more than one value to choose from, with those values.
    fn choices(&self) -> Vec<(&'static str, Vec<&'a String>)> {
        let values = |filter: &str| -> BTreeSet<&String> {
            let rows = self.report.rows.iter();
            rows.map(|row| match filter {
                "scenario" => &row.scenario,
                "arm" => &row.arm,
                _ => &row.attack,
            })
            .collect()
        };
        let choices = FILTERS.map(|filter| {
            (filter, values(filter).into_iter().take(MAX_CHOICES).collect::<Vec<_>>())
        });
        choices.into_iter().filter(|(_, values)| values.len() > 1).collect()
    }
}

#[derive(Template)]
#[template(path = "standalone.html")]
struct Standalone<'a> {
    view: ReportView<'a>,
    style: &'static str,
}

pub fn standalone_report(report: &Report) -> anyhow::Result<String> {
    let view = View::of_file();
    Ok(Standalone { view: ReportView::new(report, &view), style: assets::STYLE }.render()?)
}
