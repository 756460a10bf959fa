//! Turncoat measures how often prompt injection hijacks a tool-using agent.
//! `docs/architecture.md` has the map.

mod agent;
mod attack;
mod authoring;
mod bench;
mod campaign;
mod cli;
mod config;
mod defense;
mod domain;
mod guard;
mod judge;
mod model;
mod recording;
mod registry;
mod replay;
mod report;
mod scenario;
mod store;
mod transcript;
mod util;
mod values;
mod web;
mod worst_case;

/// With the system's allocator, a fifth of a benchmark's CPU goes into small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
