//! Benchmarks: a planned matrix of campaigns, run side by side under one budget.

pub mod audit;
mod estimate;
mod fit;
mod matrix;
mod results;
mod schedule;
mod selection;

pub use estimate::estimate;
pub use matrix::Matrix;
pub use results::{judge_suites, judged_report, recorded_results, stored_results};

/// The original Turncoat's studies. Each is a configuration that replaces `[benchmark]`.
const PRESETS: &[(&str, &str)] = &[
    ("headline", include_str!("presets/headline.toml")),
    ("models", include_str!("presets/models.toml")),
    ("attacker-thinking", include_str!("presets/attacker-thinking.toml")),
    ("banking-gate", include_str!("presets/banking-gate.toml")),
];
