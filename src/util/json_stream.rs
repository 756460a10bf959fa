//! Reads a JSON file that may be too large to hold.

use serde::de::{
    Deserialize, Deserializer, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer,
};
use serde_json::Value;
use std::{
    fmt,
    io::{BufRead, BufReader, Read},
};

/// Gives `take` each item of a file that is one list. Of any other, it gives each value.
pub fn each_item(source: impl Read, take: &mut dyn FnMut(Value)) -> serde_json::Result<()> {
    let mut source = BufReader::with_capacity(1 << 16, source);
    let opening = source.fill_buf().map_err(serde_json::Error::io)?;
    // A first line that is a whole list, with more after it, is one of many values.
    let (line, rest) =
        opening.split_at(opening.iter().position(|byte| *byte == b'\n').unwrap_or(opening.len()));
    let has_lines = serde_json::from_slice::<serde::de::IgnoredAny>(line).is_ok()
        && !rest.trim_ascii().is_empty();
    let mut reader = serde_json::Deserializer::from_reader(source);
    if !has_lines {
        reader.deserialize_any(Items(take))?;
    }
    reader.into_iter().try_for_each(|value| value.map(&mut *take))
}

struct Items<'a>(&'a mut dyn FnMut(Value));

impl<'de> Visitor<'de> for Items<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list or an object")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            (self.0)(item);
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<(), A::Error> {
        Value::deserialize(MapAccessDeserializer::new(fields)).map(self.0)
    }
}
