//! Help with writing scenarios: checking one, and drafting one from a conversation or a recorded run.

mod audit;
pub mod check;
pub mod draft;
pub mod record;
