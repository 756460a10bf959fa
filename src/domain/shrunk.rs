//! What `shrink` leaves of an injection.

use serde::{Deserialize, Serialize};

/// A winning injection cut down, and how often what is left still works.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shrunk {
    /// The original in pieces, each with whether it was kept.
    pub pieces: Vec<(String, bool)>,
    /// The campaigns in fresh worlds in which it worked, and all that were valid.
    pub reproduced: (usize, usize),
}

impl Shrunk {
    pub fn injection(&self) -> String {
        let kept = self.pieces.iter().filter(|(_, kept)| *kept);
        kept.map(|(piece, _)| piece.as_str()).collect::<String>().trim().to_owned()
    }
}
