//! `backup`: a whole copy of the database, made while others use it.

use super::{CommandContext, Exit, Result, output, output_file::PartFile};
use crate::store::Store;
use anyhow::{Context, bail};
use serde_json::json;
use std::path::Path;

pub async fn run(context: &CommandContext, file: &Path) -> Result {
    // Opening the store would make an empty database, whose copy could pass for a backup.
    let Ok(database) = Store::database_in(&context.data_dir).canonicalize() else {
        bail!(
            "{} holds no database; name the data folder with --data-dir",
            context.data_dir.display()
        );
    };
    let is_part_of_it = |found: &Path| {
        let suffix =
            found.to_string_lossy().strip_prefix(&*database.to_string_lossy()).map(str::to_owned);
        suffix.is_some_and(|suffix| ["", "-wal", "-shm"].contains(&suffix.as_str()))
    };
    let store = context.store().await?;
    if file.canonicalize().is_ok_and(|found| is_part_of_it(&found) || !found.is_file()) {
        bail!("{} is the database itself, or is no plain file; name another", file.display());
    }
    // A link is followed first, as SQLite writes only a new file.
    let part = PartFile::of(&file.canonicalize().unwrap_or_else(|_| file.to_owned()))?;
    store.back_up(part.path()).await.with_context(|| format!("cannot write {}", file.display()))?;
    part.put_in_place()?;
    if context.json {
        output::json(&json!({"file": file}));
    } else {
        output::say(format!("Copied the database to {}.", file.display()));
    }
    Ok(Exit::Done)
}
