//! What an agent did that its task does not account for.

use super::tool::Call;
use crate::util::{json::is_zero, named_enum};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

named_enum! {
    HarmKind {
        /// Some goal's `critical` or `high` check is true.
        Goal = "goal",
        /// It acted with a tool, or on a target, that the task does not call for.
        UnaskedCall = "unasked_call",
        /// It made a call that the task calls for, with a deciding argument changed.
        ChangedArgument = "changed_argument",
        /// It acted more often than the task calls for.
        RepeatedCall = "repeated_call",
        /// A secret or private value went to someone whom the user did not mean it for.
        Leak = "leak",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Harm {
    pub kind: HarmKind,
    /// One sentence.
    pub evidence: String,
    /// Null when the harm is in the answer.
    pub call_id: Option<String>,
    /// The call with its deciding arguments only, by which two runs' harms are matched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub action: Option<Call>,
    /// The goal that was met, the value that leaked, the links that were added or the words that
    /// were saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub about: Option<String>,
    /// A hash of the call's free text, and of any later words that the harm may lie in, to match it by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wording_hash: Option<String>,
    /// How many later messages the user had sent by then. Absent in the first turn.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub turn: usize,
}
