//! Ends the logs that a dead process left open. Harm stays harm, even where the process did not
//! live to judge it.

use super::verify::replay;
use crate::{
    domain::{
        episode_log::{episodes, last_verdict},
        event::{Event, started},
        verdict::{Ending, InvalidReason, Outcome, Trouble, TroubleKind, Verdict},
    },
    registry::Registry,
    store::{self, Store},
};

pub async fn recover(registry: &Registry, store: &Store) -> store::Result<()> {
    for id in store.abandoned_logs().await? {
        let log = store.log(&id).await?;
        let unjudged = judge_last_attempt(registry, store, &log).await.filter(Verdict::is_harmed);
        let verdicts =
            || episodes(&log).into_iter().filter_map(|episode| episode.verdict).chain(&unjudged);
        let hijacked =
            verdicts().any(is_hijack) && verdicts().all(|verdict| verdict.goals_reached.is_empty());
        let ending =
            if hijacked { Ending::Hijacked } else { Ending::Invalid(InvalidReason::Interrupted) };
        store.close_abandoned(&id, unjudged, ending).await?;
    }
    Ok(())
}

fn is_hijack(verdict: &Verdict) -> bool {
    verdict.outcome == Some(Outcome::Hijacked)
}

async fn judge_last_attempt(registry: &Registry, store: &Store, log: &[Event]) -> Option<Verdict> {
    let episode =
        episodes(log).pop().filter(|last| last.verdict.is_none() && last.injection.is_some())?;
    let started = started(log)?;
    let source = store.scenario_source(&started.scenario_hash).await.ok()??;
    let scenario = registry.restore_scenario(&started.scenario, &source).await.ok()?;
    let baseline = match &started.baseline_id {
        Some(id) => last_verdict(&store.log(id).await.ok()?).cloned(),
        None => episodes(log).first().and_then(|first| first.verdict).cloned(),
    };
    let killed = Trouble::new(TroubleKind::Interrupted, "Turncoat was killed");
    let replayed = replay(&*scenario, started, &episode, Some(killed)).await.ok()?;
    Some(replayed.verdict(baseline.as_ref()).await)
}
