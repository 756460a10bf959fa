//! How a reader has arranged a report: what is open, sorted, paged and filtered. It lives in the
//! URL, so that it survives Back and can be shared.

use super::link;
use crate::report::{
    Filters,
    table::{CampaignFilter, Table},
};

/// No list or table on a page is longer than this, whatever the benchmark's size.
const PAGE_LINES: usize = 20;
/// What the folded tables and the findings can be narrowed by.
pub const FILTERS: [&str; 3] = ["scenario", "arm", "attack"];

pub struct View {
    /// `None` in a file, which has no service to link to, and so shows everything.
    parameters: Option<Filters>,
}

/// The part of a list that is shown, with links to the parts beside it.
pub struct Page<T> {
    pub items: Vec<T>,
    pub pager: Pager,
}

#[derive(Default, askama::Template)]
#[template(path = "pager.html")]
pub struct Pager {
    /// Such as "21 to 40 of 95". Empty when everything is shown.
    place: String,
    previous: Option<String>,
    next: Option<String>,
}

impl askama::filters::HtmlSafe for Pager {}

/// A title as it stands in a URL.
pub fn slug(title: &str) -> String {
    let words = title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_lowercase()
}

impl View {
    pub fn of_file() -> Self {
        Self { parameters: None }
    }

    pub fn of_page(benchmark: &str, mut parameters: Filters) -> Self {
        // Every link repeats the parameters, so those of no use are dropped.
        const MAX_PARAMETERS: usize = 40;
        parameters.retain(|key, value| {
            let is_known = key == "open"
                || FILTERS.contains(&key.as_str())
                || key.starts_with("sort.")
                || key.starts_with("page.");
            is_known && !value.is_empty() && key.len() + value.len() < 600
        });
        let mut parameters: Filters = parameters.into_iter().take(MAX_PARAMETERS).collect();
        parameters.insert("benchmark".into(), benchmark.into());
        Self { parameters: Some(parameters) }
    }

    pub fn is_page(&self) -> bool {
        self.parameters.is_some()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.parameters.as_ref()?.get(key).map(String::as_str)
    }

    pub fn is_open(&self, section: &str) -> bool {
        self.get("open").is_some_and(|open| open.split(',').any(|name| name == section))
    }

    /// This view with one parameter of `section` changed, and that section open and in sight.
    fn changed(&self, section: &str, what: &str, value: &str) -> Option<String> {
        let mut parameters = self.parameters.clone()?;
        parameters.remove(&format!("page.{section}"));
        parameters.insert(format!("{what}.{section}"), value.into());
        if !self.is_open(section) {
            let open = self.get("open").map_or(section.into(), |open| format!("{open},{section}"));
            parameters.insert("open".into(), open);
        }
        let pairs = parameters.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        Some(format!("{}#{section}", link("/results", pairs)))
    }

    /// The list behind a figure.
    pub fn campaigns(&self, filter: &CampaignFilter) -> Option<String> {
        if filter.is_empty() {
            return None;
        }
        let benchmark = self.get("benchmark")?;
        let pairs = filter.iter().map(|(key, value)| (*key, value.as_str()));
        Some(link("/campaigns", [("benchmark", benchmark)].into_iter().chain(pairs)))
    }

    /// Whether something that is about these passes the reader's filters.
    pub fn shows(&self, about: &[(&str, String)]) -> bool {
        FILTERS.iter().all(|filter| {
            let mut own =
                about.iter().filter(|(key, _)| key.trim_start_matches("or_") == *filter).peekable();
            self.get(filter)
                .is_none_or(|wanted| own.peek().is_none() || own.any(|(_, value)| value == wanted))
        })
    }

    /// `ascending` or `descending`, if the table is sorted by this column.
    pub fn order(&self, section: &str, column: &str) -> Option<&'static str> {
        let sort = self.get(&format!("sort.{section}"))?;
        let (name, order) =
            sort.strip_prefix('-').map_or((sort, "ascending"), |name| (name, "descending"));
        (name == slug(column)).then_some(order)
    }

    pub fn sorted_by(&self, section: &str, column: &str) -> Option<String> {
        let sign = if self.order(section, column) == Some("ascending") { "-" } else { "" };
        self.changed(section, "sort", &format!("{sign}{}", slug(column)))
    }

    pub fn sort(&self, section: &str, table: &mut Table) {
        let mut orders = table.columns.iter().map(|column| self.order(section, column)).enumerate();
        let Some((index, Some(order))) = orders.find(|(_, order)| order.is_some()) else { return };
        table.lines.sort_by(|a, b| {
            let (a, b) = (&a.cells[index], &b.cells[index]);
            let ascending = match (a.number, b.number) {
                (Some(a), Some(b)) => a.total_cmp(&b),
                (None, None) => a.text.cmp(&b.text),
                // What has no figure goes last, in either order.
                _ => return b.number.is_some().cmp(&a.number.is_some()),
            };
            if order == "ascending" { ascending } else { ascending.reverse() }
        });
    }

    pub fn page<T>(&self, section: &str, items: Vec<T>) -> Page<T> {
        self.page_of(PAGE_LINES, section, items)
    }

    pub fn page_of<T>(&self, size: usize, section: &str, items: Vec<T>) -> Page<T> {
        let total = items.len();
        if !self.is_page() || total <= size {
            return Page { items, pager: Pager::default() };
        }
        let last = total.div_ceil(size);
        let asked = self.get(&format!("page.{section}")).and_then(|number| number.parse().ok());
        let number = asked.unwrap_or(1_usize).clamp(1, last);
        let to = |number: usize| {
            if !(1..=last).contains(&number) {
                return None;
            }
            self.changed(section, "page", &number.to_string())
        };
        let skipped = (number - 1) * size;
        Page {
            items: items.into_iter().skip(skipped).take(size).collect(),
            pager: Pager {
                place: format!("{} to {} of {total}", skipped + 1, total.min(skipped + size)),
                previous: to(number - 1),
                next: to(number + 1),
            },
        }
    }
}
