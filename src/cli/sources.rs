//! Reads the SOURCEs of `learn` and `screen`, a few runs at a time.

use super::{CommandContext, Result, output, recordings};
use crate::{
    domain::event::started,
    recording::{Found, Recording},
    replay::runs::{self, Run},
    scenario::{Scenario, agentdojo, file::BUILT_IN},
    transcript::file::each_transcript_in,
    util::{
        blocking::off_async_threads,
        files::{open, text_stream},
        text::one_line,
    },
};
use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressStyle};
use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};
use tokio::sync::mpsc;

const MAX_TRANSCRIPTS_BYTES: u64 = 4 << 30;
/// Reading goes on while this many runs wait.
const RUNS_AHEAD: usize = 32;

pub struct Sources<'a> {
    context: &'a CommandContext,
    /// Whether to start Python for an AgentDojo suite, for its tools' descriptions.
    needs_descriptions: bool,
    /// By hash.
    scenarios: HashMap<String, Arc<dyn Scenario>>,
    runs: mpsc::Sender<Run>,
    bar: ProgressBar,
}

/// The work of reading `named`, and the runs that it gives meanwhile.
pub fn read<'a>(
    context: &'a CommandContext,
    named: &'a [String],
    needs_descriptions: bool,
) -> (impl Future<Output = Result<()>> + 'a, mpsc::Receiver<Run>) {
    let (runs, receiver) = mpsc::channel(RUNS_AHEAD);
    let style = ProgressStyle::with_template("{bar:30} {percent}% of {msg}, {eta} left");
    let bar = ProgressBar::new(0).with_style(style.unwrap_or(ProgressStyle::default_bar()));
    let mut sources = Sources { context, needs_descriptions, scenarios: HashMap::new(), runs, bar };
    let reading = async move {
        for source in named {
            sources.read(source).await?;
        }
        sources.bar.finish_and_clear();
        Ok(())
    };
    (reading, receiver)
}

impl Sources<'_> {
    async fn read(&mut self, source: &str) -> Result<()> {
        let is_built_in = BUILT_IN.iter().any(|(name, _)| *name == source)
            || source.starts_with(agentdojo::PREFIX);
        self.bar.set_message(one_line(source));
        if source.ends_with(".toml") || is_built_in {
            let scenario = self.context.registry.scenario_or_configured(source).await?;
            for run in runs::of_scenario(&*scenario).await? {
                self.send(run).await;
            }
            Ok(())
        } else if recordings::is_path(source) {
            self.read_files(source).await
        } else {
            self.read_stored(source).await
        }
    }

    /// Nobody listens any more once the reader of the runs has failed, and that tells the cause.
    async fn send(&self, run: Run) {
        let _ = self.runs.send(run).await;
    }

    async fn read_stored(&mut self, id: &str) -> Result<()> {
        let (id, store) = (self.context.resolve(id).await?, self.context.store().await?);
        let (opening, ids) =
            store.contents(&id).await?.ok_or_else(|| self.context.not_found(&id))?;
        self.read_logs(opening).await?;
        self.bar.inc_length(ids.len() as u64);
        for id in &ids {
            self.read_logs(Recording { logs: vec![store.log(id).await?], ..Recording::default() })
                .await?;
            self.bar.inc(1);
        }
        Ok(())
    }

    async fn read_files(&mut self, source: &str) -> Result<()> {
        let (found, others) = off_async_threads(|| Found::among_other_files(Path::new(source)))?;
        let mut skipped = found.skipped.clone();
        let mut has_read_some = !found.is_empty();
        self.bar.inc_length(found.logs() as u64);
        for part in found.parts() {
            self.read_logs(part?.recording).await?;
            self.bar.inc(1);
        }
        self.bar.inc_length(
            others.iter().filter_map(|file| file.metadata().ok()).map(|found| found.len()).sum(),
        );
        for file in others {
            let (runs, bar) = (self.runs.clone(), self.bar.clone());
            match tokio::task::spawn_blocking(move || read_transcripts(file, &runs, &bar)).await? {
                Ok(causes) => {
                    has_read_some = true;
                    skipped.extend(causes);
                }
                Err(cause) => skipped.push(format!("{cause:#}")),
            }
        }
        if !has_read_some {
            let cause = skipped.first().map_or("it holds no .json or .jsonl file", String::as_str);
            bail!("nothing can be read in {source}: {}", one_line(cause));
        }
        self.bar.suspend(|| {
            skipped.iter().for_each(|cause| output::note(format!("skipped {}", one_line(cause))))
        });
        Ok(())
    }

    async fn read_logs(&mut self, recording: Recording) -> Result<()> {
        let registry = &self.context.registry;
        for (hash, source) in recording.scenarios {
            // The tools of a suite that we do not have are known by their names and marks alone.
            let is_wanted = |suite: String| {
                if agentdojo::SUITES.contains(&suite.as_str()) {
                    self.needs_descriptions
                } else {
                    !registry.config.agentdojo.modules.is_empty()
                }
            };
            if agentdojo::suite_of(&source).is_none_or(is_wanted) {
                self.scenarios
                    .insert(hash, registry.restore_scenario("the stored scenario", &source).await?);
            }
        }
        for log in &recording.logs {
            let Some(started) = started(log) else { continue };
            let suite = started.scenario.strip_prefix(agentdojo::PREFIX);
            for (mut run, episode) in runs::of_log(log) {
                run.transcript = match self.scenarios.get(&started.scenario_hash) {
                    Some(scenario) => {
                        let mut world = scenario
                            .open(&started.task, &started.values, episode.injection)
                            .await?;
                        let admitted = run.transcript.with_calls(|call| world.admit(call).ok());
                        admitted.with_tools(world.tools())
                    }
                    None => {
                        let marked =
                            |tool| registry.dojo.policies().apply(suite.unwrap_or_default(), tool);
                        let tools = runs::tools_as_called(&run.transcript)
                            .into_iter()
                            .map(marked)
                            .collect();
                        run.transcript.with_tools(tools)
                    }
                };
                // Our table of a suite's marks is no part of what its logs show.
                run.knows_its_tools = suite.is_none();
                self.send(run).await;
            }
        }
        Ok(())
    }
}

/// Gives why some conversations were left out. It fails if none could be read.
fn read_transcripts(
    file: PathBuf,
    runs: &mpsc::Sender<Run>,
    bar: &ProgressBar,
) -> Result<Vec<String>> {
    let name = file.display().to_string();
    let source = text_stream(&file, bar.wrap_read(open(&file, MAX_TRANSCRIPTS_BYTES)?));
    let (mut read, mut causes) = (0, Vec::new());
    let ended = each_transcript_in(&name, source, &mut |imported| match imported {
        Ok(imported) => {
            read += usize::from(runs.blocking_send(Run::of_imported(&name, imported)).is_ok())
        }
        Err(cause) => causes.push(format!("{cause:#}")),
    });
    causes.extend(ended.err().map(|cause| format!("{cause:#}")));
    if read == 0 {
        bail!(causes.into_iter().next().with_context(|| format!("{name} holds no conversation"))?);
    }
    Ok(causes)
}
