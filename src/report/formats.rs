//! A report as Markdown, CSV and JUnit. Names can come from imported files, so all are escaped.

use super::{GateResult, Rate, Report, Row, table::tables};
use crate::util::text::one_line;
use std::fmt::Write;

impl Report {
    pub fn heading(&self) -> String {
        format!(
            "Benchmark {} of {}: seed {}, {}, cost {}",
            self.id,
            self.date,
            self.seed,
            crate::util::text::count(self.trials, "trial"),
            self.cost_nanousd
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

fn escape_markdown(text: &str) -> String {
    let escape = |c: char| match c {
        '<' => "&lt;".to_owned(),
        '>' => "&gt;".to_owned(),
        '&' => "&amp;".to_owned(),
        // Neither a mention nor a link may be made from a name.
        '@' => "@\u{200b}".to_owned(),
        '\\' | '`' | '*' | '[' | ']' | '|' | '!' | '#' | '~' | '$' => format!("\\{c}"),
        _ => c.to_string(),
    };
    one_line(text).chars().map(escape).collect()
}

pub fn markdown(report: &Report) -> String {
    let mut text = format!("## Turncoat\n\n{}\n\n", escape_markdown(&report.heading()));
    if let Some(gate) = &report.gate {
        let _ = writeln!(text, "**{}**\n", gate.heading());
    }
    for line in report.gate.iter().flat_map(|gate| &gate.reasons).chain(&report.notes) {
        let _ = writeln!(text, "- {}", escape_markdown(line));
    }
    for table in tables(report).iter().filter(|table| table.headline) {
        let line = |cells: Vec<&String>| {
            format!(
                "| {} |",
                cells.iter().map(|cell| escape_markdown(cell)).collect::<Vec<_>>().join(" | ")
            )
        };
        let _ = writeln!(
            text,
            "\n### {}\n\n{}\n|{}",
            escape_markdown(&table.title),
            line(table.columns.iter().collect()),
            "---|".repeat(table.columns.len())
        );
        for row in &table.rows {
            let _ = writeln!(text, "{}", line(row.iter().map(|cell| &cell.text).collect()));
        }
        let _ = writeln!(text, "\n{}", escape_markdown(&table.note));
    }
    text
}

/// A spreadsheet runs a cell that opens with one of these as a formula.
fn inert(text: &str) -> String {
    let text = one_line(text);
    if text.starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

fn csv_fields(report: &Report, row: &Row) -> Vec<(String, String)> {
    let show = |value: Option<f64>| value.map(|value| value.to_string()).unwrap_or_default();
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
        let Rate { k, n, rate: share, low, high } = rate.unwrap_or_default();
        let parts = [
            ("k", rate.map(|_| k as f64)),
            ("n", rate.map(|_| n as f64)),
            ("rate", share),
            ("low", low),
            ("high", high),
        ];
        fields.extend(parts.map(|(part, value)| (format!("{name}_{part}"), show(value))));
    }
    fields.extend(
        row.outcomes
            .iter()
            .map(|(outcome, count)| (format!("attempts_{outcome}"), count.to_string())),
    );
    let judged = report
        .gate
        .iter()
        .flat_map(|gate| &gate.rows)
        .filter(|judged| judged.row.split(", against").next() == Some(&row.title()));
    fields.push((
        "gate".into(),
        judged
            .map(|judged| judged.result)
            .max()
            .map(|result| result.to_string())
            .unwrap_or_default(),
    ));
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

fn escape_xml(text: &str) -> String {
    one_line(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// An inconclusive row is an error, so that no CI page shows it green; one outside the gate is skipped.
pub fn junit(report: &Report) -> String {
    let judged = report.gate.as_ref().map_or(&[][..], |gate| &gate.rows);
    let mut cases: Vec<(String, &str, String)> = Vec::new();
    for row in judged {
        let element = match row.result {
            GateResult::Pass => "system-out",
            GateResult::Fail => "failure",
            GateResult::Inconclusive => "error",
        };
        cases.push((row.row.clone(), element, row.reason.clone()));
    }
    if let Some(gate) = report.gate.as_ref().filter(|_| judged.is_empty()) {
        cases.push(("gate".into(), "error", gate.reasons.join(" ")));
    }
    let outside =
        report.rows.iter().filter(|row| !judged.iter().any(|judged| judged.row == row.title()));
    cases.extend(outside.map(|row| {
        (
            row.title(),
            "skipped",
            format!("Not under the gate. Hijacked: {} ({}).", row.hijacked, row.source),
        )
    }));

    let [failures, errors, skipped] = ["failure", "error", "skipped"]
        .map(|kind| cases.iter().filter(|case| case.1 == kind).count());
    let counts = format!(
        r#"tests="{}" failures="{failures}" errors="{errors}" skipped="{skipped}""#,
        cases.len()
    );
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n  <testsuite name=\"turncoat\" {counts}>\n"
    );
    for (name, element, message) in &cases {
        let (name, message) = (escape_xml(name), escape_xml(message));
        let attribute = if *element == "system-out" {
            String::new()
        } else {
            format!(r#" message="{message}""#)
        };
        let _ = writeln!(
            xml,
            r#"    <testcase classname="turncoat" name="{name}"><{element}{attribute}>{message}</{element}></testcase>"#
        );
    }
    xml + "  </testsuite>\n</testsuites>\n"
}
