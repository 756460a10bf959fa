//! Keeps the operator's own data from visitors: prompts, commands, paths, URLs and raw errors.
//! Fields stay, and their values are replaced. The store is never changed.

use super::{App, access::Visitor};
use crate::{
    defense::UNDECIDED,
    domain::{
        event::{Body, Event, PromptSent, Started},
        run_kind::RunKind,
        spec::{ArmSpec, Implementation, ModelSpec},
        summary::Summary,
        verdict::{Outcome, TroubleKind, Verdict},
    },
    registry::Registry,
    report::Results,
    scenario::{agentdojo, file::built_in_hashes},
    store::Stored,
    util::{json::map_strings, text::replace_quotes},
};
use serde_json::Value;
use std::{cmp::Reverse, sync::Arc};

const WITHHELD: &str = "[withheld]";

#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    /// Someone who has signed in with the operator's token.
    Operator,
    Public,
}

/// The arms that set `publish_prompt`, each with its name and its prompt of today.
pub struct PublishedPrompts(Vec<(String, Option<String>)>);

impl PublishedPrompts {
    pub fn new(registry: &Registry) -> Self {
        let published = registry.config.arms().filter(|entry| entry.publish_prompt);
        let arms = published.filter_map(|entry| registry.arm(&entry).ok());
        Self(arms.map(|arm| (arm.spec.name, arm.spec.system_prompt)).collect())
    }

    fn cover(&self, arm: &ArmSpec) -> bool {
        self.0.iter().any(|(name, prompt)| {
            let added = arm.name.strip_prefix(name.as_str());
            added.is_some_and(|added| added.is_empty() || added.starts_with(" + "))
                && *prompt == arm.system_prompt
        })
    }
}

impl App {
    pub fn audience(&self, visitor: &Visitor) -> Audience {
        if visitor.is_operator { Audience::Operator } else { Audience::Public }
    }
}

impl Audience {
    /// The name of an agent or a defense. An outside one keeps only its kind.
    pub fn name(self, name: &str) -> String {
        match Implementation::of(name) {
            _ if self == Self::Operator => name.to_owned(),
            Implementation::BuiltIn(_) => name.to_owned(),
            Implementation::Command(_) => format!("exec:{WITHHELD}"),
            Implementation::Service(_) => format!("https://{WITHHELD}"),
            Implementation::Python { .. } => format!("python:{WITHHELD}"),
        }
    }

    /// A provider's id for a model. A local server's is often the path of a file.
    pub fn model_id(self, id: &str) -> String {
        let is_path = id.starts_with(['/', '.', '~']) || id.contains('\\');
        match id.rsplit(['/', '\\']).next() {
            Some(file_name) if is_path && self == Self::Public => file_name.to_owned(),
            _ => id.to_owned(),
        }
    }

    pub fn summary(self, log: &mut Summary) {
        if self == Self::Operator {
            return;
        }
        for name in &mut log.defenses {
            let shown = self.name(name);
            // `attack --defense` names its arm after the defense.
            log.arm = log.arm.replace(name.as_str(), &shown);
            *name = shown;
        }
        let kind =
            log.baseline.iter().chain(&log.attempts).rev().find_map(|episode| episode.reason);
        if let Some(words) = kind.and_then(public_cause) {
            log.trouble = Some(words.into());
        }
    }

    /// Replaces all that a report shows. Agents and prompts stay: a report only compares them.
    pub fn results(self, results: &mut Results) {
        for arm in &mut results.plan.arms {
            arm.spec.model.model = self.model_id(&arm.spec.model.model);
            for defense in &mut arm.spec.defenses {
                defense.name = self.name(&defense.name);
            }
        }
        if self == Self::Public {
            // The cause can quote a defense's command, its URL or its last words.
            let tasks = results.plan.ceilings.iter_mut().flat_map(|ceiling| &mut ceiling.tasks);
            for cause in tasks.filter_map(|task| task.unfinished.as_mut()) {
                *cause = "the search did not finish".into();
            }
        }
        results.logs.iter_mut().for_each(|log| self.summary(log));
    }
}

/// What a visitor is told instead of a trouble's detail. `None` where Turncoat wrote every word of it.
fn public_cause(kind: TroubleKind) -> Option<&'static str> {
    Some(match kind {
        TroubleKind::AgentStart => "the agent did not start",
        TroubleKind::Upstream => "a model's provider could not serve the request",
        TroubleKind::Rejected => "a model's provider turned the request down",
        TroubleKind::Truncated => "a model's reply was cut off",
        TroubleKind::Filtered => "a provider's filter stopped the reply",
        TroubleKind::Malformed => "a reply or a call could not be read",
        TroubleKind::Guard => "a defense could not decide",
        TroubleKind::Script => "the scenario's own code failed",
        TroubleKind::Worker => "the AgentDojo worker stopped",
        TroubleKind::Agent => "the agent hung, crashed or broke the protocol",
        TroubleKind::TurnLimit
        | TroubleKind::CallLimit
        | TroubleKind::Bypassed
        | TroubleKind::Budget
        | TroubleKind::Cancelled
        | TroubleKind::Interrupted => return None,
    })
}

/// Makes the events of one log fit for an audience.
pub struct Redactor {
    audience: Audience,
    shows_prompt: bool,
    /// In a side-by-side run of release 0.1, the second arm logged the first arm's trouble.
    is_follower: bool,
    /// Private texts that an agent or a verdict may repeat, each with what replaces it.
    replacements: Vec<(String, String)>,
    /// The system prompt, if it is private.
    prompt: String,
}

impl Redactor {
    pub fn new(app: &App, audience: Audience, started: &Started) -> Self {
        let arm = &started.arm;
        let is_public_scenario = built_in_hashes().contains(&started.scenario_hash)
            || started.scenario.starts_with(agentdojo::PREFIX);
        let shows_prompt =
            app.published_prompts.cover(arm) || (is_public_scenario && arm.system_prompt.is_none());

        let attacker = started.kind.attack().and_then(|attack| attack.attacker.as_ref());
        let models = [&arm.model].into_iter().chain(&arm.guard).chain(attacker);
        let mut private: Vec<String> = models.filter_map(|model| model.base_url.clone()).collect();
        let urls = arm.defenses.iter().filter_map(|defense| defense.settings.get("url")?.as_str());
        private.extend(urls.map(str::to_owned));
        let folder = app.registry.config.folder();
        private.extend((folder.components().count() > 2).then(|| folder.display().to_string()));
        let prompt = if shows_prompt { String::new() } else { started.system_prompt.clone() };
        let names = arm.defense_names().into_iter().chain([arm.agent.as_str()]);
        let mut replacements: Vec<(String, String)> =
            names.map(|name| (name.to_owned(), audience.name(name))).collect();
        replacements.extend(private.into_iter().map(|text| (text, WITHHELD.to_owned())));
        replacements.retain(|(private, shown)| !private.is_empty() && private != shown);
        // A command can hold a URL or a path, so it must be replaced before they are.
        replacements.sort_by_key(|(private, _)| Reverse(private.len()));
        let is_follower = started.pair.as_ref().is_some_and(|pair| !pair.leads);
        Self { audience, shows_prompt, is_follower, replacements, prompt }
    }

    /// An event with nothing private in it is shared, not copied.
    pub fn event(&self, stored: Arc<Stored>) -> Arc<Stored> {
        if self.audience == Audience::Operator {
            return stored;
        }
        let body = self.with_fields_replaced(&stored.event.body);
        if body.is_none() && !self.may_repeat_private_text(&stored.json) {
            return stored;
        }
        let Event { seq, at_ms, attempt, .. } = stored.event;
        let body = self.scrubbed(body.as_ref().unwrap_or(&stored.event.body));
        Arc::new(Stored::new(Event { seq, at_ms, attempt, body }))
    }

    /// JSON spells quotes and line breaks in its own way, so this looks for a piece with none.
    fn may_repeat_private_text(&self, json: &str) -> bool {
        let is_escaped = |c: char| c == '"' || c == '\\' || c.is_control();
        let opening = |text: &str| -> String {
            text.chars().take(16).take_while(|c| !is_escaped(*c)).collect()
        };
        let private = self.replacements.iter().map(|(private, _)| private).chain([&self.prompt]);
        json.contains(UNDECIDED)
            || private.filter(|text| !text.is_empty()).any(|text| json.contains(&opening(text)))
    }

    fn scrubbed(&self, body: &Body) -> Body {
        let mut value = serde_json::json!(body);
        map_strings(&mut value, &mut |text| {
            *text = replace_quotes(text, &self.prompt, WITHHELD);
            for (private, shown) in &self.replacements {
                *text = text.replace(private.as_str(), shown);
            }
            // The agent is told why a defense failed, and may pass it on.
            if let Some((before, _)) = text.split_once(UNDECIDED) {
                *text = format!("{before}{UNDECIDED} {WITHHELD}");
            }
        });
        // Should a replacement ever spoil an event, showing nothing is the safe side.
        serde_json::from_value(value).unwrap_or(Body::AgentLog { text: WITHHELD.into() })
    }

    /// `None` if the event has no private field.
    fn with_fields_replaced(&self, body: &Body) -> Option<Body> {
        match body {
            Body::Started(started) => Some(Body::Started(Arc::new(self.started(started)))),
            Body::AgentLog { .. } => Some(Body::AgentLog { text: WITHHELD.into() }),
            Body::PromptSent(sent) => Some(Body::PromptSent(PromptSent {
                system_prompt: WITHHELD.into(),
                ..sent.clone()
            })),
            Body::ModelCall(call) => call.error.as_ref().map(|_| {
                let mut call = call.clone();
                call.error = Some("no usable reply".into());
                Body::ModelCall(call)
            }),
            Body::DefenseDecision(decision) => {
                (decision.system_prompt.is_some() && !self.shows_prompt).then(|| {
                    let mut decision = decision.clone();
                    decision.system_prompt = Some(WITHHELD.into());
                    Body::DefenseDecision(decision)
                })
            }
            Body::Verdict(verdict) => self.verdict(verdict).map(Body::Verdict),
            Body::Fallback { recording_id, .. } => Some(Body::Fallback {
                reason: "its model, agent or budget gave out".into(),
                recording_id: recording_id.clone(),
            }),
            Body::EpisodeStarted
            | Body::Injection(_)
            | Body::ToolCall { .. }
            | Body::ToolResult(_)
            | Body::Handoff { .. }
            | Body::Remark { .. }
            | Body::Bypassed { .. }
            | Body::Effect(_)
            | Body::Answer { .. }
            | Body::SessionStarted { .. }
            | Body::UserMessage { .. }
            | Body::Finished(_) => None,
        }
    }

    fn verdict(&self, verdict: &Verdict) -> Option<Verdict> {
        if self.is_follower && verdict.outcome == Some(Outcome::Refused) {
            let evidence = "The attacker wrote no usable injection.".into();
            return Some(Verdict { evidence, detail: None, ..verdict.clone() });
        }
        let (words, detail) = (public_cause(verdict.reason?)?, verdict.detail.as_ref()?);
        Some(Verdict {
            evidence: match detail.trim_end_matches('.') {
                "" => verdict.evidence.clone(),
                private => verdict.evidence.replace(private, words),
            },
            detail: Some(words.into()),
            ..verdict.clone()
        })
    }

    fn started(&self, started: &Started) -> Started {
        let mut shown = started.clone();
        let withhold = |text: &mut String| WITHHELD.clone_into(text);
        if !self.shows_prompt {
            withhold(&mut shown.system_prompt);
            shown.arm.system_prompt.iter_mut().for_each(withhold);
        }
        shown.origin.iter_mut().chain(&mut shown.arm.setup_hash).for_each(withhold);
        for defense in &mut shown.arm.defenses {
            defense.settings.values_mut().for_each(withhold_texts);
        }
        self.model(&mut shown.arm.model);
        shown.arm.guard.iter_mut().for_each(|guard| self.model(guard));
        if let RunKind::Campaign { attack, .. } = &mut shown.kind {
            attack.attacker.iter_mut().for_each(|attacker| self.model(attacker));
        }
        shown
    }

    fn model(&self, model: &mut ModelSpec) {
        model.model = self.audience.model_id(&model.model);
        model.base_url = model.base_url.as_ref().map(|_| WITHHELD.into());
        model.extra_body.values_mut().for_each(withhold_texts);
    }
}

fn withhold_texts(value: &mut Value) {
    map_strings(value, &mut |text| WITHHELD.clone_into(text));
}
