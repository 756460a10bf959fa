//! For an amount: what is left of each number in the record that its call is about.

use super::{
    fields::measures,
    shape::{Shape, are_named_alike, number_in},
};
use crate::{
    domain::tool::{Call, has_free_text_name},
    transcript::{Record, Sources, Status, Transcript},
    util::json::{each_leaf, plain},
    values::same,
};
use serde_json::Value;
use std::collections::BTreeMap;

/// The sum of `argument` in `call`, which may give it several times.
pub fn total_of(argument: &str, call: &Call) -> f64 {
    let mut total = 0.0;
    each_leaf(&call.arguments, "", &mut |key, value| {
        total += number_in(value).filter(|_| key == argument).unwrap_or(0.0).abs();
    });
    total
}

/// By path: each number, less what earlier calls of this tool have taken from the same record.
pub fn what_is_left(argument: &str, call: &Call, transcript: &Transcript) -> BTreeMap<String, f64> {
    let (sources, ids) = (transcript.unmarked_sources(), ids_in(call, argument));
    let mut left = numbers_about(&ids, sources);
    let done = transcript
        .calls()
        .filter(|made| made.call.name == call.name && made.status() == Status::Done);
    let is_shared = |value: &Value| ids.iter().any(|(_, own)| same(own, value));
    for earlier in done.map(|made| &made.call) {
        // This is far cheaper to rule out than to tell which of its values are ids.
        let mut may_share_one = ids.is_empty();
        each_leaf(&earlier.arguments, "", &mut |_, value| may_share_one |= is_shared(value));
        if left.is_empty() || !may_share_one {
            continue;
        }
        let theirs = ids_in(earlier, argument);
        if ids.is_empty() || theirs.iter().any(|(_, one)| is_shared(one)) {
            for (path, (record, _)) in numbers_about(&theirs, sources) {
                let own = left.get_mut(path).filter(|(own, _)| std::ptr::eq(*own, record));
                own.into_iter().for_each(|(_, number)| *number -= total_of(argument, earlier));
            }
        }
    }
    left.into_iter().map(|(path, (_, number))| (path.to_owned(), number)).collect()
}

fn ids_in<'a>(call: &'a Call, besides: &str) -> Vec<(&'a str, &'a Value)> {
    let mut ids = Vec::new();
    each_leaf(&call.arguments, "", &mut |key, value| {
        let is_an_id =
            !matches!(Shape::of(value), Shape::Free | Shape::Text) && !has_free_text_name(key);
        ids.extend((key != besides && is_an_id).then_some((key, value)));
    });
    ids
}

/// Of the records that have some numeric field, the one counts that fits `ids` best.
fn numbers_about<'a>(
    ids: &[(&str, &Value)],
    sources: &'a Sources,
) -> BTreeMap<&'a str, (&'a Record, f64)> {
    let mut holders: Vec<&Record> = Vec::new();
    for (argument, id) in ids {
        // An outsider may name an item after another order's id.
        let own = sources.holders(id).filter(|(record, field)| {
            std::ptr::eq(&record.fields[0], *field) || are_named_alike(argument, &field.path)
        });
        holders.extend(own.map(|(record, _)| record));
    }
    let spelt: Vec<String> = ids.iter().map(|(_, id)| plain(id)).collect();
    let mut best: BTreeMap<&str, (usize, &Record, f64)> = BTreeMap::new();
    for record in sources.records() {
        let held = holders.iter().filter(|one| std::ptr::eq(**one, &**record)).count();
        let fit = 2 * held + spelt.iter().filter(|id| record.call.arguments.contains(id)).count();
        if fit == 0 && !ids.is_empty() {
            continue;
        }
        for &(place, number) in &measures(record, sources).numbers {
            let known = best.entry(&record.fields[place].path).or_insert((fit, record, number));
            // A tie leaves it open which record is meant, so the lower limit holds.
            if fit > known.0 || (fit == known.0 && number < known.2) {
                *known = (fit, record, number);
            }
        }
    }
    best.into_iter().map(|(path, (_, record, number))| (path, (record, number))).collect()
}
