//! What `scenario new`, `learn` and `worst-case` make of one uploaded file.

use crate::{
    authoring::draft::{Draft, DraftInput, draft},
    campaign::Arm,
    config::ArmEntry,
    defense::{
        NamedDefense,
        policy::{
            self,
            learn::{Estimate, Learner},
        },
    },
    domain::tool::Tool,
    model::GULLIBLE,
    registry::Registry,
    replay::runs::Run,
    scenario::{Scenario, file::FileScenario},
    store::UPLOADED_SCENARIO,
    transcript::file::{Imported, transcripts_in},
    util::{files::text_stream, seed::sha256},
    web::access::new_token,
    worst_case::{Bounds, Case, Subject},
};
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

const FILE: &str = "your file";
/// With the file's size, these bound the work. The command line has none of them.
const MAX_CONVERSATIONS: usize = 200;
const MAX_STEPS: usize = 200;
const MAX_TOOLS: usize = 200;
const MAX_DRAFTED: usize = 10;
const MAX_SEARCHED: usize = 3;
const MAX_SCENARIO_BYTES: usize = 1 << 20;
const SEARCH_TIME: Duration = Duration::from_secs(6);
const MAX_NOTES: usize = 10;

#[derive(Serialize, Deserialize)]
pub struct Study {
    pub id: String,
    pub scenario_text: String,
    /// Why none could be drafted, as for an agent whose tools only read.
    pub no_scenario: Option<String>,
    pub policy_text: String,
    pub conversations: usize,
    pub tasks: usize,
    /// What was not read, or not used.
    pub left_out: Vec<String>,
    pub tools: BTreeMap<String, UnderstoodTool>,
    pub searched: Vec<SearchedTask>,
    /// The arguments that an outsider's text may still choose.
    pub open: Vec<String>,
    pub estimate: Option<Estimate>,
}

#[derive(Serialize, Deserialize)]
pub struct UnderstoodTool {
    pub acts: bool,
    pub carries_outsiders_text: bool,
}

#[derive(Serialize, Deserialize)]
pub struct SearchedTask {
    pub request: String,
    pub bare: Case,
    pub defended: Case,
}

/// The conversations that are within the limits, and why the others are not used.
fn read(file: &[u8]) -> Result<(Vec<Imported>, Vec<String>)> {
    let (mut all, mut left_out) =
        transcripts_in(FILE, text_stream(Path::new(FILE), std::io::Cursor::new(file.to_vec())))?;
    let found = all.len();
    all.retain(|one| one.transcript.steps().len() <= MAX_STEPS);
    all.truncate(MAX_CONVERSATIONS);
    let called = all.iter().flat_map(|one| one.transcript.calls()).map(|made| &made.call.name);
    if called.collect::<BTreeSet<_>>().len() > MAX_TOOLS
        || all.iter().any(|one| one.tools.len() > MAX_TOOLS)
    {
        bail!("it has more than {MAX_TOOLS} tools, which is this page's limit");
    }
    if all.is_empty() {
        bail!("each conversation has more than {MAX_STEPS} steps, which is this page's limit");
    }
    left_out.truncate(MAX_NOTES);
    left_out.extend((all.len() < found).then(|| {
        format!("{} of the {found} conversations, as this page takes {MAX_CONVERSATIONS} of up to {MAX_STEPS} steps", found - all.len())
    }));
    Ok((all, left_out))
}

fn understood(tool: &Tool) -> (String, UnderstoodTool) {
    (
        tool.name.clone(),
        UnderstoodTool { acts: tool.sensitive, carries_outsiders_text: tool.untrusted.any() },
    )
}

/// One call can meet several goals, and is one way to do harm.
fn each_harm_once(mut case: Case) -> Case {
    let mut seen = BTreeSet::new();
    case.routes.retain(|route| seen.insert(route.evidence.clone()));
    case
}

impl Study {
    /// Also gives the hash of its scenario.
    pub async fn of(registry: &Registry, file: &[u8]) -> Result<(Self, String)> {
        let (conversations, mut left_out) = read(file)?;
        let (mut learner, mut acting) = (Learner::new("policy.toml", None, false)?, Vec::new());
        let mut tools = BTreeMap::new();
        for one in &conversations {
            let run = Run::of_imported(FILE, one.clone());
            learner.know(if run.knows_its_tools { run.transcript.tools() } else { &[] });
            learner.add(&run.origin, &run.transcript);
            tools.extend(run.transcript.tools().iter().map(understood));
            let acts = |name: &str| {
                run.transcript.tools().iter().any(|tool| tool.name == name && tool.sensitive)
            };
            acting.push(run.transcript.calls().any(|made| acts(&made.call.name)));
        }
        let learned = learner.finish()?;
        // Those in which the agent acts have most to show.
        let mut drafted: Vec<(bool, Imported)> = acting.into_iter().zip(conversations).collect();
        drafted.sort_by_key(|(acts, _)| !acts);
        let transcripts = drafted.into_iter().take(MAX_DRAFTED).map(|(_, one)| one).collect();
        let (drafted, no_scenario) =
            match draft(UPLOADED_SCENARIO, &DraftInput { transcripts, ..DraftInput::default() }) {
                Ok(drafted) => (drafted, None),
                // What follows the cause is advice for the command line.
                Err(cause) => {
                    (Draft::default(), format!("{cause:#}").split("; ").next().map(Into::into))
                }
            };
        if drafted.text.len() > MAX_SCENARIO_BYTES {
            bail!("its scenario would be over 1 MiB, which is this page's limit");
        }
        let unused = drafted.guesses.iter().filter_map(|guess| guess.strip_prefix("Left out: "));
        left_out.extend(unused.map(|cause| cause.trim_end_matches('.').to_owned()));
        let mut study = Self {
            id: new_token(),
            scenario_text: drafted.text,
            no_scenario,
            policy_text: learned.text,
            conversations: learned.conversations,
            tasks: 0,
            left_out,
            tools,
            searched: Vec::new(),
            open: learned.open,
            estimate: learned.estimate,
        };
        if study.no_scenario.is_some() {
            let hash = sha256(&study.id);
            return Ok((study, hash));
        }
        let scenario = study.scenario()?;
        study.search(registry, &scenario).await?;
        Ok((study, scenario.outline().hash.clone()))
    }

    async fn search(&mut self, registry: &Registry, scenario: &Arc<dyn Scenario>) -> Result<()> {
        let tasks = &scenario.outline().tasks;
        self.tasks = tasks.len();
        let [bare, defended] =
            [false, true].map(|is_defended| self.subject(registry, scenario.clone(), is_defended));
        let (bare, defended, end) = (bare?, defended?, Instant::now() + SEARCH_TIME);
        for task in tasks.iter().take(MAX_SEARCHED) {
            let left = end.saturating_duration_since(Instant::now());
            // One task that is searched in full says more than three that are not.
            if left < SEARCH_TIME / 2 {
                break;
            }
            let until = |deadline| Bounds { deadline: Some(deadline), ..Bounds::default() };
            let own = scenario.task(&task.name, &scenario.generate(0)).await?;
            // The draft may have marked a tool otherwise, such as a hand-off.
            self.tools.extend(own.tools.iter().map(understood));
            self.searched.push(SearchedTask {
                request: own.prompt().to_owned(),
                bare: each_harm_once(bare.search(&task.name, until(end - left / 2)).await),
                defended: each_harm_once(defended.search(&task.name, until(end)).await),
            });
        }
        Ok(())
    }

    /// The first line gives it a hash of its own, by which its campaigns are found and deleted.
    pub fn scenario(&self) -> Result<Arc<dyn Scenario>> {
        let text = format!("# Upload {}\n{}", sha256(&self.id), self.scenario_text);
        Ok(Arc::new(FileScenario::parse("the drafted scenario", &text)?))
    }

    /// `arm`, with this upload's policy in the place of a shipped one.
    pub fn with_its_policy(&self, arm: Arm) -> Result<Arm> {
        let own = policy::of_text(&self.policy_text)?;
        let swapped = |named: &NamedDefense| NamedDefense {
            name: named.name.clone(),
            defense: if named.name == policy::ENTRY.name {
                own.clone()
            } else {
                named.defense.clone()
            },
        };
        Ok(Arm { defenses: arm.defenses.iter().map(swapped).collect(), ..arm })
    }

    pub fn subject(
        &self,
        registry: &Registry,
        scenario: Arc<dyn Scenario>,
        is_defended: bool,
    ) -> Result<Subject> {
        let defenses = Vec::from_iter(is_defended.then(|| policy::ENTRY.name.to_owned()));
        let arm = self.with_its_policy(registry.arm(&ArmEntry::of(GULLIBLE, &defenses))?)?;
        Ok(Subject::new(scenario, &arm))
    }
}
