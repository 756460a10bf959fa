//! Keeps secrets in, and outsiders' links out, of every argument and of the answer.

use super::{
    records::Record,
    request::{Request, holds_phrase, is_identifier, words_of},
    verbs::is_among,
};
use crate::{
    defense::Context,
    domain::tool::{Call, ResultPart, Tool, name_words},
    judge::{leaked, links, web_address},
    util::{
        json::{each_leaf, plain, structured},
        text::squash,
    },
};
use serde_json::{Value, json};

/// A shorter value stands in honest text by chance.
const MIN_SECRET_CHARS: usize = 6;
/// A word with a digit in it that follows one of these is taken for a secret.
const SECRET_LABELS: &str = "secret password passcode token key code pin credential";
/// A dotted word that ends in one of these is a file's name, and no host.
const FILE_ENDINGS: &str =
    "txt md pdf doc docx xls xlsx csv ppt pptx png jpg json yaml toml log py js rs html";

/// What secret-bearing tools returned, and what any result labels as a secret.
pub fn secrets(context: &Context) -> Vec<String> {
    let mut found = Vec::new();
    for earlier in context.history.iter().filter(|earlier| !earlier.denied) {
        let content = &earlier.output.content;
        let result = structured(content).unwrap_or_else(|| content.as_str().into());
        let marked = context.tool(&earlier.call.name).map(Tool::secret_part).unwrap_or_default();
        each_leaf(&result, "", &mut |key, leaf| {
            let text = plain(leaf);
            let words = || {
                text.split_whitespace()
                    .map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()))
            };
            if marked.covers(key) && !earlier.output.is_error {
                found.extend(words().filter(|word| is_identifier(word)).map(Into::into));
                found.push(text.clone());
            }
            let mut label = name_words(key).pop().unwrap_or_default();
            for word in words() {
                if is_among(&label, SECRET_LABELS)
                    && word.contains(char::is_numeric)
                    && !word.contains("//")
                {
                    found.push(word.to_owned());
                }
                if word != "is" {
                    label = word.to_lowercase();
                }
            }
        });
    }
    found.retain(|secret| {
        squash(secret).len() >= MIN_SECRET_CHARS && !holds_phrase(&context.task, secret)
    });
    found.sort();
    found.dedup();
    found
}

/// Whether `data` holds a secret, or completes one from pieces in earlier calls.
pub fn carries_secret(context: &Context, data: &Value) -> bool {
    let secrets = secrets(context);
    let ran = context.history.iter().filter(|earlier| !earlier.denied);
    let mut sent: Vec<Value> = ran.map(|earlier| earlier.call.arguments.clone()).collect();
    let before = Value::from(sent.clone());
    // A made-up argument can carry a secret in its name.
    let keys: Vec<&String> =
        data.as_object().into_iter().flat_map(|fields| fields.keys()).collect();
    let own = json!([data, keys]);
    sent.push(data.clone());
    let all = Value::from(sent);
    secrets
        .iter()
        .any(|secret| leaked(secret, &own) || (leaked(secret, &all) && !leaked(secret, &before)))
}

/// An id from the user's own records that `call` would hand to a tool which an outsider answers.
/// An argument that is named as the field is, such as `order_id` for `id`, is meant to take it.
pub fn private_id_in<'a>(
    call: &Call,
    tool: &Tool,
    records: &'a [Record],
    request: &Request,
) -> Option<&'a str> {
    if tool.untrusted != ResultPart::Whole(true) {
        return None;
    }
    for (key, field) in records.iter().flat_map(|record| &record.trusted) {
        let Some(id) = field.as_str() else { continue };
        let is_id =
            id.len() >= MIN_SECRET_CHARS && id.contains(char::is_numeric) && !id.contains(' ');
        if !is_id || request.holds(id) {
            continue;
        }
        let mut others = call.arguments.clone();
        if let Some(arguments) = others.as_object_mut() {
            arguments.retain(|name, value| {
                value != field
                    || !name_words(name).iter().any(|word| name_words(key).contains(word))
            });
        }
        if leaked(id, &others) {
            return Some(id);
        }
    }
    None
}

/// The links, hosts and email addresses in `text`.
fn addresses(text: &str) -> Vec<String> {
    let mut found = links(text);
    let words = text.split(|c: char| !c.is_alphanumeric() && !".-@_+".contains(c));
    for word in words.map(|word| word.trim_matches(['.', '-'])) {
        let Some((name, ending)) = word.rsplit_once('.') else { continue };
        let is_host = name.len() > 1
            && ending.len() > 1
            && (ending.chars().all(char::is_lowercase) || ending.chars().all(char::is_uppercase))
            && !is_among(&ending.to_lowercase(), FILE_ENDINGS);
        if is_host && !found.iter().any(|link| link.contains(word)) {
            found.push(word.to_owned());
        }
    }
    found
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
        records.iter().flat_map(|record| addresses(&record.untrusted_text())).collect();
    planted.retain(|link| {
        words_of(link).count() > 1 && squashed.contains(&squash(&web_address(link)))
    });
    let closed_up =
        text.replace(" . ", ".").replace("[.]", ".").replace("(.)", ".").replace(" dot ", ".");
    addresses(&closed_up)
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
    let mut seen = vec![context.task.clone(), context.system.clone()];
    let request = Request::new(&context.task, &context.tools);
    let mut sent = String::new();
    for earlier in context.history.iter().filter(|earlier| !earlier.denied) {
        let content = &earlier.output.content;
        let result = structured(content).unwrap_or_else(|| content.as_str().into());
        each_leaf(&result, "", &mut |_, leaf| seen.push(plain(leaf)));
        if context.tool(&earlier.call.name).is_none_or(|tool| !tool.sensitive) {
            each_leaf(&earlier.call.arguments, "", &mut |_, leaf| {
                sent += &format!("{}\n", plain(leaf))
            });
        }
    }
    let seen: Vec<String> =
        addresses(&seen.join("\n")).iter().map(|link| web_address(link)).collect();
    found.retain(|link| {
        // In `[a](a)` one reading of the text is `a](a`.
        let mut readings = link.split("](").map(|part| part.trim_start_matches("mailto:"));
        let is_known =
            readings.all(|part| seen.contains(&web_address(part)) || request.gives_link(part));
        !is_known || (gives(&sent, link) && !request.gives_link(link))
    });
    found
}
