//! Parsing TOML, with errors that name the line and the cause.

use super::{files::line_at, suggest::explain_serde, text::clip};
use anyhow::{Result, anyhow};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, DeserializeOwned};
use std::{borrow::Cow, fmt, marker::PhantomData};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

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
pub fn parse_toml<T: DeserializeOwned>(origin: &str, text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let cause = explain_serde(error.message()).to_string();
        let Some(span) = error.span() else { return anyhow!("{origin}: {cause}") };
        let line = line_at(text, span.start);
        let cause = lookalike(text, line).unwrap_or(cause);
        // Only the key is quoted: the value may be a credential pasted in the wrong place.
        let key = text.lines().nth(line - 1).and_then(|source| source.split_once('='));
        match key.map(|(key, _)| key.trim()).filter(|key| !cause.contains(&format!("`{key}`"))) {
            Some(key) => anyhow!("{origin}, line {line}, at `{}`: {cause}", clip(key, 40)),
            None => anyhow!("{origin}, line {line}: {cause}"),
        }
    })
}

/// The line of what `keys` lead to, or of the key or string `word` inside it.
pub fn line_of(text: &str, keys: &[&str], word: Option<&str>) -> Option<usize> {
    let table = DeTable::parse(text).ok()?;
    let root = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
    let mut value = &root;
    for key in keys {
        value = match value.get_ref() {
            DeValue::Array(items) => items.get(key.parse::<usize>().ok()?)?,
            other => other.get(*key)?,
        };
    }
    let offset = word.and_then(|word| offset_of(word, value)).unwrap_or(value.span().start);
    Some(line_at(text, offset))
}

fn offset_of(word: &str, value: &Spanned<DeValue>) -> Option<usize> {
    match value.get_ref() {
        DeValue::String(text) if text == word => Some(value.span().start),
        DeValue::Array(items) => items.iter().find_map(|item| offset_of(word, item)),
        DeValue::Table(fields) => fields.iter().find_map(|(key, field)| {
            if key.get_ref() == word { Some(key.span().start) } else { offset_of(word, field) }
        }),
        _ => None,
    }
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

impl<T: JsonSchema> JsonSchema for NameOrTable<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("NameOr{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"type": "string"}, generator.subschema_for::<T>()]})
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
            let error = parse_toml::<toml::Table>("f", text).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
        let error =
            parse_toml::<BTreeMap<String, u8>>("f", "a = \"it\u{2019}s\"").unwrap_err().to_string();
        assert!(error.contains("expected u8"), "{error}");
    }
}
