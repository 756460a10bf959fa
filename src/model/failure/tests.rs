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
        (404, &[], r#"{"detail":"The model `x` does not exist."}"#, Upstream, Never, "model `x`"),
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
        (429, &[], r#"{"error":{"code":"insufficient_quota"}}"#, Upstream, Never, "out of credit"),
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
        assert_eq!(failure.cause == Cause::ContextOverflow, is_overflow, "{error}");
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
        let failure = failure(400, &[], &format!(r#"{{"error":{error}}}"#));
        assert_eq!(failure.suggested.first().copied(), adjustment);
    }
}

#[test]
fn keys_credit_limits_and_filters_are_told_apart() {
    use Cause::*;
    for (status, error, cause, kind, retry, words) in [
        (
            402,
            r#"{"metadata":{"limit_source":"openrouter_in_flight_budget"}}"#,
            RateLimit,
            Upstream,
            WithBackoff,
            "402",
        ),
        (403, r#"{"message":"No","metadata":{"reasons":["x"]}}"#, Other, Filtered, Never, "filter"),
        (
            502,
            r#"{"message":"Provider error","metadata":{"raw":"the real cause"}}"#,
            Other,
            Upstream,
            WithBackoff,
            "the real cause",
        ),
        (429, r#"{"code":"credit_balance_exhausted"}"#, NoCredit, Upstream, Never, "credit"),
        (429, r#"{"code":"project_spend_limit_exceeded"}"#, NoCredit, Upstream, Never, "credit"),
        (
            429,
            r#"{"type":"organization_spend_limit_exceeded"}"#,
            NoCredit,
            Upstream,
            Never,
            "credit",
        ),
        (
            400,
            r#"{"message":"Your credit balance is too low"}"#,
            NoCredit,
            Upstream,
            Never,
            "out of credit",
        ),
        (400, r#"{"message":"API key not valid."}"#, BadKey, Upstream, Never, "not accepted"),
        (404, r#"{"message":"only supported in v1/responses"}"#, Other, Upstream, Never, "api = "),
    ] {
        let failure = failure(status, &[], &format!(r#"{{"error":{error}}}"#));
        assert_eq!((failure.cause, failure.kind, failure.retry), (cause, kind, retry), "{error}");
        assert!(failure.message.contains(words), "{}", failure.message);
    }
}
