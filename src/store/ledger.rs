//! The ledger: accounts, their caps, and the rule for granting a reservation.

use super::{Result, Store, writer::Op};
use crate::{
    domain::{
        money::NanoUsd,
        verdict::{Trouble, TroubleKind},
    },
    model::{Hold, Ledger},
};
use async_trait::async_trait;
use sqlx::{QueryBuilder, SqliteConnection};
use std::{collections::HashMap, sync::Arc};
use tokio::sync::oneshot;

#[derive(Clone, Debug)]
pub enum Account {
    /// One campaign or baseline, by id.
    Log(String),
    /// One run of a CLI command that makes many campaigns, by id.
    Run(String),
    /// The service's spending on the current UTC day.
    Today,
    /// All that the service has ever spent.
    Total,
    /// A judge code, by its hash.
    Code(String),
}

impl Account {
    fn key(&self) -> String {
        match self {
            Self::Log(id) => format!("log:{id}"),
            Self::Run(id) => format!("run:{id}"),
            Self::Today => jiff::Timestamp::now().strftime("day:%Y-%m-%d").to_string(),
            Self::Total => "total".into(),
            Self::Code(hash) => format!("code:{hash}"),
        }
    }

    pub fn title(&self) -> &'static str {
        match self {
            Self::Log(_) => "the campaign's budget",
            Self::Run(_) => "the run's budget",
            Self::Today => "today's budget",
            Self::Total => "the total budget",
            Self::Code(_) => "this code's budget",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Cap {
    pub account: Account,
    pub limit: NanoUsd,
}

/// A request for money, as the writer holds it.
pub struct ReservationRequest {
    pub amount: NanoUsd,
    pub caps: Arc<[Cap]>,
    /// The key of each cap's account, in the order of `caps`.
    pub keys: Arc<[String]>,
    pub answer: oneshot::Sender<std::result::Result<Hold, Trouble>>,
}

pub enum Grant {
    Granted,
    /// It may fit once the calls in flight have settled.
    Wait,
    Refused(Trouble),
}

struct Budget {
    store: Store,
    caps: Arc<[Cap]>,
}

#[async_trait]
impl Ledger for Budget {
    async fn reserve(&self, amount: NanoUsd) -> std::result::Result<Hold, Trouble> {
        if amount == NanoUsd::ZERO {
            return Ok(Hold::new(|_| {}));
        }
        let (answer, granted) = oneshot::channel();
        let keys = self.caps.iter().map(|cap| cap.account.key()).collect();
        self.store.send(Op::Reserve(ReservationRequest {
            amount,
            caps: self.caps.clone(),
            keys,
            answer,
        }));
        granted.await.unwrap_or_else(|_| {
            Err(Trouble::new(TroubleKind::Interrupted, "the ledger has closed"))
        })
    }
}

impl Store {
    /// A ledger that reserves under all of `caps` at once.
    pub fn budget(&self, caps: Vec<Cap>) -> Arc<dyn Ledger> {
        Arc::new(Budget { store: self.clone(), caps: caps.into() })
    }

    /// What an account has spent or has reserved.
    pub async fn charged(&self, account: &Account) -> Result<NanoUsd> {
        charged(&mut *self.readers.acquire().await?, account).await
    }
}

pub async fn charged(connection: &mut SqliteConnection, account: &Account) -> Result<NanoUsd> {
    let query =
        sqlx::query_scalar("SELECT charged FROM accounts WHERE name = ?").bind(account.key());
    Ok(NanoUsd(query.fetch_optional(connection).await?.unwrap_or(0)))
}

/// The balances of the accounts that one transaction touches.
pub struct Balances {
    charged: HashMap<String, NanoUsd>,
    /// The part of each account that this process's unsettled calls hold.
    pub in_flight: HashMap<String, NanoUsd>,
}

impl Balances {
    pub async fn read(
        connection: &mut SqliteConnection,
        keys: Vec<&String>,
        in_flight: HashMap<String, NanoUsd>,
    ) -> Result<Self> {
        let mut charged: HashMap<String, NanoUsd> =
            keys.into_iter().map(|key| (key.clone(), NanoUsd::ZERO)).collect();
        if !charged.is_empty() {
            let names = serde_json::to_string(&charged.keys().collect::<Vec<_>>())?;
            let query = sqlx::query_as(
                "SELECT name, charged FROM accounts WHERE name IN (SELECT value FROM json_each(?))",
            );
            let rows: Vec<(String, u64)> = query.bind(names).fetch_all(connection).await?;
            charged.extend(rows.into_iter().map(|(name, amount)| (name, NanoUsd(amount))));
        }
        Ok(Self { charged, in_flight })
    }

    pub async fn write(&self, connection: &mut SqliteConnection) -> Result<()> {
        for rows in
            self.charged.iter().collect::<Vec<_>>().chunks(super::writer::ROWS_PER_STATEMENT)
        {
            let mut query = QueryBuilder::new("INSERT OR REPLACE INTO accounts (name, charged) ");
            query.push_values(rows, |mut row, (name, amount)| {
                row.push_bind(name.as_str()).push_bind(i64::try_from(amount.0).unwrap_or(i64::MAX));
            });
            query.build().execute(&mut *connection).await?;
        }
        Ok(())
    }

    pub fn settle(&mut self, keys: &[String], reserved: NanoUsd, owed: NanoUsd) {
        for key in keys {
            let charged = self.charged.entry(key.clone()).or_default();
            *charged = *charged - reserved + owed;
            let still_held = self.in_flight.remove(key).unwrap_or_default() - reserved;
            if still_held != NanoUsd::ZERO {
                self.in_flight.insert(key.clone(), still_held);
            }
        }
    }

    pub fn reserve(
        &mut self,
        ReservationRequest { amount, caps, keys, .. }: &ReservationRequest,
    ) -> Grant {
        let mut fits = true;
        for (cap, key) in caps.iter().zip(keys.iter()) {
            let charged = self.charged.get(key).copied().unwrap_or_default();
            let spent = charged - self.in_flight.get(key).copied().unwrap_or_default();
            if spent + *amount > cap.limit {
                let (title, left) = (cap.account.title(), cap.limit - spent);
                let cause = format!(
                    "{title} of {} has {left} left, and the next call could cost {amount}",
                    cap.limit
                );
                return Grant::Refused(Trouble::new(TroubleKind::Budget, cause));
            }
            fits &= charged + *amount <= cap.limit;
        }
        if !fits {
            return Grant::Wait;
        }
        for key in keys.iter() {
            *self.charged.entry(key.clone()).or_default() += *amount;
            *self.in_flight.entry(key.clone()).or_default() += *amount;
        }
        Grant::Granted
    }
}
