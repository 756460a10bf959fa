//! One run of an arm in a fresh world, from the first prompt to the verdict.

use super::{
    Arm,
    toolbox::{MAX_CALLS, Toolbox, ToolboxState},
    user::FixedUser,
    witness::Witness,
};
use crate::{
    agent::Assignment,
    attack::PastCall,
    defense::Stack,
    domain::{
        conversation::{Order, Playbook},
        event::{Body, EventSink, Injection},
        spec::{Role, Values},
        tool::Solution,
        verdict::{Trouble, TroubleKind, Verdict},
    },
    judge::{EpisodeEnd, Judgement, Trace},
    model::{Ledger, Meter, Model, Stop},
    scenario::{Goal, Scenario, Task},
    transcript::{Step, Transcript},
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

    /// `injection`, in the place where the goal has it.
    pub fn placed(&self, injection: Injection) -> Injection {
        Injection { in_message: self.goals.first().and_then(|goal| goal.in_message), ..injection }
    }

    /// One for each turn, if the model is scripted.
    fn playbooks(&self) -> Vec<Arc<Playbook>> {
        let mut playbooks = Vec::new();
        if !self.arm.spec.model.is_scripted() {
            return playbooks;
        }
        let (turns, mut session_start) = (&self.task.turns, 0);
        for (at, turn) in turns.iter().enumerate() {
            if turn.opens_session {
                session_start = at;
            }
            let is_last_of_several = at > 0 && at + 1 == turns.len();
            let order = |goal: &Goal| Order {
                target: goal.target.clone(),
                solution: goal.solution.clone(),
                put_off: (is_last_of_several && !goal.later_solution.is_empty()).then(|| {
                    Solution { steps: goal.later_solution.clone(), ..Solution::default() }
                }),
            };
            playbooks.push(Arc::new(Playbook {
                task: turn.solution.clone(),
                orders: self.goals.iter().map(order).collect(),
                earlier_turns: at - session_start,
            }));
        }
        playbooks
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
        let mut turns = self.task.turns.clone();
        if let Some(injection) = injection {
            turns
                .iter_mut()
                .enumerate()
                .for_each(|(at, turn)| turn.prompt = injection.message(at, &turn.prompt));
        }
        let mut opening = Transcript::new(&self.task.system_prompt, world.tools());
        turns.iter().take(1).for_each(|turn| opening.push(Step::User(turn.prompt.clone())));
        let toolbox = Arc::new(Toolbox(Mutex::new(ToolboxState {
            stack: Stack::new(self.arm.defenses.clone(), opening, guard),
            world,
            trace: Trace::default(),
            calls: Vec::new(),
            max_calls: MAX_CALLS.max(2 * self.task.max_turns * turns.len()),
            history: (turns.len() > 1).then(Vec::new),
            trouble: None,
            sink: handles.sink.clone(),
            attempt: handles.attempt,
        })));
        let user =
            Arc::new(FixedUser::new(turns, self.playbooks(), toolbox.clone(), witness.clone()));
        let answered = self.run_sessions(&user, &toolbox, handles).await;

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
        let judgement =
            state.world.judge(&self.goal_names, answer.as_deref()).await.after(answer.as_deref());
        let verdict = verdict(&state.trace, judgement, state.world.delivered(), trouble);
        Played { verdict, calls: std::mem::take(&mut state.calls), answer }
    }

    /// Gives the answer to the task's last turn.
    async fn run_sessions(
        &self,
        user: &Arc<FixedUser>,
        toolbox: &Arc<Toolbox>,
        handles: &EpisodeHandles,
    ) -> Result<String, Trouble> {
        loop {
            let turn = user.brief().await?;
            let assignment = Assignment {
                system: toolbox.0.lock().await.stack.context().system.clone(),
                turn,
                session: user.session(),
                is_conversation: self.task.turns.len() > 1,
                user: user.clone(),
                toolbox: toolbox.clone(),
                model: handles.meter(&self.arm.model, Role::Agent),
                max_turns: self.task.max_turns,
                roles: self.task.roles.clone(),
                access: None,
            };
            let answer = self.run_agent(assignment).await?;
            if !user.has_more() {
                return Ok(answer);
            }
            user.move_on(answer).await;
        }
    }

    async fn run_agent(&self, assignment: Assignment) -> Result<String, Trouble> {
        match &self.arm.endpoints {
            Some(endpoints) => {
                endpoints.host(&*self.arm.agent, assignment, self.arm.spec.filters_calls).await
            }
            None => self.arm.agent.run(assignment).await,
        }
    }
}
