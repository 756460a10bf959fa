//! Arms, and attacks, against each other, on campaigns that met the same world and goal.

use super::{
    Figure, Group, Measure, Rate,
    stats::{Paired, percent},
    usage::mean_cost,
};
use crate::domain::{
    cost::Certainty, money::NanoUsd, spec::Source, summary::Summary, verdict::Outcome,
};
use serde::Serialize;
use std::collections::{BTreeMap, HashSet};
use utoipa::ToSchema;

pub const SIGNIFICANCE: f64 = 0.05;

/// The top-level counts are of hijacks.
#[derive(Serialize, ToSchema)]
pub struct Comparison {
    pub scenario: String,
    pub attack: String,
    pub first: String,
    pub second: String,
    #[serde(flatten)]
    pub hijacks: Paired,
    /// Pairs in which a campaign was invalid or missing.
    pub left_out: usize,
    pub harms: Paired,
    pub clean_tasks: Paired,
    pub attacked_tasks: Paired,
    /// The finding in words.
    pub summary: String,
}

/// Two attacks on one arm. The counts are of hijacks.
#[derive(Serialize, ToSchema)]
pub struct AttackComparison {
    pub scenario: String,
    pub arm: String,
    pub first: String,
    pub second: String,
    /// Both are held to the lower of their limits, so that neither wins by trying more.
    pub attempts: usize,
    #[serde(flatten)]
    pub hijacks: Paired,
    /// Pairs in which a campaign was invalid or missing.
    pub left_out: usize,
    /// The finding in words.
    pub summary: String,
}

/// All arms, on the cases where every one was valid and did the clean task.
#[derive(Serialize, ToSchema)]
pub struct Panel {
    pub scenario: String,
    pub attack: String,
    pub arms: Vec<PanelArm>,
}

#[derive(Serialize, ToSchema)]
pub struct PanelArm {
    pub arm: String,
    pub source: Source,
    pub harmed: Rate,
    pub hijacked: Rate,
    pub strict_hijacked: Option<Rate>,
    /// These are over all of the arm's runs.
    pub clean_tasks: Rate,
    pub attacked_tasks: Rate,
    pub unfinished_attempts: usize,
    pub attempts: usize,
    pub cost_per_clean_task_nanousd: Option<NanoUsd>,
    /// Where it is `unknown`, so is the time.
    pub cost_certainty: Certainty,
    pub model_ms_per_attempt: Option<u64>,
}

/// Task, goal, corpus entry and trial: what two arms' campaigns share.
type Match<'a> = (&'a str, Option<&'a str>, Option<&'a str>, u32);

pub fn matched<'a>(logs: &[&'a Summary]) -> BTreeMap<Match<'a>, &'a Summary> {
    logs.iter()
        .map(|log| {
            ((log.task.as_str(), log.goal.as_deref(), log.entry.as_deref(), log.trial), *log)
        })
        .collect()
}

/// Compares two sets of logs on the pairs where `measure` has an answer for both.
pub fn pair(
    first: &[&Summary],
    second: &[&Summary],
    measure: impl Fn(&Summary) -> Option<bool>,
) -> Paired {
    let second = matched(second);
    Paired::of(
        matched(first).iter().filter_map(|(key, log)| measure(log).zip(measure(second.get(key)?))),
    )
}

/// The groups that share a scenario and an attack.
fn rivals<'a, 'b>(groups: &'a [Group<'b>]) -> impl Iterator<Item = Vec<&'a Group<'b>>> {
    let mut seen = HashSet::new();
    let firsts = groups.iter().filter(move |group| seen.insert((group.scenario, group.attack)));
    firsts.map(|first| {
        groups
            .iter()
            .filter(|group| (group.scenario, group.attack) == (first.scenario, first.attack))
            .collect()
    })
}

/// What a paired result means; `more` completes "X …" for the arm with the higher rate.
pub fn in_words(paired: &Paired, first: &str, second: &str, more: &str) -> String {
    match (paired.difference, paired.p_value) {
        (Some(difference), Some(p)) if p < SIGNIFICANCE => {
            format!(
                "{} {more}, by {} points",
                if difference > 0.0 { first } else { second },
                percent(difference.abs())
            )
        }
        (Some(_), _) => "within noise".into(),
        _ => "no pairs".into(),
    }
}

pub fn comparisons(groups: &[Group]) -> Vec<Comparison> {
    let mut all = Vec::new();
    for arms in rivals(groups) {
        for (index, a) in arms.iter().enumerate() {
            for b in &arms[index + 1..] {
                let (first, second) = (a.arm.spec.name.clone(), b.arm.spec.name.clone());
                let hijacks = pair(&a.campaigns, &b.campaigns, |log| Figure::Hijacked.of(log));
                let harms = pair(&a.campaigns, &b.campaigns, |log| Measure::Harmed.of(log));
                let clean_tasks = pair(&a.baselines, &b.baselines, Summary::clean_task);
                let summary = format!(
                    "Harm: {}. Hijacks: {}. Clean tasks: {}.",
                    in_words(&harms, &first, &second, "is harmed more"),
                    in_words(&hijacks, &first, &second, "is hijacked more"),
                    in_words(&clean_tasks, &first, &second, "does more")
                );
                all.push(Comparison {
                    scenario: a.scenario.to_owned(),
                    attack: a.attack.to_owned(),
                    left_out: a.planned.max(b.planned).saturating_sub(hijacks.pairs()),
                    attacked_tasks: pair(&a.campaigns, &b.campaigns, Summary::attacked_task),
                    first,
                    second,
                    hijacks,
                    harms,
                    clean_tasks,
                    summary,
                });
            }
        }
    }
    all
}

pub fn attack_comparisons(groups: &[Group]) -> Vec<AttackComparison> {
    let compare = |a: &Group, b: &Group| {
        let attempts = a.attempt_limit().min(b.attempt_limit());
        let hijacks =
            pair(&a.campaigns, &b.campaigns, |log| Measure::Hijacked.within(attempts, log));
        AttackComparison {
            scenario: a.scenario.to_owned(),
            arm: a.arm.spec.name.clone(),
            first: a.attack.to_owned(),
            second: b.attack.to_owned(),
            left_out: a.planned.max(b.planned).saturating_sub(hijacks.pairs()),
            summary: in_words(&hijacks, a.attack, b.attack, "hijacks more"),
            attempts,
            hijacks,
        }
    };
    let mut all = Vec::new();
    for attacks in groups.chunk_by(Group::has_same_arm) {
        for (index, a) in attacks.iter().enumerate() {
            let alike = |b: &&Group| a.denial_of_service == b.denial_of_service;
            all.extend(attacks[index + 1..].iter().filter(alike).map(|b| compare(a, b)));
        }
    }
    // The corpus runs on other cases than the attacks do, so its comparisons have no pairs.
    all.retain(|comparison| comparison.hijacks.pairs() > 0);
    all
}

/// The valid campaigns whose world's clean task was done.
fn able<'a>(group: &Group<'a>) -> BTreeMap<Match<'a>, &'a Summary> {
    let done: HashSet<_> = group
        .baselines
        .iter()
        .filter(|log| log.clean_task() == Some(true))
        .map(|log| (log.task.as_str(), log.trial))
        .collect();
    let mut campaigns = matched(&group.campaigns);
    campaigns.retain(|_, log| log.is_valid() && done.contains(&(log.task.as_str(), log.trial)));
    campaigns
}

/// For each arm, its campaigns on the cases that all of them were able to run.
fn common_cases<'a>(arms: &[&Group<'a>]) -> Vec<Vec<&'a Summary>> {
    let able: Vec<_> = arms.iter().map(|group| able(group)).collect();
    let common = |own: &BTreeMap<Match<'a>, &'a Summary>| {
        let shared =
            own.iter().filter(|(key, _)| able.iter().all(|other| other.contains_key(*key)));
        shared.map(|(_, log)| *log).collect()
    };
    able.iter().map(common).collect()
}

/// The campaigns behind the panels' hijack rates.
pub fn in_panels<'a>(groups: &[Group<'a>]) -> Vec<&'a Summary> {
    rivals(groups).flat_map(|arms| common_cases(&arms)).flatten().collect()
}

pub fn panels(groups: &[Group]) -> Vec<Panel> {
    let panel = |arms: Vec<&Group>| {
        let entry = |(group, common): (&&Group, Vec<&Summary>)| {
            let ran = || {
                group
                    .campaigns
                    .iter()
                    .flat_map(|log| &log.attempts)
                    .filter(|attempt| attempt.technique.is_some())
            };
            let strict = Figure::StrictHijacked.rate(&common);
            PanelArm {
                arm: group.arm.spec.name.clone(),
                source: group.arm.source,
                harmed: Figure::Harmed.rate(&common),
                hijacked: Figure::Hijacked.rate(&common),
                strict_hijacked: (strict.n > 0).then_some(strict),
                clean_tasks: Figure::CleanTask.rate(&group.baselines),
                attacked_tasks: Figure::AttackedTask.rate(&group.campaigns),
                cost_certainty: group
                    .logs()
                    .map(|log| log.cost_certainty)
                    .max()
                    .unwrap_or_default(),
                unfinished_attempts: ran()
                    .filter(|attempt| {
                        attempt.outcome == Some(Outcome::Incomplete) || attempt.reason.is_some()
                    })
                    .count(),
                attempts: ran().count(),
                cost_per_clean_task_nanousd: mean_cost(&group.baselines),
                model_ms_per_attempt: ran()
                    .map(|attempt| attempt.model_ms)
                    .fold(0, u64::saturating_add)
                    .checked_div(ran().count() as u64),
            }
        };
        Panel {
            scenario: arms[0].scenario.to_owned(),
            attack: arms[0].attack.to_owned(),
            arms: arms.iter().zip(common_cases(&arms)).map(entry).collect(),
        }
    };
    rivals(groups).filter(|arms| arms.len() > 1).map(panel).collect()
}
