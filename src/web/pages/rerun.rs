//! Running a campaign's arm again by a form on this service.

use crate::{
    config::ArmEntry,
    defense,
    domain::{
        event::Started,
        spec::{ArmSpec, Role},
    },
    model::GULLIBLE,
    scenario::Scenario,
    util::seed,
    web::App,
};

/// What a form sends to get an arm again.
pub struct Rerun {
    /// The name of a model, or of an arm that the operator offers.
    pub name: String,
    pub is_arm: bool,
    pub defenses: Vec<String>,
    /// The arm itself cannot run here, and this is the nearest that can.
    pub stands_in: bool,
}

impl Rerun {
    pub fn new(app: &App, arm: &ArmSpec) -> Self {
        let has_model = app.registry.catalog.require_key(&arm.model.name, Role::Agent).is_ok();
        if has_model
            && let Some((offered, defenses)) =
                app.registry.origin_among(app.arms.iter().cloned(), arm)
        {
            return Self { name: offered.name, is_arm: true, defenses, stands_in: false };
        }
        let name =
            if has_model && !arm.model.is_unreachable() { &arm.model.name } else { GULLIBLE };
        let mut defenses: Vec<String> = Vec::new();
        for name in arm.defense_names() {
            if defense::built_in(name).is_some() && !defenses.iter().any(|had| had == name) {
                defenses.push(name.into());
            }
        }
        let exact = app.registry.defenses_to_add(&ArmEntry::of(name, &[]), arm);
        Self {
            name: name.into(),
            is_arm: false,
            stands_in: exact.as_ref() != Some(&defenses),
            defenses,
        }
    }
}

/// How the world that `scenario` makes from this log's seed differs from the log's own.
pub fn world_caveat(scenario: &dyn Scenario, started: &Started) -> Option<String> {
    let name = &started.scenario;
    if scenario.outline().hash != started.scenario_hash {
        return Some(format!("This run used another version of {name}, so the world may differ."));
    }
    let fresh = scenario.generate(seed::world(started.seed, name, &started.task, started.trial));
    let pinned = started.values.iter().filter(|(key, value)| fresh.get(*key) != Some(value));
    let pinned: Vec<&str> = pinned.map(|(key, _)| key.as_str()).collect();
    (!pinned.is_empty()).then(|| {
        format!(
            "This run pinned {}, which a new run generates anew, so the text may miss.",
            pinned.join(", ")
        )
    })
}
