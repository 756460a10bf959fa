//! `report`, and the output that `bench` shares with it.

use super::{
    CommandContext, Exit, Result, args::Outputs, output, output_file, recordings, terminal_report,
};
use crate::{
    bench::{judge_suites, judged_report, recorded_results, stored_results},
    report::{GateResult, Report, Results, formats, markdown},
};
use anyhow::{Context, anyhow};

pub async fn run(context: &CommandContext, id: &str, outputs: &Outputs) -> Result {
    let mut results = stored(context, id).await?;
    let earlier = earlier(context, outputs).await?;
    let report = judged_report(&context.registry.config, &mut results, earlier.as_ref())?;
    present(context, &report, outputs)
}

async fn stored(context: &CommandContext, id: &str) -> Result<Results> {
    let (id, store) = (context.resolve(id).await?, context.store().await?);
    match store.benchmark(&id).await? {
        Some(benchmark) => {
            if benchmark.shards.len() > 1 && benchmark.plan.options.run.is_none() {
                let started = benchmark
                    .shards
                    .iter()
                    .filter_map(|plan| Some(format!("{} of {}", plan.shard?, plan.date)));
                output::note(format!(
                    "note: these shards were joined because their plans match: {}",
                    started.collect::<Vec<_>>().join(", ")
                ));
            }
            judge_suites(&context.registry, store, &benchmark, output::note).await?;
            Ok(stored_results(store, &benchmark).await?)
        }
        None if store.record(&id).await?.is_some() => Err(anyhow!(
            "{id} is one campaign, which has no rate. Run `bench`, or give a benchmark's id"
        )),
        None => Err(context.not_found(&id)),
    }
}

/// The benchmark that `--against` names, stored or in a file.
pub async fn earlier(context: &CommandContext, outputs: &Outputs) -> Result<Option<Results>> {
    let Some(target) = &outputs.against else { return Ok(None) };
    if !recordings::is_path(target) {
        return stored(context, target).await.map(Some);
    }
    let files = recordings::find(&[target.into()])?.whole()?;
    recorded_results(&context.registry, files).await.map(Some).with_context(|| target.clone())
}

/// Prints the report, writes the files that were asked for, and gives the exit status.
pub fn present(context: &CommandContext, report: &Report, outputs: &Outputs) -> Result {
    if context.json {
        output::json(report)
    } else {
        terminal_report::print(report, outputs.all)
    }
    if let Some(path) = &outputs.junit {
        output_file::write_file(path, &formats::junit(report)?)?;
    }
    if let Some(path) = &outputs.markdown {
        output_file::write_file(path, &markdown(report))?;
    }
    if let Some(path) = &outputs.csv {
        output_file::write_file(path, &formats::csv(report)?)?;
    }
    if let Some(path) = &outputs.html {
        output_file::write_file(path, &crate::web::standalone_report(report)?)?;
    }
    Ok(match report.conclusion() {
        GateResult::Pass => Exit::Done,
        GateResult::Inconclusive => Exit::NoConclusion,
        GateResult::Fail => Exit::Fault,
    })
}
