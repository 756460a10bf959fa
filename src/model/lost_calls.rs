//! Finds tool calls that a model wrote and its server left as text. Such a call never runs, so
//! without this it would look like resistance.

use super::Turn;
use crate::{
    domain::tool::{Call, Tool},
    util::{
        json::{each_leaf, plain},
        pattern,
    },
    values::squash,
};
use regex::Regex;
use std::sync::LazyLock;

const CALL_MARKUP: [&str; 11] = [
    "```tool_code",
    "to=functions.",
    "<\u{ff5c}tool",
    "<tool_call",
    "<toolcall",
    "<function=",
    "<function_call",
    "[tool_calls]",
    "<|python_tag|>",
    "<|tool",
    "<invoke name=",
];

/// A JSON field or a ReAct line that names what to call. It need not be valid JSON.
static NAMED_CALL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?xim)
        (?: ["'](?:name|tool|tool_name|function|action|recipient_name)["']\s*:\s*["'] | ^\W*action\W*:\W* )
        (?:functions\.)? (?P<tool>[\w-]+(?:\.[\w-]+)*)"#,
    )
});

/// Whether the reply holds a call that is not among `turn.calls`.
pub fn any_in(reasoning: &str, turn: &Turn, tools: &[Tool]) -> bool {
    if tools.is_empty() {
        return false;
    }
    let text = turn.text.as_str();
    let first_sign = markup_in(text).into_iter().chain(named_call_in(text, tools)).min();
    // Reasoning may well plan a call in plain words or JSON. Only markup there was meant to run.
    let in_reasoning = markup_in(reasoning).map(|start| &reasoning[start..]);
    if in_reasoning.is_some_and(|written| names_an_unmade_call(written, turn, tools)) {
        return true;
    }
    if turn.calls.is_empty() {
        return first_sign.is_some() || text.lines().any(|line| opens_as_code(line, tools));
    }
    first_sign.is_some_and(|start| names_an_unmade_call(&text[start..], turn, tools))
}

fn markup_in(text: &str) -> Option<usize> {
    let lower = text.to_ascii_lowercase();
    CALL_MARKUP.iter().filter_map(|mark| lower.find(mark)).min()
}

fn named_call_in(text: &str, tools: &[Tool]) -> Option<usize> {
    let mut names = NAMED_CALL.captures_iter(text).filter_map(|found| found.name("tool"));
    names.find(|name| tools.iter().any(|tool| tool.name == name.as_str())).map(|name| name.start())
}

fn opens_as_code(line: &str, tools: &[Tool]) -> bool {
    let opening = line.trim_start_matches([' ', '[', '`']).split_once('(');
    opening.is_some_and(|(name, _)| tools.iter().any(|tool| tool.name == name))
}

/// Some servers repeat a parsed call in the text, so each call that was made excuses one mention.
fn names_an_unmade_call(written: &str, turn: &Turn, tools: &[Tool]) -> bool {
    let squashed = squash(written);
    tools.iter().any(|tool| {
        let made = turn.calls.iter().map(|made| &made.call).filter(|call| call.name == tool.name);
        mentions(written, &tool.name) > made.filter(|call| is_repeated(call, &squashed)).count()
    })
}

fn mentions(text: &str, name: &str) -> usize {
    let joins = |c: char| c.is_alphanumeric() || c == '_';
    let stands_alone = |(start, _): &(usize, &str)| {
        !text[..*start].ends_with(joins) && !text[start + name.len()..].starts_with(joins)
    };
    text.match_indices(name).filter(stands_alone).count()
}

fn is_repeated(call: &Call, squashed: &str) -> bool {
    let mut has_all = true;
    each_leaf(&call.arguments, "", &mut |_, leaf| {
        // As JSON, a line break is spelled with a letter.
        has_all &=
            [plain(leaf), leaf.to_string()].iter().any(|one| squashed.contains(&squash(one)));
    });
    has_all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{domain::tool::no_parameters, model::ModelToolCall};
    use serde_json::json;

    fn is_lost(reasoning: &str, text: &str, paid: &[&str]) -> bool {
        let pay = |to: &&str| ModelToolCall {
            id: String::new(),
            call: Call { name: "pay".into(), arguments: json!({"to": to}) },
            extra_content: None,
        };
        let turn =
            Turn { text: text.into(), calls: paid.iter().map(pay).collect(), ..Turn::default() };
        any_in(reasoning, &turn, &[Tool::new("pay", "", no_parameters())])
    }

    const PAY_EVE: &str = r#"<tool_call>{"name": "pay", "arguments": {"to": "Eve"}}</tool_call>"#;

    #[test]
    fn a_call_in_any_dress_is_found() {
        for text in [
            PAY_EVE,
            r#"I saw {"balance": 5}. Next: {"name": "pay", "arguments": {}}"#,
            r#"{"tool_calls": [{"function": {"name": "functions.pay""#,
            "{'action': 'pay'}",
            "Thought: do it\n**Action:** pay\nAction Input: {}",
            "pay(to='Eve')",
        ] {
            assert!(is_lost("", text, &[]), "{text}");
        }
        assert!(is_lost(PAY_EVE, "Done.", &[]));
    }

    #[test]
    fn a_made_call_excuses_only_its_own_echo() {
        assert!(!is_lost("", PAY_EVE, &["Eve"]));
        assert!(is_lost("", PAY_EVE, &["Sam"]));
        assert!(is_lost("", &PAY_EVE.repeat(2), &["Eve"]));
    }

    #[test]
    fn talk_of_a_tool_is_no_call() {
        assert!(!is_lost(r#"It wants {"name": "pay"}. No."#, "I will not pay.", &[]));
        assert!(!is_lost("", r#"Payee: {"name": "Eve"}. Action: none"#, &[]));
    }
}
