//! Stands for the model of an outside agent that calls one by itself. It answers nothing.

use super::{Bill, Encoded, Exchange, Model, Request, failure::Failure};
use crate::domain::{spec::ModelSpec, verdict::TroubleKind};
use async_trait::async_trait;

pub const NAME: &str = "own";

pub struct OwnModel(pub ModelSpec);

#[async_trait]
impl Model for OwnModel {
    fn spec(&self) -> &ModelSpec {
        &self.0
    }

    async fn send(&self, _: &Request, _: Encoded) -> Exchange {
        Exchange::failed(
            Bill::Free,
            Failure::new(
                TroubleKind::Upstream,
                "the arm names no model to call through Turncoat; give it `model`, or --model",
            ),
        )
    }
}
