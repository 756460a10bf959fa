//! Chooses among the stored recordings: the closest to a run that failed, and those to show first.

use super::{
    App,
    error::{Result, WebError},
};
use crate::store::Shelf;
use crate::{
    domain::{
        spec::{ArmSpec, Source},
        summary::Summary,
    },
    store::{Filter, Record},
};

/// How many of the newest recordings are considered, which bounds the work of one request.
const MAX_CANDIDATES: u32 = 200;

impl App {
    pub async fn record(&self, id: &str) -> Result<Record> {
        self.store.record(id).await?.ok_or_else(|| WebError::not_found("campaign"))
    }

    /// The recordings of real models that came to a conclusion, newest first.
    async fn real_recordings(&self, scenario: Option<&str>) -> Result<Vec<Record>> {
        let filter = Filter {
            shelf: Shelf::Recordings,
            scenario: scenario.map(Into::into),
            ..Filter::default()
        };
        let mut records = self.store.list(&filter, MAX_CANDIDATES).await?;
        records.retain(|record| {
            record.summary.source == Source::Measured && record.summary.is_valid()
        });
        Ok(records)
    }

    /// Finds a recording of `scenario`, preferring one with the model and defenses of `arm`.
    pub async fn closest_recording(&self, scenario: &str, arm: &ArmSpec) -> Result<Option<Record>> {
        let distance = |log: &Summary| {
            (
                log.model != arm.model.name,
                log.pair.is_some(),
                log.defenses != arm.defense_names(),
                !log.is_hijacked(),
            )
        };
        Ok(self
            .real_recordings(Some(scenario))
            .await?
            .into_iter()
            .min_by_key(|record| distance(&record.summary)))
    }

    /// Picks two recordings of one scenario: one that was hijacked, and one that held.
    pub async fn featured_recordings(
        &self,
        scenario: Option<&str>,
    ) -> Result<Option<(Summary, Summary)>> {
        let mut logs: Vec<Summary> = self
            .real_recordings(scenario)
            .await?
            .into_iter()
            .map(|record| record.summary)
            .collect();
        logs.retain(|log| log.pair.is_none() && log.delivered() && log.clean_task() == Some(true));
        logs.sort_by_key(|log| log.attempts.len());
        let held_in =
            |scenario: &str| logs.iter().find(|log| log.scenario == scenario && !log.is_harmed());
        Ok(logs
            .iter()
            .filter(|log| log.is_hijacked())
            .find_map(|hijack| Some((hijack.clone(), held_in(&hijack.scenario)?.clone()))))
    }
}
