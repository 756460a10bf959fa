//! Shows how far a long job is: a bar on a terminal, and a line now and then in a log.

use indicatif::{ProgressBar, ProgressStyle};
use std::{
    io::Write,
    time::{Duration, Instant},
};

const FIRST_LINE_AFTER: Duration = Duration::from_secs(2);
const NEXT_LINE_AFTER: Duration = Duration::from_secs(10);

pub struct Progress {
    bar: ProgressBar,
    next_line: Instant,
}

impl Progress {
    /// `what` follows the count, as in "3/9 tasks checked".
    pub fn new(what: &'static str, steps: usize) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}, {elapsed}");
        let style = style.unwrap_or(ProgressStyle::default_bar());
        let bar = ProgressBar::new(steps as u64).with_style(style).with_message(what);
        // So that it shows during a long first step too.
        bar.enable_steady_tick(Duration::from_millis(500));
        Self { bar, next_line: Instant::now() + FIRST_LINE_AFTER }
    }

    pub fn step(&mut self) {
        self.bar.inc(1);
        if self.bar.is_hidden() && Instant::now() > self.next_line {
            let (done, all) = (self.bar.position(), self.bar.length().unwrap_or_default());
            // A log that cannot be written must not stop the job.
            let _ = writeln!(std::io::stderr(), "{done}/{all} {}", self.bar.message());
            self.next_line = Instant::now() + NEXT_LINE_AFTER;
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
