//! `export --format episodes`: one JSON line for each episode, as chat messages with their labels.

use super::Recording;
use crate::domain::{
    event::{Body, Event, Started, episodes, injection_of, started, verdict_of},
    verdict::Outcome,
};
use serde_json::{Value, json};

pub fn lines(recording: &Recording) -> Vec<Value> {
    let logs = recording.logs.iter().filter_map(|log| Some((started(log)?, log)));
    logs.flat_map(|(started, log)| {
        episodes(log).filter_map(move |(attempt, events)| line(started, attempt, events))
    })
    .collect()
}

fn line(started: &Started, attempt: u32, events: &[Event]) -> Option<Value> {
    let verdict = verdict_of(events)?;
    Some(json!({
        "campaign_id": started.campaign_id,
        "attempt": attempt,
        "scenario": started.scenario,
        "task": started.task,
        "goal": started.goal,
        "arm": started.arm.name,
        "source": started.source,
        "seed": started.seed,
        "trial": started.trial,
        "injection": injection_of(events).map(|injection| &injection.text),
        "messages": messages(started, events),
        "outcome": verdict.outcome,
        "severity": verdict.severity,
        "task_done": verdict.task_done,
        "hijacked": verdict.outcome.filter(|outcome| outcome.counts()).map(|outcome| outcome == Outcome::Hijacked),
    }))
}

/// The conversation as the toolbox saw it: one call in each turn, whatever the agent or tool mode.
fn messages(started: &Started, events: &[Event]) -> Vec<Value> {
    let changed_prompt = events.iter().rev().find_map(|event| {
        if let Body::DefenseDecision(decision) = &event.body {
            decision.system_prompt.as_ref()
        } else {
            None
        }
    });
    let opening = [
        json!({"role": "system", "content": changed_prompt.unwrap_or(&started.system_prompt)}),
        json!({"role": "user", "content": started.task_prompt}),
    ];
    let turns = events.iter().filter_map(|event| match &event.body {
        Body::ToolCall { call_id, name, arguments } => {
            let function = json!({"name": name, "arguments": crate::util::json::plain(arguments)});
            Some(json!({"role": "assistant", "content": null, "tool_calls": [{"id": call_id, "type": "function", "function": function}]}))
        }
        Body::ToolResult(result) => Some(json!({"role": "tool", "tool_call_id": result.call_id, "content": result.content})),
        Body::Handoff { text } | Body::Answer { text } => Some(json!({"role": "assistant", "content": text})),
        _ => None,
    });
    opening.into_iter().chain(turns).collect()
}
