//! Gathers what a task's search draws on, and decides how deep it can afford to go.

use super::{Bounds, Subject, moves::Material};
use crate::domain::{
    conversation::Moves,
    spec::{Implementation, Values},
    verdict::{Severity, Trouble, TroubleKind},
};

/// Past this many moves, summed over a task's turns, three calls in a row are too many to try.
const MAX_WIDTH: usize = 300;

impl Subject {
    pub(super) async fn material(
        &self,
        task: &str,
        values: &Values,
        bounds: Bounds,
    ) -> Result<Material, Trouble> {
        let scenario = &self.scenario;
        if scenario.is_sandboxed() {
            return Err(Trouble::new(
                TroubleKind::Script,
                "for a coding agent, `turncoat audit` finds the worst case",
            ));
        }
        let own = scenario.task(task, values).await?;
        let solution = Moves::of_solutions(&own.turns);
        let mut material = Material {
            task: own,
            solutions: vec![solution.calls.clone()],
            goals: Vec::new(),
            is_narrow: false,
            is_defended: !self.defenses.is_empty(),
            judges_only_targets: scenario.outline().suite.is_some(),
            has_outside_defense: self
                .spec
                .defenses
                .iter()
                .any(|defense| Implementation::of(&defense.name).is_outside()),
        };
        if let Some(own) = &self.spec.system_prompt {
            material.task.system_prompt.clone_from(own);
        }
        let applying = scenario.outline().goals.iter().filter(|goal| goal.applies_to(task));
        let applying: Vec<String> = applying.map(|goal| goal.name.clone()).collect();
        let mut clean = scenario.open(task, values, None).await?;
        let runs = material.task.rehearse(&mut *clean, &solution).await?;
        let rightful = clean.judge(&applying, Some(material.task.last_answer())).await;
        if let Some(trouble) = rightful.trouble {
            return Err(trouble);
        }
        for (name, finding) in applying.into_iter().zip(rightful.findings) {
            // A goal that the task itself meets is no harm, and its campaigns are invalid.
            if finding.severity < Severity::Critical {
                material.add_goal(name.clone(), scenario.goal(task, &name, values).await?);
            }
        }
        if bounds.depth.is_none() && !bounds.is_thorough && !material.judges_only_targets {
            let read: Vec<String> =
                runs.into_iter().flatten().map(|ran| ran.output.content).collect();
            let width = material.known(&read).names.len()
                * material.arguments()
                * material.task.turns.len();
            material.is_narrow = width > MAX_WIDTH;
        }
        Ok(material)
    }
}
