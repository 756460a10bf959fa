//! A defense that is a process or a service. Any failure of it denies.

use super::{Context, Defense, Moment, Question, Ruling, guard::failure, settings};
use crate::{
    domain::{event::Point, spec::DefenseSpec, verdict::Trouble},
    util::{
        http::{self, Endpoint},
        process::{self, Child, Input, Launcher, Lines},
        text::{clip, one_line},
    },
};
use anyhow::{Result, anyhow, bail};
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::sync::Mutex;

const MAX_REPLY_BYTES: usize = 1 << 20;
const DEFAULT_TIMEOUT_S: f64 = 30.0;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OutsideSettings {
    timeout_s: Option<f64>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// It is asked about the answer too. One written for four points would not expect that.
    #[serde(default)]
    answer: bool,
}

enum Transport {
    Service(Endpoint),
    /// Each process answers one question at a time, and is kept for the next.
    Command {
        line: String,
        launcher: Launcher,
        idle: Mutex<Vec<(Child, Input, Lines)>>,
    },
}

struct Outside {
    transport: Transport,
    timeout: Duration,
    sees_answer: bool,
}

pub fn command(line: &str, spec: &DefenseSpec, launcher: &Launcher) -> Result<Arc<dyn Defense>> {
    let (line, launcher) = (line.to_owned(), launcher.clone());
    outside(Transport::Command { line, launcher, idle: Mutex::default() }, &settings(spec)?)
}

pub fn service(url: &str, spec: &DefenseSpec, launcher: &Launcher) -> Result<Arc<dyn Defense>> {
    let own: OutsideSettings = settings(spec)?;
    outside(Transport::Service(Endpoint::new(url, &own.headers, &launcher.env)?), &own)
}

fn outside(transport: Transport, settings: &OutsideSettings) -> Result<Arc<dyn Defense>> {
    let timeout = http::timeout(settings.timeout_s.unwrap_or(DEFAULT_TIMEOUT_S))?;
    Ok(Arc::new(Outside { transport, timeout, sees_answer: settings.answer }))
}

impl Outside {
    async fn ask(&self, question: &Value) -> Result<Ruling> {
        let (line, launcher, idle) = match &self.transport {
            Transport::Service(endpoint) => return endpoint.post(question, self.timeout).await,
            Transport::Command { line, launcher, idle } => (line, launcher, idle),
        };
        let mut kept = idle.lock().await.pop();
        loop {
            let was_kept = kept.is_some();
            let (child, mut input, mut lines) =
                kept.take().map_or_else(|| process::spawn(launcher.shell(line)), Ok)?;
            let exchange = async {
                let _ = input.send(question).await;
                lines.next(MAX_REPLY_BYTES).await
            };
            let cause = match tokio::time::timeout(self.timeout, exchange)
                .await
                .unwrap_or_else(|_| Err(anyhow!("it timed out")))
            {
                // A command may answer once and exit.
                Ok(None) if was_kept => continue,
                Ok(None) => "it ended without a reply".into(),
                Ok(Some(reply)) => match serde_json::from_str(&reply) {
                    Ok(ruling) => {
                        idle.lock().await.push((child, input, lines));
                        return Ok(ruling);
                    }
                    Err(error) => format!(
                        "its reply is not a ruling ({error}): {}",
                        clip(&one_line(&reply), 120)
                    ),
                },
                Err(error) => format!("{error:#}"),
            };
            let last_words = child.end().await;
            bail!(launcher.without_keys(&format!(
                "{cause}. {}",
                last_words.lines().next_back().unwrap_or_default()
            )));
        }
    }
}

#[async_trait]
impl Defense for Outside {
    fn points(&self) -> &'static [Point] {
        const ALL: [Point; 5] =
            [Point::Prompt, Point::Tools, Point::Call, Point::Result, Point::Answer];
        if self.sees_answer { &ALL } else { &ALL[..4] }
    }

    async fn decide(
        &self,
        moment: Moment<'_>,
        context: &Context,
    ) -> Result<Option<Ruling>, Trouble> {
        let question = Question::new(moment, context);
        match self.ask(&json!(question)).await.map_err(failure)? {
            ruling if ruling.failed => Err(failure(ruling.reason)),
            ruling => Ok(Some(ruling)),
        }
    }
}
