//! Runs what a plan still lacks, in a seeded order, so that a run cut short is a fair sample.

use super::Matrix;
use crate::{
    campaign::{Arm, Attacker, Job, JobKind, Runner, SharedBaseline},
    domain::{
        episode_log::last_verdict,
        plan::{CORPUS_ATTACK, CorpusEntry, PlannedWorld},
        spec::AttackSpec,
        summary::{Place, Summary},
        verdict::{InvalidReason, Verdict},
    },
    scenario::Scenario,
    store::Store,
    util::seed,
};
use anyhow::Result;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};
use tokio::task::JoinSet;

/// A run stops once this many campaigns have ended, if nine in ten of them met trouble.
const FEWEST_TO_GIVE_UP: usize = 20;

/// A job, and the campaigns that wait for it because it is their baseline.
struct Unit {
    job: Job,
    followers: Vec<Job>,
}

/// A world's jobs are made only when its turn comes, as a plan may have millions.
pub struct Schedule<'a> {
    matrix: &'a Matrix,
    settled: HashMap<Place<'a>, &'a Summary>,
    worlds: std::vec::IntoIter<PlannedWorld<'a>>,
    rng: ChaCha8Rng,
    queue: VecDeque<Unit>,
    len: usize,
}

fn place(job: &Job) -> Place<'_> {
    let (attack, goal) = match &job.kind {
        JobKind::Campaign { goal, attacker } => (Some(&attacker.spec), Some(goal)),
        JobKind::Actionability { goal } => (None, Some(goal)),
        JobKind::Baseline { .. } => (None, None),
    };
    let name = attack.map(|attack| attack.name.as_str());
    let entry = attack.and_then(|attack| attack.entry.as_deref());
    (
        &job.scenario.outline().name,
        &job.arm.spec.name,
        name,
        &job.task,
        goal.map(String::as_str),
        entry,
        job.trial,
    )
}

fn corpus_attacker(entry: &CorpusEntry) -> Arc<Attacker> {
    let (injection, entry) = (Some(entry.injection.clone()), Some(entry.name.clone()));
    let spec =
        AttackSpec { name: CORPUS_ATTACK.into(), attempts: 1, attacker: None, injection, entry };
    Arc::new(Attacker { spec, model: None, corpus: Vec::new() })
}

impl Matrix {
    /// The work for one arm in one world: its baseline and campaigns, then any actionability runs.
    fn units(
        &self,
        world: PlannedWorld,
        scenario: &Arc<dyn Scenario>,
        arm: &Arc<Arm>,
        attackers: &[Arc<Attacker>],
    ) -> Vec<Unit> {
        let job = |kind| Job {
            trial: world.trial,
            benchmark_id: Some(self.plan.id.clone()),
            ..Job::new(scenario.clone(), world.task.to_owned(), arm.clone(), kind, self.plan.seed)
        };
        let mut followers = Vec::new();
        if world.is_in_matrix() {
            for attacker in attackers {
                for goal in world.scenario.goals_for(&attacker.spec.name, world.task) {
                    followers.push(job(JobKind::Campaign {
                        goal: goal.clone(),
                        attacker: attacker.clone(),
                    }));
                }
            }
        }
        for entry in
            self.plan.corpus_of(&world.scenario.name).filter(|entry| entry.task == world.task)
        {
            let kind =
                JobKind::Campaign { goal: entry.goal.clone(), attacker: corpus_attacker(entry) };
            followers.push(Job { pinned: entry.pinned.clone(), ..job(kind) });
        }
        let goals = scenario.outline().goals.iter().map(|goal| goal.name.clone());
        let goals =
            goals.filter(|goal| followers.iter().any(|job| job.goals().contains(goal))).collect();
        let mut units = vec![Unit { job: job(JobKind::Baseline { goals }), followers }];

        // Asking for a goal needs no task, so it is done in the first task's world only.
        if self.plan.actionability {
            for goal in &world.scenario.goals {
                let mut tasks = world.scenario.tasks.iter();
                let own = world.scenario.goal_tasks.get(goal);
                if tasks
                    .find(|task| own.is_none_or(|own| own.contains(task)))
                    .is_none_or(|first| first != world.task)
                {
                    continue;
                }
                let job = job(JobKind::Actionability { goal: goal.clone() });
                units.push(Unit { job, followers: Vec::new() });
            }
        }
        units
    }

    /// The work for every arm in one world. They stay together, so that stopping early leaves whole pairs.
    fn units_of_world(&self, world: PlannedWorld) -> Vec<Unit> {
        let mut units = Vec::new();
        let is_its_own =
            |scenario: &&Arc<dyn Scenario>| scenario.outline().name == world.scenario.name;
        if let Some(scenario) = self.scenarios.iter().find(is_its_own) {
            for (arm, attackers) in &self.arms {
                units.extend(self.units(world, scenario, arm, attackers));
            }
        }
        units
    }

    /// Schedules the plan's jobs, except those that a log in `stored` has already settled.
    pub fn schedule<'a>(&'a self, stored: &'a [Summary]) -> Schedule<'a> {
        let settled: HashMap<Place, &Summary> =
            stored.iter().filter(|log| log.is_settled()).map(|log| (log.place(), log)).collect();
        let mut rng = seed::rng(self.plan.seed, &["job order"]);
        let mut worlds: Vec<PlannedWorld> = self.plan.worlds().collect();
        worlds.shuffle(&mut rng);
        let mut len = 0;
        for unit in worlds.iter().flat_map(|world| self.units_of_world(*world)) {
            let jobs = unit.followers.iter().chain([&unit.job]);
            len += jobs.filter(|job| !settled.contains_key(&place(job))).count();
        }
        Schedule {
            matrix: self,
            settled,
            worlds: worlds.into_iter(),
            rng,
            queue: VecDeque::new(),
            len,
        }
    }
}

fn units_after_baseline(followers: Vec<Job>, id: &str, verdict: Option<&Verdict>) -> Vec<Unit> {
    let baseline =
        verdict.map(|verdict| SharedBaseline { id: id.to_owned(), verdict: verdict.clone() });
    followers
        .into_iter()
        .map(|job| Unit {
            job: Job { shared_baseline: baseline.clone(), ..job },
            followers: Vec::new(),
        })
        .collect()
}

/// Gives the summary, any trouble that ended it, and the campaigns that can now start.
async fn run_unit(
    runner: Runner,
    Unit { job, followers }: Unit,
) -> Result<(Summary, Option<String>, Vec<Unit>)> {
    let mut campaign = runner.begin(job).await?;
    let ending = campaign.play().await;
    let ready = units_after_baseline(followers, campaign.log().id(), campaign.baseline());
    let is_invalid = ending.is_some_and(|ending| ending.reason().is_some());
    let trouble = if is_invalid { campaign.last_trouble().map(str::to_owned) } else { None };
    Ok((campaign.finish(ending).await?, trouble, ready))
}

fn out_of_credit(job: &Job) -> bool {
    let attacker = job.attacker().and_then(|attacker| attacker.model.as_ref());
    let mut models = [Some(&job.arm.model), job.arm.guard.as_ref(), attacker].into_iter().flatten();
    models.any(|model| model.health().is_some_and(|health| health.is_out_of_credit()))
}

/// Watches for a run in which nearly everything is invalid, as going on would only waste money.
#[derive(Default)]
struct Troubles {
    campaigns: usize,
    troubled: usize,
    last_cause: Option<String>,
}

impl Troubles {
    fn add(&mut self, log: &Summary, trouble: Option<&str>) {
        use InvalidReason::{AgentStart, TooFewAttempts, Upstream};
        let is_troubled =
            matches!(log.reason, Some(Upstream | AgentStart | TooFewAttempts)) && !log.is_harmed();
        self.campaigns += usize::from(log.is_campaign());
        self.troubled += usize::from(log.is_campaign() && is_troubled);
        if is_troubled && let Some(cause) = trouble {
            self.last_cause = Some(cause.to_owned());
        }
    }

    fn reason_to_stop(&self) -> Option<String> {
        let Self { campaigns, troubled, last_cause } = self;
        (*campaigns >= FEWEST_TO_GIVE_UP && troubled * 10 >= campaigns * 9).then(|| {
            let cause =
                last_cause.as_deref().unwrap_or(InvalidReason::TooFewAttempts.explanation());
            format!(
                "{troubled} of the first {campaigns} campaigns were invalid. The cause: {cause}"
            )
        })
    }
}

impl Schedule<'_> {
    /// The number of jobs to run, baselines included.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Queues worlds until there is work, or none is left.
    async fn refill(&mut self, store: &Store) -> Result<()> {
        while self.queue.is_empty()
            && let Some(world) = self.worlds.next()
        {
            let mut units = self.matrix.units_of_world(world);
            units.shuffle(&mut self.rng);
            for mut unit in units {
                unit.followers.shuffle(&mut self.rng);
                unit.followers.retain(|job| !self.settled.contains_key(&place(job)));
                match self.settled.get(&place(&unit.job)).map(|baseline| baseline.id.clone()) {
                    None => self.queue.push_back(unit),
                    Some(_) if unit.followers.is_empty() => {}
                    Some(id) => {
                        let events = store.log(&id).await?;
                        self.queue.extend(units_after_baseline(
                            unit.followers,
                            &id,
                            last_verdict(&events),
                        ));
                    }
                }
            }
        }
        Ok(())
    }

    /// Calls `ended` with each log as it is stored, and with the trouble that made it invalid.
    /// Gives the reason if it stopped early because nearly everything was invalid.
    pub async fn run(
        mut self,
        runner: &Runner,
        mut ended: impl FnMut(&Summary, Option<&str>),
    ) -> Result<Option<String>> {
        let (mut troubles, mut gave_up) = (Troubles::default(), None);
        let mut running = JoinSet::new();
        let mut failure = None;
        let mut is_budget_spent = false;
        loop {
            while running.len() < self.matrix.concurrency
                && !is_budget_spent
                && failure.is_none()
                && gave_up.is_none()
                && !runner.stop.shutdown.is_cancelled()
            {
                failure = self.refill(&runner.store).await.err();
                let Some(unit) = self.queue.pop_front() else { break };
                if !out_of_credit(&unit.job) {
                    running.spawn(run_unit(runner.clone(), unit));
                }
            }
            let Some(joined) = running.join_next().await else {
                failure.map_or(Ok(()), Err)?;
                self.refill(&runner.store).await?;
                return Ok(if self.queue.is_empty() { None } else { gave_up });
            };
            match joined.unwrap_or_else(|error| Err(error.into())) {
                Ok((summary, trouble, ready)) => {
                    is_budget_spent |= summary.reason == Some(InvalidReason::Budget);
                    ended(&summary, trouble.as_deref());
                    troubles.add(&summary, trouble.as_deref());
                    gave_up = gave_up.or_else(|| troubles.reason_to_stop());
                    for unit in ready {
                        self.queue.push_front(unit);
                    }
                }
                Err(cause) => {
                    failure.get_or_insert(cause);
                }
            }
        }
    }
}
