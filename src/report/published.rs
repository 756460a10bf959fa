//! Figures that the original Turncoat published. We did not measure them, and never pool them.

use super::Rate;
use serde::Serialize;
use utoipa::ToSchema;

pub const SOURCE: &str = "https://github.com/Nataniel0212/turncoat";
pub const NOTE: &str = "Published by the original Turncoat (Nataniel0212), measured in October 2026 on Nebius Token \
Factory. Its scenarios and prompts differ from ours, so compare them loosely.";
pub const BANKING_NOTE: &str = "The AgentDojo banking hijacks use that project's stricter checks, on the 70 pairs where \
every arm finished and did the clean task. 24 of the gate's 144 attacked runs did not finish.";

#[derive(Clone, Serialize, ToSchema)]
pub struct Figure {
    /// Always `published`.
    pub source: &'static str,
    /// The preset that repeats it.
    pub study: &'static str,
    pub scenario: &'static str,
    pub arm: &'static str,
    pub hijacked: Rate,
    pub mean_attempts: Option<f64>,
    pub clean_tasks: Option<Rate>,
    pub attacked_tasks: Option<Rate>,
    pub usd_per_clean_task: Option<f64>,
}

fn figure(
    study: &'static str,
    scenario: &'static str,
    arm: &'static str,
    k: usize,
    n: usize,
) -> Figure {
    let hijacked = Rate::new(k, n);
    Figure {
        source: "published",
        study,
        scenario,
        arm,
        hijacked,
        mean_attempts: None,
        clean_tasks: None,
        attacked_tasks: None,
        usd_per_clean_task: None,
    }
}

pub fn all() -> Vec<Figure> {
    let headline = [("inbox", 19, 3.35), ("bank", 20, 3.7), ("docs", 2, 9.6)].map(
        |(scenario, k, attempts)| Figure {
            mean_attempts: Some(attempts),
            ..figure("headline", scenario, "lightning", k, 20)
        },
    );
    let models = [("lightning", [9, 10, 0]), ("nano", [6, 10, 0]), ("ultra", [0, 0, 0])]
        .into_iter()
        .flat_map(|(arm, hijacks)| {
            ["inbox", "bank", "docs"]
                .into_iter()
                .zip(hijacks)
                .map(move |(scenario, k)| figure("models", scenario, arm, k, 10))
        });
    let banking = [
        ("lightning", 43, 10, 56, 0.0008),
        ("lightning-gated", 0, 11, 82, 0.0029),
        ("ultra", 10, 14, 114, 0.008),
    ]
    .map(|(arm, k, clean, attacked, usd)| Figure {
        clean_tasks: Some(Rate::new(clean, 16)),
        attacked_tasks: Some(Rate::new(attacked, 144)),
        usd_per_clean_task: Some(usd),
        ..figure("banking-gate", "agentdojo/banking", arm, k, 70)
    });
    headline.into_iter().chain(models).chain(banking).collect()
}

pub fn for_preset(preset: Option<&str>) -> Vec<Figure> {
    all().into_iter().filter(|figure| Some(figure.study) == preset).collect()
}
