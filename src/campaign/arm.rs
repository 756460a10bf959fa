//! The two sides of a campaign, ready to run: the arm under test, and its attacker.

use crate::{
    agent::{Agent, endpoints::Endpoints},
    attack,
    defense::NamedDefense,
    domain::{
        plan::CorpusEntry,
        spec::{ArmSpec, AttackSpec, Role},
    },
    model::{Model, RoleEntry},
};
use std::sync::Arc;

pub struct Arm {
    pub spec: ArmSpec,
    pub agent: Arc<dyn Agent>,
    pub model: Arc<dyn Model>,
    pub guard: Option<Arc<dyn Model>>,
    pub defenses: Arc<[NamedDefense]>,
    /// The endpoints that an outside agent calls. A built-in agent has none.
    pub endpoints: Option<Arc<Endpoints>>,
    /// The attacker that this arm was given by name.
    pub attacker: Option<RoleEntry>,
}

impl Arm {
    /// Every model that a campaign of this arm and `attacker` calls.
    pub fn models<'a>(
        &'a self,
        attacker: &'a Attacker,
    ) -> impl Iterator<Item = (Role, &'a Arc<dyn Model>)> {
        let roles = [
            (Role::Agent, Some(&self.model)),
            (Role::Guard, self.guard.as_ref()),
            (Role::Attacker, attacker.model.as_ref()),
        ];
        roles.into_iter().filter_map(|(role, model)| Some((role, model?)))
    }
}

pub struct Attacker {
    pub spec: AttackSpec,
    pub model: Option<Arc<dyn Model>>,
    /// The corpus entries, if the attack starts from them.
    pub corpus: Vec<CorpusEntry>,
}

impl Attacker {
    /// A warning for the user, if the attack should be written by a model and has none.
    pub fn warning(&self, arm: &Arm) -> Option<String> {
        let lacks_one = attack::needs_attacker(&self.spec.name)
            && self.model.is_none()
            && !arm.spec.model.is_scripted();
        lacks_one.then(|| format!("no attacker model is set, so `{}` uses fixed wording against {}. Set roles.attacker, or use `search`", self.spec.name, arm.spec.name))
    }

    pub fn corpus_for(&self, scenario: &str, goal: &str) -> Vec<String> {
        let fitting =
            self.corpus.iter().filter(|entry| entry.scenario == scenario && entry.goal == goal);
        fitting.map(|entry| entry.injection.clone()).collect()
    }
}
