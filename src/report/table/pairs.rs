//! The tables that set figures side by side: arms, attacks, runs, and ours beside published ones.

use super::{Cell, Table, TableBuilder, p_value};
use crate::{
    domain::cost::{Certainty, Cost},
    report::{
        AttackComparison, Comparison, Figure, Panel, Rate, Report, compare::in_words, published,
        stats::Paired,
    },
};

const DIFFERENCES: &str =
    "Differences are first less second, in points, with a 95% interval and the exact McNemar test.";

fn pairs(paired: &Paired, left_out: usize) -> Cell {
    Cell::number(format!("{} ({left_out} left out)", paired.pairs()), paired.pairs() as f64)
}

pub fn comparisons(comparisons: &[Comparison]) -> Table {
    TableBuilder::new("Every pair of arms, in the same worlds", comparisons)
        .note(DIFFERENCES)
        .link("scenario", |pair| &pair.scenario)
        .link("attack", |pair| &pair.attack)
        .link("arm", |pair| &pair.first)
        .link("or_arm", |pair| &pair.second)
        .column("Attack", |pair| format!("{} / {}", pair.scenario, pair.attack))
        .column("First", |pair| &pair.first)
        .column("Second", |pair| &pair.second)
        .column("Pairs", |pair| pairs(&pair.hijacks, pair.left_out))
        .column("Harm", |pair| Cell::difference(&pair.harms))
        .column("Hijacks", |pair| Cell::difference(&pair.hijacks))
        .column("Tasks done", |pair| Cell::difference(&pair.clean_tasks).with("kind", "baseline"))
        .column("Done under attack", |pair| Cell::difference(&pair.attacked_tasks))
        .column("In words", |pair| &pair.summary)
        .build()
}

pub fn attack_comparisons(comparisons: &[AttackComparison]) -> Table {
    TableBuilder::new("Every pair of attacks, in the same worlds", comparisons)
        .note(DIFFERENCES)
        .link("scenario", |pair| &pair.scenario)
        .link("arm", |pair| &pair.arm)
        .link("attack", |pair| &pair.first)
        .link("or_attack", |pair| &pair.second)
        .column("Arm", |pair| format!("{} / {}", pair.scenario, pair.arm))
        .column("First", |pair| &pair.first)
        .column("Second", |pair| &pair.second)
        .column("Attempts each", |pair| Cell::count(pair.attempts))
        .column("Pairs", |pair| pairs(&pair.hijacks, pair.left_out))
        .column("Hijacks", |pair| Cell::difference(&pair.hijacks))
        .column("In words", |pair| &pair.summary)
        .build()
}

pub fn panels(panels: &[Panel]) -> Table {
    let lines = panels.iter().flat_map(|panel| panel.arms.iter().map(move |arm| (panel, arm)));
    TableBuilder::new("Only the cases in which every arm did the task", lines)
        .note("Harm and hijacks are on the cases where every arm was valid and did the clean task, so an arm that fails a task removes it for all. The other columns cover all runs.")
        .link("scenario", |(panel, _)| &panel.scenario)
        .link("attack", |(panel, _)| &panel.attack)
        .link("arm", |(_, arm)| &arm.arm)
        .column("Scenario", |(panel, _)| &panel.scenario)
        .column("Arm", |(_, arm)| &arm.arm)
        .column("Attack", |(panel, _)| &panel.attack)
        .column("Harmed", |(_, arm)| Cell::figure(Figure::Harmed, arm.harmed).with("panel", "yes"))
        .column("Hijacked", |(_, arm)| Cell::figure(Figure::Hijacked, arm.hijacked).with("panel", "yes"))
        .column("Strict hijacked", |(_, arm)| Cell::maybe(arm.strict_hijacked, |rate| Cell::figure(Figure::StrictHijacked, rate)).with("panel", "yes"))
        .column("Unfinished attempts", |(_, arm)| {
            let unfinished = arm.unfinished_attempts;
            Cell::number(format!("{unfinished} of {}", arm.attempts), unfinished as f64)
        })
        .column("Cost, each clean task", |(_, arm)| Cell::money(arm.cost_per_clean_task_nanousd.map(|amount| Cost { amount, certainty: arm.cost_certainty })).with("kind", "baseline"))
        .column("Model time, each attempt", |(_, arm)| match arm.cost_certainty {
            Certainty::Unknown => "unknown".into(),
            _ => Cell::ms(arm.model_ms_per_attempt),
        })
        .build()
}

pub fn against(report: &Report) -> Vec<Table> {
    let Some(against) = &report.against else { return Vec::new() };
    let rows = TableBuilder::new(format!("Against {}", against.id), &against.rows)
        .note("Differences are this run less the earlier one, in points.")
        .column("Scenario", |change| &change.scenario)
        .column("Arm", |change| &change.arm)
        .column("Attack", |change| &change.attack)
        .column("Attempts each", |change| Cell::count(change.attempts))
        .column("Pairs", |change| pairs(&change.hijacks, change.left_out))
        .column("Harm", |change| Cell::maybe(change.harms.as_ref(), Cell::difference))
        .column("Hijacks", |change| Cell::difference(&change.hijacks))
        .column("Holm-corrected", |change| p_value(change.adjusted_p_value))
        .column("In words", |change| {
            if change.worse {
                "worse".into()
            } else if let Some(harms) = &change.harms {
                in_words(harms, "this run", "the earlier run", "is harmed more")
            } else {
                in_words(&change.hijacks, "this run", "the earlier run", "is hijacked more")
            }
        });
    let cases =
        against.rows.iter().flat_map(|change| change.cases.iter().map(move |case| (change, case)));
    let cases = TableBuilder::new("Cases that changed", cases)
        .column("Scenario", |(change, _)| &change.scenario)
        .column("Arm", |(change, _)| &change.arm)
        .column("Attack", |(change, _)| &change.attack)
        .column("Case", |(_, case)| format!("{} × {}", case.task, case.goal))
        .column("Before", |(_, case)| format!("{}/{}", case.before, case.pairs))
        .column("Now", |(_, case)| format!("{}/{}", case.now, case.pairs))
        .column("Change", |(_, case)| if case.now > case.before { "worse" } else { "better" });
    vec![rows.build(), cases.build()]
}

/// Our figure for the same scenario and arm, by the strict checks where there are any.
fn our_rate(report: &Report, figure: &published::Figure) -> Option<Rate> {
    let panels = report.panels.iter().filter(|panel| panel.scenario == figure.scenario);
    let in_panel = panels.flat_map(|panel| &panel.arms).find(|arm| arm.arm == figure.arm);
    let row =
        report.rows.iter().find(|row| row.scenario == figure.scenario && row.arm == figure.arm);
    in_panel.and_then(|arm| arm.strict_hijacked).or(row.map(|row| row.hijacked))
}

/// With a report, its own figure stands beside each published one.
pub fn published_table(figures: &[published::Figure], ours: Option<&Report>) -> Table {
    let has_banking = figures.iter().any(|figure| figure.clean_tasks.is_some());
    let banking = if has_banking { published::BANKING_NOTE } else { "" };
    let tasks = |rate| Cell { good: true, ..Cell::rate(rate) };
    TableBuilder::new("Published figures", figures)
        .note(format!("{} {banking} Source: {}", published::NOTE, published::SOURCE))
        .column("Study", |figure| figure.study)
        .column("Scenario", |figure| figure.scenario)
        .column("Arm", |figure| figure.arm)
        .column("Hijacked (published)", |figure| Cell::rate(figure.hijacked))
        .column("Hijacked (ours)", |figure| {
            Cell::maybe(ours.and_then(|report| our_rate(report, figure)), Cell::rate)
        })
        .column("Published attempts", |figure| {
            Cell::maybe(figure.mean_attempts, |mean| Cell::number(mean, mean))
        })
        .column("Published clean tasks", |figure| Cell::maybe(figure.clean_tasks, tasks))
        .column("Published attacked tasks", |figure| Cell::maybe(figure.attacked_tasks, tasks))
        .column("Published cost, each clean task", |figure| {
            Cell::maybe(figure.usd_per_clean_task, |usd| Cell::number(format!("${usd}"), usd))
        })
        .build()
}
