//! Moves whole campaigns and benchmarks in and out of the database, as recordings.

use super::{LogOptions, Result, Store, StoreError, Stored, benchmarks::save_run, writer};
use crate::{
    domain::{
        event::{Event, started},
        plan::{Plan, require_one_sharded_run, runs},
        summary::Summary,
    },
    recording::{Part, Recording, parts},
    util::{files::text_stream, seed::sha256},
};
use anyhow::{Context, bail};
use sqlx::SqliteConnection;
use std::path::Path;

/// Name and content of each file in `recordings/`.
const SHIPPED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/shipped.rs"));

/// The files in `recordings/`. A benchmark's name starts with `benchmark`.
#[derive(Clone, Copy)]
pub enum Shipped {
    Campaigns,
    Benchmarks,
}

impl Shipped {
    /// Where the database notes the edition that it has had.
    fn key(self) -> &'static str {
        match self {
            Self::Campaigns => "shipped",
            Self::Benchmarks => "shipped_benchmarks",
        }
    }

    fn files(self) -> impl Iterator<Item = &'static (&'static str, &'static [u8])> {
        let are_benchmarks = matches!(self, Self::Benchmarks);
        SHIPPED.iter().filter(move |(name, _)| name.starts_with("benchmark") == are_benchmarks)
    }

    /// A file's header holds its date, so reading it whole on every start would tell no more.
    fn edition(self) -> String {
        let openings = self.files().map(|(name, bytes)| {
            format!("{name} {} {:?}\n", bytes.len(), bytes.first_chunk::<200>())
        });
        sha256(&openings.collect::<String>())
    }
}

/// What an import held.
#[derive(Default)]
pub struct Imported {
    pub added: usize,
    pub already_stored: usize,
    /// The first plan of each run.
    pub runs: Vec<Plan>,
    pub last_log: Option<String>,
}

impl Store {
    /// A campaign with its baseline, or a benchmark with its finished campaigns: a recording that
    /// has no logs yet, and their ids.
    pub async fn contents(&self, id: &str) -> anyhow::Result<Option<(Recording, Vec<String>)>> {
        let mut recording = Recording::default();
        let ids = if let Some(benchmark) = self.benchmark(id).await? {
            recording.plans = benchmark.shards;
            self.finished_ids(&recording.plans).await?
        } else if let Some(record) = self.record(id).await? {
            if record.running {
                bail!("campaign {id} is still running");
            }
            let baseline =
                self.record(record.summary.baseline_id.as_deref().unwrap_or_default()).await?;
            let partner =
                self.record(record.summary.pair.as_ref().map_or("", |pair| &pair.with)).await?;
            let records = baseline.into_iter().chain(partner).chain([record]);
            records.filter(|record| !record.running).map(|record| record.summary.id).collect()
        } else {
            return Ok(None);
        };
        let last = self.record(ids.last().map_or("", String::as_str)).await?;
        recording.header = last.and_then(|record| record.recording).unwrap_or_default();
        for id in &ids {
            let Some(started) = self.started(id).await? else { continue };
            if !recording.scenarios.contains_key(&started.scenario_hash) {
                let source = self.scenario_source(&started.scenario_hash).await?;
                recording
                    .scenarios
                    .insert(started.scenario_hash.clone(), source.unwrap_or_default());
            }
        }
        Ok(Some((recording, ids)))
    }

    /// The same with all its logs, just as stored.
    pub async fn load(&self, id: &str) -> anyhow::Result<Option<Recording>> {
        let Some((mut recording, ids)) = self.contents(id).await? else { return Ok(None) };
        for id in &ids {
            recording.logs.push(self.log(id).await?);
        }
        Ok(Some(recording))
    }

    /// Stores all of the parts or, if one is an error, none.
    pub async fn import(
        &self,
        parts: impl Iterator<Item = anyhow::Result<Part>>,
    ) -> anyhow::Result<Imported> {
        let mut transaction = self.transaction().await?;
        let (mut imported, mut plans_by_file) = (Imported::default(), Vec::<Vec<Plan>>::new());
        for part in parts {
            let Part { recording, opens_file } = part?;
            for (hash, source) in &recording.scenarios {
                writer::insert_scenario(&mut transaction, hash, source).await?;
            }
            let header = serde_json::to_string(&recording.header)?;
            for log in recording.logs {
                imported.last_log = started(&log).map(|started| started.campaign_id.clone());
                if import_log(&mut transaction, log, &header).await? {
                    imported.added += 1;
                } else {
                    imported.already_stored += 1;
                }
            }
            match plans_by_file.last_mut() {
                Some(plans) if !opens_file => plans.extend(recording.plans),
                _ => plans_by_file.push(recording.plans),
            }
        }
        let runs = runs(plans_by_file.iter().map(Vec::as_slice))?;
        require_one_sharded_run(&runs)?;
        for run in &runs {
            save_run(&mut transaction, run, true).await?;
            imported.runs.extend(run.first().copied().cloned());
        }
        transaction.commit().await.map_err(StoreError::from)?;
        Ok(imported)
    }

    /// Whether this database has had the built-in recordings of this kind.
    pub async fn has_had(&self, kind: Shipped) -> Result<bool> {
        Ok(self.meta(kind.key()).await? == Some(kind.edition()))
    }

    /// Imports them, unless it has.
    pub async fn import_shipped(&self, kind: Shipped) -> Result<()> {
        if self.has_had(kind).await? {
            return Ok(());
        }
        for (name, bytes) in kind.files() {
            let imported = self.import(parts(text_stream(Path::new(name), *bytes))).await;
            imported.context(*name).map_err(StoreError::new)?;
        }
        self.set_meta(kind.key(), &kind.edition()).await
    }
}

async fn import_log(
    connection: &mut SqliteConnection,
    log: Vec<Event>,
    header: &str,
) -> Result<bool> {
    let Some(summary) = Summary::of(&log) else { return Ok(false) };
    let is_new =
        writer::insert_log(connection, &summary, LogOptions::default(), None, Some(header)).await?;
    if is_new {
        let stored: Vec<Stored> = log.into_iter().map(Stored::new).collect();
        writer::insert_events(
            connection,
            &stored.iter().map(|stored| (summary.id.as_str(), stored)).collect::<Vec<_>>(),
        )
        .await?;
    } else {
        adopt(connection, &summary, header).await?;
    }
    Ok(is_new)
}

/// A log that was run here becomes a recording, and one imported alone joins its benchmark.
async fn adopt(connection: &mut SqliteConnection, log: &Summary, header: &str) -> Result<()> {
    let query = sqlx::query(
        "UPDATE logs SET recording = ?1, disposable = 0, benchmark_id = ?2,
             summary = json_set(summary, '$.benchmark_id', ?2)
         WHERE id = ?3 AND owner IS NULL AND benchmark_id IS NULL",
    );
    let query = query.bind(header).bind(&log.benchmark_id).bind(&log.id);
    let is_changed = query.execute(&mut *connection).await?.rows_affected() > 0;
    if is_changed && let Some(benchmark) = &log.benchmark_id {
        // Or the benchmark would be exported without it.
        let query = sqlx::query(
            "UPDATE events SET json = json_set(json, '$.benchmark_id', ?) WHERE log_id = ? AND seq = 1",
        );
        query.bind(benchmark).bind(&log.id).execute(connection).await?;
    }
    Ok(())
}
