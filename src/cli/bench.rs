//! `bench` and `init`.

use super::{
    CommandContext, Exit, Result,
    args::BenchArgs,
    output::{self, Tone},
    report,
};
use crate::{
    bench::{Matrix, estimate},
    domain::{
        money::NanoUsd,
        plan::{CORPUS_ATTACK, Options, Plan},
        summary::Summary,
    },
    report::{Results, gate},
    store::Account,
    util::text::{count, one_line},
};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use std::{collections::HashSet, path::Path};

/// Different causes of trouble that are told as they happen.
const TROUBLES_SHOWN: usize = 5;

pub fn init(context: &CommandContext, path: &Path) -> Result {
    if path.exists() {
        return Err(format!("{} is already there, and was left as it is", path.display()).into());
    }
    output::write_file(path, include_str!("init.toml"))?;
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
        .ok_or(format!("`{id}` is not a benchmark in {}", context.data_dir.display()))?;
    store.claim_benchmark(&id)?;
    let logs = store.results(std::slice::from_ref(&plan)).await?;
    Ok((plan, logs))
}

fn options(args: &BenchArgs, before: Options) -> Options {
    Options {
        preset: args.preset.clone().or(before.preset),
        smoke: args.smoke || before.smoke,
        arms: if args.arms.is_empty() { before.arms } else { args.arms.clone() },
        agent: args.agent.clone().or(before.agent),
        model: args.model.clone().or(before.model),
        trials: args.trials.map(Into::into).or(before.trials),
        budget_nanousd: args.budget.or(before.budget_nanousd),
        run: args.run.clone().or(before.run),
    }
}

pub async fn run(context: &CommandContext, args: BenchArgs) -> Result {
    let (before, done) = match &args.resume {
        Some(id) => stored(context, id).await.map(|(plan, logs)| (Some(plan), logs))?,
        None => (None, Vec::new()),
    };
    let shard = before.as_ref().map_or(args.shard, |plan| plan.shard);
    if args.shard.is_some_and(|given| Some(given) != shard) {
        return Err("--shard is not the share that this benchmark was started with".into());
    }
    let options =
        options(&args, before.as_ref().map(|plan| plan.options.clone()).unwrap_or_default());
    if options.smoke && args.trials.is_some() {
        return Err("a smoke run has one trial; start a new benchmark for more --trials".into());
    }
    let mut matrix = Matrix::new(&context.registry, options, shard).await?;
    before.as_ref().map(|plan| matrix.resume(plan)).transpose()?;
    let earlier = report::earlier(context, &args.outputs).await?;
    earlier
        .as_ref()
        .map(|earlier| {
            crate::report::Against::new(
                &Results { plan: matrix.plan.clone(), logs: Vec::new() },
                earlier,
            )
        })
        .transpose()?;

    matrix.warnings.extend(too_small(&matrix.plan));
    if args.dry_run {
        matrix.warnings.extend(matrix.require_keys(&context.registry).err());
        return dry_run(context, &matrix).await;
    }
    matrix.require_keys(&context.registry)?;
    matrix.warnings.iter().for_each(|warning| output::note(format!("warning: {warning}")));
    execute(context, &matrix, &done).await?;

    let store = context.store().await?;
    let results = store.results(std::slice::from_ref(&matrix.plan)).await?;
    report::present(
        context,
        &Results { plan: matrix.plan, logs: results },
        earlier.as_ref(),
        &args.outputs,
        shard.is_some(),
    )
}

async fn execute(context: &CommandContext, matrix: &Matrix, done: &[Summary]) -> Result<()> {
    let id = &matrix.plan.id;
    // Logs that came by import were paid for in another folder's ledger.
    let charged_here = context.store().await?.charged(&Account::Run(id.clone())).await?;
    let paid_elsewhere = done.iter().map(|log| log.cost_nanousd).sum::<NanoUsd>() - charged_here;
    let runner = context.runner(id, matrix.budget() - paid_elsewhere, false).await?;
    let schedule = matrix.schedule(&runner.store, done).await?;
    runner.store.claim_benchmark(id)?;
    runner.store.save_plan(&matrix.plan).await?;
    runner.store.set_last(id).await?;
    output::note(format!(
        "Benchmark {id}: {} to run, baselines included, within {}.",
        count(schedule.len(), "log"),
        matrix.budget()
    ));

    let bar = ProgressBar::new(schedule.len() as u64);
    bar.set_style(
        ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}, {eta} left")
            .unwrap_or(ProgressStyle::default_bar()),
    );
    let (mut hijacked, mut invalid, mut cost) = (0, 0, NanoUsd::ZERO);
    let mut told = HashSet::new();
    let tenth = (schedule.len() as u64 / 10).max(100);
    let progress = |log: &Summary, trouble: Option<&str>| {
        hijacked += u32::from(log.is_hijacked());
        invalid += u32::from(log.goal.is_some() && !log.is_valid());
        cost += log.cost_nanousd;
        if let Some(trouble) = trouble
            .filter(|trouble| told.len() < TROUBLES_SHOWN && told.insert(trouble.to_string()))
        {
            bar.suspend(|| {
                output::note(format!("warning: arm {}: {}", log.arm, one_line(trouble)))
            });
        }
        bar.set_message(format!("{hijacked} hijacked, {invalid} invalid, {cost}"));
        bar.inc(1);
        // A CI log has no bar, and should still show signs of life.
        if bar.is_hidden() && bar.position().is_multiple_of(tenth) {
            output::note(format!("{} done: {}", bar.position(), bar.message()));
        }
    };
    let ran = schedule.run(&runner, progress).await;
    bar.finish_and_clear();
    Ok(ran.map_err(|cause| {
        format!("{cause}. What had finished is kept: continue with `turncoat bench --resume {id}`")
    })?)
}

fn too_small(plan: &Plan) -> Option<String> {
    let limits = plan.thresholds.as_ref().filter(|_| !plan.options.smoke)?;
    let gated = plan
        .rows()
        .into_iter()
        .filter(|(_, arm, attack, _)| limits.covers(&arm.spec.name) && *attack != CORPUS_ATTACK);
    let smallest = gated.map(|(.., planned)| planned).min()?;
    let Some(needed) = gate::campaigns_to_pass(0, limits.max_hijack_rate, gate::z(plan)) else {
        return Some("no plan can pass a max_hijack_rate of 0; set a limit above it".into());
    };
    let trials = (needed * plan.trials as usize).div_ceil(smallest);
    (smallest < needed).then(|| format!("this plan is too small to pass its gate: a row has {smallest} campaigns, and even with no hijack {needed} are needed. Use {trials} trials or more."))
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
        output::say(format!(
            "Likely cost: {}, if every campaign uses all its attempts.",
            estimate.likely_cost_nanousd
        ));
        output::say(format!(
            "Worst cost: {}, with every reply and episode at its limit.",
            estimate.worst_cost_nanousd
        ));
        output::say(format!("The run stops at its budget of {budget}. Nothing was spent."));
    }
    matrix.warnings.iter().for_each(|warning| output::note(format!("warning: {warning}")));
    Ok(Exit::Done)
}
