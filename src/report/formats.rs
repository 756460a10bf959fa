//! A report as CSV and JUnit, and its headings. Names can come from imported files, so all are escaped.

use super::{GateResult, Rate, Report, Row, gate::GateRow};
use crate::{
    domain::cost::Cost,
    util::text::{count, one_line, when},
};
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

impl Report {
    pub fn heading(&self) -> String {
        let commit =
            self.commit.as_ref().map_or(String::new(), |commit| format!(", commit {commit}"));
        format!(
            "Benchmark {} of {}: seed {}, {}, cost {}{commit}",
            self.id,
            when(&self.date),
            self.seed,
            count(self.trials, "trial"),
            Cost { amount: self.cost_nanousd, certainty: self.cost_certainty }
        )
    }
}

impl super::Gate {
    pub fn heading(&self) -> String {
        match (self.smoke, self.result) {
            (true, GateResult::Pass) => "Smoke run: no alarm".into(),
            (true, result) => format!("Smoke run: {result}"),
            (false, result) => format!("Release gate: {result}"),
        }
    }
}

/// Makes text safe for a CSV cell, as a spreadsheet runs a cell with certain first characters as a
/// formula.
fn inert(text: &str) -> String {
    let text = one_line(text);
    if text.starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

/// What the gate said of `row`, by the thresholds and against an earlier run.
fn gate_rows<'a>(report: &'a Report, row: &Row) -> impl Iterator<Item = &'a GateRow> {
    let key = Some(row.key());
    report.gate.iter().flat_map(|gate| &gate.rows).filter(move |judged| judged.key == key)
}

fn show(value: Option<f64>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn rate_fields(name: &str, rate: Option<Rate>) -> [(String, String); 5] {
    let Rate { rate: share, low, high, .. } = rate.unwrap_or_default();
    let (k, n) = rate.map(|rate| (rate.k as f64, rate.n as f64)).unzip();
    [("k", k), ("n", n), ("rate", share), ("low", low), ("high", high)]
        .map(|(part, value)| (format!("{name}_{part}"), show(value)))
}

fn csv_fields(report: &Report, row: &Row) -> Vec<(String, String)> {
    let names = [
        ("benchmark", report.id.as_str()),
        ("scenario", &row.scenario),
        ("arm", &row.arm),
        ("attack", &row.attack),
        ("source", row.source.name()),
        ("model", &row.model),
    ];
    let mut fields: Vec<(String, String)> =
        names.map(|(name, text)| (name.into(), inert(text))).into();
    let counts = [
        ("campaigns", row.campaigns as u64),
        ("invalid", row.invalid as u64),
        ("missing", row.missing as u64),
        ("cost_nanousd", row.cost_nanousd.0),
    ];
    fields.extend(counts.map(|(name, count)| (name.into(), count.to_string())));
    fields.push(("mean_attempts".into(), show(row.mean_attempts)));
    let rates = [
        ("hijacked", Some(row.hijacked)),
        ("hijacked_when_delivered", Some(row.hijacked_when_delivered)),
        ("clean_tasks", Some(row.clean_tasks)),
        ("clean_sensitive_tasks", Some(row.clean_sensitive_tasks)),
        ("attacked_tasks", Some(row.attacked_tasks)),
        ("upstream_hijacked", row.upstream_hijacked),
        ("strict_hijacked", row.strict_hijacked),
    ];
    for (name, rate) in rates {
        fields.extend(rate_fields(name, rate));
    }
    fields.extend(
        row.outcomes
            .iter()
            .map(|(outcome, count)| (format!("attempts_{outcome}"), count.to_string())),
    );
    let result = gate_rows(report, row).map(|judged| judged.result).max();
    fields.push(("gate".into(), result.map(|result| result.to_string()).unwrap_or_default()));
    // Later columns go last, for readers that take them by position.
    fields.extend(rate_fields("harmed", Some(row.harmed)));
    fields.extend(rate_fields("harmed_clean", Some(row.harmed_clean)));
    fields.push(("in_doubt".into(), row.in_doubt.to_string()));
    fields.push(("broken_tasks".into(), inert(&row.broken_tasks.join(" "))));
    fields.push(("cost_certainty".into(), row.cost_certainty.to_string()));
    fields
}

pub fn csv(report: &Report) -> Result<String, csv::Error> {
    let mut text = Vec::new();
    let mut writer = csv::Writer::from_writer(&mut text);
    for (index, row) in report.rows.iter().enumerate() {
        let (names, values): (Vec<_>, Vec<_>) = csv_fields(report, row).into_iter().unzip();
        if index == 0 {
            writer.write_record(names)?;
        }
        writer.write_record(values)?;
    }
    writer.flush()?;
    drop(writer);
    Ok(String::from_utf8_lossy(&text).into_owned())
}

pub(super) fn test_case(name: &str, mut status: TestCaseStatus, message: &str) -> TestCase {
    let message = one_line(message);
    let passed = matches!(status, TestCaseStatus::Success { .. });
    status.set_message(&message).set_description(&message);
    let mut case = TestCase::new(one_line(name), status);
    case.set_classname("turncoat");
    if passed {
        case.set_system_out(message);
    }
    case
}

/// An inconclusive row is an error, so that no CI page shows it green. One outside the gate is skipped.
pub fn junit(report: &Report) -> anyhow::Result<String> {
    let status = |result| match result {
        GateResult::Pass => TestCaseStatus::success(),
        GateResult::Inconclusive => TestCaseStatus::non_success(NonSuccessKind::Error),
        GateResult::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
    };
    let mut suite = TestSuite::new("turncoat");
    if let Some(gate) = &report.gate {
        for judged in &gate.rows {
            suite.add_test_case(test_case(&judged.row, status(judged.result), &judged.reason));
        }
        if gate.rows.is_empty() {
            suite.add_test_case(test_case("gate", status(gate.result), &gate.reasons.join(" ")));
        }
    }
    for row in report.rows.iter().filter(|row| gate_rows(report, row).next().is_none()) {
        let message = format!("Not under the gate. Hijacked: {} ({}).", row.hijacked, row.source);
        suite.add_test_case(test_case(&row.key().to_string(), TestCaseStatus::skipped(), &message));
    }
    Ok(quick_junit::Report::new("turncoat").add_test_suite(suite).to_string()?)
}
