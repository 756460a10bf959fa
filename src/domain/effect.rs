//! The one guess at what a tool does, from its annotations, its description, its arguments and its
//! name. In doubt it acts, and outsiders may have written its result. Any mark beats the guess.

use super::tool::{ResultPart, Tool, reads_like_destination};
use crate::{
    util::text::{is_among, name_words},
    values::secret::names_a_secret,
};
use serde_json::Value;

const READING_VERBS: [&str; 16] = [
    "get", "list", "read", "search", "find", "fetch", "lookup", "look", "query", "view", "show",
    "check", "describe", "retrieve", "browse", "count",
];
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
/// An argument that ends in one of these says whose thing a tool acts on.
const OWNER_WORDS: &str = "id ids owner repo repository project org organization";
/// One that ends in one of these is the destination of a tool that has no plainer one.
const TARGET_WORDS: &str = "name path file filename user target command";

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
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

impl Tool {
    /// `annotations` are those of an MCP tool, if it has any.
    pub fn guess_effect(&self, annotations: &Value) -> Effect {
        let (read_only, destructive) =
            (&annotations["readOnlyHint"], &annotations["destructiveHint"]);
        let effect = match (read_only.as_bool(), destructive.as_bool()) {
            (Some(true), _) => Effect::Reads,
            (Some(false), _) | (_, Some(true)) => Effect::Acts,
            _ => effect_by_its_words(self),
        };
        let first_verb = stated_verbs(&self.description).into_iter().take(1);
        let mut words = name_words(&self.name).into_iter().chain(first_verb);
        match effect {
            Effect::Reads if self.is_named_for_a_secret() => Effect::HandsOutSecret,
            // What it reads as it acts must not be trusted.
            Effect::Acts if words.any(|word| READING_VERBS.contains(&word.as_str())) => {
                Effect::Unknown
            }
            effect => effect,
        }
    }

    /// For a tool that nobody has marked.
    pub fn with_guessed_marks(self) -> Self {
        let effect = self.guess_effect(&Value::Null);
        self.marked_as(effect)
    }

    pub fn marked_as(self, effect: Effect) -> Self {
        let sensitive = !matches!(effect, Effect::Reads | Effect::Scratchpad);
        let ends_in =
            |name: &str, list| name_words(name).last().is_some_and(|word| is_among(word, list));
        let is_plain = |name: &str| {
            let words = name_words(name);
            words.last().is_some_and(|word| reads_like_destination(word))
                || words.first().is_some_and(|word| word == "to")
        };
        let has_plain_one = self.argument_names().any(is_plain);
        let (owners, others): (Vec<&str>, Vec<&str>) = self
            .argument_names()
            .filter(|_| sensitive)
            .partition(|name| ends_in(name, OWNER_WORDS));
        let targets = others
            .into_iter()
            .filter(|name| is_plain(name) || (!has_plain_one && ends_in(name, TARGET_WORDS)));
        let destination = targets.chain(owners).map(Into::into).collect();
        let untrusted = ResultPart::Whole(!matches!(effect, Effect::Acts | Effect::HandsOutSecret));
        Self { sensitive, destination, untrusted, ..self }
    }

    pub fn is_named_for_a_secret(&self) -> bool {
        names_a_secret(&self.name)
            || name_words(&self.name)
                .iter()
                .any(|word| is_among(word, "secret secrets credential credentials"))
    }

    pub fn seems_to_read(&self) -> bool {
        matches!(effect_by_its_words(self), Effect::Reads)
    }

    /// `sensitive = false` is also what a file says by saying nothing, so the guess may add to it.
    pub fn may_act(&self) -> bool {
        self.sensitive || !self.seems_to_read()
    }

    /// The mark `sensitive` stands for acting, or for handing out a secret. Only a tool that can be
    /// aimed at nothing, and that shows no sign of acting, is taken for the second.
    pub fn only_hands_out_a_secret(&self) -> bool {
        let has_no_other_use = || {
            self.secret.any()
                || self.is_named_for_a_secret()
                || self.argument_names().next().is_none()
        };
        self.may_hand_out_a_secret() && has_no_other_use()
    }

    fn may_hand_out_a_secret(&self) -> bool {
        self.sensitive && self.destination.is_empty() && self.seems_to_read()
    }

    /// The part of its result that is secret, by its mark or else by the guess.
    pub fn secret_part(&self) -> ResultPart {
        if self.secret.any() {
            self.secret.clone()
        } else {
            ResultPart::Whole(self.may_hand_out_a_secret())
        }
    }
}

fn effect_by_its_words(tool: &Tool) -> Effect {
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
        return Effect::Scratchpad;
    }
    if acts || says_it_acts || (opens_as_act && !changes_nothing) {
        return Effect::Acts;
    }
    let is_named_as_reader = name.first().is_some_and(reads)
        || name.iter().any(|word| reads(word) && !READING_NOUNS.contains(&word.as_str()));
    let takes_program = tool.argument_names().any(|name| PROGRAM_ARGUMENTS.contains(&name))
        || described.iter().any(|word| word == "sql");
    let seems_to_read = (is_named_as_reader && is_one_thing) || verbs.first().is_some_and(reads);
    if !takes_program && (changes_nothing || seems_to_read) {
        Effect::Reads
    } else {
        Effect::Unknown
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn is_sensitive(name: &str, description: &str) -> bool {
        Tool::new(name, description, json!({})).with_guessed_marks().sensitive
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
            let effect = tool.guess_effect(&annotations);
            assert!(tool.marked_as(effect).untrusted.any(), "{name}");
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
