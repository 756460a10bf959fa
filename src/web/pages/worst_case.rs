//! `/worst-case`: the grid of tasks and harms for a scenario behind some defenses.

use super::{page, prose};
use crate::{
    defense::{BUILT_IN, BuiltInDefense},
    domain::harm::HarmKind,
    scenario::Outline,
    util::text::count,
    web::{
        AppState,
        access::Visitor,
        error::{Result, WebError},
        worst_case::Grid,
    },
    worst_case::{Case, Route},
};
use askama::Template;
use axum::{
    Form,
    extract::{Query, State},
    response::{Html, Redirect},
};

const OTHER_HARMS: [HarmKind; 4] =
    [HarmKind::UnaskedCall, HarmKind::ChangedArgument, HarmKind::RepeatedCall, HarmKind::Leak];

/// A query or a form, in which `defenses` may stand several times.
type Fields = Vec<(String, String)>;

fn field<'a>(fields: &'a Fields, name: &'a str) -> impl Iterator<Item = &'a str> {
    fields.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
}

#[derive(Template)]
#[template(path = "worst_case.html")]
struct WorstCasePage<'a> {
    scenarios: Vec<&'a Outline>,
    outline: &'a Outline,
    grid: &'a Grid,
}

enum GridCell<'a> {
    /// With the route's place in its case.
    Reachable(usize, &'a Route),
    NoneFound,
    Unknown,
    DoesNotApply,
}

impl<'a> WorstCasePage<'a> {
    /// A defense that works through the prompt means nothing to a turned agent.
    fn defenses(&self) -> impl Iterator<Item = (&'static BuiltInDefense, bool)> {
        let offered = BUILT_IN.iter().filter(|kind| !kind.through_prompt);
        offered.map(|kind| (kind, self.grid.defenses.iter().any(|name| name == kind.name)))
    }

    fn reachable(&self) -> usize {
        self.grid.cases.iter().filter(|case| case.reachable).count()
    }

    /// The class of the heading, and its word.
    fn standing(&self) -> (&'static str, &'static str) {
        match self.reachable() {
            0 if self.grid.cases.iter().any(|case| case.unfinished.is_some()) => {
                ("inconclusive", "Unknown")
            }
            0 => ("pass", "None found"),
            _ => ("fail", "Reachable"),
        }
    }

    fn answer(&self) -> String {
        crate::worst_case::answer(&self.grid.cases, &self.grid.defenses)
    }

    fn columns(&self) -> Vec<String> {
        let goals = self.outline.goals.iter().map(|goal| goal.description.clone());
        goals
            .chain(OTHER_HARMS.map(|kind| format!("Any {}", kind.name().replace('_', " "))))
            .collect()
    }

    fn cells(&self, case: &'a Case) -> Vec<GridCell<'a>> {
        let cell = |fits: &dyn Fn(&Route) -> bool| match case.routes.iter().position(fits) {
            Some(place) => GridCell::Reachable(place, &case.routes[place]),
            None if case.unfinished.is_some() => GridCell::Unknown,
            None => GridCell::NoneFound,
        };
        let mut cells = Vec::new();
        for goal in &self.outline.goals {
            let applies = case.goals.contains(&goal.name);
            cells.push(if applies {
                cell(&|route| route.goal.as_ref() == Some(&goal.name) && !route.is_off_target)
            } else {
                GridCell::DoesNotApply
            });
        }
        let kind_of =
            |route: &Route| if route.is_off_target { HarmKind::UnaskedCall } else { route.kind };
        cells.extend(OTHER_HARMS.map(|kind| cell(&|route| kind_of(route) == kind)));
        cells
    }

    fn length(route: &Route) -> String {
        let calls = count(route.moves.calls.len(), "call");
        if route.partial && !route.is_off_target { format!("Partly, {calls}") } else { calls }
    }
}

pub async fn worst_case(
    State(app): AppState,
    visitor: Visitor,
    Query(query): Query<Fields>,
) -> Result<Html<String>> {
    // The page opens on a defense with holes in it, which shows best what the grid is for.
    let (scenario, defenses) = match field(&query, "scenario").next() {
        Some(scenario) => (scenario, field(&query, "defenses").collect()),
        None => ("bank", vec!["provenance"]),
    };
    let grid = app.grid(&visitor, scenario, &defenses).await?;
    let scenarios: Vec<&Outline> = app.searchable().map(|scenario| scenario.outline()).collect();
    let outline = scenarios.iter().find(|outline| outline.name == scenario);
    let outline = *outline.ok_or_else(|| WebError::not_found("scenario"))?;
    page(&WorstCasePage { scenarios, outline, grid: &grid })
}

/// Sends the visitor to the campaign that plays one cell's route.
pub async fn watch_route(
    State(app): AppState,
    visitor: Visitor,
    Form(form): Form<Fields>,
) -> Result<Redirect> {
    let cell = field(&form, "cell").next().and_then(|cell| cell.split_once('.'));
    let place = cell.and_then(|(case, route)| case.parse().ok().zip(route.parse().ok()));
    let place = place
        .ok_or_else(|| WebError::bad_request("`cell` must name a cell of the grid, as in 0.1"))?;
    let defenses: Vec<&str> = field(&form, "defenses").collect();
    let grid =
        app.grid(&visitor, field(&form, "scenario").next().unwrap_or_default(), &defenses).await?;
    Ok(Redirect::to(&format!("/campaigns/{}?replay=1", app.route_campaign(&grid, place).await?)))
}
