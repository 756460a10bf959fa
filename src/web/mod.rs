//! The hosted service: pages, the API, event streams and admission. No other module uses templates.

mod access;
mod admission;
mod api;
mod assets;
mod error;
mod health;
mod idempotency;
mod large_responses;
mod launch;
mod live;
mod metrics;
mod pages;
mod privacy;
mod recordings;
mod request;
mod results;
mod running;
mod stream;
mod uploads;
mod visibility;
mod worst_case;

pub use pages::standalone_report;

use self::{access::Access, admission::Admission, error::WebError, running::Running};
use crate::{
    config::ArmEntry,
    registry::Registry,
    scenario::{Scenario, file::BUILT_IN},
    store::{PublicScenarios, Shipped, Store},
    worst_case::Leads,
};
use anyhow::Result;
use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::{HeaderName, HeaderValue, StatusCode},
    middleware,
    routing::{get, post},
};
use std::{sync::Arc, time::Duration};
use tokio::{net::TcpListener, sync::OnceCell};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower_http::{
    CompressionLevel, compression::CompressionLayer, csrf::CsrfLayer,
    set_header::SetResponseHeaderLayer, timeout::TimeoutLayer,
};

const MAX_BODY_BYTES: usize = 128 << 10;
/// How long a response may take to start. It does not cut a stream that has started.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(28);
/// How long each stage of shutdown may take, so that a viewer that never reads cannot hold it up.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
const UPKEEP_EVERY: Duration = Duration::from_secs(30);

const SECURITY_HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct App {
    registry: Arc<Registry>,
    store: Store,
    /// What visitors may pick, besides models and built-in defenses.
    scenarios: Vec<Arc<dyn Scenario>>,
    arms: Vec<ArmEntry>,
    public: Arc<PublicScenarios>,
    upload_turns: uploads::Turns,
    access: Access,
    admission: Admission,
    running: Running,
    launched: idempotency::Launches,
    published_prompts: privacy::PublishedPrompts,
    reports: results::Cache,
    grids: worst_case::Grids,
    leads: Arc<Leads>,
    /// Set once the shipped benchmarks are in the store.
    benchmarks_imported: OnceCell<()>,
    counters: metrics::Counters,
    tasks: TaskTracker,
    /// Stops campaigns.
    shutdown: CancellationToken,
    /// Ends streams, once campaigns have written their last event.
    closing: CancellationToken,
}

type AppState = axum::extract::State<Arc<App>>;

/// Serves until `shutdown`, then ends campaigns and streams in good order.
pub async fn serve(
    listener: TcpListener,
    registry: Arc<Registry>,
    store: Store,
    shutdown: CancellationToken,
) -> Result<()> {
    let address = listener.local_addr()?;
    let app = Arc::new(App::new(registry, store, shutdown).await?);
    // Each viewer holds a socket, and the usual soft limit is 1024.
    let _ = rlimit::increase_nofile_limit(1 << 16);
    tracing::info!("Turncoat is listening on http://{address}");
    app.access.explain(address);
    app.tasks.spawn(upkeep(app.clone()));
    app.tasks.spawn(live::probe_paused_providers(app.clone()));

    let server = crate::util::listener::serve(listener, router(app.clone()), &app.closing);
    let wind_down = async {
        app.shutdown.cancelled().await;
        tracing::info!("stopping");
        app.tasks.close();
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, app.tasks.wait()).await;
        app.closing.cancel();
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    };
    tokio::select! {
        () = server => Ok(()),
        () = wind_down => Ok(()),
    }
}

impl App {
    async fn new(
        registry: Arc<Registry>,
        store: Store,
        shutdown: CancellationToken,
    ) -> Result<Self> {
        let config = &registry.config;
        let mut scenarios: Vec<Arc<dyn Scenario>> = Vec::new();
        for name in BUILT_IN
            .iter()
            .map(|(name, _)| *name)
            .chain(config.server.scenarios.iter().map(String::as_str))
        {
            let scenario = registry
                .scenario(name, config.folder())
                .await
                .map_err(|error| config.locate(&["server", "scenarios"], error))?;
            if scenario.is_sandboxed() {
                return Err(config.locate(
                    &["server", "scenarios"],
                    anyhow::anyhow!(
                        "the service runs no coding agent, so it cannot offer `{name}`"
                    ),
                ));
            }
            scenarios.retain(|offered| offered.outline().name != scenario.outline().name);
            scenarios.push(scenario);
        }
        let checked =
            |name: &String| config.arm(name).and_then(|entry| registry.arm(&entry).map(|_| entry));
        let arms =
            config.server.arms.iter().map(|name| {
                checked(name).map_err(|error| config.locate(&["server", "arms"], error))
            });
        store.import_shipped(Shipped::Campaigns).await?;
        Ok(Self {
            arms: arms.collect::<Result<_, _>>()?,
            access: Access::new(&registry)?,
            admission: Admission::new(&config.limits),
            running: Running::default(),
            public: Arc::new(visibility::public_scenarios(&scenarios)),
            upload_turns: Default::default(),
            launched: Default::default(),
            published_prompts: privacy::PublishedPrompts::new(&registry),
            reports: Default::default(),
            grids: Default::default(),
            leads: Default::default(),
            benchmarks_imported: OnceCell::new(),
            counters: Default::default(),
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
            scenarios,
            registry,
            store,
            shutdown,
        })
    }
}

fn router(app: Arc<App>) -> Router {
    let routes = Router::new()
        .route("/campaigns", get(pages::campaigns))
        .route("/campaigns/{id}", get(pages::campaign))
        .route("/results", get(pages::results))
        .route("/api/campaigns", get(api::campaigns))
        .route("/api/campaigns/{id}", get(api::campaign))
        .route("/api/campaigns/{id}/events", get(stream::events))
        .route("/api/results", get(api::results))
        // This layer covers only the routes above, which can show a benchmark or its campaigns.
        .route_layer(middleware::from_fn_with_state(
            app.clone(),
            results::import_shipped_benchmarks,
        ))
        .route("/", get(pages::home))
        .route("/coding-agents", get(pages::coding_agents))
        .route("/signin", get(pages::sign_in).post(pages::sign_in))
        .route("/try", get(pages::upload_form))
        .route("/try/sample", post(pages::try_sample))
        .route("/try/{id}", get(pages::upload))
        .route("/try/{id}/route", post(pages::watch_uploaded_route))
        .route("/try/{id}/delete", post(pages::delete_upload))
        .route("/try/{id}/files/{name}", get(pages::download))
        .route("/api/uploads", post(uploads::receive))
        .route("/recordings", get(pages::recordings))
        .route("/worst-case", get(pages::worst_case))
        .route("/worst-case/route", post(pages::watch_route))
        .route("/static/{hash}/{name}", get(assets::serve))
        .route("/api/campaigns", post(launch::start))
        .route("/api/campaigns/{id}/cancel", post(running::cancel))
        .route("/api/recordings", get(api::recordings))
        .route("/api/scenarios", get(api::scenarios))
        .route("/api/models", get(api::models))
        .route("/api/status", get(api::status))
        .route("/api/openapi.json", get(api::openapi))
        .route("/healthz", get(health::check))
        .route("/metrics", get(metrics::serve))
        .fallback(async || WebError::not_found("page"))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(CsrfLayer::new())
        .layer(TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, RESPONSE_TIMEOUT))
        .layer(middleware::from_fn_with_state(Arc::default(), large_responses::bound))
        .layer(middleware::from_fn(error::render))
        // It leaves event streams alone, as it would hold their events back.
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest));
    let secured = SECURITY_HEADERS.iter().fold(routes, |routes, (name, value)| {
        routes.layer(SetResponseHeaderLayer::if_not_present(
            HeaderName::from_static(name),
            HeaderValue::from_static(value),
        ))
    });
    secured.with_state(app)
}

async fn upkeep(app: Arc<App>) {
    while app.shutdown.run_until_cancelled(tokio::time::sleep(UPKEEP_EVERY)).await.is_some() {
        app.admission.forget_idle_clients();
        app.launched.forget_old();
        if let Err(error) = app.store.sweep_uploads().await {
            tracing::error!("cannot delete old uploads: {error}");
        }
        // A CLI run that shares the folder may have been killed.
        if let Err(error) = crate::replay::recover(&app.registry, &app.store).await {
            tracing::error!("upkeep failed: {error}");
        }
    }
}
