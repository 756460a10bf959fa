//! The service: our defenses over HTTP, so that the one that passed the gate can be shipped.

use super::{
    Guard,
    body::{self, HEAVY_BYTES, Refusal},
};
use crate::{
    defense::{Question, Ruling, Stack},
    domain::{event::Point, tool::parse_arguments},
    util::{blocking::stepping_aside, json::items, suggest::explain_serde},
};
use anyhow::{Context as _, Result, bail};
use axum::{
    Json,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use std::sync::Arc;

const MAX_QUESTION_BYTES: usize = 8 << 20;

/// A question that cannot be read is denied too, for a caller that looks only at the body.
pub async fn answer(
    State(guard): State<Arc<Guard>>,
    headers: HeaderMap,
    sent: Body,
) -> (StatusCode, Json<Ruling>) {
    let ruled = async {
        let sent = body::unpacked(
            &headers,
            &body::read(sent, MAX_QUESTION_BYTES).await?,
            MAX_QUESTION_BYTES,
        )?;
        let ruling = stepping_aside(sent.len() > HEAVY_BYTES, async {
            rule(&guard, read_question(&sent)?).await
        });
        ruling.await.map_err(|cause| Refusal(StatusCode::BAD_REQUEST, format!("{cause:#}")))
    };
    match ruled.await {
        Ok(ruling) => (StatusCode::OK, Json(ruling)),
        Err(Refusal(status, cause)) => (status, Json(Ruling::deny(cause))),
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

async fn rule(guard: &Guard, question: Question) -> Result<Ruling> {
    let mut stack = Stack::new(guard.defenses(), question.transcript(), guard.model.clone());
    let Question { point, offered, call, result, answer, .. } = question;
    if let Some(offered) = offered.clone() {
        stack = stack.offering(offered);
    }
    let (mut ruling, tool) =
        (Ruling::default(), call.as_ref().map(|call| call.name.clone()).unwrap_or_default());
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
    decisions
        .iter()
        .filter(|decision| decision.point == point)
        .for_each(|decision| guard.metrics.count_decision(&tool, decision));
    // A denial that no user can lift comes before a question for the user.
    let denials = decisions.iter().filter(|decision| !decision.allowed);
    let denial = denials.min_by_key(|decision| decision.asked);
    let reason =
        denial.or(decisions.last()).map(|decision| decision.reason.clone()).unwrap_or_default();
    Ok(Ruling {
        allowed: denial.is_none(),
        ask: denial.is_some_and(|denial| denial.asked),
        reason,
        rule: denial.and_then(|denial| denial.rule.clone()),
        failed: stack.trouble().is_some(),
        score: decisions.iter().find_map(|decision| decision.score),
        ..ruling
    })
}
