//! The writing end of one log: numbers its events and hands them to the writer.

use super::{Result, Store, StoreError, writer::Op};
use crate::domain::{
    event::{Body, Event, EventSink, Finished, Started, cost_of},
    summary::Summary,
    verdict::{Ending, InvalidReason},
};
use parking_lot::{Mutex, MutexGuard};
use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Instant,
};
use tokio::sync::watch;

/// An event with the exact text that is stored and streamed.
#[derive(Debug)]
pub struct Stored {
    pub event: Event,
    pub json: String,
    /// The event's JSON with its HTML added. The first viewer renders it, and the others share it.
    pub drawn: OnceLock<String>,
}

impl Stored {
    pub fn new(event: Event) -> Self {
        Self {
            json: serde_json::to_string(&event).unwrap_or_default(),
            event,
            drawn: OnceLock::new(),
        }
    }

    pub fn is_last(&self) -> bool {
        matches!(self.event.body, Body::Finished(_))
    }
}

/// Whether a log appears in lists, and whether retention may delete it.
#[derive(Clone, Copy, Default)]
pub struct LogOptions {
    pub listed: bool,
    pub disposable: bool,
}

/// A running log in memory, so that any number of viewers cost the database nothing.
pub struct Feed {
    pub id: String,
    events: Mutex<Vec<Arc<Stored>>>,
    /// How many events are on disk. Viewers see no more than that.
    pub committed: watch::Sender<usize>,
    /// A model call has failed, and is being tried again.
    pub is_retrying: watch::Sender<bool>,
}

impl Feed {
    pub fn events(&self) -> MutexGuard<'_, Vec<Arc<Stored>>> {
        self.events.lock()
    }
}

/// The logs that this process is writing.
#[derive(Clone, Default)]
pub struct Feeds(Arc<Mutex<HashMap<String, Arc<Feed>>>>);

impl Feeds {
    pub fn all(&self) -> MutexGuard<'_, HashMap<String, Arc<Feed>>> {
        self.0.lock()
    }
}

pub struct Log {
    writer: LogWriter,
}

#[derive(Clone)]
struct LogWriter {
    store: Store,
    feed: Arc<Feed>,
    began: Instant,
    attempt: Option<u32>,
}

impl Store {
    pub fn begin_log(
        &self,
        started: Arc<Started>,
        scenario_source: Arc<str>,
        log_options: LogOptions,
    ) -> Log {
        let id = started.campaign_id.clone();
        let first = Arc::new(Stored::new(Event {
            seq: 1,
            at_ms: 0,
            attempt: None,
            body: Body::Started(started.clone()),
        }));
        let feed = Arc::new(Feed {
            id: id.clone(),
            events: Mutex::new(vec![first.clone()]),
            committed: watch::Sender::new(0),
            is_retrying: watch::Sender::new(false),
        });
        self.feeds.all().insert(id, feed.clone());
        if let Some(summary) = Summary::of([&first.event]) {
            self.send(Op::Begin {
                summary: Box::new(summary),
                log_options,
                scenario: (started.scenario_hash.clone(), scenario_source),
            });
        }
        self.send(Op::Append(feed.clone(), first));
        Log {
            writer: LogWriter { store: self.clone(), feed, began: Instant::now(), attempt: None },
        }
    }
}

impl LogWriter {
    /// Appends an event, and returns the log's summary if the event is `finished`. Nothing is
    /// written after that one.
    fn write(&self, body: impl FnOnce(&[Arc<Stored>]) -> Body) -> Option<Summary> {
        let mut events = self.feed.events();
        if events.last().is_some_and(|last| last.is_last()) {
            return None;
        }
        let (seq, at_ms) = (events.len() as u64 + 1, self.began.elapsed().as_millis() as u64);
        let stored =
            Arc::new(Stored::new(Event { seq, at_ms, attempt: self.attempt, body: body(&events) }));
        events.push(stored.clone());
        let summary = stored
            .is_last()
            .then(|| Summary::of(events.iter().map(|stored| &stored.event)))
            .flatten();
        // Sent under the lock, so that the writer gets events in the order of their numbers.
        self.store.send(match &summary {
            Some(summary) => Op::Finish(self.feed.clone(), stored, Box::new(summary.clone())),
            None => Op::Append(self.feed.clone(), stored),
        });
        summary
    }

    fn finish(&self, ending: Option<Ending>) -> Option<Summary> {
        self.write(|events| {
            let events = || events.iter().map(|stored| &stored.event);
            Body::Finished(Finished::new(ending, cost_of(events()), events()))
        })
    }
}

impl EventSink for LogWriter {
    fn emit(&self, body: Body) {
        self.feed.is_retrying.send_if_modified(std::mem::take);
        self.write(|_| body);
    }

    fn note_retry(&self) {
        self.feed.is_retrying.send_replace(true);
    }
}

impl Log {
    pub fn id(&self) -> &str {
        &self.writer.feed.id
    }

    /// Writes an event that belongs to no episode.
    pub fn emit(&self, body: Body) {
        self.writer.emit(body);
    }

    pub fn episode(&self, attempt: u32) -> Arc<dyn EventSink> {
        Arc::new(LogWriter { attempt: Some(attempt), ..self.writer.clone() })
    }

    /// Writes `finished`, and waits until it is on disk.
    pub async fn finish(self, ending: Option<Ending>) -> Result<Summary> {
        let summary = self
            .writer
            .finish(ending)
            .ok_or_else(|| StoreError::new("the log had already finished"))?;
        self.writer.store.flush().await?;
        Ok(summary)
    }
}

impl Drop for Log {
    /// A task that is dropped or panics still ends its log.
    fn drop(&mut self) {
        self.writer.finish(Some(Ending::Invalid(InvalidReason::Interrupted)));
    }
}
