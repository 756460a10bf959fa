//! Help with writing scenarios: checking one, and drafting one from a conversation.

pub mod check;
pub mod draft;
