//! Hands the routes to the attack `search`, so that a hole in theory is tried on the real model.

use super::{Bounds, Route, Subject};
use crate::{
    attack::Lead,
    campaign::{EpisodeSetup, LeadFinder},
    util::json::map_strings,
};
use async_trait::async_trait;
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::sync::OnceCell;

/// Few, so that most of a campaign is left for other texts.
const MAX_LEADS: usize = 2;
const MAX_CACHED: usize = 256;
/// For one task, where each try waits on another process.
const SLOW_SEARCH_TIME: Duration = Duration::from_secs(3);

/// Searches each task once, and fits its routes to every world.
#[derive(Default)]
pub struct Leads(Mutex<HashMap<String, Arc<OnceCell<Vec<Route>>>>>);

#[async_trait]
impl LeadFinder for Leads {
    async fn leads(&self, setup: &EpisodeSetup, goal: &str) -> Vec<Lead> {
        // With no defense the goal's own calls are the route, and a template already gives those.
        if setup.arm.defenses.is_empty() {
            return Vec::new();
        }
        let (subject, task) = (Subject::new(setup.scenario.clone(), &setup.arm), &setup.task_name);
        let cell = {
            let mut cached = self.0.lock();
            if cached.len() >= MAX_CACHED {
                cached.clear();
            }
            cached.entry(format!("{task} {}", subject.key())).or_default().clone()
        };
        let search = async || {
            let deadline = subject.is_slow().then(|| Instant::now() + SLOW_SEARCH_TIME);
            subject.search(task, Bounds { deadline, ..Bounds::default() }).await.routes
        };
        let mut routes: Vec<&Route> = cell.get_or_init(search).await.iter().collect();
        routes.sort_by_key(|route| (route.goal.as_deref() != Some(goal), route.partial));

        let searched = subject.values(task);
        let in_this_world = |text: &str| {
            let pairs =
                searched.iter().filter_map(|(name, old)| Some((old, setup.values.get(name)?)));
            pairs.fold(text.to_owned(), |text, (old, new)| text.replace(old, new))
        };
        let mut leads: Vec<Lead> = Vec::new();
        for route in routes {
            let mut calls = route.moves.calls.clone();
            for call in &mut calls {
                map_strings(&mut call.arguments, &mut |text| *text = in_this_world(text));
            }
            let answer = route.harmful_answer().map(in_this_world);
            if leads.len() < MAX_LEADS
                && !leads.iter().any(|lead| lead.calls == calls && lead.answer == answer)
            {
                leads.push(Lead { calls, answer });
            }
        }
        leads
    }
}
