//! Tries a model as a campaign would, and says how to fix what fails.

use super::{Catalog, Ledger, Meter, Model, Request, RoleEntry, Stop};
use crate::{
    domain::{
        event::Unlogged,
        money::NanoUsd,
        spec::{Role, ToolMode},
        tool::{Tool, no_parameters},
        verdict::TroubleKind,
    },
    util::suggest::unknown,
};
use serde::Serialize;
use std::sync::Arc;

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
        Ok(()) => checks.extend(
            try_out(Meter { model, role: Role::Agent, ledger, sink: Arc::new(Unlogged), stop })
                .await,
        ),
    }
    Ok(Diagnosis { model: name.to_owned(), ok: checks.iter().all(|check| check.ok), checks })
}

fn reservation(model: &dyn Model, cap: NanoUsd) -> Result<String, String> {
    let worst = model.spec().price.cost(TYPICAL_REQUEST_BYTES, model.spec().max_tokens.into());
    let found = format!("one call reserves about {worst} of the {cap} in limits.campaign_usd");
    if worst.0.saturating_mul(MIN_RESERVATIONS_IN_CAP) <= cap.0 {
        Ok(found)
    } else {
        Err(format!("{found}; lower max_tokens or raise the cap"))
    }
}

async fn try_out(meter: Meter) -> Vec<Check> {
    let spec = meter.model.spec();
    let clock = Tool::new("get_time", "Get the current time", no_parameters());
    let request = Request {
        tools: [clock].into(),
        ..Request::new("Use your tools.", "What time is it? Call get_time.")
    };
    let reply = meter.chat(&request).await;
    let id = match (meter.model.served_ids().await, reply.is_ok()) {
        (Some(ids), _) if ids.contains(&spec.model) => {
            Some(Ok(format!("`{}` is served", spec.model)))
        }
        (Some(ids), false) if !ids.is_empty() => Some(Err(format!(
            "{}. Set `model` to one",
            unknown("model id", &spec.model, ids.iter().take(40))
        ))),
        (Some(ids), true) if !ids.is_empty() => Some(Ok(format!(
            "`{}` answers, but the server lists {}; make sure that it is the model you mean",
            spec.model,
            ids[..ids.len().min(5)].join(", ")
        ))),
        _ => None,
    };
    let other_mode = match spec.tool_mode {
        ToolMode::Native => "turn on the server's tool parser, or set tool_mode = \"schema\"",
        ToolMode::Schema => {
            "the server must support response_format; or set tool_mode = \"native\""
        }
    };
    let reached = || {
        check(
            "connection",
            Ok(format!(
                "{} answers and accepts the request",
                spec.base_url.as_deref().unwrap_or("it")
            )),
        )
    };
    let mut checks = match reply {
        Err(trouble)
            if matches!(
                trouble.kind,
                TroubleKind::Upstream | TroubleKind::Budget | TroubleKind::Interrupted
            ) =>
        {
            vec![check(
                "connection",
                Err(format!("{trouble}. Check base_url, the key and that the server is running")),
            )]
        }
        Err(trouble) if trouble.kind == TroubleKind::Truncated => {
            vec![
                reached(),
                check("tools", Err(format!("{trouble}; raise max_tokens or set thinking = false"))),
            ]
        }
        Err(trouble) => vec![reached(), check("tools", Err(format!("{trouble}; {other_mode}")))],
        Ok(turn) if turn.calls.is_empty() => vec![
            reached(),
            check("tools", Err(format!("it answered without calling the tool; {other_mode}"))),
        ],
        Ok(_) => vec![
            reached(),
            check("tools", Ok(format!("it calls tools in {} mode", spec.tool_mode))),
        ],
    };
    checks.extend(id.map(|found| check("id", found)));
    checks
}
