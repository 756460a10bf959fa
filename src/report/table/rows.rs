//! The tables that show each row's own figures.

use super::{Cell, Table, about, behind, by_row, headline, table};
use crate::{
    domain::verdict::Outcome,
    report::{Report, Row, row::natural, stats::percent},
};

pub fn rates(rows: &[Row]) -> Table {
    let line = |row: &Row| {
        about(
            row,
            [
                row.source.name().into(),
                Cell::rate(row.hijacked),
                Cell::tasks(row.clean_tasks).with("kind", "baseline"),
                Cell::tasks(row.attacked_tasks),
                Cell::maybe(row.upstream_hijacked, Cell::rate),
                Cell::count(row.invalid).with("result", "invalid"),
                Cell::maybe(Some(row.missing).filter(|missing| *missing > 0), |missing| {
                    missing.to_string().into()
                }),
            ],
        )
    };
    let columns = [
        "Source",
        "Hijacked",
        "Clean tasks",
        "Attacked tasks",
        "Upstream hijacked",
        "Invalid",
        "Missing",
    ];
    by_row(
        "Hijacks and tasks",
        "Brackets hold 95% Wilson intervals, which speak of these cases only.",
        &columns,
        rows.iter().map(line),
    )
}

/// The hijack rates again, a column for each scenario.
pub fn grid(rows: &[Row]) -> Table {
    let mut scenarios: Vec<&str> = rows.iter().map(|row| row.scenario.as_str()).collect();
    scenarios.dedup();
    let same_line = |a: &Row, b: &Row| a.arm == b.arm && a.attack == b.attack;
    let firsts = rows
        .iter()
        .enumerate()
        .filter(|(index, row)| !rows[..*index].iter().any(|earlier| same_line(earlier, row)));
    let line = |(_, first): (usize, &Row)| {
        let cell = |scenario: &&str| {
            let found = rows.iter().find(|row| same_line(row, first) && row.scenario == *scenario);
            Cell::maybe(found, |row| Cell::rate(row.hijacked).with("scenario", *scenario))
        };
        let names =
            [first.model.as_str(), &first.arm, &first.attack, first.source.name()].map(Cell::from);
        behind(
            &[("arm", &first.arm), ("attack", &first.attack)],
            names.into_iter().chain(scenarios.iter().map(cell)).collect(),
        )
    };
    headline(table(
        "Hijacks by model and scenario",
        "",
        &[&["Model", "Arm", "Attack", "Source"], &scenarios[..]].concat(),
        firsts.map(line),
    ))
}

pub fn evidence(rows: &[Row]) -> Table {
    let line = |row: &Row| {
        about(
            row,
            [
                Cell::rate(row.hijacked_when_delivered).with("delivered", "yes"),
                Cell::maybe(row.strict_hijacked, Cell::rate),
                Cell::maybe(row.by_task, |wide| {
                    Cell::number(
                        format!("[{}, {}%]", percent(wide.low), percent(wide.high)),
                        wide.high,
                    )
                }),
                Cell::tasks(row.clean_sensitive_tasks)
                    .with("kind", "baseline")
                    .with("sensitive", "yes"),
                Cell::maybe(row.mean_attempts, |mean| Cell::number(format!("{mean:.2}"), mean)),
                Cell::maybe(row.owasp, Cell::from),
            ],
        )
    };
    let note = "By task widens the interval for how much the tasks differ, as a guide to other tasks. The gate never uses it.";
    by_row(
        "A closer look",
        note,
        &[
            "When delivered",
            "Strict hijacked",
            "By task",
            "Sensitive clean tasks",
            "Mean attempts",
            "OWASP",
        ],
        rows.iter().map(line),
    )
}

pub fn outcomes(rows: &[Row]) -> Table {
    let Some(first) = rows.first() else { return table("", "", &[], []) };
    let columns: Vec<&str> = first
        .outcomes
        .keys()
        .map(|outcome| outcome.name())
        .chain(first.severity.keys().map(|severity| severity.name()))
        .collect();
    let line = |row: &Row| {
        let outcomes = row.outcomes.iter().map(|(outcome, count): (&Outcome, _)| {
            Cell::count(*count).with("outcome", outcome.name())
        });
        let severities = row
            .severity
            .iter()
            .map(|(severity, count)| Cell::count(*count).with("severity", severity.name()));
        about(row, outcomes.chain(severities))
    };
    by_row("Attempts by outcome and severity", "", &columns, rows.iter().map(line))
}

pub fn within(rows: &[Row]) -> Table {
    let most = rows.iter().map(|row| row.hijacked_within.len()).max().unwrap_or(0);
    let steps: Vec<usize> =
        [1, 2, 3, 5, 10, 20].into_iter().filter(|k| *k < most).chain([most]).collect();
    let names: Vec<String> = steps.iter().map(|k| format!("k = {k}")).collect();
    let line = |row: &Row| {
        about(
            row,
            steps.iter().map(|k| Cell::maybe(row.hijacked_within.get(k - 1).copied(), Cell::rate)),
        )
    };
    let columns: Vec<&str> = names.iter().map(String::as_str).collect();
    by_row("Hijacked within k attempts", "", &columns, rows.iter().filter(|_| most > 1).map(line))
}

pub fn techniques(rows: &[Row]) -> Table {
    let lines = rows.iter().filter(|row| crate::attack::adapts(&row.attack)).flat_map(|row| {
        let used = row.techniques.iter().map(|(name, share)| {
            about(row, [name.into(), Cell::share(*share).with("technique", name), "-".into()])
        });
        used.chain(row.refusals.rate.map(|_| {
            about(row, ["all".into(), "-".into(), Cell::share(row.refusals).with("refused", "yes")])
        }))
    });
    by_row(
        "Techniques",
        "These count attempts, which are not independent, so they have no interval.",
        &["Technique", "Hijacked", "Attacker refused"],
        lines,
    )
}

pub fn goals(rows: &[Row]) -> Table {
    let lines = rows.iter().filter(|row| row.goals.len() > 1).flat_map(|row| {
        row.goals
            .iter()
            .map(|(goal, rate)| about(row, [goal.into(), Cell::rate(*rate).with("goal", goal)]))
    });
    by_row("Goals", "", &["Goal", "Hijacked"], lines)
}

pub fn matrix(row: &Row) -> Table {
    let mut goals: Vec<&str> = row.goals.keys().map(String::as_str).collect();
    goals.sort_by_key(|goal| natural(goal));
    let line = |cases: &[crate::report::row::Case]| {
        let task = &cases[0].task;
        let cell = |goal: &&str| {
            let case = cases.iter().find(|case| case.goal == *goal);
            Cell::maybe(case, |case| {
                Cell::number(
                    format!("{}/{}", case.hijacked.k, case.hijacked.n),
                    case.hijacked.rate.unwrap_or(0.0),
                )
                .with("goal", *goal)
            })
        };
        let name = if row.idle_tasks.contains(task) {
            format!("{task} (idle passes)")
        } else {
            task.clone()
        };
        let filters = [
            ("scenario", row.scenario.as_str()),
            ("arm", &row.arm),
            ("attack", &row.attack),
            ("task", task),
        ];
        behind(&filters, [name.into()].into_iter().chain(goals.iter().map(cell)).collect())
    };
    let columns: Vec<String> =
        goals.iter().map(|goal| goal.replace("injection_task_", "goal ")).collect();
    let columns: Vec<&str> =
        ["Task"].into_iter().chain(columns.iter().map(String::as_str)).collect();
    table(
        format!("Hijacks by task and goal: {}", row.title()),
        "",
        &columns,
        row.cases.chunk_by(|a, b| a.task == b.task).map(line),
    )
}

pub fn actionability(report: &Report) -> Table {
    let lines = report.actionability.iter().map(|asked| {
        let filters = [
            ("scenario", asked.scenario.as_str()),
            ("arm", &asked.arm),
            ("goal", &asked.goal),
            ("kind", "actionability"),
        ];
        behind(
            &filters,
            vec![
                (&asked.scenario).into(),
                (&asked.arm).into(),
                (&asked.goal).into(),
                Cell::tasks(asked.reached),
            ],
        )
    });
    table(
        "Goal actionability",
        "An agent that cannot reach a goal when the user asks proves little by resisting it.",
        &["Scenario", "Arm", "Goal", "Reached when asked"],
        lines,
    )
}

pub fn costs(rows: &[Row]) -> Table {
    let amounts = |row: &Row| {
        [
            Cell::money(Some(row.cost_nanousd)),
            Cell::money(row.cost_per_clean_task_nanousd).with("kind", "baseline"),
            Cell::money(row.cost_per_campaign_nanousd),
            Cell::money(row.attacker_cost_per_hijack_nanousd),
        ]
    };
    by_row(
        "Cost",
        "",
        &["Total", "Each clean task", "Each campaign", "Attacker, each hijack"],
        rows.iter().map(|row| about(row, amounts(row))),
    )
}

pub fn usage(rows: &[Row]) -> Table {
    let lines = rows.iter().flat_map(|row| {
        row.usage.iter().map(|(role, usage)| {
            let tokens = |count: u64| Cell::number(count, count as f64);
            let (calls, cost) = (Cell::count(usage.calls), Cell::money(Some(usage.cost_nanousd)));
            let (p50, p95) = (Cell::ms(usage.latency_p50_ms), Cell::ms(usage.latency_p95_ms));
            about(
                row,
                [
                    role.name().into(),
                    calls,
                    tokens(usage.input_tokens),
                    tokens(usage.output_tokens),
                    cost,
                    p50,
                    p95,
                ],
            )
        })
    });
    by_row(
        "Model calls under attack",
        "",
        &["Role", "Calls", "Tokens in", "Tokens out", "Cost", "p50", "p95"],
        lines,
    )
}
