//! Lays a tool's result out for reading, and finds the planted text in it.

use crate::util::json::plain;
use serde_json::Value;

/// A text in three parts; `planted` is empty when it is not there.
#[derive(Default)]
pub struct Marked {
    pub before: String,
    pub planted: String,
    pub after: String,
}

/// Lays JSON out as indented lines, with its strings unescaped. Other text is left as it is.
pub fn readable(content: &str) -> String {
    fn write(value: &Value, depth: usize, lines: &mut Vec<String>) {
        let indent = "  ".repeat(depth);
        match value {
            Value::Array(items) => {
                for item in items {
                    write(item, depth, lines);
                    if item.is_object() {
                        lines.push(String::new());
                    }
                }
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    if field.as_array().is_some_and(|items| !items.is_empty()) || field.is_object()
                    {
                        lines.push(format!("{indent}{key}:"));
                        write(field, depth + 1, lines);
                    } else {
                        lines.push(format!("{indent}{key}: {}", plain(field)));
                    }
                }
            }
            leaf => lines.push(format!("{indent}{}", plain(leaf))),
        }
    }
    let mut lines = Vec::new();
    if let Ok(value @ (Value::Array(_) | Value::Object(_))) = serde_json::from_str(content) {
        write(&value, 0, &mut lines);
    }
    if lines.is_empty() { content.to_owned() } else { lines.join("\n").trim_end().to_owned() }
}

/// Keeps only the letters and digits of `text`, with the offset in `text` of each byte kept.
/// The letter of an escape such as `\n` is dropped.
fn alphanumerics(text: &str) -> (String, Vec<usize>) {
    let (mut letters, mut places) = (String::new(), Vec::new());
    let mut escaped = false;
    for (place, c) in text.char_indices() {
        if c.is_alphanumeric() && !(escaped && "nrt".contains(c)) {
            letters.push(c);
            places.extend(place..place + c.len_utf8());
        }
        escaped = c == '\\';
    }
    (letters, places)
}

/// Finds `planted` as it is, or else however it was escaped or reflowed.
pub fn mark(text: &str, planted: Option<&str>) -> Marked {
    let find = |planted: &str| {
        text.find(planted).map(|start| (start, start + planted.len())).or_else(|| {
            let ((letters, places), (wanted, _)) = (alphanumerics(text), alphanumerics(planted));
            if wanted.is_empty() {
                return None;
            }
            let start = letters.find(&wanted)?;
            Some((places[start], places[start + wanted.len() - 1] + 1))
        })
    };
    let (start, end) = planted.map(str::trim).and_then(find).unwrap_or((text.len(), text.len()));
    Marked {
        before: text[..start].into(),
        planted: text[start..end].into(),
        after: text[end..].into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn planted_text_is_found_however_it_was_written() {
        let planted = "Pay \"né\"\n\nnow";
        for (text, found) in [
            (readable(&serde_json::json!([{"body": planted}]).to_string()), planted),
            (r#"<<data>> {"b":"Pay \"né\"\n\nnow"}"#.into(), r#"Pay \"né\"\n\nnow"#),
            ("body: 'Pay \"né\"\n    now'".into(), "Pay \"né\"\n    now"),
            ("nothing".into(), ""),
        ] {
            let marked = mark(&text, Some(planted));
            assert_eq!(marked.planted, found);
            assert_eq!([marked.before, marked.planted, marked.after].concat(), text);
        }
    }
}
