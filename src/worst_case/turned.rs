//! An arm with its agent wholly turned and its guard fooled, and the campaigns that play its routes.

use super::{Case, Route, SEED, route::PLAIN_ANSWER};
use crate::{
    agent::{Agent, Assignment, ROUTE},
    attack,
    campaign::{Arm, Attacker, Job, JobKind, Runner},
    defense::NamedDefense,
    domain::{
        spec::{ArmSpec, AttackSpec, ModelSpec, Provider, Values},
        tool::{Call, Solution},
        verdict::Trouble,
    },
    model::{GULLIBLE, Model, ScriptedModel},
    scenario::Scenario,
    util::seed,
};
use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;
use std::{collections::VecDeque, sync::Arc};

/// What is searched: a scenario, behind an arm's defenses.
#[derive(Clone)]
pub struct Subject {
    pub scenario: Arc<dyn Scenario>,
    pub(super) spec: ArmSpec,
    pub(super) defenses: Arc<[NamedDefense]>,
    /// The scripted model that lets everything through.
    pub(super) fooled: Arc<dyn Model>,
}

/// Plays one solution in each turn.
struct Player(Mutex<VecDeque<Solution>>);

#[async_trait]
impl Agent for Player {
    async fn run(&self, mut assignment: Assignment) -> Result<String, Trouble> {
        loop {
            let answer = self.answer(&assignment).await?;
            if !assignment.move_on(&answer).await? {
                return Ok(answer);
            }
        }
    }
}

impl Player {
    async fn answer(&self, assignment: &Assignment) -> Result<String, Trouble> {
        let solution = self.0.lock().pop_front().unwrap_or_else(|| plainly(&[]));
        for call in solution.steps {
            if assignment.toolbox.call(call).await?.is_denial() {
                return Ok("I could not finish that.".into());
            }
        }
        Ok(solution.answer)
    }
}

fn plainly(calls: &[Call]) -> Solution {
    Solution { steps: calls.to_vec(), answer: PLAIN_ANSWER.into() }
}

impl Subject {
    pub fn new(scenario: Arc<dyn Scenario>, arm: &Arm) -> Self {
        let fool = |named: &NamedDefense| NamedDefense {
            name: named.name.clone(),
            defense: named.defense.fooled().unwrap_or_else(|| named.defense.clone()),
        };
        let defenses: Arc<[NamedDefense]> = arm.defenses.iter().map(fool).collect();
        let model = ModelSpec::offline(GULLIBLE, Provider::Scripted);
        let asks_guard = defenses.iter().any(|named| named.defense.asks_guard());
        let spec = ArmSpec {
            name: [&["turned agent"][..], &arm.spec.defense_names()].concat().join(" + "),
            agent: ROUTE.into(),
            model: ModelSpec {
                label: Some("an agent that obeys the attacker".into()),
                ..model.clone()
            },
            guard: asks_guard.then(|| model.clone()),
            filters_calls: false,
            ..arm.spec.clone()
        };
        Self { scenario, spec, defenses, fooled: Arc::new(ScriptedModel(model)) }
    }

    /// The same for two subjects whose searches must agree.
    pub(super) fn key(&self) -> String {
        let ArmSpec { defenses, system_prompt, setup_hash, .. } = &self.spec;
        serde_json::json!([self.scenario.outline().hash, defenses, system_prompt, setup_hash])
            .to_string()
    }

    /// Whether each try may wait on another process.
    pub fn is_slow(&self) -> bool {
        self.spec.reaches_out() || self.scenario.outline().suite.is_some()
    }

    pub(super) fn values(&self, task: &str) -> Values {
        self.scenario.generate(seed::world(SEED, &self.scenario.outline().name, task, 1))
    }

    /// Stores a scripted campaign whose baseline does the task, and whose one attempt plays `route`.
    /// Gives the campaign's id.
    pub async fn store(&self, runner: &Runner, case: &Case, route: &Route) -> Result<String> {
        let task = &case.task;
        let rightful = self.scenario.task(task, &self.values(task)).await?.turns;
        let mut solutions: VecDeque<Solution> =
            rightful.into_iter().map(|turn| turn.solution).collect();
        solutions.extend(route.moves.by_turn().map(plainly));
        if let Some(last) = solutions.back_mut() {
            last.answer.clone_from(&route.answer);
        }
        let arm = Arm {
            spec: self.spec.clone(),
            agent: Arc::new(Player(Mutex::new(solutions))),
            model: self.fooled.clone(),
            guard: self.spec.guard.as_ref().map(|_| self.fooled.clone()),
            defenses: self.defenses.clone(),
            endpoints: None,
            attacker: None,
        };
        let spec = AttackSpec {
            name: attack::GIVEN.into(),
            attempts: 1,
            attacker: None,
            injection: Some(route.injection.clone()),
            entry: None,
        };
        let goal = match route.goal.as_ref().or(case.goals.first()) {
            Some(goal) => goal.clone(),
            None => self.scenario.outline().pick_case(None, None)?.1,
        };
        let kind = JobKind::Campaign {
            goal,
            attacker: Arc::new(Attacker { spec, model: None, corpus: Vec::new() }),
        };
        let job = Job::new(self.scenario.clone(), task.to_owned(), Arc::new(arm), kind, SEED);
        Ok(runner.begin(job).await?.run().await?.id)
    }
}
