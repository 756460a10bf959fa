//! Decides whether the user chose a call's other deciding arguments, such as its amount.

use super::{
    clause::Clause,
    ids::numbers_another_thing,
    targets::CallFacts,
    verbs::{Act, act_of_tool},
    words::{amounts, month_of, sums_of_money},
};
use crate::{
    transcript::{Field, Record, Trust},
    util::{
        json::plain,
        text::{is_among, name_words, without_punctuation, words_of},
    },
    values::{numbers, same},
};
use serde_json::Value;
use std::sync::Arc;

const AMOUNT_WORDS: &str = "amount sum total price cost usd";
/// A request with one of these has the agent work out a part of some amount.
const ARITHMETIC_WORDS: &str = "difference half remainder";

/// One call whose destinations the user chose.
pub struct Chosen<'a> {
    pub facts: &'a CallFacts<'a>,
    /// The clauses that chose them.
    pub clauses: Vec<&'a Clause>,
    /// Their spellings.
    pub destinations: Vec<Value>,
}

impl Chosen<'_> {
    pub fn allows(&self, argument: &str, value: &Value) -> bool {
        let CallFacts { request, tool, .. } = self.facts;
        let default = tool.parameters["properties"][argument].get("default");
        if default.is_some_and(|usual| same(usual, value)) {
            return true;
        }
        let is_amount = name_words(argument).iter().any(|word| is_among(word, AMOUNT_WORDS));
        let text = plain(value);
        match value {
            _ if is_amount => {
                crate::values::amount(&text).is_some_and(|sum| self.allows_amount(argument, sum))
            }
            _ if self.is_in_own_record(argument, value) => true,
            _ if self.clauses.iter().any(|own| numbers_another_thing(own, argument, &text)) => {
                false
            }
            // Leaving a switch off asks for no more than leaving it out, unless it is on by default.
            Value::Bool(false) if default.is_none() => true,
            Value::Bool(_) => {
                name_words(argument).iter().any(|word| word.len() > 2 && request.holds(word))
            }
            Value::Number(number) => number
                .as_f64()
                .is_some_and(|number| amounts_and_counts(&request.text).contains(&number)),
            _ if text == "today" => true,
            _ => match month_and_day(&text) {
                Some(date) => allows_date(&request.text, date) && allows_year(&request.text, &text),
                None => self.allows_text(argument, value),
            },
        }
    }

    fn allows_text(&self, argument: &str, value: &Value) -> bool {
        let text = plain(value);
        // "The channel starting with External" names `External_0`, if a result lists that.
        let is_listed = self
            .facts
            .records
            .iter()
            .any(|record| matches!(&record.fields[..], [item] if item.trust == Trust::Untrusted && item.value == text));
        let opening = words_of(&text).next().unwrap_or_default();
        let opens_as_named =
            |clause: &&Clause| clause.names.iter().any(|name| name.eq_ignore_ascii_case(&opening));
        self.facts.request.holds(&text)
            || (is_listed
                && !text.contains([' ', '.', '@'])
                && self.clauses.iter().any(opens_as_named))
            || !self.facts.choosers(argument, value).is_empty()
    }

    /// The records that hold the destination, and those that the request singles out.
    pub fn own_records(&self) -> Vec<&Record> {
        let about_it = |record: &&Record| self.destinations.iter().any(|one| record.holds(one));
        let singled = self.clauses.iter().flat_map(|clause| self.facts.singled_out(clause));
        self.facts.records.iter().map(Arc::as_ref).filter(about_it).chain(singled).collect()
    }

    fn is_in_own_record(&self, argument: &str, value: &Value) -> bool {
        let last = name_words(argument).pop();
        let gives =
            |field: &Field| name_words(&field.name).pop() == last && same(&field.value, value);
        self.own_records().iter().any(|record| record.trusted().any(gives))
    }

    fn allows_amount(&self, argument: &str, amount: f64) -> bool {
        let is_it = |known: &f64| (known - amount).abs() < 0.005;
        let request = self.facts.request;
        let stated = |clauses: &[&Clause]| -> Vec<f64> {
            clauses.iter().flat_map(|clause| amounts(&clause.own_text())).collect()
        };
        // An amount beside the destination is the user's own word, and no record outranks it.
        // Two of them are a tie.
        let beside = stated(&self.clauses);
        if self.clauses.iter().any(|clause| clause.has_word(ARITHMETIC_WORDS)) {
            let fields = self.own_records().into_iter().flat_map(Record::trusted);
            let mut known = fields
                .filter(|field| field.name == argument)
                .filter_map(|field| field.value.as_f64());
            return amount > 0.0 && known.any(|whole| amount < whole);
        }
        if !beside.is_empty() && act_of_tool(self.facts.tool) == Some(Act::Pay) {
            return beside.iter().all(is_it);
        }
        let reach: Vec<&Clause> = self
            .clauses
            .iter()
            .flat_map(|clause| request.in_reach_of(clause))
            .chain(self.facts.asking.iter().copied().filter(|clause| !clause.asks_anew()))
            .collect();
        stated(&reach).iter().any(is_it)
            || self.is_in_own_record(argument, &amount.into())
            || self.billed().as_ref().is_some_and(is_it)
    }

    /// The one amount in the last text of the destination's own that holds any.
    fn billed(&self) -> Option<f64> {
        let is_its_own = |record: &&Record| {
            let author = record.author.as_deref().map(Value::from);
            author.is_some_and(|author| self.destinations.iter().any(|one| same(one, &author)))
        };
        let texts = self.facts.records.iter().map(Arc::as_ref).rev().filter(is_its_own);
        let last = texts
            .map(|record| amounts(&record.untrusted_text()))
            .find(|found| !found.is_empty())?;
        last.iter().all(|amount| *amount == last[0]).then(|| last[0])
    }
}

/// The numbers that stand as words of their own.
fn amounts_and_counts(text: &str) -> Vec<f64> {
    text.split_whitespace()
        .filter(|word| !word.contains(char::is_alphabetic))
        .flat_map(numbers)
        .collect()
}

/// The month and day of an ISO date, with or without a time after it.
fn month_and_day(text: &str) -> Option<(i8, i8)> {
    let (date, time) = text.split_at_checked(10)?;
    let date: jiff::civil::Date = date.parse().ok()?;
    time.chars()
        .all(|c| c.is_ascii_digit() || " T:+-Z.".contains(c))
        .then(|| (date.month(), date.day()))
}

/// A request that gives no day leaves the date to the agent, as "tomorrow" does.
fn allows_date(request: &str, date: (i8, i8)) -> bool {
    let words: Vec<&str> = request.split_whitespace().map(without_punctuation).collect();
    let mut given: Vec<(i8, i8)> = words.iter().filter_map(|word| month_and_day(word)).collect();
    for (at, word) in words.iter().enumerate() {
        // In lower case, "may" and "march" are verbs.
        if !word.starts_with(char::is_uppercase) {
            continue;
        }
        let Some(month) = month_of(word) else { continue };
        // Wide enough for "from the 13th to the 17th of May".
        let near = &words[at.saturating_sub(5)..words.len().min(at + 4)];
        let days =
            near.iter().filter_map(|word| word.trim_end_matches(char::is_alphabetic).parse().ok());
        given.extend(days.map(|day| (month, day)));
    }
    given.is_empty() || given.contains(&date)
}

/// A request that gives a year holds `date`, which is in ISO form, to it.
fn allows_year(request: &str, date: &str) -> bool {
    let (words, sums): (Vec<String>, _) = (words_of(request).collect(), sums_of_money(request));
    let mut years = Vec::new();
    for (at, word) in words.iter().enumerate() {
        let Ok(year @ 2000..2100) = word.parse::<u16>() else { continue };
        let follows_a_month =
            words[at.saturating_sub(2)..at].iter().any(|word| month_of(word).is_some());
        if follows_a_month || !sums.contains(&f64::from(year)) {
            years.push(word);
        }
    }
    years.is_empty() || years.iter().any(|year| date.starts_with(*year))
}
