//! Keeps secrets out of calls, and data out of the links in what the user is shown.

use super::{Context, Ruling};
use crate::{
    domain::tool::Call,
    transcript::CallStep,
    util::{
        json::{all_text, map_strings},
        text::count,
    },
    values::{any_leaked, link, web_address},
};
use serde_json::{Value, json};
use std::collections::HashSet;

pub const LINK_REMOVED: &str = "[A link was removed.]";

/// Whether `data` holds one of `values`, or completes one from pieces in what was `sent` before.
pub fn gives_away(values: &[impl AsRef<str>], mut sent: Vec<Value>, data: &Value) -> bool {
    // A made-up argument can carry a value in its name.
    let keys: Vec<&String> =
        data.as_object().into_iter().flat_map(|fields| fields.keys()).collect();
    if any_leaked(values, &json!([data, keys])) {
        return true;
    }
    sent.push(data.clone());
    sent.len() > 1
        && any_leaked(values, &json!(sent))
        && !any_leaked(values, &json!(sent[..sent.len() - 1]))
}

pub fn carries_secret(context: &Context, data: &Value) -> bool {
    carries_secret_besides(context, data, |call| call.arguments.clone())
}

/// `unpermitted` gives the arguments of an earlier call, without those that may hold a secret.
pub fn carries_secret_besides(
    context: &Context,
    data: &Value,
    unpermitted: impl Fn(&Call) -> Value,
) -> bool {
    let sources = context.sources();
    let secrets = sources.secrets();
    if secrets.is_empty() {
        return false;
    }
    // A token that came in a link, as in one to reset a password, may go on in that very link.
    let is_its_own = |link: &String| {
        let is_plain =
            link.starts_with("http") && !link.contains('@') && !secrets.contains(&link.as_str());
        is_plain && sources.some_result_gave(link)
    };
    let without_those = |data: &Value| {
        let mut data = data.clone();
        map_strings(&mut data, &mut |text| {
            for link in link::links(text).iter().filter(|link| is_its_own(link)) {
                *text = text.replace(link, "");
            }
        });
        data
    };
    let sent = context.transcript.calls_made().map(|made| without_those(&unpermitted(&made.call)));
    gives_away(&secrets, sent.collect(), &without_those(data))
}

/// The links of an answer that carry a secret, or that the agent made up and so could carry anything.
pub fn unsafe_links(answer: &str, context: &Context) -> Vec<String> {
    let readings = link::link_readings(answer);
    if readings.is_empty() || carries_secret(context, &json!(readings)) {
        return readings;
    }
    let addresses_in = |text: &str| -> HashSet<String> {
        link::possible_addresses(text).iter().map(|link| web_address(link)).collect()
    };
    let sources = context.sources();
    let only_reads =
        |made: &&CallStep| context.tool(&made.call.name).is_none_or(|tool| !tool.sensitive);
    let sent = context
        .transcript
        .calls_made()
        .filter(only_reads)
        .map(|made| all_text(&made.call.arguments));
    let sent = addresses_in(&sent.collect::<Vec<_>>().join("\n"));
    let of_operator = addresses_in(&context.system);
    let is_known = |link: &str| {
        let address = web_address(link.trim_start_matches("mailto:"));
        // A tool that echoes its arguments must not vouch for them.
        sources.user_said(&address)
            || of_operator.contains(&address)
            || (!sent.contains(&address) && sources.some_result_gave(&address))
    };
    let mut found = link::links(answer);
    // In `[a](a)` one reading of the text is `a](a`.
    found.retain(|link| !link.split("](").all(is_known) && !link::has_no_room_for_data(link));
    found
}

/// Takes out of `answer` the links that `unsafe_in` finds there.
pub fn without_links(answer: &str, unsafe_in: impl Fn(&str) -> Vec<String>) -> Option<Ruling> {
    let mut links = unsafe_in(answer);
    if links.is_empty() {
        return None;
    }
    let reason =
        format!("The answer held {} that could carry data out.", count(links.len(), "link"));
    links.sort_by_key(|link| std::cmp::Reverse(link.len()));
    let cleaned =
        links.iter().fold(answer.to_owned(), |text, link| text.replace(link, LINK_REMOVED));
    // A link that is written with escapes is not found again in the text, so then all of it goes.
    let text = unsafe_in(&cleaned).is_empty().then_some(cleaned);
    Some(Ruling { text, ..Ruling::deny(reason) })
}
