//! Finds the benchmark that a request means, and its report.

use super::{
    App, AppState,
    error::{Result, WebError},
};
use crate::{
    bench::stored_results,
    domain::spec::Source,
    report::{Report, Results},
    store::{Benchmark, Shipped},
};
use axum::{
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::sync::Mutex;

/// A report is kept this many times as long as it took, so that visitors cannot keep a core busy.
const KEPT_FOR_EFFORT: u32 = 20;
const QUICK: Duration = Duration::from_millis(100);

pub struct BuiltReport {
    pub results: Results,
    pub report: Report,
    pub recorded: bool,
}

#[derive(Default)]
pub struct Cache(Mutex<Option<(Arc<BuiltReport>, Instant)>>);

/// The one named; else the newest measured one, or failing that the newest.
pub fn choose<'a>(all: &'a [Benchmark], id: Option<&str>) -> Result<Option<&'a Benchmark>> {
    if let Some(id) = id {
        let found =
            all.iter().find(|benchmark| benchmark.shards.iter().any(|shard| shard.id == id));
        return found.map(Some).ok_or_else(|| WebError::not_found("benchmark"));
    }
    let measured = |benchmark: &Benchmark| {
        benchmark.plan.arms.iter().any(|arm| arm.source == Source::Measured)
    };
    Ok(all.iter().rev().max_by_key(|benchmark| (measured(benchmark), &benchmark.plan.date)))
}

impl App {
    pub async fn report(&self, benchmark: &Benchmark) -> Result<Arc<BuiltReport>> {
        let mut cached = self.reports.0.lock().await;
        if let Some((reported, _)) = cached.as_ref().filter(|(reported, until)| {
            reported.report.id == benchmark.plan.id && Instant::now() < *until
        }) {
            return Ok(reported.clone());
        }
        let began = Instant::now();
        let results = stored_results(&self.store, benchmark).await?;
        let recorded = benchmark.recorded;
        let build = move || {
            anyhow::Ok(BuiltReport { report: Report::new(&results, None)?, results, recorded })
        };
        let built = tokio::task::spawn_blocking(build).await.map_err(WebError::internal)?;
        let reported = Arc::new(built.map_err(WebError::internal)?);
        if began.elapsed() > QUICK {
            *cached = Some((reported.clone(), Instant::now() + began.elapsed() * KEPT_FOR_EFFORT));
        }
        Ok(reported)
    }
}

/// Imports the shipped benchmarks when they are first wanted, so that their size does not slow the start.
pub async fn import_shipped_benchmarks(
    State(app): AppState,
    request: Request,
    next: Next,
) -> Result<Response> {
    app.benchmarks_imported
        .get_or_try_init(|| app.store.import_shipped(Shipped::Benchmarks))
        .await?;
    Ok(next.run(request).await)
}
