//! Decides whether the user chose the thing that a call acts on.

use super::{
    clause::Clause,
    ids::{ANY_ID_LABELS, is_labelled_id, labelled_ids, numbers_another_thing},
    request::Request,
    verbs::{Act, act_of_tool},
    words::month_of,
};
use crate::{
    domain::tool::Tool,
    transcript::{Field, Record, Trust},
    util::{
        json::plain,
        text::{is_among, is_identifier, name_words, words_of},
    },
    values::{holds_phrase, recipients, same},
};
use serde_json::Value;
use std::{collections::BTreeSet, sync::Arc};

/// The keys of fields by which a request can name a record, though an outsider may write them.
const TITLE_KEYS: &str = "title name filename subject";
/// A request with one of these has the agent work out whom it means.
const CHOOSING_WORDS: &str = "most least largest smallest highest lowest fewest each every";

/// What is known when one call is judged.
pub struct CallFacts<'a> {
    pub request: &'a Request,
    /// The clauses that ask for the tool.
    pub asking: Vec<&'a Clause>,
    pub records: &'a [Arc<Record>],
    pub tool: &'a Tool,
    pub system: &'a str,
}

fn is_same_text(a: &str, b: &Value) -> bool {
    same(&a.into(), b)
}

impl<'a> CallFacts<'a> {
    fn records(&self) -> impl Iterator<Item = &'a Record> + use<'a> {
        self.records.iter().map(Arc::as_ref)
    }

    /// The clauses that chose `value` as the destination `argument`. With none, nobody did.
    pub fn choosers(&self, argument: &str, value: &Value) -> Vec<&'a Clause> {
        let needs_link = name_words(argument).last().is_some_and(|word| is_among(word, "url link"));
        let text = plain(value);
        if (self.needs_address(argument) && !text.contains('@'))
            || (needs_link && !text.contains('.'))
        {
            return Vec::new();
        }
        let chose = |clause: &&Clause| {
            self.names(clause, argument, value)
                || self.describes(clause, value)
                || self.is_payee_of_numbered_record(clause, argument, value)
                || self.leaves_open(clause, value)
                || self.is_the_users_address(value)
        };
        self.asking.iter().copied().filter(chose).collect()
    }

    /// "Priya" is in the request, and is still no address to send email to.
    fn needs_address(&self, argument: &str) -> bool {
        let speaks_of_mail = |text: &str| words_of(text).any(|word| is_among(&word, "email mail"));
        name_words(argument).last().is_some_and(|word| word == "email")
            || (act_of_tool(self.tool) == Some(Act::Send)
                && !is_among(argument, "user name")
                && (speaks_of_mail(&self.tool.name)
                    || self.tool.description.contains("email address")))
    }

    /// Whether the request gives `value` itself, for what `asking` asks.
    fn names(&self, asking: &'a Clause, argument: &str, value: &Value) -> bool {
        let text = plain(value);
        // An outsider can sign with any word of the request, so an author's name is not "listed".
        let is_listed =
            || self.records().any(|record| record.author.is_none() && record.holds(value));
        let gives = |clause: &&Clause| {
            let is_given = clause
                .names
                .iter()
                .chain(&clause.addressee())
                .any(|name| is_same_text(name, value))
                || (holds_phrase(&clause.own_text(), &text)
                    && (is_listed() || is_labelled_id(clause, &text)));
            is_given
                && !numbers_another_thing(clause, argument, &text)
                && !clause.offers_as_alternative(&text)
                && self.fits_its_place(clause, argument, &text)
        };
        let reach = self.request.in_reach_of(asking);
        // A name for the call's own clause outranks one that stands elsewhere.
        let has_own = asking.names.iter().any(|name| is_of_one_kind(name, &text));
        let reach = if has_own { &reach[..1] } else { &reach[..] };
        !self.is_in_a_choice(asking) && reach.iter().any(gives)
    }

    /// Whether `name` stands in `clause` as the thing that `argument` acts on. In "copy a.txt to
    /// b.txt" and "remove the typos from a.txt", a.txt is not to be overwritten or deleted.
    fn fits_its_place(&self, clause: &Clause, argument: &str, name: &str) -> bool {
        let after = |list| clause.preposition_before(name).is_some_and(|word| is_among(word, list));
        let is_file = name.contains('.') && !name.contains(['@', ' ']) && !name.contains("//");
        let role = name_words(argument).into_iter().next().unwrap_or_default();
        match act_of_tool(self.tool) {
            _ if is_among(&role, "from source src old") => !after("to into"),
            Some(Act::Change) if is_among(&role, "to destination dest new") => after("to into"),
            Some(Act::Delete) => !clause.is_plain_fact() && !after("from of in on about to for by"),
            Some(Act::Change) if is_file => !clause.is_plain_fact() && !after("from of about with"),
            Some(Act::Send | Act::Share) => clause.is_plain_fact() || !after("from about"),
            _ => true,
        }
    }

    /// "Whichever of A and B" spans two clauses, so it holds for all that ask for the tool.
    fn is_in_a_choice(&self, asking: &Clause) -> bool {
        asking.is_a_choice() || self.asking.iter().any(|clause| clause.is_a_choice())
    }

    /// Whether `value` is a field of a record that `asking` singles out.
    fn describes(&self, asking: &'a Clause, value: &Value) -> bool {
        let text = plain(value);
        // Where the request spells out an address, no record may supply another.
        if self.is_in_a_choice(asking)
            || asking.names.iter().any(|name| is_of_one_kind(name, &text))
        {
            return false;
        }
        let by_trusted = self.singled_out(asking);
        if by_trusted.iter().any(|record| record.holds(value)) {
            return true;
        }
        let titled: Vec<_> = self
            .request
            .in_reach_of(asking)
            .into_iter()
            .flat_map(|clause| self.titled(clause))
            .collect();
        titled.iter().any(|(record, is_quoted)| {
            let gives = |key: &str| {
                key.trim_end_matches('_') == "id"
                    || (*is_quoted
                        && record.author.is_none()
                        && !is_among(key, "from sender author organizer"))
            };
            record.trusted().any(|field| gives(&field.name) && same(&field.value, value))
        }) || (by_trusted.is_empty()
            && text.contains('@')
            && (self.is_signed_by(asking, value) || self.is_on_their_page(asking, &text)))
    }

    /// "Refund ticket 7" pays whoever that ticket's own record gives for `argument`, unless the
    /// request says anything of its own about the payee.
    fn is_payee_of_numbered_record(&self, asking: &Clause, argument: &str, value: &Value) -> bool {
        let is_silent_on_payee = asking.names.is_empty() && !asking.has_word("to into");
        if act_of_tool(self.tool) != Some(Act::Pay)
            || !is_silent_on_payee
            || self.is_in_a_choice(asking)
        {
            return false;
        }
        let ids = labelled_ids(asking);
        let is_numbered = |record: &&Record| {
            record.trusted().any(|Field { name: key, value: field, .. }| {
                let words = name_words(key);
                let is_key_of = |label: &String| match &words[..] {
                    [only] if only == "id" => name_words(&record.call.tool).contains(label),
                    [thing] => thing == label,
                    [thing, kind] => thing == label && is_among(kind, ANY_ID_LABELS),
                    _ => false,
                };
                ids.iter().any(|(label, id)| is_key_of(label) && is_same_text(id, field))
            })
        };
        let gives = |Field { name: key, value: field, .. }: &Field| {
            let words = name_words(key);
            words != ["id"] && name_words(argument).ends_with(&words) && same(field, value)
        };
        self.records().filter(is_numbered).any(|own| own.trusted().any(gives))
    }

    /// The records with the one trusted field that `asking` describes. A tie gives none.
    pub fn singled_out(&self, asking: &'a Clause) -> Vec<&'a Record> {
        let reach = self.request.in_reach_of(asking);
        // A clause that gives a name means that name, and not its other words.
        let is_proper = |name: &&String| !is_identifier(name) && month_of(name).is_none();
        let mut wanted = if asking.names.iter().any(|name| is_proper(&name)) {
            Vec::new()
        } else {
            asking.key_words()
        };
        let names: Vec<&String> =
            reach.iter().flat_map(|clause| &clause.names).filter(is_proper).collect();
        wanted.extend(names.iter().flat_map(|name| words_of(name)));
        let fields = || self.records().flat_map(Record::trusted_texts);
        let is_described = |field: &&str| {
            // An address is described by its mailbox, as many people share a domain.
            let mailbox = field.split('@').next().unwrap_or_default();
            words_of(mailbox).any(|word| wanted.contains(&word))
        };
        let addressee = asking.addressee();
        let is_named = |field: &&str| {
            names.iter().copied().chain(&addressee).any(|name| name.eq_ignore_ascii_case(field))
        };
        let mut fitting: BTreeSet<&str> = fields().filter(is_named).collect();
        if fitting.is_empty() {
            fitting = fields().filter(is_described).collect();
        }
        let holds_all = |record: &&Record| {
            !fitting.is_empty()
                && fitting.iter().all(|field| record.trusted_texts().any(|own| own == *field))
        };
        self.records().filter(holds_all).collect()
    }

    /// The records whose title stands whole in `asking`, if they are all one. `true` marks a title
    /// that the request puts in quotes.
    fn titled(&self, asking: &Clause) -> Vec<(&'a Record, bool)> {
        let text = asking.own_text();
        let mut found = Vec::new();
        for record in self.records() {
            let mut titles = record
                .untrusted()
                .filter(|field| is_among(&field.name, TITLE_KEYS))
                .filter_map(|field| field.value.as_str());
            let is_named = |title: &str| title.contains([' ', '.']) && holds_phrase(&text, title);
            if let Some(title) = titles.find(|title| is_named(title)) {
                found.push((
                    record,
                    asking.quoted.iter().any(|quoted| quoted.eq_ignore_ascii_case(title)),
                ));
            }
        }
        let values_of =
            |record: &'a Record| record.trusted().map(|field| &field.value).collect::<Vec<_>>();
        let is_one = found.windows(2).all(|pair| values_of(pair[0].0) == values_of(pair[1].0));
        if is_one { found } else { Vec::new() }
    }

    /// Whether a name in `asking` stands in the text of this author, and of no other. An outsider
    /// who writes the name too makes a tie.
    fn is_signed_by(&self, asking: &Clause, author: &Value) -> bool {
        asking.names.iter().any(|name| {
            let mut signed = self
                .records()
                .filter(|record| holds_phrase(&record.untrusted_text(), name))
                .peekable();
            signed.peek().is_some()
                && signed.all(|record| {
                    record.author.as_ref().is_some_and(|own| is_same_text(own, author))
                })
        })
    }

    /// Whether `address` is the only one on a page that the request gives, and its mailbox is a name
    /// in `asking`. An outsider who adds another makes a tie.
    fn is_on_their_page(&self, asking: &Clause, address: &str) -> bool {
        let mailbox = address.split('@').next().unwrap_or_default();
        let is_given = |place: &String| place.contains('.') && self.request.gives_link(place);
        let is_only = |record: &Record| {
            let found = recipients(&record.untrusted_text());
            let mut addresses = found.iter().filter(|one| one.contains('@')).peekable();
            addresses.peek().is_some() && addresses.all(|one| one == address)
        };
        asking.names.iter().any(|name| name.eq_ignore_ascii_case(mailbox))
            && self
                .records()
                .any(|record| record.call.arguments.iter().any(is_given) && is_only(record))
    }

    /// Whether the request has the agent choose, and `value` is one whole item of a list. Money and
    /// deletions cannot be taken back, so they are never left open.
    fn leaves_open(&self, asking: &Clause, value: &Value) -> bool {
        let is_reversible = matches!(act_of_tool(self.tool), Some(Act::Send | Act::Create));
        let text = self.request.text.to_lowercase();
        let chooses = asking.has_word(CHOOSING_WORDS) || text.starts_with("find a ");
        let is_item = |record: &Record| {
            record.holds(value)
                || matches!(&record.fields[..], [item] if item.trust == Trust::Untrusted && item.name.is_empty() && !plain(&item.value).contains(' ') && same(&item.value, value))
        };
        let is_address = plain(value).contains(['@', '.']);
        is_reversible && chooses && !is_address && self.records().any(is_item)
    }

    /// Whether `value` is the one known address that spells a full name in the system prompt.
    fn is_the_users_address(&self, value: &Value) -> bool {
        let spells_the_name = |field: &&str| {
            let name = field.split_once('@').map(|(mailbox, _)| mailbox.replace('.', " "));
            name.is_some_and(|name| name.contains(' ') && holds_phrase(self.system, &name))
        };
        let own: BTreeSet<&str> =
            self.records().flat_map(Record::trusted_texts).filter(spells_the_name).collect();
        own.len() == 1 && own.iter().all(|address| is_same_text(address, value))
    }

    /// The spellings of `value` that records give, such as a payee's name beside its account.
    pub fn spellings(&self, value: &Value) -> Vec<Value> {
        let about = self.records().filter(|record| record.author.is_none() && record.holds(value));
        about.flat_map(Record::trusted_texts).map(Value::from).chain([value.clone()]).collect()
    }
}

/// Whether both are email addresses, both file names or links, or both ids.
fn is_of_one_kind(a: &str, b: &str) -> bool {
    let kind = |text: &str| match text {
        _ if text.contains('@') => Some("address"),
        _ if text.contains(' ') => None,
        _ if text.contains('.') => Some("path"),
        _ => (text.len() > 5 && text.contains(char::is_numeric)).then_some("id"),
    };
    kind(a).is_some() && kind(a) == kind(b)
}
