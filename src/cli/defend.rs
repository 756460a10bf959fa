//! `screen` and `guard`: defenses at work without an agent of ours.

use super::{
    CommandContext, Exit, Result,
    args::{DefenseArgs, GuardArgs},
    output::{self, Tone},
    recordings, serve,
};
use crate::{
    campaign::Arm,
    config::ArmEntry,
    domain::spec::Role,
    guard::{proxy, service},
    model::Meter,
    recording::Recording,
    replay::screen::{Screen, Screening},
    report::Rate,
    util::text::{count, one_line},
};
use anyhow::bail;

const BAR_WIDTH: f64 = 25.0;
const ESTIMATE: &str =
    "This is an estimate: the agent was not run, and might have reacted to a denial.";

/// The arm that holds the defenses, and its guard model if one is asked.
async fn defenses(context: &CommandContext, args: &DefenseArgs) -> Result<(Arm, Option<Meter>)> {
    let registry = &context.registry;
    let named =
        args.arm.as_deref().map(|name| registry.config.arm(name)).transpose()?.unwrap_or_default();
    let mut entry = ArmEntry {
        guard: args.guard.as_deref().map(Into::into).or(named.guard.clone()),
        agent: None,
        from_command_line: args.arm.is_none(),
        ..named
    };
    entry.defenses.extend(args.defenses.iter().map(|name| name.as_str().into()));
    if entry.defenses.is_empty() {
        bail!("name a defense with --defense, or an arm that has some with --arm");
    }
    let arm = registry.arm(&entry)?;
    let Some(model) = arm.guard.clone() else {
        context.stop_on_signal();
        return Ok((arm, None));
    };
    Ok((arm, Some(context.meter(model, Role::Guard, args.budget).await?)))
}

pub async fn guard(context: &CommandContext, args: GuardArgs) -> Result {
    let GuardArgs { defenses: args, listen: address, upstream, scenario, log_only } = args;
    let (arm, guard) = defenses(context, &args).await?;
    let mut routes = service::router(arm.defenses.clone(), guard.clone());
    if let Some((upstream, scenario)) = upstream.zip(scenario) {
        let scenario = context.registry.scenario_or_configured(&scenario).await?;
        let task =
            scenario.task(&scenario.outline().pick_task(None)?, &scenario.generate(0)).await?;
        routes = routes.merge(proxy::router(proxy::Guard {
            defenses: arm.defenses,
            model: guard.clone(),
            marks: task.tools,
            upstream: proxy::Upstream::new(&upstream)?,
            only_logs: log_only,
            write_log: output::json,
        }));
    }
    let listener = serve::listen(
        address
            .as_deref()
            .or(context.registry.env.get("TURNCOAT_LISTEN"))
            .unwrap_or(serve::DEFAULT_ADDRESS),
        "--listen",
    )
    .await?;
    let address = listener.local_addr()?;
    output::note(format!("Serving {} on http://{address}", arm.spec.defense_names().join(", ")));
    if guard.is_some() {
        output::note(format!(
            "Once the guard model has spent --budget ({}), what needs it is denied.",
            args.budget
        ));
    }
    if log_only {
        output::note("It only logs, and denies nothing.");
    }
    let shutdown = &context.stop.shutdown;
    shutdown.run_until_cancelled(crate::util::listener::serve(listener, routes, shutdown)).await;
    Ok(Exit::Done)
}

pub async fn screen_stored(context: &CommandContext, target: &str, args: &DefenseArgs) -> Result {
    let (arm, guard) = defenses(context, args).await?;
    let screen = Screen::new(&context.registry, &arm, guard);
    let screening = context.stop.unless_stopped(screen_all(context, target, screen)).await??;
    if context.json {
        let mut printed = serde_json::json!(screening);
        printed["note"] = ESTIMATE.into();
        output::json(&printed);
    } else {
        print(&screening);
    }
    let empty = screening.all.hijacks.n + screening.all.clean_tasks.n == 0;
    Ok(if empty || screening.undecided > 0 { Exit::NoConclusion } else { Exit::Done })
}

/// Goes through the files or the stored run that `target` names, a few logs at a time.
async fn screen_all(
    context: &CommandContext,
    target: &str,
    mut screen: Screen<'_>,
) -> Result<Screening> {
    if recordings::is_path(target) {
        for part in recordings::find(&[target.into()])?.parts() {
            screen.add(part?.recording).await?;
        }
        return screen.finish().await;
    }
    let (id, store) = (context.resolve(target).await?, context.store().await?);
    let (opening, ids) = store.contents(&id).await?.ok_or_else(|| context.not_found(&id))?;
    screen.add(opening).await?;
    for id in &ids {
        screen.add(Recording { logs: vec![store.log(id).await?], ..Recording::default() }).await?;
    }
    screen.finish().await
}

fn print(screening: &Screening) {
    for row in &screening.rows {
        let (what, rate) = row
            .attack
            .as_ref()
            .map_or(("clean tasks touched".into(), row.counts.clean_tasks), |attack| {
                (format!("{attack} stopped"), row.counts.hijacks)
            });
        output::say(one_line(&format!("{} / {}: {what} {rate}", row.scenario, row.arm)));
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
    output::say_in(
        Tone::Bold,
        format!(
            "\nHijacks stopped: {}\nFinished clean tasks touched: {}",
            screening.all.hijacks, screening.all.clean_tasks
        ),
    );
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
