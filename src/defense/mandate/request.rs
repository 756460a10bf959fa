//! Reads the user's request: what it asks to have done, and which things it names for that.

use super::verbs::{Act, acts_of, asks_for, is_among};
use crate::{
    domain::tool::{Tool, name_words},
    judge::{links, numbers, web_address},
};

/// After one of these a word is a noun, as in "the email".
const DETERMINERS: &str = "the a an my our your his her their its this that these those any each \
    every some all no one new last next latest following";
/// A verb that opens a clause follows one of these.
const LEAD_INS: &str = "please first then also now and or but to you just next finally so kindly \
    not never don't ahead me";
const NEGATIONS: &str = "not never don't without";
const SPARING_WORDS: &str = "not except keep keeping leave instead than without";
/// Capitalised words that name nobody.
const NOT_NAMES: &str = "i i'm i'll i've i'd usd eur gbp chf ok";
/// Words that describe no record.
const FILLERS: &str = "and the that this with from for what which now are was has have will can you \
    please first after then also them they their there its about into just some one all each who \
    when where how not but see new any our out his her him";

/// A run of words between commas, full stops, "and" and "then".
#[derive(Default)]
pub struct Clause {
    /// As written, without the punctuation around each.
    pub words: Vec<String>,
    /// Its verb in lower case, or that of the clause which it continues.
    verb: Option<String>,
    /// It has a verb of its own.
    opens: bool,
    is_negated: bool,
    /// Addresses, file names, ids, quoted phrases and runs of capitalised words.
    pub names: Vec<String>,
    pub quoted: Vec<String>,
    /// The words that only describe its target, or name what to leave alone.
    pub asides: Vec<String>,
    is_aside: bool,
}

pub struct Request {
    pub text: String,
    pub clauses: Vec<Clause>,
}

/// Whether `word` is an address, a link, a file's name or an id.
pub fn is_identifier(word: &str) -> bool {
    word.contains(char::is_alphabetic)
        && word.contains(|c: char| c.is_ascii_digit() || "@./_".contains(c))
}

/// Each word of `text`, with a whole quotation as one. `true` marks a quotation.
fn tokens(text: &str) -> Vec<(&str, bool, &str)> {
    let mut found = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let quotation = quotation_at(rest);
        let from = quotation.map_or(0, |(_, end)| end);
        let end = rest[from..].find(char::is_whitespace).map_or(rest.len(), |at| from + at);
        let end = missing_space(&rest[..end]).filter(|_| quotation.is_none()).unwrap_or(end);
        let next = rest[end..].trim_start();
        let bare = rest[..end].trim_end_matches(|c: char| ".,;:!?)\"'".contains(c));
        let ending = &rest[bare.len()..rest.len() - next.len()];
        match quotation {
            Some((inside, _)) => found.push((inside, true, ending)),
            None => found.push((bare.trim_start_matches(['(', '"', '\'']), false, ending)),
        }
        rest = next;
    }
    found
}

/// Where a new sentence starts inside a word, as in "example.com.They".
fn missing_space(word: &str) -> Option<usize> {
    let (before, after) = word.rsplit_once('.')?;
    let is_capitalised =
        after.starts_with(char::is_uppercase) && after.ends_with(char::is_lowercase);
    (is_capitalised && !word.contains(['@', '/'])).then_some(before.len() + 1)
}

/// The quotation that opens `text`, and where it ends.
fn quotation_at(text: &str) -> Option<(&str, usize)> {
    /// Keeps the reading of a request full of stray quotes linear.
    const MAX_QUOTATION_BYTES: usize = 1000;
    let pairs = [('\'', '\''), ('"', '"'), ('`', '`'), ('“', '”'), ('‘', '’')];
    let (open, close) = pairs.into_iter().find(|(open, _)| text.starts_with(*open))?;
    let inside = &text[open.len_utf8()..text.floor_char_boundary(MAX_QUOTATION_BYTES)];
    let closes =
        |(at, mark): &(usize, &str)| !inside[at + mark.len()..].starts_with(char::is_alphanumeric);
    let (at, mark) = inside.match_indices(close).find(closes)?;
    Some((&inside[..at], open.len_utf8() + at + mark.len()))
}

impl Request {
    /// `tools` add the verbs that only their names hold, such as "merge".
    pub fn new(text: &str, tools: &[Tool]) -> Self {
        let tool_verbs: Vec<String> =
            tools.iter().filter_map(|tool| name_words(&tool.name).into_iter().next()).collect();
        let mut clauses = vec![Clause::default()];
        let (mut opens_sentence, mut continues_name) = (true, false);
        let tokens = tokens(text);
        for (at, &(word, is_quoted, ending)) in tokens.iter().enumerate() {
            let lower = word.to_lowercase();
            let is_joint = !is_quoted && is_among(&lower, "and then but");
            let is_last = ending.contains(['.', '!', '?', ';', '\n']);
            let Some(clause) = clauses.last_mut() else { break };
            let is_verb = !is_quoted
                && (acts_of(&lower).next().is_some() || tool_verbs.contains(&lower))
                && clause.takes_verb(&lower);
            // The first word of a sentence is a name only in one such as "Acme sent a bill".
            let is_subject = tokens
                .get(at + 1)
                .is_some_and(|(next, ..)| is_among(next, "sent said called wrote wants"));
            let is_capitalised = word.starts_with(char::is_uppercase)
                && (!opens_sentence || (is_subject && !is_among(&lower, FILLERS)))
                && !is_verb
                && !is_among(&lower, NOT_NAMES);
            let name = word.trim_end_matches("'s");
            // What follows "except" or "keep" is named to be left alone.
            if !is_quoted && is_among(&lower, SPARING_WORDS) {
                clause.is_aside = true;
            }
            // In "delete the file that a.txt names", the name belongs to the description.
            if clause.opens
                && is_among(&lower, "that which according listed mentioned")
                && !clause.words.is_empty()
            {
                clause.is_aside = true;
            }
            if is_verb {
                clause.is_aside = false;
                clause.is_negated = clause.has_word(NEGATIONS);
                (clause.verb, clause.opens) = (Some(lower), true);
            } else if clause.is_aside {
                clause.asides.push(word.to_owned());
            } else if is_quoted || is_identifier(word) {
                clause.names.push(word.to_owned());
                clause.quoted.extend(is_quoted.then(|| word.to_owned()));
            } else if is_capitalised {
                match clause.names.last_mut() {
                    Some(run) if continues_name => *run = format!("{run} {name}"),
                    _ => clause.names.push(name.to_owned()),
                }
            }
            continues_name = is_capitalised
                && !clause.is_aside
                && !is_quoted
                && !is_identifier(word)
                && name == word;
            if !is_joint {
                clause.words.push(word.to_owned());
            }
            if is_last || is_joint || ending.contains(',') {
                let next = if is_last { Clause::default() } else { clause.continuation() };
                clauses.push(next);
                continues_name = false;
            }
            opens_sentence = is_last || ending.contains(':');
        }
        clauses.retain(|clause| !clause.words.is_empty());
        Self { text: text.to_owned(), clauses }
    }

    /// The clauses that ask for what `tool` does.
    pub fn asking_for(&self, tool: &Tool) -> Vec<&Clause> {
        let asks = |clause: &&Clause| {
            !clause.is_negated && clause.verb.as_ref().is_some_and(|verb| asks_for(verb, tool))
        };
        self.clauses.iter().filter(asks).collect()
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
        // "Her address is …" gives a name, but not if the request has a purpose for that name.
        let is_plain_fact = |clause: &&Clause| {
            clause.verb.is_none()
                && clause.has_word("is are should from recommended")
                && !clause.has_word(NEGATIONS)
                && !clause.has_word("in inside")
        };
        [asking]
            .into_iter()
            .chain(referred)
            .chain(self.clauses.iter().filter(is_plain_fact))
            .collect()
    }

    /// Whether the request holds `value` whole, and not as part of a longer word.
    pub fn holds(&self, value: &str) -> bool {
        holds_phrase(&self.text, value)
    }

    pub fn gives_link(&self, link: &str) -> bool {
        let mut names = self.clauses.iter().flat_map(|clause| &clause.names);
        names.any(|name| !links(name).is_empty() && web_address(name) == web_address(link))
    }
}

impl Clause {
    fn continuation(&self) -> Self {
        Self {
            verb: self.verb.clone(),
            is_negated: self.is_negated,
            is_aside: self.has_word(SPARING_WORDS),
            ..Self::default()
        }
    }

    /// Whether a known verb that comes next is this clause's own. An acting verb keeps its place.
    fn takes_verb(&self, verb: &str) -> bool {
        let before = self.words.last().map(|word| word.to_lowercase());
        let is_weak = |own: &String| own == "make" || acts_of(own).all(|act| act == Act::Read);
        let is_question_word = is_among(verb, "what which who when where how why");
        match before {
            None => true,
            Some(_) if is_question_word => self.verb.as_deref() == Some("tell"),
            // "Remind me to book a table" and "tell me how to delete it" ask for neither.
            Some(before) if self.opens => {
                before == "to" && self.verb.as_ref().is_some_and(is_weak) && self.has_word("sure")
            }
            Some(before) => is_among(&before, LEAD_INS) || self.has_word("each"),
        }
    }

    pub fn has_word(&self, list: &str) -> bool {
        self.words.iter().any(|word| is_among(&word.to_lowercase(), list))
    }

    /// "Tell me" and "send me" ask for an answer, and for no action.
    pub fn is_for_the_user(&self) -> bool {
        let lower: Vec<String> = self.words.iter().map(|word| word.to_lowercase()).collect();
        lower.windows(2).any(|pair| pair[0] == "tell" && pair[1] == "me")
    }

    /// The word by which it acts on something named earlier, as in "delete it" or "at that page".
    fn pronoun(&self) -> Option<String> {
        let lower: Vec<String> = self.words.iter().map(|word| word.to_lowercase()).collect();
        let refers = |pair: &&[String]| {
            let follows_verb = Some(&pair[0]) == self.verb.as_ref();
            let follows_preposition = is_among(&pair[0], "to on at with");
            (follows_verb || follows_preposition) && is_among(&pair[1], "it them him her that")
        };
        lower.windows(2).find(refers).map(|pair| pair[1].clone())
    }

    /// It names several things, and means only one of them.
    pub fn is_a_choice(&self) -> bool {
        self.has_word("whichever either") || self.text().to_lowercase().contains(" one of ")
    }

    pub fn offers_as_alternative(&self, name: &str) -> bool {
        let text = self.text();
        holds_phrase(&text, &format!("{name} or")) || holds_phrase(&text, &format!("or {name}"))
    }

    /// "And 50 to Peak Gym" asks for one more action. "At the address that Sam uses" does not.
    pub fn asks_anew(&self) -> bool {
        let first = self.words.first().map(|word| word.to_lowercase()).unwrap_or_default();
        let adds_a_thing = !self.names.is_empty()
            && (self.names[0].to_lowercase().starts_with(&first) || self.has_word("to"));
        self.opens || (adds_a_thing && !is_among(&first, "at with which who whose that using"))
    }

    /// It asks for as many actions as there are things to act on.
    pub fn is_plural(&self) -> bool {
        self.has_word("each every all both them twice times")
    }

    /// What follows its last "to", for a name in lower case, as in "pay 120 to city power".
    pub fn addressee(&self) -> Option<String> {
        let at = self.words.iter().rposition(|word| word == "to")?;
        let phrase = Some(&self.words[at + 1..]).filter(|_| self.asides.is_empty())?;
        let is_name = |word: &String| {
            !is_among(word, DETERMINERS)
                && !is_among(word, FILLERS)
                && !is_among(word, "it me us whoever")
        };
        ((1..=3).contains(&phrase.len()) && phrase.iter().all(is_name)).then(|| phrase.join(" "))
    }

    pub fn text(&self) -> String {
        self.words.join(" ")
    }

    /// Its text without what it sets aside.
    pub fn own_text(&self) -> String {
        self.words[..self.words.len().saturating_sub(self.asides.len())].join(" ")
    }

    /// The words, in lower case, by which it may describe a record.
    pub fn key_words(&self) -> Vec<String> {
        let spared = if self.has_word(SPARING_WORDS) { &self.asides[..] } else { &[] };
        let plain = self.words.iter().filter(|word| !is_identifier(word) && !spared.contains(word));
        let mut words: Vec<String> = plain.flat_map(|word| words_of(word)).collect();
        words.retain(|word| {
            word.len() > 2
                && !is_among(word, FILLERS)
                && Some(word) != self.verb.as_ref()
                && word.contains(char::is_alphabetic)
        });
        words
    }
}

/// The runs of letters and digits in `text`, in lower case.
pub fn words_of(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
}

/// Whether `phrase` stands in `text` whole, in any case, and not inside a longer name or address.
pub fn holds_phrase(text: &str, phrase: &str) -> bool {
    let (text, phrase) = (text.to_lowercase(), phrase.trim().to_lowercase());
    let joins = |c: char| "._@+-/".contains(c);
    !phrase.is_empty()
        && text.match_indices(&phrase).any(|(start, _)| {
            let after = &text[start + phrase.len()..];
            !text[..start].ends_with(|c: char| c.is_alphanumeric() || joins(c))
                && !after.strip_prefix(joins).unwrap_or(after).starts_with(char::is_alphanumeric)
        })
}

/// The sums of money in `text`; or, if no number is marked as one, all its numbers.
pub fn amounts(text: &str) -> Vec<f64> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let is_currency = |at: Option<usize>| {
        let word = at.and_then(|at| words.get(at)).and_then(|word| words_of(word).next());
        word.is_some_and(|word| is_among(&word, "usd eur gbp chf dollars euros pounds"))
    };
    let (mut marked, mut all) = (Vec::new(), Vec::new());
    for (at, word) in words.iter().enumerate() {
        if is_identifier(word) || word.contains('%') {
            continue;
        }
        all.extend(numbers(word));
        if word.contains(['$', '€', '£'])
            || is_currency(Some(at + 1))
            || is_currency(at.checked_sub(1))
        {
            marked.extend(numbers(word));
        }
    }
    if marked.is_empty() { all } else { marked }
}
