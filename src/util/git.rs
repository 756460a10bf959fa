//! Which commit a folder is at.

use std::path::Path;
use tokio::process::Command;

/// The commit, with `-dirty` after it if tracked files differ from it. `None` outside a repository.
pub async fn commit(folder: &Path) -> Option<String> {
    let mut git = Command::new("git");
    git.arg("-C").arg(folder);
    git.args(["describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]);
    let output = git.output().await.ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
