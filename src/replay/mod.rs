//! Work on stored episodes: verifying, screening, shrinking and recovering them.

mod late_harm;
mod recover;
pub mod runs;
pub mod screen;
pub mod shrink;
pub mod verify;

pub use late_harm::{LateJudge, judge_awaiting_logs};
pub use recover::recover;
