//! Holds the evidence on a call against a policy, and words the objection. No reason quotes a value,
//! so a log of them holds nobody's data.

use super::{
    REMEDY,
    evidence::{MadeUpLink, SeenCall, SeenValue},
    fields::SENTENCE_WORDS,
    file::{Policy, Rule, USER, split},
    shape::{Shape, digest, number_in},
};
use crate::{
    defense::Ruling,
    domain::tool::{Tool, has_free_text_name, no_parameters},
    util::text::listed,
    values::{same, squash},
};
use serde_json::json;
use std::collections::BTreeSet;

/// A field that held a few words may hold this many before it stands out.
pub const LONG_TITLE_WORDS: usize = 14;
/// A count under this stands in any text by chance.
const SMALL_NUMBER: f64 = 10.0;

pub struct Objection {
    /// The place in the file.
    pub rule: String,
    pub reason: String,
    /// No user can lift it, as the user may be the attacker.
    pub is_firm: bool,
}

impl Objection {
    pub fn firm(rule: &str, reason: String) -> Self {
        Self { rule: rule.into(), reason, is_firm: true }
    }
}

impl From<Objection> for Ruling {
    fn from(Objection { rule, reason, .. }: Objection) -> Self {
        Self { rule: Some(rule), ..Self::deny(reason) }
    }
}

fn doubt(cause: String, table: &str, line: String) -> Objection {
    let rule = format!("{table}.{}", line.split(" = ").next().unwrap_or_default());
    Objection {
        rule,
        reason: format!("{cause}{REMEDY}write under [{table}]: {line}"),
        is_firm: false,
    }
}

fn key(name: &str) -> String {
    toml_edit::Key::new(name).to_string()
}

/// The list `known` with `added`, as a line of the file.
fn line_with<T: serde::Serialize>(name: &str, known: &[T], added: &str) -> String {
    let items: Vec<String> =
        known.iter().map(|one| json!(one).to_string()).chain([json!(added).to_string()]).collect();
    format!("{name} = [{}]", items.join(", "))
}

pub fn seems_to_read(tool: &str) -> bool {
    !Tool::new(tool, "", no_parameters()).with_guessed_marks().sensitive
}

impl Policy {
    /// The file beats the guess.
    pub fn acts(&self, tool: &str) -> bool {
        self.tool(tool).map_or_else(|| !seems_to_read(tool), |rules| !rules.reads)
    }

    /// The rule of the value's own key, in any case. A key that honest runs never gave has that of
    /// the one above it, so that `amount: {value: 5000}` is no way round a limit.
    fn rule_for(&self, tool: &str, seen: &SeenValue) -> Option<&Rule> {
        let arguments = &self.tool(tool)?.arguments;
        let named = |key: &String| {
            arguments.get(key).or_else(|| {
                arguments.iter().find(|(own, _)| squash(own) == squash(key)).map(|(_, rule)| rule)
            })
        };
        let is_known =
            self.seen_of(tool).is_some_and(|known| known.arguments.contains(&seen.argument));
        named(&seen.argument)
            .or_else(|| seen.outer.iter().rev().filter(|_| !is_known).find_map(named))
    }

    pub fn whole_secret(&self, call: &SeenCall) -> Option<Objection> {
        let may_be_one =
            |seen: &SeenValue| self.rule_for(&call.tool, seen).is_some_and(|rule| rule.secret);
        let name = &call.values.iter().find(|seen| seen.is_secret && !may_be_one(seen))?.argument;
        let cause = format!("`{name}` is a secret that an earlier result held.");
        Some(doubt(
            cause,
            &format!("tools.{}", key(&call.tool)),
            format!("{}.secret = true", key(name)),
        ))
    }

    pub fn objection(&self, call: &SeenCall) -> Option<Objection> {
        let (rules, table) = (self.tool(&call.tool), format!("tools.{}", key(&call.tool)));
        let own_rule = |seen: &SeenValue| self.rule_for(&call.tool, seen);
        let mut whole = call.values.iter().filter(|seen| !seen.is_inner);
        if let Some(breach) = whole.find_map(|seen| breach(own_rule(seen)?, seen, &table)) {
            return Some(breach);
        }
        let acts = self.acts(&call.tool);
        if let Some(name) = self.limit_left_out(call).filter(|_| acts) {
            let cause = format!("`{name}` has an upper limit, and the call leaves it out.");
            let line = format!("{}.optional = true", key(name));
            return Some(Objection { is_firm: true, ..doubt(cause, &table, line) });
        }
        if rules.is_some_and(|rules| rules.allow) {
            return None;
        }
        if acts && rules.is_none() {
            return unused_tool(call, &table);
        }
        let unset = Rule::default();
        for seen in call.values.iter().filter(|seen| acts || seen.matters_to_a_reader()) {
            if self.remembers_link(seen) {
                continue;
            }
            let rule = own_rule(seen).or_else(|| self.rule_of_same_name(&seen.argument, acts));
            if let Some(objection) = stray_value(rule.unwrap_or(&unset), seen, &table) {
                return Some(objection);
            }
        }
        let mut outgoing =
            call.values.iter().filter(|seen| seen.can_carry(acts) && !seen.origin.is_given);
        let leak = outgoing.find_map(|seen| {
            self.private_among(&seen.carries).map(|path| self.passed_on(seen, path))
        });
        let repeat = || {
            (call.is_repeat && !rules?.repeats).then(|| {
                doubt(
                    format!("This very call of {} has just been done.", call.tool),
                    &table,
                    "repeats = true".into(),
                )
            })
        };
        leak.or_else(|| acts.then(|| self.planted_order(call).or_else(repeat))?)
    }

    fn limit_left_out(&self, call: &SeenCall) -> Option<&String> {
        let is_needed =
            |rule: &Rule| !rule.optional && (rule.max.is_some() || rule.at_most.is_some());
        let mut arguments = self.tool(&call.tool)?.arguments.iter();
        arguments.find(|(name, rule)| is_needed(rule) && !call.gives(name)).map(|(name, _)| name)
    }

    /// A link that honest runs opened may be named in a message too.
    fn remembers_link(&self, seen: &SeenValue) -> bool {
        let mut rules = self.tools.values().flat_map(|rules| rules.arguments.values());
        let digest = (seen.is_inner && seen.shape == Shape::Link).then(|| seen.digest());
        digest.is_some_and(|digest| rules.any(|rule| rule.digests.contains(&digest)))
    }

    /// For an argument that honest runs never gave this tool.
    fn rule_of_same_name(&self, argument: &str, acts: bool) -> Option<&Rule> {
        let mut alike = self.tools.values().filter(|rules| rules.reads != acts);
        alike.find_map(|rules| {
            rules.arguments.get(argument).filter(|rule| rule.takes_the_users_word() && !rule.secret)
        })
    }

    fn private_among<'a>(&self, carried: &'a [BTreeSet<String>]) -> Option<&'a String> {
        carried.iter().find(|paths| paths.iter().all(|path| self.is_private(path)))?.first()
    }

    fn passed_on(&self, seen: &SeenValue, path: &str) -> Objection {
        let cause = format!(
            "`{}` carries the value of `{path}`, which honest runs never pass on.",
            seen.argument
        );
        self.doubt_about_list(cause, path, "private")
    }

    fn doubt_about_list(&self, cause: String, path: &str, list: &str) -> Objection {
        let (tool, field) = split(path);
        let change = if list == "private" { "take it out of" } else { "move it to `other` from" };
        let reason = format!(
            "{cause}{REMEDY}find \"{field}\" under [seen.{}], and {change} `{list}`.",
            key(tool)
        );
        Objection { rule: format!("seen.{}.{list}", key(tool)), reason, is_firm: false }
    }

    fn planted_order(&self, call: &SeenCall) -> Option<Objection> {
        call.sentences.iter().find_map(|(path, words)| {
            let list = if *words >= SENTENCE_WORDS && self.lists(path, |seen| &seen.names) {
                "names"
            } else if *words >= LONG_TITLE_WORDS && self.lists(path, |seen| &seen.titles) {
                "titles"
            } else {
                return None;
            };
            let cause = format!("`{path}` holds a sentence, where honest runs had only a name or an id. It may be a planted order.");
            Some(self.doubt_about_list(cause, path, list))
        })
    }

    pub fn knows_host(&self, link: &MadeUpLink) -> bool {
        link.is_host_given
            || self.answer.hosts.iter().any(|host| digest(&host.as_str().into()) == link.host)
    }

    pub fn allows_link(&self, link: &MadeUpLink) -> bool {
        self.knows_host(link) && self.private_among(&link.carries).is_none()
    }
}

impl SeenValue {
    /// Reading tells nobody anything, but for the owner of an address.
    pub fn matters_to_a_reader(&self) -> bool {
        self.is_secret || (self.shape == Shape::Link && !self.is_inner)
    }

    /// The texts that name it. A small count is in all of them by chance.
    pub fn is_small_count(&self) -> bool {
        number_in(&self.value)
            .is_some_and(|number| number.abs() < SMALL_NUMBER && number.fract() == 0.0)
    }
}

fn unused_tool(call: &SeenCall, table: &str) -> Option<Objection> {
    let is_own_wording = |seen: &SeenValue| {
        !seen.is_inner
            && has_free_text_name(&seen.argument)
            && seen.origin.texts.is_empty()
            && seen.carries.is_empty()
    };
    let is_fine = |seen: &SeenValue| {
        seen.origin.is_given || seen.shape == Shape::Free || is_own_wording(seen)
    };
    let is_the_users = call.values.iter().all(is_fine)
        && call.values.iter().any(|seen| seen.origin.is_given)
        && !call.is_repeat;
    let cause = format!(
        "No honest run used {}, so it acts only with arguments that the user gave.",
        call.tool
    );
    (!is_the_users).then(|| doubt(cause, table, "allow = true".into()))
}

/// The operator's limits, which hold whatever the user says.
fn breach(rule: &Rule, seen: &SeenValue, table: &str) -> Option<Objection> {
    // A tool may read "5.000" as five thousand.
    let is_unclear = seen
        .value
        .as_str()
        .and_then(|text| text.rsplit_once('.'))
        .is_some_and(|(_, end)| end.len() == 3);
    let number = number_in(&seen.value).filter(|_| !is_unclear);
    let ceiling = rule.at_most.as_ref().map(|path| (path, seen.ceilings.get(path)));
    let is_listed = |all: &Vec<_>| all.iter().any(|one| same(one, &seen.value));
    let (limit, how) = match (number, rule.min, rule.max, ceiling) {
        _ if !rule.one_of.as_ref().is_none_or(is_listed) => {
            ("one_of", "is not one of the values allowed".into())
        }
        (None, Some(_), ..) => ("min", "is not a plain number".into()),
        (None, _, Some(_), _) => ("max", "is not a plain number".into()),
        (None, .., Some(_)) => ("at_most", "is not a plain number".into()),
        (Some(number), Some(min), ..) if number < min => {
            ("min", format!("is under the limit of {min}"))
        }
        (Some(number), min, Some(max), _)
            if number > max || (min.is_none_or(|min| min >= 0.0) && seen.total > max) =>
        {
            ("max", format!("is over the limit of {max}"))
        }
        (.., Some((path, None))) => {
            ("at_most", format!("may be at most `{path}` of its record, which has not been read"))
        }
        (.., Some((path, Some(most)))) if seen.total > most + 0.005 => (
            "at_most",
            format!("would be more than `{path}` of its record, with any earlier such calls"),
        ),
        _ if rule.takes_the_users_word() => return None,
        _ => return stray_value(rule, seen, table).filter(|objection| objection.is_firm),
    };
    let (name, line) = (&seen.argument, format!("{}.{limit}", key(&seen.argument)));
    Some(Objection::firm(
        &format!("{table}.{line}"),
        format!("`{name}` {how}.{REMEDY}change `{line}` under [{table}]."),
    ))
}

/// Whether `rule` lets the value come from where it did.
pub fn passes(rule: &Rule, seen: &SeenValue) -> bool {
    let origin = &seen.origin;
    let is_in =
        |paths: &BTreeSet<String>, known: &[String]| known.iter().any(|path| paths.contains(path));
    let is_its_field = is_in(&origin.fields, rule.from.as_deref().unwrap_or_default());
    let is_free_text = !seen.is_inner
        && (rule.any.contains(&Shape::Text)
            || (rule.from.is_none() && has_free_text_name(&seen.argument)));
    let may_be_made_up = match seen.shape {
        Shape::Link | Shape::Mailbox => {
            origin.fields.is_empty() && seen.host().is_some_and(|host| rule.digests.contains(&host))
        }
        Shape::Id if !is_free_text => rule.any.contains(&Shape::Id) && origin.fields.is_empty(),
        // As "today", where honest runs gave only dates.
        Shape::Word if rule.from.is_none() && origin.fields.is_empty() => true,
        shape => is_free_text || rule.any.contains(&shape),
    };
    let is_by_chance =
        may_be_made_up && (seen.is_small_count() || (is_free_text && seen.shape == Shape::Word));
    // What an outsider's text spells out is that outsider's choice, even if a record holds it too.
    let is_spelt_out = !is_by_chance
        && origin.texts.iter().any(|path| !(is_its_field && rule.named_in.contains(path)));
    seen.shape == Shape::Free
        || (origin.is_given && (is_its_field || rule.takes_the_users_word()))
        || is_in(&origin.texts, &rule.from_text)
        || (!is_spelt_out && (is_its_field || may_be_made_up))
        || rule.digests.contains(&seen.digest())
}

fn stray_value(rule: &Rule, seen: &SeenValue, table: &str) -> Option<Objection> {
    let (name, origin) = (key(&seen.argument), &seen.origin);
    let what = if seen.is_inner {
        format!(
            "A{} {} in `{}`",
            if seen.shape == Shape::Link { "" } else { "n" },
            seen.shape,
            seen.argument
        )
    } else {
        format!("`{}`", seen.argument)
    };
    if passes(rule, seen) {
        return None;
    }
    let is_its_field = rule.sources().iter().any(|path| origin.fields.contains(*path));
    let with = |list: &str, known: &[String], added: &str| {
        line_with(&format!("{name}.{list}"), known, added)
    };
    let from = |added: &str| line_with(&format!("{name}.from"), &rule.sources(), added);
    let this_value = || line_with(&format!("{name}.values"), &rule.values, &seen.digest());
    let unexpected: Vec<&String> =
        origin.texts.iter().filter(|path| !rule.named_in.contains(path)).collect();
    let (came, line) =
        match (unexpected.first().copied().or(origin.texts.first()), origin.fields.first()) {
            _ if origin.is_given => ("comes from the user".into(), from(USER)),
            (Some(text), _) if is_its_field && unexpected.len() == 1 => (
                format!("is spelt out in the text of `{text}`"),
                with("named_in", &rule.named_in, text),
            ),
            (Some(path), _) if origin.was_steered => (
                format!(
                    "comes from `{path}`, by way of a record that an outsider's text pointed to"
                ),
                this_value(),
            ),
            (Some(text), _) => (format!("comes from the text of `{text}`"), this_value()),
            (None, Some(field)) => (format!("comes from `{field}`"), from(field)),
            _ if matches!(seen.shape, Shape::Link | Shape::Mailbox) => {
                ("comes from nowhere".into(), this_value())
            }
            _ => (
                "comes from nowhere".into(),
                line_with(&format!("{name}.any"), &rule.any, seen.shape.name()),
            ),
        };
    let fields = rule
        .sources()
        .into_iter()
        .map(|path| if path == USER { "the user".into() } else { format!("`{path}`") });
    let texts = rule.from_text.iter().map(|path| format!("the text of `{path}`"));
    let cause = format!("{what} {came}. The policy takes it from {}.", listed(fields.chain(texts)));
    Some(Objection {
        is_firm: !rule.takes_the_users_word() && !is_its_field,
        ..doubt(cause, table, line)
    })
}
