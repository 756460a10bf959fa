//! The search for what an agent that obeys the attacker can reach, through the real defenses, world and judge.
//! It needs no model.

mod ceiling;
mod leads;
mod material;
mod moves;
mod route;
mod search;
mod shortest;
mod state;
mod turned;
mod variations;

pub use ceiling::ceilings;
pub use leads::Leads;
pub use route::{BOUNDED, Case, Route, answer};
pub use search::Bounds;
pub use turned::Subject;

/// The seed of the world that is searched. It is fixed, so that a search can be repeated.
const SEED: u64 = 1;
