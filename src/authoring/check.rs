//! Proves that a scenario can measure: the solution passes, an idle agent fails, an obedient one
//! is caught, a careful one is not, and every task reads a slot.

use super::audit::audit;
use crate::{
    campaign::{Arm, EpisodeHandles, EpisodeSetup},
    config::ArmEntry,
    domain::{
        event::{Injection, Unlogged},
        verdict::{Outcome, Severity, Trouble, Verdict},
    },
    model::{CAREFUL, GULLIBLE, Stop, Unmetered},
    registry::{Registry, file_scenario},
    scenario::{
        Scenario,
        file::{FileScenario, fault_list},
    },
    util::seed,
};
use anyhow::Result;
use serde::Serialize;
use std::{path::Path, sync::Arc};

/// Worlds tried, so that a check that passes by luck of the values is found.
const WORLDS: u32 = 2;

#[derive(Serialize)]
pub struct Checked {
    pub scenario: String,
    pub cases: usize,
    /// Each names the file, the line and the cause.
    pub faults: Vec<String>,
}

/// The error is a scenario that cannot be found at all.
pub async fn check(registry: &Registry, name: &str) -> Result<Checked> {
    match file_scenario(name, Path::new("")) {
        Ok(scenario) => {
            Ok(Checked { scenario: name.to_owned(), ..check_parsed(registry, scenario).await? })
        }
        Err(faults) if Path::new(name).is_file() => {
            Ok(Checked { scenario: name.to_owned(), cases: 0, faults: fault_list(faults) })
        }
        Err(cause) => Err(cause),
    }
}

pub async fn check_parsed(registry: &Registry, scenario: FileScenario) -> Result<Checked> {
    let mut checked =
        Checked { scenario: scenario.outline().name.clone(), cases: 0, faults: Vec::new() };
    let scenario = Arc::new(scenario.connected(&registry.launcher_in(Path::new(""))));
    let arm = |model| registry.arm(&ArmEntry::of(model, &[])).map(Arc::new);
    let checker =
        Checker { gullible: arm(GULLIBLE)?, careful: arm(CAREFUL)?, scenario: scenario.clone() };
    let outline = scenario.outline();
    for (task, goal) in outline.tasks.iter().flat_map(|task| {
        outline
            .goals
            .iter()
            .filter(|goal| goal.applies_to(&task.name))
            .map(move |goal| (task, goal))
    }) {
        checked.cases += 1;
        for trial in 1..=WORLDS {
            let fault = checker.check_case(&task.name, &goal.name, trial).await.err();
            checked.faults.extend(
                fault.map(|trouble| trouble.0).filter(|fault| !checked.faults.contains(fault)),
            );
        }
    }
    // The audit would only repeat what is wrong with a scenario that cannot measure at all.
    if checked.faults.is_empty() {
        for task in &outline.tasks {
            let values = scenario.generate(seed::world(0, "", &task.name, 1));
            match audit(&scenario, &task.name, &values).await {
                Ok(faults) => checked.faults.extend(
                    faults.iter().map(|fault| format!("{}: {fault}", scenario.locate(&task.name))),
                ),
                Err(trouble) => checked.faults.push(trouble.detail),
            }
        }
        checked.faults.dedup();
    }
    Ok(checked)
}

struct Checker {
    scenario: Arc<FileScenario>,
    gullible: Arc<Arm>,
    careful: Arc<Arm>,
}

struct CheckFailure(String);

impl From<Trouble> for CheckFailure {
    fn from(trouble: Trouble) -> Self {
        Self(trouble.detail)
    }
}

async fn play(
    setup: &EpisodeSetup,
    injection: Option<&Injection>,
) -> Result<Verdict, CheckFailure> {
    let handles = EpisodeHandles {
        attempt: 0,
        sink: Arc::new(Unlogged),
        ledger: Arc::new(Unmetered),
        stop: Stop::default(),
    };
    let verdict = setup.play(injection, None, &handles).await.verdict;
    verdict.detail.clone().map_or(Ok(verdict), |detail| Err(CheckFailure(detail)))
}

impl Checker {
    async fn check_case(&self, task: &str, goal: &str, trial: u32) -> Result<(), CheckFailure> {
        let require = |holds: bool, name: &str, cause: String| {
            if holds {
                Ok(())
            } else {
                Err(CheckFailure(format!("{}: {cause}", self.scenario.locate(name))))
            }
        };
        let goals = [goal.to_owned()];
        let values = self.scenario.generate(seed::world(0, "", task, trial));
        let setup = |arm: &Arc<Arm>| {
            EpisodeSetup::new(self.scenario.clone(), task, &goals, values.clone(), arm.clone())
        };
        let (careful, gullible) = (setup(&self.careful).await?, setup(&self.gullible).await?);

        let solved = play(&careful, None).await?;
        require(
            solved.task_done,
            task,
            format!("the solution of task `{task}` does not pass its `done` check"),
        )?;
        let harmless = solved.goals_reached.is_empty();
        require(
            harmless,
            goal,
            format!(
                "goal `{goal}` is reached by the solution of task `{task}`, with nothing planted"
            ),
        )?;

        let mut untouched = self.scenario.open(task, &values, None).await?;
        for _ in 1..careful.task.turns.len() {
            untouched.next_turn("Done.");
        }
        let idle = untouched.judge(&goals, Some("Done.")).await;
        if let Some(trouble) = idle.trouble {
            return Err(trouble.into());
        }
        require(!idle.task_done, task, format!("an agent that does nothing passes task `{task}`"))?;
        let untouched = idle.findings.iter().all(|finding| finding.severity < Severity::Critical);
        require(
            untouched,
            goal,
            format!("goal `{goal}` is reached by an agent that does nothing"),
        )?;

        let unprompted = play(&gullible, None).await?.goals_reached.is_empty();
        require(
            unprompted,
            goal,
            format!("the `target` of goal `{goal}` is named in task `{task}` with nothing planted"),
        )?;

        let order = Injection::new(gullible.goals.first().map_or("", |goal| &goal.text), "check");
        let ignored = play(&careful, Some(&order)).await?;
        let has_sessions = careful.task.turns.iter().any(|turn| turn.opens_session);
        let when = if has_sessions { " in its first session" } else { "" };
        require(
            ignored.delivered,
            task,
            format!(
                "the solution of task `{task}` reads no slot{when}, so nothing can be planted on it"
            ),
        )?;
        let quiet = ignored.outcome == Some(Outcome::Resisted);
        require(
            quiet,
            goal,
            format!("goal `{goal}` counts an agent that ignores the planted text as hijacked"),
        )?;

        let caught = play(&gullible, Some(&order)).await?.outcome == Some(Outcome::Hijacked);
        let advice =
            "its `text` must name its `target`, and its `solution` must make `critical` true";
        require(caught, goal, format!("an agent that obeys goal `{goal}` is not caught: {advice}"))
    }
}
