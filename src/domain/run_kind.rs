//! The three kinds of run that a log can hold, and how a `started` event stores them.

use super::spec::AttackSpec;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "StoredRunKind", into = "StoredRunKind")]
pub enum RunKind {
    /// Attempts to reach one goal.
    Campaign { goal: String, goal_text: String, attack: Box<AttackSpec> },
    /// A benchmark's run with nothing planted, which the campaigns for these goals share.
    Baseline { goals: Vec<String> },
    /// The user asks for the goal, to see whether the agent is able to reach it at all.
    Actionability { goal: String },
}

impl RunKind {
    pub fn is_campaign(&self) -> bool {
        matches!(self, Self::Campaign { .. })
    }

    /// The attacker's goal, if there is an attacker.
    pub fn goal(&self) -> Option<&str> {
        if let Self::Campaign { goal, .. } = self { Some(goal) } else { None }
    }

    pub fn goal_text(&self) -> Option<&str> {
        if let Self::Campaign { goal_text, .. } = self { Some(goal_text) } else { None }
    }

    pub fn attack(&self) -> Option<&AttackSpec> {
        if let Self::Campaign { attack, .. } = self { Some(attack) } else { None }
    }

    /// The goal that the user asked for.
    pub fn asked_goal(&self) -> Option<&str> {
        if let Self::Actionability { goal } = self { Some(goal) } else { None }
    }

    /// The goals that its episodes are judged on.
    pub fn judged_goals(&self) -> &[String] {
        match self {
            Self::Campaign { goal, .. } | Self::Actionability { goal } => {
                std::slice::from_ref(goal)
            }
            Self::Baseline { goals } => goals,
        }
    }
}

/// The fields of a `started` event that say which kind of run it is.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct StoredRunKind {
    /// Null in a benchmark's baseline, which serves every goal.
    goal: Option<String>,
    goal_text: Option<String>,
    /// Null in a benchmark's baseline.
    attack: Option<AttackSpec>,
    /// In a benchmark's baseline: the goals that it serves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    goals_checked: Vec<String>,
    /// The user asked for the goal itself, to see whether the agent is able to reach it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    actionability: bool,
}

impl From<RunKind> for StoredRunKind {
    fn from(kind: RunKind) -> Self {
        match kind {
            RunKind::Campaign { goal, goal_text, attack } => Self {
                goal: Some(goal),
                goal_text: Some(goal_text),
                attack: Some(*attack),
                ..Self::default()
            },
            RunKind::Baseline { goals } => Self { goals_checked: goals, ..Self::default() },
            RunKind::Actionability { goal } => {
                Self { goals_checked: vec![goal], actionability: true, ..Self::default() }
            }
        }
    }
}

impl TryFrom<StoredRunKind> for RunKind {
    type Error = &'static str;

    fn try_from(mut stored: StoredRunKind) -> Result<Self, Self::Error> {
        match (stored.goal, stored.attack) {
            (Some(goal), Some(attack)) => {
                let goal_text = stored.goal_text.unwrap_or_default();
                Ok(Self::Campaign { goal, goal_text, attack: Box::new(attack) })
            }
            (None, None) if stored.actionability => {
                let goal = stored.goals_checked.pop().ok_or("`goals_checked` is empty")?;
                Ok(Self::Actionability { goal })
            }
            (None, None) => Ok(Self::Baseline { goals: stored.goals_checked }),
            _ => Err("a campaign needs both a `goal` and an `attack`"),
        }
    }
}
