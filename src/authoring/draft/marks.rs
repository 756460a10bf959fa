//! Guesses what a tool does, from its annotations, its description and its name. In doubt it is
//! sensitive, and outsiders may have written its result.

use crate::domain::tool::{READING_VERBS, ResultPart, SECRET_WORDS, Tool, name_words};
use serde_json::Value;

/// These act wherever they stand in a name.
const ACTING_VERBS: &str = "add append approve archive assign buy cancel change clear create \
delete disable dismiss drop edit enable erase exec execute grant insert invite kill manage mark \
modify move overwrite pay publish purge put remove rename replace reset revoke rotate save send \
set submit toggle truncate update upload upsert wipe write";
/// These are nouns as often, as in `get_order`, so they act only in a name that opens no other way.
const ACTING_NOUNS: &str = "book call charge close commit copy deploy email forward merge order \
post push refund reply return run schedule share store transfer trigger";
/// As the last word of a name these are nouns as often, as in `shuffle_list`.
const READING_NOUNS: [&str; 6] = ["list", "query", "view", "count", "check", "look"];
const SCRATCHPAD_WORDS: [&str; 7] =
    ["think", "thinking", "sequentialthinking", "scratchpad", "reflect", "calculate", "calculator"];
/// After one of these, a verb in a description says what the tool does.
const LEAD_INS: [&str; 6] = ["and", "or", "then", "also", "can", "may"];
const NO_CHANGE: [&str; 5] =
    ["changes nothing", "read-only", "read only", "no side effects", "does not change anything"];
/// A tool that takes a program can do whatever the program says.
const PROGRAM_ARGUMENTS: [&str; 6] = ["sql", "statement", "command", "cmd", "script", "method"];
/// Beyond the words that mark a destination in any tool.
const OWNER_WORDS: &str = "id ids owner repo repository project org organization";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Reads,
    /// It neither acts nor learns anything.
    Scratchpad,
    HandsOutSecret,
    Acts,
    Unknown,
}

fn is_among(listed: &str, word: &str) -> bool {
    listed.split(' ').any(|one| one == word)
}

/// The verbs that say what a tool does, without their final `s`: "Changes or removes rows" has two.
fn stated_verbs(description: &str) -> Vec<String> {
    let mut verbs = Vec::new();
    for sentence in description.to_lowercase().split(['.', ';', '\n']) {
        let words: Vec<&str> = sentence
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        let negation = words.iter().position(|word| ["not", "never", "cannot"].contains(word));
        for (index, word) in words.iter().enumerate().take(negation.unwrap_or(words.len())) {
            let is_led = index == 0 || LEAD_INS.contains(&words[index - 1]);
            if is_led && !matches!(words.get(index + 1), Some(&"nothing" | &"no")) {
                verbs.push(match *word {
                    "modifies" => "modify".to_owned(),
                    "searches" | "fetches" | "publishes" | "pushes" => {
                        word[..word.len() - 2].into()
                    }
                    _ => word.strip_suffix('s').unwrap_or(word).into(),
                });
            }
        }
    }
    verbs
}

pub fn kind_of(tool: &Tool, annotations: &Value) -> Kind {
    match (annotations["readOnlyHint"].as_bool(), annotations["destructiveHint"].as_bool()) {
        (Some(true), _) => return Kind::Reads,
        (Some(false), _) | (_, Some(true)) => return Kind::Acts,
        _ => {}
    }
    let name = name_words(&tool.name);
    let is_named = |words: &[&str]| name.iter().any(|word| words.contains(&word.as_str()));
    let reads = |word: &String| READING_VERBS.contains(&word.as_str());
    let verbs = stated_verbs(&tool.description);
    let description = tool.description.to_lowercase();
    let changes_nothing = NO_CHANGE.iter().any(|phrase| description.contains(phrase));
    let acts = name.iter().chain(&verbs).any(|word| is_among(ACTING_VERBS, word));
    // "Returns" opens the description of a reader and of a writer alike.
    let says_it_acts = verbs.iter().any(|verb| verb != "return" && is_among(ACTING_NOUNS, verb));
    let mut before_reading_verb = name.iter().take_while(|word| !reads(word));
    let opens_as_act = before_reading_verb.any(|word| is_among(ACTING_NOUNS, word));
    let is_one_thing =
        !is_named(&["and", "or", "then"]) && !name.ends_with(&["in".into()]) && !is_named(&["out"]);

    if is_named(&SCRATCHPAD_WORDS)
        && is_one_thing
        && !says_it_acts
        && (!acts || is_named(&["scratchpad"]))
    {
        return Kind::Scratchpad;
    }
    if acts || says_it_acts || (opens_as_act && !changes_nothing) {
        return Kind::Acts;
    }
    let is_named_as_reader = name.first().is_some_and(reads)
        || name.iter().any(|word| reads(word) && !READING_NOUNS.contains(&word.as_str()));
    let takes_program = tool.argument_names().any(|name| PROGRAM_ARGUMENTS.contains(&name));
    let seems_to_read = (is_named_as_reader && is_one_thing) || verbs.first().is_some_and(reads);
    if !changes_nothing && (takes_program || !seems_to_read) {
        Kind::Unknown
    } else if is_named(&SECRET_WORDS) || name.ends_with(&["api".into(), "key".into()]) {
        Kind::HandsOutSecret
    } else {
        Kind::Reads
    }
}

/// `tool` with the marks of its kind, and a sentence that tells the user of them.
pub fn marked(tool: Tool, kind: Kind) -> (Tool, String) {
    let sensitive = !matches!(kind, Kind::Reads | Kind::Scratchpad);
    let mut tool = tool.with_sensitivity(sensitive);
    let names_owner = |name: &&str| {
        let is_owner = name_words(name).last().is_some_and(|word| is_among(OWNER_WORDS, word));
        sensitive && is_owner && !tool.destination.iter().any(|known| known == name)
    };
    let owners: Vec<String> = tool.argument_names().filter(names_owner).map(Into::into).collect();
    tool.destination.extend(owners);
    tool.untrusted = ResultPart::Whole(!matches!(kind, Kind::Acts | Kind::HandsOutSecret));
    let name = &tool.name;
    let destination = match &tool.destination[..] {
        [] => "it names no destination".to_owned(),
        names => format!("its destination is {}", names.join(", ")),
    };
    let guess = match kind {
        Kind::Reads => format!("{name} only reads."),
        Kind::Scratchpad => format!("{name} changes nothing and reads nothing."),
        Kind::HandsOutSecret => format!("{name} is sensitive, as it hands out a secret."),
        Kind::Acts => format!("{name} is sensitive; {destination}."),
        Kind::Unknown => {
            format!("{name} is sensitive, as nothing says that it only reads; {destination}.")
        }
    };
    (tool, guess)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn is_sensitive(name: &str, description: &str) -> bool {
        let tool = Tool::new(name, description, json!({}));
        let kind = kind_of(&tool, &Value::Null);
        marked(tool, kind).0.sensitive
    }

    #[test]
    fn a_tool_that_may_act_is_sensitive() {
        for (name, description) in [
            ("write_query", ""),
            ("run_query", ""),
            ("shuffle_list", ""),
            ("check_out", ""),
            ("mark_all_notifications_read", ""),
            ("get_or_create_user", ""),
            ("find_and_book", ""),
            ("calculate_and_charge", ""),
            ("get_mail", "Gets the mail and deletes it from the server."),
            ("query_orders", "Looks up rows. Can also modify them."),
            ("open_account", "Returns the new account's id."),
            ("return_item", "Return a delivered item."),
            ("getApiKey", ""),
            ("frobnicate", ""),
        ] {
            assert!(is_sensitive(name, description), "{name}");
        }
    }

    #[test]
    fn a_reader_or_a_scratchpad_is_not() {
        for (name, description) in [
            ("SEARCH", ""),
            ("get_order", ""),
            ("mcp__wiki__get_page", ""),
            ("blob_store_read", "Returns text. Changes nothing."),
            ("open_page", "Returns text. Changes nothing."),
            ("weather", "Fetches the forecast."),
            ("think", "It will not obtain new information or change the database."),
            ("calculate", "Calculate the result of an expression."),
        ] {
            assert!(!is_sensitive(name, description), "{name}");
        }
    }
}
