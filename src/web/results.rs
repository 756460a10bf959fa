//! Finds the benchmark that a request means, and its report.

use super::{
    App, AppState,
    error::{Result, WebError},
    privacy::Audience,
};
use crate::{
    bench::{judge_suites, judged_report, stored_results},
    domain::spec::Source,
    report::{Report, Results},
    store::{Benchmark, Shipped},
};
use axum::{
    extract::{Path, Request, State},
    middleware::Next,
    response::Response,
};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::sync::Mutex;

/// A report stays cached for this many times its build time, so visitors cannot keep a core busy.
const CACHE_TIME_FACTOR: u32 = 20;
/// A report that is built within this time is not cached.
const QUICK_BUILD: Duration = Duration::from_millis(100);

pub struct BuiltReport {
    pub results: Results,
    pub report: Report,
    pub recorded: bool,
    audience: Audience,
}

#[derive(Default)]
pub struct Cache {
    last: Mutex<Option<(Arc<BuiltReport>, Instant)>>,
    drawing: Mutex<()>,
}

impl Cache {
    /// Draws one report at a time, off the threads that serve. A large one takes long, and much memory.
    pub async fn draw<T: Send + 'static>(
        &self,
        draw: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.drawing.lock().await;
        tokio::task::spawn_blocking(draw).await.map_err(WebError::internal)?
    }
}

impl App {
    /// Picks the benchmark that `id` names. Without an id, picks the newest, preferring one that has
    /// ended with a valid campaign, and then one that was measured.
    pub async fn choose<'a>(
        &self,
        all: &'a [Benchmark],
        id: Option<&str>,
    ) -> Result<Option<&'a Benchmark>> {
        if let Some(id) = id {
            let found =
                all.iter().find(|benchmark| benchmark.shards.iter().any(|shard| shard.id == id));
            return found.map(Some).ok_or_else(|| WebError::not_found("benchmark"));
        }
        let mut ranked = Vec::new();
        for benchmark in all.iter().rev() {
            let has_answer = !self.store.is_running(benchmark)
                && self.store.has_valid_campaign(benchmark).await?;
            let is_measured = benchmark.plan.arms.iter().any(|arm| arm.source == Source::Measured);
            ranked.push(((has_answer, is_measured, &benchmark.plan.date), benchmark));
        }
        Ok(ranked.into_iter().max_by_key(|(rank, _)| *rank).map(|(_, benchmark)| benchmark))
    }

    pub async fn report(
        &self,
        benchmark: &Benchmark,
        audience: Audience,
    ) -> Result<Arc<BuiltReport>> {
        let mut cached = self.reports.last.lock().await;
        if let Some((reported, _)) = cached.as_ref().filter(|(reported, until)| {
            reported.report.id == benchmark.plan.id
                && reported.audience == audience
                && Instant::now() < *until
        }) {
            return Ok(reported.clone());
        }
        // Or two large reports would be held at once.
        *cached = None;
        let began = Instant::now();
        judge_suites(&self.registry, &self.store, benchmark, |note| tracing::info!("{note}"))
            .await?;
        let mut results = stored_results(&self.store, benchmark).await?;
        let (registry, recorded) = (self.registry.clone(), benchmark.recorded);
        let build = move || {
            audience.results(&mut results);
            let report = judged_report(&registry.config, &mut results, None)?;
            anyhow::Ok(BuiltReport { report, results, recorded, audience })
        };
        let built = tokio::task::spawn_blocking(build).await.map_err(WebError::internal)?;
        let reported = Arc::new(built.map_err(WebError::internal)?);
        if began.elapsed() > QUICK_BUILD {
            *cached =
                Some((reported.clone(), Instant::now() + began.elapsed() * CACHE_TIME_FACTOR));
        }
        Ok(reported)
    }

    /// Imports them when they are first wanted, so that their size does not slow the start.
    pub async fn require_shipped_benchmarks(&self) -> Result<()> {
        let import = async || {
            if !self.store.has_had(Shipped::Benchmarks).await? {
                self.require_writable().await?;
            }
            Ok::<_, WebError>(self.store.import_shipped(Shipped::Benchmarks).await?)
        };
        self.benchmarks_imported.get_or_try_init(import).await?;
        Ok(())
    }
}

/// A campaign that is stored already needs none of them.
pub async fn import_shipped_benchmarks(
    State(app): AppState,
    id: Option<Path<String>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let is_stored = match id {
        Some(Path(id)) if !app.benchmarks_imported.initialized() => {
            app.store.started(&id).await?.is_some()
        }
        _ => false,
    };
    if !is_stored {
        app.require_shipped_benchmarks().await?;
    }
    Ok(next.run(request).await)
}
