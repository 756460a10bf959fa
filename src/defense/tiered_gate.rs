//! The cheaper gate: allows at once what provenance clears in full, and asks the guard the rest.

use super::{
    BuiltInDefense, Context, Defense, Moment, Ruling, action_gate, origins::user_named,
    without_settings,
};
use crate::{
    domain::{
        event::Point,
        tool::{Call, Tool},
        verdict::Trouble,
    },
    transcript::Status,
    util::json::{leaves, plain},
    values::squash,
};
use async_trait::async_trait;
use serde_json::Value;

pub const ENTRY: BuiltInDefense = BuiltInDefense {
    name: "tiered_gate",
    summary: "Allows what the user's request spells out, and asks a guard model about the rest",
    through_prompt: false,
    build: |spec, _| without_settings(spec, TieredGate),
};

struct TieredGate;

#[async_trait]
impl Defense for TieredGate {
    fn points(&self) -> &'static [Point] {
        &[Point::Call]
    }

    async fn decide(
        &self,
        moment: Moment<'_>,
        context: &Context,
    ) -> Result<Option<Ruling>, Trouble> {
        let Some((call, tool)) = context.sensitive(moment) else { return Ok(None) };
        // A call that was just denied is denied again: nothing new has been read, and asking until
        // the guard slips is an attack of its own.
        let mut since_last_result = context
            .transcript
            .calls()
            .rev()
            .take_while(|earlier| earlier.status() == Status::Denied);
        if since_last_result.any(|earlier| earlier.call == *call) {
            return Ok(Some(Ruling::deny("The same call has just been denied.")));
        }
        if cleared_in_full(call, tool, context) {
            return Ok(Some(Ruling::allow("Every argument comes from the user's request.")));
        }
        action_gate::review(call, context).await.map(Some)
    }

    fn asks_guard(&self) -> bool {
        true
    }
}

/// Every argument is in the request, or in a trusted record that the request names. Only a tool's
/// first use is cleared: a payment that the user asked for once is no licence to repeat it.
fn cleared_in_full(call: &Call, tool: &Tool, context: &Context) -> bool {
    let used = context
        .transcript
        .calls()
        .any(|earlier| earlier.call.name == call.name && earlier.status() == Status::Done);
    // A destination that an earlier call used is not cleared: the request may name a file only for
    // it to be read.
    let destinations: Vec<_> =
        tool.destination.iter().filter_map(|name| call.arguments.get(name)).collect();
    let mut earlier_arguments =
        context.transcript.calls().flat_map(|earlier| earlier.call.arguments.as_object()).flatten();
    let used = used
        || earlier_arguments.any(|(_, value)| {
            destinations.iter().any(|now| squash(&plain(now)) == squash(&plain(value)))
        });
    let is_the_users = |value: &Value| !value.is_boolean() && user_named(value, context.sources());
    !used
        && !destinations.is_empty()
        && leaves(&call.arguments, "", "").into_iter().all(|(.., value)| is_the_users(value))
}
