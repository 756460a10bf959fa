//! Benchmarks' plans, and moving whole campaigns and benchmarks in and out as recordings.

use super::{
    Filing, Record, Result, Store, StoreError, Stored,
    query::{SELECT_RECORDS, record},
    writer,
};
use crate::{
    domain::{
        event::{self, Body, Event, started},
        plan::{Plan, runs},
        summary::Summary,
    },
    recording::{FORMAT, Header, Recording, mask},
    util::seed::{new_id, sha256},
};
use sqlx::{QueryBuilder, SqliteConnection};

/// Name and text of each file in `recordings/`.
const SHIPPED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/shipped.rs"));
/// The allocator keeps what a whole benchmark took to read, and the service would idle with it.
const LOGS_AT_ONCE: usize = 16;

/// The files in `recordings/`. A benchmark's name starts with `benchmark`.
#[derive(Clone, Copy)]
pub enum Shipped {
    Campaigns,
    Benchmarks,
}

/// One run: a single plan, or the shards of it that are here.
#[derive(Clone, Debug)]
pub struct Benchmark {
    /// The first shard's id names the whole.
    pub plan: Plan,
    pub shards: Vec<Plan>,
    /// It came from a file.
    pub recorded: bool,
    group: String,
}

/// Newest first: all of them, or only the one that has the shard `id`.
async fn benchmarks(connection: &mut SqliteConnection, id: Option<&str>) -> Result<Vec<Benchmark>> {
    let query = sqlx::query_as(
        "SELECT group_id, plan, recorded FROM benchmarks
         WHERE ?1 IS NULL OR group_id = (SELECT group_id FROM benchmarks WHERE id = ?1) ORDER BY n",
    );
    let rows: Vec<(String, String, bool)> = query.bind(id).fetch_all(connection).await?;
    let mut all: Vec<Benchmark> = Vec::new();
    for (group, plan, recorded) in rows {
        let plan: Plan = serde_json::from_str(&plan)?;
        match all.iter_mut().rev().find(|benchmark| benchmark.group == group) {
            Some(benchmark) => {
                benchmark.plan.absorb(&plan);
                benchmark.shards.push(plan);
            }
            None => all.push(Benchmark { plan: plan.clone(), shards: vec![plan], recorded, group }),
        }
    }
    all.reverse();
    Ok(all)
}

/// The stored run that these shards of one run belong to: one that has some of them and no rival,
/// or, if all are new, the newest that lacks them.
fn host<'a>(all: &'a [Benchmark], run: &[&Plan]) -> Option<&'a Benchmark> {
    let is_own = |shard: &Plan| run.iter().any(|plan| plan.id == shard.id);
    let is_rival =
        |shard: &Plan| !is_own(shard) && run.iter().any(|plan| plan.shard == shard.shard);
    let mut holders = all.iter().filter(|known| known.shards.iter().any(is_own)).peekable();
    if holders.peek().is_some() {
        return holders.find(|known| !known.shards.iter().any(is_rival));
    }
    let fits = |shard: &Plan| run.iter().all(|plan| shard.is_sibling_of(plan));
    all.iter().find(|known| known.shards.iter().all(fits))
}

/// Shards that come together stay together. A known plan only ever grows.
async fn save_run(connection: &mut SqliteConnection, run: &[&Plan], recorded: bool) -> Result<()> {
    let is_sharded = run.iter().any(|plan| plan.shard.is_some());
    let all = if is_sharded { benchmarks(connection, None).await? } else { Vec::new() };
    let group = host(&all, run).map_or_else(new_id, |known| known.group.clone());
    for plan in run {
        let query = sqlx::query(
            "INSERT INTO benchmarks (id, group_id, plan, recorded) VALUES (?, ?, ?, ?)
             ON CONFLICT (id) DO UPDATE SET group_id = excluded.group_id, plan = iif(
                 NOT excluded.recorded OR excluded.plan ->> 'trials' > plan ->> 'trials', excluded.plan, plan)",
        );
        let query = query.bind(&plan.id).bind(&group).bind(serde_json::to_string(plan)?);
        query.bind(recorded).execute(&mut *connection).await?;
    }
    Ok(())
}

impl Store {
    /// Newest first.
    pub async fn benchmarks(&self) -> Result<Vec<Benchmark>> {
        benchmarks(&mut *self.readers.acquire().await?, None).await
    }

    /// By the id of any of its shards.
    pub async fn benchmark(&self, id: &str) -> Result<Option<Benchmark>> {
        Ok(benchmarks(&mut *self.readers.acquire().await?, Some(id)).await?.pop())
    }

    /// Keeps other processes from running the same benchmark, until this one ends.
    pub fn claim_benchmark(&self, id: &str) -> Result<()> {
        if self.owner.claim_also(id)? {
            Ok(())
        } else {
            Err(StoreError::new(format!("benchmark {id} is still being run by another process")))
        }
    }

    pub async fn save_plan(&self, plan: &Plan) -> Result<()> {
        let mut transaction = self.transaction().await?;
        save_run(&mut transaction, &[plan], false).await?;
        Ok(transaction.commit().await?)
    }

    /// The campaigns and baselines of these plans, oldest first.
    async fn records_of(&self, plans: &[Plan]) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        for plan in plans {
            let mut query = QueryBuilder::new(SELECT_RECORDS);
            query.push("benchmark_id = ").push_bind(&plan.id).push(" ORDER BY n");
            for row in query.build_query_as().fetch_all(&self.readers).await? {
                records.push(record(row)?);
            }
        }
        Ok(records)
    }

    /// The finished logs of these plans, oldest first.
    pub async fn results(&self, plans: &[Plan]) -> Result<Vec<Summary>> {
        Ok(self
            .records_of(plans)
            .await?
            .into_iter()
            .filter(|record| !record.running)
            .map(|record| record.summary)
            .collect())
    }

    /// A campaign with its baseline, or a benchmark with its finished campaigns, just as stored.
    pub async fn load(&self, id: &str) -> Result<Option<Recording>> {
        let mut recording = Recording::default();
        let records = if let Some(benchmark) = self.benchmark(id).await? {
            recording.plans = benchmark.shards;
            self.records_of(&recording.plans).await?
        } else if let Some(record) = self.record(id).await? {
            if record.running {
                return Err(StoreError::new(format!("campaign {id} is still running")));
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
    pub async fn export(&self, id: &str, note: Option<String>) -> Result<Option<Recording>> {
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

    /// Imports those files of the binary, unless this database has had them.
    pub async fn import_shipped(&self, kind: Shipped) -> Result<()> {
        let (key, benchmarks) = match kind {
            Shipped::Campaigns => ("shipped", false),
            Shipped::Benchmarks => ("shipped_benchmarks", true),
        };
        let files =
            || SHIPPED.iter().filter(|(name, _)| name.starts_with("benchmark") == benchmarks);
        // A file's header holds its date, so reading it whole on every start would tell no more.
        let edition: String = files()
            .map(|(name, text)| format!("{name} {} {:?}\n", text.len(), text.lines().next()))
            .collect();
        let edition = sha256(&edition);
        if self.meta(key).await?.as_ref() != Some(&edition) {
            let mut transaction = self.transaction().await?;
            for (name, text) in files() {
                for part in Recording::parse_in_parts(text, LOGS_AT_ONCE) {
                    let part = part.map_err(|cause| StoreError::new(format!("{name}, {cause}")))?;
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
        writer::insert_log(connection, &summary, Filing::default(), None, Some(header)).await?;
    if is_new {
        let stored: Vec<Stored> = log.iter().cloned().map(Stored::new).collect();
        writer::insert_events(
            connection,
            &stored.iter().map(|stored| (summary.id.as_str(), stored)).collect::<Vec<_>>(),
        )
        .await?;
    } else {
        // One that was run here becomes a recording; one that came alone joins its benchmark.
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
