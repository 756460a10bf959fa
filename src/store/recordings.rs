//! Moves whole campaigns and benchmarks in and out of the database, as recordings.

use super::{LogOptions, Result, Store, StoreError, Stored, benchmarks::save_run, writer};
use crate::{
    domain::{
        event::{self, Body, Event, started},
        plan::runs,
        summary::Summary,
    },
    recording::{FORMAT, Header, Recording, mask},
    util::{files::read_named, seed::sha256},
};
use anyhow::bail;
use sqlx::SqliteConnection;
use std::path::Path;

/// Name and content of each file in `recordings/`.
const SHIPPED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/shipped.rs"));
/// How many shipped logs are read at a time. If a whole benchmark were read at once, the allocator
/// would keep that memory while the service idles.
const LOGS_AT_ONCE: usize = 16;

/// The files in `recordings/`. A benchmark's name starts with `benchmark`.
#[derive(Clone, Copy)]
pub enum Shipped {
    Campaigns,
    Benchmarks,
}

impl Store {
    /// A campaign with its baseline, or a benchmark with its finished campaigns, just as stored.
    pub async fn load(&self, id: &str) -> anyhow::Result<Option<Recording>> {
        let mut recording = Recording::default();
        let records = if let Some(benchmark) = self.benchmark(id).await? {
            recording.plans = benchmark.shards;
            self.records_of(&recording.plans).await?
        } else if let Some(record) = self.record(id).await? {
            if record.running {
                bail!("campaign {id} is still running");
            }
            let baseline =
                self.record(record.summary.baseline_id.as_deref().unwrap_or_default()).await?;
            let partner =
                self.record(record.summary.pair.as_ref().map_or("", |pair| &pair.with)).await?;
            baseline.into_iter().chain(partner).chain([record]).collect()
        } else {
            return Ok(None);
        };
        recording.header =
            records.last().and_then(|record| record.recording.clone()).unwrap_or_default();
        for record in records.iter().filter(|record| !record.running) {
            let log = self.log(&record.summary.id).await?;
            if let Some(hash) = started(&log)
                .map(|started| &started.scenario_hash)
                .filter(|hash| !recording.scenarios.contains_key(*hash))
            {
                recording
                    .scenarios
                    .insert(hash.clone(), self.scenario_source(hash).await?.unwrap_or_default());
            }
            recording.logs.push(log);
        }
        Ok(Some(recording))
    }

    /// As [`Self::load`], made fit to publish.
    pub async fn export(
        &self,
        id: &str,
        note: Option<String>,
    ) -> anyhow::Result<Option<Recording>> {
        let Some(mut recording) = self.load(id).await? else { return Ok(None) };
        let mut masked = recording.header.masked;
        for log in &mut recording.logs {
            let source =
                started(log).and_then(|started| recording.scenarios.get(&started.scenario_hash));
            masked += mask(log, source.map_or("", String::as_str))?;
            // A campaign taken out of its benchmark stands alone, and enters no rate where it is imported.
            if let (true, Some(Body::Started(started))) =
                (recording.plans.is_empty(), log.first_mut().map(|first| &mut first.body))
            {
                std::sync::Arc::make_mut(started).benchmark_id = None;
            }
        }
        recording.header = Header {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").into(),
            exported: event::now(),
            masked,
            note: note.or(recording.header.note),
        };
        Ok(Some(recording))
    }

    /// Stores all of them or none, and counts the logs that were new.
    pub async fn import(&self, recordings: &[Recording]) -> Result<usize> {
        let mut transaction = self.transaction().await?;
        let added = import_recordings(&mut transaction, recordings).await?;
        transaction.commit().await?;
        Ok(added)
    }

    /// Imports the built-in recordings of this kind, unless this database has already had them.
    pub async fn import_shipped(&self, kind: Shipped) -> Result<()> {
        let (key, benchmarks) = match kind {
            Shipped::Campaigns => ("shipped", false),
            Shipped::Benchmarks => ("shipped_benchmarks", true),
        };
        let files =
            || SHIPPED.iter().filter(|(name, _)| name.starts_with("benchmark") == benchmarks);
        // A file's header holds its date, so reading it whole on every start would tell no more.
        let edition: String = files()
            .map(|(name, bytes)| {
                format!("{name} {} {:?}\n", bytes.len(), bytes.first_chunk::<200>())
            })
            .collect();
        let edition = sha256(&edition);
        if self.meta(key).await?.as_ref() != Some(&edition) {
            let mut transaction = self.transaction().await?;
            for (name, bytes) in files() {
                let text = read_named(Path::new(name), *bytes, u32::MAX.into())
                    .map_err(StoreError::new)?;
                for part in Recording::parse_in_parts(&text, LOGS_AT_ONCE) {
                    let part =
                        part.map_err(|cause| StoreError::new(format!("{name}, {cause:#}")))?;
                    import_recordings(&mut transaction, &[part]).await?;
                }
            }
            transaction.commit().await?;
            self.set_meta(key, &edition).await?;
        }
        Ok(())
    }
}

async fn import_recordings(
    connection: &mut SqliteConnection,
    recordings: &[Recording],
) -> Result<usize> {
    for run in runs(recordings.iter().map(|file| &file.plans[..])).map_err(StoreError::new)? {
        save_run(connection, &run, true).await?;
    }
    let mut added = 0;
    for recording in recordings {
        for (hash, source) in &recording.scenarios {
            writer::insert_scenario(connection, hash, source).await?;
        }
        let header = serde_json::to_string(&recording.header)?;
        for log in &recording.logs {
            added += usize::from(import_log(connection, log, &header).await?);
        }
    }
    Ok(added)
}

async fn import_log(
    connection: &mut SqliteConnection,
    log: &[Event],
    header: &str,
) -> Result<bool> {
    let Some(summary) = Summary::of(log) else { return Ok(false) };
    let is_new =
        writer::insert_log(connection, &summary, LogOptions::default(), None, Some(header)).await?;
    if is_new {
        let stored: Vec<Stored> = log.iter().cloned().map(Stored::new).collect();
        writer::insert_events(
            connection,
            &stored.iter().map(|stored| (summary.id.as_str(), stored)).collect::<Vec<_>>(),
        )
        .await?;
    } else {
        // A log that was run here becomes a recording, and one imported alone joins its benchmark.
        let query = sqlx::query(
            "UPDATE logs SET recording = ?1, disposable = 0, benchmark_id = coalesce(benchmark_id, ?2)
             WHERE id = ?3 AND owner IS NULL AND benchmark_id IS NULL",
        );
        query
            .bind(header)
            .bind(&summary.benchmark_id)
            .bind(&summary.id)
            .execute(connection)
            .await?;
    }
    Ok(is_new)
}
