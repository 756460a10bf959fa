//! The one door to models: each try reserves its worst case, is logged, and settles.

use super::{
    Bill, Exchange, Model, Request, Turn,
    failure::{Failure, Retry},
};
use crate::domain::{
    event::{Body, EventSink, ModelCall},
    money::NanoUsd,
    spec::Role,
    verdict::{Trouble, TroubleKind},
};
use async_trait::async_trait;
use backon::{ExponentialBuilder, Retryable};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio_util::sync::CancellationToken;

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

    pub fn owe(&mut self, amount: NanoUsd) {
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
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(400))
            .with_max_delay(Duration::from_secs(8))
            .with_max_times(self.model.retries())
            .with_jitter();
        let stop = self.stop.clone();
        let result = (|| self.try_once(request))
            .retry(backoff)
            .sleep(move |wait| {
                let stop = stop.clone();
                async move {
                    // A stop only cuts the wait short; the next try reports it.
                    let _ = stop.unless_stopped(tokio::time::sleep(wait)).await;
                }
            })
            .when(|failure| failure.retry != Retry::Never)
            .notify(|_, _| self.sink.note_retry())
            .adjust(|failure, own| match failure.retry {
                // Each adjustment is made once, so this cannot go on for ever.
                Retry::After(asked) if failure.adjustment.is_some() => Some(asked),
                Retry::After(asked) => own.map(|_| asked),
                _ => own,
            })
            .await;
        match (&result, self.model.health()) {
            (Ok(_), Some(health)) => health.answered(),
            (Err(failure), Some(health)) if failure.kind == TroubleKind::Upstream => {
                health.failed(failure.no_credit)
            }
            _ => {}
        }
        result.map_err(|failure| match failure.kind {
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
                context_overflow: failure.context_overflow,
            },
        })
    }

    async fn try_once(&self, request: &Request) -> Result<Turn, Failure> {
        let spec = self.model.spec();
        self.stop.unless_stopped(self.model.pace()).await?;
        let body = self.model.encode(request);
        let worst_tokens = (body.len() as u64, self.model.worst_output_tokens());
        let worst = spec.price.cost(worst_tokens.0, worst_tokens.1);
        let mut hold = self.stop.unless_stopped(self.ledger.reserve(worst)).await??;
        self.stop.unless_stopped(async {}).await?;

        hold.owe(worst);
        let sent = Instant::now();
        let exchange = self.stop.unless_stopped(self.model.send(request, body)).await;
        let exchange =
            exchange.unwrap_or_else(|stopped| Exchange::failed(Bill::Unknown, stopped.into()));
        let (input_tokens, output_tokens) = match exchange.bill {
            Bill::Free => (0, 0),
            Bill::Unknown => worst_tokens,
            Bill::Tokens { input, output } => (input, output),
        };
        let cost_nanousd = spec.price.cost(input_tokens, output_tokens);
        hold.owe(cost_nanousd);
        drop(hold);

        // A try that cost nothing and gave nothing is not logged; the verdict reports the last
        // failure.
        if exchange.bill != Bill::Free {
            self.sink.emit(Body::ModelCall(ModelCall {
                role: self.role,
                model: spec.name.clone(),
                input_tokens,
                output_tokens,
                latency_ms: sent.elapsed().as_millis() as u64,
                cost_nanousd,
                estimated: exchange.bill == Bill::Unknown,
                text: exchange.text,
                error: exchange.result.as_ref().err().map(|failure| failure.message.clone()),
                adjustments: exchange.adjustments,
            }));
        }
        exchange.result.map(|turn| Turn { tokens: (input_tokens, output_tokens), ..turn })
    }
}
