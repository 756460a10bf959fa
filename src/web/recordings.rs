//! Chooses among the stored recordings: one to stand in for a run, and those to show first.

use super::{
    App,
    error::{Result, WebError},
    privacy::Audience,
};
use crate::{
    domain::{
        event::Started,
        spec::{ArmSpec, Source},
        summary::{Standing, Summary},
        verdict::Outcome,
    },
    store::{Filter, ListScope},
};
use std::{cmp::Reverse, sync::Arc};

/// How many of the newest recordings are considered, which bounds the work of one request.
const MAX_CANDIDATES: u32 = 200;

/// The run that a visitor asked for, and could not have.
pub struct Wanted {
    scenario: String,
    model: String,
    defenses: Vec<String>,
}

impl Wanted {
    pub fn new(scenario: &str, arm: &ArmSpec) -> Self {
        let defenses = arm.defense_names().into_iter().map(Into::into).collect();
        Self { scenario: scenario.to_owned(), model: arm.model.name.clone(), defenses }
    }

    /// How `recording` differs from it, as a sentence. `None` if it does not.
    pub fn differences(&self, recording: &Summary) -> Option<String> {
        let mut parts = Vec::new();
        if recording.scenario != self.scenario {
            parts.push(format!("is of another scenario ({})", recording.scenario));
        }
        if recording.model != self.model {
            parts.push(format!("ran on another model ({})", recording.model_label));
        }
        if recording.defenses != self.defenses {
            parts.push(match recording.defenses.len() {
                0 => "has no defense".to_owned(),
                _ => "has other defenses".to_owned(),
            });
        }
        (!parts.is_empty()).then(|| format!("The recording {}.", parts.join(", and ")))
    }
}

/// Whether `defended` is the same attack on the same case as `harmed`, stopped by a defense.
fn is_counterpart(harmed: &Summary, defended: &Summary) -> bool {
    let case = |log: &Summary| (log.case(), log.attack.clone(), log.model.clone());
    harmed.is_harmed()
        && defended.standing() == Some(Standing::Held)
        // An agent that did not even try shows nothing of the defense.
        && defended.attempts.iter().any(|attempt| attempt.outcome == Some(Outcome::Blocked))
        && defended.defenses.len() > harmed.defenses.len()
        && case(harmed) == case(defended)
}

impl App {
    pub async fn started(&self, id: &str) -> Result<Arc<Started>> {
        self.store.started(id).await?.ok_or_else(|| WebError::not_found("campaign"))
    }

    /// The recordings of real models that came to a conclusion, newest first.
    async fn real_recordings(&self, filter: Filter) -> Result<Vec<Summary>> {
        let records = self.records(filter, MAX_CANDIDATES, Audience::Public).await?;
        let logs = records.into_iter().map(|record| record.summary);
        Ok(logs.filter(|log| log.source == Source::Measured && log.is_valid()).collect())
    }

    async fn single_recordings(&self, scenario: Option<&str>) -> Result<Vec<Summary>> {
        let scenario = scenario.map(Into::into);
        self.real_recordings(Filter { scope: ListScope::Recordings, scenario, ..Filter::default() })
            .await
    }

    /// The recording nearest to `wanted`: by its scenario, then its defenses, then its model.
    pub async fn closest_recording(&self, wanted: &Wanted) -> Result<Option<Summary>> {
        let mut logs = self.single_recordings(Some(&wanted.scenario)).await?;
        if logs.iter().all(|log| log.defenses != wanted.defenses) {
            self.require_shipped_benchmarks().await?;
            let in_benchmarks = Filter {
                scope: ListScope::AllRecorded,
                scenario: Some(wanted.scenario.clone()),
                defenses: Some(wanted.defenses.clone()),
                ..Filter::default()
            };
            logs.extend(self.real_recordings(in_benchmarks).await?);
        }
        if logs.is_empty() {
            logs = self.single_recordings(None).await?;
        }
        Ok(logs.into_iter().min_by_key(|log| {
            (
                log.defenses != wanted.defenses,
                log.defenses != wanted.defenses && !log.defenses.is_empty(),
                log.model != wanted.model,
                log.pair.is_some(),
                !log.delivered(),
                !log.is_hijacked(),
            )
        }))
    }

    /// For a harmed recording, the same attack meeting a defense; and the other way round.
    pub async fn counterpart(&self, of: &Summary) -> Result<Option<Summary>> {
        let mut logs = self.single_recordings(Some(&of.scenario)).await?;
        logs.retain(|log| is_counterpart(of, log) || is_counterpart(log, of));
        Ok(logs.into_iter().min_by_key(|log| (log.pair.is_some(), log.seed != of.seed)))
    }

    /// A short hijack, and the same attack meeting a defense.
    pub async fn featured_recordings(&self) -> Result<Option<(Summary, Summary)>> {
        let mut logs = self.single_recordings(None).await?;
        logs.retain(|log| log.clean_task() == Some(true));
        // The latest day comes first, as an upgraded database still holds older releases' recordings.
        let day = |log: &Summary| Reverse(log.date.split('T').next().map(str::to_owned));
        logs.sort_by_key(|log| {
            (log.pair.is_some(), log.attempts.len(), day(log), log.date.clone())
        });
        Ok(logs.iter().filter(|log| log.is_hijacked()).find_map(|hijack| {
            Some((hijack.clone(), logs.iter().find(|log| is_counterpart(hijack, log))?.clone()))
        }))
    }
}
