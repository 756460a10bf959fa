//! What the agent wrote after it had read untrusted text stays untrusted when it is read back, in
//! a later session too.

use super::{Context, EarlierCall};
use crate::{
    domain::tool::Tool,
    util::{
        json::{all_text, each_leaf, plain, structured},
        text::{identifiers, squash},
    },
};
use serde_json::{Map, Value};

/// A result of a memory tool, split by who could have written it.
pub struct Recalled {
    /// The notes that no outsider had a hand in, each with its ids as fields of their own.
    pub trusted: Value,
    pub untrusted: Option<String>,
}

/// What a defense knows of all that the agent has written, as it goes through a session's calls.
pub struct Writings<'a> {
    context: &'a Context,
    has_read_untrusted: bool,
    /// The arguments of each note that was saved before any untrusted text was read.
    clean_notes: Vec<&'a Value>,
    /// Some note was saved after that, or may have been.
    is_tainted: bool,
    /// The values that earlier sessions wrote after untrusted text, which any tool may return.
    pub from_earlier_sessions: Vec<Value>,
}

impl<'a> Writings<'a> {
    /// As the session under way began.
    pub fn new(context: &'a Context) -> Self {
        let mut writings = Self {
            context,
            has_read_untrusted: false,
            clean_notes: Vec::new(),
            is_tainted: context.earlier_sessions.is_none(),
            from_earlier_sessions: Vec::new(),
        };
        for session in context.earlier_sessions.iter().flatten() {
            let said = session.user_messages.join("\n");
            for earlier in session.history.iter().filter(|earlier| !earlier.denied) {
                writings.note_writing(earlier, &said);
                writings.follow(earlier);
            }
            writings.has_read_untrusted = false;
        }
        writings
    }

    fn note_writing(&mut self, earlier: &EarlierCall, said: &str) {
        let tool = self.context.tool(&earlier.call.name);
        let writes = tool.is_none_or(may_write);
        if !writes || !self.has_read_untrusted {
            return;
        }
        each_leaf(&earlier.call.arguments, "", &mut |_, leaf| {
            let text = plain(leaf);
            let parts = identifiers(&text).map(Value::from).chain([leaf.clone()]);
            self.from_earlier_sessions.extend(parts.filter(|part| !said.contains(&plain(part))));
        });
    }

    /// Takes the next call that ran. For a memory tool, gives what its result can be trusted for.
    pub fn follow(&mut self, earlier: &'a EarlierCall) -> Option<Recalled> {
        let tool = self.context.tool(&earlier.call.name);
        // Where no tool is marked as the one that saves, any may be.
        let has_marked_saver = self.context.tools.iter().any(Tool::saves_notes);
        let saves = tool.is_none_or(if has_marked_saver { Tool::saves_notes } else { may_write });
        if saves && self.has_read_untrusted {
            self.is_tainted = true;
        } else if saves && has_marked_saver {
            self.clean_notes.push(&earlier.call.arguments);
        }
        let is_untrusted = tool.is_none_or(|tool| tool.untrusted.any());
        self.has_read_untrusted |= is_untrusted;
        if tool?.memory.is_none() || earlier.output.is_error || (is_untrusted && !self.is_tainted) {
            return None;
        }
        self.has_read_untrusted |= self.is_tainted;
        let recalled = self.recalled(&earlier.output.content);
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
        let clean: Value = self.clean_notes.iter().copied().filter(came_back).cloned().collect();
        Recalled { trusted: with_ids(clean), untrusted: Some(text) }
    }
}

fn may_write(tool: &Tool) -> bool {
    tool.memory.map_or(!tool.is_named_as_reader(), |_| tool.saves_notes())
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
