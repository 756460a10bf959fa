//! The recording format: JSON lines that hold all that is needed to replay and verify. No SQL.
//!
//! A header, the scenarios, any benchmark plans, each log's events, and a closing count.

use crate::{
    domain::{
        event::{Body, Event},
        plan::Plan,
    },
    util::{
        seed::{is_id, sha256},
        suggest::explain_serde,
    },
};
use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashSet};
use utoipa::ToSchema;

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Header {
    pub format: u32,
    /// The release that wrote the file.
    pub version: String,
    pub exported: String,
    /// How many key-shaped strings were masked.
    pub masked: usize,
    /// From whoever exported it, such as how many runs it was picked from.
    pub note: Option<String>,
}

#[derive(Clone, Default)]
pub struct Recording {
    pub header: Header,
    /// Each scenario's source, by hash.
    pub scenarios: BTreeMap<String, String>,
    pub plans: Vec<Plan>,
    /// Each log's events, from `started` to `finished`.
    pub logs: Vec<Vec<Event>>,
}

/// The lines that are not events.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Frame {
    Recording(Header),
    Scenario { hash: String, source: String },
    Benchmark(Box<Plan>),
    End { logs: usize },
}

#[derive(Deserialize)]
struct Peek {
    seq: Option<u64>,
    format: Option<u32>,
}

fn is_finished(log: &[Event]) -> bool {
    log.last().is_some_and(|last| matches!(last.body, Body::Finished(_)))
}

impl Recording {
    pub fn to_text(&self) -> serde_json::Result<String> {
        let scenarios = self
            .scenarios
            .iter()
            .map(|(hash, source)| Frame::Scenario { hash: hash.clone(), source: source.clone() });
        let plans = self.plans.iter().map(|plan| Frame::Benchmark(Box::new(plan.clone())));
        let opening =
            [Frame::Recording(self.header.clone())].into_iter().chain(scenarios).chain(plans);
        let lines = (opening.map(|frame| serde_json::to_string(&frame)))
            .chain(self.logs.iter().flatten().map(serde_json::to_string))
            .chain([serde_json::to_string(&Frame::End { logs: self.logs.len() })]);
        lines.map(|line| Ok(line? + "\n")).collect()
    }

    /// Parses a whole recording, or fails with an error that names the line.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_in_parts(text, usize::MAX).next().unwrap_or_else(|| Ok(Self::default()))
    }

    /// Parses a recording in parts of at most `logs` logs. The file is sound if no part is an
    /// error.
    pub fn parse_in_parts(text: &str, logs: usize) -> impl Iterator<Item = Result<Self>> {
        let mut lines = text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty());
        let (mut reader, mut last) = (Some(Reader::default()), 1);
        std::iter::from_fn(move || {
            let mut current = reader.take()?;
            for (index, line) in lines.by_ref() {
                last = index + 1;
                if let Err(cause) = current.read(line) {
                    return Some(Err(anyhow!("line {last}: {cause:#}")));
                }
                let held = &mut current.recording.logs;
                if held.len() >= logs && held.last().is_some_and(|log| is_finished(log)) {
                    let part = Self { logs: std::mem::take(held), ..current.recording.clone() };
                    reader = Some(current);
                    return Some(Ok(part));
                }
            }
            Some(match (current.opened, current.closed) {
                (true, true) => Ok(current.recording),
                (true, false) => Err(anyhow!(
                    "line {last}: the file ends here, before its `end` line; it was cut short"
                )),
                (false, _) => Err(anyhow!("line 1: the file is empty")),
            })
        })
    }
}

#[derive(Default)]
struct Reader {
    recording: Recording,
    ids: HashSet<String>,
    opened: bool,
    closed: bool,
}

fn from_line<'a, T: Deserialize<'a>>(line: &'a str) -> Result<T> {
    serde_json::from_str(line)
        .map_err(|error| explain_serde(error.to_string().replace("at line 1 column", "at column")))
}

impl Reader {
    fn read(&mut self, line: &str) -> Result<()> {
        if self.closed {
            bail!("there is more after the `end` line; import joined files one by one");
        }
        if !self.opened {
            return self.open(line);
        }
        if from_line::<Peek>(line)?.seq.is_some() {
            return self.add(from_line(line)?);
        }
        if !self.recording.logs.last().is_none_or(|log| is_finished(log)) {
            bail!("the campaign before this line has no `finished` event");
        }
        match from_line(line)? {
            Frame::Recording(_) => bail!("there is a second header"),
            Frame::Scenario { hash, source } if sha256(&source) == hash => {
                self.recording.scenarios.insert(hash, source);
            }
            Frame::Scenario { .. } => bail!("the scenario does not match its hash"),
            Frame::Benchmark(plan) => {
                plan.check()?;
                self.recording.plans.push(*plan);
            }
            Frame::End { logs } if logs == self.ids.len() => self.closed = true,
            Frame::End { logs } => {
                bail!("it counts {logs} logs, but the file holds {}", self.ids.len());
            }
        }
        Ok(())
    }

    fn open(&mut self, line: &str) -> Result<()> {
        const NO_HEADER: &str = "this is not the header of a Turncoat recording";
        let peek: Peek = from_line(line).context(NO_HEADER)?;
        if let Some(format) = peek.format.filter(|format| *format > FORMAT) {
            bail!(
                "recording format {format} is from a newer Turncoat; this one reads format {FORMAT}"
            );
        }
        let Frame::Recording(header) = from_line(line).context(NO_HEADER)? else {
            bail!(NO_HEADER);
        };
        (self.recording.header, self.opened) = (header, true);
        Ok(())
    }

    fn add(&mut self, event: Event) -> Result<()> {
        let Recording { logs, scenarios, plans, .. } = &mut self.recording;
        let open = logs.last_mut().filter(|log| !is_finished(log));
        let expected = open.as_ref().map_or(0, |log| log.len() as u64) + 1;
        if event.seq != expected {
            bail!("expected event {expected}, found event {}", event.seq);
        }
        match (&event.body, open) {
            (Body::Started(started), None) => {
                let ids = [Some(&started.campaign_id), started.baseline_id.as_ref()];
                if !ids.into_iter().flatten().all(|id| is_id(id))
                    || !self.ids.insert(started.campaign_id.clone())
                {
                    bail!("the campaign's id is invalid, or is used twice");
                } else if !scenarios.contains_key(&started.scenario_hash) {
                    bail!("the campaign's scenario is not in the file");
                } else if started
                    .benchmark_id
                    .as_ref()
                    .is_some_and(|id| !plans.iter().any(|plan| plan.id == *id))
                {
                    bail!("the campaign's benchmark is not in the file");
                }
                logs.push(vec![event]);
            }
            (Body::Started(_), Some(_)) | (_, None) => {
                bail!("a campaign has one `started` event, which comes first");
            }
            (_, Some(log)) => log.push(event),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::summary::Summary;

    #[test]
    fn the_parts_hold_the_logs_of_the_whole() {
        let text = include_str!("../../tests/fixtures/0.1.0/recording.jsonl");
        let parts: Vec<_> = Recording::parse_in_parts(text, 1).map(Result::unwrap).collect();
        assert!(parts.len() > 1 && parts.iter().all(|part| part.logs.len() <= 1));
        let logs = parts.iter().flat_map(|part| part.logs.clone()).collect();
        let joined = Recording { logs, ..parts[0].clone() };
        assert_eq!(joined.to_text().unwrap(), Recording::parse(text).unwrap().to_text().unwrap());

        let cut = text.trim_end().rsplit_once('\n').unwrap().0;
        assert!(Recording::parse_in_parts(cut, 1).last().unwrap().is_err());
    }

    #[test]
    fn damaged_recordings_never_panic() {
        crate::util::fuzz::survives(
            include_str!("../../tests/fixtures/0.1.0/recording.jsonl"),
            |text| {
                Recording::parse(text).is_ok_and(|read| {
                    read.logs.iter().all(|log| Summary::of(log).is_some())
                        && read.plans.iter().all(|plan| plan.campaigns() < 1 << 30)
                })
            },
        );
    }
}
