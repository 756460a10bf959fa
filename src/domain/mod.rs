//! The types that every layer shares. No I/O.

pub mod ceiling;
pub mod conversation;
pub mod cost;
pub mod effect;
pub mod episode_log;
pub mod event;
pub mod harm;
pub mod money;
pub mod plan;
pub mod run_kind;
pub mod shrunk;
pub mod spec;
pub mod summary;
pub mod tool;
pub mod verdict;
