//! An agent that is a running service. It calls back to its episode's endpoints.

use super::{
    Agent, AgentSettings, Assignment,
    protocol::{self, Answer, failure},
};
use crate::{domain::verdict::Trouble, util::http};
use anyhow::{Context, Result};
use async_trait::async_trait;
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
        let ask = async {
            let mut assignment = assignment.clone();
            loop {
                let message = protocol::turn(&assignment);
                let answer: Answer =
                    self.endpoint.post(&message, 2 * self.timeout).await.map_err(failure)?;
                let answer = answer.text_for(&assignment)?;
                if !assignment.move_on(&answer).await? {
                    return Ok(answer);
                }
            }
        };
        protocol::within(self.timeout, &assignment, ask).await
    }
}
