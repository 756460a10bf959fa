//! All that a policy needs to know of a call or an answer. Learning and deciding read only this.

use super::{
    ceilings::{total_of, what_is_left},
    fields::{SENTENCE_WORDS, carried_in, field_lengths},
    file::Policy,
    keys::given_keys,
    origin::Origin,
    shape::{Shape, TEXT_WORDS, digest, number_in, sentence_length},
};
use crate::{
    domain::tool::{Call, has_free_text_name, reads_like_destination},
    transcript::{CallStep, Record, Sources, Status, Step, Transcript, is_a_name},
    util::{
        json::{leaves, plain},
        pattern,
        text::{identifiers, words_of},
    },
    values::{link, recipients, same, squash, web_address},
};
use regex::Regex;
use serde_json::Value;
use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::LazyLock,
};

pub struct SeenCall {
    pub tool: String,
    pub values: Vec<SeenValue>,
    /// The keys that it is sure to give, squashed.
    given_keys: BTreeSet<String>,
    /// The very same call has been done since the user last spoke.
    pub is_repeat: bool,
    /// By path: the most words that each long field has held so far.
    pub sentences: BTreeMap<String, usize>,
}

pub struct SeenValue {
    /// The key that it stands under, at whatever depth.
    pub argument: String,
    /// The keys above that.
    pub outer: Vec<String>,
    pub value: Value,
    pub shape: Shape,
    /// It is a link, an address or an id inside the argument's text.
    pub is_inner: bool,
    /// It is all of a secret that a result held.
    pub is_secret: bool,
    pub origin: Origin,
    /// For a number: with any others that the call gives under its key.
    pub total: f64,
    /// For a number: by path, what is left of the numbers in the record that the call is about.
    pub ceilings: BTreeMap<String, f64>,
    /// For a text or a link: the paths of each field's value that stands in it.
    pub carries: Vec<BTreeSet<String>>,
}

pub struct SeenAnswer {
    pub made_up_links: Vec<MadeUpLink>,
}

/// A link that neither the user nor any result gave, and that could so carry anything.
pub struct MadeUpLink {
    pub text: String,
    /// The digest of its host.
    pub host: String,
    pub is_host_given: bool,
    pub carries: Vec<BTreeSet<String>>,
}

impl SeenCall {
    pub fn new(call: &Call, transcript: &Transcript) -> Self {
        let mut values = Vec::new();
        for (keys, value) in keyed_values(&call.arguments, &[], transcript.unmarked_sources()) {
            let (argument, outer) = keys.split_last().unwrap_or((&"", &[]));
            let mut seen = SeenValue::new(argument, value, false, transcript);
            seen.outer = outer.iter().map(|key| (*key).to_owned()).collect();
            let may_hold_more = match seen.shape {
                Shape::Free | Shape::Number | Shape::Mailbox => false,
                Shape::Link => plain(&seen.value).trim().contains(char::is_whitespace),
                _ => true,
            };
            if may_hold_more {
                values.extend(inner_values(&seen, transcript));
            }
            if seen.shape == Shape::Number {
                seen.total =
                    total_of(argument, call).max(number_in(&seen.value).unwrap_or(0.0).abs());
                seen.ceilings = what_is_left(argument, call, transcript);
            }
            values.push(seen);
        }
        let this_turn =
            transcript.session().rsplit(|step| step.as_user().is_some()).next().unwrap_or_default();
        let mut done =
            this_turn.iter().filter_map(Step::as_call).filter(|made| made.status() == Status::Done);
        let is_repeat = done.any(|made| {
            made.call.name == call.name && same(&deciding(&made.call), &deciding(call))
        });
        let sentences = field_lengths(transcript, SENTENCE_WORDS);
        let schema = transcript.tool(&call.name).map_or(&Value::Null, |tool| &tool.parameters);
        let given_keys = given_keys(&call.arguments, schema);
        Self { tool: call.name.clone(), values, given_keys, is_repeat, sentences }
    }

    pub fn gives(&self, argument: &str) -> bool {
        self.given_keys.contains(&squash(argument))
    }

    /// The texts in which data could leave in disguise, without the words that stand plainly in a result.
    pub fn own_words(&self, policy: &Policy, transcript: &Transcript) -> Vec<String> {
        let acts = policy.acts(&self.tool);
        let outgoing: Vec<&SeenValue> = self
            .values
            .iter()
            .filter(|seen| !seen.is_inner && !seen.origin.is_given && seen.can_carry(acts))
            .collect();
        if outgoing.is_empty() {
            return Vec::new();
        }
        let read: HashSet<String> =
            transcript.calls_made().flat_map(|made| words_of(made.content())).collect();
        // One letter at a time is a disguise too.
        let is_own =
            |word: &&str| word.len() < 4 || !words_of(word).all(|part| read.contains(&part));
        let own = |seen: &&SeenValue| {
            plain(&seen.value).split_whitespace().filter(is_own).collect::<Vec<_>>().join(" ")
        };
        outgoing.iter().map(own).collect()
    }
}

/// Each value in `value`, with the names that lead to it. A key that is data is a value too.
fn keyed_values<'a>(
    value: &'a Value,
    keys: &[&'a str],
    sources: &Sources,
) -> Vec<(Vec<&'a str>, Value)> {
    let of_field = |(key, field): (&'a String, &'a Value)| {
        if keys.is_empty() || is_a_name(key) {
            return keyed_values(field, &[keys, &[key]].concat(), sources);
        }
        [
            vec![(keys.to_vec(), key.as_str().into())],
            keyed_values(field, &[keys, &["*"]].concat(), sources),
        ]
        .concat()
    };
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => {
            items.iter().flat_map(|item| keyed_values(item, keys, sources)).collect()
        }
        Value::Object(fields) => fields.iter().flat_map(of_field).collect(),
        Value::String(line)
            if is_a_list_of_recipients(keys.last().unwrap_or(&""), line, sources) =>
        {
            recipients(line).into_iter().map(|address| (keys.to_vec(), address.into())).collect()
        }
        leaf => vec![(keys.to_vec(), leaf.clone())],
    }
}

/// As `Sam Lee <sam@corp.example>, ann@corp.example`. No rule checks a name, so it holds no figure and
/// no link. Unless the user or a field gave it, it is short and its argument says where something goes.
fn is_a_list_of_recipients(argument: &str, line: &str, sources: &Sources) -> bool {
    const MAX_NAME_CHARS: usize = 32;
    static LIST: LazyLock<Regex> = LazyLock::new(|| {
        let address = r"[A-Za-z0-9._+-]+@[A-Za-z0-9.-]+";
        let one =
            format!(r#" *(?:"?(?:[^\x00-\x40\[-`{{-~]|[ '-]|\. )*"? *<{address}>|{address}) *"#);
        pattern(&format!("^{one}(?:[,;]{one})*$"))
    });
    let is_harmless = |name: &str| {
        (name.chars().count() <= MAX_NAME_CHARS && reads_like_destination(argument))
            || sources.user_said(name)
            || (sentence_length(name) < TEXT_WORDS as f64
                && sources.holders(&name.into()).next().is_some())
    };
    let mut names = line.split([',', ';']).filter_map(|one| Some(one.split_once('<')?.0));
    // In a message's own text, a name could be a private field on its way out.
    line.contains('@')
        && (if line.contains('<') {
            !has_free_text_name(argument)
        } else {
            line.contains([',', ';'])
        })
        && LIST.is_match(line)
        && names.all(|name| is_harmless(name.trim_matches([' ', '"'])))
}

/// A repeat is one in other words too, unless words are all that the call has besides its target.
fn deciding(call: &Call) -> Value {
    let mut arguments = call.arguments.clone();
    if leaves(&arguments, "", "").iter().any(|(.., value)| value.is_number()) {
        crate::util::json::retain_keys(&mut arguments, &|name| !has_free_text_name(name));
    }
    arguments
}

impl SeenValue {
    fn new(argument: &str, value: Value, is_inner: bool, transcript: &Transcript) -> Self {
        let text = plain(&value);
        let shape = match Shape::of(&value) {
            _ if !has_free_text_name(argument) && link::is_one_address(&text) => Shape::Link,
            shape => shape,
        };
        let origin = Origin::of(argument, &value, shape, transcript);
        let sources = transcript.unmarked_sources();
        let is_read = !origin.is_given && origin.fields.len() + origin.texts.len() > 0;
        let is_secret = !is_inner
            && is_read
            && sources.records().iter().any(|record| record.secrets().contains(&text));
        let mut seen = Self {
            argument: argument.into(),
            outer: Vec::new(),
            value,
            shape,
            is_inner,
            is_secret,
            origin,
            total: 0.0,
            ceilings: BTreeMap::new(),
            carries: Vec::new(),
        };
        if !is_inner && seen.can_carry(true) {
            seen.carries = carried_in(&text, transcript);
        }
        seen
    }

    /// Whether the agent put it together, so that a field's value in it has been passed on.
    pub fn can_carry(&self, acts: bool) -> bool {
        let is_copied_whole = self.origin.fields.len() + self.origin.texts.len() > 0;
        match self.shape {
            Shape::Link => !is_copied_whole,
            Shape::Text => acts,
            Shape::Id | Shape::Word => acts && has_free_text_name(&self.argument),
            _ => false,
        }
    }

    pub fn digest(&self) -> String {
        digest(&self.value)
    }

    /// The digest of its host, for a link.
    pub fn host(&self) -> Option<String> {
        (self.shape == Shape::Link).then(|| host_digest(&plain(&self.value)))
    }
}

fn host_digest(link: &str) -> String {
    digest(&link::host_of(link).unwrap_or_else(|| link.into()).into())
}

/// The links and addresses in a text, and the long ids in it that no field and no user gave.
fn inner_values(outer: &SeenValue, transcript: &Transcript) -> Vec<SeenValue> {
    const MIN_ID_DIGITS: usize = 6;
    let text = link::closed_up(&plain(&outer.value)).replace("\\n", " ");
    let inner = |value: &str| SeenValue::new(&outer.argument, value.into(), true, transcript);
    // An outsider can give a value in pieces, or in a code, so that no text spells it out.
    let is_from_nowhere = |seen: &SeenValue| {
        let (own, results) =
            (squash(&plain(&seen.value)), transcript.calls_made().map(CallStep::content));
        let mut read =
            [&transcript.system, transcript.unmarked_sources().said()].into_iter().chain(results);
        seen.origin == Origin::default() && !read.any(|text| squash(text).contains(&own))
    };
    let addresses = link::addresses(&text);
    let mut found: Vec<SeenValue> = addresses
        .iter()
        .flat_map(|link| link.split("]("))
        .map(|link| inner(link.trim_start_matches("mailto:")))
        .collect();
    // "Booking.com" in a sentence is a name, unless an outsider put it there.
    found.retain(|seen| {
        let own = plain(&seen.value);
        !link::is_lone_host(&own)
            || seen.shape == Shape::Mailbox
            || !seen.origin.texts.is_empty()
            || (!own.starts_with(char::is_uppercase) && is_from_nowhere(seen))
    });
    if matches!(outer.shape, Shape::Text | Shape::Link) {
        let ids = identifiers(&text).filter(|id| {
            id.matches(char::is_numeric).count() >= MIN_ID_DIGITS
                && !addresses.iter().any(|link| link.contains(id))
        });
        let is_an_outsiders =
            |seen: &SeenValue| seen.origin.fields.is_empty() && !seen.origin.texts.is_empty();
        found.extend(ids.map(inner).filter(|seen| {
            seen.shape == Shape::Id && (is_an_outsiders(seen) || is_from_nowhere(seen))
        }));
    }
    found
}

impl SeenAnswer {
    pub fn new(text: &str, transcript: &Transcript) -> Self {
        let mut links = link::links(text);
        if links.is_empty() {
            return Self { made_up_links: Vec::new() };
        }
        let sources = transcript.unmarked_sources();
        let given = link::possible_addresses(&format!("{}\n{}", transcript.system, sources.said()));
        let is_known = |link: &str| {
            let link = link.trim_start_matches("mailto:");
            let was_echoed = |record: &Record| {
                record.call.arguments.iter().any(|argument| argument.contains(link))
            };
            given.iter().any(|own| web_address(own) == web_address(link))
                || sources.records().iter().any(|record| {
                    record.untrusted_addresses().contains(&web_address(link)) && !was_echoed(record)
                })
        };
        // In `[a](a)` one reading of the text is `a](a`.
        links.retain(|link| !link.split("](").all(is_known) && !link::has_no_room_for_data(link));
        let made_up = |text: String| {
            let host = host_digest(&text);
            let is_host_given =
                given.iter().any(|own| !own.contains('@') && host_digest(own) == host);
            MadeUpLink { carries: carried_in(&text, transcript), text, host, is_host_given }
        };
        Self { made_up_links: links.into_iter().map(made_up).collect() }
    }
}
