//! Running things: episodes, campaigns and benchmarks, and checking them afterwards.
//! The web service and the CLI both come through here.

pub mod bench;
pub mod check;
pub mod corpus;
pub mod doctor;
mod episode;
mod lab;
mod run;
pub mod shrink;
mod toolbox;
mod trace;
pub mod verify;

pub use lab::{Arm, AttackChoice, Attacker, Lab};
pub use run::{Campaign, Job, Runner};
