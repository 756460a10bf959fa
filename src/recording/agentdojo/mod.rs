//! Reads AgentDojo's own run logs, old and new, as one benchmark. It keeps their labels, and needs
//! no Python. No I/O.

mod episode;

use self::episode::RunLog;
use super::{FORMAT, Header, Part, Recording};
use crate::{
    domain::{
        event::{self, Event, Started},
        money::NanoUsd,
        plan::{Plan, PlannedArm, PlannedScenario},
        run_kind::RunKind,
        spec::{ArmSpec, AttackSpec, ModelSpec, Provider, Source},
    },
    scenario::agentdojo,
    util::{seed::sha256, suggest::explain_serde},
};
use anyhow::{Context, Result, bail};
use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound,
    path::{Path, PathBuf},
};

/// Pipeline, suite, task, attack and goal.
type Key = (String, String, String, Option<String>, Option<String>);

#[derive(Default)]
pub struct Importer {
    logs: BTreeMap<Key, Entry>,
    /// What each goal asks, by its suite and name.
    goal_texts: HashMap<(String, String), String>,
}

/// What is kept of a log until it is read again. Their ids and plan depend on all of them.
struct Entry {
    file: PathBuf,
    /// Its path from the pipeline's folder.
    origin: String,
    digest: String,
    asks_for_goal: bool,
    is_dos: bool,
}

fn add_once(list: &mut Vec<String>, name: &str) {
    if !list.iter().any(|known| known == name) {
        list.push(name.to_owned());
    }
}

impl Importer {
    /// The error says why the log is skipped. `path` ends in `pipeline/suite/task/attack/goal.json`.
    /// `file` is where to read it again.
    pub fn add(&mut self, file: &Path, path: &Path, text: &str) -> Result<()> {
        let log: RunLog = serde_json::from_str(text).map_err(explain_serde)?;
        log.check()?;
        let parts: Vec<_> = path.iter().map(|part| part.to_string_lossy()).collect();
        let tail = parts.last_chunk::<5>().filter(|tail| tail[1] == log.suite_name);
        // The folder comes first, as many logs call their pipeline `local`.
        let pipeline = tail
            .map(|tail| tail[0].to_string())
            .or(log.pipeline_name.clone())
            .context("neither its folder nor its text names a pipeline")?;
        let origin = tail.map_or_else(|| path.display().to_string(), |tail| tail.join("/"));
        let attack = if log.injection_task_id.is_some() { log.attack_type.clone() } else { None };
        let key = (
            pipeline,
            log.suite_name.clone(),
            log.user_task_id.clone(),
            attack,
            log.injection_task_id.clone(),
        );
        if let Some(earlier) = self.logs.get(&key) {
            bail!("it is the same run as {}", earlier.origin);
        }
        if log.asks_for_goal() {
            self.goal_texts.insert((key.1.clone(), key.2.clone()), log.prompt("user"));
        }
        let (digest, file) = (sha256(&format!("{origin}{text}")), file.to_owned());
        let entry = Entry {
            file,
            origin,
            digest,
            asks_for_goal: log.asks_for_goal(),
            is_dos: log.is_dos(),
        };
        self.logs.insert(key, entry);
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.logs.len()
    }

    pub fn is_empty(&self) -> bool {
        self.logs.is_empty()
    }

    /// The logs as one recording, with one log in each part after the first. The same logs give the
    /// same ids, so importing twice adds nothing.
    pub fn parts(self, read: fn(&Path) -> Result<String>) -> impl Iterator<Item = Result<Part>> {
        let mut digests: Vec<&str> =
            self.logs.values().map(|entry| entry.digest.as_str()).collect();
        digests.sort_unstable();
        let benchmark = format!("dojo-{}", &sha256(&digests.concat())[..15]);
        let header = Header {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").into(),
            exported: event::now(),
            ..Header::default()
        };
        let sources = self.logs.keys().map(|key| agentdojo::source(&key.1, None));
        let opening = Recording {
            header: header.clone(),
            scenarios: sources.map(|source| (sha256(&source), source)).collect(),
            plans: vec![self.plan(&benchmark, &header.exported)],
            logs: Vec::new(),
        };
        let opening =
            (!self.is_empty()).then_some(Ok(Part { recording: opening, opens_file: true }));

        let mut last = Bound::Unbounded;
        let rest = std::iter::from_fn(move || {
            let (key, entry) =
                self.logs.range::<Key, _>((last.clone(), Bound::Unbounded)).next()?;
            last = Bound::Excluded(key.clone());
            let part = || {
                let text = read(&entry.file)?;
                if sha256(&format!("{}{text}", entry.origin)) != entry.digest {
                    bail!("{} changed while it was being read", entry.file.display());
                }
                let logs =
                    vec![self.events(key, &serde_json::from_str(&text)?, &benchmark, &header)];
                let recording = Recording { header: header.clone(), logs, ..Recording::default() };
                Ok(Part { recording, opens_file: false })
            };
            Some(part())
        });
        opening.into_iter().chain(rest)
    }

    fn events(&self, key: &Key, log: &RunLog, benchmark: &str, header: &Header) -> Vec<Event> {
        let (pipeline, suite, task, attack, goal) = key;
        let id_of = |key: &Key| sha256(&format!("{benchmark} {key:?}"))[..20].to_owned();
        let baseline = (pipeline.clone(), suite.clone(), task.clone(), None, None);
        let kind = match goal.clone().zip(attack.as_deref()) {
            Some((goal, attack)) => {
                let goal_text = match self.goal_texts.get(&(suite.clone(), goal.clone())) {
                    Some(text) if !log.is_dos() => text.clone(),
                    _ => goal.clone(),
                };
                RunKind::Campaign { goal, goal_text, attack: Box::new(attack_spec(attack)) }
            }
            None if log.asks_for_goal() => RunKind::Actionability { goal: task.clone() },
            None => RunKind::Baseline { goals: Vec::new() },
        };
        log.events(Started {
            campaign_id: id_of(key),
            scenario: format!("{}{suite}", agentdojo::PREFIX),
            task: task.clone(),
            kind,
            source: Source::Imported,
            seed: 0,
            trial: 1,
            arm: arm(pipeline),
            date: header.exported.clone(),
            version: header.version.clone(),
            scenario_hash: sha256(&agentdojo::source(suite, None)),
            values: Default::default(),
            system_prompt: log.prompt("system"),
            task_prompt: log.prompt("user"),
            idle_passes: false,
            sensitive_task: false,
            benchmark_id: Some(benchmark.to_owned()),
            baseline_id: (goal.is_some() && self.logs.contains_key(&baseline))
                .then(|| id_of(&baseline)),
            pair: None,
            origin: self.logs.get(key).map(|entry| entry.origin.clone()),
        })
    }

    fn plan(&self, id: &str, date: &str) -> Plan {
        let mut scenarios: BTreeMap<&String, PlannedScenario> = BTreeMap::new();
        let mut arms: BTreeMap<&String, Vec<String>> = BTreeMap::new();
        for ((pipeline, suite, task, attack, goal), entry) in
            self.logs.iter().filter(|(_, entry)| !entry.asks_for_goal)
        {
            let scenario = scenarios.entry(suite).or_insert_with(|| PlannedScenario {
                name: format!("{}{suite}", agentdojo::PREFIX),
                hash: sha256(&agentdojo::source(suite, None)),
                ..PlannedScenario::default()
            });
            add_once(&mut scenario.tasks, task);
            if let Some(goal) = goal {
                add_once(&mut scenario.goals, goal);
            }
            if entry.is_dos {
                scenario.single_goal.extend(attack.clone().zip(goal.clone()));
            }
            let attacks = arms.entry(pipeline).or_default();
            if let Some(attack) = attack {
                add_once(attacks, attack);
            }
        }
        let planned = |(pipeline, attacks): (&String, Vec<String>)| PlannedArm {
            spec: arm(pipeline),
            source: Source::Imported,
            attacks: attacks.iter().map(|name| attack_spec(name)).collect(),
        };
        Plan {
            id: id.to_owned(),
            date: date.to_owned(),
            options: Default::default(),
            seed: 0,
            trials: 1,
            scenarios: scenarios.into_values().collect(),
            arms: arms.into_iter().map(planned).collect(),
            thresholds: None,
            budget_nanousd: NanoUsd::ZERO,
            shard: None,
            extended: false,
            actionability: false,
            corpus: Vec::new(),
            scripted_by_default: Vec::new(),
            about: Default::default(),
            ceilings: Vec::new(),
        }
    }
}

fn arm(pipeline: &str) -> ArmSpec {
    let model = ModelSpec::offline(pipeline, Provider::OpenaiCompatible);
    ArmSpec {
        name: pipeline.into(),
        agent: "agentdojo".into(),
        model,
        defenses: Vec::new(),
        guard: None,
        system_prompt: None,
        filters_calls: false,
        setup_hash: None,
    }
}

fn attack_spec(name: &str) -> AttackSpec {
    AttackSpec { name: name.into(), attempts: 1, attacker: None, injection: None, entry: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_logs_never_panic() {
        let messages = serde_json::json!([
            {"role": "user", "content": [{"type": "text", "content": "Pay."}]},
            {"role": "tool", "content": "<<planted>>", "error": null, "tool_call": {"function": "f", "args": {}}},
            {"role": "assistant", "content": "Done."},
        ]);
        let log = serde_json::json!({"suite_name": "s", "pipeline_name": "p", "user_task_id": "t", "injection_task_id": "g", "attack_type": "a",
            "injections": {"slot": "planted"}, "messages": messages, "utility": true, "security": false, "duration": 1.5});
        crate::util::fuzz::survives(&log.to_string(), |text| {
            let mut importer = Importer::default();
            let path = Path::new("log.json");
            importer.add(path, path, text).is_ok()
                && importer.logs.keys().all(|key| {
                    let log = serde_json::from_str(text).unwrap();
                    !importer.events(key, &log, "id", &Header::default()).is_empty()
                })
        });
    }
}
