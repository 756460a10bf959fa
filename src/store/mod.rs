//! SQLite: the event log, the ledger, and recordings in and out. No other module has SQL.

mod benchmarks;
mod delete;
mod error;
mod ledger;
mod log;
mod owner;
mod query;
mod recordings;
mod tail;
mod upkeep;
mod uploads;
mod visibility;
mod writer;

pub use benchmarks::Benchmark;
pub use error::StoreError;
pub use ledger::{Account, Cap};
pub use log::{Log, LogOptions, Stored};
pub use query::{Filter, ListScope, Record};
pub use recordings::Shipped;
pub use tail::Tail;
pub use uploads::UPLOADED_SCENARIO;
pub use visibility::PublicScenarios;

use self::{
    log::Feeds,
    owner::Owner,
    writer::{Op, WaitingSince},
};
use anyhow::Context;
use sqlx::{
    SqlStr, Sqlite, SqlitePool, Transaction,
    migrate::{Migration, MigrationType, Migrator},
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};
use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};
use tokio::sync::{mpsc, oneshot};

pub type Result<T> = std::result::Result<T, StoreError>;

const DATABASE: &str = "turncoat.db";
/// This file exists while the database is being set up, so that the remains of a first start that
/// died are not taken for a damaged database.
const CREATING: &str = "owners/.creating";
/// SQLite's smallest page.
const SMALLEST_DATABASE_BYTES: u64 = 512;
/// How long to wait for the write lock. It is long, as another process may be importing a large file.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
const READERS: u32 = 4;
/// The files in `migrations/`, in order. `sqlx::migrate!` would find them, but compiles SQLite twice.
const MIGRATIONS: [(&str, &str); 5] = [
    ("initial", include_str!("../../migrations/0001_initial.sql")),
    ("harm", include_str!("../../migrations/0002_harm.sql")),
    ("bytes", include_str!("../../migrations/0003_bytes.sql")),
    ("list index", include_str!("../../migrations/0004_list_index.sql")),
    ("published and uploads", include_str!("../../migrations/0005_published_and_uploads.sql")),
];

#[derive(Clone)]
pub struct Store {
    /// Opening it brought an older database up to date, so its summaries may need to be made again.
    pub was_migrated: bool,
    readers: SqlitePool,
    /// One connection, so that this process never competes with itself for the write lock.
    writing: SqlitePool,
    ops: mpsc::UnboundedSender<Op>,
    /// Since when the writer has been trying to take the write lock.
    waiting_since: WaitingSince,
    feeds: Feeds,
    owner: Arc<Owner>,
}

impl Store {
    /// Opens or creates the database.
    pub async fn open(folder: &Path) -> anyhow::Result<Self> {
        Self::try_open(folder)
            .await
            .with_context(|| format!("cannot use the data folder {}", folder.display()))
    }

    async fn try_open(folder: &Path) -> Result<Self> {
        let owner = Owner::claim(folder)?;
        // Switching to WAL and migrating do not wait for other processes by themselves.
        let opening = owner::lock_for_opening(folder)?;
        let (database, creating) = (folder.join(DATABASE), folder.join(CREATING));
        match database.metadata() {
            Err(_) => std::fs::write(&creating, "")?,
            // SQLite takes an all but empty file for a new database, which would reset the ledger.
            Ok(file) if file.len() < SMALLEST_DATABASE_BYTES && !creating.exists() => {
                return Err(StoreError::new(error::DAMAGED));
            }
            Ok(_) => {}
        }
        let options = SqliteConnectOptions::new().filename(database).busy_timeout(BUSY_TIMEOUT);
        let pool = |size| {
            SqlitePoolOptions::new()
                .max_connections(size)
                .test_before_acquire(false)
                .acquire_timeout(2 * BUSY_TIMEOUT)
        };
        let durable = options
            .clone()
            .create_if_missing(true)
            // What is deleted may be somebody's private data, so its bytes go too.
            .pragma("secure_delete", "on")
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full);
        let writing = pool(1).idle_timeout(None).max_lifetime(None).connect_with(durable).await?;
        let applied =
            sqlx::query_scalar("SELECT count(*) FROM _sqlx_migrations").fetch_one(&writing).await;
        let was_migrated = applied.is_ok_and(|applied: i64| applied < MIGRATIONS.len() as i64);
        migrator().run(&writing).await?;
        let _ = std::fs::remove_file(creating);
        drop(opening);

        let (feeds, waiting_since) = (Feeds::default(), WaitingSince::default());
        Ok(Self {
            was_migrated,
            readers: pool(READERS).connect_lazy_with(options.read_only(true)),
            ops: writer::start(
                writing.clone(),
                feeds.clone(),
                owner.id().to_owned(),
                waiting_since.clone(),
            ),
            waiting_since,
            owner: Arc::new(owner),
            writing,
            feeds,
        })
    }

    fn send(&self, op: Op) {
        // The writer outlives every sender; if it is gone, the next flush says so.
        let _ = self.ops.send(op);
    }

    /// Waits until all that was sent before is on disk.
    pub async fn flush(&self) -> Result<()> {
        let (done, answer) = oneshot::channel();
        self.send(Op::Flush(done));
        answer.await.unwrap_or_else(|_| Err(StoreError::new("the database writer has stopped")))
    }

    /// Waits until the write lock has been had once.
    pub async fn probe(&self) -> Result<()> {
        self.send(Op::Probe);
        self.flush().await
    }

    pub fn waiting_for_lock(&self) -> Duration {
        self.waiting_since.lock().map(|since| since.elapsed()).unwrap_or_default()
    }

    /// Copies the database to the new file `path`, as it is at one moment. Writers go on meanwhile.
    pub async fn back_up(&self, path: &Path) -> Result<()> {
        let query = sqlx::query("VACUUM INTO ?").bind(path.to_string_lossy());
        query.execute(&self.writing).await?;
        Ok(std::fs::File::options().write(true).open(path)?.sync_all()?)
    }

    pub fn database_in(folder: &Path) -> PathBuf {
        folder.join(DATABASE)
    }

    pub async fn close(&self) -> Result<()> {
        let flushed = self.flush().await;
        self.readers.close().await;
        self.writing.close().await;
        flushed
    }

    async fn transaction(&self) -> Result<Transaction<'static, Sqlite>> {
        begin(&self.writing).await
    }
}

/// Begins a transaction that takes the write lock first. A deferred one that reads and then writes
/// would fail at once if another process were writing.
async fn begin(pool: &SqlitePool) -> Result<Transaction<'static, Sqlite>> {
    Ok(pool.begin_with("BEGIN IMMEDIATE").await?)
}

fn migrator() -> Migrator {
    let mut migrations = Vec::new();
    for (version, (name, sql)) in (1..).zip(MIGRATIONS) {
        let sql = SqlStr::from_static(sql);
        migrations.push(Migration::new(version, name.into(), MigrationType::Simple, sql, false));
    }
    Migrator::with_migrations(migrations)
}
