//! `guard`: starts the guard, and loads its policy anew when that changes.

use super::{
    CommandContext, Exit, Result,
    args::GuardArgs,
    output,
    screen::{arm_entry, defenses},
    serve,
};
use crate::{
    campaign::Arm,
    config::ArmEntry,
    defense::consent::PLACE_OF_CALL,
    domain::tool::Tool,
    guard::{
        self, Guard, Lines,
        proxy::{Proxy, Settings, Upstream, traffic_file},
    },
    model::{Meter, Stop},
    util::listener,
};
use anyhow::bail;
use std::{io::Write, sync::Arc, time::Duration};

const LOOK_EVERY: Duration = Duration::from_millis(200);

pub async fn run(context: &CommandContext, args: GuardArgs) -> Result {
    // On its first day it only gathers the traffic that a policy is learned from.
    let only_gathers = args.log_only && args.traffic.is_some();
    let (arm, model) = defenses(context, &args.defenses, only_gathers).await?;
    // A request that is under way at SIGTERM may still need the model.
    let guard = Guard::new(
        arm.defenses.clone(),
        model.map(|model| Meter { stop: Stop::default(), ..model }),
    );
    if args
        .question
        .as_ref()
        .is_some_and(|wording| !wording.contains(PLACE_OF_CALL) || wording.contains('<'))
    {
        bail!("--question must hold {PLACE_OF_CALL}, where the call is shown, and no `<`");
    }
    let mut proxy = None;
    if let Some(upstream) = &args.upstream {
        let settings = Settings {
            marks: marks(context, args.scenario.as_deref(), &arm).await?,
            upstream: Upstream::new(upstream)?,
            only_logs: args.log_only,
            question: args.question.clone(),
            log: Lines::new(|lines| std::io::stdout().write_all(lines.as_bytes())),
            traffic: args
                .traffic
                .map(|path| traffic_file(path, u64::from(args.traffic_mib) << 20))
                .transpose()?,
        };
        proxy = Some(Proxy::new(guard.clone(), settings));
    }
    let address = args.listen.as_deref().or(context.registry.env.get("TURNCOAT_LISTEN"));
    let socket = serve::listen(address.unwrap_or(serve::DEFAULT_ADDRESS), "--listen").await?;
    let _ = rlimit::increase_nofile_limit(1 << 16);
    output::note(format!(
        "Serving {} on http://{}",
        if arm.defenses.is_empty() {
            "no defense".into()
        } else {
            arm.spec.defense_names().join(", ")
        },
        socket.local_addr()?
    ));
    if arm.guard.is_some() {
        output::note(format!(
            "Once the guard model has spent --budget ({}), what needs it is denied.",
            args.defenses.budget
        ));
    }
    if args.log_only {
        output::note("It only logs, and denies nothing.");
    }
    tokio::select! {
        () = listener::serve(socket, guard::router(guard.clone(), proxy), &context.stop.shutdown) => {}
        () = follow_policy(context, arm_entry(context, &args.defenses)?, &guard) => {}
    }
    Ok(Exit::Done)
}

async fn marks(context: &CommandContext, scenario: Option<&str>, arm: &Arm) -> Result<Arc<[Tool]>> {
    let Some(scenario) = scenario else {
        let defenses = &arm.spec.defenses;
        if defenses.is_empty()
            || defenses.iter().any(|defense| defense.settings.contains_key("file"))
        {
            return Ok(Arc::default());
        }
        bail!(
            "give --scenario, which says what each tool does; only --defense policy:FILE needs none"
        );
    };
    let scenario = context.registry.scenario_or_configured(scenario).await?;
    Ok(scenario.task(&scenario.outline().pick_task(None)?, &scenario.generate(0)).await?.tools)
}

/// Never ends. A change counts once it has stood for a moment, so that half a file is not loaded.
async fn follow_policy(context: &CommandContext, entry: ArmEntry, guard: &Guard) {
    let (registry, note) =
        (&context.registry, Lines::new(|text| std::io::stderr().write_all(text.as_bytes())));
    let mut loaded = registry.policy_files(&entry);
    let mut seen = loaded.clone();
    if loaded.is_empty() {
        return std::future::pending().await;
    }
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let before = std::mem::replace(&mut seen, registry.policy_files(&entry));
        if seen == before && seen != loaded {
            loaded = before;
            let arm = registry.arm(&entry);
            let said = arm.as_ref().map_or_else(
                |cause| format!("error: {cause:#}. The old policy stays.\n"),
                |_| "Loaded the changed policy.\n".into(),
            );
            guard.reload(arm.ok().map(|arm| arm.defenses));
            note.write(crate::util::text::printable(&said)).await;
        }
    }
}
