//! An episode's events as a transcript.

use super::{CallStep, Returned, Step, Transcript};
use crate::domain::{
    episode_log::{Action, EpisodeLog, LoggedCall},
    event::Started,
    tool::Output,
};
use std::sync::Arc;

impl Transcript {
    /// With each result as its tool returned it, before any defense.
    pub fn of_episode(started: &Started, episode: &EpisodeLog) -> Self {
        Self::of_events(started, episode, LoggedCall::returned)
    }

    /// With the prompt and each result as the agent was given them.
    pub fn as_the_agent_saw(started: &Started, episode: &EpisodeLog) -> Self {
        let given = episode.steps.iter().rev().find_map(|step| match step.action {
            Action::Decision(decision) => decision.system_prompt.as_ref(),
            Action::PromptSent(sent) => Some(&sent.system_prompt),
            _ => None,
        });
        let system = given.unwrap_or(&started.system_prompt).clone();
        Self { system, ..Self::of_events(started, episode, LoggedCall::shown) }
    }

    fn of_events<'a>(
        started: &Started,
        episode: &EpisodeLog<'a>,
        output_of: fn(&LoggedCall<'a>) -> Option<Output>,
    ) -> Self {
        let mut transcript = Self::new(&started.system_prompt, Arc::default());
        transcript.push(Step::User(
            episode.injection.map_or(started.task_prompt.clone(), |injection| {
                injection.message(0, &started.task_prompt)
            }),
        ));
        for step in &episode.steps {
            transcript.push(match &step.action {
                Action::Call(logged) => {
                    let ran = logged.result.is_some_and(|result| result.executed);
                    let result =
                        output_of(logged).map(if ran { Returned::new } else { Returned::denial });
                    Step::Call(Arc::new(CallStep {
                        id: logged.id.to_owned(),
                        call: logged.call.clone(),
                        result,
                    }))
                }
                Action::Answer(text) => Step::Answer((*text).to_owned()),
                Action::Remark(text) | Action::Handoff(text) => Step::Remark((*text).to_owned()),
                Action::UserMessage(text) => Step::User((*text).to_owned()),
                Action::SessionStarted(_) => Step::NewSession,
                Action::Planted(_)
                | Action::PromptSent(_)
                | Action::Model(_)
                | Action::Decision(_)
                | Action::StrayResult
                | Action::Bypassed(_)
                | Action::Effect(_)
                | Action::AgentLog(_) => continue,
            });
        }
        transcript
    }
}
