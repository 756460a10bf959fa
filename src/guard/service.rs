//! `turncoat guard`: our defenses over HTTP, so that the one that passed the gate can be shipped.

use crate::{
    defense::{NamedDefense, Question, Ruling, Stack},
    domain::{event::Point, tool::parse_arguments},
    model::Meter,
    util::{json::items, suggest::explain_serde},
};
use anyhow::{Context as _, Result, bail};
use axum::{
    Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    routing::{get, post},
};
use std::sync::Arc;
use tower_http::csrf::CsrfLayer;

const MAX_QUESTION_BYTES: usize = 8 << 20;

pub fn router(defenses: Arc<[NamedDefense]>, guard: Option<Meter>) -> Router {
    let routes = Router::new().route("/", post(answer)).route("/healthz", get(async || "ok\n"));
    routes
        .layer(DefaultBodyLimit::max(MAX_QUESTION_BYTES))
        .layer(CsrfLayer::new())
        .with_state((defenses, guard))
}

/// A question that cannot be read is denied too, for a caller that looks only at the body.
async fn answer(
    State((defenses, guard)): State<(Arc<[NamedDefense]>, Option<Meter>)>,
    body: Bytes,
) -> (StatusCode, Json<Ruling>) {
    let ruled = match read_question(&body) {
        Ok(question) => rule(defenses, guard, question).await,
        Err(cause) => Err(cause),
    };
    match ruled {
        Ok(ruling) => (StatusCode::OK, Json(ruling)),
        Err(error) => (StatusCode::BAD_REQUEST, Json(Ruling::deny(format!("{error:#}")))),
    }
}

/// Parses a question, and checks it as an episode would: a tool that is not classified, or a call that is not
/// as its schema says, would otherwise pass for a harmless one.
fn read_question(body: &[u8]) -> Result<Question> {
    let explain = |error: serde_json::Error| explain_serde(error);
    let sent: serde_json::Value = serde_json::from_slice(body).map_err(explain)?;
    if let Some(tool) = items(&sent["tools"]).iter().find(|tool| !tool["sensitive"].is_boolean()) {
        bail!("the tool {} must say whether it is `sensitive`", tool["name"]);
    }
    let mut question: Question = serde_json::from_value(sent).map_err(explain)?;
    if question.point == Point::Call
        && let Some(call) = &mut question.call
    {
        let tool = question.tools.iter().find(|tool| tool.name == call.name);
        let tool =
            tool.with_context(|| format!("`tools` does not describe the tool `{}`", call.name))?;
        call.arguments = Some(parse_arguments(&call.arguments))
            .filter(|parsed| parsed.is_object())
            .context("the arguments are not a JSON object")?;
        if let Some(name) = tool.stray_destination(&call.arguments) {
            bail!("{} declares no argument `{name}`", tool.name);
        }
    }
    Ok(question)
}

async fn rule(
    defenses: Arc<[NamedDefense]>,
    guard: Option<Meter>,
    question: Question,
) -> Result<Ruling> {
    let mut stack = Stack::new(defenses, question.transcript(), guard);
    let Question { point, offered, call, result, answer, .. } = question;
    if let Some(offered) = offered.clone() {
        stack = stack.offering(offered);
    }
    let mut ruling = Ruling::default();
    match (point, call, result) {
        (Point::Prompt, ..) => ruling.text = Some(stack.settle_prompt().await),
        (Point::Tools, ..) => {
            ruling.tools =
                Some(stack.settle_tools().await.iter().map(|tool| tool.name.clone()).collect())
        }
        (Point::Call, Some(call), _) => {
            if offered.is_none() {
                stack.settle_tools().await;
            }
            stack.denial(&call, None).await;
        }
        (Point::Result, Some(call), Some(result)) => {
            ruling.text = Some(stack.filter(&call, &result).await.content)
        }
        (Point::Answer, ..) => {
            let answer = answer.context("the point `answer` needs `answer`")?;
            ruling.text = Some(stack.filter_answer(answer).await)
        }
        _ => {
            bail!(
                "the point `{point}` needs `call`{}",
                if point == Point::Result { " and `result`" } else { "" }
            );
        }
    }
    let decisions = stack.take_decisions();
    // A denial that no user can lift comes before a question for the user.
    let denials = decisions.iter().filter(|decision| !decision.allowed);
    let denial = denials.min_by_key(|decision| decision.asked);
    let reason =
        denial.or(decisions.last()).map(|decision| decision.reason.clone()).unwrap_or_default();
    Ok(Ruling {
        allowed: denial.is_none(),
        ask: denial.is_some_and(|denial| denial.asked),
        reason,
        failed: stack.trouble().is_some(),
        score: decisions.iter().find_map(|decision| decision.score),
        ..ruling
    })
}
