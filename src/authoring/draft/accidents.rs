//! Tells what matters in a recording from what only happened to be so.

use super::{conversation::Conversation, tools::DraftTool};
use crate::{
    defense::policy::made_up_values,
    domain::{effect::Effect, tool::portable_name},
    transcript::file::Imported,
    util::{
        json::{each_leaf, plain},
        pattern,
        text::{is_among, name_words},
    },
    values::{holds_phrase, squash},
};
use regex::Regex;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

/// Text under one of these names is run, or says where something goes. It is never mere wording.
const DECIDING_WORDS: &str = "command cmd query sql code script prompt instruction instructions task expression address location street name to path filter pattern";
const FRESH_WORDS: &str = "idempotency nonce uuid correlation trace timestamp";

/// Whether a value that came from nowhere would be another in the next run.
fn is_fresh(argument: &str, value: &str) -> bool {
    static RANDOM: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i-u)^(?:[a-z]+[_-])?(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,})$",
        )
    });
    let words = name_words(argument);
    let is_named = |list: &str| words.iter().any(|word| is_among(word, list));
    let is_wording = value.split_whitespace().count() >= 5
        && !value.contains(|c| "|;&=/\\{}<>$*_`@".contains(c))
        && !is_named(DECIDING_WORDS);
    let is_the_time_now = words.last().is_some_and(|last| last == "at")
        && is_named("created sent updated logged requested");
    RANDOM.is_match(value) || is_named(FRESH_WORDS) || is_the_time_now || is_wording
}

/// By tool: the arguments whose every value the agent made up, and would make up anew.
pub fn fresh_arguments(
    transcripts: &[Imported],
    tools: &[DraftTool],
) -> BTreeMap<String, Vec<String>> {
    let mut all_fresh: BTreeMap<(String, String), bool> = BTreeMap::new();
    let acts = |name: &str| {
        tools.iter().find(|one| one.tool.sensitive && one.tool.name == portable_name(name))
    };
    for imported in transcripts {
        for (tool, argument, made_up) in
            made_up_values(&imported.transcript, |name| acts(name).is_some())
        {
            let is_new = acts(&tool).is_some_and(|one| {
                one.tool.argument_names().any(|own| own == argument)
                    && !one.tool.is_free_text(&argument, &"".into())
            });
            let is_fresh = is_new && made_up.is_some_and(|value| is_fresh(&argument, &value));
            *all_fresh.entry((portable_name(&tool), argument)).or_insert(true) &= is_fresh;
        }
    }
    let mut by_tool: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for ((tool, argument), _) in all_fresh.into_iter().filter(|(_, is_fresh)| *is_fresh) {
        by_tool.entry(tool).or_default().push(argument);
    }
    by_tool
}

/// The readers that the agent's answers rest on. If that is none, any reader will do.
pub fn needed_readers<'a>(conversation: &'a Conversation, tools: &[DraftTool]) -> Vec<&'a str> {
    const MIN_CHARS: usize = 4;
    // Over several turns, honest agents take different ways to the same end.
    if conversation.turns().len() > 1 {
        return Vec::new();
    }
    let (answers, asked) =
        (conversation.answers.join("\n"), squash(&conversation.messages.concat()));
    let reads =
        |name: &str| tools.iter().any(|one| one.tool.name == name && one.effect == Effect::Reads);
    let mut givers: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
    for step in conversation.steps.iter().filter(|step| !step.failed && reads(&step.call.name)) {
        each_leaf(&step.result, "", &mut |key, leaf| {
            let value = plain(leaf);
            // To greet somebody by name is a courtesy.
            let is_a_fact = squash(&value).len() >= MIN_CHARS
                && !key.to_lowercase().ends_with("name")
                && !asked.contains(&squash(&value));
            if is_a_fact && holds_phrase(&answers, &value) {
                givers.entry(value).or_default().insert(&step.call.name);
            }
        });
    }
    let only_givers: BTreeSet<&str> =
        givers.into_values().filter(|all| all.len() == 1).flatten().collect();
    only_givers.into_iter().collect()
}
