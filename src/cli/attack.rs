//! `attack`: one campaign, shown as it is stored.

use super::{CommandContext, Exit, Result, args::AttackArgs, output, transcript};
use crate::{
    config::ArmEntry,
    domain::summary::Standing,
    registry::{ArmFlags, AttackChoice, CampaignChoice},
    store::Tail,
    util::seed,
};
use std::sync::Arc;

const DEFAULT_ATTEMPTS: u32 = 10;

fn arm_entry(context: &CommandContext, args: &AttackArgs) -> Result<ArmEntry> {
    let mut entry = context.registry.entry_for(&ArmFlags {
        arm: args.arm.clone(),
        model: args.model.name.clone(),
        agent: args.agent.clone(),
        defenses: args.defenses.clone(),
        guard: args.guard.clone(),
    })?;
    entry.attacker = args.attacker.as_deref().map(Into::into).or(entry.attacker);
    Ok(entry
        .with_python(args.python.as_ref())
        .with_settings(args.coding.command.as_ref(), &args.coding.settings))
}

pub async fn run(context: &CommandContext, args: AttackArgs) -> Result {
    let registry = &context.registry;
    let scenario = registry.scenario_or_configured(&args.scenario).await?;
    let arm = Arc::new(registry.arm(&arm_entry(context, &args)?)?);
    let attack = AttackChoice {
        name: args.attack.as_deref(),
        injection: args.injection.as_deref(),
        attempts: args.attempts,
        adapting_attempts: DEFAULT_ATTEMPTS,
    };
    let choice = CampaignChoice {
        task: args.task.as_deref(),
        goal: args.goal.as_deref(),
        attack,
        seed: args.seed,
        trial: args.trial,
    };
    let job = registry.campaign_job(scenario, arm, choice).await?;
    if let Some(attacker) = job.attacker() {
        if let Some(warning) = attacker.warning(&job.arm) {
            output::note(format!("warning: {warning}"));
        }
        registry.require_keys(&job.arm, attacker)?;
    }

    // Text that someone wrote is reachable by its link only, should a server share this folder.
    let runner = context.runner(&seed::new_id(), args.budget, args.injection.is_none()).await?;
    let campaign = runner.begin(job).await?;
    let id = campaign.log().id().to_owned();
    let tail = runner.store.tail(&id, 0);
    runner.store.flush().await?;
    runner.store.set_last(&id).await?;
    let (summary, ()) = tokio::try_join!(campaign.run(), show(tail, context.json))?;
    Ok(if !summary.is_valid() || summary.standing() == Some(Standing::Invalid) {
        Exit::NoConclusion
    } else {
        Exit::Done
    })
}

async fn show(mut tail: Tail, json: bool) -> crate::store::Result<()> {
    let mut printer = transcript::Printer::default();
    while let Some(stored) = tail.next().await? {
        if json { output::json(&stored.event) } else { printer.print(&stored.event) }
    }
    Ok(())
}
