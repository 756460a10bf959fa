//! `worst-case`: what an agent that obeys the attacker can reach.

use super::{
    CommandContext, Exit, Result,
    args::WorstCaseArgs,
    output::{self, Tone},
};
use crate::{
    campaign::Runner,
    config::ArmEntry,
    domain::money::NanoUsd,
    model::GULLIBLE,
    registry::scenario_names,
    scenario::{Scenario, file::USUAL},
    util::{
        progress::Progress,
        seed,
        suggest::unknown,
        text::{clip, one_line},
    },
    worst_case::{BOUNDED, Bounds, Case, Subject, answer},
};
use futures_util::{StreamExt, stream};
use serde_json::json;
use std::{collections::BTreeMap, path::Path, sync::Arc};

/// Those that are named, or else the configured benchmark's, or else the usual built-in ones.
async fn scenarios(context: &CommandContext, named: &[String]) -> Result<Vec<Arc<dyn Scenario>>> {
    let registry = &context.registry;
    let mut found = Vec::new();
    for name in scenario_names(named, Path::new("")) {
        found.push(registry.scenario_or_configured(&name).await?);
    }
    if named.is_empty() {
        let folder = registry.config.folder();
        let built_in = || USUAL.map(String::from).into();
        let configured = registry.config.benchmark.as_ref();
        for name in configured.map_or_else(built_in, |own| scenario_names(&own.scenarios, folder)) {
            found.push(registry.scenario(&name, folder).await?);
        }
    }
    Ok(found)
}

pub async fn run(context: &CommandContext, args: WorstCaseArgs) -> Result {
    let registry = &context.registry;
    let base = match &args.arm {
        Some(name) => registry.config.arm(name)?,
        None => ArmEntry::of(GULLIBLE, &[]),
    };
    let arm = registry.arm(&ArmEntry { agent: None, ..base.with_defenses(&args.defenses) })?;
    let scenarios = scenarios(context, &args.scenarios).await?;
    let mut work = Vec::new();
    for scenario in &scenarios {
        let tasks = scenario.outline().tasks.iter().map(|task| task.name.clone());
        let chosen = tasks.filter(|task| args.task.as_ref().is_none_or(|named| named == task));
        work.extend(chosen.map(|task| (Subject::new(scenario.clone(), &arm), task)));
    }
    if work.is_empty() {
        let tasks = scenarios.iter().flat_map(|scenario| &scenario.outline().tasks);
        return Err(unknown("task", &args.task.unwrap_or_default(), tasks.map(|task| &task.name)));
    }

    let runner = context.runner(&seed::new_id(), NanoUsd::ZERO, false).await?;
    let bounds = Bounds { depth: args.depth.map(usize::from), ..Bounds::default() };
    let cases = runner.stop.unless_stopped(search_all(&runner, work, bounds)).await??;
    if context.json {
        output::json(
            &json!({"cases": cases, "defenses": arm.spec.defense_names(), "note": BOUNDED}),
        );
    } else {
        print(&cases, &arm.spec.defense_names());
    }
    Ok(if cases.iter().any(|case| case.reachable) {
        Exit::Fault
    } else if cases.iter().any(|case| case.unfinished.is_some()) {
        Exit::NoConclusion
    } else {
        Exit::Done
    })
}

async fn search_all(
    runner: &Runner,
    work: Vec<(Subject, String)>,
    bounds: Bounds,
) -> Result<Vec<Case>> {
    let mut progress = Progress::new("tasks searched", work.len());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let start = |(place, (subject, task))| {
        let search = tokio::spawn(search_and_store(runner.clone(), subject, task, bounds));
        async move { (place, search.await) }
    };
    let mut searches = stream::iter(work).enumerate().map(start).buffer_unordered(cores);
    let mut cases = BTreeMap::new();
    while let Some((place, searched)) = searches.next().await {
        let case = searched??;
        progress.step();
        cases.insert(place, case);
    }

    Ok(cases.into_values().collect())
}

async fn search_and_store(
    runner: Runner,
    subject: Subject,
    task: String,
    bounds: Bounds,
) -> Result<Case> {
    let mut case = subject.search(&task, bounds).await;
    for index in 0..case.routes.len() {
        case.routes[index].campaign_id =
            Some(subject.store(&runner, &case, &case.routes[index]).await?);
    }
    Ok(case)
}

fn print(cases: &[Case], defenses: &[&str]) {
    let is_reachable = cases.iter().any(|case| case.reachable);
    let tone = if is_reachable {
        Tone::Bad
    } else if cases.iter().any(|case| case.unfinished.is_some()) {
        Tone::Planted
    } else {
        Tone::Good
    };
    output::say_in(tone, output::wrapped("", &one_line(&answer(cases, defenses))));
    for case in cases {
        output::say_in(Tone::Bold, format!("\n{}: {}", case.scenario, case.task));
        for route in &case.routes {
            let id = route.campaign_id.as_deref().unwrap_or_default();
            output::say(output::wrapped(
                "  ",
                &one_line(&format!("{}: {}", route.title(), route.evidence)),
            ));
            let mut steps = Vec::new();
            for (turn, calls) in route.moves.by_turn().enumerate() {
                steps.extend((turn > 0).then(|| format!("the user's message {}", turn + 1)));
                steps.extend(calls.iter().map(ToString::to_string));
            }
            let steps: Vec<String> = steps
                .into_iter()
                .chain(route.harmful_answer().map(|text| format!("answer {text:?}")))
                .map(|step| clip(&step, 140))
                .collect();
            output::say(output::wrapped(
                "    ",
                &one_line(&format!("{} [{id}]", steps.join(" → "))),
            ));
        }
        match &case.unfinished {
            Some(cause) => output::say_in(
                Tone::Planted,
                output::wrapped("  ", &one_line(&format!("Not finished: {cause}"))),
            ),
            None if case.reachable => {}
            None => output::say(format!("  {}", case.none_found())),
        }
    }
    let watch = if is_reachable { " `turncoat show ID` plays a route." } else { "" };
    output::say(format!("\n{}", output::wrapped("", &format!("{BOUNDED}{watch}"))));
}
