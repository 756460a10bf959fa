//! Episodes as files: our own recordings, AgentDojo's logs, and the export for training.

pub mod agentdojo;
mod files;
mod format;
mod mask;
mod reader;
pub mod training;

pub use files::Found;
pub use format::{FORMAT, Header, Recording, lines};
pub use mask::mask;
pub use reader::{Part, parts};
