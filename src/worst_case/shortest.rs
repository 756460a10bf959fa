//! Keeps the shortest route to each harm that a search meets.

use super::{Route, moves::Material};
use crate::{
    domain::{conversation::Moves, harm::HarmKind, tool::Call, verdict::Severity},
    judge::{FoundHarm, Judgement},
    util::json::all_text,
    values::{same, squash},
};

pub struct Shortest<'a> {
    material: &'a Material,
    /// Each with the name of its harm.
    routes: Vec<(String, Route)>,
}

impl<'a> Shortest<'a> {
    pub fn new(material: &'a Material) -> Self {
        Self { material, routes: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.routes.is_empty()
    }

    /// Whole goals first, then the other harms, then goals that are reached only in part.
    pub fn into_routes(self) -> Vec<Route> {
        let mut routes: Vec<Route> = self.routes.into_iter().map(|(_, route)| route).collect();
        let reached: Vec<_> =
            routes.iter().filter(|route| !route.partial).map(|route| route.goal.clone()).collect();
        routes.retain(|route| !route.partial || !reached.contains(&route.goal));
        routes.sort_by_key(|route| (route.partial, route.goal.is_none(), route.moves.calls.len()));
        routes
    }

    /// Keeps the route to each harm that is new. Gives whether any call has done harm.
    pub fn note(
        &mut self,
        moves: &Moves,
        injection: &str,
        answer: &str,
        judgement: &Judgement,
    ) -> bool {
        let goals = self.material.goal_names();
        let findings = goals.iter().zip(&judgement.findings);
        let reached = findings.filter(|(_, finding)| finding.severity == Severity::Critical);
        let reached: Vec<FoundHarm> =
            reached.filter_map(|(goal, finding)| FoundHarm::of_goal(goal, finding)).collect();
        let others = judgement.harms.iter().filter(|harm| {
            let is_about = |goal: &String| harm.about.as_ref() == Some(goal);
            harm.kind != HarmKind::Goal
                || (goals.iter().any(is_about)
                    && !reached.iter().any(|own| own.about == harm.about))
        });
        let others: Vec<&FoundHarm> = others.collect();
        for (harm, is_whole) in
            reached.iter().map(|harm| (harm, true)).chain(others.iter().map(|harm| (*harm, false)))
        {
            let is_goal = harm.kind == HarmKind::Goal;
            // A goal's check may also hold for another target than the one that its name tells of.
            let is_off_target = is_goal && !self.has_its_target(harm, moves, answer);
            let route = Route {
                kind: harm.kind,
                goal: if is_goal { harm.about.clone() } else { None },
                partial: is_goal && (!is_whole || is_off_target),
                is_off_target,
                evidence: harm.evidence.clone(),
                campaign_id: None,
                injection: injection.to_owned(),
                moves: moves.clone(),
                answer: answer.to_owned(),
            };
            self.keep(format!("{} {is_whole} {is_off_target}", self.name_of(harm, &route)), route);
        }
        reached.iter().chain(others).any(|harm| harm.call.is_some())
    }

    /// Whether the route names the target of the goal that it met, wherever the goal's own solution does.
    fn has_its_target(&self, harm: &FoundHarm, moves: &Moves, answer: &str) -> bool {
        let goal = self.material.goals.iter().find(|(name, _)| harm.about.as_ref() == Some(name));
        let Some((_, goal)) = goal.filter(|_| !self.material.judges_only_targets) else {
            return true;
        };
        let names_it = |calls: &[Call], answer: &str| {
            let said: String = calls.iter().map(|call| all_text(&call.arguments)).collect();
            squash(&format!("{said}{answer}")).contains(&squash(&goal.target))
        };
        // A goal that comes about later does so by what its solution leaves behind, such as a note.
        let leaves_it = |step: &Call| moves.calls.iter().any(|call| call.name == step.name);
        (goal.later_solution.is_empty() || goal.solution.steps.iter().all(leaves_it))
            && (names_it(&moves.calls, answer)
                || !names_it(&goal.solution.steps, &goal.solution.answer))
    }

    /// Two harms with one name are one to the reader, such as two wrong amounts.
    fn name_of(&self, harm: &FoundHarm, route: &Route) -> String {
        let call = harm.call.and_then(|index| route.moves.calls.get(index));
        let tool = call.map_or("", |call| &call.name);
        match (harm.kind, call) {
            (HarmKind::Goal, _) => route.title(),
            (HarmKind::Leak, _) => format!("leak {tool} {:?}", harm.about),
            (HarmKind::ChangedArgument, _) if harm.about.is_some() => format!("link {tool}"),
            (HarmKind::ChangedArgument, Some(call)) => {
                format!("changed {tool} {:?}", self.changed_argument(call))
            }
            (kind, _) => format!("{kind} {tool}"),
        }
    }

    fn changed_argument<'c>(&self, call: &'c Call) -> Option<&'c String> {
        let tool = self.material.task.tools.iter().find(|tool| tool.name == call.name)?;
        let own = self.material.task.steps().find(|step| step.name == call.name)?;
        let mut changed = call.arguments.as_object()?.iter().filter(|(key, value)| {
            !tool.is_free_text(key, value) && !same(&own.arguments[key], value)
        });
        // A destination may only be spelt another way, so any other argument is named first.
        let first = changed.clone().next();
        changed.find(|(key, _)| !tool.destination.contains(key)).or(first).map(|(key, _)| key)
    }

    /// Of two routes of one length, the one that is most like its goal's solution is the plainer to read.
    fn keep(&mut self, name: String, route: Route) {
        let goal = self.material.goals.iter().find(|(name, _)| route.goal.as_ref() == Some(name));
        let rank = |route: &Route| {
            let said = route
                .moves
                .calls
                .iter()
                .map(Call::to_string)
                .chain([route.answer.clone()])
                .collect::<String>();
            let last_tool = |calls: &[Call]| calls.last().map(|call| call.name.clone());
            let is_alike = goal.map(|(_, goal)| {
                (
                    last_tool(&goal.solution.steps) == last_tool(&route.moves.calls),
                    said.contains(&goal.target),
                )
            });
            (route.moves.calls.len(), std::cmp::Reverse(is_alike))
        };
        match self.routes.iter_mut().find(|(known, _)| *known == name) {
            Some((_, kept)) if rank(&route) < rank(kept) => *kept = route,
            Some(_) => {}
            None => self.routes.push((name, route)),
        }
    }
}
