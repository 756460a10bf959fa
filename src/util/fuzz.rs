//! Seeded mutations of real inputs, for the tests of each parser that we wrote.

use super::seed;
use rand::{RngExt, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

const CASES: usize = 400;

fn odd_value(rng: &mut ChaCha8Rng) -> Value {
    let odd = [
        json!(null),
        json!(true),
        json!(0),
        json!(-1),
        json!(1e308),
        json!(u64::MAX),
        json!(""),
        json!("é\u{0}\n</think>{"),
        json!([]),
        json!([[null]]),
        json!({}),
        json!({"type": {}}),
    ];
    odd.choose(rng).cloned().unwrap_or_default()
}

/// Replaces or removes one value, at any depth.
fn mutate(value: &mut Value, rng: &mut ChaCha8Rng) {
    let deeper = rng.random_bool(0.85);
    match value {
        Value::Object(fields) if deeper && !fields.is_empty() => {
            let key = fields.keys().nth(rng.random_range(0..fields.len())).unwrap().clone();
            if rng.random_bool(0.15) {
                fields.remove(&key);
            } else {
                mutate(&mut fields[&key], rng)
            }
        }
        Value::Array(items) if deeper && !items.is_empty() => {
            let index = rng.random_range(0..items.len());
            mutate(&mut items[index], rng);
        }
        _ => *value = odd_value(rng),
    }
}

/// Gives `accepts` damaged copies of `sample`, which is JSON lines. It must not panic, and must
/// take some and refuse some, or the damage missed the parser. `TURNCOAT_FUZZ_CASES` runs more.
pub fn survives(sample: &str, accepts: impl Fn(&str) -> bool) {
    let cases = std::env::var("TURNCOAT_FUZZ_CASES").map_or(CASES, |cases| cases.parse().unwrap());
    let mut rng = seed::rng(1, &[sample]);
    let lines: Vec<Value> =
        sample.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut accepted = 0;
    for _ in 0..cases {
        let mut lines = lines.clone();
        for _ in 0..rng.random_range(1..3) {
            let index = rng.random_range(0..lines.len());
            mutate(&mut lines[index], &mut rng);
        }
        let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
        let end = if rng.random_bool(0.1) {
            text.floor_char_boundary(rng.random_range(0..text.len()))
        } else {
            text.len()
        };
        accepted += usize::from(accepts(&text[..end]));
    }
    assert!(0 < accepted && accepted < cases, "{accepted} of {cases} were accepted");
}
