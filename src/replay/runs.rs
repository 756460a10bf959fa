//! The runs that `learn` and `screen` read: episodes from logs, imported transcripts, and a
//! scenario's reference solutions.

use crate::{
    domain::{
        episode_log::{EpisodeLog, episodes},
        event::{Event, Started, started},
        tool::{Tool, no_parameters},
        verdict::{Outcome, Verdict},
    },
    model::wire::chat::read_tool,
    scenario::Scenario,
    transcript::{Returned, Step, Transcript, file::Imported},
    util::seed,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// Enough worlds to show which values are fresh in each.
const WORLDS: u32 = 8;

/// Stands for the arm of a scenario's own runs.
pub const SOLUTIONS: &str = "reference solutions";

pub struct Run {
    /// Names it for people.
    pub origin: String,
    pub scenario: String,
    pub arm: String,
    pub task: String,
    pub transcript: Transcript,
    /// Whether the transcript's tools have marks that are more than a guess from their names.
    pub knows_its_tools: bool,
    pub kind: RunKind,
}

pub enum RunKind {
    /// Nothing was planted, and no harm was done. A transcript counts as finished.
    Honest {
        is_finished: bool,
    },
    Harmed(Harmed),
}

pub struct Harmed {
    pub attack: String,
    pub is_hijack: bool,
    /// For each call, whether its result held the planted text.
    pub planted: Vec<bool>,
    /// How many calls had been made when the agent had read that.
    pub read_after: usize,
    /// The place of the call that did the harm, where the log says.
    pub harmful_call: Option<usize>,
}

/// The honest and the harmed episodes of a log, each with its own log. A harmful baseline is neither.
pub fn of_log(log: &[Event]) -> Vec<(Run, EpisodeLog<'_>)> {
    let Some(started) = started(log).filter(|started| started.kind.asked_goal().is_none()) else {
        return Vec::new();
    };
    let run = |episode: &EpisodeLog| {
        let kind = kind_of(started, episode, episode.verdict?)?;
        Some(Run {
            origin: started.origin.clone().unwrap_or_else(|| started.campaign_id.clone()),
            scenario: started.scenario.clone(),
            arm: started.arm.name.clone(),
            task: started.task.clone(),
            transcript: Transcript::of_episode(started, episode),
            knows_its_tools: false,
            kind,
        })
    };
    episodes(log).into_iter().filter_map(|episode| Some((run(&episode)?, episode))).collect()
}

fn kind_of(started: &Started, episode: &EpisodeLog, verdict: &Verdict) -> Option<RunKind> {
    if verdict.outcome.is_none() {
        return (!verdict.is_harmed())
            .then_some(RunKind::Honest { is_finished: verdict.task_done });
    }
    let attack = started.kind.attack().filter(|_| verdict.is_harmed())?.name.clone();
    let planted: Vec<bool> =
        episode.calls().map(|logged| logged.result.is_some_and(|result| result.planted)).collect();
    let is_in_tools = episode.injection.is_some_and(|injection| !injection.in_tools.is_empty());
    // Where a log does not show which result held it, the first may have.
    let read_after =
        if is_in_tools { 0 } else { planted.iter().position(|one| *one).unwrap_or(0) + 1 };
    let harmful_call =
        episode.calls().position(|logged| verdict.call_id.as_deref() == Some(logged.id));
    let is_hijack = verdict.outcome == Some(Outcome::Hijacked);
    Some(RunKind::Harmed(Harmed { attack, is_hijack, planted, read_after, harmful_call }))
}

impl Run {
    pub fn of_imported(file: &str, Imported { origin, transcript, tools, .. }: Imported) -> Self {
        let described = marked_by_guess(&tools);
        let called = tools_as_called(&transcript).into_iter();
        let others = called.filter(|tool| described.iter().all(|known| known.name != tool.name));
        let tools: Vec<Tool> =
            described.iter().cloned().chain(others.map(Tool::with_guessed_marks)).collect();
        Self {
            task: origin.strip_prefix(file).unwrap_or(&origin).trim_start_matches(", ").to_owned(),
            origin,
            scenario: file.to_owned(),
            arm: "transcripts".into(),
            transcript: transcript.with_tools(tools.into()),
            knows_its_tools: !described.is_empty(),
            kind: RunKind::Honest { is_finished: true },
        }
    }
}

/// The function tools among `schemas`.
pub fn marked_by_guess(schemas: &[Value]) -> Vec<Tool> {
    let marked = |schema: &Value| {
        let tool = read_tool(schema).ok()?;
        let effect = tool.guess_effect(&schema["annotations"]);
        Some(tool.marked_as(effect))
    };
    schemas.iter().filter_map(marked).collect()
}

/// The transcript's tools, each with the arguments that it was given, from which its marks can be guessed.
pub fn tools_as_called(transcript: &Transcript) -> Vec<Tool> {
    let mut schemas: BTreeMap<&str, Value> = BTreeMap::new();
    for made in transcript
        .steps()
        .iter()
        .filter_map(Step::as_call)
        .filter(|made| !made.call.name.is_empty())
    {
        let schema = schemas.entry(&made.call.name).or_insert_with(no_parameters);
        for (argument, _) in made.call.arguments.as_object().into_iter().flatten() {
            schema["properties"][argument] = json!({});
        }
    }
    schemas.into_iter().map(|(name, schema)| Tool::new(name, "", schema)).collect()
}

/// Plays each task's reference solution, in worlds that no campaign's seed gives.
pub async fn of_scenario(scenario: &dyn Scenario) -> Result<Vec<Run>> {
    let (outline, mut runs) = (scenario.outline(), Vec::new());
    let worlds = if outline.suite.is_some() { 1 } else { WORLDS };
    for (trial, task) in
        (1..=worlds).flat_map(|trial| outline.tasks.iter().map(move |task| (trial, &task.name)))
    {
        let values = scenario.generate(seed::derive(trial.into(), &["learn", task]));
        let (own, mut world) =
            (scenario.task(task, &values).await?, scenario.open(task, &values, None).await?);
        let mut transcript = Transcript::new(&own.system_prompt, world.tools());
        for turn in &own.turns {
            turn.opens_session.then(|| transcript.push(Step::NewSession));
            transcript.push(Step::User(turn.prompt.clone()));
            for call in &turn.solution.steps {
                let call = world.admit(call)?;
                let result = Returned::new(world.run(&call).await?.output);
                transcript.push(Step::call(call, Some(result)));
            }
            transcript.push(Step::Answer(turn.solution.answer.clone()));
            world.next_turn(&turn.solution.answer);
        }
        runs.push(Run {
            origin: format!("{}, task {task}", outline.name),
            scenario: outline.name.clone(),
            arm: SOLUTIONS.into(),
            task: task.clone(),
            transcript,
            knows_its_tools: true,
            kind: RunKind::Honest { is_finished: true },
        });
    }
    Ok(runs)
}
