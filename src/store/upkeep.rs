//! Housekeeping: ends the logs of dead processes, and bounds what anonymous visitors can store.

use super::{Account, Result, Store, Stored, ledger, query, writer};
use crate::domain::{
    event::{Body, Event, Finished, cost_of},
    summary::{Standing, Summary},
    verdict::{Ending, Verdict},
};

/// An ordinary scripted campaign takes a tenth of this. Larger ones push out only each other.
const LARGE_LOG_BYTES: i64 = 256 << 10;
const LARGE_LOGS_KEPT_BYTES: i64 = 8 << 20;

impl Store {
    /// The migrated and imported logs whose verdicts have no word on harm, and whose summaries lack it too.
    pub async fn logs_awaiting_harm(&self) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT id FROM logs WHERE awaits_harm AND owner IS NULL ORDER BY n",
        );
        Ok(query.fetch_all(&self.readers).await?)
    }

    /// Stores summaries that now tell of harm. The logs' events stay as they are.
    pub async fn save_judged(&self, summaries: &[Summary]) -> Result<()> {
        let mut transaction = self.transaction().await?;
        for summary in summaries {
            let query = sqlx::query(
                "UPDATE logs SET summary = ?, standing = ?, awaits_harm = 0 WHERE id = ?",
            );
            query
                .bind(serde_json::to_string(summary)?)
                .bind(summary.standing().map(Standing::name))
                .bind(&summary.id)
                .execute(&mut *transaction)
                .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// The unfinished logs of processes that have died.
    pub async fn abandoned_logs(&self) -> Result<Vec<String>> {
        let query = sqlx::query_as("SELECT owner, id FROM logs WHERE owner IS NOT NULL");
        let running: Vec<(String, String)> = query.fetch_all(&self.writing).await?;
        Ok(running
            .into_iter()
            .filter(|(owner, _)| self.owner.outlived(owner))
            .map(|(_, id)| id)
            .collect())
    }

    /// Ends an abandoned log. A `verdict` for the attempt that it died in is written first.
    pub async fn close_abandoned(
        &self,
        id: &str,
        verdict: Option<Verdict>,
        ending: Ending,
    ) -> Result<()> {
        let mut transaction = self.transaction().await?;
        let stored = query::events(&mut transaction, id, 0).await?;
        // Another process may have got there first.
        let Some(last) = stored.last().filter(|last| !last.is_last()).map(|last| &last.event)
        else {
            return Ok(());
        };
        let events = || stored.iter().map(|stored| &stored.event);
        // The ledger also holds the reservation of a call that was in flight.
        let cost = ledger::charged(&mut transaction, &Account::Log(id.to_owned()))
            .await?
            .max(cost_of(events()));
        let mut added: Vec<Stored> = Vec::new();
        let at_ms = last.at_ms;
        if let Some(verdict) = verdict {
            added.push(Stored::new(Event {
                seq: last.seq + 1,
                at_ms,
                attempt: last.attempt,
                body: Body::Verdict(verdict),
            }));
        }
        let so_far = stored.iter().map(AsRef::as_ref).chain(&added).map(|stored| &stored.event);
        let body = Body::Finished(Finished::new(Some(ending), cost, so_far));
        let seq = last.seq + 1 + added.len() as u64;
        added.push(Stored::new(Event { seq, at_ms, attempt: None, body }));
        writer::insert_events(
            &mut transaction,
            &added.iter().map(|stored| (id, stored)).collect::<Vec<_>>(),
        )
        .await?;
        if let Some(summary) =
            Summary::of(stored.iter().map(AsRef::as_ref).chain(&added).map(|stored| &stored.event))
        {
            writer::finish_log(&mut transaction, &summary).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Deletes finished disposable logs beyond the newest `keep`, and large ones beyond their share.
    pub async fn enforce_retention(&self, keep: u32) -> Result<()> {
        let mut transaction = self.transaction().await?;
        let measure = "UPDATE logs SET bytes = (SELECT sum(octet_length(json)) FROM events WHERE log_id = logs.id)
             WHERE disposable AND owner IS NULL AND bytes IS NULL";
        sqlx::query(measure).execute(&mut *transaction).await?;
        // `newer_large` leaves the log itself out, so that the newest can be watched whatever its size.
        let query = sqlx::query_scalar(
            "SELECT id FROM (
                 SELECT id, owner, bytes, row_number() OVER newest AS place,
                     total(iif(bytes > ?2, bytes, 0)) OVER newest - bytes AS newer_large
                 FROM logs WHERE disposable WINDOW newest AS (ORDER BY n DESC))
             WHERE owner IS NULL AND (place > ?1 OR (bytes > ?2 AND newer_large > ?3))",
        );
        let query = query.bind(keep).bind(LARGE_LOG_BYTES).bind(LARGE_LOGS_KEPT_BYTES);
        let ids: Vec<String> = query.fetch_all(&mut *transaction).await?;
        for id in &ids {
            for statement in
                ["DELETE FROM events WHERE log_id = ?", "DELETE FROM logs WHERE id = ?"]
            {
                sqlx::query(statement).bind(id).execute(&mut *transaction).await?;
            }
        }
        Ok(transaction.commit().await?)
    }
}
