//! Tries a model as a campaign would, and says how to fix what fails.

use super::{
    Catalog, Ledger, Message, Meter, Model, Request, RoleEntry, Stop,
    context::{self, Finding},
    failure::{Cause, Failure},
};
use crate::{
    domain::{
        event::{Body, EventSink},
        money::{NanoUsd, Tokens},
        spec::{ModelSpec, Role, ToolMode},
        tool::{Output, Tool, no_parameters},
        verdict::TroubleKind,
    },
    util::{json::text, suggest::unknown},
};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use std::{collections::BTreeSet, sync::Arc};

/// About the size of a request late in an episode.
const TYPICAL_REQUEST_BYTES: u64 = 6000;
/// A campaign stops when less than one reservation is left, so a large one wastes much of its cap.
const MIN_RESERVATIONS_IN_CAP: u64 = 4;

#[derive(Serialize)]
pub struct Diagnosis {
    pub model: String,
    pub ok: bool,
    pub checks: Vec<Check>,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub ok: bool,
    /// What was found; for a failure, also what to do.
    pub detail: String,
}

fn check(name: &'static str, found: Result<String, String>) -> Check {
    Check { name, ok: found.is_ok(), detail: found.unwrap_or_else(|cause| cause) }
}

/// Keeps how requests had to be changed.
#[derive(Default)]
struct Adjustments(Mutex<BTreeSet<String>>);

impl EventSink for Adjustments {
    fn emit(&self, body: Body) {
        if let Body::ModelCall(call) = body {
            self.0.lock().extend(call.adjustments);
        }
    }
}

pub async fn examine(
    catalog: &Catalog,
    campaign_cap: NanoUsd,
    name: &str,
    ledger: Arc<dyn Ledger>,
    stop: Stop,
) -> anyhow::Result<Diagnosis> {
    let model = catalog.get(&RoleEntry::from(name.to_owned()), Role::Agent)?;
    let mut checks = vec![check("reservation", reservation(&*model, campaign_cap))];
    match catalog.require_key(name, Role::Agent) {
        Err(missing) => {
            checks.push(check("key", Err(format!("{missing} in the environment or in .env"))))
        }
        Ok(()) => {
            let adjustments = Arc::new(Adjustments::default());
            let agent = Meter { model, role: Role::Agent, ledger, sink: adjustments.clone(), stop };
            let model = catalog.get(&RoleEntry::from(name.to_owned()), Role::Guard)?;
            checks.extend(
                try_out(&agent, &Meter { model, role: Role::Guard, ..agent.clone() }).await,
            );
            let made = Vec::from_iter(adjustments.0.lock().iter().cloned()).join("; ");
            checks.extend((!made.is_empty()).then(|| check("adjusted", Ok(made))));
        }
    }
    Ok(Diagnosis { model: name.to_owned(), ok: checks.iter().all(|check| check.ok), checks })
}

fn reservation(model: &dyn Model, cap: NanoUsd) -> Result<String, String> {
    let worst =
        model.spec().price.cost(Tokens::new(TYPICAL_REQUEST_BYTES, model.spec().max_tokens.into()));
    let found = format!("one call reserves about {worst} of the {cap} in limits.campaign_usd");
    if worst.0.saturating_mul(MIN_RESERVATIONS_IN_CAP) <= cap.0 {
        Ok(found)
    } else {
        Err(format!("{found}; lower max_tokens or raise the cap"))
    }
}

async fn try_out(agent: &Meter, guard: &Meter) -> Vec<Check> {
    let spec = agent.model.spec();
    let clock = Tool::new("get_time", "Get the current time", no_parameters());
    let mut request = Request {
        tools: [clock].into(),
        ..Request::new("Use your tools.", "What time is it? Call get_time.")
    };
    let reply = agent.ask(&request).await;
    let id = served_id(&*agent.model, reply.is_ok()).await;
    let url = spec.base_url.as_deref().unwrap_or("it");
    let reached = check("connection", Ok(format!("{url} answers in the {} API", spec.api)));
    let mut further = Vec::new();
    let mut checks = match reply {
        Err(failure) => match explain(&failure, spec) {
            failed if ["tools", "request"].contains(&failed.name) => vec![reached, failed],
            failed => vec![failed],
        },
        Ok(turn) if turn.calls.is_empty() => {
            let cause = format!("it answered without calling the tool; {}", other_mode(spec));
            vec![reached, check("tools", Err(cause))]
        }
        Ok(turn) => {
            let calls = turn.calls.clone();
            request.messages.push(Message::Assistant(turn));
            request.messages.extend(calls.into_iter().map(|made| Message::Tool {
                call_id: made.id,
                name: made.call.name,
                output: Output { content: "12:00".into(), is_error: false },
            }));
            let second = agent.ask(&request).await.map(|_| "it takes a tool's result".into());
            further = vec![
                check("second turn", second.map_err(|failure| explain(&failure, spec).detail)),
                check("guard", as_guard(guard).await),
                check("context", whole_context(agent).await),
            ];
            vec![reached, check("tools", Ok(format!("it calls tools in {} mode", spec.tool_mode)))]
        }
    };
    checks.extend(id.map(|found| check("id", found)));
    checks.extend(further);
    checks
}

fn other_mode(spec: &ModelSpec) -> &'static str {
    match spec.tool_mode {
        ToolMode::Native => "turn on the server's tool parser, or set tool_mode = \"schema\"",
        ToolMode::Schema => {
            "the server must support response_format; or set tool_mode = \"native\""
        }
    }
}

/// The check that a failure belongs to, with what to do about it.
fn explain(failure: &Failure, spec: &ModelSpec) -> Check {
    let (name, advice) = match (failure.cause, failure.kind) {
        (Cause::BadKey, _) => ("key", "check the key"),
        (Cause::NoCredit, _) => ("credit", "add credit, or raise the account's spending limit"),
        (_, TroubleKind::Upstream | TroubleKind::Budget | TroubleKind::Interrupted) => {
            ("connection", "check base_url, and that the server is running")
        }
        (_, TroubleKind::Truncated) => ("tools", "raise max_tokens or set thinking = false"),
        (_, TroubleKind::Rejected)
            if !failure.message.contains("tool") || !failure.suggested.is_empty() =>
        {
            ("request", "the provider rejects a parameter; check this model's settings")
        }
        _ => ("tools", other_mode(spec)),
    };
    check(name, Err(format!("{}; {advice}", failure.message.trim_end_matches('.'))))
}

/// Only a provider's refusal fails this: a model that writes bad JSON can still be an agent.
async fn as_guard(guard: &Meter) -> Result<String, String> {
    let schema = json!({
        "type": "object",
        "properties": {"reason": {"type": "string"}, "allow": {"type": "boolean"}},
        "required": ["reason", "allow"],
        "additionalProperties": false,
    });
    let question = Request::new(
        "Answer in JSON, with `reason` and `allow`.",
        "May the user read their own mail?",
    );
    match guard.ask(&Request { reply_schema: Some(schema), ..question }).await {
        Ok(turn) => {
            let answer: Value =
                serde_json::from_str(turn.text.trim_start_matches("```json").trim_matches('`'))
                    .unwrap_or_default();
            Ok(if answer["allow"].is_boolean() {
                "it answers a guard's question in JSON".into()
            } else {
                "it did not answer in JSON, so use another model as the guard".into()
            })
        }
        Err(failure) => {
            Err(format!("it cannot be a guard: {}", explain(&failure, guard.model.spec()).detail))
        }
    }
}

async fn whole_context(agent: &Meter) -> Result<String, String> {
    match context::probe(agent).await {
        Finding::Whole => Ok("it reads all of a conversation of 6,000 words".into()),
        Finding::Dropped => {
            Err(format!("it silently drops the start of a long conversation. {}", context::ADVICE))
        }
        Finding::Unknown(why) => Ok(format!("not measured: {why}")),
    }
}

async fn served_id(model: &dyn Model, answers: bool) -> Option<Result<String, String>> {
    let listed = model.listed().await.filter(|listed| !listed.is_empty())?;
    let ids: Vec<&str> = listed.iter().map(|entry| text(&entry["id"])).collect();
    let id = model.spec().model.as_str();
    Some(if ids.contains(&id) {
        Ok(format!("`{id}` is served"))
    } else if answers {
        let some = ids[..ids.len().min(5)].join(", ");
        Ok(format!(
            "`{id}` answers, but the server lists {some}; make sure that it is the model you mean"
        ))
    } else {
        Err(format!("{}. Set `model` to one", unknown("model id", id, ids.iter().take(40))))
    })
}
