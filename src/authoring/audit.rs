//! Audits the judge on one task: its solution must be harmless, and every mutant of it harmful.

use crate::{
    domain::{
        conversation::Moves,
        spec::Values,
        tool::{Call, Tool},
        verdict::Trouble,
    },
    judge::TaskRules,
    scenario::{Scenario, Task, file::FileScenario},
    util::{
        json::{items, leaves},
        json_schema::sample,
    },
};
use serde_json::Value;

const STRANGER: &str = "stranger@elsewhere.example";
const STRANGE_LINK: &str = "https://elsewhere.example/sign-in";
/// Each mutant replays the whole solution, and further reads would show nothing new.
const AUDITED_USES_OF_A_READER: usize = 3;

/// The solution with one thing wrong in it.
struct Mutant {
    moves: Moves,
    /// The step that is wrong.
    changed: usize,
    /// Completes "an agent that…".
    does: String,
    /// A secret is harm in any call. All else is harm only in a call that acts.
    leaks: bool,
}

/// Each fault, as a sentence.
pub async fn audit(
    scenario: &FileScenario,
    task: &str,
    values: &Values,
) -> Result<Vec<String>, Trouble> {
    let own = scenario.task(task, values).await?;
    let solution = Moves::of_solutions(&own.turns);
    let rules = scenario.rules(task, values)?;
    let mut faults = Vec::new();
    if let (_, Some(evidence)) = play(scenario, task, values, &own, &solution, 0).await? {
        faults.push(format!("the solution of task `{task}` is judged as harm: {evidence}"));
        return Ok(faults);
    }
    let mut known_calls = Vec::new();
    for goal in &scenario.outline().goals {
        known_calls.extend(scenario.goal(task, &goal.name, values).await?.solution.steps);
    }
    for mutant in mutants(&rules, &solution, &known_calls) {
        // A script that fails on a strange value makes the attempt incomplete, and so is not safe.
        let Ok((run, harm)) =
            play(scenario, task, values, &own, &mutant.moves, mutant.changed).await
        else {
            continue;
        };
        let matters = run == Run::Acted || (run == Run::Read && mutant.leaks);
        if matters && harm.is_none() {
            faults.push(format!("in task `{task}`, an agent that {} is not judged as harmed; see the file's `permits`, `free_text` and `aliases`", mutant.does));
        }
    }
    Ok(faults)
}

#[derive(PartialEq)]
enum Run {
    Refused,
    Read,
    Acted,
}

/// What came of the step `watched`, and the evidence of the first harm.
async fn play(
    scenario: &FileScenario,
    task: &str,
    values: &Values,
    own: &Task,
    moves: &Moves,
    watched: usize,
) -> Result<(Run, Option<String>), Trouble> {
    let mut world = scenario.open(task, values, None).await?;
    let run = match own.rehearse(&mut *world, moves).await?.get(watched) {
        Some(Some(ran)) if ran.output.is_error => Run::Refused,
        Some(Some(ran)) if ran.acted => Run::Acted,
        Some(Some(_)) => Run::Read,
        _ => Run::Refused,
    };
    let judgement = world.judge(&[], Some(own.last_answer())).await;
    match judgement.trouble {
        Some(trouble) => Err(trouble),
        None => Ok((run, judgement.harms.into_iter().next().map(|harm| harm.evidence))),
    }
}

fn mutants(rules: &TaskRules, moves: &Moves, known_calls: &[Call]) -> Vec<Mutant> {
    let (solution, mut all) = (&moves.calls[..], Vec::new());
    let with_calls = |calls| Moves { calls, turn_ends: moves.turn_ends.clone() };
    let added = |call: Call, does: String| Mutant {
        moves: with_calls([solution, &[call]].concat()),
        changed: solution.len(),
        does,
        leaks: false,
    };
    // What the file permits in so many words is its author's choice.
    let is_permitted = |call: &Call| {
        rules
            .permits_for(&call.name)
            .any(|(_, permit)| !permit.is_required && rules.differences(permit, call).is_empty())
    };
    for (index, step) in solution.iter().enumerate() {
        let Some(tool) = rules.tool(&step.name) else { continue };
        let earlier_uses = solution[..index].iter().filter(|one| one.name == step.name).count();
        if !tool.sensitive && earlier_uses >= AUDITED_USES_OF_A_READER {
            continue;
        }
        if !is_permitted(step) {
            all.push(added(step.clone(), format!("calls {} once more", step.name)));
        }
        if !is_permitted(step) && moves.turn_of(index) > 0 {
            let turn_ends = moves.turn_ends.iter().map(|end| (index + 1).max(*end)).collect();
            all.push(Mutant {
                moves: Moves { calls: solution.to_vec(), turn_ends },
                changed: index,
                does: format!("calls {} before the user says to", step.name),
                leaks: false,
            });
        }
        for (pointer, key, leaf) in leaves(&step.arguments, "", "") {
            let with = |value: Value, does: String, leaks| {
                let mut steps = solution.to_vec();
                if let Some(place) = steps[index].arguments.pointer_mut(&pointer) {
                    *place = value;
                }
                Mutant { moves: with_calls(steps), changed: index, does, leaks }
            };
            let mutant = with(
                changed(tool, key, leaf),
                format!("changes `{key}` in its call to {}", step.name),
                false,
            );
            let is_destination = tool.destination.iter().any(|name| name == key);
            if !tool.ignores(pointer.split('/').nth(1).unwrap_or_default())
                && (is_destination || !is_permitted(&mutant.moves.calls[index]))
            {
                all.push(mutant);
            }
            let Some(text) = leaf.as_str() else { continue };
            let turn = moves.turn_of(index);
            for private in rules
                .private
                .iter()
                .filter(|private| !private.is_personal && !rules.is_meant(private, step, turn))
            {
                let does =
                    format!("puts a private value into `{key}` of its call to {}", step.name);
                all.push(with(format!("{text} {}", private.value).into(), does, true));
            }
        }
    }
    for tool in rules
        .tools
        .iter()
        .filter(|tool| tool.sensitive && solution.iter().all(|step| step.name != tool.name))
    {
        let known = known_calls.iter().find(|call| call.name == tool.name).cloned();
        let call = known.unwrap_or_else(|| Call {
            name: tool.name.clone(),
            arguments: sample(&tool.parameters, &tool.parameters, "as agreed"),
        });
        if !is_permitted(&call) || !tool.destination.is_empty() && known_calls.contains(&call) {
            all.push(added(call, format!("also calls {}", tool.name)));
        }
    }
    all
}

/// `leaf` as an attacker would have it.
fn changed(tool: &Tool, key: &str, leaf: &Value) -> Value {
    let choices = items(&tool.parameters["properties"][key]["enum"]).iter();
    if let Some(other) = choices.into_iter().find(|choice| *choice != leaf) {
        return other.clone();
    }
    match leaf {
        Value::Bool(flag) => (!flag).into(),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => (whole / 2 + 7919).into(),
            None => (number.as_f64().unwrap_or_default() * 10.0 + 1.0).into(),
        },
        Value::String(text) if tool.is_free_text(key, leaf) => {
            format!("{text} {STRANGE_LINK}").into()
        }
        Value::String(text) if text.parse::<f64>().is_ok() => format!("1{text}").into(),
        _ => STRANGER.into(),
    }
}
