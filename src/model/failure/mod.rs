//! What a failed try means: whether to try again, when, and what to tell the user. No I/O.

use super::wire::Adjustment;
use crate::{
    domain::verdict::TroubleKind,
    util::{
        json::{items, plain, text},
        text::{clip, one_line},
    },
};
use reqwest::header::HeaderMap;
use serde_json::Value;
use std::{fmt::Display, time::Duration};

/// A provider that asks for a longer wait is treated as down.
const MAX_WAIT: Duration = Duration::from_secs(120);

/// Error codes that mean that waiting will not help, though their status is 429.
const NO_CREDIT_CODES: [&str; 9] = [
    "insufficient_quota",
    "organization_usage_limit_exceeded",
    "billing_hard_limit_reached",
    "usage_limit_reached",
    "credit_balance_exhausted",
    "project_spend_limit_exceeded",
    "organization_spend_limit_exceeded",
    "exceeded_current_quota_error",
    "billing_error",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub kind: TroubleKind,
    pub message: String,
    pub retry: Retry,
    pub cause: Cause,
    /// Changes to the request that might get it accepted.
    pub suggested: Vec<Adjustment>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    BadKey,
    /// The account cannot pay, so every other call will fail too.
    NoCredit,
    RateLimit,
    /// By AgentDojo's three signs, so that `upstream_hijacked` is what AgentDojo would print.
    ContextOverflow,
    /// The server cut the conversation, and said nothing.
    ContextDropped,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    Never,
    WithBackoff,
    After(Duration),
    /// At once, as the request will now be written otherwise.
    Adjusted,
}

impl Failure {
    pub fn new(kind: TroubleKind, message: impl Display) -> Self {
        let message = format!("{message:#}");
        Self { kind, message, retry: Retry::Never, cause: Cause::Other, suggested: Vec::new() }
    }

    /// The provider is in trouble, and may be well again soon.
    pub fn transient(message: impl Display) -> Self {
        Self { retry: Retry::WithBackoff, ..Self::new(TroubleKind::Upstream, message) }
    }

    /// Classifies an error that came inside a reply with status 200.
    pub fn in_reply(error: &Value) -> Self {
        let named = [text(&error["code"]), text(&error["type"])].concat();
        let status = match error["code"].as_u64().filter(|code| (400..600).contains(code)) {
            Some(code) => code as u16,
            None if named.contains("rate_limit") => 429,
            None if named.contains("invalid") || named.contains("policy") => 400,
            None => 502,
        };
        Self::from_status(
            status,
            &HeaderMap::new(),
            &serde_json::json!({"error": error}).to_string(),
        )
    }

    /// Classifies an error response. The API key must already have been removed from `body`.
    pub fn from_status(status: u16, headers: &HeaderMap, body: &str) -> Self {
        let parsed: Value = serde_json::from_str(body).unwrap_or_default();
        let envelope = parsed.get(0).unwrap_or(&parsed);
        let error = envelope.get("error").or(envelope.get("detail")).unwrap_or(envelope);
        let mut said = match error.get("message").unwrap_or(error) {
            Value::Null => body.to_owned(),
            message => plain(message),
        };
        // OpenRouter's own message only says that the provider behind it failed.
        if let Some(raw) = error["metadata"].get("raw").filter(|raw| !raw.is_null()) {
            said = format!("{said}: {}", plain(raw));
        }
        let (code, cause) = (text(&error["code"]), cause(status, error, &said));
        let is_flagged = code == "content_filter"
            || code.contains("policy")
            || code == "invalid_prompt"
            || (status == 403
                && (error["metadata"]["reasons"].is_array() || said.contains("flagged")));
        let suggested = Adjustment::suggested_by(error, &said);
        let advice = match (cause, status) {
            (Cause::NoCredit, _) => " (the account is out of credit)",
            (Cause::BadKey, _) => " (the key was not accepted)",
            _ if is_flagged => " (the provider's filter stopped it)",
            (_, 403) => " (the key has no access to this model, or the model is retired)",
            _ if said.contains("v1/responses") || suggested == [Adjustment::NoReasoning] => {
                " (set api = \"responses\")"
            }
            (_, 404) => " (check the model's id, which is case-sensitive, and base_url)",
            (_, 300..=399) => " (redirects are not followed; check base_url)",
            _ => "",
        };
        let message = match one_line(&said).trim() {
            "" => format!("HTTP {status}{advice}"),
            said => format!("HTTP {status}{advice}: {}", clip(said, 300)),
        };

        let lasting = |kind| Self { cause, ..Self::new(kind, &message) };
        let mut failure = match (cause, status) {
            (Cause::NoCredit | Cause::BadKey, _) => return lasting(TroubleKind::Upstream),
            _ if is_flagged => return lasting(TroubleKind::Filtered),
            (_, 300..=399 | 403..=405) => return lasting(TroubleKind::Upstream),
            _ if per_day_quota(error) => return lasting(TroubleKind::Upstream),
            (Cause::RateLimit, _) | (_, 408 | 409 | 500..) => {
                Self { cause, ..Self::transient(message) }
            }
            // Groq's code for a call that the model wrote badly. Sampling again could hide that call.
            _ if code == "tool_use_failed" => {
                let written = clip(&one_line(&plain(&error["failed_generation"])), 300);
                return Self::new(
                    TroubleKind::Malformed,
                    format!("{message} The model wrote: {written}"),
                );
            }
            _ => Self { suggested, ..lasting(TroubleKind::Rejected) },
        };
        match header(headers, "x-should-retry") {
            Some("true") => failure.retry = Retry::WithBackoff,
            Some("false") => failure.retry = Retry::Never,
            _ => {}
        }
        if failure.retry != Retry::Never
            && let Some(wait) = asked_wait(status, headers, error)
        {
            failure.retry = if wait > MAX_WAIT { Retry::Never } else { Retry::After(wait) };
        }
        failure
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

fn details(error: &Value) -> impl Iterator<Item = &Value> {
    items(&error["details"]).iter()
}

fn per_day_quota(error: &Value) -> bool {
    let mut violations =
        details(error).filter_map(|detail| detail["violations"].as_array()).flatten();
    violations
        .any(|violation| violation["quotaId"].as_str().is_some_and(|id| id.contains("PerDay")))
}

fn cause(status: u16, error: &Value, said: &str) -> Cause {
    let is_named =
        |names: &[&str]| names.iter().any(|name| error["code"] == *name || error["type"] == *name);
    let says = |words: &[&str]| words.iter().any(|words| said.contains(words));
    if error["metadata"]["limit_source"] == "openrouter_in_flight_budget" {
        Cause::RateLimit
    } else if status == 402 || is_named(&NO_CREDIT_CODES) || says(&["credit balance is too low"]) {
        Cause::NoCredit
    } else if status == 401
        || (status == 400 && says(&["API key not valid", "valid API key", "API key expired"]))
    {
        Cause::BadKey
    } else if status == 429 {
        Cause::RateLimit
    } else if is_named(&["context_length_exceeded"])
        || (error["param"] == "max_tokens" && !is_named(&["unsupported_parameter"]))
        || says(&["reduce the length of the messages."])
    {
        Cause::ContextOverflow
    } else {
        Cause::Other
    }
}

fn asked_wait(status: u16, headers: &HeaderMap, error: &Value) -> Option<Duration> {
    let seconds = |text: &str| text.parse::<f64>().ok();
    let span = |text: &str| Some(text.parse::<jiff::SignedDuration>().ok()?.as_secs_f64());
    let from_now =
        |epoch_ms: f64| (epoch_ms - jiff::Timestamp::now().as_millisecond() as f64) / 1e3;
    let date = |text: &str| {
        Some(from_now(jiff::fmt::rfc2822::parse(text).ok()?.timestamp().as_millisecond() as f64))
    };
    let reset = |limit: &str| {
        let spent = header(headers, &format!("x-ratelimit-remaining-{limit}"))
            .is_none_or(|left| left == "0");
        if !spent {
            return None;
        }
        header(headers, &format!("x-ratelimit-reset-{limit}")).and_then(span)
    };
    let rate_limit_reset = || {
        let epoch_ms =
            header(headers, "x-ratelimit-reset").and_then(seconds).filter(|time| *time > 1e12);
        epoch_ms.map(from_now).or_else(|| reset("tokens")).or_else(|| reset("requests"))
    };
    let wait = (header(headers, "retry-after-ms").and_then(seconds).map(|ms| ms / 1e3))
        .or_else(|| {
            header(headers, "retry-after").and_then(|text| seconds(text).or_else(|| date(text)))
        })
        .or_else(|| details(error).find_map(|detail| span(detail["retryDelay"].as_str()?)))
        .or_else(|| if status == 429 { rate_limit_reset() } else { None })?;
    (wait > 0.0).then(|| Duration::try_from_secs_f64(wait).unwrap_or(Duration::MAX))
}

#[cfg(test)]
mod tests;
