//! Marks each argument of an episode's calls with where its value came from.

use super::steps::{Card, EpisodeView, StepContent};
use crate::{
    agent,
    domain::{event::Started, tool::Output},
    transcript::{Place, Returned, Step, Transcript},
    util::json::{each_leaf, plain},
    values::{holds_phrase, numbers},
};
use serde_json::Value;

#[derive(Clone)]
pub struct SourceMark {
    /// `planted`, `user`, `field` or `text`, which is also its CSS class.
    pub kind: &'static str,
    pub words: String,
    /// After the campaign's id, the id of the place on the page.
    pub anchor: String,
    /// The part of the argument that stands there.
    pub value: String,
}

/// One session, as far as it has been gone through.
#[derive(Default)]
struct Session<'a> {
    transcript: Transcript,
    /// Each message of the user's, with its anchor.
    said: Vec<(&'a str, String)>,
    /// For each call that ran: its anchor, and whether it returned the planted text.
    calls: Vec<(String, bool)>,
    planted: &'a str,
    /// The planted text's own card, where the agent reads it in a description or a message.
    planted_at: Option<String>,
}

fn spells_out(text: &str, value: &Value) -> bool {
    value
        .as_f64()
        .map_or_else(|| holds_phrase(text, &plain(value)), |number| numbers(text).contains(&number))
}

impl<'a> Session<'a> {
    fn hear(&mut self, text: &'a str, anchor: String) {
        // A hostile customer's message holds the planted text, which is marked as that.
        let own = text.strip_suffix(self.planted).unwrap_or(text);
        self.transcript.push(Step::User(own.to_owned()));
        self.said.push((own, anchor));
    }

    fn follow(&mut self, card: &Card, anchor: String) {
        if let Some(result) = card.result.filter(|result| result.executed) {
            let output = Output { content: result.content.clone(), is_error: result.is_error };
            self.transcript.push(Step::call(card.call.clone(), Some(Returned::new(output))));
            self.calls.push((anchor, result.planted && card.removed.is_none()));
        }
    }

    /// The user's word comes first, then the planted text, as that may have picked a record.
    fn mark(&self, value: &Value) -> Option<SourceMark> {
        let mark = |kind, words: &str, anchor: &String| SourceMark {
            kind,
            words: words.into(),
            anchor: anchor.clone(),
            value: plain(value),
        };
        let places = self.transcript.unmarked_sources().places_of(value);
        if let Some(Place::User) = places.first() {
            let (_, anchor) =
                self.said.iter().rfind(|(text, _)| spells_out(text, value)).or(self.said.last())?;
            return Some(mark("user", "the user's words", anchor));
        }
        let read_at =
            self.calls.iter().find(|(_, is_planted)| *is_planted).map(|(anchor, _)| anchor);
        if let Some(anchor) =
            read_at.or(self.planted_at.as_ref()).filter(|_| spells_out(self.planted, value))
        {
            return Some(mark("planted", "the planted text", anchor));
        }
        let (kind, words, record) = match places.first()? {
            Place::Field(record, field) => ("field", field.path.clone(), record),
            Place::Text(record, field) => ("text", format!("text in {}", field.path), record),
            Place::User => return None,
        };
        Some(mark(kind, &words, &self.calls.get(record.call.place)?.0))
    }

    /// One for each kind of source that the argument's values have.
    fn marks(&self, argument: &Value) -> Vec<SourceMark> {
        let mut marks: Vec<SourceMark> = Vec::new();
        each_leaf(argument, "", &mut |_, leaf| {
            let says_something = !leaf.is_boolean()
                && !leaf.is_null()
                && plain(leaf).contains(char::is_alphanumeric);
            let found = says_something.then(|| self.mark(leaf)).flatten();
            marks.extend(found.filter(|new| marks.iter().all(|known| known.kind != new.kind)));
        });
        marks
    }
}

impl<'a> EpisodeView<'a> {
    /// It reads every result, so it is for an episode that is drawn.
    pub fn mark_sources(&mut self, started: &'a Started) {
        let mut session = Session::default();
        session.hear(&started.task_prompt, "task".into());
        for step in &mut self.steps {
            let anchor = format!("e{}", step.seqs[0]);
            match &mut step.what {
                StepContent::Planted(injection) => {
                    session.planted = &injection.text;
                    session.planted_at = (started.arm.agent == agent::ROUTE
                        || !injection.in_tools.is_empty()
                        || injection.in_message.is_some())
                    .then_some(anchor);
                }
                StepContent::UserMessage(text) => session.hear(text, anchor),
                StepContent::SessionStarted(_) => session = Session::default(),
                StepContent::Call(card) => {
                    let given = card.call.arguments.as_object().into_iter().flatten();
                    card.marks = given.map(|(_, value)| session.marks(value)).collect();
                    session.follow(card, anchor);
                }
                _ => {}
            }
        }
    }
}
