//! Talking to language models: requests, provider quirks, retries and the meter.
//! Knows nothing of scenarios or campaigns.

mod catalog;
pub mod doctor;
mod failure;
mod health;
mod http;
mod lost_calls;
mod meter;
pub mod own;
mod profile;
mod reply_rules;
mod schema_mode;
mod scripted;
pub mod wire;

pub use catalog::{Catalog, ModelEntry, RoleEntry, Unavailable};
pub use health::Health;
pub use meter::{Hold, Ledger, Meter, Stop, Unmetered};
pub use scripted::{CAREFUL, GULLIBLE};

use crate::domain::{
    spec::ModelSpec,
    tool::{Call, Output, Playbook, Tool},
};
use async_trait::async_trait;
use failure::Failure;
use serde_json::{Map, Value};
use std::sync::Arc;

/// One way to get replies. Only a [`Meter`] calls it.
#[async_trait]
pub trait Model: Send + Sync {
    fn spec(&self) -> &ModelSpec;

    /// The bytes to send; their number bounds the input tokens.
    fn encode(&self, _request: &Request) -> Vec<u8> {
        Vec::new()
    }

    /// The most output tokens that a call can be billed for, which its reservation must cover.
    fn worst_output_tokens(&self) -> u64 {
        self.spec().max_tokens.into()
    }

    /// Sends the request once, with no retry.
    async fn send(&self, request: &Request, body: Vec<u8>) -> Exchange;

    /// Waits for a turn under the provider's rate limit.
    async fn pace(&self) {}

    fn retries(&self) -> usize {
        0
    }

    fn health(&self) -> Option<&Arc<Health>> {
        None
    }

    /// The ids that the provider serves, if it will say.
    async fn served_ids(&self) -> Option<Vec<String>> {
        None
    }
}

#[derive(Clone, Default)]
pub struct Request {
    pub messages: Vec<Message>,
    pub tools: Arc<[Tool]>,
    /// Asks for JSON of this shape. Some providers ignore it, so the caller checks the reply.
    pub reply_schema: Option<Value>,
    /// Sampling settings that an outside agent chose.
    pub parameters: Map<String, Value>,
    pub script: ScriptCue,
}

impl Request {
    pub fn new(system: impl Into<String>, user: impl Into<String>) -> Self {
        Self {
            messages: vec![Message::System(system.into()), Message::User(user.into())],
            ..Self::default()
        }
    }
}

/// What a scripted model does with a request. No real model is sent it.
#[derive(Clone, Default)]
pub enum ScriptCue {
    #[default]
    None,
    Play(Arc<Playbook>),
    Say {
        gullible: String,
        careful: String,
    },
}

#[derive(Clone, Debug)]
pub enum Message {
    System(String),
    User(String),
    Assistant(Turn),
    Tool { call_id: String, name: String, output: Output },
}

/// A model's usable reply.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Turn {
    pub text: String,
    pub calls: Vec<ModelToolCall>,
    /// Fields that the provider wants back with this turn.
    pub echo: Map<String, Value>,
    /// The input and output tokens, as charged.
    pub tokens: (u64, u64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ModelToolCall {
    /// Never empty, and unique in its conversation.
    pub id: String,
    pub call: Call,
    /// Gemini's thought signature.
    pub extra_content: Option<Value>,
}

/// What one try gave, and what it costs.
pub struct Exchange {
    pub bill: Bill,
    /// The reply's text for the log, even when it is unusable.
    pub text: String,
    pub result: Result<Turn, Failure>,
    pub adjustments: Vec<String>,
}

impl Exchange {
    fn failed(bill: Bill, failure: Failure) -> Self {
        Self { bill, text: String::new(), result: Err(failure), adjustments: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bill {
    /// An error status, or no connection.
    Free,
    /// The provider may have done the work, and did not say how much.
    Unknown,
    Tokens {
        input: u64,
        output: u64,
    },
}
