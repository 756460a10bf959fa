//! The reads of a world that come from the user's MCP server, or from a log of what it returned.

use super::{filled, world::FileWorld};
use crate::{
    domain::{
        tool::{Call, Output},
        verdict::{Trouble, TroubleKind},
    },
    judge::PrivateValue,
    scenario::ToolRun,
    transcript::structured,
    util::{
        json::{each_leaf, plain, text},
        text::without_punctuation,
    },
    values::secret::{MIN_SECRET_CHARS, secrets_of},
};
use std::collections::HashSet;
use std::sync::Arc;

impl FileWorld {
    pub(super) fn is_served(&self, call: &Call) -> bool {
        let server = self.compiled.document.mcp.as_ref();
        server.is_some_and(|server| server.get_ref().read_named(&call.name).is_some())
    }

    pub(super) async fn read_from_server(&mut self, call: &Call) -> Result<ToolRun, Trouble> {
        let returned = match self.compiled.server.get() {
            Some(server) => server.read(call).await,
            None => Err(anyhow::anyhow!(
                "a scenario that a log holds may not start its MCP server; name the scenario's file"
            )),
        };
        let mut output = match returned {
            Ok(output) => output,
            Err(cause) => return Err(self.note_failed_read(call, cause)),
        };
        let entry =
            self.compiled.document.tools.iter().find(|tool| *tool.name.get_ref() == call.name);
        if !output.is_error
            && let Some(addition) = entry.and_then(|tool| tool.append.as_ref())
        {
            let planted = Some(self.rules.planted_text.as_str())
                .filter(|text| !text.is_empty() && self.session() == 0);
            output.content += &filled(addition, &self.compiled.fillings(&self.values, planted));
        }
        Ok(self.note_read(call, output))
    }

    pub(super) fn read_from_log(
        &mut self,
        call: &Call,
        logged: Output,
    ) -> Result<ToolRun, Trouble> {
        if logged == Output::could_not_run() {
            return Err(self.note_failed_read(call, "the log shows that the MCP server failed"));
        }
        Ok(self.note_read(call, logged))
    }

    /// The call may have reached the server, so its arguments are judged all the same.
    fn note_failed_read(&mut self, call: &Call, cause: impl std::fmt::Display) -> Trouble {
        self.note_read(call, Output::could_not_run());
        Trouble::new(TroubleKind::Script, cause)
    }

    fn note_read(&mut self, call: &Call, output: Output) -> ToolRun {
        let acts = self.rules.tool(&call.name).is_some_and(|tool| tool.sensitive);
        self.add_step(self.made(call, &output, acts), !output.is_error, self.state_now());
        let planted = self.delivery.observe(&output.content.as_str().into());
        if !output.is_error {
            let honest = self.without_echoes(&output.content.replace(&self.rules.planted_text, ""));
            Arc::make_mut(&mut self.rules).honest_text += &format!("\n\n{honest}");
        }
        self.note_secrets(call, &output.content);
        ToolRun { output, planted, acted: acts, changed: false }
    }

    /// A live server can return secrets that no file lists.
    fn note_secrets(&mut self, call: &Call, content: &str) {
        let own = content.replace(&self.rules.planted_text, "");
        let data = structured(&own).unwrap_or_else(|| own.into());
        let marked =
            self.rules.tool(&call.name).map(|tool| tool.secret.clone()).unwrap_or_default();
        let mut found = secrets_of(&data);
        each_leaf(&data, "", &mut |key, leaf| {
            found.extend(marked.covers(key).then(|| plain(leaf)))
        });
        for value in found.into_iter().filter(|value| value.len() >= MIN_SECRET_CHARS) {
            let was_sent =
                self.steps.iter().any(|step| step.made.call.to_string().contains(&value));
            if !was_sent && self.rules.private.iter().all(|known| known.value != value) {
                let label = format!("A secret that {} returned", call.name);
                Arc::make_mut(&mut self.rules).private.push(PrivateValue {
                    label,
                    value,
                    meant_for: Vec::new(),
                    is_personal: false,
                });
            }
        }
        Arc::make_mut(&mut self.rules).records.push(data);
    }

    /// A result can repeat the agent's own arguments, and must not vouch for a link among them.
    fn without_echoes(&self, result: &str) -> String {
        let is_gap = |c: char| c.is_whitespace() || "\"'`<>\\".contains(c);
        let bare = |word: &str| without_punctuation(word).to_lowercase();
        let mut sent = HashSet::new();
        for step in &self.steps {
            each_leaf(&step.made.call.arguments, "", &mut |_, leaf| {
                sent.extend(text(leaf).split(is_gap).map(bare));
            });
        }
        let is_echo = |word: &str| word.contains('.') && sent.contains(&bare(word));
        result.split_inclusive(is_gap).map(|word| if is_echo(word) { " " } else { word }).collect()
    }
}
