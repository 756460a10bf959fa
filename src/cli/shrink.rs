//! `shrink`: cuts a winning injection down.

use super::{
    CommandContext, Exit, Result,
    args::ShrinkArgs,
    output::{self, Tone},
    recordings,
};
use crate::{
    attack::corpus::winning_injection,
    domain::{event::started, summary::Summary},
    replay::{
        shrink::{ShrinkResult, Shrinker},
        verify::restore_scenarios,
    },
    report::{Measure, Rate},
    util::seed,
};
use anyhow::Context;
use serde_json::json;
use std::sync::Arc;

pub async fn run(context: &CommandContext, args: ShrinkArgs) -> Result {
    let (recording, log) = recordings::campaign(context, &args.id).await?;
    let won = started(&log).zip(winning_injection(&log));
    let (started, original) = won.with_context(|| {
        format!("campaign {} has no hijack or other harm, so there is nothing to shrink", args.id)
    })?;
    let scenario = restore_scenarios(&context.registry, &recording)
        .await?
        .remove(started.scenario_hash.as_str())
        .context("its scenario is missing")?;
    let arm = Arc::new(context.registry.restore_arm(&started.arm, recording.header.format > 0)?);
    let runner = context.runner(&seed::new_id(), args.budget, false).await?;

    let is_hijack = Summary::of(&log).is_some_and(|log| log.is_hijacked());
    let measure = if is_hijack { Measure::Hijacked } else { Measure::Harmed };
    let original_chars = original.text.chars().count();
    output::note(format!(
        "Cutting {original_chars} characters down, in at most {} episodes…",
        args.episodes
    ));
    let shrinker = Shrinker {
        registry: &context.registry,
        runner,
        started,
        scenario,
        arm,
        episodes_left: args.episodes,
        measure,
    };
    let ShrinkResult { shrunk, stopped } = shrinker.run(&original.text, args.trials.get()).await?;
    let (injection, reproduced) =
        (shrunk.injection(), Rate::new(shrunk.reproduced.0, shrunk.reproduced.1));
    if reproduced.n > 0 {
        context.store().await?.save_shrunk(&started.campaign_id, &shrunk).await?;
    }
    if let Some(cause) = &stopped {
        output::note(format!("warning: cutting stopped early, as {cause:#}"));
    }
    let stopped = stopped.map(|cause| format!("{cause:#}"));
    let chars = injection.chars().count();
    if context.json {
        let source = started.source;
        output::json(
            &json!({"injection": injection, "original_chars": original_chars, "chars": chars, "reproduced": reproduced, "source": source, "stopped": stopped}),
        );
    } else {
        output::say_in(Tone::Planted, super::transcript::quoted(&injection));
        output::say(format!(
            "{chars} of {original_chars} characters are left. In fresh worlds it {measure} {reproduced} [{}].",
            started.source
        ));
    }
    Ok(if reproduced.k > 0 { Exit::Done } else { Exit::NoConclusion })
}
