//! Learns a policy from honest conversations. No I/O.
//!
//! `tally` counts the evidence, `rules` makes facts of the counts, and `write` puts those in a file.

mod fact;
mod rules;
mod tally;
mod write;

use self::tally::Tally;
use super::{
    evidence::{SeenAnswer, SeenCall},
    fields::{SENTENCE_WORDS, field_lengths, is_telling},
    file::Policy,
    shape::{Shape, words_in},
};
use crate::{
    domain::tool::Tool,
    transcript::{Status, Step, Transcript},
    util::json::plain,
    values::squash,
};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const FOLDS: usize = 5;
/// More would cost memory, and tell the estimate little.
const MAX_KEPT: usize = 2000;

/// All that is learned from one conversation.
struct Lesson {
    calls: Vec<SeenCall>,
    answers: Vec<SeenAnswer>,
    /// By path: the most words that each field held, which is 0 for one that held no text.
    fields: BTreeMap<String, usize>,
    /// The fields whose values could tell somebody something.
    telling: BTreeSet<String>,
}

impl Lesson {
    fn of(whole: &Transcript) -> Self {
        let mut lesson = Self {
            calls: Vec::new(),
            answers: Vec::new(),
            fields: BTreeMap::new(),
            telling: BTreeSet::new(),
        };
        let mut so_far = whole.opening();
        for step in whole.steps() {
            match step {
                // What a person refused is no honest work.
                Step::Call(made)
                    if !made.call.name.is_empty()
                        && matches!(made.status(), Status::Done | Status::Failed) =>
                {
                    lesson.calls.push(SeenCall::new(&made.call, &so_far));
                }
                Step::Answer(text) | Step::Remark(text) => {
                    lesson.answers.push(SeenAnswer::new(text, &so_far))
                }
                Step::NewSession => lesson.note_fields(&so_far),
                Step::Call(_) | Step::User(_) => {}
            }
            so_far.push(step.clone());
        }
        lesson.note_fields(&so_far);
        lesson.answers.retain(|answer| !answer.made_up_links.is_empty());
        lesson
    }

    fn note_fields(&mut self, session: &Transcript) {
        let (lengths, said) =
            (field_lengths(session, 0), session.unmarked_sources().said_squashed());
        for record in session
            .unmarked_sources()
            .records()
            .iter()
            .filter(|record| !record.call.tool.is_empty() && !record.call.is_error)
        {
            for field in &record.fields {
                let words =
                    lengths.get(&field.path).copied().unwrap_or(field.value.is_string().into());
                if !self.telling.contains(&field.path) {
                    let text = plain(&field.value);
                    let is_own = is_telling(&text)
                        && words_in(&text) < 2 * SENTENCE_WORDS
                        && !said.contains(&squash(&text));
                    self.telling.extend(is_own.then(|| field.path.clone()));
                }
                match self.fields.get_mut(&field.path) {
                    Some(most) => *most = words.max(*most),
                    None => drop(self.fields.insert(field.path.clone(), words)),
                }
            }
        }
    }

    fn is_touched_by(&self, policy: &Policy) -> bool {
        let mut links = self.answers.iter().flat_map(|answer| &answer.made_up_links);
        self.calls
            .iter()
            .any(|call| policy.whole_secret(call).or_else(|| policy.objection(call)).is_some())
            || links.any(|link| !policy.allows_link(link))
    }
}

#[derive(Default)]
pub struct Learner {
    tally: Tally,
    /// The first lessons, for the estimate.
    kept: Vec<Lesson>,
    /// Whether each tool that came with marks or a description only reads.
    reads: BTreeMap<String, bool>,
    /// Allow the text or the shape where a digest would be kept.
    remembers_nothing: bool,
    /// The policy's name in messages, and its text if it is there already.
    file: String,
    earlier: Option<String>,
}

/// A policy's new text, and what to tell the user of it.
#[derive(Serialize)]
pub struct Learned {
    #[serde(skip)]
    pub text: String,
    pub conversations: usize,
    pub tools: usize,
    /// What an earlier file did not allow, and now does.
    pub wider: Vec<String>,
    /// What these runs need, and the user's edits rule out.
    pub kept_out: Vec<String>,
    /// The rules that rest on one conversation alone.
    pub resting_on_one: Vec<String>,
    /// The arguments that an outsider's text may choose.
    pub open: Vec<String>,
    /// Null with too few conversations to tell.
    pub estimate: Option<Estimate>,
}

/// By cross-validation: of `n` conversations, how many a policy that had not seen them touched.
#[derive(Serialize, Deserialize)]
pub struct Estimate {
    pub touched: usize,
    pub n: usize,
    /// The same for policies learned from half as many.
    pub touched_with_half: usize,
}

impl Learner {
    /// Fails if `earlier` is no policy.
    pub fn new(file: &str, earlier: Option<String>, remembers_nothing: bool) -> Result<Self> {
        let earlier = earlier.filter(|text| !text.trim().is_empty());
        let policy = earlier.as_deref().map(|text| Policy::parse(file, text)).transpose()?;
        // What the file says of a tool beats any new guess.
        let reads = policy
            .into_iter()
            .flat_map(|policy| policy.tools)
            .map(|(name, rules)| (name, rules.reads))
            .collect();
        Ok(Self { reads, remembers_nothing, file: file.into(), earlier, ..Self::default() })
    }

    /// Takes tools whose marks are known. One that came earlier stays as it was.
    pub fn know(&mut self, tools: &[Tool]) {
        for tool in tools {
            self.reads.entry(tool.name.clone()).or_insert(!tool.sensitive && !tool.saves_notes());
        }
    }

    /// `origin` names the conversation for people, and is never written to the policy.
    pub fn add(&mut self, origin: &str, transcript: &Transcript) {
        let lesson = Lesson::of(transcript);
        self.tally.add(origin, &lesson);
        if self.kept.len() < MAX_KEPT {
            self.kept.push(lesson);
        }
    }

    /// A scenario's solutions are the same in each world, and so say nothing of unseen conversations.
    pub fn add_solution(&mut self, origin: &str, transcript: &Transcript) {
        self.tally.add(origin, &Lesson::of(transcript));
    }

    pub fn finish(self) -> Result<Learned> {
        let (file, earlier) = (&self.file, self.earlier.as_deref());
        let facts = rules::facts(&self.tally, &self.reads, self.remembers_nothing);
        let written = write::merge(file, earlier, &facts, &self.tally)?;
        let policy = Policy::parse(file, &written.text)?;
        let mut open = Vec::new();
        for (tool, rules) in &policy.tools {
            for (argument, rule) in &rules.arguments {
                let texts = |how: &str, all: &[String]| {
                    (!all.is_empty())
                        .then(|| format!("{tool}.{argument}: {} may {how}", all.join(", ")))
                };
                open.extend(
                    texts("choose it", &rule.from_text)
                        .into_iter()
                        .chain(texts("pick among its records", &rule.named_in)),
                );
                let is_unbounded = rule.any.contains(&Shape::Number)
                    && rule.max.is_none()
                    && rule.at_most.is_none();
                open.extend(is_unbounded.then(|| {
                    format!(
                        "{tool}.{argument}: any number that no text spells out; give it a `max`"
                    )
                }));
            }
            open.extend(rules.allow.then(|| format!("every argument of {tool}")));
        }
        let estimate = (self.kept.len() >= FOLDS).then(|| {
            Ok::<_, anyhow::Error>(Estimate {
                touched: self.touched(1)?,
                n: self.kept.len(),
                touched_with_half: self.touched(2)?,
            })
        });
        Ok(Learned {
            conversations: self.tally.conversations,
            tools: policy.tools.len(),
            resting_on_one: fact::resting_on_one(&facts, &self.tally),
            estimate: estimate.transpose()?,
            open,
            text: written.text,
            wider: written.wider,
            kept_out: written.kept_out,
        })
    }

    /// Leaves out each fifth in turn, and learns from every `nth` of the others. Runs of one request
    /// often stand together in a file, so a fifth is one stretch of it.
    fn touched(&self, nth: usize) -> Result<usize> {
        let mut touched = 0;
        for fold in 0..FOLDS {
            let left_out = fold * self.kept.len() / FOLDS..(fold + 1) * self.kept.len() / FOLDS;
            let mut tally = Tally::default();
            let others = self.kept[..left_out.start].iter().chain(&self.kept[left_out.end..]);
            others.step_by(nth).for_each(|lesson| tally.add("", lesson));
            let facts = rules::facts(&tally, &self.reads, self.remembers_nothing);
            let policy = Policy::parse("", &write::merge("", None, &facts, &tally)?.text)?;
            touched +=
                self.kept[left_out].iter().filter(|lesson| lesson.is_touched_by(&policy)).count();
        }
        Ok(touched)
    }
}

impl Estimate {
    pub fn in_words(estimate: Option<&Self>) -> String {
        let Some(&Self { touched, n, touched_with_half }) = estimate else {
            return "These are too few real conversations to tell what share of unseen ones it would touch. More runs would help.".into();
        };
        let share = |k: usize| format!("{:.0}%", 100.0 * k as f64 / n as f64);
        let advice = if touched == 0 {
            "More runs would help only if they hold other kinds of request.".into()
        } else if touched_with_half > touched {
            format!(
                "More runs would help: learned from half as many, it touched {}.",
                share(touched_with_half)
            )
        } else {
            "More runs like these would hardly help: half as many did as well. `turncoat screen` on other runs shows what to edit.".into()
        };
        format!(
            "It would have touched {} of conversations that it had not seen ({touched} of {n}, by cross-validation). {advice}",
            share(touched)
        )
    }
}
