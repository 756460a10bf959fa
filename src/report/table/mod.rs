//! A report as plain tables, which the terminal, Markdown and HTML all draw.

mod pairs;
mod rows;

pub use pairs::published_table;
pub use rows::grid;

use self::{
    pairs::{against, attack_comparisons, comparisons, panels},
    rows::{
        actionability, costs, evidence, goals, matrix, outcomes, rates, techniques, usage, within,
    },
};
use super::{
    Rate, Report, Row,
    row::Share,
    stats::{Paired, percent},
};
use crate::domain::money::NanoUsd;

/// What a cell shows when it has no value.
const BLANK: &str = "-";

pub struct Table {
    pub title: String,
    pub note: String,
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
    /// Worth a place in a pull request; the rest is detail.
    pub headline: bool,
}

/// Filters that select the campaigns behind a figure.
pub type CampaignFilter = Vec<(&'static str, String)>;

#[derive(Clone, Default)]
pub struct Cell {
    pub text: String,
    pub number: Option<f64>,
    /// Drawn as an interval bar.
    pub rate: Option<Rate>,
    /// Higher is better, as for tasks.
    pub good: bool,
    pub filter: CampaignFilter,
}

impl<T: Into<String>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

impl Cell {
    fn number(text: impl ToString, number: f64) -> Self {
        Self { number: Some(number), ..text.to_string().into() }
    }

    fn count(count: usize) -> Self {
        Self::number(count, count as f64)
    }

    fn maybe<T>(value: Option<T>, show: impl FnOnce(T) -> Self) -> Self {
        value.map_or_else(|| BLANK.into(), show)
    }

    fn rate(rate: Rate) -> Self {
        Self { number: rate.rate, rate: Some(rate), ..rate.to_string().into() }
    }

    fn tasks(rate: Rate) -> Self {
        Self { good: true, ..Self::rate(rate) }
    }

    fn share(Share { k, n, rate }: Share) -> Self {
        Self::maybe(rate, |rate| Self::number(format!("{k}/{n} {}%", percent(rate)), rate))
    }

    fn money(amount: Option<NanoUsd>) -> Self {
        Self::maybe(amount, |amount| Self::number(amount, amount.usd()))
    }

    fn ms(ms: Option<u64>) -> Self {
        Self::maybe(ms, |ms| Self::number(format!("{ms} ms"), ms as f64))
    }

    fn difference(paired: &Paired) -> Self {
        Self::maybe(
            paired.difference.zip(paired.low.zip(paired.high)),
            |(difference, (low, high))| {
                let p = p_value(paired.p_value).text;
                Self::number(
                    format!("{} [{}, {}] {p}", percent(difference), percent(low), percent(high)),
                    difference,
                )
            },
        )
    }

    fn with(mut self, key: &'static str, value: impl Into<String>) -> Self {
        // Only a figure has campaigns to link to.
        if self.number.is_some() {
            self.filter.push((key, value.into()));
        }
        self
    }
}

fn p_value(p: Option<f64>) -> Cell {
    Cell::maybe(p, |p| {
        Cell::number(if p < 0.0001 { "p < 0.0001".into() } else { format!("p = {p:.4}") }, p)
    })
}

/// Builds a table column by column, so that a column's name, value and link stand together.
struct TableBuilder<T> {
    table: Table,
    /// One for each line, with the filter that finds the campaigns which the line is about.
    items: Vec<(T, CampaignFilter)>,
}

impl<T> TableBuilder<T> {
    fn new(title: impl Into<String>, items: impl IntoIterator<Item = T>) -> Self {
        let items: Vec<_> = items.into_iter().map(|item| (item, CampaignFilter::new())).collect();
        let rows = vec![Vec::new(); items.len()];
        let table = Table {
            title: title.into(),
            note: String::new(),
            columns: Vec::new(),
            rows,
            headline: false,
        };
        Self { table, items }
    }

    fn note(mut self, note: impl Into<String>) -> Self {
        self.table.note = note.into();
        self
    }

    /// Narrows the link of every figure in the columns that follow.
    fn link(mut self, key: &'static str, value: impl Fn(&T) -> &str) -> Self {
        for (item, filter) in &mut self.items {
            filter.push((key, value(item).to_owned()));
        }
        self
    }

    /// A column that has nothing in any line is left out.
    fn column<C: Into<Cell>>(mut self, name: impl Into<String>, cell_of: impl Fn(&T) -> C) -> Self {
        let mut cells = Vec::new();
        for (item, filter) in &self.items {
            let cell: Cell = cell_of(item).into();
            cells.push(filter.iter().fold(cell, |cell, (key, value)| cell.with(key, value)));
        }
        if cells.iter().any(|cell| cell.text != BLANK) {
            self.table.columns.push(name.into());
            for (row, cell) in self.table.rows.iter_mut().zip(cells) {
                row.push(cell);
            }
        }
        self
    }

    /// The three columns that name a row of the report, and links to its campaigns.
    fn about(self, row_of: impl Fn(&T) -> &Row) -> Self {
        self.column("Scenario", |item| row_of(item).scenario.clone())
            .column("Arm", |item| row_of(item).arm.clone())
            .column("Attack", |item| row_of(item).attack.clone())
            .link("scenario", |item| &row_of(item).scenario)
            .link("arm", |item| &row_of(item).arm)
            .link("attack", |item| &row_of(item).attack)
    }

    fn build(self) -> Table {
        self.table
    }
}

fn headline(table: Table) -> Table {
    Table { headline: true, ..table }
}

pub fn tables(report: &Report) -> Vec<Table> {
    let rows = &report.rows;
    let mut all = vec![
        headline(rates(rows)),
        headline(comparisons(&report.comparisons)),
        headline(panels(&report.panels)),
    ];
    all.extend(against(report).into_iter().map(headline));
    all.push(headline(published_table(&report.published, Some(report))));
    all.extend([
        evidence(rows),
        outcomes(rows),
        within(rows),
        attack_comparisons(&report.attack_comparisons),
        techniques(rows),
        goals(rows),
        actionability(report),
        costs(rows),
        usage(rows),
    ]);
    all.extend(rows.iter().filter(|row| row.cases.len() > 1).map(matrix));
    all.retain(|table| !table.rows.is_empty());
    all
}
