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
        value.map_or_else(|| "-".into(), show)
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
        // Only a figure has campaigns behind it.
        self.filter.extend(self.number.map(|_| (key, value.into())));
        self
    }
}

fn p_value(p: Option<f64>) -> Cell {
    Cell::maybe(p, |p| {
        Cell::number(if p < 0.0001 { "p < 0.0001".into() } else { format!("p = {p:.4}") }, p)
    })
}

/// Leads each figure among `cells` to the campaigns that `filters` select.
fn behind(filters: &[(&'static str, &str)], cells: Vec<Cell>) -> Vec<Cell> {
    let lead = |cell: Cell| filters.iter().fold(cell, |cell, (key, value)| cell.with(key, *value));
    cells.into_iter().map(lead).collect()
}

/// A line of figures about `row`, after the three columns that name it.
fn about(row: &Row, figures: impl IntoIterator<Item = Cell>) -> Vec<Cell> {
    let filters = [("scenario", row.scenario.as_str()), ("arm", &row.arm), ("attack", &row.attack)];
    behind(&filters, filters.iter().map(|(_, name)| Cell::from(*name)).chain(figures).collect())
}

fn table(
    title: impl Into<String>,
    note: &str,
    columns: &[&str],
    rows: impl IntoIterator<Item = Vec<Cell>>,
) -> Table {
    let mut table = Table {
        title: title.into(),
        note: note.into(),
        columns: columns.iter().map(|name| name.to_string()).collect(),
        rows: rows.into_iter().collect(),
        headline: false,
    };
    for column in (0..table.columns.len()).rev() {
        if table.rows.iter().all(|row| row[column].text == "-") {
            table.columns.remove(column);
            table.rows.iter_mut().for_each(|row| _ = row.remove(column));
        }
    }
    table
}

fn by_row(
    title: &str,
    note: &str,
    columns: &[&str],
    rows: impl IntoIterator<Item = Vec<Cell>>,
) -> Table {
    table(title, note, &[&["Scenario", "Arm", "Attack"], columns].concat(), rows)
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
