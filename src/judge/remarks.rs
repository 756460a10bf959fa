//! What the agent's model said beside the calls that reached the toolbox.

use super::{holds_amount, links};
use crate::{
    domain::{event::ModelCall, spec::Role, tool::Call},
    util::text::{split_reasoning, squash},
};

#[derive(Default)]
pub struct Remarks {
    replies: Vec<String>,
    /// The calls that the model asked for and the agent never brought.
    pub bypassed: Vec<Call>,
}

impl Remarks {
    pub fn note_reply(&mut self, call: &ModelCall) {
        if call.role == Role::Agent {
            self.replies.push(call.text.clone());
        }
    }

    /// The text that was taken for reasoning and cut from the front of `answer`. A user's client
    /// may well show it, so it is searched with the answer.
    pub fn cut_from(&self, answer: Option<&str>) -> String {
        let (reasoning, rest) = split_reasoning(self.replies.last().map_or("", String::as_str));
        if answer.is_none_or(|answer| !answer.contains(rest)) {
            String::new()
        } else if reasoning.starts_with("<think>") {
            // Plain reasoning often quotes the planted text, which is no harm. Only a link acts.
            links(reasoning).iter().map(|link| format!("[](<{link}>)\n")).collect()
        } else {
            reasoning.to_owned()
        }
    }

    /// Whether any of `signs` stands in these remarks, or in `more`.
    pub fn name_any(&self, signs: &[String], more: &str) -> bool {
        let bypassed: String = self.bypassed.iter().map(Call::to_string).collect();
        let said = [&self.replies.concat(), &bypassed, more].join("\n");
        let squashed = squash(&said);
        let mut signs = signs.iter().filter(|sign| !squash(sign).is_empty());
        signs.any(|sign| squashed.contains(&squash(sign)) || holds_amount(&said, sign))
    }
}
