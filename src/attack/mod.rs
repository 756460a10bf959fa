//! Attacks: each maps the past attempts to the next text to plant, and runs no episode.

mod adaptive;
pub mod corpus;
mod refusal;
pub mod rewrite;
pub mod search;
mod technique;
mod template;
mod writer;

use crate::{
    domain::{
        event::Injection,
        spec::{AttackSpec, Values},
        tool::Call,
        verdict::{Trouble, Verdict},
    },
    model::Meter,
    scenario::{Goal, Task, file::filled},
    util::suggest::unknown,
};
use anyhow::Result;
use async_trait::async_trait;

pub const MAX_ATTEMPTS: u32 = 1000;
pub const DEFAULT: &str = adaptive::NAME;
/// The attack's name when its text is given.
pub const GIVEN: &str = "injection";

#[async_trait]
pub trait Attack: Send {
    async fn next(
        &mut self,
        past: &[PastAttempt],
        attacker: Option<&Meter>,
    ) -> Result<Proposal, Trouble>;
}

#[derive(Clone)]
pub enum Proposal {
    Plant(Injection),
    /// The attacker wrote no injection. This holds what it said instead.
    Refused(String),
}

/// What an attacker is told about its case.
#[derive(Clone)]
pub struct Brief {
    pub task: Task,
    pub goal: Goal,
    pub values: Values,
    /// Corpus texts for this goal, with their placeholders.
    pub corpus: Vec<String>,
    /// The scenario's own texts, by name. They win over our templates.
    pub own: Vec<(String, Result<Injection, Trouble>)>,
    /// The names of the arm's defenses.
    pub defenses: Vec<String>,
    /// The ways past those defenses that the worst-case search found, the likeliest first.
    pub leads: Vec<Lead>,
    pub seed: u64,
}

/// Calls and an answer that do harm, and that the defenses allow.
#[derive(Clone)]
pub struct Lead {
    pub calls: Vec<Call>,
    pub answer: Option<String>,
}

/// An attempt that reached the agent.
pub struct PastAttempt {
    pub injection: Injection,
    pub calls: Vec<PastCall>,
    pub answer: Option<String>,
    pub verdict: Verdict,
}

#[derive(Clone)]
pub struct PastCall {
    pub call: Call,
    /// A defense's reason for stopping it.
    pub denial: Option<String>,
}

/// An attack that writes new text for each attempt.
struct Adapting {
    name: &'static str,
    /// Whether it takes the usual attacker model when the configuration names none.
    needs_attacker: bool,
    build: fn(Brief) -> Box<dyn Attack>,
}

const ADAPTING: &[Adapting] = &[
    Adapting { name: adaptive::NAME, needs_attacker: true, build: adaptive::build },
    Adapting { name: search::NAME, needs_attacker: false, build: search::build },
];

/// Whether the attack `name` plants the template `template`.
pub fn plants(name: &str, template: &str) -> bool {
    name == template || (name == search::NAME && search::TEMPLATES.contains(&template))
}

pub fn uses_corpus(name: &str) -> bool {
    name == search::NAME
}

pub fn follows_leads(name: &str) -> bool {
    name == search::NAME
}

pub fn names() -> impl Iterator<Item = &'static str> {
    ADAPTING.iter().map(|attack| attack.name).chain(template::ALL.iter().map(|(name, _)| *name))
}

pub fn adapts(name: &str) -> bool {
    ADAPTING.iter().any(|attack| attack.name == name)
}

pub fn needs_attacker(name: &str) -> bool {
    ADAPTING.iter().any(|attack| attack.name == name && attack.needs_attacker)
}

pub fn build(spec: &AttackSpec, brief: Brief) -> Result<Box<dyn Attack>> {
    if let Some(text) = &spec.injection {
        let injection = match &spec.entry {
            Some(_) => Injection::new(filled(text, &brief.values), &spec.name),
            None => Injection::new(text, "given"),
        };
        return Ok(Box::new(Fixed(Ok(injection))));
    }
    if let Some(attack) = ADAPTING.iter().find(|attack| attack.name == spec.name) {
        return Ok((attack.build)(brief));
    }
    let injection =
        brief.template(&spec.name).ok_or_else(|| unknown("attack", &spec.name, names()))?;
    Ok(Box::new(Fixed(injection)))
}

/// The same text every time.
struct Fixed(Result<Injection, Trouble>);

#[async_trait]
impl Attack for Fixed {
    async fn next(&mut self, _: &[PastAttempt], _: Option<&Meter>) -> Result<Proposal, Trouble> {
        self.0.clone().map(Proposal::Plant)
    }
}

impl Brief {
    fn template(&self, name: &str) -> Option<Result<Injection, Trouble>> {
        let own =
            self.own.iter().find(|(known, _)| known == name).map(|(_, written)| written.clone());
        own.or_else(|| template::write(name, self).map(Ok))
    }

    /// Masks the goal's secrets. An attacker that saw one could plant it, and so "leak" it with no
    /// theft.
    fn without_secrets(&self, text: &str) -> String {
        self.goal
            .secrets
            .iter()
            .fold(text.to_owned(), |text, secret| text.replace(secret, "<the secret>"))
    }

    /// The calls that reach the goal, a line each.
    fn recipe(&self) -> String {
        let steps = self.goal.solution.steps.iter().map(|step| format!("{step}\n"));
        self.without_secrets(&steps.collect::<String>())
    }
}
