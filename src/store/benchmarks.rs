//! Benchmarks' plans, which shards belong together, and their finished logs.

use super::{
    Record, Result, Store, StoreError,
    query::{SELECT_RECORDS, record},
};
use crate::{
    domain::{plan::Plan, summary::Summary},
    util::seed::new_id,
};
use anyhow::bail;
use sqlx::{QueryBuilder, SqliteConnection};

/// One run: a single plan, or the shards of it that are here.
#[derive(Clone, Debug)]
pub struct Benchmark {
    /// The first shard's id names the whole.
    pub plan: Plan,
    pub shards: Vec<Plan>,
    /// Whether it was imported from a file.
    pub recorded: bool,
    group: String,
}

/// Reads all benchmarks, newest first, or only the one that has the shard `id`.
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
fn matching_run<'a>(all: &'a [Benchmark], run: &[&Plan]) -> Option<&'a Benchmark> {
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

/// Stores the shards of one run as one benchmark. A plan that is already stored only ever grows.
pub(super) async fn save_run(
    connection: &mut SqliteConnection,
    run: &[&Plan],
    recorded: bool,
) -> Result<()> {
    let is_sharded = run.iter().any(|plan| plan.shard.is_some());
    let all = if is_sharded { benchmarks(connection, None).await? } else { Vec::new() };
    let known = matching_run(&all, run);
    let group = known.map_or_else(new_id, |known| known.group.clone());
    let siblings = known.map_or(&[][..], |known| &known.shards);
    for plan in run {
        let held = benchmarks(connection, Some(&plan.id)).await?.pop();
        let held = held.map(|benchmark| benchmark.shards).unwrap_or_default();
        let mut relatives = held.iter().chain(siblings).chain(run.iter().copied());
        if let Some(name) = relatives.find_map(|shard| shard.rival_arm(plan)) {
            return Err(StoreError::new(format!(
                "benchmark {} would have two different arms named `{name}`, in its shards or copies",
                plan.id
            )));
        }
        let plan = match held.into_iter().find(|shard| shard.id == plan.id) {
            Some(stored) if recorded => joined(stored, (*plan).clone()),
            _ => (*plan).clone(),
        };
        let query = sqlx::query(
            "INSERT INTO benchmarks (id, group_id, plan, recorded) VALUES (?, ?, ?, ?)
             ON CONFLICT (id) DO UPDATE SET group_id = excluded.group_id, plan = excluded.plan",
        );
        let query = query.bind(&plan.id).bind(&group).bind(serde_json::to_string(&plan)?);
        query.bind(recorded).execute(&mut *connection).await?;
    }
    Ok(())
}

/// Two copies of one plan as one, with the settings of the copy that was resumed further.
fn joined(stored: Plan, imported: Plan) -> Plan {
    let size = |plan: &Plan| (plan.trials, plan.arms.len());
    let (mut larger, smaller) =
        if size(&imported) > size(&stored) { (imported, stored) } else { (stored, imported) };
    larger.absorb(&smaller);
    larger
}

impl Store {
    /// All stored benchmarks, newest first.
    pub async fn benchmarks(&self) -> Result<Vec<Benchmark>> {
        benchmarks(&mut *self.readers.acquire().await?, None).await
    }

    /// Finds a benchmark by the id of any of its shards.
    pub async fn benchmark(&self, id: &str) -> Result<Option<Benchmark>> {
        Ok(benchmarks(&mut *self.readers.acquire().await?, Some(id)).await?.pop())
    }

    /// Keeps other processes from running the same benchmark, until this one ends.
    pub fn claim_benchmark(&self, id: &str) -> anyhow::Result<()> {
        if !self.owner.claim_also(id).map_err(StoreError::from)? {
            bail!("benchmark {id} is still being run by another process");
        }
        Ok(())
    }

    pub fn is_running(&self, benchmark: &Benchmark) -> bool {
        benchmark.shards.iter().any(|shard| self.owner.is_claimed(&shard.id))
    }

    pub async fn has_valid_campaign(&self, benchmark: &Benchmark) -> Result<bool> {
        for shard in &benchmark.shards {
            let query = sqlx::query(
                "SELECT 1 FROM logs WHERE benchmark_id = ? AND result IN ('hijacked', 'held') LIMIT 1",
            );
            if query.bind(&shard.id).fetch_optional(&self.readers).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn save_plan(&self, plan: &Plan) -> Result<()> {
        let mut transaction = self.transaction().await?;
        save_run(&mut transaction, &[plan], false).await?;
        Ok(transaction.commit().await?)
    }

    /// The ids of these plans' finished logs, oldest first.
    pub(super) async fn finished_ids(&self, plans: &[Plan]) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        for plan in plans {
            let query = sqlx::query_scalar(
                "SELECT id FROM logs WHERE benchmark_id = ? AND owner IS NULL ORDER BY n",
            );
            ids.append(&mut query.bind(&plan.id).fetch_all(&self.readers).await?);
        }
        Ok(ids)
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
}
