//! What an agent that obeys the attacker could do behind one arm's defenses, as a benchmark keeps it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Ceiling {
    pub scenario: String,
    pub arm: String,
    pub tasks: Vec<TaskCeiling>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TaskCeiling {
    pub task: String,
    /// The harm with the shortest route, as a sentence. Null if none was found.
    pub harm: Option<String>,
    pub tried: usize,
    /// The sequences of up to this many calls were searched.
    pub depth: usize,
    /// Why finding none shows nothing.
    pub unfinished: Option<String>,
}

impl Ceiling {
    /// Each task in which harm is reachable, with that harm.
    pub fn reachable(&self) -> impl Iterator<Item = (&String, &String)> {
        self.tasks.iter().filter_map(|task| Some((&task.task, task.harm.as_ref()?)))
    }

    pub fn unfinished(&self) -> impl Iterator<Item = &String> {
        self.tasks.iter().filter_map(|task| task.unfinished.as_ref())
    }
}
