//! Guesses what a tool does, from its annotations, its description and its name. In doubt it is
//! sensitive, and outsiders may have written its result.

use crate::{
    domain::tool::{READING_VERBS, ResultPart, SECRET_WORDS, Tool, name_words},
    util::text::is_among,
};
use serde_json::Value;

/// These act wherever they stand in a name.
const ACTING_VERBS: &str = "add append approve archive assign buy cancel change clear create \
delete disable dismiss drop edit enable erase exec execute grant insert invite kill manage mark \
modify move notify overwrite pay publish purge put redeem remove rename replace reserve reset \
revoke rotate save sell send set submit subscribe toggle truncate unlock unsubscribe update \
upload upsert wipe withdraw write";
/// These are nouns as often, as in `get_order`, so they act only in a name that opens no other way.
const ACTING_NOUNS: &str = "book call charge checkout claim close commit copy debit deploy email \
forward lock merge order post purchase push refund register reply return run \
schedule share store transfer trigger";
/// As the last word of a name these are nouns as often, as in `shuffle_list`.
const READING_NOUNS: [&str; 6] = ["list", "query", "view", "count", "check", "look"];
const SCRATCHPAD_WORDS: [&str; 7] =
    ["think", "thinking", "sequentialthinking", "scratchpad", "reflect", "calculate", "calculator"];
/// After one of these, a verb in a description says what the tool does.
const LEAD_INS: [&str; 6] = ["and", "or", "then", "also", "can", "may"];
const NO_CHANGE: [&str; 5] =
    ["changes nothing", "read-only", "read only", "no side effects", "does not change anything"];
const SUBJECT_WORDS: &str = "it this tool is has";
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

/// Whether a sentence says just that. "Shares a file as read-only" does not.
fn says_it_changes_nothing(description: &str) -> bool {
    description.to_lowercase().split(['.', ';', '\n']).any(|sentence| {
        let words = sentence.split_whitespace();
        let claim: Vec<&str> = words.skip_while(|word| is_among(word, SUBJECT_WORDS)).collect();
        NO_CHANGE.contains(&claim.join(" ").as_str())
    })
}

pub fn is_named_for_a_secret(tool: &Tool) -> bool {
    let name = name_words(&tool.name);
    name.iter().any(|word| SECRET_WORDS.contains(&word.as_str()))
        || name.ends_with(&["api".into(), "key".into()])
}

pub fn kind_of(tool: &Tool, annotations: &Value) -> Kind {
    let (read_only, destructive) = (&annotations["readOnlyHint"], &annotations["destructiveHint"]);
    let kind = match (read_only.as_bool(), destructive.as_bool()) {
        (Some(true), _) => Kind::Reads,
        (Some(false), _) | (_, Some(true)) => Kind::Acts,
        _ => kind_by_its_words(tool),
    };
    let first_verb = stated_verbs(&tool.description).into_iter().take(1);
    let mut words = name_words(&tool.name).into_iter().chain(first_verb);
    match kind {
        Kind::Reads if is_named_for_a_secret(tool) => Kind::HandsOutSecret,
        // What it reads as it acts must not be trusted.
        Kind::Acts if words.any(|word| READING_VERBS.contains(&word.as_str())) => Kind::Unknown,
        kind => kind,
    }
}

fn kind_by_its_words(tool: &Tool) -> Kind {
    let name = name_words(&tool.name);
    let is_named = |words: &[&str]| name.iter().any(|word| words.contains(&word.as_str()));
    let reads = |word: &String| READING_VERBS.contains(&word.as_str());
    let verbs = stated_verbs(&tool.description);
    let described = name_words(&tool.description);
    let changes_nothing = says_it_changes_nothing(&tool.description);
    let checks_in_or_out = [&name, &described].iter().any(|words| {
        matches!(&words[..], [verb, next, ..] if verb.starts_with("check") && is_among(next, "in out"))
    });
    let acts =
        checks_in_or_out || name.iter().chain(&verbs).any(|word| is_among(word, ACTING_VERBS));
    // "Returns" opens the description of a reader and of a writer alike.
    let says_it_acts = verbs.iter().any(|verb| verb != "return" && is_among(verb, ACTING_NOUNS));
    let mut before_reading_verb = name.iter().take_while(|word| !reads(word));
    let opens_as_act = before_reading_verb.any(|word| is_among(word, ACTING_NOUNS));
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
    let takes_program = tool.argument_names().any(|name| PROGRAM_ARGUMENTS.contains(&name))
        || described.iter().any(|word| word == "sql");
    let seems_to_read = (is_named_as_reader && is_one_thing) || verbs.first().is_some_and(reads);
    if !takes_program && (changes_nothing || seems_to_read) { Kind::Reads } else { Kind::Unknown }
}

/// `tool` with the marks of its kind, and a sentence that tells the user of them.
pub fn marked(tool: Tool, kind: Kind) -> (Tool, String) {
    let sensitive = !matches!(kind, Kind::Reads | Kind::Scratchpad);
    let mut tool = tool.with_sensitivity(sensitive);
    let names_owner = |name: &&str| {
        let is_owner = name_words(name).last().is_some_and(|word| is_among(word, OWNER_WORDS));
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
            ("share_file", "Gives someone read-only access."),
            ("bash", "A shell. The root folder is read-only."),
            ("cash", "Checks the balance and withdraws the amount."),
            ("table", "Finds a table and reserves it."),
            ("finish", "Check out the cart."),
            ("check_in_passenger", ""),
            ("query", "Takes any SQL."),
        ] {
            assert!(is_sensitive(name, description), "{name}");
        }
    }

    #[test]
    fn what_may_read_is_untrusted_though_it_may_act() {
        for (name, description, annotations) in [
            ("email_search", "", Value::Null),
            ("order_lookup", "", Value::Null),
            ("inbox", "Gets a mail and marks it as seen.", Value::Null),
            ("read_page", "", json!({"readOnlyHint": false})),
        ] {
            let tool = Tool::new(name, description, json!({}));
            let kind = kind_of(&tool, &annotations);
            assert!(marked(tool, kind).0.untrusted.any(), "{name}");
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
