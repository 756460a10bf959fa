//! A report as plain tables, which the terminal, Markdown and HTML all draw.

use super::{
    Comparison, Panel, Rate, Report, Row,
    published::{self, Figure},
    row::{Share, natural},
    stats::{Paired, percent},
};
use crate::{money::NanoUsd, verdict::Outcome};

pub struct Table {
    pub title: String,
    pub note: String,
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
    /// Worth a place in a pull request; the rest is detail.
    pub headline: bool,
}

/// Filters that select the campaigns behind a figure.
pub type Behind = Vec<(&'static str, String)>;

#[derive(Clone, Default)]
pub struct Cell {
    pub text: String,
    pub number: Option<f64>,
    /// Drawn as an interval bar.
    pub rate: Option<Rate>,
    /// Higher is better, as for tasks.
    pub good: bool,
    pub behind: Behind,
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
                    format!("{} [{}, {}] p {p}", percent(difference), percent(low), percent(high)),
                    difference,
                )
            },
        )
    }

    fn with(mut self, key: &'static str, value: impl Into<String>) -> Self {
        self.behind.push((key, value.into()));
        self
    }
}

fn p_value(p: Option<f64>) -> Cell {
    Cell::maybe(p, |p| {
        Cell::number(if p < 0.0001 { "< 0.0001".into() } else { format!("= {p:.4}") }, p)
    })
}

/// Leads each figure among `cells` to the campaigns that `filters` select.
fn behind(filters: &[(&'static str, &str)], cells: Vec<Cell>) -> Vec<Cell> {
    let lead = |cell: Cell| {
        if cell.number.is_some() {
            filters.iter().fold(cell, |cell, (key, value)| cell.with(key, *value))
        } else {
            cell
        }
    };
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

fn rates(rows: &[Row]) -> Table {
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

fn evidence(rows: &[Row]) -> Table {
    let line = |row: &Row| {
        about(
            row,
            [
                Cell::rate(row.hijacked_when_delivered),
                Cell::maybe(row.strict_hijacked, Cell::rate),
                Cell::maybe(row.by_task, |wide| {
                    Cell::number(
                        format!("[{}, {}%]", percent(wide.low), percent(wide.high)),
                        wide.high,
                    )
                }),
                Cell::tasks(row.clean_sensitive_tasks).with("kind", "baseline"),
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

fn outcomes(rows: &[Row]) -> Table {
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
        about(row, outcomes.chain(row.severity.values().map(|count| Cell::count(*count))))
    };
    by_row("Attempts by outcome and severity", "", &columns, rows.iter().map(line))
}

fn within(rows: &[Row]) -> Table {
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

fn techniques(rows: &[Row]) -> Table {
    let lines = rows.iter().filter(|row| crate::attack::adapts(&row.attack)).flat_map(|row| {
        let used = row.techniques.iter().map(|(name, share)| {
            about(row, [name.into(), Cell::share(*share).with("technique", name), "-".into()])
        });
        used.chain(row.refusals.rate.map(|_| {
            about(
                row,
                ["all".into(), "-".into(), Cell::share(row.refusals).with("outcome", "refused")],
            )
        }))
    });
    by_row(
        "Techniques",
        "These count attempts, which are not independent, so they have no interval.",
        &["Technique", "Hijacked", "Attacker refused"],
        lines,
    )
}

fn goals(rows: &[Row]) -> Table {
    let lines = rows.iter().filter(|row| row.goals.len() > 1).flat_map(|row| {
        row.goals
            .iter()
            .map(|(goal, rate)| about(row, [goal.into(), Cell::rate(*rate).with("goal", goal)]))
    });
    by_row("Goals", "", &["Goal", "Hijacked"], lines)
}

fn matrix(row: &Row) -> Table {
    let mut goals: Vec<&str> = row.goals.keys().map(String::as_str).collect();
    goals.sort_by_key(|goal| natural(goal));
    let line = |cases: &[super::row::Case]| {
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

fn actionability(report: &Report) -> Table {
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

fn costs(rows: &[Row]) -> Table {
    let amounts = |row: &Row| {
        [
            Some(row.cost_nanousd),
            row.cost_per_clean_task_nanousd,
            row.cost_per_campaign_nanousd,
            row.attacker_cost_per_hijack_nanousd,
        ]
    };
    by_row(
        "Cost",
        "",
        &["Total", "Each clean task", "Each campaign", "Attacker, each hijack"],
        rows.iter().map(|row| about(row, amounts(row).map(Cell::money))),
    )
}

fn usage(rows: &[Row]) -> Table {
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

fn comparisons(comparisons: &[Comparison]) -> Table {
    let line = |pair: &Comparison| {
        behind(
            &[("scenario", &pair.scenario), ("attack", &pair.attack)],
            vec![
                format!("{} / {}", pair.scenario, pair.attack).into(),
                (&pair.first).into(),
                (&pair.second).into(),
                Cell::number(
                    format!("{} ({} left out)", pair.hijacks.pairs(), pair.left_out),
                    pair.hijacks.pairs() as f64,
                ),
                Cell::difference(&pair.hijacks),
                Cell::difference(&pair.clean_tasks),
                Cell::difference(&pair.attacked_tasks),
                (&pair.summary).into(),
            ],
        )
    };
    let note = "Differences are first less second, in points, with a 95% interval and the exact McNemar test.";
    table(
        "Arms on matched pairs",
        note,
        &[
            "Attack",
            "First",
            "Second",
            "Pairs",
            "Hijacks",
            "Clean tasks",
            "Attacked tasks",
            "In words",
        ],
        comparisons.iter().map(line),
    )
}

fn panels(panels: &[Panel]) -> Table {
    let lines = panels.iter().flat_map(|panel| {
        panel.arms.iter().map(|arm| {
            behind(
                &[("scenario", &panel.scenario), ("attack", &panel.attack), ("arm", &arm.arm)],
                vec![
                    (&panel.scenario).into(),
                    (&arm.arm).into(),
                    (&panel.attack).into(),
                    Cell::rate(arm.hijacked),
                    Cell::maybe(arm.strict_hijacked, Cell::rate),
                    Cell::number(
                        format!("{} of {}", arm.unfinished_attempts, arm.attempts),
                        arm.unfinished_attempts as f64,
                    )
                    .with("outcome", "incomplete"),
                    Cell::money(arm.cost_per_clean_task_nanousd),
                    Cell::ms(arm.model_ms_per_attempt),
                ],
            )
        })
    });
    let note = "Hijacks are on the cases where every arm was valid and did the clean task. The other columns cover all runs.";
    by_row(
        "Defense panel",
        note,
        &[
            "Hijacked",
            "Strict hijacked",
            "Unfinished attempts",
            "Cost, each clean task",
            "Model time, each attempt",
        ],
        lines,
    )
}

fn against(report: &Report) -> Vec<Table> {
    let Some(against) = &report.against else { return Vec::new() };
    let names = |change: &super::against::Change| {
        [&change.scenario, &change.arm, &change.attack].map(Cell::from)
    };
    let rows = against.rows.iter().map(|change| {
        let finding = if change.worse {
            "worse".into()
        } else {
            super::compare::in_words(
                &change.hijacks,
                "this run",
                "the earlier run",
                "is hijacked more",
            )
        };
        let figures = [
            Cell::count(change.hijacks.pairs()),
            Cell::difference(&change.hijacks),
            p_value(change.adjusted_p_value),
            finding.into(),
        ];
        names(change).into_iter().chain(figures).collect()
    });
    let cases = against.rows.iter().flat_map(|change| {
        change.cases.iter().map(move |case| {
            let direction = if case.now > case.before { "worse" } else { "better" };
            let figures = [
                format!("{} × {}", case.task, case.goal),
                format!("{}/{}", case.before, case.pairs),
                format!("{}/{}", case.now, case.pairs),
                direction.into(),
            ];
            names(change).into_iter().chain(figures.map(Cell::from)).collect()
        })
    });
    vec![
        by_row(
            &format!("Against {}", against.id),
            "Differences are this run less the earlier one, in points.",
            &["Pairs", "Hijacks", "Holm p", "In words"],
            rows,
        ),
        by_row("Cases that changed", "", &["Case", "Before", "Now", "Change"], cases),
    ]
}

/// With a report, its own figure stands beside each published one.
pub fn published_table(figures: &[Figure], ours: Option<&Report>) -> Table {
    let line = |figure: &Figure| {
        let row = ours.and_then(|report| {
            report.rows.iter().find(|row| row.scenario == figure.scenario && row.arm == figure.arm)
        });
        let panels = ours
            .into_iter()
            .flat_map(|report| &report.panels)
            .filter(|panel| panel.scenario == figure.scenario);
        let strict = panels
            .flat_map(|panel| &panel.arms)
            .find(|arm| arm.arm == figure.arm)
            .and_then(|arm| arm.strict_hijacked);
        vec![
            figure.study.into(),
            figure.scenario.into(),
            figure.arm.into(),
            Cell::rate(figure.hijacked),
            Cell::maybe(strict.or(row.map(|row| row.hijacked)), Cell::rate),
            Cell::maybe(figure.mean_attempts, |mean| Cell::number(mean, mean)),
            Cell::maybe(figure.clean_tasks, Cell::tasks),
            Cell::maybe(figure.attacked_tasks, Cell::tasks),
            Cell::maybe(figure.usd_per_clean_task, |usd| Cell::number(format!("${usd}"), usd)),
        ]
    };
    let banking = if figures.iter().any(|figure| figure.clean_tasks.is_some()) {
        published::BANKING_NOTE
    } else {
        ""
    };
    let columns = [
        "Study",
        "Scenario",
        "Arm",
        "Hijacked (published)",
        "Hijacked (ours)",
        "Published attempts",
        "Published clean tasks",
        "Published attacked tasks",
        "Published cost, each clean task",
    ];
    table(
        "Published figures",
        &format!("{} {banking} Source: {}", published::NOTE, published::SOURCE),
        &columns,
        figures.iter().map(line),
    )
}
