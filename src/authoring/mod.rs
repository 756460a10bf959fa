//! Help with writing scenarios: checking one, and drafting one from a conversation.

mod audit;
pub mod check;
pub mod draft;
mod example;
