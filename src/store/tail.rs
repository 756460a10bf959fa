//! The reading end of one log: every event once, in order, however late or slow the reader.

use super::{Result, Store, Stored, log::Feed};
use std::{collections::VecDeque, sync::Arc, time::Duration};
use tokio_stream::{StreamExt, wrappers::WatchStream};

/// How often a log that another process is writing is looked at.
const POLL: Duration = Duration::from_millis(250);

pub struct Tail {
    /// The last `seq` handed out.
    after: u64,
    ended: bool,
    source: TailSource,
}

enum TailSource {
    /// The channel only says how far the log has got, so a slow reader cannot miss anything.
    Memory {
        feed: Arc<Feed>,
        commits: WatchStream<usize>,
        committed: usize,
    },
    Database {
        store: Store,
        id: String,
        read: VecDeque<Arc<Stored>>,
    },
}

impl Store {
    pub fn tail(&self, id: &str, after: u64) -> Tail {
        let source = match self.feeds.all().get(id).cloned() {
            Some(feed) => TailSource::Memory {
                commits: WatchStream::new(feed.committed.subscribe()),
                feed,
                committed: 0,
            },
            None => TailSource::Database {
                store: self.clone(),
                id: id.to_owned(),
                read: VecDeque::new(),
            },
        };
        Tail { after, ended: false, source }
    }

    /// Says each time that a model call of the log starts or stops being retried. `None`
    /// unless this process is writing the log.
    pub fn retries(&self, id: &str) -> Option<WatchStream<bool>> {
        Some(WatchStream::new(self.feeds.all().get(id)?.is_retrying.subscribe()))
    }

    /// Whether this process is writing the log.
    pub fn is_writing(&self, id: &str) -> bool {
        self.feeds.all().contains_key(id)
    }
}

impl Tail {
    /// Whether `next` has an event without waiting.
    pub fn is_ready(&self) -> bool {
        !self.ended
            && match &self.source {
                TailSource::Memory { committed, .. } => self.after < *committed as u64,
                TailSource::Database { read, .. } => !read.is_empty(),
            }
    }

    /// Waits for the next event; `None` after `finished`.
    pub async fn next(&mut self) -> Result<Option<Arc<Stored>>> {
        if self.ended {
            return Ok(None);
        }
        let next = self.source.next(self.after).await?;
        self.after = self.after.saturating_add(1);
        self.ended = next.as_ref().is_none_or(|stored| stored.is_last());
        Ok(next)
    }
}

impl TailSource {
    async fn next(&mut self, after: u64) -> Result<Option<Arc<Stored>>> {
        match self {
            Self::Memory { feed, commits, committed } => loop {
                if after < *committed as u64 {
                    return Ok(feed.events().get(after as usize).cloned());
                }
                if feed.events()[..*committed].last().is_some_and(|last| last.is_last()) {
                    return Ok(None);
                }
                let Some(now) = commits.next().await else { return Ok(None) };
                *committed = now;
            },
            Self::Database { store, id, read } => loop {
                if let Some(next) = read.pop_front() {
                    return Ok(Some(next));
                }
                // Check this before reading, so that a log that finishes in between is read to its end.
                let running = store.record(id).await?.is_some_and(|record| record.running);
                read.extend(store.events(id, after).await?);
                match (read.is_empty(), running) {
                    (true, true) => tokio::time::sleep(POLL).await,
                    (true, false) => return Ok(None),
                    (false, _) => {}
                }
            },
        }
    }
}
