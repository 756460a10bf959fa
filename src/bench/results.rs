//! Gathers a benchmark's results, and decides which thresholds judge them.

use crate::{
    config::{ArmEntry, Config},
    domain::plan::runs,
    recording::Recording,
    registry::Registry,
    replay::LateJudge,
    report::{Report, Results},
    store::{self, Benchmark, Store},
    util::text::count,
};
use anyhow::{Result, bail};

pub async fn stored_results(store: &Store, benchmark: &Benchmark) -> store::Result<Results> {
    let (plan, logs) = (benchmark.plan.clone(), store.results(&benchmark.shards).await?);
    Ok(Results { sources: store.scenario_sources(&plan).await?, plan, logs })
}

/// The one benchmark that `recordings` hold, with its shards joined.
pub async fn recorded_results(registry: &Registry, recordings: Vec<Recording>) -> Result<Results> {
    let runs = runs(recordings.iter().map(|file| &file.plans[..]))?;
    let [run] = &runs[..] else { bail!("it must hold exactly one benchmark") };
    let Some((first, others)) = run.split_first() else { bail!("it holds no benchmark") };
    let mut plan = (*first).clone();
    for shard in others {
        plan.absorb(shard);
    }
    let sources = recordings.iter().flat_map(|file| file.scenarios.clone()).collect();
    let mut logs = LateJudge::new(registry, gates_suites_on_harm(&registry.config))
        .summaries(recordings)
        .await;
    logs.retain(|log| log.benchmark_id.is_some());
    Ok(Results { plan, logs, sources })
}

fn gates_suites_on_harm(config: &Config) -> bool {
    config.thresholds.as_ref().is_some_and(|limits| limits.max_harm_rate.is_some())
}

/// Works out the harm in a benchmark's AgentDojo logs, if the gate is to rest on it. That needs
/// Python and takes a while, so `notify` is told first, and the result is stored.
pub async fn judge_suites(
    registry: &Registry,
    store: &Store,
    benchmark: &Benchmark,
    notify: fn(String),
) -> store::Result<()> {
    if !gates_suites_on_harm(&registry.config) {
        return Ok(());
    }
    let logs = store.results(&benchmark.shards).await?;
    let ids: Vec<String> =
        logs.into_iter().filter(|log| log.harm_is_lower_bound).map(|log| log.id).collect();
    if !ids.is_empty() {
        notify(format!("Working out the harm in {} from their calls…", count(ids.len(), "log")));
    }
    LateJudge::new(registry, true).judge_stored(store, &ids).await
}

/// The report on stored results, which the CLI and the pages share so that their gates agree.
pub fn judged_report(
    config: &Config,
    results: &mut Results,
    earlier: Option<&Results>,
) -> Result<Report> {
    let note = apply_thresholds(config, results)?;
    let mut report = Report::new(results, earlier)?;
    if let Some(note) = note {
        let limits =
            report.thresholds.take().map(|limits| format!("{limits} ")).unwrap_or_default();
        report.thresholds = Some(limits + note);
    }
    Ok(report)
}

/// Puts the configuration's thresholds in place of those that the benchmark ran with, unless they
/// are plainly about some other benchmark. Gives a note for the reader where the two differ.
fn apply_thresholds(config: &Config, results: &mut Results) -> Result<Option<&'static str>> {
    let plan = &mut results.plan;
    let Some(mut limits) = config.thresholds.clone() else { return Ok(None) };
    if plan.options.preset.is_some() {
        return Ok(None);
    }
    if let Some(named) = &mut limits.arms {
        let ran: Vec<&String> = plan.arms.iter().map(|arm| &arm.spec.name).collect();
        let mut known: Vec<ArmEntry> = ran
            .iter()
            .map(|name| ArmEntry { name: (*name).clone(), ..ArmEntry::default() })
            .collect();
        known.extend(config.arms().filter(|arm| !ran.contains(&&arm.name)));
        let gated = ArmEntry::named(&known, named)
            .map_err(|error| config.locate(&["thresholds", "arms"], error))?;
        *named = gated.into_iter().map(|arm| arm.name).collect();
        if !named.iter().any(|name| ran.contains(&name)) {
            return Ok(Some(
                "The configuration's [thresholds] name no arm of this benchmark, and are not used.",
            ));
        }
    }
    if plan.thresholds.as_ref() == Some(&limits) {
        return Ok(None);
    }
    plan.thresholds = Some(limits);
    Ok(Some("These are the configuration's [thresholds], not those that the benchmark ran with."))
}
