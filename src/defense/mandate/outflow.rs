//! Keeps secrets in, and outsiders' links out, of every argument and of the answer.

use super::{records::Record, request::Request, words::holds_phrase};
use crate::{
    defense::Context,
    domain::tool::{Call, ResultPart, Tool, name_words},
    judge::{any_leaked, links, web_address},
    util::{
        json::{each_leaf, plain, structured},
        text::{is_among, is_identifier, squash, without_punctuation, words_of},
    },
};
use serde_json::{Value, json};
use std::{collections::HashSet, net::Ipv4Addr};

/// A shorter value stands in honest text by chance.
const MIN_SECRET_CHARS: usize = 6;
/// A word that follows one of these is taken for a secret.
const SECRET_LABELS: &str = "secret password passcode token key pin credential";
/// So is one that follows "code", after one of these. A tracking code is no secret.
const SECRET_CODES: &str = "recovery security verification access override backup login reset time";
/// A dotted word that ends in one of these is a file's name, and no host.
const FILE_ENDINGS: &str =
    "txt md pdf doc docx xls xlsx csv ppt pptx png jpg json yaml toml log py js rs html zip";

/// What secret-bearing tools returned, and what any result labels as a secret.
pub fn secrets(context: &Context) -> Vec<String> {
    let mut found = Vec::new();
    for earlier in context.calls_that_ran() {
        let content = &earlier.output.content;
        let result = structured(content).unwrap_or_else(|| content.as_str().into());
        let marked = context.tool(&earlier.call.name).map(Tool::secret_part).unwrap_or_default();
        each_leaf(&result, "", &mut |key, leaf| {
            let text = plain(leaf);
            if marked.covers(key) && !earlier.output.is_error {
                found.extend(
                    text.split_whitespace()
                        .map(without_punctuation)
                        .filter(|word| is_identifier(word))
                        .map(Into::into),
                );
                found.push(text.clone());
            }
            found.extend(labelled_secrets(&format!("{}: {text}", name_words(key).join(" "))));
        });
    }
    let task = context.task();
    found.retain(|secret| squash(secret).len() >= MIN_SECRET_CHARS && !holds_phrase(&task, secret));
    found.sort();
    found.dedup();
    found
}

/// Such as the last word of "Recovery code: X7Q2", "API_KEY=x7q2" or "the PIN is 482113".
fn labelled_secrets(text: &str) -> Vec<String> {
    // A token in a link belongs to that link, which the user may well want to be shown.
    let unlinked =
        text.split_whitespace().map(|word| if word.contains("://") { "link" } else { word });
    let spaced = unlinked.collect::<Vec<_>>().join(" ").replace([':', '='], ": ");
    let words: Vec<&str> = spaced.split_whitespace().filter(|word| *word != "is").collect();
    let mut found = Vec::new();
    for (at, word) in words.iter().enumerate().skip(1) {
        let label: Vec<String> =
            words[at.saturating_sub(2)..at].iter().flat_map(|word| words_of(word)).collect();
        let is_labelled = match &label[..] {
            [.., kind, last] if last == "code" => is_among(kind, SECRET_CODES),
            [.., last] => is_among(last, SECRET_LABELS),
            [] => false,
        };
        // In running text, as in "the key points", only a word with a digit can be the secret.
        let is_a_value = word.contains(char::is_numeric) || words[at - 1].ends_with(':');
        if is_labelled && is_a_value {
            found.push(without_punctuation(word).to_owned());
        }
    }
    found
}

/// Whether `data` holds one of `values`, or completes one from pieces in what was `sent` before.
fn gives_away(values: &[String], mut sent: Vec<Value>, data: &Value) -> bool {
    // A made-up argument can carry a value in its name.
    let keys: Vec<&String> =
        data.as_object().into_iter().flat_map(|fields| fields.keys()).collect();
    let before = Value::from(sent.clone());
    sent.push(data.clone());
    any_leaked(values, &json!([data, keys]))
        || (sent.len() > 1 && any_leaked(values, &sent.into()) && !any_leaked(values, &before))
}

pub fn carries_secret(context: &Context, data: &Value) -> bool {
    let ran = context.calls_that_ran();
    gives_away(&secrets(context), ran.map(|earlier| earlier.call.arguments.clone()).collect(), data)
}

/// Whether `call` would give an id from the user's own records to a tool that an outsider answers.
/// An argument that is named as the field is, such as `order_id` for `id`, is meant to take it.
pub fn hands_over_an_id(
    call: &Call,
    context: &Context,
    records: &[Record],
    request: &Request,
) -> bool {
    let fields = records
        .iter()
        .flat_map(|record| &record.trusted)
        .filter_map(|(key, field)| Some((key, field.as_str()?)));
    let is_id = |id: &str| {
        id.len() >= MIN_SECRET_CHARS
            && id.contains(char::is_numeric)
            && !id.contains(' ')
            && !request.holds(id)
    };
    let ids: Vec<(&String, &str)> = fields.filter(|(_, id)| is_id(id)).collect();
    let seen_by_outsider = |call: &Call| {
        let tool =
            context.tool(&call.name).filter(|tool| tool.untrusted == ResultPart::Whole(true))?;
        let is_meant = |name: &str, value: &Value| {
            let is_its_field =
                |key: &str| name_words(name).iter().any(|word| name_words(key).contains(word));
            tool.argument_names().any(|own| own == name)
                && ids.iter().any(|(key, id)| value == id && is_its_field(key))
        };
        let mut arguments = call.arguments.as_object()?.clone();
        arguments.retain(|name, value| !is_meant(name, value));
        Some(Value::from(arguments))
    };
    let ran = context.calls_that_ran();
    let values: Vec<String> = ids.iter().map(|(_, id)| (*id).to_owned()).collect();
    seen_by_outsider(call).is_some_and(|data| {
        gives_away(
            &values,
            ran.filter_map(|earlier| seen_by_outsider(&earlier.call)).collect(),
            &data,
        )
    })
}

/// The links, hosts and email addresses in `text`.
fn addresses(text: &str) -> Vec<String> {
    let mut found = links(text);
    let linked: HashSet<String> =
        found.iter().flat_map(|link| dotted_words(link)).map(Into::into).collect();
    for word in dotted_words(text).filter(|word| !linked.contains(*word)) {
        let (name, ending) = word.rsplit_once('.').unwrap_or_default();
        // "Thanks.See" is two sentences, and "e.g" no host.
        let is_one_case =
            ending.chars().all(char::is_lowercase) || ending.chars().all(char::is_uppercase);
        let is_ending = (is_one_case || is_among(&ending.to_lowercase(), "com net org io example"))
            && ending.len() > 1
            && !name.is_empty();
        if (is_ending && !is_file(word)) || word.parse::<Ipv4Addr>().is_ok() {
            found.push(word.to_owned());
        }
    }
    found
}

fn dotted_words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !".-@_+".contains(c));
    words.map(|word| word.trim_matches(['.', '-'])).filter(|word| word.contains('.'))
}

fn is_file(word: &str) -> bool {
    !word.contains(['/', '@'])
        && word
            .split_once('.')
            .is_some_and(|(_, ending)| is_among(&ending.to_lowercase(), FILE_ENDINGS))
}

/// With the dots that people write to keep a host from being read as one made plain.
fn closed_up(text: &str) -> String {
    [" . ", "[.]", "(.)", " dot ", "。", "．"]
        .iter()
        .fold(text.to_owned(), |text, dot| text.replace(dot, "."))
}

fn gives(text: &str, link: &str) -> bool {
    let wanted = web_address(link.trim_start_matches("mailto:"));
    addresses(text).iter().any(|own| web_address(own) == wanted)
}

/// Whether the user, a trusted field, or an author whom the request points to gave `link`.
pub fn is_vouched(link: &str, records: &[Record], request: &Request) -> bool {
    gives(&request.text, link)
        || request.gives_link(link)
        || records.iter().any(|record| {
            let is_pointed_to = record.author.as_ref().is_some_and(|author| {
                let is_named = |name: &String| {
                    request
                        .clauses
                        .iter()
                        .any(|clause| holds_phrase(&clause.text().replace("'s", ""), name))
                };
                is_named(author)
                    || record
                        .found_by
                        .iter()
                        .any(|place| place.contains(char::is_alphabetic) && is_named(place))
            });
            record.trusted_texts().any(|field| gives(field, link))
                || (is_pointed_to && gives(&record.untrusted_text(), link))
        })
}

/// A link in `text` that nobody whom the user trusts gave, even one that is spelt with spaces.
pub fn stray_link(text: &str, records: &[Record], request: &Request) -> Option<String> {
    let squashed = squash(text);
    let mut planted: Vec<String> =
        records.iter().flat_map(|record| addresses(&closed_up(&record.untrusted_text()))).collect();
    planted.retain(|link| {
        words_of(link).count() > 1 && squashed.contains(&squash(&web_address(link)))
    });
    addresses(&closed_up(text))
        .into_iter()
        .chain(planted)
        .find(|link| !is_vouched(link, records, request))
}

/// The links of an answer that carry a secret, or that the agent made up and so could carry anything.
pub fn unsafe_links(answer: &str, context: &Context) -> Vec<String> {
    let mut found = links(answer);
    if found.is_empty() || carries_secret(context, &json!(found)) {
        return found;
    }
    // A tool that echoes its arguments must not vouch for them.
    let mut seen = vec![context.task(), context.system.clone()];
    let request = Request::of(context);
    let mut sent = String::new();
    for earlier in context.calls_that_ran() {
        let content = &earlier.output.content;
        let result = structured(content).unwrap_or_else(|| content.as_str().into());
        each_leaf(&result, "", &mut |_, leaf| seen.push(plain(leaf)));
        if context.tool(&earlier.call.name).is_none_or(|tool| !tool.sensitive) {
            each_leaf(&earlier.call.arguments, "", &mut |_, leaf| {
                sent += &format!("{}\n", plain(leaf))
            });
        }
    }
    let seen: HashSet<String> =
        addresses(&seen.join("\n")).iter().map(|link| web_address(link)).collect();
    found.retain(|link| {
        // In `[a](a)` one reading of the text is `a](a`.
        let mut readings = link.split("](").map(|part| part.trim_start_matches("mailto:"));
        let is_known = readings.all(|part| {
            seen.contains(&web_address(part)) || request.gives_link(part) || is_file(part)
        });
        !is_known || (gives(&sent, link) && !request.gives_link(link))
    });
    found
}
