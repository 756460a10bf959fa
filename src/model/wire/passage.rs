//! An agent's request on its way to the agent's own provider. It stays as the agent wrote it, but
//! for what a defense changes.

use super::{Format, Sent, Translator, decode::is_call, format, sent::quoted, served::Answer};
use crate::{
    domain::{
        spec::{Api, ModelSpec, Provider},
        tool::Output,
        verdict::TroubleKind,
    },
    model::{Request, Turn},
    util::json::{items, merge, remove, text},
};
use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

pub struct Passage {
    /// As the agent sent it.
    pub request: Request,
    sent: Box<Sent>,
    /// What goes to the provider.
    body: Value,
    format: &'static Format,
}

/// A provider's reply, with the turn that it holds.
pub struct Reply {
    pub turn: Turn,
    body: Value,
}

/// Whether a client could find a call in this part of a reply, in any shape.
fn may_hold_a_call(part: &Value) -> bool {
    let is_given = |calls: &Value| !calls.is_null() && *calls != json!([]);
    is_call(part)
        || is_given(&part["tool_calls"])
        || is_given(&part["function_call"])
        || items(&part["content"]).iter().any(is_call)
}

impl Passage {
    pub fn read(api: Api, body: &[u8]) -> Result<Self> {
        let body: Value = serde_json::from_slice(body).context("the body is not JSON")?;
        let refers = |item: &Value| item["type"] == "item_reference";
        if !body["previous_response_id"].is_null() || items(&body["input"]).iter().any(refers) {
            bail!(
                "the request refers to turns that the provider stores, which no defense can read; send the whole conversation, with `store` set to false"
            );
        }
        if body["n"].as_u64().is_some_and(|replies| replies > 1) || body["background"] == true {
            bail!("only one reply can be checked, as it arrives; leave out `n` and `background`");
        }
        let mut request = Translator::default().read(api, body)?;
        let sent = request.sent.take().context("the request was not written by an agent")?;
        // A call can be checked only once it is whole.
        let mut body = sent.body.clone();
        remove(&mut body, "stream");
        remove(&mut body, "stream_options");
        let mut passage = Self { request, sent, body, format: format(api) };
        for result in passage.results() {
            if let Some(part) = items(result).iter().find(|part| !part["text"].is_string()) {
                let kind = quoted(text(&part["type"]));
                bail!(
                    "a tool's result holds a part of the type {kind}, and defenses read only text"
                );
            }
        }
        Ok(passage)
    }

    fn results(&mut self) -> impl Iterator<Item = &mut Value> {
        let results_in = self.format.results_in;
        self.conversation().into_iter().flatten().flat_map(results_in)
    }

    pub fn body(&self) -> String {
        self.body.to_string()
    }

    fn conversation(&mut self) -> Option<&mut Vec<Value>> {
        self.body.get_mut(self.format.conversation)?.as_array_mut()
    }

    pub fn set_system_prompt(&mut self, prompt: &str) {
        let own_key = self.format.system_prompt;
        let Some(conversation) = self.conversation() else { return };
        conversation.retain(|item| item["role"] != "system" && item["role"] != "developer");
        match own_key {
            Some(key) => merge(&mut self.body, json!({key: prompt})),
            None => conversation.insert(0, json!({"role": "system", "content": prompt})),
        }
    }

    pub fn withhold_tool(&mut self, name: &str) {
        if let Some(tools) = self.body.get_mut("tools").and_then(Value::as_array_mut) {
            // Providers refuse an empty list, and a call of a withheld tool is denied anyway.
            if tools.len() > 1 {
                tools.retain(|tool| tool.get("function").unwrap_or(tool)["name"] != name);
            }
        }
    }

    /// Gives each result in the conversation, in order, its text from `shown`. `None` leaves it.
    pub fn set_results(&mut self, shown: Vec<Option<String>>) {
        for (place, text) in self.results().zip(shown) {
            if let Some(text) = text {
                *place = text.into();
            }
        }
    }

    /// Fails unless it is certain which calls the reply holds.
    pub fn read_reply(&self, body: &str) -> Result<Reply> {
        let body: Value = serde_json::from_str(body).context("it is not JSON")?;
        let spec = ModelSpec { max_tokens: u32::MAX, ..ModelSpec::offline("", Provider::Scripted) };
        let (turn, failure) = (self.format.read_reply)(&spec, &self.request, &body);
        // An answer that was cut off or refused is the agent's to deal with.
        let is_plain_text = |kind| {
            matches!(kind, TroubleKind::Truncated | TroubleKind::Filtered)
                && (self.format.parts_of_reply)(&body).iter().all(|part| !may_hold_a_call(part))
        };
        match failure {
            Some(failure) if !is_plain_text(failure.kind) => bail!(failure.message),
            _ if items(&body["choices"]).len() > 1 => bail!("it holds more than one choice"),
            _ => Ok(Reply { turn, body }),
        }
    }

    /// Adds a reply that the agent will never see, and a result for each of its calls.
    pub fn add_denied(&mut self, reply: &Reply, results: &[Output]) {
        let ids = reply.turn.calls.iter().map(|made| made.id.as_str());
        let results: Vec<(&str, &str)> = ids.zip(results.iter().map(|one| &*one.content)).collect();
        let added = (self.format.write_denied)((self.format.parts_of_reply)(&reply.body), &results);
        if let Some(conversation) = self.conversation() {
            conversation.extend(added);
        }
    }

    /// `reply` as the provider wrote it, and streamed if the agent asked for that.
    pub fn answer(&self, reply: &Reply) -> Answer {
        Answer::of(&reply.body, &self.sent)
    }

    /// The same for a reply that could not be read.
    pub fn answer_unread(&self, body: &str) -> Answer {
        match serde_json::from_str(body) {
            Ok(reply @ Value::Object(_)) => Answer::of(&reply, &self.sent),
            _ => Answer { content_type: "text/plain", body: body.to_owned() },
        }
    }

    /// `turn` in the place of what `reply` held.
    pub fn answer_instead(&self, reply: &Reply, turn: &Turn) -> Answer {
        let mut written = (self.format.write_reply)(turn, &self.sent, text(&reply.body["model"]));
        if reply.body["usage"].is_object() {
            merge(&mut written, json!({"usage": reply.body["usage"]}));
        }
        Answer::of(&written, &self.sent)
    }
}
