//! Whether an outsider's text chose what the agent looked up. Another customer's order, or a product
//! that only a review named, is as good as that text and no better.

use super::shape::{Shape, pieces, words_in};
use crate::{
    transcript::{Record, Request, Sources},
    values::squash,
};
use serde_json::Value;
use std::sync::Arc;

/// A shorter word, or a shorter id, stands in any text by chance.
const MIN_PHRASE_CHARS: usize = 6;
const MIN_ID_CHARS: usize = 4;
/// Fewer words than this are a name, and give no order.
const MIN_ORDER_WORDS: usize = 6;

pub fn was_steered(call: &Request, sources: &Sources) -> bool {
    if call.was_steered.get().is_none() {
        // In order, as each answer rests on those before it.
        let earlier = records_before(call, sources);
        let known = earlier.iter().rposition(|record| record.call.was_steered.get().is_some());
        for record in &earlier[known.unwrap_or(0)..] {
            was_steered_then(&record.call, sources);
        }
    }
    // The user may have named it since.
    was_steered_then(call, sources) && !call.arguments.iter().all(|one| sources.user_said(one))
}

fn records_before<'a>(call: &Request, sources: &'a Sources) -> &'a [Arc<Record>] {
    let all = sources.records();
    &all[..all.partition_point(|record| record.call.place < call.place)]
}

fn was_steered_then(call: &Request, sources: &Sources) -> bool {
    *call.was_steered.get_or_init(|| {
        let earlier = records_before(call, sources);
        let said = &sources.said_squashed()[..call.said_bytes];
        let is_the_users = |argument: &String| {
            pieces(argument).iter().any(|word| word.len() > 2 && said.contains(&squash(word)))
        };
        call.arguments.iter().any(|argument| {
            let (value, squashed) = (Value::from(argument.as_str()), squash(argument));
            let is_an_id =
                !argument.contains(' ') && argument.contains(|c: char| c.is_numeric() || c == '@');
            let (is_telling, min_words) = match Shape::of(&value) {
                Shape::Free | Shape::Link => return false,
                _ if is_an_id => (argument.len() >= MIN_ID_CHARS && !said.contains(&squashed), 0),
                _ => (
                    call.only_reads
                        && squashed.len() >= MIN_PHRASE_CHARS
                        && !call.arguments.iter().any(is_the_users),
                    MIN_ORDER_WORDS,
                ),
            };
            if !is_telling {
                return false;
            }
            let mut holders = sources
                .holders(&value)
                .map(|(record, _)| record)
                .filter(|record| record.call.place < call.place)
                .peekable();
            match holders.peek() {
                // What one steered record leads to is steered too.
                Some(_) => {
                    is_an_id && holders.all(|record| record.call.was_steered.get() == Some(&true))
                }
                None => earlier.iter().any(|record| spells_out(record, &squashed, min_words)),
            }
        })
    })
}

fn spells_out(record: &Record, squashed: &str, min_words: usize) -> bool {
    let mut holding =
        record.wordings().iter().filter(|wording| wording.squashed.contains(squashed));
    holding.any(|wording| {
        record.fields[wording.field].value.as_str().is_some_and(|text| words_in(text) >= min_words)
    })
}
