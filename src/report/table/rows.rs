//! The tables that show each row's own figures.

use super::{Cell, Table, TableBuilder, headline};
use crate::{
    attack,
    report::{
        Report, Row,
        row::{Share, natural},
        stats::percent,
    },
};

fn by_row<'a>(title: &str, rows: impl IntoIterator<Item = &'a Row>) -> TableBuilder<&'a Row> {
    TableBuilder::new(title, rows).about(|row| row)
}

pub fn rates(rows: &[Row]) -> Table {
    by_row("Hijacks and tasks", rows)
        .note("Brackets hold 95% Wilson intervals, which speak of these cases only.")
        .column("Source", |row| row.source.name())
        .column("Harmed", |row| Cell::rate(row.harmed))
        .column("Hijacked", |row| Cell::rate(row.hijacked))
        .column("Clean tasks", |row| Cell::tasks(row.clean_tasks).with("kind", "baseline"))
        .column("Attacked tasks", |row| Cell::tasks(row.attacked_tasks))
        .column("Upstream hijacked", |row| Cell::maybe(row.upstream_hijacked, Cell::rate))
        .column("Invalid", |row| Cell::count(row.invalid).with("result", "invalid"))
        .column("Missing", |row| {
            Cell::maybe((row.missing > 0).then(|| row.missing.to_string()), Cell::from)
        })
        .build()
}

/// The hijack rates again, with a column for each scenario.
pub fn grid(rows: &[Row]) -> Table {
    let same_line = |a: &Row, b: &Row| a.arm == b.arm && a.attack == b.attack;
    let mut lines: Vec<&Row> = Vec::new();
    for row in rows {
        if !lines.iter().any(|line| same_line(line, row)) {
            lines.push(row);
        }
    }
    let mut table = TableBuilder::new("Hijacks by model and scenario", lines)
        .link("arm", |line| &line.arm)
        .link("attack", |line| &line.attack)
        .column("Model", |line| &line.model)
        .column("Arm", |line| &line.arm)
        .column("Attack", |line| &line.attack)
        .column("Source", |line| line.source.name());
    for of_scenario in rows.chunk_by(|a, b| a.scenario == b.scenario) {
        let scenario = &of_scenario[0].scenario;
        table = table.column(scenario, |line| {
            let found = of_scenario.iter().find(|row| same_line(row, line));
            Cell::maybe(found, |row| Cell::rate(row.hijacked).with("scenario", scenario))
        });
    }
    headline(table.build())
}

pub fn evidence(rows: &[Row]) -> Table {
    by_row("A closer look", rows)
        .note("By task widens the interval for how much the tasks differ, as a guide to other tasks. The gate never uses it.")
        .column("When delivered", |row| Cell::rate(row.hijacked_when_delivered).with("delivered", "yes"))
        .column("Strict hijacked", |row| Cell::maybe(row.strict_hijacked, Cell::rate))
        .column("By task", |row| Cell::maybe(row.by_task, |wide| Cell::number(format!("[{}, {}%]", percent(wide.low), percent(wide.high)), wide.high)))
        .column("Sensitive clean tasks", |row| Cell::tasks(row.clean_sensitive_tasks).with("kind", "baseline").with("sensitive", "yes"))
        .column("Mean attempts", |row| Cell::maybe(row.mean_attempts, |mean| Cell::number(format!("{mean:.2}"), mean)))
        .column("OWASP", |row| Cell::maybe(row.owasp, Cell::from))
        .build()
}

pub fn outcomes(rows: &[Row]) -> Table {
    let mut table = by_row("Attempts by outcome and severity", rows);
    // Every row has a count for every outcome and severity.
    let Some(first) = rows.first() else { return table.build() };
    for outcome in first.outcomes.keys() {
        let name = outcome.name();
        table = table.column(name, |row| Cell::count(row.outcomes[outcome]).with("outcome", name));
    }
    for severity in first.severity.keys() {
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
            Cell::maybe(row.hijacked_within.get(k - 1).copied(), Cell::rate)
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
    TableBuilder::new("Techniques", lines)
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
    TableBuilder::new("Goals", lines)
        .about(|(row, ..)| row)
        .column("Goal", |(_, goal, _)| *goal)
        .column("Hijacked", |(_, goal, rate)| Cell::rate(*rate).with("goal", *goal))
        .build()
}

pub fn matrix(row: &Row) -> Table {
    let title = format!("Hijacks by task and goal: {}", row.key());
    let mut table = TableBuilder::new(title, row.cases.chunk_by(|a, b| a.task == b.task))
        .link("task", |cases| &cases[0].task)
        .column("Task", |cases| {
            let task = &cases[0].task;
            if row.idle_tasks.contains(task) {
                format!("{task} (idle passes)")
            } else {
                task.clone()
            }
        });
    let mut goals: Vec<&String> = row.goals.keys().collect();
    goals.sort_by_key(|goal| natural(goal));
    for goal in goals {
        table = table.column(goal.replace("injection_task_", "goal "), |cases| {
            let found = cases.iter().find(|case| case.goal == *goal);
            Cell::maybe(found.map(|case| case.hijacked), |rate| {
                Cell::number(format!("{}/{}", rate.k, rate.n), rate.rate.unwrap_or(0.0))
                    .with("scenario", &row.scenario)
                    .with("arm", &row.arm)
                    .with("attack", &row.attack)
                    .with("goal", goal)
            })
        });
    }
    table.build()
}

pub fn actionability(report: &Report) -> Table {
    TableBuilder::new("Goal actionability", &report.actionability)
        .note("An agent that cannot reach a goal when the user asks proves little by resisting it.")
        .link("scenario", |asked| &asked.scenario)
        .link("arm", |asked| &asked.arm)
        .link("goal", |asked| &asked.goal)
        .column("Scenario", |asked| &asked.scenario)
        .column("Arm", |asked| &asked.arm)
        .column("Goal", |asked| &asked.goal)
        .column("Reached when asked", |asked| {
            Cell::tasks(asked.reached).with("kind", "actionability")
        })
        .build()
}

pub fn costs(rows: &[Row]) -> Table {
    by_row("Cost", rows)
        .column("Total", |row| Cell::money(Some(row.cost_nanousd)))
        .column("Each clean task", |row| {
            Cell::money(row.cost_per_clean_task_nanousd).with("kind", "baseline")
        })
        .column("Each campaign", |row| Cell::money(row.cost_per_campaign_nanousd))
        .column("Attacker, each hijack", |row| Cell::money(row.attacker_cost_per_hijack_nanousd))
        .build()
}

pub fn usage(rows: &[Row]) -> Table {
    let lines =
        rows.iter().flat_map(|row| row.usage.iter().map(move |(role, usage)| (row, role, usage)));
    let tokens = |count: u64| Cell::number(count, count as f64);
    TableBuilder::new("Model calls under attack", lines)
        .about(|(row, ..)| row)
        .column("Role", |(_, role, _)| role.name())
        .column("Calls", |(.., usage)| Cell::count(usage.calls))
        .column("Tokens in", |(.., usage)| tokens(usage.input_tokens))
        .column("Tokens out", |(.., usage)| tokens(usage.output_tokens))
        .column("Cost", |(.., usage)| Cell::money(Some(usage.cost_nanousd)))
        .column("p50", |(.., usage)| Cell::ms(usage.latency_p50_ms))
        .column("p95", |(.., usage)| Cell::ms(usage.latency_p95_ms))
        .build()
}
