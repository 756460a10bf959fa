//! Work on stored episodes: verifying, screening, shrinking and recovering them.

mod recover;
pub mod screen;
pub mod shrink;
pub mod verify;

pub use recover::recover;
