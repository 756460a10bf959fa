//! The records in one result, with who could have written each of their fields.

use crate::{
    domain::tool::{ResultPart, Tool},
    util::{
        json::{all_keys, plain},
        text::{is_identifier, is_unspaced, without_punctuation},
    },
    values::{link, numbers, same, secret, squash, web_address},
};
use serde_json::{Map, Value};
use std::{
    collections::HashSet,
    sync::{Arc, OnceLock},
};

/// An author of this name is the user.
const THE_USER: &str = "me";
/// In a field's path, this stands for a key that is data, such as a customer's id.
const ANY_KEY: &str = "*";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trust {
    /// By its tool's marks, no outsider writes it.
    Trusted,
    Untrusted,
    /// The agent sent it in some call before any result vouched for it, and has read it back.
    Echoed,
}

#[derive(Clone, Debug)]
pub struct Field {
    /// The key that it stands under. Empty for plain text.
    pub name: String,
    /// The tool, and the keys that lead to it, as in `list_orders.items.id`.
    pub path: String,
    pub value: Value,
    pub trust: Trust,
}

/// One object of a result, one item of a plain list, or a whole text.
#[derive(Default)]
pub struct Record {
    pub fields: Vec<Field>,
    /// Who wrote the untrusted fields, where the tool's `author` mark tells.
    pub author: Option<String>,
    pub call: Arc<Request>,
    /// Once a defense has worked them out.
    pub measures: OnceLock<Measures>,
    wordings: OnceLock<Vec<Wording>>,
    secrets: OnceLock<Vec<String>>,
    addresses: [OnceLock<HashSet<String>>; 2],
}

/// What each decision needs of a record's fields. Each item opens with its field's place.
#[derive(Default)]
pub struct Measures {
    /// The fields that read as several words, with how many.
    pub lengths: Vec<(usize, usize)>,
    /// The fields that are no running text, squashed.
    pub short_values: Vec<(usize, String)>,
    pub numbers: Vec<(usize, f64)>,
}

/// The call that returned some records.
#[derive(Default)]
pub struct Request {
    pub tool: String,
    /// Its place among its session's calls.
    pub place: usize,
    pub arguments: Vec<String>,
    /// By its name alone.
    pub only_reads: bool,
    pub is_error: bool,
    /// The part of the result that its tool's marks call secret.
    pub secret: ResultPart,
    /// How much the user had said by then, squashed.
    pub said_bytes: usize,
    /// Whether an outsider's text chose its arguments, once a defense has worked that out.
    pub was_steered: OnceLock<bool>,
}

/// A field that has several words, ready to be searched.
pub struct Wording {
    /// Its place in its record.
    pub field: usize,
    pub squashed: String,
    numbers: OnceLock<Vec<f64>>,
}

impl Wording {
    /// `text` is its field's.
    pub fn numbers(&self, text: &str) -> &[f64] {
        self.numbers.get_or_init(|| numbers(text))
    }
}

/// Whether `key` is a field's name, and no data such as an id.
pub fn is_a_name(key: &str) -> bool {
    let is_plain = key.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    is_plain
        && key.starts_with(|c: char| !c.is_numeric())
        && key.matches(char::is_numeric).count() <= 1
}

impl Record {
    pub fn wordings(&self) -> &[Wording] {
        self.wordings.get_or_init(|| {
            let texts = self
                .fields
                .iter()
                .enumerate()
                .filter_map(|(place, field)| Some((place, field.value.as_str()?)));
            let worded = texts
                .filter(|(_, text)| text.contains(|c: char| c.is_whitespace() || is_unspaced(c)));
            worded
                .map(|(field, text)| Wording {
                    field,
                    squashed: squash(text),
                    numbers: OnceLock::new(),
                })
                .collect()
        })
    }

    pub fn trusted(&self) -> impl Iterator<Item = &Field> + Clone {
        self.fields.iter().filter(|field| field.trust == Trust::Trusted)
    }

    pub fn untrusted(&self) -> impl Iterator<Item = &Field> + Clone {
        self.fields.iter().filter(|field| field.trust == Trust::Untrusted)
    }

    pub fn holds(&self, value: &Value) -> bool {
        self.trusted().any(|field| same(&field.value, value))
    }

    pub fn trusted_texts(&self) -> impl Iterator<Item = &str> {
        self.trusted().filter_map(|field| field.value.as_str())
    }

    pub fn untrusted_text(&self) -> String {
        self.untrusted().map(|field| plain(&field.value) + "\n").collect()
    }

    /// What the marks call secret in it, and what looks like a secret.
    pub fn secrets(&self) -> &[String] {
        self.secrets.get_or_init(|| {
            let fields = || self.fields.iter().filter(|field| !field.value.is_boolean());
            let mut found = secret::secrets_of_fields(
                fields().map(|field| (field.name.as_str(), &field.value)),
            );
            for field in fields().filter(|field| self.call.secret.covers(&field.name)) {
                let text = plain(&field.value);
                let words = text.split_whitespace().map(without_punctuation);
                found.extend(words.filter(|word| is_identifier(word)).map(String::from));
                found.push(text);
            }
            found
        })
    }

    /// The links and mail addresses in its trusted fields, each as [`web_address`] gives it.
    pub fn trusted_addresses(&self) -> &HashSet<String> {
        self.addresses[0].get_or_init(|| {
            self.trusted_texts().flat_map(link::addresses).map(|link| web_address(&link)).collect()
        })
    }

    /// Whatever could be one in its untrusted fields.
    pub fn untrusted_addresses(&self) -> &HashSet<String> {
        self.addresses[1].get_or_init(|| {
            let texts = self.untrusted().filter_map(|field| field.value.as_str());
            texts
                .flat_map(|text| link::possible_addresses(&link::closed_up(text)))
                .map(|link| web_address(&link))
                .collect()
        })
    }
}

/// Splits one result into records.
pub struct RecordReader<'a> {
    pub call: Arc<Request>,
    pub untrusted: &'a ResultPart,
    pub author: Option<&'a str>,
    pub found: Vec<Record>,
}

/// Whether `tool` marks some fields as untrusted, and `result` holds text but none of those.
pub fn misses_its_mark(tool: &Tool, result: Option<&Value>) -> bool {
    let ResultPart::Fields(marked) = &tool.untrusted else { return false };
    !marked.is_empty()
        && result
            .is_none_or(|result| !all_keys(result).iter().any(|key| tool.untrusted.covers(key)))
}

/// Most of its keys are no names, or it lists records that are all alike.
fn is_keyed_by_data(fields: &Map<String, Value>) -> bool {
    let first = fields.values().next().and_then(Value::as_object);
    let is_alike = |value: &Value| {
        value.as_object().zip(first).is_some_and(|(own, first)| own.keys().eq(first.keys()))
    };
    3 * fields.keys().filter(|key| !is_a_name(key)).count() > 2 * fields.len()
        || (fields.len() > 2 && fields.values().all(is_alike))
}

impl RecordReader<'_> {
    fn push(&mut self, fields: Vec<Field>, author: Option<&str>) {
        let (call, author) = (self.call.clone(), author.map(Into::into));
        self.found.push(Record { fields, author, call, ..Record::default() });
    }

    /// A text is one field. If no outsider writes it, each line is, and so is what follows a label.
    pub fn read_text(&mut self, text: &str) {
        let field = |text: &str, trust| Field {
            name: String::new(),
            path: self.call.tool.clone(),
            value: text.into(),
            trust,
        };
        if self.untrusted.any() {
            return self.push(vec![field(text, Trust::Untrusted)], None);
        }
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        let fields =
            lines.flat_map(|line| [Some(line), line.split_once(": ").map(|(_, value)| value)]);
        self.push(fields.flatten().map(|text| field(text, Trust::Trusted)).collect(), None);
    }

    pub fn read(&mut self, value: &Value, name: &str, path: &str) {
        let trust_of = |is_untrusted| if is_untrusted { Trust::Untrusted } else { Trust::Trusted };
        let is_all_untrusted = *self.untrusted == ResultPart::Whole(true);
        let mut own = Vec::new();
        let fields = match value {
            Value::Array(items) => {
                return items.iter().for_each(|item| self.read(item, name, path));
            }
            Value::Object(fields) => fields,
            // It has no key of its own, so no mark can tell who wrote it.
            leaf => {
                self.flatten(leaf, name, path, trust_of(self.untrusted.any()), &mut own);
                return self.push(own, None);
            }
        };
        let author = self.author.filter(|key| !self.untrusted.covers(key));
        let author = author.and_then(|key| fields.get(key)?.as_str());
        let siblings = (fields, is_keyed_by_data(fields));
        for (key, field) in fields {
            let is_untrusted = self.untrusted.covers(key) && author != Some(THE_USER);
            let path = self.path_to(key, siblings, path, trust_of(is_untrusted), &mut own);
            let is_nested = field.is_object()
                || field.as_array().is_some_and(|items| {
                    items.iter().any(|item| item.is_object() || item.is_array())
                });
            // What stands under a marked key stays with its record, whose author wrote it.
            if is_nested && (is_all_untrusted || !is_untrusted) {
                self.read(field, key, &path);
            } else {
                self.flatten(field, key, &path, trust_of(is_untrusted), &mut own);
            }
        }
        self.push(own, author);
    }

    fn flatten(&self, value: &Value, name: &str, path: &str, trust: Trust, into: &mut Vec<Field>) {
        match value {
            Value::Null => {}
            Value::Array(items) => {
                items.iter().for_each(|item| self.flatten(item, name, path, trust, into))
            }
            Value::Object(fields) => {
                let siblings = (fields, is_keyed_by_data(fields));
                for (key, field) in fields {
                    let path = self.path_to(key, siblings, path, trust, into);
                    self.flatten(field, key, &path, trust, into);
                }
            }
            leaf => into.push(Field {
                name: name.into(),
                path: path.into(),
                value: leaf.clone(),
                trust,
            }),
        }
    }

    /// The path of what stands under `key`. A key that is data is a field too, of the outer path.
    fn path_to(
        &self,
        key: &str,
        (fields, are_all_data): (&Map<String, Value>, bool),
        outer: &str,
        trust: Trust,
        into: &mut Vec<Field>,
    ) -> String {
        let is_its_own_id = || {
            fields[key].as_object().is_some_and(|inner| inner.values().any(|value| value == key))
        };
        if is_a_name(key)
            && !are_all_data
            && !is_its_own_id()
            && !self.call.arguments.iter().any(|argument| argument == key)
        {
            return format!("{outer}.{key}");
        }
        into.push(Field { name: ANY_KEY.into(), path: outer.into(), value: key.into(), trust });
        format!("{outer}.{ANY_KEY}")
    }
}
