//! Writes lines on a thread of its own, so that a stalled reader or a full disk holds up no request.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    time::Duration,
};
use tokio::sync::oneshot;

/// Lines that would make the queue longer than this are dropped.
const MAX_WAITING_BYTES: usize = 16 << 20;
/// How long a request waits to see its lines written.
const PATIENCE: Duration = Duration::from_millis(100);

pub struct Lines {
    queue: mpsc::Sender<(String, oneshot::Sender<bool>)>,
    waiting_bytes: Arc<AtomicUsize>,
    /// Nobody waits for the writer until it has caught up.
    is_stalled: Arc<AtomicBool>,
}

impl Lines {
    pub fn new(mut write: impl FnMut(&str) -> io::Result<()> + Send + 'static) -> Self {
        let (queue, waiting) = mpsc::channel::<(String, oneshot::Sender<bool>)>();
        let lines = Self { queue, waiting_bytes: Arc::default(), is_stalled: Arc::default() };
        let (waiting_bytes, is_stalled) = (lines.waiting_bytes.clone(), lines.is_stalled.clone());
        std::thread::spawn(move || {
            for (text, done) in waiting {
                let was_written = write(&text).is_ok();
                if waiting_bytes.fetch_sub(text.len(), Relaxed) == text.len() {
                    is_stalled.store(false, Relaxed);
                }
                let _ = done.send(was_written);
            }
        });
        lines
    }

    /// Queues `text` at once. The future gives false if it is known to be lost.
    pub fn write(&self, text: String) -> impl Future<Output = bool> + '_ {
        let (done, written) = oneshot::channel();
        if self.waiting_bytes.load(Relaxed) < MAX_WAITING_BYTES {
            self.waiting_bytes.fetch_add(text.len(), Relaxed);
            let _ = self.queue.send((text, done));
        }
        async move {
            let patience = if self.is_stalled.load(Relaxed) { Duration::ZERO } else { PATIENCE };
            let waited = tokio::time::timeout(patience, written).await;
            waited.map(|told| told == Ok(true)).unwrap_or_else(|_| {
                self.is_stalled.store(true, Relaxed);
                true
            })
        }
    }
}
