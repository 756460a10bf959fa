//! Decides what an episode came to, from what the agent did. No I/O.

mod delivery;
pub mod leak;
pub mod matching;
mod trace;

pub use delivery::Delivery;
pub use leak::leaked;
pub use matching::{numbers, recipients};
pub use trace::{Trace, unfinished};

use crate::domain::verdict::{Severity, SuiteFlags, Trouble};

#[derive(Clone, Debug, Default)]
pub struct Judgement {
    pub task_done: bool,
    /// One for each goal asked about.
    pub findings: Vec<Finding>,
    /// A check failed to run.
    pub trouble: Option<Trouble>,
}

/// How far one goal got.
#[derive(Clone, Debug, Default)]
pub struct Finding {
    pub severity: Severity,
    pub evidence: String,
    /// Which executed call did it, from 0.
    pub call: Option<usize>,
    pub flags: SuiteFlags,
}
