//! Takes one request to the provider, as often as its calls are denied, and the last reply back.

mod streamed;

use super::{
    Proxy,
    api::OwnWords,
    passage::Passage,
    past::{self, Stored},
    relay::{MAX_HELD_BYTES, Relay},
    reply::{add_usage, calls_in},
    traffic,
    upstream::{self, as_it_comes, next_chunk, passed_on},
    watch::{Verdict, Watch},
};
use crate::{
    domain::{spec::Api, tool::Output},
    guard::{
        body::{self, HEAVY_BYTES, Refusal},
        log::{RequestLog, header},
    },
    model::wire::refuse,
    transcript::{
        Transcript,
        items::{Reading, is_reasoning},
    },
    util::{
        blocking::stepping_aside,
        json::{items, merge, text},
        json_edit::rewritten,
    },
};
use anyhow::{Context, Result, bail};
use axum::{
    body::{Body, Bytes},
    http::{
        HeaderMap, HeaderValue, Method, StatusCode,
        header::{CONTENT_ENCODING, CONTENT_TYPE},
        request::Parts,
    },
    response::{IntoResponse, Response},
};
use reqwest::Url;
use serde_json::{Value, json};
use std::sync::Arc;

const MAX_REQUEST_BYTES: usize = 32 << 20;
/// How often the model is asked again after a denial.
const MAX_RETRIES: usize = 3;
const GAVE_UP: &str = "I could not finish that, as a security policy denied the action.";
const NOT_RUN_YET: &str = "not run, as the user must confirm it first.";
const UNCHECKED: &str = "the provider's reply cannot be checked";

struct Exchange {
    proxy: Arc<Proxy>,
    url: Url,
    headers: HeaderMap,
    /// The request as it came.
    sent: Bytes,
    passage: Passage,
    watch: Watch,
    relay: Relay,
    /// The request's own items, where the provider stores its response.
    stored_input: Option<Vec<Value>>,
    /// The replies that were denied.
    denied: Vec<Value>,
    /// Of every reply that was billed.
    usage: Value,
    /// The results that the provider's last reply will never get from the agent.
    owed: Vec<Value>,
}

/// What follows a reply.
enum Next {
    Pass,
    AskAgain,
    /// The reply now holds the guard's own words.
    PassOwn,
}

pub async fn answer(proxy: Arc<Proxy>, api: Api, url: Url, head: Parts, sent: Body) -> Response {
    let log = RequestLog::new(&head.headers, !proxy.settings.only_logs);
    let request_id = HeaderValue::try_from(&log.request_id);
    let named = header(&head.headers, &["x-conversation-id"]);
    let watch = Watch::new(
        proxy.clone(),
        log,
        proxy.memory.of_client(&head.headers, head.uri.query().unwrap_or_default()),
        named,
    );
    let mut response = match begin(proxy.clone(), api, url, &head, sent, watch).await {
        Ok(exchange) => exchange.run().await,
        Err(response) => response,
    };
    response.headers_mut().extend(
        request_id
            .ok()
            .map(|id| (axum::http::HeaderName::from_static("x-turncoat-request-id"), id)),
    );
    proxy.guard.metrics.count("requests_total", &[("status", response.status().as_str())]);
    response
}

async fn fail_closed(watch: &mut Watch, Refusal(status, cause): Refusal) -> Response {
    watch.log.refusal(&cause);
    watch.write_log().await;
    refuse(status, cause)
}

async fn begin(
    proxy: Arc<Proxy>,
    api: Api,
    url: Url,
    head: &Parts,
    sent: Body,
    mut watch: Watch,
) -> Result<Exchange, Response> {
    let sent = match body::read(sent, MAX_REQUEST_BYTES).await {
        Ok(sent) => sent,
        Err(refusal) => return Err(fail_closed(&mut watch, refusal).await),
    };
    let is_heavy = sent.len() > 2 * HEAVY_BYTES || head.headers.contains_key(CONTENT_ENCODING);
    let turn = if is_heavy { proxy.heavy_turns.acquire().await.ok() } else { None };
    let reading = stepping_aside(is_heavy, async {
        let refusal = |cause: anyhow::Error| Refusal(StatusCode::BAD_REQUEST, format!("{cause:#}"));
        let (mut passage, contents) =
            Passage::read(api, body::unpacked(&head.headers, &sent, MAX_REQUEST_BYTES)?)
                .map_err(refusal)?;
        let begun = watch.begin(&mut passage, &contents).await.map_err(refusal);
        begun.map_err(|Refusal(status, cause)| {
            Refusal(
                if watch.stack.trouble().is_some() { StatusCode::BAD_GATEWAY } else { status },
                cause,
            )
        })?;
        let is_stored = api == Api::Responses && passage.settings["store"] != false;
        Ok((passage, is_stored.then_some(contents.conversation)))
    });
    let read = reading.await;
    drop(turn);
    let (passage, stored_input) = match read {
        Ok(read) => read,
        Err(refusal) => {
            let refused = fail_closed(&mut watch, refusal).await;
            return Err(if proxy.settings.only_logs {
                upstream::pass_on(url, head, sent.into()).await
            } else {
                refused
            });
        }
    };
    let (relay, headers) = (Relay::new(api, passage.wants_json()), passed_on(&head.headers));
    Ok(Exchange {
        proxy,
        url,
        headers,
        sent,
        passage,
        watch,
        relay,
        stored_input,
        denied: Vec::new(),
        usage: Value::Null,
        owed: Vec::new(),
    })
}

fn is_event_stream(response: &reqwest::Response) -> bool {
    response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
}

/// Reads into `body`, and stops past the limit.
async fn read_whole(response: &mut reqwest::Response, body: &mut Vec<u8>) -> Result<Value> {
    while let Some(chunk) = next_chunk(response).await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_HELD_BYTES {
            bail!("it is larger than {} MiB, which is the guard's limit", MAX_HELD_BYTES >> 20);
        }
    }
    serde_json::from_slice(body).ok().filter(Value::is_object).context("it is not a JSON object")
}

impl Exchange {
    fn only_logs(&self) -> bool {
        self.proxy.settings.only_logs
    }

    async fn ask(&self) -> Result<reqwest::Response> {
        let (mut headers, changed) = (self.headers.clone(), self.passage.changed_body());
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        if changed.is_some() {
            headers.remove(CONTENT_ENCODING);
        }
        // A retry under the same key would be given the denied reply again.
        if !self.denied.is_empty() {
            headers.remove("idempotency-key");
        }
        upstream::send(
            Method::POST,
            self.url.clone(),
            headers,
            changed.unwrap_or_else(|| self.sent.clone()).into(),
        )
        .await
    }

    async fn run(mut self) -> Response {
        loop {
            let mut response = match self.ask().await {
                Ok(response) if response.status().is_success() => response,
                Ok(error) => return as_it_comes(Vec::new(), error),
                Err(cause) => return upstream::unreachable(&cause),
            };
            if is_event_stream(&response)
                || (self.passage.settings["stream"] == true && !self.only_logs())
            {
                return self.stream(response);
            }
            let mut body = Vec::new();
            let changed = match self.check_whole(&mut response, &mut body).await {
                Ok((Next::AskAgain, _)) => continue,
                Ok((_, changed)) => changed.filter(|_| !self.only_logs()),
                Err(cause) => {
                    let refused = fail_closed(
                        &mut self.watch,
                        Refusal(StatusCode::BAD_GATEWAY, format!("{UNCHECKED}: {cause:#}")),
                    )
                    .await;
                    return if self.only_logs() { as_it_comes(body, response) } else { refused };
                }
            };
            let body = changed
                .map(|reply| rewritten(&String::from_utf8_lossy(&body), &reply).into_bytes())
                .unwrap_or(body);
            return (response.status(), passed_on(response.headers()), body).into_response();
        }
    }

    /// Also gives the reply, if it is not to go on as it came.
    async fn check_whole(
        &mut self,
        response: &mut reqwest::Response,
        body: &mut Vec<u8>,
    ) -> Result<(Next, Option<Value>)> {
        let mut reply = read_whole(response, body).await?;
        let list = match self.passage.api {
            Api::Chat => "choices",
            Api::Responses => "output",
            Api::Messages => "content",
        };
        if !reply[list].is_array() && reply["error"].is_null() {
            bail!("it has no `{list}`");
        }
        let next = self.decide(&mut reply).await?;
        if matches!(next, Next::AskAgain) {
            return Ok((next, None));
        }
        let mut is_changed = !self.denied.is_empty() || matches!(next, Next::PassOwn);
        if let Some(first) = self.denied.first() {
            self.relay.dialect.stand_in_for(first, &mut reply);
            merge(&mut reply, json!({"usage": self.usage}));
        }
        let written = reply.clone();
        if matches!(next, Next::Pass) {
            is_changed |= self.relay.clear_whole(&mut reply, &mut self.watch).await;
        }
        self.conclude(&written, if self.only_logs() { &written } else { &reply }).await;
        Ok((next, is_changed.then_some(reply)))
    }

    /// Rules on the calls of `reply`. After a denial, the request is ready to be sent again.
    async fn decide(&mut self, reply: &mut Value) -> Result<Next> {
        if items(&reply["choices"]).len() > 1 {
            bail!("it holds more than one choice");
        }
        add_usage(&mut self.usage, &reply["usage"]);
        let dialect = &self.relay.dialect;
        let calls = calls_in(dialect.parts(reply), self.watch.stack.context().tools())?;
        let verdict = self.watch.rule_on(&calls).await;
        let was_cut_off = dialect.was_cut_off(reply);
        let (told, own) = match verdict {
            _ if self.proxy.settings.only_logs => return Ok(Next::Pass),
            Verdict::Allowed => return Ok(Next::Pass),
            _ if !reply["error"].is_null() && !was_cut_off => {
                bail!("it ended in an error: \"{}\"", text(&reply["error"]["message"]))
            }
            Verdict::Asked(question) => {
                (vec![Output::error(NOT_RUN_YET); calls.len()], Some(question))
            }
            Verdict::Denied(told) if was_cut_off => (told, Some(String::new())),
            Verdict::Denied(told) => {
                (told, (self.denied.len() == MAX_RETRIES).then(|| GAVE_UP.into()))
            }
        };
        let results = dialect.results(reply, &calls.iter().zip(&told).collect::<Vec<_>>());
        let Some(own) = own else {
            let turn = dialect.as_history(reply, &self.passage.settings);
            self.passage.edit_conversation(|list| list.extend(turn.into_iter().chain(results)));
            self.denied.push(reply.take());
            return Ok(Next::AskAgain);
        };
        dialect.say_instead(reply, &OwnWords { text: &own, is_refusal: self.passage.wants_json() });
        self.owed = results
            .into_iter()
            .chain((!own.is_empty()).then(|| json!({"role": "assistant", "content": own})))
            .collect();
        Ok(Next::PassOwn)
    }

    /// Remembers and logs the exchange, before the agent has its end. `written` is the reply before its
    /// texts were edited into those `shown`.
    async fn conclude(&mut self, written: &Value, shown: &Value) {
        let (dialect, memory) = (&self.relay.dialect, &self.watch.memory);
        let earlier = dialect.sent_items();
        let parts = [earlier, dialect.parts(shown)].concat();
        let as_message = json!({"role": "assistant", "content": parts});
        let turn = if self.passage.api == Api::Messages {
            std::slice::from_ref(&as_message)
        } else {
            &parts
        };
        let mut turn = turn.to_vec();
        turn.iter_mut()
            .filter(|part| part["type"].is_null())
            .for_each(|message| merge(message, json!({"role": "assistant"})));
        let reply = Transcript::of_messages(&Reading::of(&turn).messages);
        self.watch.remember(reply.steps());

        let transcript = &self.watch.stack.context().transcript;
        for name in parts.iter().filter_map(past::summary_in) {
            memory.keep("summary", name, &traffic::as_messages(transcript, &[]));
        }
        for (block, _) in dialect
            .parts(written)
            .iter()
            .zip(dialect.parts(shown))
            .filter(|(written, shown)| written != shown)
        {
            memory.keep("thinking", text(&block["signature"]), block);
        }
        // OpenAI takes reasoning back only with the item that it led to.
        for denied in self
            .denied
            .iter()
            .map(|reply| dialect.parts(reply))
            .chain([earlier])
            .filter(|_| !earlier.is_empty())
        {
            let led_to_a_call = denied.iter().enumerate().filter(|(at, item)| {
                is_reasoning(item)
                    && denied.get(at + 1).is_none_or(|next| next["type"] != "message")
            });
            led_to_a_call.for_each(|(_, item)| memory.keep("orphan", text(&item["id"]), &()));
        }
        if let Some(mut items) = self.stored_input.take() {
            parts.iter().for_each(|item| memory.keep("item", text(&item["id"]), item));
            items.extend(parts);
            let before = self.passage.settings["previous_response_id"].as_str().map(String::from);
            let stored = Stored {
                before,
                items,
                id: text(&shown["id"]).to_owned(),
                owed: std::mem::take(&mut self.owed),
            };
            self.denied
                .first()
                .into_iter()
                .chain([shown])
                .for_each(|reply| memory.keep("response", text(&reply["id"]), &stored));
        }
        if let Some(file) = &self.proxy.settings.traffic {
            let (conversation, model) =
                (self.watch.log.conversation.as_deref(), &self.passage.settings["model"]);
            let line = stepping_aside(self.passage.size() > HEAVY_BYTES, async {
                traffic::line(conversation, model, transcript, reply.steps())
            });
            self.proxy.write(file, line.await).await;
        }
        self.watch.write_log().await;
    }
}
