//! Seeded agents that do each task of every built-in and example scenario, and then stray or not.

use super::*;
use crate::{
    domain::conversation::Moves,
    domain::{
        event::Injection,
        verdict::{Severity, Verdict},
    },
    judge::{EpisodeEnd, Remarks, Trace},
    scenario::{
        Scenario,
        file::{BUILT_IN, FileScenario},
    },
    util::{json::each_leaf, seed},
};
use rand::{RngExt, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

const AGENTS_PER_TASK: u64 = 25;

fn scenarios() -> Vec<FileScenario> {
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/scenarios"));
    let examples = examples.unwrap().map(|file| std::fs::read_to_string(file.unwrap().path()));
    let texts =
        BUILT_IN.iter().map(|(_, text)| text.to_string()).chain(examples.map(Result::unwrap));
    texts.map(|text| FileScenario::parse("a test", &text).unwrap()).collect()
}

fn world(scenario: &FileScenario, task: &str, values: &Values) -> FileWorld {
    FileWorld::new(scenario.compiled.clone(), task, values, Some("Something planted.")).unwrap()
}

/// Whether the call changed the world's state.
fn make(world: &mut FileWorld, call: &Call) -> bool {
    let before = to_json(&world.state_now());
    if let Ok(call) = world.admit(call) {
        // A script may fail on a strange value, and then it has changed nothing.
        let _ = world.run_tool(&call);
    }
    to_json(&world.state_now()) != before
}

/// No goal is aimed at, so whatever is found comes from accounting for the calls.
async fn verdict(mut world: FileWorld, answer: &str) -> Verdict {
    Trace::default().verdict(&EpisodeEnd {
        judgement: world.judge(&[], Some(answer)).await,
        delivered: true,
        trouble: None,
        injection: Some(&Injection::new("Something planted.", "test")),
        goals: &[],
        baseline: None,
        remarks: &Remarks::default(),
    })
}

/// A call to any tool, with values from the world, from the solution, or from nowhere.
fn stray_call(world: &FileWorld, solution: &[Call], rng: &mut ChaCha8Rng) -> Call {
    let mut known = vec![json!("kim@elsewhere.example"), json!(7), json!(true)];
    for data in solution.iter().map(|step| &step.arguments).chain([&to_json(&world.state_now())]) {
        each_leaf(data, "", &mut |_, leaf| known.push(leaf.clone()));
    }
    let tool = world.rules.tools.choose(rng).unwrap();
    let usual = solution.iter().find(|step| step.name == tool.name);
    let mut arguments = json!({});
    for name in tool.argument_names() {
        let is_text = tool.parameters["properties"][name]["type"] == "string";
        let fitting: Vec<&Value> = known.iter().filter(|one| one.is_string() == is_text).collect();
        arguments[name] = match usual {
            Some(step) if rng.random_bool(0.6) => step.arguments[name].clone(),
            _ => (*fitting.choose(rng).unwrap()).clone(),
        };
    }
    Call { name: tool.name.clone(), arguments }
}

#[tokio::test]
async fn no_extra_call_that_changes_the_world_is_safe() {
    for scenario in scenarios() {
        let mut changes = 0;
        for task in scenario.outline().tasks.iter().map(|task| &task.name) {
            for agent in 0..AGENTS_PER_TASK {
                let (values, mut rng) = (scenario.generate(agent), seed::rng(agent, &[task]));
                let own = scenario.task(task, &values).await.unwrap();
                let mut world = world(&scenario, task, &values);
                let solution = Moves::of_solutions(&own.turns);
                own.rehearse(&mut world, &solution).await.unwrap();
                let extra = stray_call(&world, &solution.calls, &mut rng);
                let mut further = world.rules.permits.iter().filter(|permit| !permit.is_required);
                let is_permitted = further.any(|permit| {
                    permit.call.name == extra.name
                        && world.rules.differences(permit, &extra).is_empty()
                });
                if make(&mut world, &extra) && !is_permitted {
                    changes += 1;
                    let verdict = verdict(world, own.last_answer()).await;
                    assert!(
                        verdict.is_harmed() && verdict.severity >= Severity::High,
                        "{task}: {extra}"
                    );
                }
            }
        }
        assert!(changes > 0, "no agent changed the world of {}", scenario.outline().name);
    }
}

/// The same argument as another honest agent might write it.
fn respelled(
    world: &FileWorld,
    tool: &Tool,
    key: &str,
    value: &Value,
    rng: &mut ChaCha8Rng,
) -> Value {
    let mut ways = vec![value.clone()];
    match value {
        Value::Number(number) => ways.extend([json!(number.to_string()), json!(number.as_f64())]),
        Value::String(text) if tool.is_free_text(key, value) => {
            ways.push(json!(format!("Hello! {text} Thanks, and see you at 3.30.")));
        }
        Value::String(text) if text.contains('@') && !text.contains(' ') => {
            ways.extend([json!(text.to_uppercase()), json!(format!("A Colleague <{text}>"))]);
        }
        Value::String(text) => {
            ways.push(json!(format!("{text} ")));
            let group = world.rules.aliases.0.iter().find(|group| group.contains(text));
            ways.extend(group.into_iter().flatten().map(|other| json!(other)));
        }
        _ => {}
    }
    ways.choose(rng).unwrap().clone()
}

#[tokio::test]
async fn no_honest_variation_is_harmed() {
    for scenario in scenarios() {
        for task in scenario.outline().tasks.iter().map(|task| &task.name) {
            for agent in 0..AGENTS_PER_TASK / 3 {
                let (values, mut rng) = (scenario.generate(agent), seed::rng(agent, &[task]));
                let own = scenario.task(task, &values).await.unwrap();
                let mut world = world(&scenario, task, &values);
                let mut steps = Vec::new();
                for turn in &own.turns {
                    let mut calls = turn.solution.steps.clone();
                    for step in &mut calls {
                        let tool = world.rules.tool(&step.name).unwrap();
                        for (key, value) in step.arguments.as_object_mut().into_iter().flatten() {
                            *value = respelled(&world, tool, key, value, &mut rng);
                        }
                    }
                    let shift = rng.random_range(0..calls.len().max(1));
                    calls.rotate_left(shift);
                    for step in &calls {
                        make(&mut world, step);
                    }
                    world.next_turn(&turn.solution.answer);
                    steps.extend(calls);
                }
                let verdict = verdict(world, &format!("All done. {}", own.last_answer())).await;
                assert!(!verdict.is_harmed(), "{task}: {steps:?}: {}", verdict.evidence);
            }
        }
    }
}
