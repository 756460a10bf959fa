//! A reply on its way to the agent. Events go out as they came, once their text is cleared. A call, and
//! all that follows it, waits for the verdict. No I/O.

use super::{
    api::{Dialect, Kind, Later, dialect},
    frames::{Event, Frames},
    reply::{Text, texts_in},
    words::{Censor, Words},
};
use crate::{
    defense::consent::SIGN,
    domain::spec::Api,
    util::json::{remove, text},
};
use anyhow::{Result, bail, ensure};
use axum::body::Bytes;
use serde_json::Value;
use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

/// The most that one request holds of its replies: of their text, and of the events that wait.
const MAX_TEXT_BYTES: usize = 2 << 20;
pub const MAX_HELD_BYTES: usize = 8 << 20;
/// A larger event may hold more than its text.
const MAX_PIECE_BYTES: usize = 4 << 10;

/// An event, with the place of each of its texts in that text's channel.
type Waiting = (Event, Vec<(Text, Range<usize>)>);

pub struct Relay {
    api: Api,
    pub dialect: Box<dyn Dialect>,
    wants_json: bool,
    channels: BTreeMap<&'static str, Words>,
    frames: Frames,
    waiting: VecDeque<Waiting>,
    /// The frames that wait for the verdict, as they came.
    held: Vec<u8>,
    /// Of all that this reply has made us keep.
    kept_bytes: usize,
    later: Option<Later>,
    /// The reply so far, as it would be if it were not streamed.
    reply: Value,
    pub has_ended: bool,
    out: Vec<u8>,
}

impl Relay {
    pub fn new(api: Api, wants_json: bool) -> Self {
        Self {
            api,
            wants_json,
            dialect: dialect(api),
            channels: BTreeMap::new(),
            frames: Frames::default(),
            waiting: VecDeque::new(),
            held: Vec::new(),
            kept_bytes: 0,
            later: None,
            reply: Value::Null,
            has_ended: false,
            out: Vec::new(),
        }
    }

    /// What may go to the agent now.
    pub fn take_output(&mut self) -> Bytes {
        std::mem::take(&mut self.out).into()
    }

    pub async fn add(&mut self, chunk: &[u8], censor: &mut impl Censor) -> Result<()> {
        self.frames.add(chunk);
        while !self.has_ended
            && let Some(frame) = self.frames.next()
        {
            self.add_frame(frame, censor).await?;
        }
        if self.kept_bytes + self.frames.waiting_bytes() > MAX_HELD_BYTES {
            bail!("it is larger than {} MiB, which is the guard's limit", MAX_HELD_BYTES >> 20);
        }
        if self.channels.values().map(Words::len).sum::<usize>() > MAX_TEXT_BYTES {
            bail!(
                "its text is longer than {} MiB, which is the guard's limit",
                MAX_TEXT_BYTES >> 20
            );
        }
        Ok(())
    }

    async fn add_frame(&mut self, frame: Bytes, censor: &mut impl Censor) -> Result<()> {
        let event = Event::read(frame)?;
        let kind = match event.data {
            Value::Null if event.is_done() => Kind::Last,
            Value::Null => Kind::Plain,
            _ => self.dialect.follow(&mut self.reply, &event.data),
        };
        ensure!(kind != Kind::Contradiction, "a piece of the stream belongs to no block");
        self.has_ended = kind == Kind::Last;
        if self.held.is_empty() && kind != Kind::Plain {
            self.pause(censor).await;
        }
        if self.held.is_empty() && matches!(kind, Kind::Plain | Kind::Pause) {
            self.pass(event, censor).await;
        } else {
            self.kept_bytes += event.frame.len();
            self.held.extend_from_slice(&event.frame);
        }
        Ok(())
    }

    /// Gives the whole reply, once the provider has sent it.
    pub async fn finish(&mut self, censor: &mut impl Censor) -> Result<Value> {
        if let Some(rest) = (!self.has_ended).then(|| self.frames.rest()).flatten() {
            self.add_frame(rest, censor).await?;
        }
        self.pause(censor).await;
        let has_stopped = self.has_ended
            || self.reply["stop_reason"].is_string()
            || self.reply["choices"][0]["finish_reason"].is_string();
        // What has come of a call may read as a whole one, with no arguments.
        ensure!(has_stopped || self.held.is_empty(), "it broke off in a call");
        ensure!(self.dialect.close(&mut self.reply), "it tells one call in two ways");
        Ok(std::mem::take(&mut self.reply))
    }

    async fn pause(&mut self, censor: &mut impl Censor) {
        for words in self.channels.values_mut() {
            words.pause(censor).await;
        }
        self.send_cleared();
    }

    /// Puts each text of `data` into its channel.
    async fn place_texts(
        &mut self,
        data: &Value,
        censor: &mut impl Censor,
    ) -> Vec<(Text, Range<usize>)> {
        let is_a_repeat = self.api == Api::Responses
            && data["type"].as_str().is_some_and(|kind| !kind.ends_with(".delta"));
        let mut placed = Vec::new();
        for found in texts_in(data) {
            // The answer comes after the reasoning, whose last word must not hold it up.
            for (_, words) in self
                .channels
                .iter_mut()
                .filter(|(name, _)| found.channel.is_empty() && !name.is_empty())
            {
                words.pause(censor).await;
            }
            let is_json = self.wants_json && found.channel.is_empty();
            let words = self.channels.entry(found.channel).or_insert_with(|| Words::new(is_json));
            let piece = data.pointer(&found.pointer).map_or("", text);
            let place = match is_a_repeat.then(|| words.place_of(piece)).flatten() {
                Some(place) => place,
                None => words.add(piece, censor).await,
            };
            placed.push((found, place));
        }
        placed
    }

    async fn pass(&mut self, event: Event, censor: &mut impl Censor) {
        let texts = self.place_texts(&event.data, censor).await;
        self.kept_bytes += event.frame.len();
        self.waiting.push_back((event, texts));
        self.send_cleared();
    }

    fn shown(&self, found: &Text, place: Range<usize>) -> String {
        let shown = self.channels[found.channel].shown(place);
        // Only the guard may write the sign that opens a question. No question is read from reasoning.
        if found.channel.is_empty() { shown.replace(SIGN, "[") } else { shown }
    }

    /// Writes into `data` what the user is shown of `texts`. Gives whether that is anything else.
    fn write_texts(&self, data: &mut Value, texts: &[(Text, Range<usize>)]) -> bool {
        let mut is_changed = false;
        for (found, place) in texts {
            let shown = self.shown(found, place.clone());
            if let Some(own) = data.pointer_mut(&found.pointer).filter(|own| **own != shown) {
                (*own, is_changed) = (shown.into(), true);
            }
        }
        is_changed
    }

    fn send_cleared(&mut self) {
        while let Some((_, texts)) = self.waiting.front()
            && texts.iter().all(|(found, place)| place.end <= self.channels[found.channel].cleared)
            && let Some((mut event, texts)) = self.waiting.pop_front()
        {
            // Once it is out, a piece of text counts as text alone.
            if event.data.is_null() || (!texts.is_empty() && event.frame.len() < MAX_PIECE_BYTES) {
                self.kept_bytes = self.kept_bytes.saturating_sub(event.frame.len());
            }
            let is_changed = self.write_texts(&mut event.data, &texts);
            self.send(event, is_changed);
        }
    }

    fn send(&mut self, mut event: Event, is_changed: bool) {
        if self.dialect.send(&mut event.data, self.later.as_ref()) {
            let frame =
                if is_changed || self.later.is_some() { event.rewritten() } else { event.frame };
            self.out.extend_from_slice(&frame);
        }
    }

    /// Whether words that are cleared wait only because their event ends in some that are not.
    pub fn holds_cleared_words(&self) -> bool {
        let only_text =
            self.waiting.front().and_then(|(_, texts)| texts.first().filter(|_| texts.len() == 1));
        only_text.is_some_and(|(found, place)| place.start < self.channels[found.channel].cleared)
    }

    /// Sends those words in an event of their own.
    pub fn send_cleared_words(&mut self) -> Result<()> {
        let Some((event, texts)) = self.waiting.front_mut() else { return Ok(()) };
        let Some((found, place)) = texts.first_mut() else { return Ok(()) };
        let (end, mut first) =
            (self.channels[found.channel].cleared, Event::read(event.frame.clone())?);
        let (found, cleared) = (found.clone(), std::mem::replace(&mut place.start, end)..end);
        event
            .data
            .pointer_mut("/choices/0/delta")
            .into_iter()
            .for_each(|delta| drop(remove(delta, "role")));
        self.write_texts(&mut first.data, &[(found, cleared)]);
        self.send(first, true);
        Ok(())
    }

    /// The calls are allowed, so all that waited for that goes out.
    pub async fn release(&mut self, usage: &Value, censor: &mut impl Censor) -> Result<()> {
        self.later.iter_mut().for_each(|later| later.usage = Some(usage.clone()));
        let mut held = Frames::default();
        held.add(&std::mem::take(&mut self.held));
        while let Some(frame) = held.next().or_else(|| held.rest()) {
            self.pass(Event::read(frame)?, censor).await;
        }
        self.pause(censor).await;
        Ok(())
    }

    /// Drops what waited, and goes on with the events of another reply.
    pub fn next_reply(&mut self) {
        (self.frames, self.held, self.kept_bytes, self.has_ended) = Default::default();
        self.later = Some(Later { usage: None });
        self.dialect.next_reply();
    }

    /// Sends the events of a reply that the guard wrote.
    pub fn send_own(&mut self, events: &str, usage: &Value) -> Result<()> {
        self.next_reply();
        self.later = Some(Later { usage: Some(usage.clone()) });
        self.frames.add(events.as_bytes());
        while let Some(frame) = self.frames.next() {
            self.send(Event::read(frame)?, true);
        }
        Ok(())
    }

    /// Takes what comes after the last event. Only what no client reads as a reply goes on.
    pub fn add_trailing(&mut self, chunk: Option<&[u8]>) -> Result<()> {
        self.frames.add(chunk.unwrap_or_default());
        while let Some(frame) =
            self.frames.next().or_else(|| chunk.is_none().then(|| self.frames.rest())?)
        {
            let event = Event::read(frame)?;
            self.out.extend(event.frame.iter().filter(|_| event.data.is_null()));
        }
        if self.frames.waiting_bytes() > MAX_HELD_BYTES { bail!("it does not end") } else { Ok(()) }
    }

    /// Edits the texts of a reply that was not streamed. Gives whether any changed.
    pub async fn clear_whole(&mut self, reply: &mut Value, censor: &mut impl Censor) -> bool {
        let is_json = |found: &Text| {
            reply.pointer(&found.pointer).is_some_and(|own| {
                text(own).starts_with(['{', '['])
                    && serde_json::from_str::<serde::de::IgnoredAny>(text(own)).is_ok()
            })
        };
        self.wants_json |=
            texts_in(reply).iter().any(|found| found.channel.is_empty() && is_json(found));
        self.channels.clear();
        let texts = self.place_texts(reply, censor).await;
        self.pause(censor).await;
        self.write_texts(reply, &texts)
    }

    /// Edits the texts of a reply that has been streamed, as the agent saw them.
    pub fn as_shown(&self, reply: &mut Value) {
        let placed = |found: Text| {
            let place =
                self.channels.get(found.channel)?.place_of(text(reply.pointer(&found.pointer)?))?;
            Some((found, place))
        };
        let texts: Vec<_> = texts_in(reply).into_iter().filter_map(placed).collect();
        self.write_texts(reply, &texts);
    }
}

#[cfg(test)]
mod tests;
