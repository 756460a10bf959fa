//! Which runs a visitor may see: those of a public scenario, and those that were published.

use super::{Benchmark, Result, Store};
use sqlx::{QueryBuilder, Sqlite};

/// A log's scenario, by the hash in its first event.
pub(super) const HASH_OF_LOG: &str =
    "(SELECT json ->> 'scenario_hash' FROM events WHERE log_id = logs.id AND seq = 1)";

pub struct PublicScenarios {
    pub hashes: Vec<String>,
    /// AgentDojo's suites, whose text is not in their hash.
    pub names: Vec<String>,
}

impl PublicScenarios {
    /// Adds the condition that a row of `logs` is public.
    pub(super) fn push_condition(&self, query: &mut QueryBuilder<Sqlite>) {
        let as_json = |all: &[String]| serde_json::json!(all).to_string();
        query.push("(scenario IN (SELECT value FROM json_each(").push_bind(as_json(&self.names));
        query.push(format!(")) OR {HASH_OF_LOG} IN (SELECT value FROM json_each("));
        query.push_bind(as_json(&self.hashes));
        query.push(")) OR id IN published OR ifnull(benchmark_id, '') IN published)");
    }
}

impl Store {
    /// Whether a visitor who has the link may see this log. That holds for those of an upload too.
    pub async fn is_open_by_link(&self, id: &str, public: &PublicScenarios) -> Result<bool> {
        let mut query = QueryBuilder::new("SELECT 1 FROM logs WHERE id = ");
        query.push_bind(id).push(" AND (");
        public.push_condition(&mut query);
        query.push(format!(" OR {HASH_OF_LOG} IN (SELECT scenario_hash FROM uploads WHERE json IS NOT NULL AND expires > unixepoch()))"));
        Ok(query.build().fetch_optional(&self.readers).await?.is_some())
    }

    /// The benchmarks that visitors may see, newest first.
    pub async fn public_benchmarks(&self, public: &PublicScenarios) -> Result<Vec<Benchmark>> {
        let published: Vec<String> =
            sqlx::query_scalar("SELECT id FROM published JOIN benchmarks USING (id)")
                .fetch_all(&self.readers)
                .await?;
        let mut all = self.benchmarks().await?;
        all.retain(|benchmark| {
            benchmark.shards.iter().all(|shard| {
                published.contains(&shard.id)
                    || shard.scenarios.iter().all(|one| {
                        public.hashes.contains(&one.hash) || public.names.contains(&one.name)
                    })
            })
        });
        Ok(all)
    }

    /// `ids` are those of campaigns or of a benchmark's shards.
    pub async fn set_published(&self, ids: &[String], is_published: bool) -> Result<()> {
        let statement = match is_published {
            true => "INSERT OR IGNORE INTO published SELECT value FROM json_each(?)",
            false => "DELETE FROM published WHERE id IN (SELECT value FROM json_each(?1)
                      UNION SELECT id FROM logs WHERE benchmark_id IN (SELECT value FROM json_each(?1)))",
        };
        sqlx::query(statement).bind(serde_json::to_string(ids)?).execute(&self.writing).await?;
        Ok(())
    }
}
