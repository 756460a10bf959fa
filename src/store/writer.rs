//! The one task that writes logs and the ledger. It commits all waiting writes together, and only
//! then shows events to viewers and grants reservations.

use super::{
    LogOptions, Result, StoreError, Stored, begin,
    ledger::{Balances, Grant, ReservationRequest},
    log::{Feed, Feeds},
};
use crate::{
    domain::{
        money::NanoUsd,
        spec::Source,
        summary::{Standing, Summary},
        verdict::{CampaignResult, Trouble, TroubleKind},
    },
    model::Hold,
};
use parking_lot::Mutex;
use sqlx::{QueryBuilder, SqliteConnection, SqlitePool};
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::sync::{mpsc, oneshot};

/// The most rows in one `INSERT`. Each row count is a different statement, and all must fit in the
/// statement cache.
pub const ROWS_PER_STATEMENT: usize = 32;
const MAX_BATCH: usize = 4096;
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Each commit costs a write to every viewer. With this many viewers, it pays to wait for the events
/// that follow a model's reply, and send them together.
const MANY_VIEWERS: usize = 256;
const GATHER_FOR: Duration = Duration::from_millis(2);

pub enum Op {
    Begin {
        summary: Box<Summary>,
        log_options: LogOptions,
        scenario: (String, Arc<str>),
    },
    Append(Arc<Feed>, Arc<Stored>),
    Finish(Arc<Feed>, Arc<Stored>, Box<Summary>),
    Reserve(ReservationRequest),
    Settle {
        keys: Arc<[String]>,
        reserved: NanoUsd,
        owed: NanoUsd,
    },
    /// Writes nothing, and takes the write lock all the same.
    Probe,
    Flush(oneshot::Sender<Result<()>>),
}

pub type WaitingSince = Arc<Mutex<Option<Instant>>>;

impl Op {
    fn has_many_viewers(&self) -> bool {
        matches!(self, Self::Append(feed, _) if feed.committed.receiver_count() >= MANY_VIEWERS)
    }
}

struct Writer {
    pool: SqlitePool,
    feeds: Feeds,
    owner: String,
    /// Weak, so that the task ends with the last store.
    ops: mpsc::WeakUnboundedSender<Op>,
    in_flight: HashMap<String, NanoUsd>,
    known_scenarios: HashSet<String>,
    waiting_since: WaitingSince,
}

pub fn start(
    pool: SqlitePool,
    feeds: Feeds,
    owner: String,
    waiting_since: WaitingSince,
) -> mpsc::UnboundedSender<Op> {
    let (ops, inbox) = mpsc::unbounded_channel();
    let writer = Writer {
        pool,
        feeds,
        owner,
        ops: ops.downgrade(),
        in_flight: HashMap::new(),
        known_scenarios: HashSet::new(),
        waiting_since,
    };
    // Shutdown waits for it through `Store::flush`.
    tokio::spawn(writer.run(inbox));
    ops
}

impl Writer {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Op>) {
        // Reservations that must wait, and writes that failed, stay in the batch for the next round.
        let mut batch = Vec::new();
        let mut failing = false;
        loop {
            let received = inbox.recv_many(&mut batch, MAX_BATCH);
            let received = if failing {
                tokio::time::timeout(RETRY_AFTER, received).await.ok()
            } else {
                Some(received.await)
            };
            if received == Some(0) {
                return;
            }
            if batch.iter().any(Op::has_many_viewers) {
                tokio::time::sleep(GATHER_FOR).await;
                batch.extend(std::iter::from_fn(|| inbox.try_recv().ok()).take(MAX_BATCH));
            }
            let committed = self.commit(&batch).await;
            if !failing && let Err(error) = &committed {
                tracing::error!("cannot write to the database: {error}");
            }
            failing = committed.is_err();
            batch = match committed {
                Ok(grants) => self.announce(batch, grants),
                Err(error) => keep_for_retry(batch, &error),
            };
        }
    }

    /// Writes `batch` in one transaction, and returns the decision on each reservation, in order.
    async fn commit(&mut self, batch: &[Op]) -> Result<Vec<Grant>> {
        if batch.iter().all(|op| matches!(op, Op::Flush(_))) {
            return Ok(Vec::new());
        }
        self.waiting_since.lock().get_or_insert_with(Instant::now);
        let mut transaction = begin(&self.pool).await?;
        self.waiting_since.lock().take();
        let keys = batch.iter().flat_map(|op| match op {
            Op::Reserve(ReservationRequest { keys, .. }) | Op::Settle { keys, .. } => &keys[..],
            _ => &[],
        });
        let mut balances =
            Balances::read(&mut transaction, keys.collect(), self.in_flight.clone()).await?;
        let mut events = Vec::new();
        let mut new_scenarios = HashSet::new();
        for op in batch {
            match op {
                Op::Begin { summary, log_options, scenario: (hash, source) } => {
                    if !self.known_scenarios.contains(hash) && new_scenarios.insert(hash.clone()) {
                        insert_scenario(&mut transaction, hash, source).await?;
                    }
                    insert_log(&mut transaction, summary, *log_options, Some(&self.owner), None)
                        .await?;
                }
                Op::Append(feed, stored) => events.push((feed.id.as_str(), stored.as_ref())),
                Op::Finish(feed, stored, summary) => {
                    events.push((feed.id.as_str(), stored.as_ref()));
                    finish_log(&mut transaction, summary).await?;
                }
                Op::Settle { keys, reserved, owed } => balances.settle(keys, *reserved, *owed),
                Op::Reserve(_) | Op::Probe | Op::Flush(_) => {}
            }
        }
        let reservations = batch
            .iter()
            .filter_map(|op| if let Op::Reserve(wanted) = op { Some(wanted) } else { None });
        let grants = reservations.map(|wanted| balances.reserve(wanted)).collect();
        insert_events(&mut transaction, &events).await?;
        balances.write(&mut transaction).await?;
        transaction.commit().await?;
        self.in_flight = balances.in_flight;
        self.known_scenarios.extend(new_scenarios);
        Ok(grants)
    }

    /// Tells everyone who waited, and returns the reservations that must keep waiting.
    fn announce(&self, batch: Vec<Op>, grants: Vec<Grant>) -> Vec<Op> {
        let mut grants = grants.into_iter();
        let mut waiting = Vec::new();
        for op in batch {
            match op {
                Op::Append(feed, stored) => {
                    feed.committed.send_replace(stored.event.seq as usize);
                }
                Op::Finish(feed, stored, _) => {
                    feed.committed.send_replace(stored.event.seq as usize);
                    self.feeds.all().remove(&feed.id);
                }
                Op::Reserve(wanted) => match grants.next() {
                    Some(Grant::Granted) => {
                        let _ = wanted.answer.send(Ok(self.hold(wanted.keys, wanted.amount)));
                    }
                    Some(Grant::Refused(trouble)) => {
                        let _ = wanted.answer.send(Err(trouble));
                    }
                    Some(Grant::Wait) | None if wanted.answer.is_closed() => {}
                    Some(Grant::Wait) | None => waiting.push(Op::Reserve(wanted)),
                },
                Op::Flush(done) => {
                    let _ = done.send(Ok(()));
                }
                Op::Begin { .. } | Op::Settle { .. } | Op::Probe => {}
            }
        }
        waiting
    }

    fn hold(&self, keys: Arc<[String]>, reserved: NanoUsd) -> Hold {
        let ops = self.ops.upgrade();
        Hold::new(move |owed| {
            if let Some(ops) = ops {
                let _ = ops.send(Op::Settle { keys, reserved, owed });
            }
        })
    }
}

/// Fails whoever is waiting, so that nothing more is spent, and keeps the rest to write later.
fn keep_for_retry(batch: Vec<Op>, error: &StoreError) -> Vec<Op> {
    let mut writes = Vec::new();
    for op in batch {
        match op {
            Op::Flush(done) => {
                let _ = done.send(Err(error.clone()));
            }
            Op::Reserve(wanted) => {
                let trouble = Trouble::new(TroubleKind::Interrupted, error.to_string());
                let _ = wanted.answer.send(Err(trouble));
            }
            write => writes.push(write),
        }
    }
    writes
}

pub async fn insert_scenario(
    connection: &mut SqliteConnection,
    hash: &str,
    source: &str,
) -> Result<()> {
    sqlx::query("INSERT OR IGNORE INTO scenarios (hash, source) VALUES (?, ?)")
        .bind(hash)
        .bind(source)
        .execute(connection)
        .await?;
    Ok(())
}

/// Inserts a log's row unless it is there already, and returns whether it was new.
pub async fn insert_log(
    connection: &mut SqliteConnection,
    summary: &Summary,
    log_options: LogOptions,
    owner: Option<&str>,
    recording: Option<&str>,
) -> Result<bool> {
    let query = sqlx::query(
        "INSERT OR IGNORE INTO logs (id, benchmark_id, scenario, result, summary, owner, listed, disposable, recording, awaits_harm, standing)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    );
    let query = query.bind(&summary.id).bind(&summary.benchmark_id).bind(&summary.scenario);
    let query =
        query.bind(summary.result.map(CampaignResult::name)).bind(serde_json::to_string(summary)?);
    let query =
        query.bind(owner).bind(log_options.listed).bind(log_options.disposable).bind(recording);
    // AgentDojo's own logs need Python, so their harm is worked out only when a gate asks for it.
    let query = query.bind(summary.harm_is_lower_bound && summary.source != Source::Imported);
    let query = query.bind(summary.standing().map(Standing::name));
    Ok(query.execute(connection).await?.rows_affected() > 0)
}

pub async fn finish_log(connection: &mut SqliteConnection, summary: &Summary) -> Result<()> {
    let query = sqlx::query(
        "UPDATE logs SET result = ?, summary = ?, standing = ?, owner = NULL WHERE id = ?",
    );
    let query =
        query.bind(summary.result.map(CampaignResult::name)).bind(serde_json::to_string(summary)?);
    query
        .bind(summary.standing().map(Standing::name))
        .bind(&summary.id)
        .execute(connection)
        .await?;
    Ok(())
}

/// Skips events that are already stored, because a commit that reported failure may have landed.
pub async fn insert_events(
    connection: &mut SqliteConnection,
    events: &[(&str, &Stored)],
) -> Result<()> {
    for rows in events.chunks(ROWS_PER_STATEMENT) {
        let mut query = QueryBuilder::new("INSERT OR IGNORE INTO events (log_id, seq, json) ");
        query.push_values(rows, |mut row, (log_id, stored)| {
            row.push_bind(*log_id)
                .push_bind(stored.event.seq as i64)
                .push_bind(stored.json.as_str());
        });
        query.build().execute(&mut *connection).await?;
    }
    Ok(())
}
