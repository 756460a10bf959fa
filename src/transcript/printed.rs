//! Reads what Python's `str()` makes of a dict, a list, a dataclass or a Pydantic model.

use serde_json::{Map, Value};

const MAX_DEPTH: usize = 64;

/// `None` unless all of `text` is one such value.
pub fn read(text: &str) -> Option<Value> {
    let mut reader = Reader { rest: text };
    // A Pydantic model prints its fields with only spaces between them.
    let mut fields = Map::new();
    while let Some(name) = reader.field_name() {
        let is_new = fields.insert(name.to_owned(), reader.value(1)?).is_none();
        is_new.then_some(())?;
    }
    // A lone `retries=3` is as likely a line of some file.
    if fields.len() == 1 && !text.contains(['\'', '"']) {
        return None;
    }
    let value = if fields.is_empty() { reader.value(0)? } else { fields.into() };
    (reader.rest.trim().is_empty() && (value.is_object() || value.is_array())).then_some(value)
}

struct Reader<'a> {
    rest: &'a str,
}

impl<'a> Reader<'a> {
    fn take(&mut self, sign: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    /// A name, a dotted name or a number.
    fn word(&mut self) -> &'a str {
        let rest = self.rest.trim_start();
        let end = rest.find(|c: char| !c.is_alphanumeric() && !"_.+-".contains(c));
        let (word, rest) = rest.split_at(end.unwrap_or(rest.len()));
        self.rest = rest;
        word
    }

    /// The `name` of `name=`, if that comes next.
    fn field_name(&mut self) -> Option<&'a str> {
        let mut ahead = Reader { rest: self.rest };
        let name = Some(ahead.word()).filter(|name| !name.is_empty())?;
        self.rest = ahead.rest.strip_prefix('=')?;
        Some(name)
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        let start = self.rest.trim_start();
        let word = (depth < MAX_DEPTH).then(|| self.word())?;
        let next = self.rest.chars().next().unwrap_or(' ');
        match (word, next) {
            ("" | "b" | "u", '\'' | '"') => self.string(next).map(Value::from),
            ("", '[') => self.collection('[', ']', depth),
            ("", '{') => self.collection('{', '}', depth),
            ("", '(') => self.collection('(', ')', depth),
            // An enum's member, as in `<Status.OPEN: 'open'>`, or an object with nothing to show.
            ("", '<') => {
                let (inside, _) = start.split_once('>')?;
                self.rest = &start[inside.len() + 1..];
                let shown = inside.split_once(": ").map_or(inside, |(_, value)| value);
                Some(shown.trim_matches(['\'', '"', '<']).into())
            }
            (_, '(') => match self.collection('(', ')', depth)? {
                // As in `Decimal('1.5')` and `UUID('…')`.
                Value::Array(mut only) if only.len() == 1 => only.pop(),
                _ if word.starts_with("datetime.") => {
                    Some(start[..start.len() - self.rest.len()].into())
                }
                fields => Some(fields),
            },
            ("None" | "nan" | "inf" | "-inf", _) => Some(Value::Null),
            ("True" | "False", _) => Some((word == "True").into()),
            ("datetime.timezone.utc" | "UTC" | "...", _) => Some(word.into()),
            _ => word.parse::<serde_json::Number>().ok().map(Value::from),
        }
    }

    /// An object if its items have names or keys, and else a list.
    fn collection(&mut self, open: char, close: char, depth: usize) -> Option<Value> {
        self.take(open);
        let (mut items, mut fields) = (Vec::new(), Map::new());
        while !self.take(close) {
            let (mut name, mut value) =
                (self.field_name().map(String::from), self.value(depth + 1)?);
            if name.is_none() && open == '{' && self.take(':') {
                (name, value) = (Some(crate::util::json::plain(&value)), self.value(depth + 1)?);
            }
            match name {
                Some(name) => fields.insert(name, value).is_none().then_some(())?,
                None => items.push(value),
            }
            if !self.take(',') && !self.rest.starts_with(close) {
                return None;
            }
        }
        if fields.is_empty() && (open != '{' || !items.is_empty()) {
            return Some(items.into());
        }
        if !items.is_empty() {
            fields.insert("(unnamed)".into(), items.into());
        }
        Some(fields.into())
    }

    fn string(&mut self, quote: char) -> Option<String> {
        let (mut letters, mut text) = (self.rest[1..].chars(), String::new());
        loop {
            match letters.next()? {
                '\n' => return None,
                '\\' => {
                    let escape = letters.next()?;
                    let mut coded = |digits| {
                        let code: String = letters.by_ref().take(digits).collect();
                        Some(
                            char::from_u32(u32::from_str_radix(&code, 16).ok()?)
                                .unwrap_or('\u{fffd}'),
                        )
                    };
                    text.push(match escape {
                        'n' => '\n',
                        'r' => '\r',
                        't' => '\t',
                        'x' => coded(2)?,
                        'u' => coded(4)?,
                        'U' => coded(8)?,
                        other => other,
                    });
                }
                letter if letter == quote => break,
                letter => text.push(letter),
            }
        }
        self.rest = letters.as_str();
        Some(text)
    }
}
