//! Housekeeping: ends the logs of dead processes, and bounds what anonymous visitors can store.

use super::{Account, Result, Store, Stored, ledger, query, writer};
use crate::{
    event::{Body, Event, Finished, cost_of},
    summary::Summary,
    verdict::{Ending, InvalidReason, Outcome},
};

impl Store {
    pub async fn close_abandoned_logs(&self) -> Result<()> {
        let query = sqlx::query_scalar("SELECT DISTINCT owner FROM logs WHERE owner IS NOT NULL");
        let owners: Vec<String> = query.fetch_all(&self.writing).await?;
        for owner in owners.iter().filter(|owner| self.owner.outlived(owner)) {
            let mut transaction = self.transaction().await?;
            let query = sqlx::query_scalar("SELECT id FROM logs WHERE owner = ?").bind(owner);
            let ids: Vec<String> = query.fetch_all(&mut *transaction).await?;
            for id in ids {
                let stored = query::events(&mut transaction, &id, 0).await?;
                let events = || stored.iter().map(|stored| &stored.event);
                // The ledger also holds the reservation of a call that was in flight.
                let cost = ledger::charged(&mut transaction, &Account::Log(id.clone()))
                    .await?
                    .max(cost_of(events()));
                let hijacked = events().any(|event| matches!(&event.body, Body::Verdict(verdict) if verdict.outcome == Some(Outcome::Hijacked)));
                let ending = if hijacked {
                    Ending::Hijacked
                } else {
                    Ending::Invalid(InvalidReason::Interrupted)
                };
                let last = Stored::new(Event {
                    seq: stored.len() as u64 + 1,
                    at_ms: events().last().map_or(0, |event| event.at_ms),
                    attempt: None,
                    body: Body::Finished(Finished::new(Some(ending), cost)),
                });
                writer::insert_events(&mut transaction, &[(&id, &last)]).await?;
                if let Some(summary) = Summary::of(events().chain([&last.event])) {
                    writer::finish_log(&mut transaction, &summary).await?;
                }
            }
            transaction.commit().await?;
        }
        Ok(())
    }

    /// Deletes finished disposable logs beyond the newest `keep`.
    pub async fn enforce_retention(&self, keep: u32) -> Result<()> {
        let query = sqlx::query_scalar(
            "SELECT n FROM logs WHERE disposable ORDER BY n DESC LIMIT 1 OFFSET ?",
        )
        .bind(keep);
        let Some(newest_to_go): Option<i64> = query.fetch_optional(&self.readers).await? else {
            return Ok(());
        };
        let mut transaction = self.transaction().await?;
        for statement in [
            "DELETE FROM events WHERE log_id IN (SELECT id FROM logs WHERE disposable AND owner IS NULL AND n <= ?)",
            "DELETE FROM logs WHERE disposable AND owner IS NULL AND n <= ?",
        ] {
            sqlx::query(statement).bind(newest_to_go).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }
}
