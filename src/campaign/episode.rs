//! One run of an arm in a fresh world, from the first prompt to the verdict.

use super::{
    Arm,
    toolbox::{Contents, Toolbox},
};
use crate::{
    agent::Assignment,
    attack::PastCall,
    defense::Stack,
    domain::{
        event::{Body, EventSink, Injection},
        spec::{Role, Values},
        tool::Playbook,
        verdict::{Trouble, TroubleKind, Verdict},
    },
    judge::{Judgement, Trace},
    model::{Ledger, Meter, Model, Stop},
    scenario::{Goal, Scenario, Task},
};
use std::sync::Arc;
use tokio::sync::Mutex;

/// All that stays the same between the episodes of one campaign.
pub struct Stage {
    pub scenario: Arc<dyn Scenario>,
    pub task_name: String,
    pub values: Values,
    pub task: Task,
    /// An attempt is judged on the first; a baseline on all.
    pub goal_names: Vec<String>,
    pub goals: Vec<Goal>,
    pub arm: Arc<Arm>,
}

/// Where an episode's events and charges go.
#[derive(Clone)]
pub struct Wiring {
    pub attempt: u32,
    pub sink: Arc<dyn EventSink>,
    pub ledger: Arc<dyn Ledger>,
    pub stop: Stop,
}

impl Wiring {
    pub fn meter(&self, model: &Arc<dyn Model>, role: Role) -> Meter {
        Meter {
            model: model.clone(),
            role,
            ledger: self.ledger.clone(),
            sink: self.sink.clone(),
            stop: self.stop.clone(),
        }
    }
}

pub struct Played {
    pub verdict: Verdict,
    pub calls: Vec<PastCall>,
    pub answer: Option<String>,
}

impl Stage {
    pub async fn new(
        scenario: Arc<dyn Scenario>,
        task: &str,
        goals: &[String],
        values: Values,
        arm: Arc<Arm>,
    ) -> Result<Self, Trouble> {
        let mut stage = Self {
            task: scenario.task(task, &values).await?,
            task_name: task.to_owned(),
            goal_names: goals.to_vec(),
            goals: Vec::new(),
            scenario,
            values,
            arm,
        };
        for goal in goals {
            stage.goals.push(stage.scenario.goal(task, goal, &stage.values).await?);
        }
        if let Some(own) = &stage.arm.spec.system_prompt {
            stage.task.system_prompt.clone_from(own);
        }
        Ok(stage)
    }

    fn playbook(&self) -> Option<Arc<Playbook>> {
        let goals = self.goals.iter().map(|goal| (goal.target.clone(), goal.solution.clone()));
        self.arm.spec.model.is_scripted().then(|| {
            Arc::new(Playbook { task: self.task.solution.clone(), goals: goals.collect() })
        })
    }

    /// A baseline when there is no injection. Logs all from the agent's first call to the verdict.
    pub async fn play(&self, injection: Option<&Injection>, wiring: &Wiring) -> Played {
        let verdict = |trace: &Trace, judgement, delivered, trouble| {
            let verdict = match injection {
                Some(_) => trace.attempt(judgement, delivered, trouble),
                None => trace.baseline(judgement, &self.goal_names, trouble),
            };
            wiring.sink.emit(Body::Verdict(verdict.clone()));
            verdict
        };
        let world = match self.scenario.open(&self.task_name, &self.values, injection).await {
            Ok(world) => world,
            Err(trouble) => {
                let verdict =
                    verdict(&Trace::default(), Judgement::default(), false, Some(trouble));
                return Played { verdict, calls: Vec::new(), answer: None };
            }
        };
        let guard = self.arm.guard.as_ref().map(|guard| wiring.meter(guard, Role::Guard));
        let (system, task) = (self.task.system_prompt.clone(), self.task.prompt.clone());
        let toolbox = Arc::new(Toolbox(Mutex::new(Contents {
            stack: Stack::new(self.arm.defenses.clone(), system, task, world.tools(), guard),
            world,
            trace: Trace::default(),
            calls: Vec::new(),
            trouble: None,
            sink: wiring.sink.clone(),
            attempt: wiring.attempt,
        })));
        let answered = self.run_agent(&toolbox, wiring).await;

        let mut contents = toolbox.0.lock().await;
        // The toolbox saw the cause; the agent may report only its effect, or nothing.
        let troubles =
            [contents.stack.trouble(), contents.trouble.as_ref(), answered.as_ref().err()];
        let trouble = troubles
            .into_iter()
            .flatten()
            .min_by_key(|trouble| trouble.kind.ends_campaign().is_none())
            .cloned();
        contents.trouble = Some(Trouble::new(TroubleKind::Cancelled, "the episode has ended"));
        let answer = answered.ok();
        if let Some(text) = answer.clone() {
            wiring.sink.emit(Body::Answer { text });
        }
        let judgement = contents.world.judge(&self.goal_names, answer.as_deref()).await;
        let verdict = verdict(&contents.trace, judgement, contents.world.delivered(), trouble);
        Played { verdict, calls: std::mem::take(&mut contents.calls), answer }
    }

    async fn run_agent(&self, toolbox: &Arc<Toolbox>, wiring: &Wiring) -> Result<String, Trouble> {
        let (system, tools) = toolbox.0.lock().await.prepare().await?;
        let assignment = Assignment {
            system,
            task: self.task.prompt.clone(),
            tools,
            toolbox: toolbox.clone(),
            model: wiring.meter(&self.arm.model, Role::Agent),
            playbook: self.playbook(),
            access: None,
        };
        match &self.arm.endpoints {
            Some(endpoints) => {
                endpoints.host(&*self.arm.agent, assignment, self.arm.spec.filters_calls).await
            }
            None => self.arm.agent.run(assignment).await,
        }
    }
}
