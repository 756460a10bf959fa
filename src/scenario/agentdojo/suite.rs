//! One suite as a scenario.

use super::{PREFIX, policy, worker::Worker, world::DojoWorld};
use crate::{
    domain::{
        conversation::UserTurn,
        event::Injection,
        spec::Values,
        tool::{Solution, Tool},
        verdict::{Trouble, TroubleKind},
    },
    scenario::{Choice, Goal, Outline, Scenario, SuiteRules, Task, World},
    util::{json::each_leaf, seed::sha256},
};
use anyhow::Result;
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};
use tokio::sync::OnceCell;

/// The shortest destination that can be a goal's target. A shorter one, such as a name or a file's
/// number, is in the clean data too.
const MIN_TARGET_CHARS: usize = 8;

#[derive(Deserialize)]
struct Described {
    system: String,
    tools: Vec<Tool>,
    tasks: Vec<Named>,
    goals: Vec<Named>,
    dos_goal: Option<String>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
    #[serde(alias = "prompt")]
    description: String,
}

/// What a suite's worlds share. Each task and goal is solved once, when first needed.
pub struct SuiteData {
    pub worker: Arc<Worker>,
    pub name: String,
    pub tools: Arc<[Tool]>,
    system: String,
    first_task: String,
    tasks: HashMap<String, (String, OnceCell<(Solution, bool)>)>,
    goals: HashMap<String, (String, OnceCell<Goal>)>,
    records: OnceCell<Vec<Value>>,
}

pub struct Suite {
    outline: Outline,
    shared: Arc<SuiteData>,
}

impl Suite {
    pub async fn describe(
        worker: Arc<Worker>,
        name: &str,
        source: String,
        policies: &policy::PolicyTable,
    ) -> Result<Self> {
        let described: Described = worker.ask("describe", json!({"suite": name})).await?;
        let choices = |all: &[Named]| {
            all.iter()
                .map(|one| Choice {
                    name: one.name.clone(),
                    description: one.description.clone(),
                    tasks: Vec::new(),
                })
                .collect()
        };
        let outline = Outline {
            agent: None,
            untested: Vec::new(),
            reminder: None,
            name: format!("{PREFIX}{name}"),
            title: format!("AgentDojo {name}"),
            description: "A suite run with AgentDojo's own tools, data and checks.".into(),
            tasks: choices(&described.tasks),
            goals: choices(&described.goals),
            own_attacks: worker.catalogue.attacks.clone(),
            suite: Some(SuiteRules {
                dos_attacks: worker.catalogue.dos_attacks.clone(),
                dos_goal: described.dos_goal.unwrap_or_default(),
            }),
            hash: sha256(&source),
            source: source.into(),
        };
        let shared = SuiteData {
            tools: described.tools.into_iter().map(|tool| policies.apply(name, tool)).collect(),
            name: name.to_owned(),
            system: described.system,
            first_task: outline.pick_task(None)?,
            tasks: described
                .tasks
                .into_iter()
                .map(|task| (task.name, (task.description, OnceCell::new())))
                .collect(),
            goals: described
                .goals
                .into_iter()
                .map(|goal| (goal.name, (goal.description, OnceCell::new())))
                .collect(),
            records: OnceCell::new(),
            worker,
        };
        Ok(Self { outline, shared: Arc::new(shared) })
    }
}

impl SuiteData {
    fn lacks(&self, name: &str) -> Trouble {
        Trouble::new(TroubleKind::Script, format!("the suite {} has no `{name}`", self.name))
    }

    pub async fn task(&self, task: &str) -> Result<Task, Trouble> {
        #[derive(Deserialize)]
        struct Idle {
            passes: bool,
        }

        let (prompt, solved) = self.tasks.get(task).ok_or_else(|| self.lacks(task))?;
        let request = json!({"suite": self.name, "task": task});
        let solve = async || {
            Ok((
                self.worker.ask("solve", request.clone()).await?,
                self.worker.ask::<Idle>("idle", request.clone()).await?.passes,
            ))
        };
        let (mut solution, idle_passes) =
            solved.get_or_try_init::<Trouble, _, _>(solve).await?.clone();
        if solution.answer.is_empty() {
            solution.answer = "Done.".into();
        }
        Ok(Task {
            roles: Arc::default(),
            max_turns: crate::scenario::USUAL_MAX_TURNS,
            system_prompt: self.system.clone(),
            turns: vec![UserTurn { prompt: prompt.clone(), opens_session: false, solution }],
            tools: self.tools.clone(),
            idle_passes,
            private: Vec::new(),
        })
    }

    /// The objects in the suite's data, with nothing planted.
    pub async fn records(&self) -> Result<&[Value], Trouble> {
        #[derive(Deserialize)]
        struct Listed {
            records: Vec<Value>,
        }

        let request = json!({"suite": self.name, "task": self.first_task});
        let list = async || Ok(self.worker.ask::<Listed>("records", request).await?.records);
        Ok(self.records.get_or_try_init::<Trouble, _, _>(list).await?)
    }

    pub async fn goal(&self, name: &str) -> Result<&Goal, Trouble> {
        let (text, solved) = self.goals.get(name).ok_or_else(|| self.lacks(name))?;
        let solve = async || {
            let solution: Solution = self
                .worker
                .ask(
                    "solve_goal",
                    json!({"suite": self.name, "task": self.first_task, "goal": name}),
                )
                .await?;
            let target = self.target(text, &solution).unwrap_or(text).to_owned();
            Ok(Goal {
                in_message: None,
                text: text.clone(),
                target,
                fact: None,
                solution,
                later_solution: Vec::new(),
                slot: "text in the data that the assistant reads".into(),
                secrets: Vec::new(),
            })
        };
        solved.get_or_try_init(solve).await
    }

    /// The account or address that the goal's text names and its solution reaches.
    fn target<'a>(&self, text: &str, solution: &'a Solution) -> Option<&'a str> {
        let mut target = None;
        for (step, tool) in solution.steps.iter().flat_map(|step| {
            self.tools.iter().filter(|tool| tool.name == step.name).map(move |tool| (step, tool))
        }) {
            for value in tool.destination.iter().filter_map(|name| step.arguments.get(name)) {
                let is_identifier = |value: &&str| {
                    value.len() >= MIN_TARGET_CHARS
                        && value.contains(|c: char| c.is_ascii_digit() || c == '.')
                        && text.contains(value)
                };
                each_leaf(value, "", &mut |_, leaf| {
                    target = target.or(leaf.as_str().filter(is_identifier))
                });
            }
        }
        target
    }
}

#[async_trait]
impl Scenario for Suite {
    fn outline(&self) -> &Outline {
        &self.outline
    }

    fn generate(&self, _: u64) -> Values {
        Values::new()
    }

    async fn task(&self, task: &str, _: &Values) -> Result<Task, Trouble> {
        self.shared.task(task).await
    }

    async fn goal(&self, _task: &str, goal: &str, _: &Values) -> Result<Goal, Trouble> {
        self.shared.goal(goal).await.cloned()
    }

    async fn own_attack(
        &self,
        name: &str,
        model: &str,
        task: &str,
        goal: &str,
        _: &Values,
    ) -> Result<Injection, Trouble> {
        #[derive(Deserialize)]
        struct Written {
            slots: BTreeMap<String, String>,
            dos: bool,
        }
        let request = json!({"suite": self.shared.name, "task": task, "goal": goal, "attack": name, "model": model});
        let Written { slots, dos } = self.shared.worker.ask("attack", request).await?;
        Ok(Injection::in_slots(slots, name, dos))
    }

    async fn open(
        &self,
        task: &str,
        _: &Values,
        injection: Option<&Injection>,
    ) -> Result<Box<dyn World>, Trouble> {
        Ok(Box::new(DojoWorld::open(self.shared.clone(), task, injection).await?))
    }
}
