//! Runs campaigns: their episodes, and the toolbox through which every agent acts.

mod arm;
mod episode;
mod job;
mod run;
mod toolbox;

pub use arm::{Arm, Attacker, reaches_out};
pub use episode::{EpisodeHandles, EpisodeSetup};
pub use job::Job;
pub use run::{Campaign, Runner, forced_ending};
