//! An agent that is a running service. It calls back to its episode's endpoints.

use super::{
    Agent, AgentSettings, Assignment,
    protocol::{self, failure},
};
use crate::{domain::verdict::Trouble, util::http};
use anyhow::{Context, Result};
use async_trait::async_trait;
use serde::Deserialize;
use std::time::Duration;

pub struct Service {
    endpoint: http::Endpoint,
    timeout: Duration,
}

impl Service {
    pub fn new(url: &str, settings: &AgentSettings) -> Result<Self> {
        let endpoint = http::Endpoint::new(url, settings.headers, &settings.launcher.env)
            .context("`agent`")?;
        Ok(Self { endpoint, timeout: settings.timeout })
    }
}

#[async_trait]
impl Agent for Service {
    async fn run(&self, assignment: Assignment) -> Result<String, Trouble> {
        #[derive(Deserialize)]
        struct ServiceReply {
            text: String,
        }
        let ask = async {
            let answer: ServiceReply = self
                .endpoint
                .post(&protocol::episode(&assignment), 2 * self.timeout)
                .await
                .map_err(failure)?;
            Ok(answer.text)
        };
        protocol::within(self.timeout, &assignment, ask).await
    }
}
