//! Storage errors, in words that say what to do.

use sqlx::migrate::MigrateError;
use std::{fmt::Display, io::ErrorKind};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(String);

const FULL: &str = "the disk is full; free some space and try again";
const READ_ONLY: &str =
    "it is not writable; fix its owner or mode, or name another with --data-dir";
pub const DAMAGED: &str = "the database is damaged, and was left as it is; restore turncoat.db from a backup, or move it away";

impl StoreError {
    pub fn new(message: impl Display) -> Self {
        Self(format!("{message:#}"))
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        let code = error.as_database_error().and_then(|error| error.code()?.parse::<u32>().ok());
        // The low byte is SQLite's primary result code.
        Self::new(match code.map(|code| code & 0xff) {
            Some(13) => FULL.into(),
            Some(8 | 14) => READ_ONLY.into(),
            Some(11 | 26) => DAMAGED.into(),
            Some(10) => format!("the disk failed or is full ({error})"),
            Some(5) => "another program has kept the database locked".into(),
            _ => format!("database error: {error}"),
        })
    }
}

impl From<MigrateError> for StoreError {
    fn from(error: MigrateError) -> Self {
        match error {
            MigrateError::VersionMissing(_) => {
                Self::new("the database is from a newer release of Turncoat; upgrade to open it")
            }
            MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => error.into(),
            other => Self::new(format!("the database cannot be upgraded: {other}")),
        }
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Self::new(FULL),
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Self::new(READ_ONLY),
            _ => Self::new(error.to_string()),
        }
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self::new(format!(
            "a stored row cannot be read; it is damaged, or from a newer release: {error}"
        ))
    }
}
