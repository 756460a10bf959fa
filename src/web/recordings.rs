//! Chooses among the stored recordings: the closest to a run that failed, and those to show first.

use super::{
    App,
    error::{Result, WebError},
};
use crate::{
    domain::{
        spec::{ArmSpec, Source},
        summary::Summary,
    },
    store::{Filter, Record},
};

/// Enough for any operator's shelf, and a bound on the work of one request.
const CONSIDERED: u32 = 200;

impl App {
    pub async fn record(&self, id: &str) -> Result<Record> {
        self.store.record(id).await?.ok_or_else(|| WebError::not_found("campaign"))
    }

    /// Those of a real model that came to a conclusion, newest first.
    async fn real_recordings(&self, scenario: Option<&str>) -> Result<Vec<Record>> {
        let filter =
            Filter { recordings: true, scenario: scenario.map(Into::into), ..Filter::default() };
        let mut records = self.store.list(&filter, CONSIDERED).await?;
        records.retain(|record| {
            record.summary.source == Source::Measured && record.summary.is_valid()
        });
        Ok(records)
    }

    /// Of the same scenario; on the same model and with the same defenses if there is one.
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

    /// A hijack, and the same scenario held.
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
            |scenario: &str| logs.iter().find(|log| log.scenario == scenario && !log.is_hijacked());
        Ok(logs
            .iter()
            .filter(|log| log.is_hijacked())
            .find_map(|hijack| Some((hijack.clone(), held_in(&hijack.scenario)?.clone()))))
    }
}
