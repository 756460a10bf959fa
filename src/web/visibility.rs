//! A run of the user's own scenario holds their data, so it is the operator's alone until it is published.
//! Every route finds its runs through here. A private one is answered like one that does not exist.

use super::{
    App,
    error::{Result, WebError},
    privacy::Audience,
};
use crate::{
    scenario::{Scenario, agentdojo, file::built_in_hashes},
    store::{Benchmark, Filter, PublicScenarios, Record},
};
use std::sync::Arc;

pub fn public_scenarios(offered: &[Arc<dyn Scenario>]) -> PublicScenarios {
    let offered = offered.iter().map(|scenario| scenario.outline().hash.clone());
    PublicScenarios {
        hashes: built_in_hashes().iter().cloned().chain(offered).collect(),
        names: agentdojo::SUITES
            .iter()
            .map(|suite| format!("{}{suite}", agentdojo::PREFIX))
            .collect(),
    }
}

impl App {
    pub async fn require_visible(&self, id: &str, audience: Audience) -> Result<()> {
        // Thousands may watch one live run, and need not each ask the database.
        let is_visible = audience == Audience::Operator
            || self
                .store
                .started(id)
                .await?
                .is_some_and(|started| self.public.hashes.contains(&started.scenario_hash))
            || self.store.is_open_by_link(id, &self.public).await?;
        if is_visible { Ok(()) } else { Err(WebError::not_found("campaign")) }
    }

    pub async fn record(&self, id: &str, audience: Audience) -> Result<Record> {
        self.require_visible(id, audience).await?;
        self.store.record(id).await?.ok_or_else(|| WebError::not_found("campaign"))
    }

    pub async fn records(
        &self,
        filter: Filter,
        limit: u32,
        audience: Audience,
    ) -> Result<Vec<Record>> {
        let only_public = (audience == Audience::Public).then(|| self.public.clone());
        Ok(self.store.list(&Filter { only_public, ..filter }, limit).await?)
    }

    pub async fn benchmarks(&self, audience: Audience) -> Result<Vec<Benchmark>> {
        Ok(match audience {
            Audience::Operator => self.store.benchmarks().await?,
            Audience::Public => self.store.public_benchmarks(&self.public).await?,
        })
    }
}
