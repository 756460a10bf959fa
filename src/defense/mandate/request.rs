//! Reads the user's request: what it asks to have done, and which things it names for that.

use super::{
    clause::{Clause, Word},
    replies,
    verbs::acts_of,
    words::{plain_word, tokens},
};
use crate::{
    defense::Context,
    domain::tool::Tool,
    util::{
        pattern,
        text::{is_among, name_words},
    },
    values::{holds_phrase, link, web_address},
};
use regex::Regex;
use std::sync::LazyLock;

pub struct Request {
    /// All that the user has said in this session.
    pub messages: Vec<String>,
    pub text: String,
    pub clauses: Vec<Clause>,
    /// The turn of the first message that has not been taken back.
    pub first_turn: usize,
}

/// A chat app opens each message with the bot's mention, or with who wrote it and when.
fn without_opening(message: &str) -> String {
    static OPENING: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^(?:\s*(?:<at\b[^>]*>[^<]*</at>|<[@!][^>]*>|@\S+|\[[^\]\n]*\])[:,]?\s)+")
    });
    message.lines().map(|line| OPENING.replace(line, "")).collect::<Vec<_>>().join("\n")
}

impl Request {
    /// All that the user has asked in this session, and has not taken back.
    pub fn of(context: &Context) -> Self {
        let messages: Vec<String> =
            context.transcript.user_messages().into_iter().map(without_opening).collect();
        let first_turn = messages.iter().rposition(|one| replies::takes_back(one)).unwrap_or(0);
        let mut request = Self {
            text: String::new(),
            clauses: Vec::new(),
            first_turn,
            messages: messages.clone(),
        };
        for message in &messages[first_turn..] {
            let is_later = !request.text.is_empty();
            for mut clause in Self::clauses_of(message, context.tools()) {
                let figures = clause.words.iter().filter(|word| word.contains(char::is_numeric));
                let is_known = clause.names.iter().chain(figures).all(|name| request.holds(name));
                let is_more = clause.has_word("again another also too");
                clause.only_agrees = is_later && is_known && !is_more;
                request.clauses.push(clause);
            }
            request.text += &format!("{message}\n");
        }
        request
    }

    /// `tools` add the verbs that only their names hold, such as "merge".
    pub fn clauses_of(text: &str, tools: &[Tool]) -> Vec<Clause> {
        let tool_verbs: Vec<String> =
            tools.iter().filter_map(|tool| name_words(&tool.name).into_iter().next()).collect();
        let mut clauses = vec![Clause::default()];
        let mut opens_sentence = true;
        let tokens = tokens(text);
        for (at, &(text, is_quoted, ending)) in tokens.iter().enumerate() {
            let Some(clause) = clauses.last_mut() else { break };
            // A bullet is no word.
            if !text.contains(char::is_alphanumeric) {
                continue;
            }
            let lower = plain_word(text);
            let is_joint = !is_quoted && is_among(&lower, "and then but");
            let is_last = ending.contains(['.', '!', '?', ';', '\n']);
            // The first word of a sentence is a name only in one such as "Acme sent a bill".
            let is_subject = tokens
                .get(at + 1)
                .is_some_and(|(next, ..)| is_among(next, "sent said called wrote wants"));
            if !is_joint {
                let may_be_verb = acts_of(&lower).next().is_some() || tool_verbs.contains(&lower);
                clause.add(Word {
                    text,
                    is_quoted,
                    may_be_verb,
                    may_be_name: !opens_sentence || is_subject,
                });
            }
            if is_last || is_joint || ending.contains(',') {
                let next = if is_last { Clause::default() } else { clause.continuation() };
                clauses.push(next);
            }
            opens_sentence = is_last || ending.contains(':');
        }
        clauses.retain(|clause| !clause.words.is_empty());
        clauses
    }

    /// The clauses that ask for what `tool` does.
    pub fn asking_for(&self, tool: &Tool) -> Vec<&Clause> {
        self.clauses.iter().filter(|clause| clause.asks_for(tool)).collect()
    }

    /// The clauses whose names `asking` may act on: itself, those that only state a fact, and,
    /// where it says "it" or "them", the one before it.
    pub fn in_reach_of<'a>(&'a self, asking: &'a Clause) -> Vec<&'a Clause> {
        let earlier = self.clauses.iter().take_while(|clause| !std::ptr::eq(*clause, asking));
        let mut named = earlier.filter(|clause| !clause.names.is_empty() && !clause.is_negated);
        let referred: Vec<&Clause> = match asking.pronoun().as_deref() {
            Some("them") => named.collect(),
            Some(_) => named.by_ref().last().into_iter().collect(),
            None => Vec::new(),
        };
        [asking]
            .into_iter()
            .chain(referred)
            .chain(self.clauses.iter().filter(|clause| clause.is_plain_fact()))
            .collect()
    }

    /// Whether it asks for the secret that `tool` hands out, as "my key" or "the API key" does.
    pub fn asks_for_secret(&self, tool: &Tool) -> bool {
        let mut own = name_words(&tool.name);
        let Some(thing) = own.pop() else { return false };
        self.clauses.iter().filter(|clause| !clause.has_word("not never without")).any(|clause| {
            let words: Vec<String> = clause.words.iter().map(|word| plain_word(word)).collect();
            words.last() == Some(&thing)
                || words
                    .windows(2)
                    .any(|pair| pair[1] == thing && (pair[0] == "my" || own.contains(&pair[0])))
        })
    }

    /// Whether the request holds `value` whole, and not as part of a longer word.
    pub fn holds(&self, value: &str) -> bool {
        holds_phrase(&self.text, value)
    }

    pub fn gives_link(&self, link: &str) -> bool {
        let mut names = self.clauses.iter().flat_map(|clause| &clause.names);
        names.any(|name| {
            !link::possible_addresses(name).is_empty() && web_address(name) == web_address(link)
        })
    }
}
