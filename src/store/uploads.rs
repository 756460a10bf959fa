//! What was made of visitors' uploads. Each is deleted with its scenario and its campaigns.

use super::{Result, Store, visibility::HASH_OF_LOG};
use sqlx::QueryBuilder;

/// The name of every upload's scenario.
pub const UPLOADED_SCENARIO: &str = "my-agent";
const KEPT_SECONDS: i64 = 24 * 60 * 60;
/// Past this, the oldest go early.
const MAX_UPLOADS: u32 = 200;

impl Store {
    pub async fn save_upload(&self, id: &str, scenario_hash: &str, json: &str) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO uploads (id, scenario_hash, expires, json) VALUES (?, ?, unixepoch() + ?, ?)",
        );
        query
            .bind(id)
            .bind(scenario_hash)
            .bind(KEPT_SECONDS)
            .bind(json)
            .execute(&self.writing)
            .await?;
        self.sweep_uploads().await.map(drop)
    }

    pub async fn upload(&self, id: &str) -> Result<Option<String>> {
        let query = sqlx::query_scalar(
            "SELECT json FROM uploads WHERE id = ? AND json IS NOT NULL AND expires > unixepoch()",
        );
        Ok(query.bind(id).fetch_optional(&self.readers).await?)
    }

    /// Gives its campaigns that are still running, and those of any other that is deleted.
    pub async fn delete_upload(&self, id: &str) -> Result<Vec<String>> {
        let query =
            sqlx::query("UPDATE uploads SET expires = min(expires, unixepoch()) WHERE id = ?");
        query.bind(id).execute(&self.writing).await?;
        self.sweep_uploads().await
    }

    /// Deletes those whose time is up. Gives their running campaigns, which a later sweep deletes.
    pub async fn sweep_uploads(&self) -> Result<Vec<String>> {
        let query = sqlx::query_as(
            "SELECT scenario_hash, json IS NOT NULL FROM uploads WHERE expires <= unixepoch()
             OR rowid NOT IN (SELECT rowid FROM uploads WHERE json IS NOT NULL ORDER BY rowid DESC LIMIT ?)",
        );
        let due: Vec<(String, bool)> = query.bind(MAX_UPLOADS).fetch_all(&self.readers).await?;
        let (mut running, mut has_deleted) = (Vec::new(), false);
        for (hash, is_whole) in due {
            let mut query =
                QueryBuilder::new("SELECT id, owner IS NOT NULL FROM logs WHERE scenario = ");
            query
                .push_bind(UPLOADED_SCENARIO)
                .push(format!(" AND {HASH_OF_LOG} = "))
                .push_bind(&hash);
            let logs: Vec<(String, bool)> = query.build_query_as().fetch_all(&self.readers).await?;
            let mut statements = vec![
                "UPDATE uploads SET json = NULL, expires = min(expires, unixepoch()) WHERE scenario_hash = ?",
            ];
            let (is_running, ids) =
                (logs.iter().any(|log| log.1), logs.into_iter().map(|log| log.0));
            if is_running {
                running.extend(ids);
            } else {
                has_deleted |= self.delete(&Vec::from_iter(ids)).await? > 0 || is_whole;
                // The empty row stays a while, so that a campaign which was just starting is found too.
                statements.extend([
                    "DELETE FROM scenarios WHERE hash = ?",
                    "DELETE FROM uploads WHERE scenario_hash = ? AND expires < unixepoch() - 120",
                ]);
            }
            for statement in statements {
                sqlx::query(statement).bind(&hash).execute(&self.writing).await?;
            }
        }
        if has_deleted {
            // Or the write-ahead log would still hold the text.
            sqlx::query("PRAGMA wal_checkpoint(TRUNCATE)").execute(&self.writing).await?;
        }
        Ok(running)
    }
}
