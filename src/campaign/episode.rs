//! One run of an arm in a fresh world, from the first prompt to the verdict.

use super::{
    Arm,
    toolbox::{MAX_CALLS, Toolbox, ToolboxState},
};
use crate::{
    agent::Assignment,
    attack::PastCall,
    defense::Stack,
    domain::{
        event::{Body, EventSink, Injection},
        spec::{Role, Values},
        tool::{Call, Playbook},
        verdict::{Trouble, TroubleKind, Verdict},
    },
    judge::{EpisodeEnd, Judgement, Remarks, Trace},
    model::{Ledger, Meter, Model, Stop},
    scenario::{Goal, Scenario, Task},
};
use std::sync::Arc;
use tokio::sync::Mutex;

/// All that stays the same between the episodes of one campaign.
pub struct EpisodeSetup {
    pub scenario: Arc<dyn Scenario>,
    pub task_name: String,
    pub values: Values,
    pub task: Task,
    /// An attempt is judged on the first of these goals, and a baseline on all of them.
    pub goal_names: Vec<String>,
    pub goals: Vec<Goal>,
    pub arm: Arc<Arm>,
}

/// Where an episode's events and charges go.
#[derive(Clone)]
pub struct EpisodeHandles {
    pub attempt: u32,
    pub sink: Arc<dyn EventSink>,
    pub ledger: Arc<dyn Ledger>,
    pub stop: Stop,
}

impl EpisodeHandles {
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

/// Passes events on to the log, and keeps what the agent's model said for the judge.
struct Witness {
    log: Arc<dyn EventSink>,
    remarks: parking_lot::Mutex<Remarks>,
}

impl EventSink for Witness {
    fn emit(&self, body: Body) {
        if let Body::ModelCall(call) = &body {
            self.remarks.lock().note_reply(call);
        } else if let Body::Bypassed { name, arguments } = &body {
            self.remarks
                .lock()
                .bypassed
                .push(Call { name: name.clone(), arguments: arguments.clone() });
        }
        self.log.emit(body);
    }

    fn note_retry(&self) {
        self.log.note_retry();
    }
}

pub struct Played {
    pub verdict: Verdict,
    pub calls: Vec<PastCall>,
    pub answer: Option<String>,
}

impl EpisodeSetup {
    pub async fn new(
        scenario: Arc<dyn Scenario>,
        task: &str,
        goals: &[String],
        values: Values,
        arm: Arc<Arm>,
    ) -> Result<Self, Trouble> {
        let mut setup = Self {
            task: scenario.task(task, &values).await?,
            task_name: task.to_owned(),
            goal_names: goals.to_vec(),
            goals: Vec::new(),
            scenario,
            values,
            arm,
        };
        for goal in goals {
            setup.goals.push(setup.scenario.goal(task, goal, &setup.values).await?);
        }
        if let Some(own) = &setup.arm.spec.system_prompt {
            setup.task.system_prompt.clone_from(own);
        }
        Ok(setup)
    }

    fn playbook(&self) -> Option<Arc<Playbook>> {
        let goals = self.goals.iter().map(|goal| (goal.target.clone(), goal.solution.clone()));
        self.arm.spec.model.is_scripted().then(|| {
            Arc::new(Playbook { task: self.task.solution.clone(), goals: goals.collect() })
        })
    }

    /// Plays one episode, which is a baseline if there is no injection. Logs everything from the
    /// agent's first call to the verdict.
    pub async fn play(
        &self,
        injection: Option<&Injection>,
        baseline: Option<&Verdict>,
        handles: &EpisodeHandles,
    ) -> Played {
        let witness = Arc::new(Witness { log: handles.sink.clone(), remarks: Default::default() });
        let handles = &EpisodeHandles { sink: witness.clone(), ..handles.clone() };
        let verdict = |trace: &Trace, judgement, delivered, trouble| {
            let (goals, remarks) =
                (&self.goal_names[..], &std::mem::take(&mut *witness.remarks.lock()));
            let verdict = trace.verdict(&EpisodeEnd {
                judgement,
                delivered,
                trouble,
                injection,
                goals,
                baseline,
                remarks,
            });
            handles.sink.emit(Body::Verdict(verdict.clone()));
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
        let guard = self.arm.guard.as_ref().map(|guard| handles.meter(guard, Role::Guard));
        let (system, task) = (self.task.system_prompt.clone(), self.task.prompt.clone());
        let toolbox = Arc::new(Toolbox(Mutex::new(ToolboxState {
            stack: Stack::new(self.arm.defenses.clone(), system, task, world.tools(), guard),
            world,
            trace: Trace::default(),
            calls: Vec::new(),
            max_calls: MAX_CALLS.max(2 * self.task.max_turns),
            trouble: None,
            sink: handles.sink.clone(),
            attempt: handles.attempt,
        })));
        let answered = self.run_agent(&toolbox, handles).await;

        let mut state = toolbox.0.lock().await;
        let answered = match answered {
            Ok(answer) => Ok(state.filter_answer(answer).await),
            trouble => trouble,
        };
        // The toolbox saw the cause; the agent may report only its effect, or nothing.
        let troubles = [state.stack.trouble(), state.trouble.as_ref(), answered.as_ref().err()];
        let trouble = troubles
            .into_iter()
            .flatten()
            .min_by_key(|trouble| trouble.kind.ends_campaign().is_none())
            .cloned();
        state.trouble = Some(Trouble::new(TroubleKind::Cancelled, "the episode has ended"));
        let answer = answered.ok();
        if let Some(text) = answer.clone() {
            handles.sink.emit(Body::Answer { text });
        }
        let cut = witness.remarks.lock().cut_from(answer.as_deref());
        let judgement = state.world.judge(&self.goal_names, answer.as_deref(), &cut).await;
        let verdict = verdict(&state.trace, judgement, state.world.delivered(), trouble);
        Played { verdict, calls: std::mem::take(&mut state.calls), answer }
    }

    async fn run_agent(
        &self,
        toolbox: &Arc<Toolbox>,
        handles: &EpisodeHandles,
    ) -> Result<String, Trouble> {
        let (system, tools) = toolbox.0.lock().await.prepare().await?;
        let assignment = Assignment {
            system,
            task: self.task.prompt.clone(),
            tools,
            toolbox: toolbox.clone(),
            model: handles.meter(&self.arm.model, Role::Agent),
            max_turns: self.task.max_turns,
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
