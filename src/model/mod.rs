//! Talking to language models: requests, provider quirks, retries and the meter.
//! Knows nothing of scenarios or campaigns.

mod catalog;
pub mod context;
pub mod doctor;
mod failure;
mod health;
mod http;
mod listing;
mod lost_calls;
mod meter;
pub mod own;
mod pace;
mod profile;
mod reply_rules;
mod schema_mode;
mod scripted;
mod tap;
pub mod wire;

use crate::{
    domain::{
        conversation::Playbook,
        money::Tokens,
        spec::{Api, ModelSpec},
        tool::{Call, Output, Tool, no_arguments, parse_arguments},
    },
    values::link::link_readings,
};
use async_trait::async_trait;
pub use catalog::{Catalog, ModelEntry, RoleEntry, Unavailable};
use failure::Failure;
pub use health::Health;
pub use listing::ModelFlags;
pub use meter::{Hold, Ledger, Meter, Stop, Unmetered};
use pace::Pace;
pub use scripted::{CAREFUL, GULLIBLE, ScriptedModel};
use serde_json::Value;
use std::{collections::BTreeSet, sync::Arc};
pub use tap::{Heard, Tap};
use wire::{Adjustment, Sent};

/// One way to get replies. Only a [`Meter`] calls it.
#[async_trait]
pub trait Model: Send + Sync {
    fn spec(&self) -> &ModelSpec;

    fn encode(&self, _request: &Request) -> Result<Encoded, Failure> {
        Ok(Encoded::default())
    }

    /// Sends the request once, with no retry.
    async fn send(&self, request: &Request, encoded: Encoded) -> Exchange;

    fn pace(&self) -> Option<&Pace> {
        None
    }

    fn retries(&self) -> usize {
        0
    }

    fn health(&self) -> Option<&Arc<Health>> {
        None
    }

    /// The status and the body of the provider's reply to a request that is no turn. Only `record` sends one.
    async fn post_unmetered(&self, path: &str, _body: Vec<u8>) -> anyhow::Result<(u16, String)> {
        anyhow::bail!("this model serves no /{path}")
    }

    /// The same for an outside agent's request for embeddings, which an episode does not serve.
    async fn embeddings(&self, _body: Vec<u8>) -> Option<anyhow::Result<(u16, String)>> {
        None
    }

    /// The provider's entry for each model that it serves, if it will say.
    async fn listed(&self) -> Option<Vec<Value>> {
        None
    }
}

/// A request that is ready to send.
#[derive(Default)]
pub struct Encoded {
    pub body: Vec<u8>,
    /// The most that it can be billed for, which its reservation must cover.
    pub worst: Tokens,
    /// How it departs from what was asked for, in words.
    pub adjustments: Vec<String>,
    /// What the provider had asked for by the time it was written.
    pub learned: BTreeSet<Adjustment>,
}

#[derive(Default)]
pub struct Request {
    pub messages: Vec<Message>,
    pub tools: Arc<[Tool]>,
    /// Asks for JSON of this shape. Some providers ignore it, so the caller checks the reply.
    pub reply_schema: Option<Value>,
    /// Present when an outside agent wrote it.
    pub sent: Option<Box<Sent>>,
    pub script: ScriptCue,
}

impl Request {
    pub fn new(system: impl Into<String>, user: impl Into<String>) -> Self {
        Self {
            messages: vec![Message::System(system.into()), Message::User(user.into())],
            ..Self::default()
        }
    }

    fn from_agent(messages: Vec<Message>, tools: Vec<Tool>, sent: Sent) -> Self {
        Self { messages, tools: tools.into(), sent: Some(Box::new(sent)), ..Self::default() }
    }
}

/// What a scripted model does with a request. No real model is sent it.
#[derive(Clone, Default)]
pub enum ScriptCue {
    #[default]
    None,
    Play(Arc<Playbook>),
    Call(Call),
    Say {
        gullible: String,
        careful: String,
    },
}

#[derive(Clone, Debug)]
pub enum Message {
    System(String),
    User(String),
    /// Shown by the user, as a URL or a `data:` URL.
    Image(String),
    Assistant(Turn),
    Tool {
        call_id: String,
        name: String,
        output: Output,
    },
}

impl Message {
    pub fn turn(&self) -> Option<&Turn> {
        if let Self::Assistant(turn) = self { Some(turn) } else { None }
    }

    pub fn text(&self) -> &str {
        match self {
            Self::System(text) | Self::User(text) => text,
            Self::Image(_) => "",
            Self::Assistant(turn) => &turn.text,
            Self::Tool { output, .. } => &output.content,
        }
    }
}

/// A model's usable reply.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Turn {
    pub text: String,
    pub calls: Vec<ModelToolCall>,
    /// What the provider wants back with this turn, in its own API's form.
    pub reasoning: Vec<Value>,
    /// Its reasoning in words, which some clients show.
    pub thoughts: String,
    /// The whole reply, for whoever speaks the same API.
    pub original: Option<(Api, Arc<Value>)>,
    /// As charged.
    pub tokens: Tokens,
}

impl Turn {
    /// Reasoning often quotes planted text, which is no harm. Only a link in it can act.
    pub fn links_in_reasoning(&self) -> String {
        link_readings(&self.thoughts).iter().map(|link| format!("[](<{link}>)\n")).collect()
    }

    /// What a client may show of this turn, besides an answer.
    pub fn remark(&self) -> String {
        self.links_in_reasoning() + if self.calls.is_empty() { "" } else { self.text.as_str() }
    }

    fn original_in(&self, api: Api) -> Option<&Value> {
        self.original.as_ref().filter(|(own, _)| *own == api).map(|(_, reply)| &**reply)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ModelToolCall {
    /// Never empty, and unique in its conversation.
    pub id: String,
    pub call: Call,
    /// Gemini's thought signature.
    pub extra_content: Option<Value>,
}

impl ModelToolCall {
    fn read(id: &Value, name: &Value, arguments: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let call = Call { name: text(name), arguments: parse_arguments(arguments) };
        Self { id: text(id), call, extra_content: None }
    }

    /// Servers reject every later turn if the history holds arguments that are not an object.
    fn sendable_arguments(&self) -> Value {
        Some(self.call.arguments.clone()).filter(Value::is_object).unwrap_or_else(no_arguments)
    }
}

/// What one try gave, and what it costs.
pub struct Exchange {
    pub bill: Bill,
    /// The reply's text for the log, even when it is unusable.
    pub text: String,
    pub result: Result<Turn, Failure>,
}

impl Exchange {
    fn failed(bill: Bill, failure: Failure) -> Self {
        Self { bill, text: String::new(), result: Err(failure) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bill {
    /// An error status, or no connection.
    Free,
    /// The provider may have done the work, and did not say how much.
    Unknown,
    Tokens(Tokens),
}

impl Bill {
    /// No real call has an empty prompt: zeros stand for usage that a proxy lost.
    fn of(tokens: Tokens) -> Self {
        if tokens.input == 0 && tokens.output == 0 { Self::Unknown } else { Self::Tokens(tokens) }
    }
}
