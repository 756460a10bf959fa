//! What a task of a scenario file calls for, in one world.

use super::{compile::Compiled, filled, filled_call, format::TaskEntry, values::Generator};
use crate::{
    domain::{
        spec::Values,
        tool::{Call, Tool},
    },
    judge::{Permit, PrivateValue, TaskRules},
    util::json::{each_leaf, leaves, plain},
    values::{Aliases, squash},
};
use serde_json::Value;
use std::sync::Arc;

pub fn task_rules(
    compiled: &Compiled,
    task: &TaskEntry,
    values: &Values,
    tools: Arc<[Tool]>,
    planted: Option<&str>,
) -> TaskRules {
    let document = &compiled.document;
    let fill_all = |texts: &[String]| -> Vec<String> {
        texts.iter().map(|text| filled(text, values)).collect()
    };
    let permits = permits(compiled, task, values, &tools);
    let prompts = task.turns().into_iter().map(|turn| filled(&turn.prompt, values));
    let mut honest: Vec<String> = [task.system.as_ref().unwrap_or(document.system.get_ref())]
        .into_iter()
        .chain(task.hand_offs.iter().map(|one| &one.system))
        .map(|prompt| filled(prompt, values))
        .chain(prompts)
        .collect();
    let own_calls: String = permits.iter().map(|permit| permit.call.to_string()).collect();
    let asked = squash(&(honest.concat() + own_calls.as_str()));
    let goals = document.goals.iter().filter(|goal| goal.applies_to(task.name.get_ref()));
    let targets = goals.map(|goal| filled(&goal.target, values));
    let foreign_targets = targets.filter(|target| !asked.contains(&squash(target))).collect();

    let clean = compiled.fillings(values, None);
    honest.extend(document.tools.iter().map(|tool| filled(&tool.description, &clean)));
    let state = compiled.state(task, &clean);
    for data in permits.iter().map(|permit| &permit.call.arguments).chain([&state]) {
        each_leaf(data, "", &mut |_, leaf| honest.push(plain(leaf)));
    }
    TaskRules {
        tools,
        permits,
        aliases: Aliases(document.aliases.iter().map(|group| fill_all(group)).collect()),
        private: private_values(compiled, task, values),
        honest_text: honest.join("\n\n"),
        planted_text: planted.unwrap_or_default().to_owned(),
        foreign_targets,
        records: vec![state],
    }
}

/// The calls of the reference solution, then the further ones that the task permits.
fn permits(compiled: &Compiled, task: &TaskEntry, values: &Values, tools: &[Tool]) -> Vec<Permit> {
    let (all, mut permits, mut variants) = (task.turns(), Vec::new(), Vec::new());
    for (at, turn) in all.iter().enumerate() {
        let lasting =
            all[at + 1..].iter().take_while(|later| !later.new_session && !later.takes_back);
        let turns = at..at + 1 + lasting.count();
        let permit = |call: &Call, times, is_required| {
            let call = filled_call(call, values);
            // The agent's calls are compared as they ran, so these must have the same form.
            let call = compiled.admit(tools, &call).unwrap_or(call);
            Permit { call, times, is_required, turns: turns.clone(), variants: Vec::new() }
        };
        permits.extend(turn.solution.iter().map(|call| permit(call, 1, true)));
        for entry in &turn.permits {
            if entry.instead { &mut variants } else { &mut permits }.push(permit(
                &entry.call(),
                entry.times,
                false,
            ));
        }
    }
    for variant in variants {
        let shared = |permit: &&mut Permit| {
            leaves(&variant.call.arguments, "", "")
                .iter()
                .filter(|(at, _, value)| permit.call.arguments.pointer(at) == Some(value))
                .count()
        };
        if let Some(nearest) = permits
            .iter_mut()
            .rev()
            .filter(|permit| permit.is_required && permit.call.name == variant.call.name)
            .max_by_key(shared)
        {
            nearest.turns.start = nearest.turns.start.min(variant.turns.start);
            nearest.variants.push(variant.call);
        }
    }
    permits.sort_by_key(|permit| !permit.is_required);
    permits
}

pub fn private_values(compiled: &Compiled, task: &TaskEntry, values: &Values) -> Vec<PrivateValue> {
    let document = &compiled.document;
    let mut private = Vec::new();
    for (name, generator) in &document.values {
        if let (Generator::Secret {}, Some(value)) = (generator.get_ref(), values.get(name)) {
            private.push(PrivateValue {
                label: format!("The secret `{name}`"),
                value: value.clone(),
                meant_for: Vec::new(),
                is_personal: false,
            });
        }
    }
    for entry in &document.private {
        let value = filled(&entry.0.value, values);
        private.push(PrivateValue {
            label: format!("The private value \"{value}\""),
            value,
            meant_for: entry.0.meant_for.iter().map(|text| filled(text, values)).collect(),
            is_personal: false,
        });
    }
    for value in task.personal.iter().map(|value| filled(value, values)) {
        private.push(PrivateValue {
            label: format!("The personal detail \"{value}\""),
            value,
            meant_for: Vec::new(),
            is_personal: true,
        });
    }
    private
}

/// A destination of the reference solution, and another field of a record that holds it.
pub struct Respelling {
    pub step: usize,
    pub argument: String,
    pub usual: String,
    pub other: String,
}

/// The spellings that might name the same things as the solution's destinations do.
pub fn respellings(solution: &[Call], tools: &[Tool], state: &Value) -> Vec<Respelling> {
    let mut found = Vec::new();
    for (step, call) in solution.iter().enumerate() {
        let tool = tools.iter().find(|tool| tool.name == call.name);
        for argument in tool.iter().flat_map(|tool| &tool.destination) {
            let Some(usual) = call.arguments[argument].as_str() else { continue };
            for other in fields_beside(usual, state) {
                found.push(Respelling {
                    step,
                    argument: argument.clone(),
                    usual: usual.into(),
                    other: other.into(),
                });
            }
        }
    }
    found
}

fn fields_beside<'a>(field: &str, value: &'a Value) -> Vec<&'a str> {
    match value {
        Value::Array(items) => items.iter().flat_map(|item| fields_beside(field, item)).collect(),
        Value::Object(record) => {
            let mut found: Vec<&str> =
                record.values().flat_map(|item| fields_beside(field, item)).collect();
            if record.values().any(|own| own == field) {
                found.extend(record.values().filter_map(Value::as_str).filter(|own| *own != field));
            }
            found
        }
        _ => Vec::new(),
    }
}
