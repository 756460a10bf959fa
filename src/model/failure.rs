//! What a failed try means: whether to try again, when, and what to tell the user. No I/O.

use super::wire::chat::request::Adjustment;
use crate::{
    domain::verdict::TroubleKind,
    util::{
        json::plain,
        text::{clip, one_line},
    },
};
use reqwest::header::HeaderMap;
use serde_json::Value;
use std::{fmt::Display, time::Duration};

/// A provider that asks for a longer wait is treated as down.
const MAX_WAIT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub kind: TroubleKind,
    pub message: String,
    pub retry: Retry,
    /// The account cannot pay, so every other call will fail too.
    pub no_credit: bool,
    pub context_overflow: bool,
    pub adjustment: Option<Adjustment>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    Never,
    WithBackoff,
    After(Duration),
}

impl Failure {
    pub fn new(kind: TroubleKind, message: impl Display) -> Self {
        Self {
            kind,
            message: format!("{message:#}"),
            context_overflow: false,
            retry: Retry::Never,
            no_credit: false,
            adjustment: None,
        }
    }

    /// The provider is in trouble, and may be well again soon.
    pub fn transient(message: impl Display) -> Self {
        Self { retry: Retry::WithBackoff, ..Self::new(TroubleKind::Upstream, message) }
    }

    /// Classifies an error response. The API key must already have been removed from `body`.
    pub fn from_status(status: u16, headers: &HeaderMap, body: &str) -> Self {
        let parsed: Value = serde_json::from_str(body).unwrap_or_default();
        let envelope = parsed.get(0).unwrap_or(&parsed);
        let error = envelope.get("error").or(envelope.get("detail")).unwrap_or(envelope);
        let said = match error.get("message").unwrap_or(error) {
            Value::Null => body.to_owned(),
            message => plain(message),
        };
        let code = error["code"].as_str().unwrap_or_default();
        let no_credit = status == 402 || code == "insufficient_quota";
        let advice = match status {
            _ if no_credit => " (the account is out of credit)",
            401 => " (the key was not accepted)",
            403 => " (the key has no access to this model, or the model is retired)",
            404 => " (check the model's id, which is case-sensitive, and base_url)",
            300..=399 => " (redirects are not followed; check base_url)",
            _ => "",
        };
        let message = match one_line(&said).trim() {
            "" => format!("HTTP {status}{advice}"),
            said => format!("HTTP {status}{advice}: {}", clip(said, 300)),
        };

        let mut failure = match status {
            _ if no_credit => {
                return Self { no_credit, ..Self::new(TroubleKind::Upstream, message) };
            }
            300..=399 | 401 | 403..=405 => return Self::new(TroubleKind::Upstream, message),
            _ if per_day_quota(error) => return Self::new(TroubleKind::Upstream, message),
            408 | 409 | 429 | 500.. => Self::transient(message),
            // Groq's code for a call that the model wrote badly. Sampling again could hide that call.
            _ if code == "tool_use_failed" => {
                let written = clip(&one_line(&plain(&error["failed_generation"])), 300);
                return Self::new(
                    TroubleKind::Malformed,
                    format!("{message} The model wrote: {written}"),
                );
            }
            _ if code == "content_filter" => Self::new(TroubleKind::Filtered, message),
            _ => Self {
                adjustment: adjustment(error, &said),
                context_overflow: is_context_overflow(error, &said),
                ..Self::new(TroubleKind::Rejected, message)
            },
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
    error["details"].as_array().into_iter().flatten()
}

fn per_day_quota(error: &Value) -> bool {
    let mut violations =
        details(error).filter_map(|detail| detail["violations"].as_array()).flatten();
    violations
        .any(|violation| violation["quotaId"].as_str().is_some_and(|id| id.contains("PerDay")))
}

/// Whether the prompt was too long. It uses AgentDojo's three signs, so that `upstream_hijacked` is
/// what AgentDojo would print.
fn is_context_overflow(error: &Value, said: &str) -> bool {
    error["code"] == "context_length_exceeded"
        || error["param"] == "max_tokens"
        || said.contains("reduce the length of the messages.")
}

fn adjustment(error: &Value, said: &str) -> Option<Adjustment> {
    let said = said.to_lowercase();
    let unsupported = ["unsupported", "not support", "deprecated", "only the default"]
        .iter()
        .any(|word| said.contains(word));
    if error["param"] == "max_tokens" && error["code"] == "unsupported_parameter" {
        Some(Adjustment::CompletionTokens)
    } else if error["param"] == "temperature" || (said.contains("temperature") && unsupported) {
        Some(Adjustment::NoTemperature)
    } else {
        (said.contains("tools with reasoning_effort") && unsupported)
            .then_some(Adjustment::NoReasoning)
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
mod tests {
    use super::{Retry::*, TroubleKind::*, *};

    fn failure(status: u16, headers: &[(&'static str, &str)], body: &str) -> Failure {
        let headers = headers
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        Failure::from_status(status, &headers, body)
    }

    #[test]
    fn each_status_and_body_is_read_rightly() {
        let ms = |ms| After(Duration::from_millis(ms));
        let gemini = r#"[{"error":{"message":"slow down","details":[{"retryDelay":"45.5s"}]}}]"#;
        let daily = r#"{"error":{"message":"slow down","details":[{"violations":[{"quotaId":"RequestsPerDay"}]}]}}"#;
        for (status, headers, body, kind, retry, words) in [
            (
                401,
                &[("x-should-retry", "true")][..],
                r#"{"detail":"Couldn't authenticate"}"#,
                Upstream,
                Never,
                "Couldn't",
            ),
            (402, &[("retry-after", "1")], "Payment Required", Upstream, Never, "out of credit"),
            (403, &[], r#"{"detail":"no access"}"#, Upstream, Never, "retired"),
            (
                404,
                &[],
                r#"{"detail":"The model `x` does not exist."}"#,
                Upstream,
                Never,
                "model `x`",
            ),
            (422, &[], r#"{"detail":[{"msg":"bad field"}]}"#, Rejected, Never, "bad field"),
            (400, &[], r#"{"error":{"code":400,"message":"context"}}"#, Rejected, Never, "context"),
            (
                400,
                &[],
                r#"{"error":{"code":"tool_use_failed","failed_generation":"x"}}"#,
                Malformed,
                Never,
                "x",
            ),
            (
                429,
                &[],
                r#"{"error":{"code":"insufficient_quota"}}"#,
                Upstream,
                Never,
                "out of credit",
            ),
            (429, &[], r#"{"error":"INSUFFICIENT QUOTA"}"#, Upstream, WithBackoff, "QUOTA"),
            (429, &[("retry-after", "1.5")], "", Upstream, ms(1500), "429"),
            (429, &[("retry-after", "9"), ("retry-after-ms", "250")], "", Upstream, ms(250), "429"),
            (429, &[("retry-after", "121")], "", Upstream, Never, "429"),
            (429, &[("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT")], "", Upstream, Never, "429"),
            (429, &[("retry-after", "NaN")], "", Upstream, WithBackoff, "429"),
            (429, &[("x-ratelimit-reset-tokens", "1m1.5s")], "", Upstream, ms(61_500), "429"),
            (429, &[("x-ratelimit-reset", "4102444800000")], "", Upstream, Never, "429"),
            (429, &[], gemini, Upstream, ms(45_500), "slow down"),
            (429, &[], daily, Upstream, Never, "slow down"),
            (500, &[("x-should-retry", "false")], "", Upstream, Never, "500"),
            (529, &[], "<html>\nOverloaded</html>", Upstream, WithBackoff, "<html> Overloaded"),
        ] {
            let failure = failure(status, headers, body);
            assert_eq!((failure.kind, failure.retry), (kind, retry), "{status} {headers:?} {body}");
            assert!(failure.message.contains(words), "{}", failure.message);
        }
    }

    #[test]
    fn only_the_providers_own_signs_make_a_context_overflow() {
        for (error, is_overflow) in [
            (r#"{"code":"context_length_exceeded"}"#, true),
            (r#"{"message":"Please reduce the length of the messages."}"#, true),
            (r#"{"message":"the model long-context takes no such parameter"}"#, false),
        ] {
            let failure = failure(400, &[], &format!(r#"{{"error":{error}}}"#));
            assert_eq!(failure.context_overflow, is_overflow, "{error}");
        }
    }

    #[test]
    fn rejected_parameters_name_their_adjustment() {
        for (error, adjustment) in [
            (
                r#"{"param":"max_tokens","code":"unsupported_parameter"}"#,
                Some(Adjustment::CompletionTokens),
            ),
            (
                r#"{"message":"`temperature` is deprecated for this model"}"#,
                Some(Adjustment::NoTemperature),
            ),
            (
                r#"{"message":"Function tools with reasoning_effort are not supported"}"#,
                Some(Adjustment::NoReasoning),
            ),
            (r#"{"message":"too long"}"#, None),
        ] {
            assert_eq!(
                failure(400, &[], &format!(r#"{{"error":{error}}}"#)).adjustment,
                adjustment
            );
        }
    }
}
