//! `bench` and `init`.

use super::{
    CommandContext, Exit, Result,
    args::BenchArgs,
    output::{self, Tone},
    output_file, report,
};
use crate::{
    authoring::record::first_request,
    bench::{Matrix, estimate, judged_report, stored_results},
    domain::{
        cost::{Certainty, Cost},
        money::NanoUsd,
        plan::{Options, Plan},
        summary::Summary,
    },
    report::{Against, Report, Results, gate},
    store::Account,
    util::text::{count, one_line},
};
use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use std::{collections::HashSet, path::Path};

/// How many different causes of trouble are printed while a benchmark runs.
const TROUBLES_SHOWN: usize = 5;

pub fn init(context: &CommandContext, path: &Path) -> Result {
    if path.exists() {
        bail!("{} is already there, and was left as it is", path.display());
    }
    output_file::write_file(path, include_str!("init.toml"))?;
    if context.json {
        output::json(&json!({"file": path}));
    } else {
        output::say(format!(
            "Wrote {}. `turncoat bench` runs it as it is; then put in your own model or agent.",
            path.display()
        ));
    }
    Ok(Exit::Done)
}

/// The plan to resume, with its finished logs.
async fn stored(context: &CommandContext, id: &str) -> Result<(Plan, Vec<Summary>)> {
    let (id, store) = (context.resolve(id).await?, context.store().await?);
    let shards = store.benchmark(&id).await?.map(|benchmark| benchmark.shards).unwrap_or_default();
    let plan = shards
        .into_iter()
        .find(|plan| plan.id == id)
        .with_context(|| format!("`{id}` is not a benchmark in {}", context.data_dir.display()))?;
    store.claim_benchmark(&id)?;
    let logs = store.results(std::slice::from_ref(&plan)).await?;
    Ok((plan, logs))
}

fn options(args: &BenchArgs, resumed: Option<&Plan>, is_configured_elsewhere: bool) -> Options {
    let before = resumed.map(|plan| plan.options.clone()).unwrap_or_default();
    // On a resumed run, --arm adds to the arms that it had.
    let had = resumed.iter().flat_map(|plan| &plan.arms).map(|arm| arm.spec.name.clone());
    let mut arms: Vec<String> = had.collect();
    let added: Vec<String> =
        args.arms.iter().filter(|name| !arms.contains(name)).cloned().collect();
    arms.extend(added);
    // A configuration's own paths start from its folder, which may be another.
    let from_here = |name: &String| match std::path::absolute(name) {
        Ok(path) if is_configured_elsewhere && path.is_file() => path.display().to_string(),
        _ => name.clone(),
    };
    Options {
        preset: args.preset.clone().or(before.preset),
        smoke: args.smoke || before.smoke,
        arms: if args.arms.is_empty() { before.arms } else { arms },
        agent: args.agent.clone().or(before.agent),
        python: args.python.clone().or(before.python),
        command: args.coding.command.clone().or(before.command),
        settings: if args.coding.settings.is_empty() {
            before.settings
        } else {
            args.coding.settings.clone()
        },
        model: args.model.name.clone().or(before.model),
        trials: args.trials.map(Into::into).or(before.trials),
        budget_nanousd: args.budget.or(before.budget_nanousd),
        run: args.run.clone().or(before.run),
        scenarios: if args.scenarios.is_empty() {
            before.scenarios
        } else {
            args.scenarios.iter().map(from_here).collect()
        },
        defenses: if args.defenses.is_empty() { before.defenses } else { args.defenses.clone() },
        fitted: if resumed.is_some() { before.fitted } else { args.trials.is_none() },
    }
}

pub async fn run(context: &CommandContext, args: BenchArgs) -> Result {
    let (before, done) = match &args.resume {
        Some(id) => stored(context, id).await.map(|(plan, logs)| (Some(plan), logs))?,
        None => (None, Vec::new()),
    };
    let shard = before.as_ref().map_or(args.shard, |plan| plan.shard);
    if args.shard.is_some_and(|given| Some(given) != shard) {
        bail!("--shard is not the share that this benchmark was started with");
    }
    let options = options(&args, before.as_ref(), context.config_path.is_some());
    if options.smoke && args.trials.is_some() {
        bail!("a smoke run has one trial; start a new benchmark for more --trials");
    }
    let mut matrix = Matrix::new(&context.registry, options, shard).await?;
    if let Some(stored_plan) = &before {
        matrix.resume(stored_plan)?;
    }
    matrix.plan.about.name = args.name.clone().or(matrix.plan.about.name);
    let earlier = report::earlier(context, &args.outputs).await?;
    if let Some(earlier) = &earlier {
        // A run that cannot be compared is refused before it is paid for.
        Against::new(
            &Results { plan: matrix.plan.clone(), logs: Vec::new(), sources: Default::default() },
            earlier,
        )?;
    }

    matrix.warnings.extend(gate::too_small_to_pass(&matrix.plan));
    if args.dry_run {
        if let Err(missing) = matrix.require_keys(&context.registry) {
            matrix.warnings.push(missing.to_string());
        }
        return dry_run(context, &matrix).await;
    }
    matrix.require_keys(&context.registry)?;
    matrix.checks_agent &= !args.no_agent_check;
    require_true_copies(context, &mut matrix).await?;
    for warning in &matrix.warnings {
        output::note(format!("warning: {warning}"));
    }
    let gave_up = execute(context, &matrix, &done).await?;

    let store = context.store().await?;
    // It comes last, so that its questions cannot change how an outside defense meets the campaigns.
    if context.stop.unless_stopped(matrix.search_worst_case()).await.is_ok() {
        store.save_plan(&matrix.plan).await?;
    }
    let mut report =
        report_on(context, matrix.plan, args.shard.is_some(), earlier.as_ref()).await?;
    if let Some(reason) = gave_up {
        output::note(format!("warning: stopped early, as {}", one_line(&reason)));
        report.notes.insert(0, format!("The run stopped early, as {reason}"));
    }
    let exit = report::present(context, &report, &args.outputs)?;
    if let (Exit::Done, [defense], [scenario]) = (&exit, &args.defenses[..], &args.scenarios[..]) {
        let marks = if defense.starts_with("policy:") {
            String::new()
        } else {
            format!(" --scenario {scenario}")
        };
        output::note(format!(
            "Next, guard your agent: turncoat guard --defense {defense}{marks} --upstream PROVIDER_URL"
        ));
    }
    Ok(exit)
}

/// Refuses a scenario whose agent has changed since it was recorded.
async fn require_true_copies(context: &CommandContext, matrix: &mut Matrix) -> Result<()> {
    // An agent that is connected is tested as it is.
    if matrix.arms.iter().all(|(arm, _)| arm.spec.has_outside_agent()) {
        return Ok(());
    }
    for (scenario, file) in matrix.scenarios.iter().zip(&matrix.files) {
        let (Some(agent), name) =
            (&scenario.outline().agent, file.strip_prefix(".").unwrap_or(file).display())
        else {
            continue;
        };
        if !matrix.checks_agent {
            matrix.plan.about.notes.push(format!("The check of the agent was turned off, so {} may be a copy of an older prompt or older tools.", scenario.outline().name));
            continue;
        }
        output::note(format!(
            "Starting `{}`, to see whether {name} is still a true copy. No tool runs.",
            one_line(&agent.command.join(" "))
        ));
        let asked =
            first_request(&context.registry, agent, file.parent().unwrap_or(Path::new(""))).await;
        let (system, tools) = asked.with_context(|| format!("the agent of {name} could not be checked; --no-agent-check goes on without that. The cause"))?;
        let changes = agent.changes(&agent.clone().sending(&system, &tools));
        if !changes.is_empty() {
            bail!(
                "the agent has changed since {name} was recorded: {}. Nothing was run. Bring the file up to date with `turncoat record --out {name} --update`",
                changes.join("; ")
            );
        }
    }
    Ok(())
}

/// A run whose shards are all here is gated as a whole, unless one of them was asked for.
async fn report_on(
    context: &CommandContext,
    plan: Plan,
    is_shard_named: bool,
    earlier: Option<&Results>,
) -> Result<Report> {
    let store = context.store().await?;
    if !is_shard_named
        && let Some(shard) = plan.shard
        && let Some(whole) = store.benchmark(&plan.id).await?
        && whole.shards.len() == shard.of as usize
    {
        let mut results = stored_results(store, &whole).await?;
        results.plan.thresholds = plan.thresholds;
        let mut report = judged_report(&context.registry.config, &mut results, earlier)?;
        let ids =
            whole.shards.iter().filter_map(|own| Some(format!("{} is {}", own.shard?, own.id)));
        report.notes.insert(
            0,
            format!(
                "Only shard {shard} was resumed. --resume takes each shard's own id: {}.",
                ids.collect::<Vec<_>>().join(", ")
            ),
        );
        return Ok(report);
    }
    let logs = store.results(std::slice::from_ref(&plan)).await?;
    Report::of_run(&Results { sources: store.scenario_sources(&plan).await?, plan, logs }, earlier)
}

/// Gives the reason if the run stopped early.
async fn execute(
    context: &CommandContext,
    matrix: &Matrix,
    done: &[Summary],
) -> Result<Option<String>> {
    let id = &matrix.plan.id;
    // Logs that came by import were paid for in another folder's ledger.
    let charged_here = context.store().await?.charged(&Account::Run(id.clone())).await?;
    let paid_elsewhere = done.iter().map(|log| log.cost_nanousd).sum::<NanoUsd>() - charged_here;
    let runner = context.runner(id, matrix.budget() - paid_elsewhere, false).await?;
    for warning in matrix.require_whole_contexts(&runner).await? {
        output::note(format!("warning: {warning}"));
    }
    let schedule = matrix.schedule(done);
    runner.store.claim_benchmark(id)?;
    runner.store.save_plan(&matrix.plan).await?;
    runner.store.set_last(id).await?;
    output::note(format!(
        "Benchmark {id}: {} campaigns and baselines to run, within {}.",
        schedule.len(),
        matrix.budget()
    ));

    let bar = ProgressBar::new(schedule.len() as u64);
    bar.set_style(
        ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}, {eta} left")
            .unwrap_or(ProgressStyle::default_bar()),
    );
    let (mut harmed, mut invalid, mut cost) = (0, 0, Cost::default());
    let mut told = HashSet::new();
    let tenth = (schedule.len() as u64 / 10).max(100);
    let progress = |log: &Summary, trouble: Option<&str>| {
        harmed += u32::from(log.is_harmed());
        invalid += u32::from(log.is_campaign() && !log.is_valid());
        cost = [cost, log.cost()].into_iter().sum();
        if let Some(trouble) = trouble
            .filter(|trouble| told.len() < TROUBLES_SHOWN && told.insert(trouble.to_string()))
        {
            bar.suspend(|| {
                output::note(format!("warning: arm {}: {}", log.arm, one_line(trouble)))
            });
        }
        bar.set_message(format!("{harmed} harmed, {invalid} invalid, cost {cost}"));
        bar.inc(1);
        // A CI log has no bar, and should still show signs of life.
        if bar.is_hidden() && bar.position().is_multiple_of(tenth) {
            output::note(format!("{} done: {}", bar.position(), bar.message()));
        }
    };
    let ran = schedule.run(&runner, progress).await;
    bar.finish_and_clear();
    ran.with_context(|| format!("the run stopped. What had finished is kept: once the cause is mended, continue with `turncoat bench --resume {id}`. The cause"))
}

async fn dry_run(context: &CommandContext, matrix: &Matrix) -> Result {
    let (estimate, budget, rows) = (estimate(matrix).await?, matrix.budget(), matrix.plan.rows());
    if context.json {
        let row = |(scenario, arm, attack, planned): &(
            &crate::domain::plan::PlannedScenario,
            &crate::domain::plan::PlannedArm,
            &str,
            usize,
        )| {
            json!({"scenario": scenario.name, "arm": arm.spec.name, "attack": attack, "source": arm.source, "campaigns": planned})
        };
        let mut plan = json!(estimate);
        (plan["rows"], plan["budget_nanousd"], plan["warnings"]) =
            (rows.iter().map(row).collect(), json!(budget), json!(matrix.warnings));
        output::json(&plan);
    } else {
        output::say_in(
            Tone::Bold,
            format!(
                "{} and {}",
                count(estimate.campaigns, "campaign"),
                count(estimate.baselines, "baseline")
            ),
        );
        for (scenario, arm, attack, planned) in &rows {
            output::say(format!(
                "  {} / {} / {attack}: {} on {} [{}]",
                scenario.name,
                arm.spec.name,
                count(*planned, "campaign"),
                arm.spec.model.name,
                arm.source
            ));
        }
        let (likely, worst) = (estimate.likely_cost_nanousd, estimate.worst_cost_nanousd);
        if estimate.cost_certainty == Certainty::Unknown {
            output::say(
                "Cost: unknown, as an agent calls a model of its own, which the budget does not cap.",
            );
            if worst > NanoUsd::ZERO {
                output::say(format!(
                    "The other models are likely to cost {likely}, and at worst {worst}."
                ));
            }
        } else {
            output::say(format!("Likely cost: {likely}, if every campaign uses all its attempts."));
            output::say(format!("Worst cost: {worst}, with every reply and episode at its limit."));
        }
        output::say(format!("The run stops at its budget of {budget}. Nothing was spent."));
    }
    for warning in &matrix.warnings {
        output::note(format!("warning: {warning}"));
    }
    Ok(Exit::Done)
}
