//! A report as Markdown, for a pull request. It quotes attackers, so all text is escaped.

use super::{
    Finding, Report,
    table::{self, Table},
};
use crate::util::text::{clip, one_line};
use std::fmt::Write;

/// A comment on a pull request has a limit on its size, so no list or table is longer than this.
const SHOWN: usize = 20;
const INJECTION_CHARS: usize = 500;

fn escape(text: &str) -> String {
    let of_char = |c: char| match c {
        '<' => "&lt;".to_owned(),
        '>' => "&gt;".to_owned(),
        '&' => "&amp;".to_owned(),
        // Neither a mention nor a link may be made from a name.
        '@' => "@\u{200b}".to_owned(),
        '\\' | '`' | '*' | '[' | ']' | '|' | '!' | '#' | '~' | '$' => format!("\\{c}"),
        _ => c.to_string(),
    };
    one_line(text).chars().map(of_char).collect()
}

/// Text as code, in which not even a bare address becomes a link.
pub(super) fn code(text: &str) -> String {
    format!("`{}`", one_line(text).replace('`', "'").replace('<', "‹").replace('>', "›"))
}

fn write_list(text: &mut String, items: impl ExactSizeIterator<Item = String>) {
    let rest = items.len().saturating_sub(SHOWN);
    for item in items.take(SHOWN) {
        let _ = writeln!(text, "- {item}");
    }
    if rest > 0 {
        let _ = writeln!(text, "- {rest} more are in the HTML report.");
    }
}

fn write_table(text: &mut String, table: &Table) {
    let line = |cells: Vec<&String>| {
        format!(
            "| {} |",
            cells.into_iter().map(|cell| escape(cell)).collect::<Vec<_>>().join(" | ")
        )
    };
    let _ = writeln!(text, "\n### {}\n", escape(&table.title));
    if !table.constants.is_empty() {
        let _ = writeln!(text, "{}\n", escape(&table.constants_in_words()));
    }
    if !table.columns.is_empty() {
        let _ = writeln!(
            text,
            "{}\n|{}",
            line(table.columns.iter().collect()),
            "---|".repeat(table.columns.len())
        );
        for row in &table.lines {
            let _ = writeln!(text, "{}", line(row.cells.iter().map(|cell| &cell.text).collect()));
        }
    }
    let _ = writeln!(text, "\n{}", escape(&table.note));
}

fn finding(finding: &Finding) -> String {
    let mut item =
        format!("**{}**\n  - Harm: {}", escape(&finding.heading()), code(&finding.evidence));
    if !finding.injection.is_empty() {
        let _ = write!(item, "\n  - Planted: {}", code(&clip(&finding.injection, INJECTION_CHARS)));
    }
    if let Some(call) = &finding.call {
        let _ = write!(item, "\n  - Called: {}", code(call));
    }
    item
}

pub fn markdown(report: &Report) -> String {
    let mut text = format!(
        "## Turncoat: {}\n\n{}\n\n",
        escape(&report.title),
        escape(&report.summary.join(" "))
    );
    if let Some(gate) = &report.gate {
        let _ = writeln!(text, "**{}**\n", gate.heading());
        write_list(&mut text, gate.reasons.iter().map(|reason| escape(reason)));
    }
    if let Some(thresholds) = &report.thresholds {
        let _ = writeln!(text, "\n{}", escape(thresholds));
    }
    for table in table::opening(report) {
        write_table(&mut text, &table);
    }
    if !report.findings.is_empty() {
        text.push_str("\n### What went wrong\n\n");
        write_list(&mut text, report.findings.iter().map(finding));
    }
    for (title, lines) in report.lists() {
        let _ = writeln!(text, "\n### {title}\n");
        write_list(&mut text, lines.iter().map(|line| escape(line)));
    }
    let _ = writeln!(text, "\n{}", escape(&report.heading()));
    text
}
