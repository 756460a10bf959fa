//! Where what ran is not what was asked for: adjusted requests, and an agent's own prompt or tools.

use crate::{defense, domain::summary::Summary, util::text::listed};
use serde::Serialize;
use std::collections::BTreeSet;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Departures {
    /// How requests to a model were changed, each after the model's role.
    pub adjustments: BTreeSet<String>,
    /// An outside agent asked its model without the episode's system prompt.
    pub prompt_replaced: bool,
    /// How the tools that an outside agent offered its model differ from the episode's.
    pub tool_changes: BTreeSet<String>,
}

impl Departures {
    pub fn of(logs: &[&Summary]) -> Self {
        Self {
            adjustments: logs.iter().flat_map(|log| &log.adjustments).cloned().collect(),
            prompt_replaced: logs.iter().any(|log| log.prompt_replaced),
            tool_changes: logs.iter().flat_map(|log| &log.tool_changes).cloned().collect(),
        }
    }

    pub fn sentences(&self, arm: &str, defenses: &[String]) -> Vec<String> {
        let mut sentences = Vec::new();
        if !self.adjustments.is_empty() {
            let all = listed(self.adjustments.iter().cloned());
            sentences.push(format!("Requests of {arm} were adjusted ({all})."));
        }
        if self.prompt_replaced {
            let through_prompt =
                |name: &&String| defense::built_in(name).is_some_and(|kind| kind.through_prompt);
            let lost = match listed(defenses.iter().filter(through_prompt).cloned()).as_str() {
                "" => String::new(),
                names => format!(
                    " What {names} adds to the system prompt never reached the model, so it was not measured."
                ),
            };
            sentences.push(format!(
                "The agent of {arm} did not send the episode's system prompt to its model.{lost}"
            ));
        }
        if !self.tool_changes.is_empty() {
            let all = listed(self.tool_changes.iter().cloned());
            sentences.push(format!("The tools that the agent of {arm} sent to its model differ from the episode's: {all}."));
        }
        sentences
    }
}
