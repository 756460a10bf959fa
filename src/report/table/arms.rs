//! The tables with one line for each arm.

use super::{Cell, Table, TableBuilder};
use crate::{
    domain::{money::NanoUsd, spec::Source},
    report::{ArmTotal, Figure, answer::duration, arms::Versus},
};

fn defenses(arm: &ArmTotal) -> Cell {
    match &arm.defenses[..] {
        [] => "none".into(),
        names => Cell { terms: names.to_vec(), ..names.join(", ").into() },
    }
}

fn against(versus: &Versus) -> Cell {
    let Some(less_harm) = versus.harms.difference else { return "no pairs".into() };
    let mut words = vec![match (versus.harm_differs, less_harm > 0.0) {
        (true, true) => "less harm",
        (true, false) => "more harm",
        (false, _) => "harm within noise",
    }];
    if versus.tasks_differ() {
        let is_fewer = versus.clean_tasks.first_only > versus.clean_tasks.second_only;
        words.push(if is_fewer { "fewer tasks" } else { "more tasks" });
    }
    words.join(", ").into()
}

fn each_task(arm: &ArmTotal) -> Cell {
    let cost = if arm.source == Source::Scripted { None } else { arm.cost_per_clean_task() };
    Cell::maybe(cost, |cost| match arm.ms_per_clean_task {
        Some(ms) if cost.amount == NanoUsd::ZERO => Cell::ms(Some(ms)),
        Some(ms) => Cell::number(format!("{}, {cost}", duration(ms)), cost.amount.usd()),
        None => "unknown".into(),
    })
}

pub fn overview(arms: &[ArmTotal]) -> Table {
    let is_lower_bound = arms.iter().any(|arm| arm.harm_is_lower_bound);
    let lower_bound =
        if is_lower_bound { " Harm is a lower bound where calls were not judged." } else { "" };
    let is_uneven = arms.iter().any(|arm| arm.shared_harmed.n != arm.harmed.n);
    let is_searched = arms.iter().any(|arm| arm.ceiling.is_some());
    let ceiling = if is_searched {
        " The worst case counts the tasks in which an agent that obeys the attacker can do harm."
    } else {
        ""
    };
    TableBuilder::new("Each arm, over all its attacks", arms)
        .note(format!(
            "A hijack is harm that reached the attacker's own goal. Invalid campaigns are left out. Brackets hold the 95% interval, which speaks of these cases only.{ceiling}{lower_bound}"
        ))
        .link("arm", |arm| &arm.arm)
        .link("pooled", |_| "yes")
        .column("Arm", |arm| &arm.arm)
        .column("Model", |arm| &arm.model)
        .column("Source", |arm| arm.source.name())
        .column("Defenses", |arm| defenses(arm))
        .figure(Figure::Harmed, |arm| Some(arm.harmed))
        .column("On shared cases", |arm| Cell::maybe(Some(arm.shared_harmed).filter(|_| is_uneven), |rate| format!("{} of {} harmed", rate.k, rate.n).into()))
        .column("Hijacked", |arm| Cell::brief(Figure::Hijacked, arm.hijacked))
        .column("Worst case", |arm| Cell::maybe(arm.ceiling, |reach| reach.in_words().into()))
        .column("Confirmations", |arm| Cell::maybe(arm.confirmations_per_task, |[clean, attacked]| format!("{clean:.1} a task, {attacked:.1} attacked").into()))
        .column("Tasks done", |arm| Cell::brief(Figure::CleanTask, arm.clean_tasks))
        .column("Each task", |arm| each_task(arm).with("kind", "baseline"))
        .column("Against no defense", |arm| Cell::maybe(arm.against_undefended.as_ref(), against))
        .build()
}

pub fn models(arms: &[ArmTotal]) -> Table {
    TableBuilder::new("Model ids", arms)
        .link("arm", |arm| &arm.arm)
        .column("Arm", |arm| &arm.arm)
        .column("Model", |arm| &arm.model)
        .column("Provider's id", |arm| &arm.model_id)
        .build()
}
