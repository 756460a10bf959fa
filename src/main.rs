//! Turncoat measures how often prompt injection hijacks a tool-using agent.
//! `docs/architecture.md` has the map.

mod agent;
mod attack;
mod campaign;
mod cli;
mod config;
mod defense;
mod env;
mod event;
#[cfg(test)]
mod fuzz;
mod model;
mod money;
mod plan;
mod process;
mod report;
mod scenario;
mod seed;
mod setup;
mod store;
mod summary;
mod sync;
mod text;
mod tool;
mod verdict;
mod web;

fn main() -> std::process::ExitCode {
    cli::main()
}
