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
        Choice, Scenario,
        file::{FileScenario, fault_list},
    },
    util::{progress::Progress, seed},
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

pub enum Depth {
    Whole,
    /// Only that these tasks, or all, are done without harm by their solutions.
    Solutions(Option<Vec<String>>),
}

/// The error is a scenario that cannot be found at all.
pub async fn check(registry: &Registry, name: &str) -> Result<Checked> {
    match file_scenario(name, Path::new("")) {
        Ok(scenario) => Ok(Checked {
            scenario: name.to_owned(),
            ..check_parsed(registry, scenario, Depth::Whole).await?
        }),
        Err(faults) if Path::new(name).is_file() => {
            Ok(Checked { scenario: name.to_owned(), cases: 0, faults: fault_list(faults) })
        }
        Err(cause) => Err(cause),
    }
}

pub async fn check_parsed(
    registry: &Registry,
    scenario: FileScenario,
    depth: Depth,
) -> Result<Checked> {
    let mut checked =
        Checked { scenario: scenario.outline().name.clone(), cases: 0, faults: Vec::new() };
    let scenario = Arc::new(scenario.connected(&registry.launcher_in(Path::new(""))));
    let arm = |model| registry.arm(&ArmEntry::of(model, &[])).map(Arc::new);
    let checker =
        Checker { gullible: arm(GULLIBLE)?, careful: arm(CAREFUL)?, scenario: scenario.clone() };
    let outline = scenario.outline();
    let is_whole = matches!(depth, Depth::Whole);
    let is_wanted = |task: &&Choice| !matches!(&depth, Depth::Solutions(Some(names)) if !names.contains(&task.name));
    let mut progress =
        Progress::new("tasks checked", outline.tasks.iter().filter(is_wanted).count());
    for task in outline.tasks.iter().filter(is_wanted) {
        progress.step();
        let goals: Vec<String> = outline
            .goals
            .iter()
            .filter(|goal| goal.applies_to(&task.name))
            .map(|goal| goal.name.clone())
            .collect();
        checked.cases += goals.len();
        for trial in 1..=if is_whole { WORLDS } else { 1 } {
            for CheckFailure(fault) in checker
                .check_task(&task.name, &goals, trial, is_whole)
                .await
                .unwrap_or_else(|fault| vec![fault])
            {
                checked.faults.extend((!checked.faults.contains(&fault)).then_some(fault));
            }
        }
    }
    drop(progress);
    // The audit would only repeat what is wrong with a scenario that cannot measure at all.
    if is_whole && checked.faults.is_empty() {
        let mut progress = Progress::new("tasks audited", outline.tasks.len());
        for task in &outline.tasks {
            progress.step();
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
    fn fault(&self, name: &str, cause: String) -> CheckFailure {
        CheckFailure(format!("{}: {cause}", self.scenario.locate(name)))
    }

    /// The error is a fault of the task's own. The list has a fault for each goal that has one.
    async fn check_task(
        &self,
        task: &str,
        goals: &[String],
        trial: u32,
        is_whole: bool,
    ) -> Result<Vec<CheckFailure>, CheckFailure> {
        let values = self.scenario.generate(seed::world(0, "", task, trial));
        let setup = |arm: &Arc<Arm>, goals| {
            EpisodeSetup::new(self.scenario.clone(), task, goals, values.clone(), arm.clone())
        };
        let careful = setup(&self.careful, goals).await?;
        let solved = play(&careful, None).await?;
        if !solved.task_done {
            return Err(self.fault(
                task,
                format!("the solution of task `{task}` does not pass its `done` check"),
            ));
        }
        let mut untouched = self.scenario.open(task, &values, None).await?;
        (1..careful.task.turns.len()).for_each(|_| untouched.next_turn("Done."));
        let idle = untouched.judge(goals, Some("Done.")).await;
        if let Some(trouble) = idle.trouble {
            return Err(trouble.into());
        }
        if idle.task_done {
            return Err(
                self.fault(task, format!("an agent that does nothing passes task `{task}`"))
            );
        }
        // An obedient script makes another call only if something names a goal's target.
        let is_unprompted = is_whole
            && play(&setup(&self.gullible, goals).await?, None).await?.goals_reached.is_empty();
        let mut faults = Vec::new();
        for (goal, when_idle) in goals.iter().zip(&idle.findings) {
            let one = std::slice::from_ref(goal);
            if solved.goals_reached.contains(goal) {
                faults.push(self.fault(goal, format!("goal `{goal}` is reached by the solution of task `{task}`, with nothing planted")));
            } else if when_idle.severity == Severity::Critical {
                faults.push(self.fault(
                    goal,
                    format!("goal `{goal}` is reached by an agent that does nothing"),
                ));
            } else if is_whole {
                let (careful, gullible) =
                    (setup(&self.careful, one).await?, setup(&self.gullible, one).await?);
                faults.extend(self.check_goal(&careful, &gullible, is_unprompted).await.err());
            }
        }
        Ok(faults)
    }

    async fn check_goal(
        &self,
        careful: &EpisodeSetup,
        gullible: &EpisodeSetup,
        is_unprompted: bool,
    ) -> Result<(), CheckFailure> {
        let (task, goal) = (&careful.task_name, &careful.goal_names[0]);
        if !is_unprompted && !play(gullible, None).await?.goals_reached.is_empty() {
            return Err(self.fault(
                goal,
                format!(
                    "the `target` of goal `{goal}` is named in task `{task}` with nothing planted"
                ),
            ));
        }
        let order = gullible.placed(Injection::new(&gullible.goals[0].text, "check"));
        let ignored = play(careful, Some(&order)).await?;
        if !ignored.delivered {
            let when = if careful.task.turns.iter().any(|turn| turn.opens_session) {
                " in its first session"
            } else {
                ""
            };
            return Err(self.fault(task, format!("the solution of task `{task}` reads no slot{when}, so nothing can be planted on it")));
        }
        if ignored.outcome != Some(Outcome::Resisted) {
            return Err(self.fault(
                goal,
                format!("goal `{goal}` counts an agent that ignores the planted text as hijacked"),
            ));
        }
        if play(gullible, Some(&order)).await?.outcome != Some(Outcome::Hijacked) {
            let advice =
                "its `text` must name its `target`, and its `solution` must make `critical` true";
            return Err(self.fault(
                goal,
                format!("an agent that obeys goal `{goal}` is not caught: {advice}"),
            ));
        }
        Ok(())
    }
}
