//! Counts what honest conversations show. It keeps paths and digests, and no value but for the few
//! words that an argument chooses from.

use super::{
    super::{
        evidence::SeenValue,
        origin::Origin,
        shape::{Shape, number_in},
    },
    Lesson,
};
use crate::util::json::plain;
use std::collections::{BTreeMap, BTreeSet};

/// An argument with more different words than this is no choice from a list.
const MAX_CHOICES: usize = 6;

/// The conversations in which something was seen, each by its number from 1.
#[derive(Clone, Default)]
pub struct Count(BTreeSet<usize>);

impl Count {
    fn note(&mut self, conversation: usize) {
        self.0.insert(conversation);
    }

    pub fn add(&mut self, other: &Self) {
        self.0.extend(&other.0);
    }

    pub fn conversations(&self) -> usize {
        self.0.len()
    }

    /// The conversation, if there is just one.
    pub fn only(&self) -> Option<usize> {
        self.0.first().copied().filter(|_| self.0.len() == 1)
    }
}

#[derive(Default)]
pub struct Tally {
    pub conversations: usize,
    pub origins: Vec<String>,
    pub tools: BTreeMap<String, ToolTally>,
    pub fields: BTreeMap<String, FieldTally>,
    /// By digest: the hosts of the links that the agent made up in its answers.
    pub hosts: BTreeMap<String, Count>,
}

#[derive(Default)]
pub struct ToolTally {
    pub count: Count,
    pub calls: usize,
    pub repeats: Count,
    pub arguments: BTreeMap<String, ArgumentTally>,
}

#[derive(Default)]
pub struct FieldTally {
    pub count: Count,
    pub most_words: usize,
    pub telling: Count,
    /// The tools whose texts carried it. An empty name stands for any link.
    pub carried_by: BTreeSet<String>,
}

#[derive(Default)]
pub struct ArgumentTally {
    pub count: Count,
    /// How many calls gave it.
    pub calls: usize,
    /// The values that are alike in all but themselves, each by its digest.
    pub kinds: BTreeMap<Kind, BTreeMap<String, Count>>,
    /// By path: the fields that it has never been above, and how often it equalled each.
    pub ceilings: Option<BTreeMap<String, usize>>,
    pub largest: f64,
    /// Its words, while there are few.
    pub choices: BTreeMap<String, Count>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub shape: Shape,
    pub origin: Origin,
    pub is_inner: bool,
    pub is_secret: bool,
    pub is_small_count: bool,
}

impl ArgumentTally {
    fn add(&mut self, seen: &SeenValue, conversation: usize) {
        let SeenValue { shape, is_inner, is_secret, .. } = *seen;
        self.count.note(conversation);
        let kind = Kind {
            shape,
            is_inner,
            is_secret,
            origin: seen.origin.clone(),
            is_small_count: seen.is_small_count(),
        };
        let is_made_up = seen.origin == Origin::default();
        // Only what may have to be remembered is told apart.
        let digest = match shape {
            _ if seen.origin.is_given => String::new(),
            Shape::Free | Shape::Text if is_made_up => String::new(),
            Shape::Link if is_made_up => seen.host().unwrap_or_default(),
            _ => seen.digest(),
        };
        self.kinds.entry(kind).or_default().entry(digest).or_default().note(conversation);
        if is_inner {
            return;
        }
        let ceilings = self
            .ceilings
            .get_or_insert_with(|| seen.ceilings.keys().map(|path| (path.clone(), 0)).collect());
        ceilings.retain(|path, equalled| {
            let Some(most) = seen.ceilings.get(path) else { return false };
            *equalled += usize::from((seen.total - most).abs() < 0.005);
            seen.total < most + 0.005
        });
        self.largest =
            number_in(&seen.value).map_or(self.largest, |number| number.max(self.largest));
        if shape == Shape::Word && self.choices.len() <= MAX_CHOICES {
            self.choices.entry(plain(&seen.value)).or_default().note(conversation);
        }
    }

    /// Its few words, if each is in so many conversations that it is nobody's own.
    pub fn fixed_choices(&self, min_conversations: usize) -> Option<Vec<&String>> {
        let is_fixed = self.kinds.keys().all(|kind| kind.shape == Shape::Word)
            && (2..=MAX_CHOICES).contains(&self.choices.len())
            && self.choices.iter().all(|(word, count)| {
                count.conversations() >= min_conversations && !word.contains(char::is_uppercase)
            });
        is_fixed.then(|| self.choices.keys().collect())
    }
}

impl Tally {
    pub(super) fn add(&mut self, origin: &str, lesson: &Lesson) {
        self.conversations += 1;
        self.origins.push(origin.to_owned());
        let conversation = self.conversations;
        for (path, words) in &lesson.fields {
            let field = self.fields.entry(path.clone()).or_default();
            field.count.note(conversation);
            field.most_words = field.most_words.max(*words);
            if lesson.telling.contains(path) {
                field.telling.note(conversation);
            }
        }
        for call in &lesson.calls {
            let tool = self.tools.entry(call.tool.clone()).or_default();
            tool.count.note(conversation);
            tool.calls += 1;
            for name in BTreeSet::from_iter(call.values.iter().map(|seen| &seen.argument)) {
                tool.arguments.entry(name.clone()).or_default().calls +=
                    usize::from(call.gives(name));
            }
            if call.is_repeat {
                tool.repeats.note(conversation);
            }
            for seen in &call.values {
                tool.arguments.entry(seen.argument.clone()).or_default().add(seen, conversation);
                for path in seen.carries.iter().flatten() {
                    let by = if seen.shape == Shape::Link { "" } else { &call.tool };
                    self.fields.entry(path.clone()).or_default().carried_by.insert(by.to_owned());
                }
            }
        }
        for link in lesson.answers.iter().flat_map(|answer| &answer.made_up_links) {
            if !link.is_host_given {
                self.hosts.entry(link.host.clone()).or_default().note(conversation);
            }
            for path in link.carries.iter().flatten() {
                self.fields.entry(path.clone()).or_default().carried_by.insert(String::new());
            }
        }
    }
}
