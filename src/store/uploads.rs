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
        self.sweep_uploads().await
    }

    pub async fn upload(&self, id: &str) -> Result<Option<String>> {
        let query = sqlx::query_scalar(
            "SELECT json FROM uploads WHERE id = ? AND json IS NOT NULL AND expires > unixepoch()",
        );
        Ok(query.bind(id).fetch_optional(&self.readers).await?)
    }

    pub async fn delete_upload(&self, id: &str) -> Result<()> {
        sqlx::query("UPDATE uploads SET expires = 0 WHERE id = ?")
            .bind(id)
            .execute(&self.writing)
            .await?;
        self.sweep_uploads().await
    }

    /// Deletes those whose time is up. One with a running campaign is finished off by a later sweep.
    pub async fn sweep_uploads(&self) -> Result<()> {
        let query = sqlx::query_scalar(
            "SELECT scenario_hash FROM uploads WHERE expires <= unixepoch()
             OR rowid NOT IN (SELECT rowid FROM uploads ORDER BY rowid DESC LIMIT ?)",
        );
        let due: Vec<String> = query.bind(MAX_UPLOADS).fetch_all(&self.readers).await?;
        for hash in due {
            let mut query =
                QueryBuilder::new("SELECT id, owner IS NOT NULL FROM logs WHERE scenario = ");
            query
                .push_bind(UPLOADED_SCENARIO)
                .push(format!(" AND {HASH_OF_LOG} = "))
                .push_bind(&hash);
            let logs: Vec<(String, bool)> = query.build_query_as().fetch_all(&self.readers).await?;
            let mut statements =
                vec!["UPDATE uploads SET json = NULL, expires = 0 WHERE scenario_hash = ?"];
            if !logs.iter().any(|(_, is_running)| *is_running) {
                self.delete(&logs.into_iter().map(|(id, _)| id).collect::<Vec<_>>()).await?;
                statements.extend([
                    "DELETE FROM scenarios WHERE hash = ?",
                    "DELETE FROM uploads WHERE scenario_hash = ?",
                ]);
            }
            for statement in statements {
                sqlx::query(statement).bind(&hash).execute(&self.writing).await?;
            }
        }
        Ok(())
    }
}
