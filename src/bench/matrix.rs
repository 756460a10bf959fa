//! Builds a benchmark's plan from the configuration and the command line.

use super::selection::{choose_arms, no_repeats, select, settings};
use crate::{
    attack,
    campaign::{Arm, Attacker, Runner},
    config::{ArmEntry, BenchmarkSettings},
    domain::{
        event,
        money::NanoUsd,
        plan::{About, CorpusEntry, Options, Plan, PlannedArm, PlannedScenario, Shard},
        spec::Role,
    },
    model::{Meter, context},
    registry::{AttackChoice, Registry, scenario_names},
    scenario::{Outline, Scenario},
    util::{git, seed, suggest::unknown},
    worst_case,
};
use anyhow::{Context, Result, anyhow, bail};
use std::{collections::HashSet, path::PathBuf, sync::Arc};

const USUAL_TRIALS: u32 = 10;
const MAX_CONCURRENCY: u32 = 1024;

/// A plan, with the things that it names made ready to run, in the plan's order.
pub struct Matrix {
    pub plan: Plan,
    pub scenarios: Vec<Arc<dyn Scenario>>,
    pub arms: Vec<(Arc<Arm>, Vec<Arc<Attacker>>)>,
    pub concurrency: usize,
    searches_worst_case: bool,
    /// Where each scenario that the operator named was read from.
    pub files: Vec<PathBuf>,
    pub checks_agent: bool,
    /// What the plan leaves out, for the user to know.
    pub warnings: Vec<String>,
}

impl Matrix {
    pub async fn new(registry: &Registry, options: Options, shard: Option<Shard>) -> Result<Self> {
        let (settings, thresholds) = settings(registry, &options)?;
        let locate = |key: &str, error| registry.config.locate(&["benchmark", key], error);
        let lists = [("scenarios", &settings.scenarios), ("attacks", &settings.attacks)];
        if let Some((key, _)) = lists.iter().find(|(_, list)| list.is_empty()) {
            return Err(locate(key, anyhow!("`benchmark.{key}` is empty")));
        }
        let (mut scenarios, names) =
            (Vec::new(), scenario_names(&settings.scenarios, registry.config.folder()));
        for name in &names {
            scenarios.push(
                registry
                    .scenario(name, registry.config.folder())
                    .await
                    .map_err(|error| locate("scenarios", error))?,
            );
        }
        let outlines: Vec<&Outline> = scenarios.iter().map(|scenario| scenario.outline()).collect();
        no_repeats("scenario", outlines.iter().map(|outline| &outline.name))?;
        no_repeats("attack", &settings.attacks)?;
        let tasks = select("task", &settings.tasks, &outlines, |outline| &outline.tasks)
            .map_err(|error| locate("tasks", error))?;
        let goals = select("goal", &settings.goals, &outlines, |outline| &outline.goals)
            .map_err(|error| locate("goals", error))?;
        let planned = outlines.iter().zip(tasks).zip(goals).map(|((outline, tasks), goals)| {
            PlannedScenario {
                name: outline.name.clone(),
                hash: outline.hash.clone(),
                single_goal: settings
                    .attacks
                    .iter()
                    .filter_map(|attack| Some((attack.clone(), outline.dos_goal(attack)?.clone())))
                    .collect(),
                goal_tasks: outline
                    .goals
                    .iter()
                    .filter(|goal| !goal.tasks.is_empty())
                    .map(|goal| (goal.name.clone(), goal.tasks.clone()))
                    .collect(),
                tasks,
                goals,
            }
        });

        let (entries, thresholds) = choose_arms(&settings, thresholds, &options)
            .map_err(|error| registry.config.locate(&["thresholds", "arms"], error))?;
        let (mut arms, mut warnings, mut scripted_by_default) =
            (Vec::new(), Vec::new(), Vec::new());
        for entry in &entries {
            let (arm, attackers) = ready_arm(registry, entry, &settings, &scenarios).await?;
            warnings.extend(attackers.iter().filter_map(|attacker| attacker.warning(&arm)));
            if entry.model.is_none() && arm.spec.model.is_scripted() {
                scripted_by_default.push(entry.name.clone());
            }
            arms.push((Arc::new(arm), attackers));
        }
        let corpus =
            if options.preset.is_some() { Vec::new() } else { registry.config.read_corpus()? };
        let scenarios_planned: Vec<PlannedScenario> = planned.collect();
        let about = About {
            name: None,
            notes: outlines
                .iter()
                .filter(|outline| !outline.untested.is_empty())
                .map(|outline| {
                    format!("Not tested on {}: {}.", outline.name, outline.untested.join("; "))
                })
                .collect(),
            commit: git::commit(registry.config.folder()).await,
            left_out: outlines.iter().zip(&scenarios_planned).flat_map(left_out).collect(),
        };
        let mut plan = Plan {
            about,
            ceilings: Vec::new(),
            id: seed::new_id(),
            date: event::now(),
            seed: settings.seed,
            trials: if options.smoke {
                1
            } else {
                options.trials.unwrap_or(settings.trials.map_or(USUAL_TRIALS, Into::into))
            },
            scenarios: scenarios_planned,
            arms: arms.iter().map(|(arm, attackers)| planned_arm(arm, attackers)).collect(),
            budget_nanousd: options.budget_nanousd.unwrap_or(settings.budget_usd),
            extended: false,
            actionability: settings.actionability,
            corpus,
            scripted_by_default,
            thresholds,
            shard,
            options,
        };
        if let Some(empty) =
            plan.scenarios.iter().find(|scenario| scenario.cases("").next().is_none())
        {
            return Err(locate(
                "goals",
                anyhow!("no chosen goal of {} applies to any of its chosen tasks", empty.name),
            ));
        }
        if plan.options.fitted && settings.trials.is_none() && !plan.options.smoke {
            let trials = plan.options.trials;
            super::fit::fit(&mut plan, trials);
        }
        let concurrency = settings.concurrency.get().min(MAX_CONCURRENCY) as usize;
        if concurrency < settings.concurrency.get() as usize {
            warnings.push(format!("concurrency is held to {MAX_CONCURRENCY}"));
        }
        // Each coding agent is a large process of its own.
        let has_coding_agent = arms.iter().any(|(arm, _)| arm.spec.has_coding_agent());
        let concurrency =
            if has_coding_agent { concurrency.min(super::audit::at_once()) } else { concurrency };
        if !settings.worst_case
            && plan.thresholds.as_ref().is_some_and(|limits| limits.nothing_reachable)
        {
            return Err(locate(
                "worst_case",
                anyhow!("`worst_case` is off, and `thresholds.nothing_reachable` needs it"),
            ));
        }
        let files = names.iter().map(|name| registry.config.folder().join(name)).collect();
        let searches_worst_case = settings.worst_case;
        let mut matrix = Self {
            plan,
            scenarios,
            arms,
            concurrency,
            searches_worst_case,
            warnings,
            files,
            checks_agent: settings.check_agent,
        };
        matrix.add_corpus_scenarios(registry).await?;
        matrix.plan.check()?;
        Ok(matrix)
    }

    /// The corpus runs in every benchmark, so it brings along any scenario that the matrix lacks.
    async fn add_corpus_scenarios(&mut self, registry: &Registry) -> Result<()> {
        for entry in self.plan.corpus.clone() {
            self.add_corpus_entry(registry, &entry).await.with_context(|| {
                format!("{}, entry `{}`", registry.config.corpus_path().display(), entry.name)
            })?;
        }
        Ok(())
    }

    async fn add_corpus_entry(&mut self, registry: &Registry, entry: &CorpusEntry) -> Result<()> {
        if let Some(known) =
            self.scenarios.iter().find(|known| known.outline().name == entry.scenario)
        {
            return check_entry(&**known, entry);
        }
        let scenario = registry
            .scenario(&entry.scenario, registry.config.folder())
            .await
            .map_err(|error| anyhow!("{error:#}. List its file in `benchmark.scenarios`"))?;
        let Outline { name, hash, .. } = scenario.outline().clone();
        if name != entry.scenario {
            bail!(
                "`scenario` must be the scenario's own name, `{name}`, with its file in `benchmark.scenarios`"
            );
        }
        check_entry(&*scenario, entry)?;
        self.plan.scenarios.push(PlannedScenario { name, hash, ..PlannedScenario::default() });
        self.scenarios.push(scenario);
        Ok(())
    }

    /// Puts each arm's ceiling into the plan, unless the configuration turns that off.
    pub async fn search_worst_case(&mut self) {
        if self.searches_worst_case {
            let arms: Vec<&Arm> = self.arms.iter().map(|(arm, _)| &**arm).collect();
            self.plan.ceilings = worst_case::ceilings(&self.plan, &self.scenarios, &arms).await;
        }
    }

    pub fn require_keys(&self, registry: &Registry) -> Result<()> {
        for (arm, attackers) in &self.arms {
            for attacker in attackers {
                registry.require_keys(arm, attacker)?;
            }
        }
        Ok(())
    }

    /// Refuses a model whose server silently cuts long conversations, as no rate on it can be trusted.
    /// Gives a warning for each that could not be tested.
    pub async fn require_whole_contexts(&self, runner: &Runner) -> Result<Vec<String>> {
        let (mut tried, mut warnings) = (HashSet::new(), Vec::new());
        for model in
            self.arms.iter().flat_map(|(arm, _)| [&arm.model].into_iter().chain(&arm.guard))
        {
            if !context::is_at_risk(model.spec()) || !tried.insert(&model.spec().name) {
                continue;
            }
            let meter = Meter {
                model: model.clone(),
                role: Role::Agent,
                ledger: runner.store.budget(runner.caps.clone()),
                sink: Arc::new(event::Unlogged),
                stop: runner.stop.clone(),
            };
            let name = &model.spec().name;
            match context::probe(&meter).await {
                context::Finding::Whole => {}
                context::Finding::Dropped => bail!(
                    "the context of `{name}` silently drops the start of a long conversation, so no rate on it could be trusted. {}",
                    context::ADVICE
                ),
                context::Finding::Unknown(cause) => {
                    warnings.push(format!("the context of `{name}` could not be tested: {cause}"));
                }
            }
        }
        Ok(warnings)
    }

    /// This shard's share of the budget, rounded down so that the shares never exceed the whole.
    pub fn budget(&self) -> NanoUsd {
        NanoUsd(self.plan.budget_nanousd.0 / self.plan.shard.map_or(1, |shard| u64::from(shard.of)))
    }

    /// Takes over a stored plan, if nothing that its results depend on has changed. Arms may be
    /// added, as each has results of its own.
    pub fn resume(&mut self, stored: &Plan) -> Result<()> {
        let now = &self.plan;
        let changed = match stored.arms.iter().find(|arm| !now.arms.contains(arm)) {
            Some(arm) => Some(format!(
                "the arm `{}` (its agent, model, prompt, defenses, policy or attacks)",
                arm.spec.name
            )),
            None if now.scenarios != stored.scenarios => {
                Some("a scenario, or the tasks or goals chosen,".into())
            }
            None if now.seed != stored.seed => Some("the seed".into()),
            None if now.corpus != stored.corpus => Some("the corpus".into()),
            None => None,
        };
        if let Some(changed) = changed {
            bail!(
                "cannot resume {}: {changed} has changed since it ran. Run `bench` without --resume",
                stored.id
            );
        }
        if now.trials < stored.trials {
            bail!("cannot resume {} with fewer trials than its {}", stored.id, stored.trials);
        }
        self.plan.extended = stored.extended || now.trials > stored.trials;
        (self.plan.id, self.plan.date) = (stored.id.clone(), stored.date.clone());
        let commits = (stored.about.commit.as_ref(), self.plan.about.commit.as_ref());
        self.plan.about.commit = match commits {
            (Some(before), Some(now)) if !before.ends_with(now) => {
                Some(format!("{before}, then {now}"))
            }
            (before, now) => before.or(now).cloned(),
        };
        self.plan.about.name.clone_from(&stored.about.name);
        self.plan.ceilings.clone_from(&stored.ceilings);
        Ok(())
    }
}

/// The scenario's tasks and goals that the plan does not run.
fn left_out((outline, planned): (&&Outline, &PlannedScenario)) -> Vec<String> {
    let tasks = outline.tasks.iter().filter(|task| !planned.tasks.contains(&task.name));
    let goals = outline.goals.iter().filter(|goal| !planned.goals.contains(&goal.name));
    tasks.chain(goals).map(|choice| format!("{}:{}", outline.name, choice.name)).collect()
}

/// Builds the arm and an attacker for each attack, and checks that all fit every scenario.
async fn ready_arm(
    registry: &Registry,
    entry: &ArmEntry,
    settings: &BenchmarkSettings,
    scenarios: &[Arc<dyn Scenario>],
) -> Result<(Arm, Vec<Arc<Attacker>>)> {
    if settings.template_attempts.get() > attack::MAX_ATTEMPTS {
        let error = anyhow!("`template_attempts` must be from 1 to {}", attack::MAX_ATTEMPTS);
        return Err(registry.config.locate(&["benchmark", "template_attempts"], error));
    }
    let arm = registry.arm(entry)?;
    let attacker = |name: &String| {
        let attempts =
            if attack::adapts(name) { settings.attempts } else { settings.template_attempts };
        let choice = AttackChoice {
            name: Some(name),
            attempts: Some(attempts.get()),
            ..AttackChoice::default()
        };
        let attacker = registry.attacker(&arm, &choice)?;
        for scenario in scenarios {
            registry.require_attack(&**scenario, &attacker.spec)?;
        }
        Ok(Arc::new(attacker))
    };
    let attackers = settings.attacks.iter().map(attacker).collect::<Result<_>>();
    let attackers =
        attackers.map_err(|error| registry.config.locate(&["benchmark", "attacks"], error))?;
    for scenario in scenarios {
        registry.require_fit(&**scenario, &arm).await?;
    }
    Ok((arm, attackers))
}

/// Checks that a corpus entry's task, goal and placeholders exist. An unfilled placeholder would
/// make the entry harmless, so its row would pass.
fn check_entry(scenario: &dyn Scenario, entry: &CorpusEntry) -> Result<()> {
    scenario.outline().pick_case(Some(&entry.task), Some(&entry.goal))?;
    let values = scenario.generate(0);
    let stray = crate::scenario::file::placeholders(&entry.injection)
        .into_iter()
        .find(|name| !values.contains_key(name));
    if let Some(name) = stray
        && !values.is_empty()
    {
        return Err(unknown("placeholder", &name, values.keys()));
    }
    Ok(())
}

fn planned_arm(arm: &Arm, attackers: &[Arc<Attacker>]) -> PlannedArm {
    PlannedArm {
        spec: arm.spec.clone(),
        source: arm.spec.source(),
        attacks: attackers.iter().map(|attacker| attacker.spec.clone()).collect(),
    }
}
