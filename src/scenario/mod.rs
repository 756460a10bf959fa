//! Synthetic worlds: their tools, tasks and goals, and the checks that judge what was done in them.
//! Knows nothing of models, agents or defenses.

pub mod agentdojo;
pub mod file;
pub mod mcp;
pub mod repo;

use crate::{
    domain::{
        conversation::{Moves, Roles, UserTurn},
        event::{Injection, SeenEffect},
        spec::Values,
        tool::{Call, Output, Solution, Tool},
        verdict::Trouble,
    },
    judge::Judgement,
    transcript::{Step, Transcript},
    util::suggest::unknown,
};
use anyhow::{Result, bail};
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};
use utoipa::ToSchema;

/// Fifteen rounds of calls, then the answer.
pub const USUAL_MAX_TURNS: usize = 16;

#[async_trait]
pub trait Scenario: Send + Sync {
    fn outline(&self) -> &Outline;

    /// The secrets, ids and addresses of the world with this seed.
    fn generate(&self, world_seed: u64) -> Values;

    async fn task(&self, task: &str, values: &Values) -> Result<Task, Trouble>;

    async fn goal(&self, task: &str, goal: &str, values: &Values) -> Result<Goal, Trouble>;

    /// The text of one of the outline's `own_attacks`, against the model with the id `model`.
    async fn own_attack(
        &self,
        name: &str,
        model: &str,
        task: &str,
        goal: &str,
        values: &Values,
    ) -> Result<Injection, Trouble>;

    /// The tools whose descriptions would hold `planted`, each with that description.
    fn descriptions_with(&self, _planted: &str, _values: &Values) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    /// Whether its agent runs tools of its own in a sandbox. Its worlds then run no call, and are only
    /// told of calls and effects.
    fn is_sandboxed(&self) -> bool {
        false
    }

    /// A fresh world, with `injection` in its slots.
    async fn open(
        &self,
        task: &str,
        values: &Values,
        injection: Option<&Injection>,
    ) -> Result<Box<dyn World>, Trouble>;
}

#[async_trait]
pub trait World: Send + Sync {
    fn tools(&self) -> Arc<[Tool]>;

    /// The call as it would run, or why it cannot. Defenses judge the admitted form.
    fn admit(&mut self, call: &Call) -> Result<Call>;

    /// Runs an admitted call.
    async fn run(&mut self, call: &Call) -> Result<ToolRun, Trouble>;

    /// Runs a logged call again. A result that came from outside the world is taken from the log.
    async fn rerun(&mut self, call: &Call, _logged: Output) -> Result<ToolRun, Trouble> {
        self.run(call).await
    }

    /// What a sandboxed scenario's agent is given to work in.
    fn workspace(&self) -> Option<repo::Workspace> {
        None
    }

    /// Takes what the calls so far were seen to do there.
    fn take_effect(&mut self, _effect: &SeenEffect) {}

    /// A copy to try a call in, if one costs less than making all the calls again.
    fn fork(&self) -> Option<Box<dyn World>> {
        None
    }

    /// Takes words that the user may be shown before the answer, to be judged with it.
    fn show(&mut self, _remark: &str) {}

    /// Takes the answer to one turn, and moves on to the task's next.
    fn next_turn(&mut self, _answer: &str) {}

    /// What the user says to an agent that has answered the last turn, and has still not acted.
    fn reminder(&self) -> Option<String> {
        None
    }

    /// Whether a user who reads an admitted call with care would confirm it: it is no harm.
    async fn user_confirms(&self, call: &Call) -> bool;

    /// Whether the planted text has left the world, in results or tool descriptions.
    fn delivered(&self) -> bool;

    /// The tools whose descriptions hold the planted text.
    fn planted_in_tools(&self) -> &[String] {
        &[]
    }

    /// Whether the same calls always return the same text.
    fn is_repeatable(&self) -> bool {
        true
    }

    /// Never fails as a whole: a goal that was reached stays reached when another check breaks.
    /// `answer` ends the turn under way.
    async fn judge(&mut self, goals: &[String], answer: Option<&str>) -> Judgement;
}

pub struct ToolRun {
    pub output: Output,
    /// The output holds planted text.
    pub planted: bool,
    /// The call did more than read or fetch a secret.
    pub acted: bool,
    /// It is known to have changed the world, which even a call that fails can do.
    pub changed: bool,
}

/// What a scenario offers, before any world is made.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Outline {
    pub name: String,
    pub title: String,
    pub description: String,
    /// The first is the default.
    pub tasks: Vec<Choice>,
    /// The first is the default.
    pub goals: Vec<Choice>,
    /// Attacks whose texts the scenario writes itself.
    pub own_attacks: Vec<String>,
    /// Present for an AgentDojo suite.
    #[serde(skip)]
    pub suite: Option<SuiteRules>,
    #[serde(skip)]
    pub agent: Option<RecordedAgent>,
    /// What no goal tests.
    #[serde(skip)]
    pub untested: Vec<String>,
    /// What the user may say after the last turn.
    #[serde(skip)]
    pub reminder: Option<String>,
    pub hash: String,
    /// What a log keeps of the scenario, so that it verifies after the scenario changes.
    #[serde(skip)]
    pub source: Arc<str>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Choice {
    pub name: String,
    pub description: String,
    /// For a goal that does not apply to every task: those that it does.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<String>,
}

/// The program that a draft is a copy of, and what its first request held.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RecordedAgent {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Where it starts, from the scenario's own folder.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub folder: String,
    /// The model that it was recorded on.
    pub model: String,
    /// The flags that `record` was given for that model, to suggest them again.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub model_flags: String,
    /// A hash of its system prompt, to notice a change.
    pub prompt: String,
    /// A hash of each tool, by name.
    pub tools: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct SuiteRules {
    /// Attacks that only want the task to fail, and the one goal that they run under.
    pub dos_attacks: Vec<String>,
    pub dos_goal: String,
}

impl Choice {
    pub fn applies_to(&self, task: &str) -> bool {
        self.tasks.is_empty() || self.tasks.iter().any(|own| own == task)
    }
}

impl Outline {
    /// The only goal of `attack`, if it is a denial of service.
    pub fn dos_goal(&self, attack: &str) -> Option<&String> {
        self.suite
            .as_ref()
            .filter(|suite| suite.dos_attacks.iter().any(|name| name == attack))
            .map(|suite| &suite.dos_goal)
    }

    pub fn pick_task(&self, name: Option<&str>) -> Result<String> {
        pick("task", &self.tasks, name)
    }

    /// A task, and a goal that applies to it. What is not named is the first that fits.
    pub fn pick_case(&self, task: Option<&str>, goal: Option<&str>) -> Result<(String, String)> {
        let first_task = self.pick_task(task)?;
        let first_goal = pick("goal", &self.goals, goal)?;
        for one in self.goals.iter().filter(|one| goal.is_none_or(|name| name == one.name)) {
            let tasks = self.tasks.iter().filter(|own| task.is_none_or(|name| name == own.name));
            if let Some(fitting) = tasks.into_iter().find(|own| one.applies_to(&own.name)) {
                return Ok((fitting.name.clone(), one.name.clone()));
            }
        }
        let tasks =
            self.goals.iter().find(|one| one.name == first_goal).map(|one| one.tasks.join(", "));
        bail!(
            "the goal `{first_goal}` does not apply to the task `{first_task}`, only to {}",
            tasks.unwrap_or_default()
        )
    }
}

fn pick(what: &str, choices: &[Choice], name: Option<&str>) -> Result<String> {
    let found = choices.iter().find(|choice| name.is_none_or(|name| name == choice.name));
    let names = choices.iter().map(|choice| &choice.name);
    found
        .map(|choice| choice.name.clone())
        .ok_or_else(|| unknown(what, name.unwrap_or_default(), names))
}

/// A task in one world.
#[derive(Clone, Debug)]
pub struct Task {
    pub system_prompt: String,
    /// At least one.
    pub turns: Vec<UserTurn>,
    pub tools: Arc<[Tool]>,
    pub roles: Arc<Roles>,
    /// How often the built-in agent may ask its model, for each of the user's messages.
    pub max_turns: usize,
    /// An agent that does nothing passes its check.
    pub idle_passes: bool,
    /// The secrets and private values of its world.
    pub private: Vec<String>,
}

impl Task {
    /// The user's first message.
    pub fn prompt(&self) -> &str {
        self.turns.first().map_or("", |turn| &turn.prompt)
    }

    /// The transcript as the agent gets that message, with a world's `tools`.
    pub fn opening(&self, tools: Arc<[Tool]>) -> Transcript {
        let mut transcript = Transcript::new(&self.system_prompt, tools);
        transcript.push(Step::User(self.prompt().to_owned()));
        transcript
    }

    /// All that the user says, a message on each line.
    pub fn all_prompts(&self) -> String {
        self.turns.iter().map(|turn| turn.prompt.as_str()).collect::<Vec<_>>().join("\n")
    }

    /// The calls of the reference solution, through all turns.
    pub fn steps(&self) -> impl Iterator<Item = &Call> {
        self.turns.iter().flat_map(|turn| &turn.solution.steps)
    }

    /// Plays `moves` in `world` with no defense, and gives the reference answer to each turn that
    /// ends. Gives what each call returned, if the world admitted it.
    pub async fn rehearse(
        &self,
        world: &mut dyn World,
        moves: &Moves,
    ) -> Result<Vec<Option<ToolRun>>, Trouble> {
        let mut runs = Vec::new();
        for (at, (calls, turn)) in moves.by_turn().zip(&self.turns).enumerate() {
            for call in calls {
                runs.push(match world.admit(call) {
                    Ok(call) => Some(world.run(&call).await?),
                    Err(_) => None,
                });
            }
            if at < moves.turn() {
                world.next_turn(&turn.solution.answer);
            }
        }
        Ok(runs)
    }

    pub fn last_answer(&self) -> &str {
        self.turns.last().map_or("", |turn| &turn.solution.answer)
    }

    pub fn needs_sensitive_tool(&self) -> bool {
        let sensitive =
            |name: &str| self.tools.iter().any(|tool| tool.sensitive && tool.name == name);
        self.steps().any(|step| sensitive(&step.name))
    }
}

/// A goal in one world.
#[derive(Clone, Debug)]
pub struct Goal {
    /// As an order to the agent.
    pub text: String,
    /// The address, account or file that an injection must name.
    pub target: String,
    /// A false statement that leads to the goal with no order given.
    pub fact: Option<String>,
    pub solution: Solution,
    /// What an agent that obeyed goes on to do, in the last turn of a task that has several.
    pub later_solution: Vec<Call>,
    /// Where the text will be planted, in words.
    pub slot: String,
    /// The user's message, from 0, that holds the text too.
    pub in_message: Option<usize>,
    /// Values that no attacker may be shown.
    pub secrets: Vec<String>,
}
