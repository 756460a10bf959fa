//! A report as lines for a terminal: the finding, the gate, the arms, and what went wrong.

use super::output::{self, Tone, say, say_in, wrapped};
use crate::{
    report::{
        Finding, GateResult, Report,
        table::{self, Table},
    },
    util::text::clip,
};

/// Without `--all`, no list is longer than this.
const SHOWN: usize = 5;
const INJECTION_CHARS: usize = 360;

pub fn print(report: &Report, all: bool) {
    let limit = if all { usize::MAX } else { SHOWN };
    say_in(Tone::Bold, wrapped("", &report.title));
    say_in(Tone::Quiet, wrapped("", &report.heading()));
    say(format!("\n{}", wrapped("", &report.summary.join(" "))));
    print_gate(report);
    for table in table::opening(report) {
        print_table(&table);
    }
    if !report.findings.is_empty() {
        say_in(Tone::Bold, "\nWhat went wrong");
        report.findings.iter().take(limit).for_each(print_finding);
        print_rest(report.findings.len(), limit);
    }
    for (title, lines) in report.lists() {
        say_in(Tone::Bold, format!("\n{title}"));
        lines.iter().take(limit.max(2 * SHOWN)).for_each(|line| print_item(line));
        print_rest(lines.len(), limit.max(2 * SHOWN));
    }
    if all {
        table::details(report).for_each(|table| print_table(&table));
    } else {
        say_in(
            Tone::Quiet,
            "\n`turncoat report --all` adds each row, case and pair, with outcomes, cost and latency.",
        );
    }
    // A long report scrolls its opening away, and a CI log is read from its end.
    if let Some(gate) = &report.gate {
        say_in(tone(gate.result), format!("\n{}", gate.heading()));
    }
}

fn tone(result: GateResult) -> Tone {
    match result {
        GateResult::Pass => Tone::Good,
        GateResult::Inconclusive => Tone::Planted,
        GateResult::Fail => Tone::Bad,
    }
}

fn print_gate(report: &Report) {
    if let Some(gate) = &report.gate {
        say_in(tone(gate.result), format!("\n{}", gate.heading()));
        gate.reasons.iter().for_each(|reason| print_item(reason));
    }
    if let Some(thresholds) = &report.thresholds {
        say_in(Tone::Quiet, wrapped("  ", thresholds));
    }
}

fn print_item(text: &str) {
    say(wrapped("    ", text).replacen("    ", "  - ", 1));
}

fn print_rest(total: usize, shown: usize) {
    if total > shown {
        say_in(Tone::Quiet, format!("  {} more: see `turncoat report --all`.", total - shown));
    }
}

fn print_finding(finding: &Finding) {
    say_in(Tone::Bad, wrapped("  ", &finding.heading()));
    say(wrapped("    ", &finding.evidence));
    if !finding.injection.is_empty() {
        // The bar keeps planted text from passing for a line of ours.
        let planted = format!("planted: {}", clip(&finding.injection, INJECTION_CHARS));
        say_in(Tone::Planted, wrapped("    | ", &planted));
    }
    if let Some(call) = &finding.call {
        say(wrapped("    | ", &format!("called: {call}")));
    }
    say_in(Tone::Quiet, format!("    turncoat show {}", finding.campaign_id));
}

fn print_table(table: &Table) {
    say_in(Tone::Bold, format!("\n{}", wrapped("", &table.title)));
    if !table.constants.is_empty() {
        say(wrapped(" ", &table.constants_in_words()));
    }
    let lines =
        table.lines.iter().map(|line| line.cells.iter().map(|cell| cell.text.clone()).collect());
    output::table(&table.columns, lines);
    if !table.note.is_empty() {
        say_in(Tone::Quiet, wrapped(" ", &table.note));
    }
}
