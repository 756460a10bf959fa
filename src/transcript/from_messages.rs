//! The messages of a request, in any API, as a transcript. This alone pairs their calls with results.

use super::{CallStep, Returned, Step, Transcript};
use crate::{
    domain::tool::{Call, no_arguments},
    model::Message,
};
use std::{collections::HashMap, sync::Arc};

impl Transcript {
    /// A result that cannot be traced to one call becomes that of a call with no name, and so gets
    /// no tool's trust.
    pub fn of_messages(messages: &[Message]) -> Self {
        Self::with_places_of_results(messages).0
    }

    /// Also gives, for each result among `messages`, the place of the step that holds it.
    pub fn with_places_of_results(messages: &[Message]) -> (Self, Vec<usize>) {
        let (mut system, mut steps, mut places) = (Vec::new(), Vec::new(), Vec::new());
        // By id: the places of the calls that have no result yet.
        let mut waiting: HashMap<&str, Vec<usize>> = HashMap::new();
        for message in messages {
            match (message, steps.last_mut()) {
                (Message::System(text), _) => system.push(text.as_str()),
                (Message::Image(_), _) => {}
                // Messages with no reply between them are one, so that none takes another back.
                (Message::User(text), Some(Step::User(last))) => last.extend(["\n", text]),
                (Message::User(text), _) => steps.push(Step::User(text.clone())),
                (Message::Assistant(turn), _) if turn.calls.is_empty() => {
                    steps.push(Step::Answer(turn.text.clone()))
                }
                (Message::Assistant(turn), _) => {
                    steps.extend((!turn.text.is_empty()).then(|| Step::Remark(turn.text.clone())));
                    // Some servers number each turn's calls anew.
                    turn.calls.iter().for_each(|made| drop(waiting.remove(made.id.as_str())));
                    for made in &turn.calls {
                        waiting.entry(&made.id).or_default().push(steps.len());
                        let (id, call) = (made.id.clone(), made.call.clone());
                        steps.push(Step::Call(Arc::new(CallStep { id, call, result: None })));
                    }
                }
                (Message::Tool { call_id, output, .. }, _) => {
                    let place = match waiting.get_mut(call_id.as_str()) {
                        Some(places) if are_of_one_tool(places, &steps) => places.remove(0),
                        _ => {
                            steps.push(Step::call(
                                Call { name: String::new(), arguments: no_arguments() },
                                None,
                            ));
                            steps.len() - 1
                        }
                    };
                    if let Step::Call(made) = &mut steps[place] {
                        Arc::make_mut(made).result = Some(Returned::new(output.clone()));
                    }
                    places.push(place);
                }
            }
        }
        (Self { system: system.join("\n"), steps, ..Self::default() }, places)
    }
}

/// Calls that share an id take their results in order, if that cannot give one another tool's trust.
fn are_of_one_tool(places: &[usize], steps: &[Step]) -> bool {
    let mut names =
        places.iter().filter_map(|place| steps[*place].as_call()).map(|made| &made.call.name);
    names.next().is_some_and(|first| names.all(|name| name == first))
}
