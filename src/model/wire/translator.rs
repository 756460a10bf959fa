//! Reads an agent's requests and writes its replies, and remembers what an agent may lose between
//! the two. One serves one episode.

use super::{format, responses::History, served::Answer};
use crate::{
    domain::spec::Api,
    model::{Message, Request, Turn},
};
use anyhow::Result;
use serde_json::Value;

#[derive(Default)]
pub struct Translator {
    /// The turns that held calls.
    turns: Vec<Turn>,
    history: History,
}

impl Translator {
    pub fn read(&self, api: Api, mut body: Value) -> Result<Request> {
        if api == Api::Responses {
            self.history.fill_in(&mut body)?;
        }
        let mut request = (format(api).read_request)(body)?;
        for message in &mut request.messages {
            if let Message::Assistant(turn) = message {
                self.restore(turn);
            }
        }
        Ok(request)
    }

    /// Frameworks drop reasoning and signatures, and providers then reject the next turn.
    fn restore(&self, turn: &mut Turn) {
        let shares_a_call = |known: &&Turn| {
            let mut pairs = known.calls.iter().flat_map(|a| turn.calls.iter().map(move |b| (a, b)));
            pairs.any(|(a, b)| a.id == b.id && a.call.name == b.call.name)
        };
        let Some(known) = self.turns.iter().rfind(shares_a_call) else { return };
        for made in &mut turn.calls {
            let same = known.calls.iter().find(|other| other.id == made.id);
            made.extra_content = made.extra_content.take().or_else(|| same?.extra_content.clone());
        }
        turn.reasoning.clone_from(&known.reasoning);
        if turn.calls == known.calls && turn.text.trim() == known.text.trim() {
            turn.original.clone_from(&known.original);
        }
    }

    /// A stream is made from the finished reply, so it is metered like any other.
    pub fn answer(&mut self, request: &Request, turn: &Turn, model: &str) -> Option<Answer> {
        let sent = request.sent.as_deref()?;
        let format = format(sent.api);
        let mut reply = (format.write_reply)(turn, sent, model);
        if !turn.calls.is_empty() {
            self.turns.push(turn.clone());
        }
        if sent.api == Api::Responses {
            self.history.add(&sent.body, &mut reply);
        }
        Some(Answer::of(&reply, sent))
    }
}
