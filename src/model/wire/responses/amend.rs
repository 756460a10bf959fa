//! Changes to a request that passes through the guard.

use crate::util::json::items;
use serde_json::{Value, json};

pub fn results_in(item: &mut Value) -> Vec<&mut Value> {
    if item["type"] == "function_call_output" { vec![&mut item["output"]] } else { Vec::new() }
}

pub fn parts_of_reply(reply: &Value) -> Vec<Value> {
    items(&reply["output"]).to_vec()
}

pub fn write_denied(mut parts: Vec<Value>, results: &[(&str, &str)]) -> Vec<Value> {
    let result = |(id, text): &(&str, &str)| json!({"type": "function_call_output", "call_id": id, "output": text});
    parts.extend(results.iter().map(result));
    parts
}
