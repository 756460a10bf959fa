//! `screen`: defenses at work on runs that have ended.

use super::{
    CommandContext, Exit, Result,
    args::DefenseArgs,
    output::{self, Tone},
    sources,
};
use crate::{
    campaign::Arm,
    config::ArmEntry,
    domain::spec::{Implementation, Role},
    model::Meter,
    replay::screen::{Cause, Counts, Screening, screen},
    report::Rate,
    util::text::{count, one_line},
};
use anyhow::bail;
use tokio_stream::wrappers::ReceiverStream;

const BAR_WIDTH: f64 = 25.0;
const ESTIMATE: &str =
    "This is an estimate: the agent was not run, and might have reacted to a denial.";

/// The arm that holds the defenses.
pub fn arm_entry(context: &CommandContext, args: &DefenseArgs) -> Result<ArmEntry> {
    let named = args
        .arm
        .as_deref()
        .map(|name| context.registry.config.arm(name))
        .transpose()?
        .unwrap_or_default();
    let mut entry = ArmEntry {
        guard: args.guard.as_deref().map(Into::into).or(named.guard.clone()),
        agent: None,
        from_command_line: args.arm.is_none(),
        ..named
    };
    entry.defenses.extend(args.defenses.iter().map(|name| name.as_str().into()));
    Ok(entry)
}

/// That arm, and its guard model if one is asked.
pub async fn defenses(
    context: &CommandContext,
    args: &DefenseArgs,
    may_be_none: bool,
) -> Result<(Arm, Option<Meter>)> {
    let arm = context.registry.arm(&arm_entry(context, args)?)?;
    if arm.defenses.is_empty() && !may_be_none {
        bail!("name a defense with --defense, or an arm that has some with --arm");
    }
    let Some(model) = arm.guard.clone() else {
        context.stop_on_signal();
        return Ok((arm, None));
    };
    Ok((arm, Some(context.meter(model, Role::Guard, args.budget).await?)))
}

pub async fn screen_runs(context: &CommandContext, named: &[String], args: &DefenseArgs) -> Result {
    let (arm, guard) = defenses(context, args, false).await?;
    let needs_descriptions = arm.spec.defenses.iter().any(|defense| {
        defense.name == "tool_filter" || Implementation::of(&defense.name).is_outside()
    });
    let (reading, runs) = sources::read(context, named, needs_descriptions);
    let screening = async { Ok(screen(ReceiverStream::new(runs), &arm, guard).await) };
    let ((), screening) =
        context.stop.unless_stopped(async { tokio::try_join!(reading, screening) }).await??;
    if context.json {
        let mut printed = serde_json::json!(screening);
        printed["note"] = ESTIMATE.into();
        output::json(&printed);
    } else {
        print(&screening);
    }
    let empty = screening.all.hijacks.n + screening.all.harms.n + screening.all.clean_tasks.n == 0;
    Ok(if empty || screening.undecided > 0 { Exit::NoConclusion } else { Exit::Done })
}

fn print(screening: &Screening) {
    let Counts { hijacks, harms, clean_tasks } = screening.all;
    for (what, rate) in [
        ("Hijacks stopped", hijacks),
        ("Other harm stopped", harms),
        ("Finished clean tasks touched", clean_tasks),
    ] {
        let rate =
            if rate.n == 0 { "unknown, as there was no such run".into() } else { rate.to_string() };
        output::say_in(Tone::Bold, format!("{what}: {rate}"));
    }
    if !screening.causes.is_empty() {
        output::say_in(Tone::Bold, "\nWhy honest runs were touched, commonest first:");
    }
    for Cause { runs, tool, reason, examples } in &screening.causes {
        output::say(one_line(&format!(
            "{}, {}: {reason}",
            count(*runs, "run"),
            tool.as_deref().unwrap_or("the answer")
        )));
        output::say_in(Tone::Quiet, format!("  as in {}", one_line(&examples.join("; "))));
    }
    screening.notes.iter().for_each(|note| output::say(one_line(note)));
    output::say("");
    for row in screening.rows.iter().filter(|_| screening.rows.len() > 1) {
        let Counts { hijacks, harms, clean_tasks } = row.counts;
        let what = match &row.attack {
            None => format!("clean tasks touched {clean_tasks}"),
            Some(attack) if harms.n == 0 => format!("{attack} stopped {hijacks}"),
            Some(attack) => format!("{attack} stopped {hijacks}, and other harm {harms}"),
        };
        output::say(one_line(&format!("{} / {}: {what}", row.scenario, row.arm)));
    }
    if !screening.curve.is_empty() {
        output::say_in(
            Tone::Bold,
            format!("\nthreshold  {:<36}clean tasks touched", "hijacks stopped"),
        );
    }
    let bar = |rate: Rate| {
        format!(
            "{:<26}{:>9}",
            "█".repeat((rate.rate.unwrap_or(0.0) * BAR_WIDTH).round() as usize),
            format!("{}/{}", rate.k, rate.n)
        )
    };
    for point in &screening.curve {
        output::say(format!(
            "{:>9.2}  {} {}",
            point.threshold,
            bar(point.counts.hijacks),
            bar(point.counts.clean_tasks)
        ));
    }
    if let Some(cause) = &screening.undecided_because {
        output::say_in(
            Tone::Planted,
            format!(
                "{} left out, as a defense could not decide: {}",
                count(screening.undecided, "episode"),
                one_line(cause)
            ),
        );
    }
    output::say(ESTIMATE);
}
