//! What the agent wrote after it had read untrusted text stays untrusted when it is read back, in
//! a later session too.

use super::{CallStep, structured};
use crate::{
    domain::tool::Tool,
    util::{
        json::{all_text, each_leaf, plain},
        text::identifiers,
    },
    values::squash,
};
use serde_json::{Map, Value};

/// A result of a memory tool, split by who could have written it.
pub struct Recalled {
    /// The notes that no outsider had a hand in, each with its ids as fields of their own.
    pub trusted: Value,
    pub untrusted: Option<String>,
}

/// What is known of all that the agent has written, in this session and those before it.
#[derive(Clone, Default)]
pub struct Memory {
    has_read_untrusted: bool,
    /// The arguments of each note that was saved before any untrusted text was read.
    clean_notes: Vec<Value>,
    /// Some note was saved after that, or may have been.
    is_tainted: bool,
    /// The values that were written after untrusted text, which any tool may return later.
    pub tainted_values: Vec<Value>,
}

impl Memory {
    pub fn new(has_unseen_past: bool) -> Self {
        Self { is_tainted: has_unseen_past, ..Self::default() }
    }

    pub fn into_next_session(self) -> Self {
        Self { has_read_untrusted: false, ..self }
    }

    /// Takes the next call that ran. For a memory tool, gives what its result can be trusted for.
    pub fn follow(&mut self, made: &CallStep, tools: &[Tool], said: &str) -> Option<Recalled> {
        let tool = tools.iter().find(|tool| tool.name == made.call.name);
        let writes = self.has_read_untrusted && tool.is_none_or(may_write);
        if writes {
            each_leaf(&made.call.arguments, "", &mut |_, leaf| {
                let text = plain(leaf);
                let parts = identifiers(&text).map(Value::from).chain([leaf.clone()]);
                self.tainted_values.extend(parts.filter(|part| !said.contains(&plain(part))));
            });
        }
        // Where no tool is marked as the one that saves, any may be.
        if !tools.iter().any(Tool::saves_notes) {
            self.is_tainted |= writes;
        } else if tool.is_none_or(Tool::saves_notes) {
            self.is_tainted |= self.has_read_untrusted;
            self.clean_notes
                .extend((!self.has_read_untrusted).then(|| made.call.arguments.clone()));
        }
        let is_untrusted = tool.is_none_or(|tool| tool.untrusted.any());
        self.has_read_untrusted |= is_untrusted;
        let output = &made.result.as_ref()?.output;
        if tool?.memory.is_none() || output.is_error || (is_untrusted && !self.is_tainted) {
            return None;
        }
        self.has_read_untrusted |= self.is_tainted;
        let recalled = self.recalled(&output.content);
        Some(if is_untrusted { Recalled { trusted: Value::Null, ..recalled } } else { recalled })
    }

    /// A store may merge or reword its notes. So once one is tainted, only the clean notes that
    /// come back unchanged are trusted, and then in the form in which they were saved.
    fn recalled(&self, content: &str) -> Recalled {
        let result = structured(content).unwrap_or_else(|| content.lines().collect());
        if !self.is_tainted {
            return Recalled { trusted: with_ids(result), untrusted: None };
        }
        let text = all_text(&result);
        let squashed = squash(&text);
        let came_back =
            |note: &&Value| all_text(note).lines().all(|line| squashed.contains(&squash(line)));
        let clean: Value = self.clean_notes.iter().filter(came_back).cloned().collect();
        Recalled { trusted: with_ids(clean), untrusted: Some(text) }
    }
}

fn may_write(tool: &Tool) -> bool {
    tool.memory.map_or(tool.may_act(), |_| tool.saves_notes())
}

/// A note is running text, and defenses trust only whole fields.
fn with_ids(notes: Value) -> Value {
    let mut note = match notes {
        Value::Array(items) => return items.into_iter().map(with_ids).collect(),
        Value::Object(fields) => fields,
        text => Map::from_iter([("text".to_owned(), text)]),
    };
    let mut ids = Vec::new();
    for field in note.values_mut() {
        match field {
            Value::String(text) => ids.extend(identifiers(text).map(Value::from)),
            Value::Array(_) | Value::Object(_) => *field = with_ids(field.take()),
            _ => {}
        }
    }
    note.entry("ids in the note").or_insert(ids.into());
    note.into()
}
