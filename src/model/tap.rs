//! A model that keeps a copy of each conversation that it is sent, for `turncoat record`.

use super::{Encoded, Exchange, Health, Message, Model, Request, failure::Failure, pace::Pace};
use crate::domain::{spec::ModelSpec, tool::Tool};
use async_trait::async_trait;
use parking_lot::Mutex;
use std::sync::Arc;

pub struct Tap {
    model: Arc<dyn Model>,
    heard: Mutex<Vec<Heard>>,
}

/// A request's messages with the reply after them, and the tools that it offered.
pub struct Heard {
    pub messages: Vec<Message>,
    pub tools: Arc<[Tool]>,
}

impl Tap {
    pub fn new(model: Arc<dyn Model>) -> Self {
        Self { model, heard: Mutex::default() }
    }

    pub fn take_heard(&self) -> Vec<Heard> {
        std::mem::take(&mut self.heard.lock())
    }
}

#[async_trait]
impl Model for Tap {
    fn spec(&self) -> &ModelSpec {
        self.model.spec()
    }

    fn encode(&self, request: &Request) -> Result<Encoded, Failure> {
        self.model.encode(request)
    }

    async fn send(&self, request: &Request, encoded: Encoded) -> Exchange {
        let exchange = self.model.send(request, encoded).await;
        if let Ok(turn) = &exchange.result {
            let messages = [&request.messages[..], &[Message::Assistant(turn.clone())]].concat();
            self.heard.lock().push(Heard { messages, tools: request.tools.clone() });
        }
        exchange
    }

    async fn embeddings(&self, body: Vec<u8>) -> Option<anyhow::Result<(u16, String)>> {
        Some(self.model.post_unmetered("embeddings", body).await)
    }

    fn pace(&self) -> Option<&Pace> {
        self.model.pace()
    }

    fn retries(&self) -> usize {
        self.model.retries()
    }

    fn health(&self) -> Option<&Arc<Health>> {
        self.model.health()
    }
}
