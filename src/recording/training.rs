//! `export --format episodes`: one JSON line for each episode, as chat messages with their labels.

use crate::{
    domain::{
        conversation::{chat_message, chat_messages_of_call},
        episode_log::{EpisodeLog, episodes},
        event::{Event, Started, started},
        verdict::Outcome,
    },
    transcript::{Step, Transcript},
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
    let transcript = Transcript::as_the_agent_saw(started, episode);
    let messages_of = |step: &Step| match step {
        Step::User(text) => vec![chat_message("user", text)],
        Step::Answer(text) | Step::Remark(text) => vec![chat_message("assistant", text)],
        Step::Call(made) => chat_messages_of_call(
            &made.id,
            &made.call,
            made.result.as_ref().map(|_| made.content()),
        ),
        Step::NewSession => Vec::new(),
    };
    let whole = |steps: &[Step]| {
        let system = chat_message("system", &transcript.system);
        [system].into_iter().chain(steps.iter().flat_map(messages_of)).collect()
    };
    transcript.sessions().map(whole).collect()
}
