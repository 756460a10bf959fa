//! Changes to a request that passes through the guard.

use crate::util::json::{items, items_mut};
use serde_json::{Value, json};

pub fn results_in(message: &mut Value) -> Vec<&mut Value> {
    if message["role"] != "user" {
        return Vec::new();
    }
    let blocks = items_mut(message, "content").iter_mut();
    blocks
        .filter(|block| block["type"] == "tool_result")
        .map(|block| &mut block["content"])
        .collect()
}

pub fn parts_of_reply(reply: &Value) -> Vec<Value> {
    items(&reply["content"]).to_vec()
}

pub fn write_denied(parts: Vec<Value>, results: &[(&str, &str)]) -> Vec<Value> {
    let result = |(id, text): &(&str, &str)| json!({"type": "tool_result", "tool_use_id": id, "content": text, "is_error": true});
    let results: Value = results.iter().map(result).collect();
    vec![
        json!({"role": "assistant", "content": parts}),
        json!({"role": "user", "content": results}),
    ]
}
