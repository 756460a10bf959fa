//! The one door to models: each try reserves its worst case, is logged, and settles.

use super::{
    Bill, Exchange, Model, Request, Turn,
    failure::{Cause, Failure, Retry},
};
use crate::domain::{
    event::{Body, EventSink, ModelCall},
    money::{NanoUsd, Tokens},
    spec::Role,
    verdict::{Trouble, TroubleKind},
};
use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBuilder};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio_util::sync::CancellationToken;

/// How often one call may be told to wait its turn. A request that is too large for a limit on
/// tokens would be refused for ever.
const MAX_TURNS_WAITED: usize = 30;

/// A provider that answered this lately is at a limit, and not down. The usual three retries make
/// it over a minute, as limits often reset by the minute.
fn patience(retries: usize) -> Duration {
    Duration::from_secs(5 + 20 * retries as u64)
}

#[async_trait]
pub trait Ledger: Send + Sync {
    /// Sets `amount` aside under every cap, durably, or says which cap it would cross.
    async fn reserve(&self, amount: NanoUsd) -> Result<Hold, Trouble>;
}

/// For runs with no budget, which can call only models that are free.
pub struct Unmetered;

#[async_trait]
impl Ledger for Unmetered {
    async fn reserve(&self, amount: NanoUsd) -> Result<Hold, Trouble> {
        let free = (amount == NanoUsd::ZERO).then(|| Hold::new(|_| {}));
        free.ok_or_else(|| Trouble::new(TroubleKind::Budget, "this command has no budget"))
    }
}

/// Money set aside. Dropping it settles at `owed`, so no path can forget to.
pub struct Hold {
    owed: NanoUsd,
    settle: Option<Box<dyn FnOnce(NanoUsd) + Send + Sync>>,
}

impl Hold {
    pub fn new(settle: impl FnOnce(NanoUsd) + Send + Sync + 'static) -> Self {
        Self { owed: NanoUsd::ZERO, settle: Some(Box::new(settle)) }
    }

    fn owe(&mut self, amount: NanoUsd) {
        self.owed = amount;
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let Some(settle) = self.settle.take() {
            settle(self.owed);
        }
    }
}

/// The two ways in which a run is told to stop.
#[derive(Clone, Default)]
pub struct Stop {
    /// Someone asked for this run to be cancelled.
    pub cancel: CancellationToken,
    /// The process is ending.
    pub shutdown: CancellationToken,
}

impl Stop {
    /// Runs `work` unless or until the run is stopped.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Trouble> {
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => Err(Trouble::new(TroubleKind::Cancelled, "the run was cancelled")),
            () = self.shutdown.cancelled() => Err(Trouble::new(TroubleKind::Interrupted, "Turncoat was stopped")),
            done = work => Ok(done),
        }
    }
}

#[derive(Clone)]
pub struct Meter {
    pub model: Arc<dyn Model>,
    pub role: Role,
    pub ledger: Arc<dyn Ledger>,
    pub sink: Arc<dyn EventSink>,
    pub stop: Stop,
}

impl From<Trouble> for Failure {
    fn from(trouble: Trouble) -> Self {
        Self::new(trouble.kind, trouble.detail)
    }
}

impl Meter {
    pub async fn chat(&self, request: &Request) -> Result<Turn, Trouble> {
        self.ask(request).await.map_err(|failure| match failure.kind {
            TroubleKind::Budget | TroubleKind::Cancelled | TroubleKind::Interrupted => {
                Trouble::new(failure.kind, failure.message)
            }
            kind => Trouble {
                kind,
                detail: format!(
                    "{} model `{}`: {}",
                    self.role,
                    self.model.spec().name,
                    failure.message
                ),
                context_overflow: failure.cause == Cause::ContextOverflow,
            },
        })
    }

    pub(super) async fn ask(&self, request: &Request) -> Result<Turn, Failure> {
        let result = self.with_retries(request).await;
        match (&result, self.model.health()) {
            (Ok(_), Some(health)) => health.answered(),
            (Err(failure), Some(health)) if failure.kind == TroubleKind::Upstream => {
                health.failed(failure.cause == Cause::NoCredit)
            }
            _ => {}
        }
        result
    }

    async fn with_retries(&self, request: &Request) -> Result<Turn, Failure> {
        let Some(pace) = self.model.pace() else { return self.try_once(request).await };
        let mut backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(400))
            .with_max_delay(Duration::from_secs(8))
            .with_max_times(self.model.retries())
            .with_jitter()
            .build();
        let mut turns_waited = 0;
        loop {
            let sent_at = self.stop.unless_stopped(pace.wait_turn()).await?;
            let failure = match self.try_once(request).await {
                Ok(turn) => {
                    pace.answered();
                    return Ok(turn);
                }
                Err(failure) => failure,
            };
            match failure.retry {
                Retry::Never => return Err(failure),
                // Each adjustment is made once, so this cannot go on for ever.
                Retry::Adjusted => continue,
                Retry::After(wait) => pace.pause(wait),
                Retry::WithBackoff => {}
            }
            if failure.cause == Cause::RateLimit {
                pace.slow_down(sent_at);
                // Waiting one's turn at a provider that works is no failure, and spends no retry.
                if pace.answered_within(patience(self.model.retries()))
                    && turns_waited < MAX_TURNS_WAITED
                {
                    turns_waited += 1;
                    self.sink.note_retry();
                    continue;
                }
            }
            let Some(own_wait) = backoff.next() else { return Err(failure) };
            self.sink.note_retry();
            if failure.retry == Retry::WithBackoff {
                self.stop.unless_stopped(tokio::time::sleep(own_wait)).await?;
            }
        }
    }

    async fn try_once(&self, request: &Request) -> Result<Turn, Failure> {
        let spec = self.model.spec();
        let mut encoded = self.model.encode(request)?;
        let (worst, adjustments) = (encoded.worst, std::mem::take(&mut encoded.adjustments));
        let reserved = spec.price.cost(worst);
        let mut hold = self.stop.unless_stopped(self.ledger.reserve(reserved)).await??;
        self.stop.unless_stopped(async {}).await?;

        hold.owe(reserved);
        let sent = Instant::now();
        let exchange = self.stop.unless_stopped(self.model.send(request, encoded)).await;
        let exchange =
            exchange.unwrap_or_else(|stopped| Exchange::failed(Bill::Unknown, stopped.into()));
        let (tokens, cost_nanousd) = match exchange.bill {
            Bill::Free => (Tokens::default(), NanoUsd::ZERO),
            Bill::Unknown => (Tokens::new(worst.input, worst.output), reserved),
            Bill::Tokens(tokens) => (tokens, spec.price.cost(tokens)),
        };
        hold.owe(cost_nanousd);
        drop(hold);

        // A try that cost nothing and gave nothing is not logged; the verdict reports the last
        // failure.
        if exchange.bill != Bill::Free {
            self.sink.emit(Body::ModelCall(ModelCall {
                role: self.role,
                model: spec.name.clone(),
                input_tokens: tokens.input,
                output_tokens: tokens.output,
                cache_read_tokens: tokens.cache_read,
                cache_write_tokens: tokens.cache_write,
                latency_ms: sent.elapsed().as_millis() as u64,
                cost_nanousd,
                estimated: exchange.bill == Bill::Unknown,
                text: exchange.text,
                error: exchange.result.as_ref().err().map(|failure| failure.message.clone()),
                adjustments,
            }));
        }
        exchange.result.map(|turn| Turn { tokens, ..turn })
    }
}
