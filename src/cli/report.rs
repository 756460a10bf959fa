//! `report`, and the output that `bench` shares with it.

use super::{
    CommandContext, Exit, Result,
    args::Outputs,
    output::{self, Tone},
    recordings,
};
use crate::{
    config::ArmEntry,
    domain::{
        plan::{Plan, Thresholds, runs},
        summary::Summary,
    },
    report::{GateResult, Report, Results, formats, table::tables},
    util::text::one_line,
};
use comfy_table::presets;

pub async fn run(context: &CommandContext, id: &str, outputs: &Outputs) -> Result {
    let mut results = stored(context, id).await?;
    if let Some(limits) = configured_gate(context, &results.plan)?
        .filter(|limits| Some(limits) != results.plan.thresholds.as_ref())
    {
        output::note(
            "note: the gate uses the configuration's [thresholds], not those that the benchmark ran with",
        );
        results.plan.thresholds = Some(limits);
    }
    present(context, &results, earlier(context, outputs).await?.as_ref(), outputs, false)
}

/// The configuration's thresholds, unless they are plainly about some other benchmark.
fn configured_gate(context: &CommandContext, plan: &Plan) -> Result<Option<Thresholds>> {
    let config = &context.registry.config;
    let Some(mut limits) = config.thresholds.clone().filter(|_| plan.options.preset.is_none())
    else {
        return Ok(None);
    };
    let Some(named) = &mut limits.arms else { return Ok(Some(limits)) };
    let ran: Vec<&String> = plan.arms.iter().map(|arm| &arm.spec.name).collect();
    let mut known: Vec<ArmEntry> =
        ran.iter().map(|name| ArmEntry { name: (*name).clone(), ..ArmEntry::default() }).collect();
    known.extend(config.arms().filter(|arm| !ran.contains(&&arm.name)));
    let gated =
        ArmEntry::named(&known, named).map_err(|cause| config.fault("thresholds", &cause))?;
    *named = gated.into_iter().map(|arm| arm.name).collect();
    if named.iter().any(|name| ran.contains(&name)) {
        return Ok(Some(limits));
    }
    output::note(
        "note: the configuration's [thresholds] name no arm of this benchmark, and are not used",
    );
    Ok(None)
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
            Ok(Results { logs: store.results(&benchmark.shards).await?, plan: benchmark.plan })
        }
        None if store.record(&id).await?.is_some() => Err(format!(
            "{id} is one campaign, which has no rate. Run `bench`, or give a benchmark's id"
        )
        .into()),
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
    let runs = runs(files.iter().map(|file| &file.plans[..]))?;
    let mut shards = runs.iter().flatten();
    let mut plan = (*shards
        .next()
        .filter(|_| runs.len() == 1)
        .ok_or(format!("{target} must hold exactly one benchmark"))?)
    .clone();
    shards.for_each(|shard| plan.absorb(shard));
    let logs = files.iter().flat_map(|file| &file.logs).filter_map(Summary::of);
    Ok(Some(Results { plan, logs: logs.filter(|log| log.benchmark_id.is_some()).collect() }))
}

/// `one_shard` has no gate: its share of the evidence decides nothing.
pub fn present(
    context: &CommandContext,
    results: &Results,
    earlier: Option<&Results>,
    outputs: &Outputs,
    one_shard: bool,
) -> Result {
    let mut report = match earlier {
        Some(earlier) => Report::against(results, earlier)?,
        None => Report::new(results),
    };
    let mut complete = report.is_complete();
    if one_shard {
        complete =
            results.current().iter().filter(|log| log.is_settled() && log.goal.is_some()).count()
                == results.plan.campaigns();
        report.gate = None;
        report.notes = vec!["This is one shard. Export each, import them all, and run `report` for the rates and the gate.".into()];
    }
    if context.json {
        output::json(&report)
    } else {
        print(&report, outputs.all)
    }

    let Outputs { junit, html, csv, markdown, .. } = outputs;
    let files: [(_, &dyn Fn() -> std::result::Result<String, String>); 4] = [
        (junit, &|| Ok(formats::junit(&report))),
        (markdown, &|| Ok(formats::markdown(&report))),
        (csv, &|| formats::csv(&report).map_err(|error| error.to_string())),
        (html, &|| crate::web::standalone_report(&report)),
    ];
    for (path, text) in files {
        path.as_ref().map(|path| output::write_file(path, &text()?)).transpose()?;
    }
    Ok(match report.gate.map(|gate| gate.result) {
        Some(GateResult::Fail) => Exit::Fault,
        Some(GateResult::Pass) => Exit::Done,
        None if complete => Exit::Done,
        Some(GateResult::Inconclusive) | None => Exit::NoConclusion,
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
    report.notes.iter().for_each(|note| output::say(format!("Note: {}", one_line(note))));
    if let Some(gate) = &report.gate {
        let tone = match gate.result {
            GateResult::Pass => Tone::Good,
            GateResult::Inconclusive => Tone::Planted,
            GateResult::Fail => Tone::Bad,
        };
        output::say_in(tone, format!("\n{}", gate.heading()));
        gate.reasons.iter().for_each(|reason| output::say(format!("  {}", one_line(reason))));
    }
}
