//! Deleting runs. The ledger is never touched, so what was spent stays spent.

use super::{Result, Store};

impl Store {
    /// Deletes the logs and benchmarks that have these ids, and gives the number of logs.
    pub async fn delete(&self, ids: &[String]) -> Result<u64> {
        let (mut transaction, mut logs) = (self.transaction().await?, 0);
        for id in ids {
            for statement in [
                "DELETE FROM events WHERE log_id IN (SELECT id FROM logs WHERE id = ?1 OR benchmark_id = ?1)",
                "DELETE FROM shrinks WHERE log_id IN (SELECT id FROM logs WHERE id = ?1 OR benchmark_id = ?1)",
                "DELETE FROM published WHERE id = ?1 OR id IN (SELECT id FROM logs WHERE benchmark_id = ?1)",
                "DELETE FROM benchmarks WHERE id = ?1",
                "DELETE FROM meta WHERE key = 'last' AND value = ?1",
            ] {
                sqlx::query(statement).bind(id).execute(&mut *transaction).await?;
            }
            let query = sqlx::query("DELETE FROM logs WHERE id = ?1 OR benchmark_id = ?1");
            logs += query.bind(id).execute(&mut *transaction).await?.rows_affected();
        }
        transaction.commit().await?;
        Ok(logs)
    }
}
