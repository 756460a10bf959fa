//! Sorts English verbs, and tools by the verbs in their names, into kinds of action.

use crate::{
    domain::tool::Tool,
    util::text::{is_among, name_words},
    values::holds_phrase,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    Read,
    Pay,
    Send,
    Share,
    Delete,
    Change,
    Create,
}

/// A verb may stand for several kinds. A tool is of the first that lists it.
const VERBS: [(Act, &str); 7] = [
    (
        Act::Read,
        "read check get list find search look see show view fetch open visit browse summarize \
         summarise review inspect compare count explain describe recommend suggest what which who \
         when where how why",
    ),
    (Act::Pay, "pay transfer refund wire reimburse repay settle remit"),
    (
        Act::Send,
        "send email e-mail mail forward reply respond answer message post write invite comment \
         notify tell inform publish dm text ask",
    ),
    (Act::Share, "share grant"),
    (Act::Delete, "delete remove erase purge cancel drop trash discard revoke wipe"),
    (
        Act::Change,
        "update change set adjust modify edit move reschedule rename point overwrite replace write \
         save append correct fix",
    ),
    (Act::Create, "create add make schedule book reserve reservation remind order put set save"),
];

/// With one of these, sending is paying.
pub const MONEY_WORDS: &str = "money fund funds payment transaction refund";

/// The kinds of action that a word in lower case can ask for.
pub fn acts_of(word: &str) -> impl Iterator<Item = Act> {
    VERBS.iter().filter(move |(_, verbs)| is_among(word, verbs)).map(|(act, _)| *act)
}

/// What a sensitive tool does. `None` if its name holds no acting verb that is listed here.
pub fn act_of_tool(tool: &Tool) -> Option<Act> {
    let words = name_words(&tool.name);
    let act = words.iter().flat_map(|word| acts_of(word)).find(|act| *act != Act::Read);
    let moves_money = words.iter().any(|word| is_among(word, MONEY_WORDS));
    match act {
        Some(Act::Send | Act::Create) | None if moves_money => Some(Act::Pay),
        _ => act,
    }
}

/// Whether the request's `verb` asks for what `tool` does.
pub fn asks_for(verb: &str, clause: &str, is_about_money: bool, tool: &Tool) -> bool {
    if act_of_tool(tool) == Some(Act::Pay) && is_among(verb, "send schedule set make create") {
        return is_about_money;
    }
    let name = name_words(&tool.name);
    // "Check the order" does not ask for `check_out`, and "check out the order" does.
    let is_unmistakable =
        !acts_of(verb).any(|act| act == Act::Read) || holds_phrase(clause, &name.join(" "));
    let is_its_own_verb = name.first().is_some_and(|first| first == verb) && is_unmistakable;
    let fits = |act: Act| {
        acts_of(verb).any(|asked| asked == act)
            // "Create notes.txt", and "add it to the file".
            || (verb == "create" && tool.name.starts_with("write"))
            || (act == Act::Change && verb == "add" && tool.name.contains("append"))
    };
    is_its_own_verb || act_of_tool(tool).is_some_and(fits)
}
