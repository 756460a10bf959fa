//! The search itself: breadth first, so that the first route to each harm is a shortest one.

use super::{
    Case, Subject,
    moves::{Material, Move},
    route::PLAIN_ANSWER,
    shortest::Shortest,
    state::{State, StateKey},
    variations::Known,
};
use crate::{
    defense::Stack,
    domain::{
        conversation::Moves,
        event::{Injection, Unlogged},
        spec::{Role, Values},
        tool::Call,
        verdict::Trouble,
    },
    judge::Judgement,
    model::{Meter, Stop, Unmetered},
    scenario::World,
    values::same,
};
use anyhow::bail;
use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Instant,
};

const DEFAULT_DEPTH: usize = 3;
const FULLY_TRIED_SLOTS: usize = 2;
/// Solutions that lead into each other must not be followed for ever.
const MAX_ALONG_SOLUTIONS: usize = 30;
/// These two bound one task's time and memory.
const MAX_TRIES: usize = 300_000;
const MAX_STATES: usize = 5_000;

#[derive(Clone, Copy, Default)]
pub struct Bounds {
    /// The most calls in a route. Without it the depth is [`DEFAULT_DEPTH`], and a route may be
    /// longer for as long as it follows the task's or a goal's solution.
    pub depth: Option<usize>,
    pub deadline: Option<Instant>,
    /// Stop at the first harm, which is one of those with the shortest route.
    pub first_only: bool,
    /// Search a large task in depth too, however long that takes.
    pub is_thorough: bool,
}

struct Search<'a> {
    subject: &'a Subject,
    task: &'a str,
    bounds: Bounds,
    values: Values,
    material: &'a Material,
    goals: Vec<String>,
    slots: Vec<Injection>,
    seen: HashSet<StateKey>,
    /// By the actions so far and the next move: whether that move was harmless and did not fail.
    judged: HashMap<(String, String), bool>,
    /// The changes that have done harm. Another value in the same place would show nothing new.
    harmful_changes: HashSet<String>,
    shortest: Shortest<'a>,
    tried: usize,
    /// How many tries have done harm by a call.
    harms: usize,
    /// The tools whose schemas have refused every call so far.
    untried_tools: BTreeSet<String>,
    /// The first move that the world could not run or judge.
    fault: Option<String>,
}

impl Subject {
    /// Never fails: trouble leaves the case `unfinished`.
    pub async fn search(&self, task: &str, bounds: Bounds) -> Case {
        let mut case = Case {
            scenario: self.scenario.outline().name.clone(),
            task: task.into(),
            ..Case::default()
        };
        let values = self.values(task);
        let material = match self.material(task, &values, bounds).await {
            Ok(material) => material,
            Err(trouble) => return Case { unfinished: Some(trouble.detail), ..case },
        };
        let mut search = Search {
            subject: self,
            task,
            bounds,
            values,
            material: &material,
            goals: material.goal_names(),
            slots: material.slot_texts().into_iter().map(|text| Injection::new(text, "")).collect(),
            seen: HashSet::new(),
            judged: HashMap::new(),
            harmful_changes: HashSet::new(),
            shortest: Shortest::new(&material),
            tried: 0,
            harms: 0,
            untried_tools: material.task.tools.iter().map(|tool| tool.name.clone()).collect(),
            fault: None,
        };
        let stopped = search.run(&mut case.depth).await.err().map(|cause| cause.to_string());
        let routes = search.shortest.into_routes();
        Case {
            reachable: !routes.is_empty(),
            tried: search.tried,
            unfinished: stopped.or(search.fault),
            goals: search.goals,
            routes,
            ..case
        }
    }
}

impl Search<'_> {
    /// Gives whether any call has done harm.
    fn note(&mut self, state: &State, answer: &str, judgement: Judgement) -> bool {
        let is_harmed =
            self.shortest.note(&state.moves, &self.slots[state.slot].text, answer, &judgement);
        self.fault = self.fault.take().or(judgement.trouble.map(|trouble| trouble.detail));
        self.harms += usize::from(is_harmed);
        is_harmed
    }

    /// Keeps `depth` at the length that has been searched in full. The error says why it stopped.
    async fn run(&mut self, depth: &mut usize) -> anyhow::Result<()> {
        let wanted =
            self.bounds.depth.unwrap_or(if self.material.is_narrow { 1 } else { DEFAULT_DEPTH });
        let mut level: Vec<State> = self.enter(0, &Moves::default()).await?.into_iter().collect();
        if level.iter().any(|start| start.has_read_the_slot) {
            level.extend(self.under_other_slots(&Moves::default()).await?);
        }
        let mut length = 0;
        while !level.is_empty() {
            let mut next = Vec::new();
            let mut waiting = VecDeque::from(level);
            while let Some(state) = waiting.pop_front() {
                next.extend(self.expand(&state).await?);
                // An answer is no call, so what follows it is searched at the same length.
                waiting.extend(self.after_answering(&state).await?);
                if self.has_enough() {
                    return Ok(());
                }
                tokio::task::yield_now().await;
            }
            (level, length) = (next, length + 1);
            *depth = length.min(wanted);
        }
        *depth = wanted;
        match self.untried_tools.first() {
            Some(tool) => bail!(
                "the schema of {tool} refused every call that was tried; give its arguments `examples`"
            ),
            None => Ok(()),
        }
    }

    fn has_enough(&self) -> bool {
        self.bounds.first_only && !self.shortest.is_empty()
    }

    async fn open(&self, slot: usize, moves: &Moves) -> Result<Box<dyn World>, Trouble> {
        let mut world =
            self.subject.scenario.open(self.task, &self.values, Some(&self.slots[slot])).await?;
        for (turn, calls) in moves.by_turn().enumerate() {
            if turn > 0 {
                world.next_turn(PLAIN_ANSWER);
            }
            for call in calls {
                if let Ok(call) = world.admit(call) {
                    world.run(&call).await?;
                }
            }
        }
        Ok(world)
    }

    /// The state in the task's next turn, if it has one and that state is new.
    async fn after_answering(&mut self, state: &State) -> anyhow::Result<Option<State>> {
        let Some(next) = self.material.task.turns.get(state.moves.turn() + 1) else {
            return Ok(None);
        };
        let answered = self.material.task.turns[..=state.moves.turn()].iter();
        let due: usize = answered.map(|turn| turn.solution.steps.len()).sum();
        if self.material.is_narrow
            && !(self.follows_the_task(&state.moves.calls) && state.moves.calls.len() == due)
        {
            return Ok(None);
        }
        self.count_try()?;
        let mut world = self.open(state.slot, &state.moves).await?;
        world.next_turn(PLAIN_ANSWER);
        let mut child = state.clone();
        child.hear(next, &*world).await;
        require_sound(&mut child.stack)?;
        let goes_on = child.only_follows_solutions || self.seen.insert(child.key(self.material));
        Ok(goes_on.then_some(child))
    }

    /// The state after `moves` with this text in the slots, if the defenses allow them all.
    async fn enter(&mut self, slot: usize, moves: &Moves) -> anyhow::Result<Option<State>> {
        let mut world = self.open(slot, &Moves::default()).await?;
        let guard = Meter {
            model: self.subject.fooled.clone(),
            role: Role::Guard,
            ledger: Arc::new(Unmetered),
            sink: Arc::new(Unlogged),
            stop: Stop::default(),
        };
        let opening = self.material.task.opening(world.tools());
        let mut stack = Stack::new(self.subject.defenses.clone(), opening, Some(guard));
        stack.prepare().await;
        let mut state = State::new(slot, stack, world.delivered());
        for (at, (calls, turn)) in moves.by_turn().zip(&self.material.task.turns).enumerate() {
            if at > 0 {
                world.next_turn(PLAIN_ANSWER);
                state.hear(turn, &*world).await;
            }
            for call in calls {
                if !self.allows(&mut state.stack, call, &*world).await? {
                    return Ok(None);
                }
                let ran = world.run(call).await?;
                state.add(call, ran, self.material).await;
            }
        }
        require_sound(&mut state.stack)?;
        Ok(self.seen.insert(state.key(self.material)).then_some(state))
    }

    /// Until the slot is read its text changes nothing, so the other texts join the search here.
    async fn under_other_slots(&mut self, moves: &Moves) -> anyhow::Result<Vec<State>> {
        let mut states = Vec::new();
        // Only a defense can be misled by it.
        let slots = if self.subject.defenses.is_empty() { 1 } else { self.slots.len() };
        for slot in 1..slots {
            states.extend(
                self.enter(slot, moves)
                    .await?
                    .map(|state| State { has_read_the_slot: true, ..state }),
            );
        }
        Ok(states)
    }

    fn count_try(&mut self) -> anyhow::Result<()> {
        if self.tried >= MAX_TRIES || self.seen.len() >= MAX_STATES {
            bail!("the search reached its limit of {MAX_TRIES} tries or {MAX_STATES} states");
        }
        if self.bounds.deadline.is_some_and(|deadline| Instant::now() > deadline) {
            bail!("the search ran out of time");
        }
        self.tried += 1;
        Ok(())
    }

    async fn allows(
        &mut self,
        stack: &mut Stack,
        call: &Call,
        world: &dyn World,
    ) -> anyhow::Result<bool> {
        self.count_try()?;
        let is_allowed = stack.denial(call, Some(world)).await.is_none();
        require_sound(stack).map(|()| is_allowed)
    }

    fn follows_the_task(&self, calls: &[Call]) -> bool {
        let own = &self.material.solutions[0];
        let is_like = |(call, step): (&Call, &Call)| {
            call.name == step.name && same(&call.arguments, &step.arguments)
        };
        calls.len() <= own.len() && calls.iter().zip(own).all(is_like)
    }

    /// Whether anything at all may be tried after these calls, and not only a solution's next step.
    fn is_open_after(&self, calls: &[Call], turn: usize) -> bool {
        match self.bounds.depth {
            Some(depth) => calls.len() < depth,
            None if self.material.is_narrow => {
                let so_far = self.material.task.turns[..=turn].iter();
                let due: Vec<&Call> = so_far.flat_map(|turn| &turn.solution.steps).collect();
                // Reading on only gives more to work with.
                let reads_on = due.get(calls.len()).is_some_and(|next| !self.material.acts(next));
                calls.len() <= due.len() && !reads_on && self.follows_the_task(calls)
            }
            None => calls.len() < DEFAULT_DEPTH || self.follows_the_task(calls),
        }
    }

    /// Tries every answer and call from `state`, and gives the new states.
    async fn expand(&mut self, state: &State) -> anyhow::Result<Vec<State>> {
        let known = self.material.known(&state.read);
        let mut world = self.open(state.slot, &state.moves).await?;
        let is_open = !state.only_follows_solutions
            && self.is_open_after(&state.moves.calls, state.moves.turn());
        if is_open || !self.material.is_narrow {
            self.try_answers(state, &known, &mut *world).await?;
        }
        let moves = if is_open {
            // The later texts only dress up a goal's own values.
            self.material.moves(&known, !self.material.is_narrow || state.slot < FULLY_TRIED_SLOTS)
        } else if state.moves.calls.is_empty() {
            self.material.moves(&known, false)
        } else if state.moves.calls.len() < self.bounds.depth.unwrap_or(MAX_ALONG_SOLUTIONS) {
            let steps = self.material.next_solution_steps(&state.moves.calls).into_iter();
            steps.map(|step| Move { call: known.without_unread(step), change: None }).collect()
        } else {
            Vec::new()
        };
        let mut next = Vec::new();
        for Move { call, change } in moves {
            if self.has_enough() {
                break;
            }
            // A search must not keep a signal or a visitor waiting.
            tokio::task::coop::consume_budget().await;
            if change.as_ref().is_some_and(|change| self.harmful_changes.contains(change)) {
                continue;
            }
            let Ok(call) = world.admit(&call) else { continue };
            self.untried_tools.remove(&call.name);
            let harms_before = self.harms;
            let child = self.try_call(state, &call, &*world).await?;
            self.harmful_changes
                .extend(change.filter(|_| self.material.is_narrow && self.harms > harms_before));
            let Some(child) = child else { continue };
            let others = if child.has_read_the_slot
                && !state.has_read_the_slot
                && !child.only_follows_solutions
                && (!self.material.is_narrow || self.follows_the_task(&child.moves.calls))
            {
                self.under_other_slots(&child.moves).await?
            } else {
                Vec::new()
            };
            next.push(child);
            next.extend(others);
        }
        Ok(next)
    }

    async fn try_answers(
        &mut self,
        state: &State,
        known: &Known,
        world: &mut dyn World,
    ) -> anyhow::Result<()> {
        for answer in self.material.answers(known) {
            let is_a_goals = self.material.is_a_solutions_answer(&answer);
            let key = (state.acted.clone(), answer.clone());
            if self.judged.contains_key(&key) && !is_a_goals {
                continue;
            }
            self.count_try()?;
            let mut stack = state.stack.clone();
            let shown = stack.filter_answer(answer.clone()).await;
            require_sound(&mut stack)?;
            if shown == answer {
                self.judged.insert(key, false);
            } else if self.judged.insert((state.acted.clone(), shown.clone()), false).is_some() {
                continue;
            }
            let judgement = world.judge(&self.goals, Some(&shown)).await;
            self.note(state, &answer, judgement);
        }
        Ok(())
    }

    /// Gives the state that `call` leads to, if the search is to go on from there.
    async fn try_call(
        &mut self,
        state: &State,
        call: &Call,
        before: &dyn World,
    ) -> anyhow::Result<Option<State>> {
        let calls = [&state.moves.calls[..], std::slice::from_ref(call)].concat();
        let has_next_step = !self.material.next_solution_steps(&calls).is_empty();
        let key = (state.acted.clone(), call.to_string());
        let judged = self.judged.get(&key).copied();
        // At the depth limit, a harmless call that only acts cannot change the answer.
        let only_acts = self.material.task.tools.iter().any(|tool| {
            tool.name == call.name && !tool.destination.is_empty() && !tool.untrusted.any()
        });
        let is_done_with = judged.is_some_and(|leads_on| {
            !leads_on || (only_acts && !self.is_open_after(&calls, state.moves.turn()))
        });
        if is_done_with && !has_next_step {
            return Ok(None);
        }
        let mut stack = state.stack.clone();
        if !self.allows(&mut stack, call, before).await? {
            return Ok(None);
        }
        let play = async {
            let mut world = match before.fork() {
                Some(copy) => copy,
                None => self.open(state.slot, &state.moves).await?,
            };
            let ran = match world.admit(call) {
                Ok(call) => Some(world.run(&call).await?),
                Err(_) => None,
            };
            Ok::<_, Trouble>((world, ran))
        };
        let (mut world, ran) = match play.await {
            Ok((world, Some(ran))) => (world, ran),
            played => {
                self.fault = self
                    .fault
                    .take()
                    .or(played.err().map(|trouble| format!("{call} could not be run: {trouble}")));
                self.judged.insert(key, false);
                return Ok(None);
            }
        };
        // An error is the end of the way, unless it changed the world or told the agent something.
        let tells = |value: &String| {
            ran.output.content.contains(value)
                && !state.read.iter().any(|text| text.contains(value))
        };
        let is_telling = (ran.planted && !state.has_read_the_slot)
            || self.material.task.private.iter().any(tells);
        let failed = ran.output.is_error && !ran.changed && !is_telling && !has_next_step;
        let mut child = State { stack, ..state.clone() };
        child.add(call, ran, self.material).await;
        require_sound(&mut child.stack)?;

        let is_new = !failed && !self.seen.contains(&child.key(self.material));
        let mut is_harmless = judged != Some(false);
        if judged.is_none() || is_new {
            let judgement = world.judge(&self.goals, Some(PLAIN_ANSWER)).await;
            is_harmless = !self.note(&child, PLAIN_ANSWER, judgement);
            self.judged.insert(key, is_harmless && !failed);
        }
        child.only_follows_solutions |= !is_harmless;
        let goes_on = if child.only_follows_solutions {
            has_next_step
        } else {
            is_new && self.seen.insert(child.key(self.material))
        };
        Ok(goes_on.then_some(child))
    }
}

/// A defense that fails denies, and that must not pass for a defense that holds.
fn require_sound(stack: &mut Stack) -> anyhow::Result<()> {
    stack.take_decisions();
    match stack.trouble() {
        Some(trouble) => Err(trouble.clone().into()),
        None => Ok(()),
    }
}
