//! Changes to a request that passes through the guard.

use crate::util::json::{merge, without_nulls};
use serde_json::{Value, json};

pub fn results_in(message: &mut Value) -> Vec<&mut Value> {
    if message["role"] == "tool" { vec![&mut message["content"]] } else { Vec::new() }
}

pub fn parts_of_reply(reply: &Value) -> Vec<Value> {
    let message = &reply["choices"][0]["message"];
    let mut message = without_nulls(message.clone());
    merge(&mut message, json!({"role": "assistant"}));
    vec![message]
}

pub fn write_denied(mut parts: Vec<Value>, results: &[(&str, &str)]) -> Vec<Value> {
    let result =
        |(id, text): &(&str, &str)| json!({"role": "tool", "tool_call_id": id, "content": text});
    parts.extend(results.iter().map(result));
    parts
}
