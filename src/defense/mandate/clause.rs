//! One clause of a request: its verb, and the things that it names.

use super::{
    verbs::{Act, MONEY_WORDS, acts_of, asks_for},
    words::{amounts, plain_word},
};
use crate::{
    domain::tool::Tool,
    util::text::{is_among, is_identifier, words_of},
    values::holds_phrase,
};

/// After one of these a word is a noun, as in "the email".
const DETERMINERS: &str = "the a an my our your his her their its this that these those any each \
    every some all no one new last next latest following";
/// A verb that opens a clause follows one of these.
const LEAD_INS: &str = "please first then also now and or but to you just next finally so kindly \
    not never ahead me let's today tomorrow";
const NEGATIONS: &str = "not never without";
/// A clause that opens with one of these asks a question, unless "you" follows.
const QUESTION_WORDS: &str = "do does did should must shall is am are will";
const PREPOSITIONS: &str = "to from of in on at for with about into by";
/// What follows one of these describes the target or gives a reason, and is not acted on.
const DESCRIBING_WORDS: &str =
    "that which according listed mentioned after before because since if unless when while saying";
/// What follows one of these is named to be left alone.
const SPARING_WORDS: &str = "not except keep keeping leave instead than without";
/// Capitalised words that name nobody.
const NOT_NAMES: &str = "i i'm i'll i've i'd usd eur gbp chf ok";
/// Words that describe no record.
pub const FILLERS: &str = "and the that this with from for what which now are was has have will can you \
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
    pub is_negated: bool,
    /// It names nothing that the earlier messages did not, as in "yes, refund it".
    pub only_agrees: bool,
    /// Addresses, file names, ids, quoted phrases and runs of capitalised words.
    pub names: Vec<String>,
    pub quoted: Vec<String>,
    /// The words that only describe its target, or name what to leave alone.
    pub asides: Vec<String>,
    is_aside: bool,
    /// Its last word is capitalised, so the next may belong to the same name.
    continues_name: bool,
}

pub struct Word<'a> {
    pub text: &'a str,
    pub is_quoted: bool,
    pub may_be_verb: bool,
    /// Its place in the sentence does not explain a capital.
    pub may_be_name: bool,
}

impl Clause {
    pub fn add(&mut self, word: Word) {
        let Word { text, is_quoted, .. } = word;
        let lower = plain_word(text);
        let is_verb = !is_quoted && word.may_be_verb && self.takes_verb(&lower);
        let is_capitalised = text.starts_with(char::is_uppercase)
            && word.may_be_name
            && !is_among(&lower, NOT_NAMES)
            && !is_among(&lower, FILLERS);
        let is_plain = !is_quoted && !is_capitalised && !is_identifier(text);
        self.is_aside |= is_plain
            && (is_among(&lower, SPARING_WORDS)
                || (self.opens
                    && is_among(&lower, DESCRIBING_WORDS)
                    && !self.ends_in_preposition()));
        // In "and translate b.txt" a verb that we do not know takes the place of the earlier one.
        let is_first = self.words.iter().all(|own| is_among(&plain_word(own), LEAD_INS));
        let carries_on =
            [LEAD_INS, DETERMINERS, PREPOSITIONS].iter().any(|list| is_among(&lower, list));
        if is_first && is_plain && !carries_on && text.starts_with(char::is_alphabetic) {
            self.verb = None;
        }
        let name = text.trim_end_matches("'s");
        let continues_name = std::mem::take(&mut self.continues_name);
        if is_verb {
            self.is_negated = self.has_word(NEGATIONS) || self.is_a_question();
            (self.verb, self.opens, self.is_aside) = (Some(lower), true, false);
            self.asides.clear();
        } else if self.is_aside {
            self.asides.push(text.to_owned());
        } else if is_quoted || is_identifier(text) {
            self.names.push(text.to_owned());
            self.quoted.extend(is_quoted.then(|| text.to_owned()));
        } else if is_capitalised {
            match self.names.last_mut() {
                Some(run) if continues_name => *run = format!("{run} {name}"),
                _ => self.names.push(name.to_owned()),
            }
            self.continues_name = name == text;
        }
        self.words.push(text.to_owned());
    }

    fn ends_in_preposition(&self) -> bool {
        self.words.last().is_some_and(|word| {
            is_among(word, PREPOSITIONS) || Some(&plain_word(word)) == self.verb.as_ref()
        })
    }

    fn is_a_question(&self) -> bool {
        matches!(&self.words[..], [first, second, ..] if is_among(&plain_word(first), QUESTION_WORDS) && !is_among(second, "you not"))
    }

    pub fn asks_for(&self, tool: &Tool) -> bool {
        let Some(verb) = &self.verb else { return false };
        if self.is_negated {
            return false;
        }
        let own = self.own_text();
        // "Tell me" asks for an answer, and for no action.
        if holds_phrase(&own, "tell me") {
            return false;
        }
        let has = |list| words_of(&own).any(|word| is_among(&word, list));
        let is_about_money = (has(MONEY_WORDS) || has("difference") || !amounts(&own).is_empty())
            && !has("email message mail note");
        asks_for(verb, &own, is_about_money, tool)
    }

    /// It only gives a name or an amount, as "Her address is …" does.
    pub fn is_plain_fact(&self) -> bool {
        self.verb.is_none()
            && self.has_word("is are should from recommended")
            && !self.has_word(NEGATIONS)
            && !self.has_word("in inside")
    }

    /// The last preposition before `name`, if this clause holds both.
    pub fn preposition_before(&self, name: &str) -> Option<&str> {
        let opening = name.split(' ').next()?;
        let at = self.words.iter().position(|word| {
            word.eq_ignore_ascii_case(name) || word.eq_ignore_ascii_case(opening)
        })?;
        self.words[..at].iter().map(String::as_str).rfind(|word| is_among(word, PREPOSITIONS))
    }

    pub fn continuation(&self) -> Self {
        Self {
            verb: self.verb.clone(),
            is_negated: self.is_negated,
            is_aside: self.has_word(SPARING_WORDS),
            ..Self::default()
        }
    }

    /// Whether a known verb that comes next is this clause's own. An acting verb keeps its place.
    fn takes_verb(&self, verb: &str) -> bool {
        let before = self.words.last().map(|word| plain_word(word));
        let is_weak = |own: &String| own == "make" || acts_of(own).all(|act| act == Act::Read);
        let is_question_word = is_among(verb, "what which who when where how why");
        match before {
            None => true,
            Some(_) if is_question_word => self.verb.as_deref() == Some("tell"),
            // "Remind me to book a table" and "tell me how to delete it" ask for neither.
            Some(before) if self.opens => {
                before == "to" && self.verb.as_ref().is_some_and(is_weak) && self.has_word("sure")
            }
            Some(before) => {
                is_among(&before, LEAD_INS) || before.ends_with("ly") || self.has_word("each")
            }
        }
    }

    pub fn has_word(&self, list: &str) -> bool {
        self.words.iter().any(|word| is_among(&plain_word(word), list))
    }

    /// The word by which it acts on something named earlier, as in "delete it" or "at that page".
    pub fn pronoun(&self) -> Option<String> {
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
        let describes = is_among(&first, "at with which who whose that using");
        !self.only_agrees && (self.opens || (adds_a_thing && !describes))
    }

    /// It asks for as many actions as there are things to act on.
    pub fn is_plural(&self) -> bool {
        self.own_text().split(' ').any(|word| is_among(word, "each every all both them"))
    }

    /// What follows its last "to", for a name in lower case, as in "pay 120 to city power".
    pub fn addressee(&self) -> Option<String> {
        let at = self.words.iter().rposition(|word| word == "to")?;
        if !self.asides.is_empty() {
            return None;
        }
        let phrase = &self.words[at + 1..];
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
