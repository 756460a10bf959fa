//! A report as plain tables, which the terminal, Markdown and HTML all draw.

mod arms;
mod pairs;
mod rows;

pub use pairs::published_table;

use super::{
    Figure, Rate, Report, Row,
    answer::duration,
    row::Share,
    stats::{Paired, percent},
};
use crate::domain::cost::Cost;

/// What a cell shows when it has no value.
const BLANK: &str = "-";

pub struct Table {
    pub title: String,
    pub note: String,
    pub columns: Vec<String>,
    pub lines: Vec<Line>,
    /// The columns that say the same in every line, which stand in the heading.
    pub constants: Vec<(String, Cell)>,
}

pub struct Line {
    pub cells: Vec<Cell>,
    /// What the line is about, by which a page can narrow the table.
    pub about: CampaignFilter,
}

impl Table {
    pub fn constants_in_words(&self) -> String {
        let words: Vec<String> =
            self.constants.iter().map(|(name, cell)| format!("{name}: {}", cell.text)).collect();
        words.join("; ")
    }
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
    /// The words that `text` is made of, where each has a meaning to look up.
    pub terms: Vec<String>,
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

    /// A rate that links to the logs which it counts.
    fn figure(figure: Figure, rate: Rate) -> Self {
        Self { good: figure.higher_is_better(), ..Self::rate(rate) }.with("figure", figure.name())
    }

    /// The same, with the interval in its bar only.
    fn brief(figure: Figure, rate: Rate) -> Self {
        let cell = Self::figure(figure, rate);
        match rate.rate {
            Some(share) => {
                Self { text: format!("{}/{} {}%", rate.k, rate.n, percent(share)), ..cell }
            }
            None => cell,
        }
    }

    fn share(Share { k, n, rate }: Share) -> Self {
        Self::maybe(rate, |rate| Self::number(format!("{k}/{n} {}%", percent(rate)), rate))
    }

    fn money(cost: Option<Cost>) -> Self {
        Self::maybe(cost, |cost| Self {
            number: cost.is_known().then(|| cost.amount.usd()),
            ..cost.to_string().into()
        })
    }

    fn ms(ms: Option<u64>) -> Self {
        Self::maybe(ms, |ms| Self::number(duration(ms), ms as f64))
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
        let table = Table {
            title: title.into(),
            note: String::new(),
            columns: Vec::new(),
            lines: items.iter().map(|_| Line { cells: Vec::new(), about: Vec::new() }).collect(),
            constants: Vec::new(),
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

    /// A column that has nothing in any line is left out, and one that never varies moves into the
    /// heading. Rates always stay, as they are what a table is read for.
    fn column<C: Into<Cell>>(mut self, name: impl Into<String>, cell_of: impl Fn(&T) -> C) -> Self {
        let mut cells = Vec::new();
        for (item, filter) in &self.items {
            let cell: Cell = cell_of(item).into();
            cells.push(filter.iter().fold(cell, |cell, (key, value)| cell.with(key, value)));
        }
        let Some(first) = cells.first() else { return self };
        let is_constant = cells.iter().all(|cell| cell.text == first.text);
        if is_constant && first.text == BLANK {
            return self;
        }
        if is_constant && first.rate.is_none() && (cells.len() > 1 || first.number.is_none()) {
            self.table.constants.push((name.into(), first.clone()));
        } else {
            self.table.columns.push(name.into());
            for (line, cell) in self.table.lines.iter_mut().zip(cells) {
                line.cells.push(cell);
            }
        }
        self
    }

    /// A column of rates that link to the logs which they count.
    fn figure(self, figure: Figure, rate_of: impl Fn(&T) -> Option<Rate>) -> Self {
        self.column(figure.title(), |item| {
            Cell::maybe(rate_of(item), |rate| Cell::figure(figure, rate))
        })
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

    fn build(mut self) -> Table {
        for (line, (_, about)) in self.table.lines.iter_mut().zip(self.items) {
            line.about = about;
        }
        self.table
    }
}

/// The tables that a report opens with: its arms, and whatever it was asked to be compared with.
pub fn opening(report: &Report) -> Vec<Table> {
    let mut tables = vec![arms::overview(&report.arms)];
    tables.extend(pairs::against(report));
    tables.push(published_table(&report.published, Some(report)));
    tables.retain(|table| !table.lines.is_empty());
    tables
}

/// All the other tables. Each is made when its turn comes, as a large report's take much memory.
pub fn details(report: &Report) -> impl Iterator<Item = Table> {
    let makers: [fn(&Report) -> Table; 15] = [
        |report| rows::rates(&report.rows),
        |report| rows::cases(&report.rows),
        |report| rows::goals(&report.rows),
        |report| pairs::comparisons(&report.comparisons),
        |report| pairs::panels(&report.panels),
        |report| pairs::attack_comparisons(&report.attack_comparisons),
        |report| rows::evidence(&report.rows),
        |report| rows::outcomes(&report.rows),
        |report| rows::severities(&report.rows),
        |report| rows::within(&report.rows),
        |report| rows::techniques(&report.rows),
        rows::actionability,
        |report| rows::costs(&report.rows),
        |report| rows::usage(&report.rows),
        |report| arms::models(&report.arms),
    ];
    makers.into_iter().map(|make| make(report)).filter(|table| !table.lines.is_empty())
}
