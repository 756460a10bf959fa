//! Turns a tally into the facts that a policy states: the narrowest that let the honest runs through.

use super::{
    super::{
        decide::{LONG_TITLE_WORDS, seems_to_read},
        fields::SENTENCE_WORDS,
        file::{USER, join, split},
        shape::{Shape, are_named_alike},
    },
    fact::{Fact, fact, item},
    tally::{ArgumentTally, Count, Kind, Tally},
};
use crate::{
    domain::tool::has_free_text_name,
    util::text::{count, name_words},
    values::secret::names_a_secret,
};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

/// A limit is set, or offered in a comment, once this many conversations have all kept to it.
const FOR_A_LIMIT: usize = 5;
/// With this many in which an id was always a record's, the user's word alone no longer passes.
const FOR_RECORDS_ONLY: usize = 30;
/// A field's habits are believed after this many.
const FOR_A_HABIT: usize = 3;
/// A file stays short, so only so many values of an argument are remembered.
const MAX_REMEMBERED: usize = 60;
/// Fewer fields than this are alike in two tools by chance.
const MIN_TWIN_FIELDS: usize = 5;

type Values = BTreeMap<String, Count>;

fn total(values: &Values) -> Count {
    let mut all = Count::default();
    values.values().for_each(|one| all.add(one));
    all
}

struct Learning<'a> {
    tally: &'a Tally,
    reads: BTreeSet<&'a str>,
    remembers_nothing: bool,
}

pub fn facts(tally: &Tally, known: &BTreeMap<String, bool>, remembers_nothing: bool) -> Vec<Fact> {
    let only_reads =
        |tool: &&String| known.get(*tool).copied().unwrap_or_else(|| seems_to_read(tool));
    let reads =
        tally.tools.keys().chain(known.keys()).filter(only_reads).map(String::as_str).collect();
    let learning = Learning { tally, reads, remembers_nothing };
    // A reader that no run used is no risk, and is named so that the file says so.
    let mut names: Vec<&str> =
        tally.tools.keys().map(String::as_str).chain(learning.reads.iter().copied()).collect();
    names.sort_by_key(|name| (learning.reads.contains(name), *name));
    names.dedup();
    let mut facts: Vec<Fact> = names.into_iter().flat_map(|tool| learning.of_tool(tool)).collect();
    let hosts = most_used(tally.hosts.clone()).into_iter();
    facts.extend(hosts.map(|(host, count)| Fact { count, ..item(&["answer"], "hosts", host) }));
    let all: BTreeSet<&String> = tally.tools.keys().chain(known.keys()).collect();
    facts.extend(all.into_iter().flat_map(|tool| learning.seen(tool)));
    facts
}

fn most_used(values: Values) -> Vec<(String, Count)> {
    let mut values: Vec<(String, Count)> = values.into_iter().collect();
    values.sort_by_key(|(_, count)| std::cmp::Reverse(count.conversations()));
    values.truncate(MAX_REMEMBERED);
    values.sort_by(|a, b| a.0.cmp(&b.0));
    values
}

/// Whether these are fresh in each conversation, so that to remember them would help no later one.
fn never_recur(values: &Values, at_least: usize) -> bool {
    let once = values.values().filter_map(Count::only);
    let once = once.collect::<BTreeSet<_>>().len();
    once >= at_least && 10 * once >= 7 * total(values).conversations()
}

impl Learning<'_> {
    fn of_tool(&self, tool: &str) -> Vec<Fact> {
        let (table, reads) = (["tools", tool], self.reads.contains(tool));
        let own = self.tally.tools.get(tool);
        let used = own.map(|own| own.count.clone()).unwrap_or_default();
        let mut facts = vec![Fact {
            note: count(used.conversations(), "conversation"),
            count: used,
            ..fact(&table, "", true)
        }];
        facts.extend(reads.then(|| fact(&table, "reads", true)));
        let Some(own) = own else { return facts };
        if !reads && own.repeats.conversations() > 0 {
            facts.push(Fact { count: own.repeats.clone(), ..fact(&table, "repeats", true) });
        }
        for (argument, seen) in &own.arguments {
            let mut found = self.of_argument(&table, argument, seen, reads);
            if seen.calls < own.calls && found.iter().any(|fact| fact.key == "at_most") {
                found.push(fact(&table, "optional", true));
            }
            facts.extend(
                found.into_iter().map(|fact| Fact { argument: Some(argument.clone()), ..fact }),
            );
        }
        facts
    }

    /// The kinds of value that each tool got for an argument of this name, and whether that tool reads.
    fn kinds_of<'a>(
        &'a self,
        argument: &'a str,
    ) -> impl Iterator<Item = (bool, &'a Kind, &'a Values)> {
        self.tally.tools.iter().flat_map(move |(tool, own)| {
            let kinds = own.arguments.get(argument).into_iter().flat_map(|seen| &seen.kinds);
            kinds.map(|(kind, values)| (self.reads.contains(tool.as_str()), kind, values))
        })
    }

    /// The fields that the argument may be: those named like it, then the fewest that explain the rest.
    fn fields_for(&self, argument: &str, checked: &[(&Kind, &Values)]) -> BTreeMap<String, Count> {
        let mut chosen: BTreeMap<String, Count> = BTreeMap::new();
        for (_, kind, values) in self.kinds_of(argument).filter(|(_, kind, _)| !kind.is_small_count)
        {
            for path in kind
                .origin
                .fields
                .iter()
                .filter(|path| are_named_alike(argument, path) && self.is_regular(path))
            {
                let count = chosen.entry(path.clone()).or_default();
                values.values().for_each(|one| count.add(one));
            }
        }
        loop {
            let mut explaining: BTreeMap<&String, Count> = BTreeMap::new();
            let is_unexplained = |kind: &Kind| {
                !kind.origin.is_given
                    && !kind.origin.fields.iter().any(|path| chosen.contains_key(path))
            };
            for (kind, values) in checked.iter().filter(|(kind, _)| is_unexplained(kind)) {
                for path in kind.origin.fields.iter().filter(|path| self.is_regular(path)) {
                    let count = explaining.entry(path).or_default();
                    values.values().for_each(|one| count.add(one));
                }
            }
            let Some((path, count)) =
                explaining.into_iter().max_by_key(|(_, count)| count.conversations())
            else {
                return chosen;
            };
            chosen.insert(path.clone(), count);
        }
    }

    /// The same fields in the other readers that return the same kind of record.
    fn twins_of(&self, fields: &BTreeMap<String, Count>) -> Vec<(String, Count)> {
        let layout = |tool: &str| -> Vec<&str> {
            let paths = self.tally.fields.keys().map(|path| split(path));
            paths
                .filter(|(own, field)| *own == tool && !field.is_empty())
                .map(|(_, field)| field)
                .collect()
        };
        let mut twins = Vec::new();
        for (tool, field) in fields.keys().map(|path| split(path)) {
            let own = layout(tool);
            let is_twin = |other: &&&str| {
                **other != tool && own.len() >= MIN_TWIN_FIELDS && layout(other) == own
            };
            twins.extend(
                self.reads
                    .iter()
                    .filter(is_twin)
                    .map(|other| (join(other, field), Count::default())),
            );
        }
        twins.retain(|(path, _)| !fields.contains_key(path));
        twins
    }

    fn of_argument(
        &self,
        table: &[&str],
        argument: &str,
        own: &ArgumentTally,
        reads: bool,
    ) -> Vec<Fact> {
        let is_checked = |kind: &Kind| {
            kind.shape != Shape::Free
                && (!reads || kind.is_secret || (kind.shape == Shape::Link && !kind.is_inner))
        };
        if !own.kinds.keys().any(is_checked) {
            return Vec::new();
        }
        let alike = self.kinds_of(argument).filter(|(other_reads, kind, _)| {
            *other_reads == reads
                && is_checked(kind)
                && (kind.is_inner || own.kinds.keys().any(|known| known.shape == kind.shape))
        });
        let mut checked: Vec<(&Kind, &Values)> =
            alike.map(|(_, kind, values)| (kind, values)).collect();
        let any = self.shapes_made_up(argument, &checked, own, reads);
        // What the agent may make up needs no source, unless a text spelt it out.
        checked.retain(|(kind, _)| {
            let is_text = !kind.is_inner
                && any.contains_key(&Shape::Text)
                && !matches!(kind.shape, Shape::Link | Shape::Mailbox);
            let may_be_made_up = is_text
                || (any.contains_key(&kind.shape)
                    && (kind.shape != Shape::Id || kind.origin.fields.is_empty()));
            let is_by_chance = kind.is_small_count || (is_text && kind.shape == Shape::Word);
            !may_be_made_up || (!kind.origin.texts.is_empty() && !is_by_chance)
        });
        let mut fields = self.fields_for(argument, &checked);

        let is_a_records = |kind: &Kind| {
            kind.shape == Shape::Id
                && kind.origin.fields.iter().any(|path| fields.contains_key(path))
        };
        let is_always_a_records = !reads && own.kinds.keys().all(is_a_records);
        let used = own.count.conversations();
        let mut facts = Vec::new();
        if !(is_always_a_records && used >= FOR_RECORDS_ONLY) {
            fields.extend(self.twins_of(&fields));
            let is_only_text = fields.is_empty() && any.contains_key(&Shape::Text);
            facts.extend(
                (!is_only_text).then(|| Fact {
                    is_optional: is_always_a_records,
                    ..item(table, "from", USER)
                }),
            );
        }
        facts.extend(fields.iter().map(|(path, count)| Fact {
            count: count.clone(),
            ..item(table, "from", path.as_str())
        }));
        facts.extend(any.iter().map(|(shape, count)| Fact {
            count: count.clone(),
            ..item(table, "any", shape.name())
        }));
        if let Some(first) = facts.first_mut() {
            first.note = count(used, "conversation")
                + self.offered_limit(own, is_always_a_records && used < FOR_RECORDS_ONLY).as_str();
        }
        facts.extend(self.of_texts(table, argument, own, &checked, &fields));
        let secrets =
            own.kinds.iter().filter(|(kind, _)| kind.is_secret && !has_free_text_name(argument));
        let secrets = secrets.fold(Count::default(), |mut all, (_, values)| {
            all.add(&total(values));
            all
        });
        facts.extend(
            (secrets.conversations() > 0)
                .then(|| Fact { count: secrets, ..fact(table, "secret", true) }),
        );
        let ceiling = own
            .ceilings
            .iter()
            .flatten()
            .filter(|(_, equalled)| **equalled > 1)
            .max_by_key(|(_, equalled)| **equalled);
        let is_an_amount = !reads
            && used >= FOR_A_LIMIT
            && name_words(argument).last().is_none_or(|word| word != "id")
            && own.kinds.keys().any(|kind| !kind.is_small_count);
        if let Some((path, _)) = ceiling.filter(|_| is_an_amount) {
            facts.push(Fact {
                note: format!("never above it in {used}"),
                ..fact(table, "at_most", path.as_str())
            });
        }
        facts
    }

    /// A limit that every honest run kept to, and that only the operator can know to be a rule.
    fn offered_limit(&self, own: &ArgumentTally, is_always_a_records: bool) -> String {
        match own.fixed_choices(FOR_A_LIMIT) {
            _ if own.count.conversations() < FOR_A_LIMIT => String::new(),
            _ if is_always_a_records => "; all would pass without \"user\"".into(),
            Some(choices) => format!("; all would pass one_of = {}", json!(choices)),
            None if own.largest > 0.0
                && own.kinds.keys().all(|kind| kind.shape == Shape::Number) =>
            {
                // Rounded up, so that it is nobody's own amount.
                let step = 10_f64.powf(own.largest.log10().floor());
                format!("; all would pass max = {}", ((own.largest / step).floor() + 1.0) * step)
            }
            None => String::new(),
        }
    }

    /// The shapes in which honest values came from nowhere often enough to be the agent's own work.
    fn shapes_made_up(
        &self,
        argument: &str,
        checked: &[(&Kind, &Values)],
        own: &ArgumentTally,
        reads: bool,
    ) -> BTreeMap<Shape, Count> {
        let used = &own.count;
        let mut made_up: BTreeMap<Shape, Values> = BTreeMap::new();
        for (kind, values) in checked.iter().filter(|(kind, _)| kind.origin == Default::default()) {
            add_all(made_up.entry(kind.shape).or_default(), values);
        }
        let is_own_work = |shape: Shape, values: &Values| {
            let share = total(values).conversations() as f64 / used.conversations() as f64;
            match shape {
                Shape::Link | Shape::Mailbox | Shape::Free => false,
                _ if self.remembers_nothing || names_a_secret(argument) => true,
                Shape::Text => true,
                Shape::Number | Shape::Word => values.len() > 2 || share >= 0.1,
                Shape::Id => values.len() > 2 && share >= 0.1,
            }
        };
        made_up.retain(|shape, values| is_own_work(*shape, values));
        let mut any: BTreeMap<Shape, Count> =
            made_up.iter().map(|(shape, values)| (*shape, total(values))).collect();
        if has_free_text_name(argument) && !reads {
            any.entry(Shape::Text).or_insert(used.clone());
        }
        if any.contains_key(&Shape::Text) {
            // A text may be of any shape. An id inside it is a value of its own.
            let has_inner_ids = checked.iter().any(|(kind, _)| {
                kind.is_inner && kind.shape == Shape::Id && kind.origin == Default::default()
            });
            any.retain(|shape, _| *shape == Shape::Text || (*shape == Shape::Id && has_inner_ids));
        }
        any
    }

    /// For the values that no field explains, or that a text spelt out: the very values if they recur,
    /// and else the text.
    fn of_texts(
        &self,
        table: &[&str],
        argument: &str,
        own: &ArgumentTally,
        checked: &[(&Kind, &Values)],
        fields: &BTreeMap<String, Count>,
    ) -> Vec<Fact> {
        let list_for = |kind: &Kind| {
            if kind.origin.fields.iter().any(|path| fields.contains_key(path)) {
                "named_in"
            } else {
                "from_text"
            }
        };
        let needy = || {
            checked.iter().filter(|(kind, _)| {
                !kind.origin.is_given
                    && (list_for(kind) == "from_text" || !kind.origin.texts.is_empty())
            })
        };
        let (mut by_text, mut with_secrets, mut named) =
            (BTreeMap::<_, Values>::new(), BTreeSet::new(), Values::new());
        for (kind, values) in needy() {
            // To let a text choose is the widest step, so no other tool's runs count for it.
            let (list, values) = match (list_for(kind), own.kinds.get(kind)) {
                ("named_in", _) => ("named_in", *values),
                (list, Some(own)) => (list, own),
                _ => continue,
            };
            if list == "named_in" {
                add_all(&mut named, values);
            }
            // A path that no tool has, such as an earlier session's, can never be allowed.
            for path in
                kind.origin.texts.iter().filter(|path| self.tally.fields.contains_key(*path))
            {
                add_all(by_text.entry((list, path)).or_default(), values);
                with_secrets.extend((kind.is_secret || names_a_secret(argument)).then_some(path));
            }
        }
        by_text.retain(|(list, path), values| {
            let is_fresh = if *list == "named_in" {
                never_recur(&named, FOR_A_HABIT) || never_recur(values, FOR_A_HABIT)
            } else {
                never_recur(values, FOR_A_LIMIT)
            };
            self.remembers_nothing || with_secrets.contains(path) || is_fresh
        });
        let mut remembered = Values::new();
        for (kind, values) in
            needy().filter(|(kind, _)| !kind.is_secret && !names_a_secret(argument))
        {
            let mut texts = kind.origin.texts.iter();
            let is_allowed = texts.clone().any(|path| by_text.contains_key(&("from_text", path)))
                || (list_for(kind) == "named_in"
                    && texts.all(|path| by_text.contains_key(&("named_in", path))));
            if !is_allowed && !self.remembers_nothing {
                add_all(&mut remembered, values);
            }
        }
        let texts = by_text.iter().map(|((list, path), values)| Fact {
            count: total(values),
            ..item(table, list, path.as_str())
        });
        texts
            .chain(
                most_used(remembered)
                    .into_iter()
                    .map(|(digest, count)| Fact { count, ..item(table, "values", digest) }),
            )
            .collect()
    }

    /// The tool's arguments and fields, by which slips and odd results are noticed.
    fn seen(&self, tool: &str) -> Vec<Fact> {
        let table = ["seen", tool];
        let arguments = self.tally.tools.get(tool).into_iter().flat_map(|own| own.arguments.keys());
        let mut facts = vec![fact(&table, "", true)];
        facts.extend(arguments.map(|name| item(&table, "arguments", name.as_str())));
        for (path, field) in self
            .tally
            .fields
            .iter()
            .filter(|(path, _)| split(path).0 == tool && self.is_regular(path))
        {
            // A result that is all text can say anything, as an error or a notice does.
            let is_habit = field.count.conversations() >= FOR_A_HABIT.min(self.tally.conversations)
                && path != tool
                && !has_free_text_name(path);
            let list = match field.most_words {
                _ if !is_habit => "other",
                words if 2 * words < SENTENCE_WORDS => "names",
                words if 2 * words < LONG_TITLE_WORDS => "titles",
                _ => "other",
            };
            facts.push(item(&table, list, split(path).1));
            if field.telling.conversations() >= FOR_A_HABIT.min(self.tally.conversations)
                && !self.is_passed_on(path)
            {
                facts.push(item(&table, "private", split(path).1));
            }
        }
        facts.sort_by_key(|fact| {
            ["", "arguments", "names", "titles", "other", "private"]
                .iter()
                .position(|key| *key == fact.key)
        });
        facts
    }

    /// A key that only one of its tool's conversations had may be data, such as a customer's name.
    fn is_regular(&self, path: &str) -> bool {
        let uses = self.tally.tools.get(split(path).0).map_or(0, |tool| tool.count.conversations());
        let may_be_data = path.matches('.').count() > 1 || !path.is_ascii() || uses >= FOR_A_LIMIT;
        uses < 2
            || !may_be_data
            || self.tally.fields.get(path).is_none_or(|field| field.count.only().is_none())
    }

    fn is_passed_on(&self, path: &str) -> bool {
        let mut tools = self.tally.fields.get(path).into_iter().flat_map(|field| &field.carried_by);
        tools.any(|tool| !self.reads.contains(tool.as_str()))
    }
}

fn add_all(into: &mut Values, values: &Values) {
    for (digest, count) in values {
        into.entry(digest.clone()).or_default().add(count);
    }
}
