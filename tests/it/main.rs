//! Drives the built binary as its users do, against providers on loopback.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod agentdojo;
mod agents;
mod architecture;
mod attacks;
mod benchmarks;
mod command;
mod defenses;
mod gate;
mod gate_on_harm;
mod harm;
mod inputs;
mod mandate;
mod models;
mod privacy;
mod providers;
mod reading;
mod recordings;
mod release;
mod scenarios;
mod service;
mod spending;
mod support;
mod verdicts;
mod worst_case;
