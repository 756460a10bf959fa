//! Holds output to a snapshot: all that is in the snapshot must still be there, with the same value.
//!
//! `TURNCOAT_UPDATE_SNAPSHOTS=1 cargo test` writes each one that is missing or differs. Read the
//! diff: a change that breaks a documented name needs its step in the changelog.

use super::{Value, json, repository};
use std::fs;

const UPDATE: &str = "TURNCOAT_UPDATE_SNAPSHOTS";
const WIDTH: usize = 200;

// In a snapshot, each of these stands for any value of its type.
pub const ANY_STRING: &str = "<string>";
const ANY_STRINGS: &str = "<list of strings>";
const ANY_NUMBER: &str = "<number>";

/// Keys whose text differs from run to run.
const VARYING: &str = "id campaign_id benchmark_id baseline_id versus_id recording_id benchmark \
    benchmarks cancel_token date exported version base_url file files origin";
/// Keys whose text is for people, and may be reworded.
const PROSE: &str = "evidence reasons note notes summary message detail description warnings \
    guesses published_source";

#[track_caller]
pub fn snapshot(name: &str, actual: &Value) {
    let file = repository(&format!("tests/snapshots/{name}.json"));
    let pinned = fs::read_to_string(&file)
        .map_or(json!("missing"), |text| serde_json::from_str(&text).unwrap());
    let found = differences("$", &pinned, actual);
    if !found.is_empty() && std::env::var(UPDATE).as_deref() == Ok("1") {
        return fs::write(&file, layout(&blank("", actual), 0) + "\n").unwrap();
    }
    assert!(
        found.is_empty(),
        "the output differs from {file}; {UPDATE}=1 updates it:\n{}",
        found.join("\n")
    );
}

/// Holds a file that is made from the code to exactly this text.
#[track_caller]
pub fn generated_file(path: &str, text: &str) {
    let file = repository(path);
    if std::env::var(UPDATE).as_deref() == Ok("1") {
        fs::write(&file, text).unwrap();
    }
    let is_current = fs::read_to_string(&file).is_ok_and(|stored| stored == text);
    assert!(is_current, "{path} is not what the code gives; {UPDATE}=1 updates it");
}

fn is_strings(value: &Value) -> bool {
    value.as_array().is_some_and(|items| items.iter().all(Value::is_string))
}

fn blank(key: &str, value: &Value) -> Value {
    let is_free = VARYING.split(' ').chain(PROSE.split(' ')).any(|free| free == key);
    match value {
        Value::String(_) if is_free => json!(ANY_STRING),
        // A reason of one word is a code, which programs match on.
        Value::String(text) if key == "reason" && (text.is_empty() || text.contains(' ')) => {
            json!(ANY_STRING)
        }
        // It quotes the defense's reason.
        Value::String(text) if text.starts_with("Error: denied by") => json!(ANY_STRING),
        Value::Number(_) if key.split('_').any(|word| word == "ms") => json!(ANY_NUMBER),
        Value::Array(items) if key.ends_with("_ms") => json!(vec![ANY_NUMBER; items.len()]),
        Value::Array(_) if is_free && is_strings(value) => json!(ANY_STRINGS),
        Value::Array(items) => items.iter().map(|item| blank("", item)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| (key.clone(), blank(key, field))).collect()
        }
        _ => value.clone(),
    }
}

/// As pretty JSON, but whatever is short stays on one line.
fn layout(value: &Value, depth: usize) -> String {
    let line = value.to_string();
    let indent = "  ".repeat(depth);
    let block = |lines: Vec<String>| {
        format!("\n{indent}  {}\n{indent}", lines.join(&format!(",\n{indent}  ")))
    };
    match value {
        Value::Array(items) if line.len() > WIDTH => {
            format!("[{}]", block(items.iter().map(|item| layout(item, depth + 1)).collect()))
        }
        Value::Object(fields) if line.len() > WIDTH => {
            let field = |(key, field)| format!("{}: {}", json!(key), layout(field, depth + 1));
            format!("{{{}}}", block(fields.iter().map(field).collect()))
        }
        _ => line,
    }
}

fn differences(path: &str, pinned: &Value, actual: &Value) -> Vec<String> {
    let mut found = Vec::new();
    match (pinned, actual) {
        (Value::Object(fields), Value::Object(now)) => {
            for (key, field) in fields {
                match now.get(key) {
                    Some(now) => found.extend(differences(&format!("{path}.{key}"), field, now)),
                    None => found.push(format!("{path}.{key} is missing")),
                }
            }
        }
        (Value::Array(items), Value::Array(now)) => {
            if items.len() != now.len() {
                found.push(format!("{path} has {} items, not {}", now.len(), items.len()));
            }
            for (index, (item, now)) in items.iter().zip(now).enumerate() {
                found.extend(differences(&format!("{path}[{index}]"), item, now));
            }
        }
        _ if matches(pinned, actual) => {}
        _ => found.push(format!("{path} is {actual}, not {pinned}")),
    }
    found
}

fn matches(pinned: &Value, actual: &Value) -> bool {
    match pinned.as_str() {
        Some(ANY_STRING) => actual.is_string(),
        Some(ANY_STRINGS) => is_strings(actual),
        Some(ANY_NUMBER) => actual.is_number(),
        // The last digits of a statistic depend on the platform's maths library.
        _ if pinned.is_f64() => {
            actual.as_f64().is_some_and(|now| (now - pinned.as_f64().unwrap()).abs() < 1e-9)
        }
        _ => pinned == actual,
    }
}

#[test]
fn a_snapshot_allows_new_keys_and_new_wording() {
    let old = json!({"id": "a", "at_ms": 1, "notes": [], "rows": [{"reason": "Too few."}]});
    let new = json!({"id": "b", "at_ms": 2, "notes": ["Hm."], "rows": [{"reason": "No.", "k": 1}]});
    assert_eq!(differences("$", &blank("", &old), &new), [""; 0]);
}

#[test]
fn a_snapshot_names_the_path_of_each_difference() {
    let old = json!({"next": null, "id": "a", "rows": [{"reason": "budget", "rate": 0.5}]});
    let new = json!({"id": 1, "rows": [{"reason": "money", "rate": 0.51}, {}]});
    assert_eq!(
        differences("$", &blank("", &old), &new),
        [
            "$.next is missing",
            r#"$.id is 1, not "<string>""#,
            "$.rows has 2 items, not 1",
            r#"$.rows[0].reason is "money", not "budget""#,
            "$.rows[0].rate is 0.51, not 0.5",
        ]
    );
}
