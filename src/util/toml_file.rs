//! Parsing TOML, with errors that name the line and the cause.

use super::{suggest::explain_serde, text::clip};
use serde::de::{self, DeserializeOwned};
use std::{fmt, marker::PhantomData};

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
}
