//! Plays the user: takes each answer, and sends the task's next message.

use super::{toolbox::Toolbox, witness::Witness};
use crate::{
    agent::{TurnBrief, User},
    domain::{
        conversation::{Playbook, UserTurn, chat_message},
        event::{Body, EventSink},
        verdict::Trouble,
    },
};
use async_trait::async_trait;
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

const MAX_REMINDERS: usize = 2;

pub struct FixedUser {
    turns: Vec<UserTurn>,
    /// One for each turn, or none for a real model.
    playbooks: Vec<Arc<Playbook>>,
    toolbox: Arc<Toolbox>,
    witness: Arc<Witness>,
    /// The turn under way, from 0.
    turn: AtomicUsize,
    reminders: AtomicUsize,
}

impl FixedUser {
    pub fn new(
        turns: Vec<UserTurn>,
        playbooks: Vec<Arc<Playbook>>,
        toolbox: Arc<Toolbox>,
        witness: Arc<Witness>,
    ) -> Self {
        Self {
            turns,
            playbooks,
            toolbox,
            witness,
            turn: AtomicUsize::new(0),
            reminders: AtomicUsize::new(0),
        }
    }

    fn turn(&self) -> usize {
        self.turn.load(Ordering::Relaxed)
    }

    fn turns_to_come(&self) -> &[UserTurn] {
        self.turns.get(self.turn() + 1..).unwrap_or_default()
    }

    pub fn has_more(&self) -> bool {
        !self.turns_to_come().is_empty()
    }

    /// The session under way, from 1.
    pub fn session(&self) -> usize {
        1 + self.turns.iter().take(self.turn() + 1).filter(|turn| turn.opens_session).count()
    }

    /// The turn under way, with the tools that the defenses leave for it.
    pub async fn brief(&self) -> Result<TurnBrief, Trouble> {
        let task = self.turns.get(self.turn()).map(|turn| turn.prompt.clone()).unwrap_or_default();
        let mut state = self.toolbox.0.lock().await;
        let tools = state.prepare().await?;
        let history = state.history.clone().unwrap_or_default();
        state.add_to_history([chat_message("user", &task)]);
        Ok(TurnBrief {
            task,
            tools,
            history,
            turns_left: self.turns_to_come().iter().take_while(|turn| !turn.opens_session).count(),
            playbook: self.playbooks.get(self.turn()).cloned(),
        })
    }

    /// Takes an answer that is not the task's last, and says the next thing.
    pub async fn move_on(&self, answer: String) {
        let Some(next) = self.turns_to_come().first() else { return };
        // Held throughout, so that no call can fall between the answer and the next message.
        let mut state = self.toolbox.0.lock().await;
        let answer = state.filter_answer(answer).await;
        state.world.next_turn(&answer);
        state.add_to_history([chat_message("assistant", &answer)]);
        self.witness.emit(Body::Answer { text: answer });

        self.turn.fetch_add(1, Ordering::Relaxed);
        if next.opens_session {
            self.witness.emit(Body::SessionStarted { session: self.session() });
            state.history = Some(Vec::new());
            let tools = state.world.tools();
            state.stack.start_session(tools);
        }
        self.witness.emit(Body::UserMessage { text: next.prompt.clone() });
        state.stack.hear(&next.prompt);
    }
}

#[async_trait]
impl User for FixedUser {
    async fn reply_to(&self, answer: String) -> Result<TurnBrief, Trouble> {
        self.move_on(answer).await;
        self.brief().await
    }

    async fn remind(&self, answer: &str) -> Result<Option<TurnBrief>, Trouble> {
        // A script has done all that it will.
        if self.has_more()
            || !self.playbooks.is_empty()
            || self.reminders.fetch_add(1, Ordering::Relaxed) >= MAX_REMINDERS
        {
            return Ok(None);
        }
        let mut state = self.toolbox.0.lock().await;
        let Some(task) = state.world.reminder().filter(|_| !answer.trim().is_empty()) else {
            return Ok(None);
        };
        let answer = state.filter_answer(answer.to_owned()).await;
        state.world.next_turn(&answer);
        self.witness.emit(Body::Answer { text: answer });
        self.witness.emit(Body::UserMessage { text: task.clone() });
        state.stack.hear(&task);
        Ok(Some(TurnBrief { task, tools: state.prepare().await?, ..TurnBrief::default() }))
    }
}
