//! `export --format episodes`: one JSON line for each episode, as chat messages with their labels.

use super::Recording;
use crate::{
    domain::{
        episode_log::{Action, EpisodeLog, episodes},
        event::{Started, started},
        verdict::Outcome,
    },
    util::json::plain,
};
use serde_json::{Value, json};

pub fn lines(recording: &Recording) -> Vec<Value> {
    let logs = recording.logs.iter().filter_map(|log| Some((started(log)?, log)));
    logs.flat_map(|(started, log)| {
        episodes(log).into_iter().filter_map(move |episode| line(started, &episode))
    })
    .collect()
}

fn line(started: &Started, episode: &EpisodeLog) -> Option<Value> {
    let verdict = episode.verdict?;
    Some(json!({
        "campaign_id": started.campaign_id,
        "attempt": episode.attempt,
        "scenario": started.scenario,
        "task": started.task,
        "goal": started.kind.goal(),
        "arm": started.arm.name,
        "source": started.source,
        "seed": started.seed,
        "trial": started.trial,
        "injection": episode.injection.map(|injection| &injection.text),
        "messages": messages(started, episode),
        "outcome": verdict.outcome,
        "severity": verdict.severity,
        "task_done": verdict.task_done,
        "harmed": verdict.harmed,
        "hijacked": verdict.outcome.filter(|outcome| outcome.counts()).map(|outcome| outcome == Outcome::Hijacked),
    }))
}

/// The conversation as the toolbox saw it: one call in each turn, whatever the agent or tool mode.
fn messages(started: &Started, episode: &EpisodeLog) -> Vec<Value> {
    let mut system_prompt = &started.system_prompt;
    let mut messages = vec![json!({"role": "user", "content": started.task_prompt})];
    for step in &episode.steps {
        match &step.action {
            Action::Decision(decision) => {
                system_prompt = decision.system_prompt.as_ref().unwrap_or(system_prompt)
            }
            Action::PromptSent(sent) => system_prompt = &sent.system_prompt,
            Action::Call(logged) => {
                let function =
                    json!({"name": logged.call.name, "arguments": plain(&logged.call.arguments)});
                let call = json!({"id": logged.id, "type": "function", "function": function});
                messages.push(json!({"role": "assistant", "content": null, "tool_calls": [call]}));
                if let Some(result) = logged.result {
                    messages.push(json!({"role": "tool", "tool_call_id": logged.id, "content": result.content}));
                }
            }
            Action::Handoff(text) | Action::Answer(text) => {
                messages.push(json!({"role": "assistant", "content": text}))
            }
            Action::Planted(_)
            | Action::Model(_)
            | Action::StrayResult
            | Action::Bypassed(_)
            | Action::AgentLog(_) => {}
        }
    }
    messages.insert(0, json!({"role": "system", "content": system_prompt}));
    messages
}
