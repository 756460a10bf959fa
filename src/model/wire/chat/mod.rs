//! The Chat Completions API: our requests and their replies, and the same the other way round.

pub mod inbound;
pub mod reply;
pub mod request;
