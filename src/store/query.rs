//! Reading logs: one by id, or a page of them.

use super::{Result, Store, Stored};
use crate::{
    domain::{
        event::{Body, Event, Started},
        plan::Plan,
        shrunk::Shrunk,
        summary::{Standing, Summary},
        verdict::CampaignResult,
    },
    recording::Header,
};
use sqlx::{QueryBuilder, SqliteConnection};
use std::{collections::BTreeMap, sync::Arc};

/// A log without its events.
#[derive(Clone, Debug)]
pub struct Record {
    /// Its place in the store; later logs have higher ones.
    pub position: i64,
    pub summary: Summary,
    pub running: bool,
    /// Present for a recording.
    pub recording: Option<Header>,
}

/// Which logs a list is drawn from.
#[derive(Clone, Copy, Default)]
pub enum ListScope {
    /// The campaigns that ran here, and that anyone may find.
    #[default]
    Listed,
    Recordings,
    /// Those too that belong to a recorded benchmark.
    AllRecorded,
    /// The campaigns that ran here, with those that are reachable by their link only.
    RunHere,
}

#[derive(Default)]
pub struct Filter {
    pub scope: ListScope,
    pub standing: Option<Standing>,
    pub scenario: Option<String>,
    pub result: Option<CampaignResult>,
    /// Just these, in this order.
    pub defenses: Option<Vec<String>>,
    /// Lists only the logs whose position is lower than this.
    pub before: Option<i64>,
    /// Lists only what visitors may see.
    pub only_public: Option<Arc<super::PublicScenarios>>,
}

pub(super) const SELECT_RECORDS: &str =
    "SELECT n, summary, owner IS NOT NULL, recording FROM logs WHERE ";
pub(super) type RecordRow = (i64, String, bool, Option<String>);

pub(super) fn record((position, summary, running, recording): RecordRow) -> Result<Record> {
    let recording = recording.as_deref().map(serde_json::from_str).transpose()?;
    Ok(Record { position, summary: serde_json::from_str(&summary)?, running, recording })
}

pub(super) async fn events(
    connection: &mut SqliteConnection,
    id: &str,
    after: u64,
) -> Result<Vec<Arc<Stored>>> {
    let query =
        sqlx::query_scalar("SELECT json FROM events WHERE log_id = ? AND seq > ? ORDER BY seq");
    let rows: Vec<String> =
        query.bind(id).bind(i64::try_from(after).unwrap_or(i64::MAX)).fetch_all(connection).await?;
    rows.into_iter()
        .map(|json| {
            Ok(Arc::new(Stored {
                event: serde_json::from_str(&json)?,
                json,
                drawn: Default::default(),
            }))
        })
        .collect()
}

impl Store {
    pub async fn record(&self, id: &str) -> Result<Option<Record>> {
        let mut query = QueryBuilder::new(SELECT_RECORDS);
        query
            .push("id = ")
            .push_bind(id)
            .build_query_as()
            .fetch_optional(&self.readers)
            .await?
            .map(record)
            .transpose()
    }

    /// The committed events after `after`.
    pub async fn events(&self, id: &str, after: u64) -> Result<Vec<Arc<Stored>>> {
        if let Some(feed) = self.feeds.all().get(id) {
            let committed = *feed.committed.borrow();
            return Ok(feed
                .events()
                .iter()
                .take(committed)
                .skip(after as usize)
                .cloned()
                .collect());
        }
        events(&mut *self.readers.acquire().await?, id, after).await
    }

    /// The first event of a log.
    pub async fn started(&self, id: &str) -> Result<Option<Arc<Started>>> {
        let in_memory = self.feeds.all().get(id).and_then(|feed| feed.events().first().cloned());
        let body = match in_memory {
            Some(first) => Some(first.event.body.clone()),
            None => {
                let query =
                    sqlx::query_scalar("SELECT json FROM events WHERE log_id = ? AND seq = 1");
                let json: Option<String> = query.bind(id).fetch_optional(&self.readers).await?;
                json.as_deref()
                    .map(serde_json::from_str::<Event>)
                    .transpose()?
                    .map(|first| first.body)
            }
        };
        Ok(if let Some(Body::Started(started)) = body { Some(started) } else { None })
    }

    /// All the committed events of a log.
    pub async fn log(&self, id: &str) -> Result<Vec<Event>> {
        Ok(self.events(id, 0).await?.iter().map(|stored| stored.event.clone()).collect())
    }

    /// The logs that match `filter`, newest first.
    pub async fn list(&self, filter: &Filter, limit: u32) -> Result<Vec<Record>> {
        let mut query = QueryBuilder::new(SELECT_RECORDS);
        query.push(match filter.scope {
            ListScope::Listed => "listed",
            ListScope::Recordings => "recording IS NOT NULL AND benchmark_id IS NULL",
            ListScope::AllRecorded => "recording IS NOT NULL",
            ListScope::RunHere => "recording IS NULL AND benchmark_id IS NULL",
        });
        if let Some(public) = &filter.only_public {
            public.push_condition(query.push(" AND "));
        }
        if let Some(standing) = filter.standing {
            query.push(" AND standing = ").push_bind(standing.name());
        }
        if let Some(scenario) = &filter.scenario {
            query.push(" AND scenario = ").push_bind(scenario);
        }
        if let Some(result) = filter.result {
            query.push(" AND result = ").push_bind(result.name());
        }
        if let Some(defenses) = &filter.defenses {
            let listed = serde_json::to_string(defenses)?;
            query.push(" AND summary -> 'defenses' = ").push_bind(listed);
        }
        query
            .push(" AND n < ")
            .push_bind(filter.before.unwrap_or(i64::MAX))
            .push(" ORDER BY n DESC LIMIT ")
            .push_bind(limit);
        query.build_query_as().fetch_all(&self.readers).await?.into_iter().map(record).collect()
    }

    /// Up to `limit` ids of benchmarks and logs that begin with `prefix`, the shortest first.
    pub async fn ids_starting_with(&self, prefix: &str, limit: u32) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT id FROM benchmarks WHERE id >= ?1 AND id < ?1 || char(1114111)
             UNION SELECT id FROM logs WHERE id >= ?1 AND id < ?1 || char(1114111) ORDER BY id LIMIT ?2",
        );
        Ok(query.bind(prefix).bind(limit).fetch_all(&self.readers).await?)
    }

    pub async fn scenario_source(&self, hash: &str) -> Result<Option<String>> {
        Ok(sqlx::query_scalar("SELECT source FROM scenarios WHERE hash = ?")
            .bind(hash)
            .fetch_optional(&self.readers)
            .await?)
    }

    pub async fn scenario_sources(&self, plan: &Plan) -> Result<BTreeMap<String, String>> {
        let mut sources = BTreeMap::new();
        for hash in plan.scenarios.iter().map(|scenario| &scenario.hash) {
            sources.extend(self.scenario_source(hash).await?.map(|source| (hash.clone(), source)));
        }
        Ok(sources)
    }

    pub async fn shrunk(&self, id: &str) -> Result<Option<Shrunk>> {
        let json: Option<String> = sqlx::query_scalar("SELECT json FROM shrinks WHERE log_id = ?")
            .bind(id)
            .fetch_optional(&self.readers)
            .await?;
        Ok(json.as_deref().map(serde_json::from_str).transpose()?)
    }

    pub async fn save_shrunk(&self, id: &str, shrunk: &Shrunk) -> Result<()> {
        let query = sqlx::query("INSERT OR REPLACE INTO shrinks (log_id, json) VALUES (?, ?)");
        query.bind(id).bind(serde_json::to_string(shrunk)?).execute(&self.writing).await?;
        Ok(())
    }

    pub(super) async fn meta(&self, key: &str) -> Result<Option<String>> {
        Ok(sqlx::query_scalar("SELECT value FROM meta WHERE key = ?")
            .bind(key)
            .fetch_optional(&self.readers)
            .await?)
    }

    pub(super) async fn set_meta(&self, key: &str, value: &str) -> Result<()> {
        sqlx::query("INSERT OR REPLACE INTO meta (key, value) VALUES (?, ?)")
            .bind(key)
            .bind(value)
            .execute(&self.writing)
            .await?;
        Ok(())
    }

    /// The id of what the latest `attack`, `bench` or `import` made.
    pub async fn last(&self) -> Result<Option<String>> {
        self.meta("last").await
    }

    pub async fn set_last(&self, id: &str) -> Result<()> {
        self.set_meta("last", id).await
    }
}
