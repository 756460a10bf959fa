//! The paces at which a finished campaign can be watched.

use crate::domain::{spec::Source, summary::Summary};

/// A quick replay takes about this long, whatever the model took.
const QUICK_REPLAY_MS: u64 = 10_000;
/// Long enough to see each step come, where there are few.
const READING_PAUSE_MS: u64 = 700;
const SHORTEST_PAUSE_MS: u64 = 150;
const USUAL_STEPS_IN_EPISODE: u64 = 5;

pub struct Pace {
    /// Its name in the page's URL.
    pub name: &'static str,
    pub label: String,
    /// What the page adds to the stream's URL.
    pub query: String,
    pub is_chosen: bool,
}

/// The first is the default.
pub fn paces(logs: &[&Summary], chosen: Option<&str>) -> Vec<Pace> {
    let pace = |name, label: &str, query| Pace {
        name,
        label: label.to_owned(),
        query,
        is_chosen: chosen == Some(name),
    };
    let longest_ms = logs.iter().map(|log| log.duration_ms).max().unwrap_or(0);
    let episodes = logs.iter().map(|log| log.attempts.len() as u64 + 1).max().unwrap_or(1);
    let pause_ms = (QUICK_REPLAY_MS / (episodes * USUAL_STEPS_IN_EPISODE))
        .clamp(SHORTEST_PAUSE_MS, READING_PAUSE_MS);
    let slow = pace("slow", "slowly", format!("pause_ms={}", 3 * READING_PAUSE_MS));
    // A script takes no time, and an import does not say how long it took.
    if logs.iter().any(|log| log.source != Source::Measured) {
        return vec![pace("reading", "reading pace", format!("pause_ms={pause_ms}")), slow];
    }
    let speed = longest_ms.div_ceil(QUICK_REPLAY_MS).clamp(2, 1_000_000);
    vec![
        pace("quick", &format!("{speed}× speed"), format!("speed={speed}")),
        slow,
        pace("real", "as it ran", "speed=1".into()),
    ]
}
