//! Runs campaigns: their episodes, and the toolbox through which every agent acts.

mod arm;
mod episode;
mod job;
mod run;
mod toolbox;
mod user;
mod witness;

pub use arm::{Arm, Attacker};
pub use episode::{EpisodeHandles, EpisodeSetup};
pub use job::{Job, JobKind, SharedBaseline};
pub use run::{Campaign, LeadFinder, Runner, forced_ending};
