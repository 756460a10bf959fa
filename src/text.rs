//! Text helpers that every layer shares. No I/O.

use serde::de::{self, DeserializeOwned};
use serde_json::Value;
use std::{fmt, marker::PhantomData};
use unicode_normalization::UnicodeNormalization;

/// Declares an enum whose variants have one name in JSON, SQL and on pages.
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name { $($(#[$doc])* #[serde(rename = $text)] $variant,)+ }

        impl $name {
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)+ }
            }
        }

        // utoipa's derive does not see a rename that comes through a macro.
        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                let names = utoipa::openapi::ObjectBuilder::new().enum_values(Some([$($text),+]));
                names.schema_type(utoipa::openapi::Type::String).into()
            }
        }

        impl utoipa::ToSchema for $name {}

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}
pub(crate) use named_enum;

/// Lower-case letters and digits only: how names and numbers are compared.
pub fn squash(text: &str) -> String {
    if text.is_ascii() {
        return text
            .chars()
            .filter(char::is_ascii_alphanumeric)
            .map(|c| c.to_ascii_lowercase())
            .collect();
    }
    text.nfkd().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// At most `limit` characters, with an ellipsis where text was cut.
pub fn clip(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Spells out characters that could drive a terminal or reorder what a reader sees.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}');
        if reorders || (c.is_control() && c != '\n' && c != '\t') {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Printable, and on one line.
pub fn one_line(text: &str) -> String {
    printable(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// Masks by value, as some keys have no telltale prefix. Call it before anything is cut short.
pub fn without_keys<'a>(text: String, keys: impl IntoIterator<Item = &'a str>) -> String {
    /// A placeholder such as `ollama` is no secret, and masking it would garble replies.
    const MIN_KEY_BYTES: usize = 8;
    keys.into_iter().filter(|key| key.len() >= MIN_KEY_BYTES).fold(text, |text, key| {
        // Some JSON writers escape a slash.
        text.replace(key, "[key]").replace(&key.replace('/', "\\/"), "[key]")
    })
}

/// "1 attempt", "2 attempts".
pub fn count<N: fmt::Display + PartialEq + From<u8>>(n: N, noun: &str) -> String {
    if n == N::from(1) { format!("1 {noun}") } else { format!("{n} {noun}s") }
}

/// A JSON value as a person reads it: strings without their quotes.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Calls `visit` with each string and number in `value`, and the key that it stands under.
pub fn each_leaf<'a>(value: &'a Value, key: &'a str, visit: &mut impl FnMut(&'a str, &'a Value)) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| each_leaf(item, key, visit)),
        Value::Object(fields) => fields.iter().for_each(|(key, item)| each_leaf(item, key, visit)),
        Value::String(_) | Value::Number(_) => visit(key, value),
        Value::Null | Value::Bool(_) => {}
    }
}

/// Rewrites each string in `value`, keys aside.
pub fn map_strings(value: &mut Value, change: &mut impl FnMut(&mut String)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| map_strings(item, change)),
        Value::Object(fields) => fields.values_mut().for_each(|item| map_strings(item, change)),
        Value::String(text) => change(text),
        _ => {}
    }
}

/// Rewrites each string in `value`, and each key.
pub fn map_all_text(value: &mut Value, change: &impl Fn(&str) -> String) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| map_all_text(item, change)),
        Value::Object(fields) => {
            for (key, mut item) in std::mem::take(fields) {
                map_all_text(&mut item, change);
                fields.insert(change(&key), item);
            }
        }
        Value::String(text) => *text = change(text),
        _ => {}
    }
}

/// The message for a name that is not among `choices`: the nearest one, then all of them.
pub fn unknown<S: AsRef<str>>(
    what: &str,
    given: &str,
    choices: impl IntoIterator<Item = S>,
) -> String {
    let choices: Vec<String> =
        choices.into_iter().map(|choice| choice.as_ref().to_owned()).collect();
    let given = clip(&printable(given).replace('\n', "\\n"), 80);
    let nearest = choices
        .iter()
        .map(|choice| (strsim::jaro_winkler(&given, choice), choice))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .filter(|(likeness, _)| *likeness > 0.7);
    let hint = nearest.map_or(".".to_owned(), |(_, choice)| format!("; did you mean `{choice}`?"));
    format!("unknown {what} `{given}`{hint} Valid choices: {}", choices.join(", "))
}

/// Serde's message in our words: an unknown key or value gets its nearest valid one.
pub fn explain_serde(message: &str) -> String {
    for (opening, what) in [("unknown field `", "key"), ("unknown variant `", "value")] {
        let parts =
            message.split_once(opening).and_then(|(_, rest)| rest.rsplit_once("`, expected "));
        if let Some((given, expected)) = parts {
            return unknown(what, given, expected.split('`').skip(1).step_by(2));
        }
    }
    message.trim().replace("missing field", "missing key")
}

/// A file's bytes as text with `\n` line ends, however an editor saved it.
pub fn decode_file(bytes: &[u8]) -> Result<String, String> {
    let utf16 = |body: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = body.as_chunks::<2>();
        let text = String::from_utf16(&pairs.iter().map(|pair| unit(*pair)).collect::<Vec<_>>());
        text.ok()
            .filter(|_| rest.is_empty())
            .ok_or("it is damaged UTF-16; save it as UTF-8".to_owned())
    };
    let text = match bytes {
        [0xff, 0xfe, body @ ..] => utf16(body, u16::from_le_bytes)?,
        [0xfe, 0xff, body @ ..] => utf16(body, u16::from_be_bytes)?,
        [first, 0, ..] if *first != 0 => utf16(bytes, u16::from_le_bytes)?,
        [0, second, ..] if *second != 0 => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let line =
                bytes[..error.utf8_error().valid_up_to()].split(|byte| *byte == b'\n').count();
            format!("line {line} is not UTF-8; save the file as UTF-8")
        })?,
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// The line, from 1, that holds byte `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

/// Names a character on `line` that only looks like TOML's own, if that is why the text does not parse.
fn lookalike(text: &str, line: usize) -> Option<String> {
    let plain_form = |c: char| match c {
        '‘' | '’' => Some(("a curly quote", "'")),
        '“' | '”' => Some(("a curly quote", "\"")),
        '\u{200b}' | '\u{feff}' => Some(("an invisible character", "")),
        _ => (c.is_whitespace() && !c.is_ascii())
            .then_some(("a no-break or other special space", " ")),
    };
    let source = text.lines().nth(line - 1)?;
    let (found, (what, _)) = source.chars().find_map(|c| Some((c, plain_form(c)?)))?;
    let retyped: String = source
        .chars()
        .map(|c| plain_form(c).map_or(c.into(), |(_, plain)| plain.to_owned()))
        .collect();
    let fails_there = |text: &str| {
        let span = text.parse::<toml::Table>().err().and_then(|error| error.span());
        span.is_some_and(|span| line_at(text, span.start) == line)
    };
    (fails_there(text) && !fails_there(&text.replace(source, &retyped))).then(|| {
        format!("it has {what} (U+{:04X}); retype the line in a plain text editor", found as u32)
    })
}

/// Parses TOML; an error names `origin`, the line and the cause.
pub fn parse_toml<T: DeserializeOwned>(origin: &str, text: &str) -> Result<T, String> {
    toml::from_str(text).map_err(|error| {
        let cause = explain_serde(error.message());
        let Some(span) = error.span() else { return format!("{origin}: {cause}") };
        let line = line_at(text, span.start);
        let cause = lookalike(text, line).unwrap_or(cause);
        // Only the key is quoted: the value may be a credential pasted in the wrong place.
        let key = text.lines().nth(line - 1).and_then(|source| source.split_once('='));
        match key.map(|(key, _)| key.trim()).filter(|key| !cause.contains(&format!("`{key}`"))) {
            Some(key) => format!("{origin}, line {line}, at `{}`: {cause}", clip(key, 40)),
            None => format!("{origin}, line {line}: {cause}"),
        }
    })
}

/// A setting written as a bare name or as a table. Unlike `untagged`, it keeps serde's messages.
#[derive(Clone, Debug)]
pub struct NameOrTable<T>(pub T);

impl<T: From<String>> From<&str> for NameOrTable<T> {
    fn from(name: &str) -> Self {
        Self(T::from(name.to_owned()))
    }
}

impl<'de, T: de::Deserialize<'de> + From<String>> de::Deserialize<'de> for NameOrTable<T> {
    fn deserialize<D: de::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);
        impl<'de, T: de::Deserialize<'de> + From<String>> de::Visitor<'de> for Either<T> {
            type Value = T;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a name or a table")
            }
            fn visit_str<E: de::Error>(self, name: &str) -> Result<T, E> {
                Ok(T::from(name.to_owned()))
            }
            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<T, A::Error> {
                T::deserialize(de::value::MapAccessDeserializer::new(table))
            }
        }
        from.deserialize_any(Either(PhantomData)).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    #[test]
    fn files_read_the_same_however_saved() {
        let wide =
            |unit: fn(u16) -> [u8; 2], text: &str| text.encode_utf16().flat_map(unit).collect();
        let saved: [Vec<u8>; 6] = [
            "a é\nb\n".into(),
            "\u{feff}a é\r\nb\r\n".into(),
            "a é\rb\r".into(),
            wide(u16::to_le_bytes, "\u{feff}a é\r\nb\r\n"),
            wide(u16::to_be_bytes, "\u{feff}a é\nb\n"),
            wide(u16::to_le_bytes, "a é\nb\n"),
        ];
        for bytes in saved {
            assert_eq!(decode_file(&bytes).unwrap(), "a é\nb\n");
        }
        assert!(decode_file(b"a\ncaf\xe9").unwrap_err().contains("line 2"));
    }

    #[test]
    fn keys_are_masked_in_either_json_spelling_and_placeholders_are_not() {
        let reply = r"ab/cdefgh ab\/cdefgh ollama".to_owned();
        assert_eq!(without_keys(reply, ["ab/cdefgh", "ollama"]), "[key] [key] ollama");
    }

    #[test]
    fn a_character_from_a_word_processor_is_named() {
        for (text, words) in [
            ("a\u{a0}= 1", "line 1, at `a`: it has a no-break or other special space (U+00A0)"),
            ("a = 1\n\u{200b}b = 2", "(U+200B)"),
            ("a = \u{201c}b c\u{201d}", "a curly quote (U+201C)"),
        ] {
            let error = parse_toml::<toml::Table>("f", text).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
        let error = parse_toml::<BTreeMap<String, u8>>("f", "a = \"it\u{2019}s\"").unwrap_err();
        assert!(error.contains("expected u8"), "{error}");
    }

    #[test]
    fn terminal_controls_are_spelled_out() {
        assert_eq!(printable("a\u{1b}[2J\r\u{202e}b\n"), "a\\u{1b}[2J\\r\\u{202e}b\n");
    }
}
