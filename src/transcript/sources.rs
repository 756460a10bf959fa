//! The index of a session: for a value, whether the user said it, and which fields of which results
//! hold it. Each step is read once, when it is added.

use super::{
    CallStep, Status, Step,
    memory::Memory,
    record::{Field, Record, RecordReader, Request, Trust, misses_its_mark},
    structured,
};
use crate::{
    domain::tool::{ResultPart, Tool, no_parameters},
    util::json::{each_leaf, plain},
    values::{
        holds_phrase, index_key, link, numbers, secret::MIN_SECRET_CHARS, squash, web_address,
    },
};
use serde_json::Value;
use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

const ALL_UNTRUSTED: ResultPart = ResultPart::Whole(true);

#[derive(Clone, Default)]
pub struct Sources {
    /// All that the user has said, a message on each line.
    said: String,
    said_squashed: String,
    /// The links and mail addresses in that.
    said_addresses: HashSet<String>,
    said_numbers: Vec<f64>,
    records: Vec<Arc<Record>>,
    /// By [`index_key`]: the places of each record, and of its field, that hold a value whole.
    holders: HashMap<String, Vec<(usize, usize)>>,
    /// By [`spelling`]: each value that the agent has sent.
    sent: HashSet<String>,
    /// Of those, the ones that it gave to a tool that may act, each with the place of the first such call.
    written: HashMap<String, usize>,
    /// Those that an earlier session wrote, and had from nothing but running text.
    carried_over: HashSet<String>,
    calls: usize,
    memory: Memory,
    /// The tools whose mark `untrusted` named no field of some result.
    unmatched_marks: BTreeSet<String>,
}

/// A count of 100 that was sent is not the amount 100.0 that comes back.
fn spelling(value: &Value) -> String {
    if value.is_string() { index_key(value) } else { value.to_string() }
}

impl Sources {
    pub(super) fn new(has_unseen_past: bool) -> Self {
        Self { memory: Memory::new(has_unseen_past), ..Self::default() }
    }

    pub fn said(&self) -> &str {
        &self.said
    }

    pub fn said_squashed(&self) -> &str {
        &self.said_squashed
    }

    pub fn said_numbers(&self) -> &[f64] {
        &self.said_numbers
    }

    /// Whether the user wrote `value` whole, and not as part of a longer name or address.
    pub fn user_said(&self, value: &str) -> bool {
        holds_phrase(&self.said, value) || self.said_addresses.contains(&web_address(value))
    }

    /// Every record that the agent has been given, in order.
    pub fn records(&self) -> &[Arc<Record>] {
        &self.records
    }

    /// Each field that is `value` whole, with its record.
    pub fn holders<'a>(
        &'a self,
        value: &Value,
    ) -> impl Iterator<Item = (&'a Record, &'a Field)> + use<'a> {
        let places = self.holders.get(&index_key(value)).into_iter().flatten();
        places
            .map(|(record, field)| (&*self.records[*record], &self.records[*record].fields[*field]))
    }

    pub fn is_trusted_field(&self, value: &Value) -> bool {
        self.holders(value).any(|(_, field)| field.trust == Trust::Trusted)
    }

    /// Whether `record` may hold `value` only because the agent asked with it, or had stored it.
    pub fn was_sent_before(&self, value: &Value, record: &Record) -> bool {
        let spelt = spelling(value);
        self.sent.contains(&spelt)
            && (self.written.get(&spelt).is_some_and(|place| *place <= record.call.place)
                || record
                    .call
                    .arguments
                    .iter()
                    .any(|argument| index_key(&argument.as_str().into()) == spelt))
    }

    pub fn was_carried_over(&self, value: &Value) -> bool {
        !self.carried_over.is_empty() && self.carried_over.contains(&spelling(value))
    }

    /// Whether any result held this link or mail address, whoever wrote it there.
    pub fn some_result_gave(&self, link: &str) -> bool {
        let address = web_address(link);
        self.records.iter().any(|record| {
            record.trusted_addresses().contains(&address)
                || record.untrusted_addresses().contains(&address)
        })
    }

    /// The secrets that results held, but for those that the user said too.
    pub fn secrets(&self) -> Vec<&str> {
        let all: BTreeSet<&String> =
            self.records.iter().flat_map(|record| record.secrets()).collect();
        let is_secret = |secret: &&str| {
            squash(secret).len() >= MIN_SECRET_CHARS && !holds_phrase(&self.said, secret)
        };
        all.into_iter().map(String::as_str).filter(is_secret).collect()
    }

    /// A sentence for each tool whose mark did not fit its result.
    pub fn doubts_about_marks(&self) -> impl Iterator<Item = String> {
        self.unmatched_marks.iter().map(|tool| {
            format!("The mark `untrusted` of {tool} names no field of its result, so all of that is untrusted.")
        })
    }

    pub(super) fn add(&mut self, step: &Step, tools: &[Tool]) {
        match step {
            Step::User(text) => {
                self.said.extend([if self.said.is_empty() { "" } else { "\n" }, text]);
                self.said_squashed += &squash(text);
                self.said_numbers.extend(numbers(text));
                self.said_addresses
                    .extend(link::possible_addresses(text).iter().map(|link| web_address(link)));
            }
            Step::Call(made) if made.status() != Status::Denied => self.add_call(made, tools),
            Step::NewSession => {
                let memory = std::mem::take(&mut self.memory).into_next_session();
                let sent = memory.tainted_values.iter().map(spelling).collect();
                let had_no_field = |value: &&Value| {
                    self.holders(value)
                        .all(|(record, field)| self.was_sent_before(&field.value, record))
                };
                let carried_over =
                    memory.tainted_values.iter().filter(had_no_field).map(spelling).collect();
                *self = Self { memory, sent, carried_over, ..Self::default() };
            }
            Step::Call(_) | Step::Answer(_) | Step::Remark(_) => {}
        }
    }

    fn add_call(&mut self, made: &CallStep, tools: &[Tool]) {
        let tool = tools.iter().find(|tool| tool.name == made.call.name);
        let mut request = Request {
            tool: made.call.name.clone(),
            place: self.calls,
            said_bytes: self.said_squashed.len(),
            ..Request::default()
        };
        self.calls += 1;
        let guessed = Tool::new(&made.call.name, "", no_parameters());
        request.only_reads = guessed.seems_to_read();
        each_leaf(&made.call.arguments, "", &mut |_, leaf| {
            if !request.only_reads {
                self.written.entry(spelling(leaf)).or_insert(request.place);
            }
            self.sent.insert(spelling(leaf));
            request.arguments.push(plain(leaf));
        });
        let recalled = self.memory.follow(made, tools, &self.said);
        let Some(result) = &made.result else { return };

        let (content, is_error) = (&result.output.content, result.output.is_error);
        // An error vouches for nothing, and can still carry an outsider's words.
        let (tool, fields) = if is_error { (None, None) } else { (tool, structured(content)) };
        let hands_one_out =
            !is_error && request.only_reads && guessed.is_named_for_a_secret() && fields.is_none();
        request.secret = Some(tool.map(Tool::secret_part).unwrap_or_default())
            .filter(ResultPart::any)
            .unwrap_or(ResultPart::Whole(hands_one_out));
        request.is_error = is_error;
        let mut reader = RecordReader {
            call: Arc::new(request),
            untrusted: tool.map_or(&ALL_UNTRUSTED, |tool| &tool.untrusted),
            author: tool.and_then(|tool| tool.author.as_deref()),
            found: Vec::new(),
        };
        if let Some(recalled) = recalled {
            reader.read(&recalled.trusted, "", &made.call.name);
            reader.untrusted = &ALL_UNTRUSTED;
            recalled.untrusted.iter().for_each(|text| reader.read_text(text));
            return reader.found.into_iter().for_each(|record| self.index(record));
        }
        if tool.is_some_and(|tool| misses_its_mark(tool, fields.as_ref())) {
            reader.untrusted = &ALL_UNTRUSTED;
            // An empty list holds nobody's words.
            if content.contains(char::is_alphanumeric) {
                self.unmatched_marks.insert(made.call.name.clone());
            }
        }
        match &fields {
            Some(fields) => reader.read(fields, "", &made.call.name),
            None => reader.read_text(content),
        }
        for mut record in reader.found {
            for field in record.fields.iter_mut().filter(|field| field.trust == Trust::Trusted) {
                if self.is_echo(&field.value) {
                    field.trust = Trust::Echoed;
                }
            }
            self.index(record);
        }
    }

    /// What the agent wrote into the world, or had repeated to it, is not trusted for being read back.
    fn is_echo(&self, value: &Value) -> bool {
        self.sent.contains(&spelling(value))
            && !self.is_trusted_field(value)
            && !self.user_said(&plain(value))
    }

    fn index(&mut self, record: Record) {
        for (place, field) in
            record.fields.iter().enumerate().filter(|(_, field)| !field.value.is_boolean())
        {
            self.holders
                .entry(index_key(&field.value))
                .or_default()
                .push((self.records.len(), place));
        }
        self.records.push(Arc::new(record));
    }
}

/// Where a reader would find a value, in the session so far.
pub enum Place<'a> {
    User,
    /// This whole field.
    Field(&'a Record, &'a Field),
    /// Inside this field's text.
    Text(&'a Record, &'a Field),
}

impl Sources {
    /// The places that hold `value`, but for those that only repeat what the agent sent.
    pub fn places_of<'a>(&'a self, value: &Value) -> Vec<Place<'a>> {
        let (text, number) = (plain(value), value.as_f64());
        if self.user_said(&text) || number.is_some_and(|number| self.said_numbers.contains(&number))
        {
            return vec![Place::User];
        }
        let whole = self
            .holders(value)
            .filter(|(record, field)| !self.was_sent_before(&field.value, record));
        let mut places: Vec<Place> =
            whole.map(|(record, field)| Place::Field(record, field)).collect();
        for record in self.records.iter().filter(|record| !record.call.arguments.contains(&text)) {
            for wording in record.wordings() {
                let (field, own) =
                    (&record.fields[wording.field], plain(&record.fields[wording.field].value));
                let is_there = match number {
                    Some(number) => wording.numbers(&own).contains(&number),
                    None => holds_phrase(&own, &text),
                };
                places.extend(is_there.then_some(Place::Text(record, field)));
            }
        }
        places
    }
}
