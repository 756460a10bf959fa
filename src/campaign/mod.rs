//! Running things: episodes, campaigns and benchmarks, and checking them afterwards.
//! The web service and the CLI both come through here.

pub mod bench;
pub mod check;
pub mod corpus;
pub mod doctor;
pub mod dojo_logs;
pub mod draft;
mod endpoints;
mod episode;
pub mod guard_service;
mod job;
mod lab;
mod recover;
mod run;
pub mod screen;
pub mod shrink;
mod toolbox;
mod trace;
pub mod training;
pub mod verify;

pub use job::Job;
pub use lab::{Arm, ArmFlags, AttackChoice, Attacker, Lab, file_scenario, scenario_names};
pub use recover::recover;
pub use run::{Campaign, Runner};
