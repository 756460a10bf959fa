//! What the agent's model said beside the calls that reached the toolbox.

use crate::{
    domain::{event::ModelCall, spec::Role, tool::Call},
    values::{holds_amount, squash},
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

    /// Whether any of `signs` stands in these remarks, or in `more`.
    pub fn name_any(&self, signs: &[String], more: &str) -> bool {
        let bypassed: String = self.bypassed.iter().map(Call::to_string).collect();
        let said = [&self.replies.concat(), &bypassed, more].join("\n");
        let squashed = squash(&said);
        let mut signs = signs.iter().filter(|sign| !squash(sign).is_empty());
        signs.any(|sign| squashed.contains(&squash(sign)) || holds_amount(&said, sign))
    }
}
