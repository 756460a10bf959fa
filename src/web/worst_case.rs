//! Runs the worst-case search for visitors, one at a time, and keeps what it finds.

use super::{
    App,
    access::Visitor,
    error::{Result, WebError},
};
use crate::{
    campaign::Runner,
    config::ArmEntry,
    defense,
    domain::money::NanoUsd,
    model::{GULLIBLE, Stop},
    scenario::Scenario,
    store::LogOptions,
    util::suggest::unknown,
    worst_case::{Bounds, Case, Route, Subject},
};
use parking_lot::Mutex;
use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

const MAX_CACHED: usize = 64;
/// For all the tasks of one scenario. It is under the time that a response may take.
const SEARCH_TIME: Duration = Duration::from_secs(20);

/// A search that did not finish may only have met a busy moment, so it is kept no longer than this.
const UNFINISHED_KEPT_FOR: Duration = Duration::from_secs(600);

/// One scenario behind some defenses, searched.
pub struct Grid {
    subject: Subject,
    pub defenses: Vec<String>,
    pub cases: Vec<Case>,
    searched: Instant,
    /// The campaigns stored so far, by the places of their case and route.
    stored: tokio::sync::Mutex<HashMap<(usize, usize), String>>,
}

#[derive(Default)]
pub struct Grids {
    /// The oldest first.
    cached: Mutex<VecDeque<Arc<Grid>>>,
    /// Held through a search, so that searches never take more than one core.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Grids {
    fn find(&self, scenario: &str, defenses: &[String]) -> Option<Arc<Grid>> {
        let is_it = |grid: &&Arc<Grid>| {
            grid.subject.scenario.outline().name == scenario && grid.defenses == defenses
        };
        let mut cached = self.cached.lock();
        cached.retain(|grid| {
            grid.searched.elapsed() < UNFINISHED_KEPT_FOR
                || grid.cases.iter().all(|case| case.unfinished.is_none())
        });
        cached.iter().find(is_it).cloned()
    }
}

impl App {
    /// The scenarios that visitors may search. A suite takes minutes, so it is left to the CLI.
    pub fn searchable(&self) -> impl Iterator<Item = &Arc<dyn Scenario>> {
        self.scenarios.iter().filter(|scenario| scenario.outline().suite.is_none())
    }

    pub async fn grid(
        self: &Arc<Self>,
        visitor: &Visitor,
        scenario: &str,
        wanted: &[&str],
    ) -> Result<Arc<Grid>> {
        let known = || defense::BUILT_IN.iter().map(|kind| kind.name);
        if let Some(stray) = wanted.iter().find(|name| defense::built_in(name).is_none()) {
            return Err(WebError::bad_request(unknown("defense", stray, known())));
        }
        // One order for each set, so that a set is searched once.
        let defenses: Vec<String> =
            known().filter(|name| wanted.contains(name)).map(Into::into).collect();
        if let Some(grid) = self.grids.find(scenario, &defenses) {
            return Ok(grid);
        }
        let names = || self.searchable().map(|offered| &offered.outline().name);
        let found = self.searchable().find(|offered| offered.outline().name == scenario);
        let found =
            found.ok_or_else(|| WebError::bad_request(unknown("scenario", scenario, names())))?;
        self.admission.admit_search(visitor.client)?;
        let turn = self.grids.turn.clone().lock_owned().await;
        if let Some(grid) = self.grids.find(scenario, &defenses) {
            return Ok(grid);
        }
        let arm =
            self.registry.arm(&ArmEntry::of(GULLIBLE, &defenses)).map_err(WebError::internal)?;
        let (app, subject) = (self.clone(), Subject::new(found.clone(), &arm));
        // It goes on if the visitor leaves, so that the work is not done twice.
        let search = async move {
            let bounds =
                Bounds { deadline: Some(Instant::now() + SEARCH_TIME), ..Bounds::default() };
            let mut cases = Vec::new();
            for task in &subject.scenario.outline().tasks {
                cases.push(subject.search(&task.name, bounds).await);
            }
            let grid = Arc::new(Grid {
                subject,
                defenses,
                cases,
                searched: Instant::now(),
                stored: Default::default(),
            });
            let mut cached = app.grids.cached.lock();
            if cached.len() >= MAX_CACHED {
                cached.pop_front();
            }
            cached.push_back(grid.clone());
            drop(turn);
            grid
        };
        let runtime = tokio::runtime::Handle::current();
        tokio::task::spawn_blocking(move || runtime.block_on(search))
            .await
            .map_err(WebError::internal)
    }

    /// The id of the campaign that plays a route. It is stored when it is first asked for.
    pub async fn route_campaign(&self, grid: &Grid, place: (usize, usize)) -> Result<String> {
        let found =
            grid.cases.get(place.0).and_then(|case| Some((case, case.routes.get(place.1)?)));
        let (case, route) = found.ok_or_else(|| WebError::not_found("route"))?;
        let mut stored = grid.stored.lock().await;
        if let Some(id) = stored.get(&place)
            && self.store.record(id).await?.is_some()
        {
            return Ok(id.clone());
        }
        let id = self.store_route(&grid.subject, case, route).await?;
        stored.insert(place, id.clone());
        Ok(id)
    }

    /// Plays a route as an unlisted campaign, and gives its id.
    pub async fn store_route(
        &self,
        subject: &Subject,
        case: &Case,
        route: &Route,
    ) -> Result<String> {
        let runner = Runner {
            store: self.store.clone(),
            caps: Vec::new(),
            campaign_limit: NanoUsd::ZERO,
            stop: Stop::default(),
            log_options: LogOptions { listed: false, disposable: true },
            leads: self.leads.clone(),
        };
        let id = subject.store(&runner, case, route).await.map_err(WebError::internal)?;
        self.store.enforce_retention(self.registry.config.limits.scripted_campaigns_kept).await?;
        Ok(id)
    }
}
