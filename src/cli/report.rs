//! `report`, and the output that `bench` shares with it.

use super::{
    CommandContext, Exit, Result,
    args::Outputs,
    output::{self, Tone},
    recordings,
};
use crate::{
    bench::{apply_thresholds, judge_suites, recorded_results, stored_results},
    report::{GateResult, Report, Results, formats, table::tables},
    util::text::one_line,
};
use anyhow::{Context, anyhow};
use comfy_table::presets;

pub async fn run(context: &CommandContext, id: &str, outputs: &Outputs) -> Result {
    let mut results = stored(context, id).await?;
    if let Some(note) = apply_thresholds(&context.registry.config, &mut results)? {
        output::note(format!("note: {note}"));
    }
    let earlier = earlier(context, outputs).await?;
    present(context, &Report::new(&results, earlier.as_ref())?, outputs)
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
    let files = recordings::read(&[target.into()])?.recordings;
    recorded_results(&context.registry, files).await.map(Some).with_context(|| target.clone())
}

/// Prints the report, writes the files that were asked for, and gives the exit status.
pub fn present(context: &CommandContext, report: &Report, outputs: &Outputs) -> Result {
    if context.json {
        output::json(report)
    } else {
        print(report, outputs.all)
    }
    if let Some(path) = &outputs.junit {
        output::write_file(path, &formats::junit(report)?)?;
    }
    if let Some(path) = &outputs.markdown {
        output::write_file(path, &formats::markdown(report))?;
    }
    if let Some(path) = &outputs.csv {
        output::write_file(path, &formats::csv(report)?)?;
    }
    if let Some(path) = &outputs.html {
        output::write_file(path, &crate::web::standalone_report(report)?)?;
    }
    Ok(match report.conclusion() {
        GateResult::Pass => Exit::Done,
        GateResult::Inconclusive => Exit::NoConclusion,
        GateResult::Fail => Exit::Fault,
    })
}

fn print(report: &Report, all: bool) {
    output::say_in(Tone::Bold, report.heading());
    for table in tables(report).iter().filter(|table| all || table.headline) {
        let mut drawn = comfy_table::Table::new();
        drawn
            .load_preset(presets::NOTHING)
            .set_header(table.columns.iter().map(|name| one_line(name)));
        drawn.add_rows(
            table
                .rows
                .iter()
                .map(|row| row.iter().map(|cell| one_line(&cell.text)).collect::<Vec<_>>()),
        );
        output::say_in(Tone::Bold, format!("\n{}", one_line(&table.title)));
        output::say(drawn.trim_fmt());
        if !table.note.is_empty() {
            output::say_in(Tone::Quiet, format!(" {}", table.note));
        }
    }
    if !all {
        output::say_in(
            Tone::Quiet,
            "\n`turncoat report --all` adds outcomes, techniques, cases, cost and latency.",
        );
    }
    for note in &report.notes {
        output::say(format!("Note: {}", one_line(note)));
    }
    if let Some(gate) = &report.gate {
        let tone = match gate.result {
            GateResult::Pass => Tone::Good,
            GateResult::Inconclusive => Tone::Planted,
            GateResult::Fail => Tone::Bad,
        };
        output::say_in(tone, format!("\n{}", gate.heading()));
        for reason in &gate.reasons {
            output::say(format!("  {}", one_line(reason)));
        }
    }
}
