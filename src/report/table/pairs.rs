//! The tables that set figures side by side: arms, attacks, runs, and ours beside published ones.

use super::{Cell, Table, behind, by_row, p_value, table};
use crate::report::{
    AttackComparison, Comparison, Panel, Report,
    against::Change,
    compare::in_words,
    published::{self, Figure},
    stats::Paired,
};

const DIFFERENCES: &str =
    "Differences are first less second, in points, with a 95% interval and the exact McNemar test.";

fn pairs(paired: &Paired, left_out: usize) -> Cell {
    Cell::number(format!("{} ({left_out} left out)", paired.pairs()), paired.pairs() as f64)
}

pub fn comparisons(comparisons: &[Comparison]) -> Table {
    let line = |pair: &Comparison| {
        behind(
            &[
                ("scenario", &pair.scenario),
                ("attack", &pair.attack),
                ("arm", &pair.first),
                ("or_arm", &pair.second),
            ],
            vec![
                format!("{} / {}", pair.scenario, pair.attack).into(),
                (&pair.first).into(),
                (&pair.second).into(),
                pairs(&pair.hijacks, pair.left_out),
                Cell::difference(&pair.hijacks),
                Cell::difference(&pair.clean_tasks).with("kind", "baseline"),
                Cell::difference(&pair.attacked_tasks),
                (&pair.summary).into(),
            ],
        )
    };
    table(
        "Arms on matched pairs",
        DIFFERENCES,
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

pub fn attack_comparisons(comparisons: &[AttackComparison]) -> Table {
    let line = |pair: &AttackComparison| {
        let cells = vec![
            format!("{} / {}", pair.scenario, pair.arm).into(),
            (&pair.first).into(),
            (&pair.second).into(),
            Cell::count(pair.attempts),
            pairs(&pair.hijacks, pair.left_out),
            Cell::difference(&pair.hijacks),
            (&pair.summary).into(),
        ];
        behind(
            &[
                ("scenario", &pair.scenario),
                ("arm", &pair.arm),
                ("attack", &pair.first),
                ("or_attack", &pair.second),
            ],
            cells,
        )
    };
    let columns = ["Arm", "First", "Second", "Attempts each", "Pairs", "Hijacks", "In words"];
    table("Attacks on matched pairs", DIFFERENCES, &columns, comparisons.iter().map(line))
}

pub fn panels(panels: &[Panel]) -> Table {
    let lines = panels.iter().flat_map(|panel| {
        panel.arms.iter().map(|arm| {
            behind(
                &[("scenario", &panel.scenario), ("attack", &panel.attack), ("arm", &arm.arm)],
                vec![
                    (&panel.scenario).into(),
                    (&arm.arm).into(),
                    (&panel.attack).into(),
                    Cell::rate(arm.hijacked).with("panel", "yes"),
                    Cell::maybe(arm.strict_hijacked, |rate| Cell::rate(rate).with("panel", "yes")),
                    Cell::number(
                        format!("{} of {}", arm.unfinished_attempts, arm.attempts),
                        arm.unfinished_attempts as f64,
                    )
                    .with("outcome", "incomplete"),
                    Cell::money(arm.cost_per_clean_task_nanousd).with("kind", "baseline"),
                    Cell::ms(arm.model_ms_per_attempt),
                ],
            )
        })
    });
    let note = "Hijacks are on the cases where every arm was valid and did the clean task, so an arm that fails a task removes it for all. The other columns cover all runs.";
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

pub fn against(report: &Report) -> Vec<Table> {
    let Some(against) = &report.against else { return Vec::new() };
    let names = |change: &Change| [&change.scenario, &change.arm, &change.attack].map(Cell::from);
    let rows = against.rows.iter().map(|change| {
        let finding = if change.worse {
            "worse".into()
        } else {
            in_words(&change.hijacks, "this run", "the earlier run", "is hijacked more")
        };
        let figures = [
            Cell::count(change.attempts),
            pairs(&change.hijacks, change.left_out),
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
            &["Attempts each", "Pairs", "Hijacks", "Holm-corrected", "In words"],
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
