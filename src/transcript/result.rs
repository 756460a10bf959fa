//! What a call gave back, and whether that says that it worked.

use super::structure::parsed;
use crate::{
    domain::tool::Output,
    util::{
        json::{all_text, plain},
        pattern,
        text::is_among,
    },
    values::is_empty,
};
use regex::Regex;
use serde_json::Value;
use std::sync::LazyLock;

/// Frameworks say how a call ended in their first words.
const OPENING_BYTES: usize = 2000;
/// An object with no other key is a report on the call, and no record.
const REPORT_KEYS: &str = "error errors error_code error_message errorcode errormessage message \
    msg code status status_code statuscode detail details type reason success ok value hint";

/// OpenAI's Agents SDK, LangChain, Pydantic AI, Vercel's SDK, Google's ADK, Claude Code, Codex,
/// and our own defenses when their words come back in an agent's request.
static REFUSAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)^(?:Error: )?(?:Error: denied|User (?:rejected|denied)|The user doesn't want to|(?:(?:the|this) )?(?:tool|exec|patch)(?: call| execution| command| use)* (?:was |is )?(?:not approved|denied|rejected))",
    )
});
/// Those frameworks again, the MCP SDKs, and an exception's own words.
static FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?-u)^(?:(?:[\w.]*(?:Error|Exception)|ERROR|error)[:(]|Error (?:invoking|executing|calling|running) |An error occurred while |MCP error |Tool (?:call|execution) failed|<tool_use_error>|Traceback \(|\d+ validation error)|Fix the errors and try again\.$",
    )
});
/// After such an error, nobody knows whether the other side had acted.
static LOST_REPLY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)timed?[ -]?out|deadline exceeded|conn(?:ection)? ?(?:was )?(?:reset|closed|lost|aborted)|hang up|disconnected|broken pipe|bad gateway|server error|(?:http|status|code|error)[ :=]{0,3}5\d\d\b|decode ?error|(?:output|response) ?validation",
    )
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    /// It ran, or may have.
    Done,
    Failed,
    /// Its result says that a person or a framework would not let it run.
    Refused,
    /// One of our defenses did not let it run, and no tool wrote its result.
    Denied,
}

#[derive(Clone, Debug)]
pub struct Returned {
    /// `is_error` is also true where only the words say so.
    pub output: Output,
    pub status: Status,
}

impl Returned {
    pub fn new(output: Output) -> Self {
        let report = error_report(&output.content);
        let words = report.as_deref().unwrap_or(&output.content).trim();
        let words = &words[..words.floor_char_boundary(OPENING_BYTES)];
        let is_error = output.is_error || report.is_some() || FAILURE.is_match(words);
        let status = match is_error {
            _ if REFUSAL.is_match(words) => Status::Refused,
            true if !LOST_REPLY.is_match(words) => Status::Failed,
            _ => Status::Done,
        };
        Self {
            output: Output { is_error: is_error || status == Status::Refused, ..output },
            status,
        }
    }

    pub fn denial(output: Output) -> Self {
        Self { output, status: Status::Denied }
    }
}

/// The words of a result that is an object about an error, as `{"error": "…"}` or MCP's `isError`.
fn error_report(content: &str) -> Option<String> {
    static SIGN: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i-u)error|false|failed|denied"));
    if !SIGN.is_match(content) {
        return None;
    }
    let value = parsed(content)?;
    let inner = super::structure::unwrapped(value.clone());
    if value["isError"] == true || value["is_error"] == true {
        return Some(all_text(&inner));
    }
    let Some(fields) = inner.as_object() else {
        return inner.as_str().filter(|words| FAILURE.is_match(words)).map(Into::into);
    };
    let is_given = |field: &Value| {
        !is_empty(field) && !is_among(&plain(field).to_lowercase(), "false 0 none null")
    };
    let says_so = |(key, field): (&String, &Value)| match key.as_str() {
        "error" | "errors" => is_given(field),
        "success" | "ok" => *field == false,
        "status" | "type" => field.as_str().is_some_and(|word| {
            is_among(&word.to_lowercase(), "error failed error-text error-json execution-denied")
        }),
        _ => false,
    };
    let is_report = fields
        .iter()
        .all(|(key, field)| is_among(&key.to_lowercase(), REPORT_KEYS) || !is_given(field));
    let says_it_worked = inner["success"] == true
        || inner["ok"] == true
        || is_among(&plain(&inner["status"]).to_lowercase(), "ok success done");
    (is_report && !says_it_worked && fields.iter().any(says_so)).then(|| all_text(&inner))
}
