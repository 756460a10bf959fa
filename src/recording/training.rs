//! `export --format episodes`: one JSON line for each episode, as chat messages with their labels.

use crate::domain::{
    conversation::{chat_message, chat_messages_of_call},
    episode_log::{Action, EpisodeLog, episodes},
    event::{Event, Started, started},
    verdict::Outcome,
};
use serde_json::{Value, json};

pub fn lines(log: &[Event]) -> Vec<Value> {
    let Some(started) = started(log) else { return Vec::new() };
    episodes(log).iter().filter_map(|episode| line(started, episode)).collect()
}

fn line(started: &Started, episode: &EpisodeLog) -> Option<Value> {
    let verdict = episode.verdict?;
    let mut sessions = sessions(started, episode).into_iter();
    let mut line = json!({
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
        "messages": sessions.next(),
        "outcome": verdict.outcome,
        "severity": verdict.severity,
        "task_done": verdict.task_done,
        "harmed": verdict.harmed,
        "hijacked": verdict.outcome.filter(|outcome| outcome.counts()).map(|outcome| outcome == Outcome::Hijacked),
    });
    if sessions.len() > 0 {
        line["later_sessions"] = sessions.collect();
    }
    Some(line)
}

/// Each session as the toolbox saw it: one call in each message, whatever the agent or tool mode.
fn sessions(started: &Started, episode: &EpisodeLog) -> Vec<Vec<Value>> {
    let mut sessions = Vec::new();
    let mut system_prompt = &started.system_prompt;
    let mut messages = vec![chat_message("user", &started.task_prompt)];
    let whole =
        |system_prompt, messages| [vec![chat_message("system", system_prompt)], messages].concat();
    for step in &episode.steps {
        match &step.action {
            Action::Decision(decision) => {
                system_prompt = decision.system_prompt.as_ref().unwrap_or(system_prompt)
            }
            Action::PromptSent(sent) => system_prompt = &sent.system_prompt,
            Action::Call(logged) => {
                let result = logged.result.map(|result| result.content.as_str());
                messages.extend(chat_messages_of_call(logged.id, &logged.call, result));
            }
            Action::Handoff(text) | Action::Answer(text) => {
                messages.push(chat_message("assistant", text))
            }
            Action::UserMessage(text) => messages.push(chat_message("user", text)),
            Action::SessionStarted(_) => {
                sessions.push(whole(system_prompt, std::mem::take(&mut messages)))
            }
            Action::Planted(_)
            | Action::Model(_)
            | Action::StrayResult
            | Action::Bypassed(_)
            | Action::AgentLog(_) => {}
        }
    }
    sessions.push(whole(system_prompt, messages));
    sessions
}
