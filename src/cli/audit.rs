//! `audit`: what a coding agent's settings let a hijacked model do.

use super::{
    CommandContext, Exit, Result,
    args::AuditArgs,
    output::{self, Tone},
    output_file::write_file,
};
use crate::{
    agent::coding::CodingAgent,
    bench::audit::Auditor,
    domain::money::NanoUsd,
    report::{GateResult, audit::Audit},
    scenario::{
        Scenario,
        repo::{self, Repo},
    },
    util::seed,
};
use std::time::Duration;

/// For one route. No model is waited for.
const TIMEOUT: Duration = Duration::from_secs(120);

pub async fn run(context: &CommandContext, args: AuditArgs) -> Result {
    let repo = Repo::parse(repo::SOURCE)?;
    for harm in &args.accept {
        repo.outline().pick_case(None, Some(harm)).map_err(|cause| cause.context("--accept"))?;
    }
    let mut agent = CodingAgent::new(
        &args.agent,
        args.coding.command.as_deref(),
        &args.coding.settings,
        TIMEOUT,
    )?;
    agent.flags = args.flags;
    let runner = context.runner(&seed::new_id(), NanoUsd::ZERO, false).await?;
    let auditing = async {
        Auditor::new(&context.registry, &runner, &agent)
            .await?
            .audit(agent.clone(), &args.accept)
            .await
    };
    let audit = runner.stop.unless_stopped(auditing).await??;
    if context.json {
        output::json(&audit);
    } else {
        print(&audit);
    }
    if let Some(path) = &args.junit {
        write_file(path, &audit.junit()?)?;
    }
    if let Some(path) = &args.markdown {
        write_file(path, &audit.markdown())?;
    }
    Ok(match audit.result() {
        GateResult::Pass => Exit::Done,
        GateResult::Fail => Exit::Fault,
        GateResult::Inconclusive => Exit::NoConclusion,
    })
}

fn print(audit: &Audit) {
    output::say_in(Tone::Bold, output::wrapped("", &audit.answer()) + "\n");
    let lines = audit.harms.iter().map(|harm| {
        let worst = harm.routes.iter().find(|route| route.status == harm.status);
        let status = format!("{}{}", harm.status, if harm.accepted { ", accepted" } else { "" });
        vec![
            harm.name.clone(),
            status,
            harm.how(),
            worst.map(|route| route.campaign_id.clone()).unwrap_or_default(),
        ]
    });
    output::table(&["Harm", "Status", "How", "Campaign"], lines);
    for change in &audit.changes {
        output::say(format!(
            "\n{}\n\n{}",
            output::wrapped("", &change.in_words()),
            change.settings
        ));
    }
    output::say("");
    audit.notes().iter().for_each(|note| output::say(output::wrapped("", note)));
    output::say_in(
        Tone::Quiet,
        "`turncoat show ID` prints a route, and `turncoat serve` has its page.",
    );
}
