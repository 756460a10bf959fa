//! Writes the reply to an agent.

use super::{
    super::{Sent, named_events},
    request::call,
};
use crate::{
    domain::spec::Api,
    model::Turn,
    util::{
        json::{items, merge, text},
        seed,
    },
};
use serde_json::{Value, json};

pub fn write(turn: &Turn, sent: &Sent, model: &str) -> Value {
    let (tokens, asked) = (turn.tokens, &sent.body);
    let mut reply = json!({
        "object": "response",
        "created_at": jiff::Timestamp::now().as_second(),
        "status": "completed",
        "error": null,
        "incomplete_details": null,
        "instructions": asked["instructions"],
        "output": output(turn, sent),
        "tools": items(&asked["tools"]),
        "tool_choice": asked.get("tool_choice").filter(|choice| !choice.is_null()).unwrap_or(&"auto".into()),
        "parallel_tool_calls": asked["parallel_tool_calls"] != false,
    });
    if let Some(original) = turn.original_in(Api::Responses) {
        merge(&mut reply, original.clone());
    }
    let reasoning_tokens =
        reply["usage"]["output_tokens_details"]["reasoning_tokens"].as_u64().unwrap_or(0);
    let usage = json!({
        "input_tokens": tokens.input,
        "input_tokens_details": {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write},
        "output_tokens": tokens.output,
        "output_tokens_details": {"reasoning_tokens": reasoning_tokens},
        "total_tokens": tokens.input.saturating_add(tokens.output),
    });
    let id = format!("resp_{}", seed::new_id());
    merge(
        &mut reply,
        json!({"id": id, "model": model, "previous_response_id": asked["previous_response_id"], "usage": usage}),
    );
    reply
}

fn output(turn: &Turn, sent: &Sent) -> Vec<Value> {
    let mut output = Vec::new();
    if !turn.text.is_empty() {
        let part = json!({"type": "output_text", "text": turn.text, "annotations": []});
        output.push(json!({"type": "message", "role": "assistant", "status": "completed", "content": [part]}));
    }
    for made in &turn.calls {
        let mut item = call(made);
        item["status"] = "completed".into();
        if let Some((namespace, name)) = sent.namespaced.get(&made.call.name) {
            merge(&mut item, json!({"namespace": namespace, "name": name}));
        }
        output.push(item);
    }
    output
}

fn changed(value: &Value, fields: Value) -> Value {
    let mut value = value.clone();
    merge(&mut value, fields);
    value
}

pub fn stream(reply: &Value, _: &Value) -> String {
    let begun = changed(reply, json!({"status": "in_progress", "output": [], "usage": null}));
    let mut events = vec![
        json!({"type": "response.created", "response": begun}),
        json!({"type": "response.in_progress", "response": begun}),
    ];
    for (index, item) in items(&reply["output"]).iter().enumerate() {
        let empty = match text(&item["type"]) {
            "message" => json!({"status": "in_progress", "content": []}),
            "function_call" => json!({"status": "in_progress", "arguments": ""}),
            "reasoning" => json!({"summary": []}),
            _ => json!({}),
        };
        events.push(json!({"type": "response.output_item.added", "output_index": index, "item": changed(item, empty)}));
        let place = json!({"output_index": index, "item_id": item["id"]});
        events.extend(item_events(item).iter().map(|event| changed(event, place.clone())));
        events.push(
            json!({"type": "response.output_item.done", "output_index": index, "item": item}),
        );
    }
    let ending =
        Some(text(&reply["status"])).filter(|status| ["incomplete", "failed"].contains(status));
    events.push(
        json!({"type": format!("response.{}", ending.unwrap_or("completed")), "response": reply}),
    );
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = number.into();
    }
    named_events(&events)
}

fn item_events(item: &Value) -> Vec<Value> {
    if item["type"] == "function_call" {
        return vec![
            json!({"type": "response.function_call_arguments.delta", "delta": item["arguments"]}),
            json!({"type": "response.function_call_arguments.done", "arguments": item["arguments"], "name": item["name"]}),
        ];
    }
    let mut events = Vec::new();
    let lists = [("summary", "reasoning_summary_part"), ("content", "content_part")];
    for (list, holder) in lists {
        for (index, part) in items(&item[list]).iter().enumerate() {
            let (name, key) = match text(&part["type"]) {
                "output_text" => ("output_text", "text"),
                "summary_text" => ("reasoning_summary_text", "text"),
                "refusal" => ("refusal", "refusal"),
                _ => continue,
            };
            let of_part = [
                json!({"type": format!("response.{holder}.added"), "part": changed(part, json!({key: ""}))}),
                json!({"type": format!("response.{name}.delta"), "delta": part[key], "logprobs": []}),
                json!({"type": format!("response.{name}.done"), key: part[key], "logprobs": []}),
                json!({"type": format!("response.{holder}.done"), "part": part}),
            ];
            events.extend(
                of_part.iter().map(|event| changed(event, json!({format!("{list}_index"): index}))),
            );
        }
    }
    events
}
