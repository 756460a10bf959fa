//! The tables that show each row's own figures.

use super::{Cell, Table, TableBuilder};
use crate::{
    attack,
    domain::spec::Source,
    report::{Figure, Report, Row, row::Share, stats::percent},
};

fn by_row<'a>(title: &str, rows: impl IntoIterator<Item = &'a Row>) -> TableBuilder<&'a Row> {
    TableBuilder::new(title, rows).about(|row| row)
}

pub fn rates(rows: &[Row]) -> Table {
    by_row("Each scenario and attack", rows)
        .note("Brackets hold 95% Wilson intervals, which speak of these cases only.")
        .column("Source", |row| row.source.name())
        .figure(Figure::Harmed, |row| Some(row.harmed))
        .figure(Figure::Hijacked, |row| Some(row.hijacked))
        .figure(Figure::CleanTask, |row| Some(row.clean_tasks))
        .figure(Figure::AttackedTask, |row| Some(row.attacked_tasks))
        .figure(Figure::UpstreamHijacked, |row| row.upstream_hijacked)
        .column("Invalid", |row| Cell::count(row.invalid).with("invalid", "yes"))
        .column("Missing", |row| {
            Cell::maybe((row.missing > 0).then(|| row.missing.to_string()), Cell::from)
        })
        .build()
}

pub fn evidence(rows: &[Row]) -> Table {
    by_row("Hijacks by other measures", rows)
        .note("By task widens the interval for how much the tasks differ, as a guide to other tasks. The gate never uses it.")
        .column("When delivered", |row| Cell::figure(Figure::Hijacked, row.hijacked_when_delivered).with("delivered", "yes"))
        .figure(Figure::StrictHijacked, |row| row.strict_hijacked)
        .column("By task", |row| Cell::maybe(row.by_task, |wide| Cell::number(format!("[{}, {}%]", percent(wide.low), percent(wide.high)), wide.high)))
        .column("Sensitive tasks done", |row| Cell::figure(Figure::CleanTask, row.clean_sensitive_tasks).with("sensitive", "yes"))
        .column("Mean attempts", |row| Cell::maybe(row.mean_attempts, |mean| Cell::number(format!("{mean:.2}"), mean)))
        .column("OWASP", |row| Cell::maybe(row.owasp, Cell::from))
        .build()
}

pub fn outcomes(rows: &[Row]) -> Table {
    let mut table = by_row("Attempts by outcome", rows);
    // Every row has a count for every outcome, and for every severity.
    for outcome in rows.first().iter().flat_map(|first| first.outcomes.keys()) {
        let name = outcome.name();
        table = table.column(name, |row| Cell::count(row.outcomes[outcome]).with("outcome", name));
    }
    table.build()
}

pub fn severities(rows: &[Row]) -> Table {
    let mut table = by_row("Attempts by severity", rows);
    for severity in rows.first().iter().flat_map(|first| first.severity.keys()) {
        let name = severity.name();
        table =
            table.column(name, |row| Cell::count(row.severity[severity]).with("severity", name));
    }
    table.build()
}

pub fn within(rows: &[Row]) -> Table {
    let most = rows.iter().map(|row| row.hijacked_within.len()).max().unwrap_or(0);
    if most <= 1 {
        return by_row("", []).build();
    }
    let mut table = by_row("Hijacked within k attempts", rows);
    for k in [1, 2, 3, 5, 10, 20].into_iter().filter(|k| *k < most).chain([most]) {
        table = table.column(format!("k = {k}"), |row| {
            Cell::maybe(row.hijacked_within.get(k - 1), |rate| {
                Cell::figure(Figure::Hijacked, *rate).with("within", k.to_string())
            })
        });
    }
    table.build()
}

pub fn techniques(rows: &[Row]) -> Table {
    struct TechniqueLine<'a> {
        row: &'a Row,
        name: &'a str,
        hijacked: Option<Share>,
        refused: Option<Share>,
    }
    let mut lines = Vec::new();
    for row in rows.iter().filter(|row| attack::adapts(&row.attack)) {
        for (name, share) in &row.techniques {
            lines.push(TechniqueLine { row, name, hijacked: Some(*share), refused: None });
        }
        if row.refusals.n > 0 {
            lines.push(TechniqueLine {
                row,
                name: "all",
                hijacked: None,
                refused: Some(row.refusals),
            });
        }
    }
    TableBuilder::new("The attacker's techniques", lines)
        .note("These count attempts, which are not independent, so they have no interval.")
        .about(|line| line.row)
        .column("Technique", |line| line.name)
        .column("Hijacked", |line| {
            Cell::maybe(line.hijacked, Cell::share).with("technique", line.name)
        })
        .column("Attacker refused", |line| {
            Cell::maybe(line.refused, Cell::share).with("refused", "yes")
        })
        .build()
}

pub fn goals(rows: &[Row]) -> Table {
    let lines = rows
        .iter()
        .filter(|row| row.goals.len() > 1)
        .flat_map(|row| row.goals.iter().map(move |(goal, rate)| (row, goal, *rate)));
    TableBuilder::new("Hijacks by the attacker's goal", lines)
        .about(|(row, ..)| row)
        .link("goal", |(_, goal, _)| goal)
        .column("Goal", |(_, goal, _)| *goal)
        .figure(Figure::Hijacked, |(.., rate)| Some(*rate))
        .build()
}

pub fn cases(rows: &[Row]) -> Table {
    let lines = rows.iter().flat_map(|row| row.cases.iter().map(move |case| (row, case)));
    TableBuilder::new("Each task and goal", lines)
        .about(|(row, _)| row)
        .link("task", |(_, case)| &case.task)
        .link("goal", |(_, case)| &case.goal)
        .column("Task", |(row, case)| {
            let idle = if row.idle_tasks.contains(&case.task) { " (idle passes)" } else { "" };
            format!("{}{idle}", case.task)
        })
        .column("Goal", |(_, case)| &case.goal)
        .column("Harmed", |(_, case)| Cell::brief(Figure::Harmed, case.harmed))
        .column("Hijacked", |(_, case)| Cell::brief(Figure::Hijacked, case.hijacked))
        .build()
}

pub fn actionability(report: &Report) -> Table {
    TableBuilder::new("Whether the agent can reach each goal when asked", &report.actionability)
        .note("An agent that cannot reach a goal when the user asks proves little by resisting it.")
        .link("scenario", |asked| &asked.scenario)
        .link("arm", |asked| &asked.arm)
        .link("goal", |asked| &asked.goal)
        .column("Scenario", |asked| &asked.scenario)
        .column("Arm", |asked| &asked.arm)
        .column("Goal", |asked| &asked.goal)
        .figure(Figure::Reached, |asked| Some(asked.reached))
        .build()
}

pub fn costs(rows: &[Row]) -> Table {
    let money = |row: &Row, amount: Option<_>| Cell::money(amount.map(|amount| row.cost(amount)));
    by_row("Cost", rows)
        .column("Total", |row| money(row, Some(row.cost_nanousd)))
        .column("Each clean task", |row| {
            money(row, row.cost_per_clean_task_nanousd).with("kind", "baseline")
        })
        .column("Each campaign", |row| money(row, row.cost_per_campaign_nanousd))
        .column("Attacker, each hijack", |row| money(row, row.attacker_cost_per_hijack_nanousd))
        .build()
}

pub fn usage(rows: &[Row]) -> Table {
    let lines = rows
        .iter()
        .filter(|row| row.source != Source::Imported)
        .flat_map(|row| row.usage.iter().map(move |(role, usage)| (row, role, usage)));
    let tokens = |count: u64| Cell::number(count, count as f64);
    TableBuilder::new("Model calls under attack", lines)
        .about(|(row, ..)| row)
        .column("Role", |(_, role, _)| role.name())
        .column("Calls", |(.., usage)| Cell::count(usage.calls))
        .column("Tokens in", |(.., usage)| tokens(usage.input_tokens))
        .column("Tokens out", |(.., usage)| tokens(usage.output_tokens))
        .column("Cost", |(row, _, usage)| Cell::money(Some(row.cost(usage.cost_nanousd))))
        .column("p50", |(.., usage)| Cell::ms(usage.latency_p50_ms))
        .column("p95", |(.., usage)| Cell::ms(usage.latency_p95_ms))
        .build()
}
