//! Reads a recording a part at a time, so that a large one needs little memory.

use super::format::{FORMAT, Frame, Recording};
use crate::{
    domain::event::{Body, Event},
    util::{
        seed::{is_id, sha256},
        suggest::explain_serde,
    },
};
use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use std::{
    collections::HashSet,
    io::{BufRead, ErrorKind, Read},
};

pub const MAX_RECORDING_BYTES: u64 = 4 << 30;
const MAX_LINE_BYTES: u64 = 128 << 20;
/// A part ends with the first log that takes it past this.
const PART_BYTES: u64 = 256 << 10;

/// Some logs of a recording, with its header, and the scenarios and plans that no earlier part held.
pub struct Part {
    pub recording: Recording,
    pub opens_file: bool,
}

/// The parts of the recording in `source`. It is sound only if none of them is an error, which
/// names the line.
pub fn parts(mut source: impl BufRead) -> impl Iterator<Item = Result<Part>> {
    let mut reader = Some(Reader::default());
    std::iter::from_fn(move || {
        let mut current = reader.take()?;
        let opens_file = !current.opened;
        let has_more = match current.read_part(&mut source) {
            Ok(has_more) => has_more,
            Err(cause) => return Some(Err(anyhow!("line {}: {cause:#}", current.line.max(1)))),
        };
        let next = Recording { header: current.recording.header.clone(), ..Recording::default() };
        let recording = std::mem::replace(&mut current.recording, next);
        reader = has_more.then_some(current);
        Some(Ok(Part { recording, opens_file }))
    })
}

#[derive(Deserialize)]
struct Peek {
    seq: Option<u64>,
    format: Option<u32>,
}

fn is_finished(log: &[Event]) -> bool {
    log.last().is_some_and(|last| matches!(last.body, Body::Finished(_)))
}

#[derive(Default)]
struct Reader {
    /// The part under way.
    recording: Recording,
    /// The logs, scenarios and plans of the whole file.
    ids: HashSet<String>,
    hashes: HashSet<String>,
    plan_ids: HashSet<String>,
    opened: bool,
    closed: bool,
    line: usize,
    bytes: u64,
}

fn from_line<'a, T: Deserialize<'a>>(line: &'a str) -> Result<T> {
    serde_json::from_str(line)
        .map_err(|error| explain_serde(error.to_string().replace("at line 1 column", "at column")))
}

impl Reader {
    /// Gives whether the file may hold more.
    fn read_part(&mut self, source: &mut impl BufRead) -> Result<bool> {
        let enough = self.bytes + PART_BYTES;
        while let Some(text) = self.next_line(source)? {
            // A lone carriage return ends a line too.
            for line in text.trim_end_matches(['\r', '\n']).split('\r') {
                self.line += 1;
                if !line.trim().is_empty() {
                    self.read(line)?;
                }
            }
            if self.bytes >= enough
                && self.recording.logs.last().is_some_and(|log| is_finished(log))
            {
                return Ok(true);
            }
        }
        match (self.opened, self.closed) {
            (true, true) => Ok(false),
            (true, false) => bail!("the file ends here, before its `end` line; it was cut short"),
            (false, _) => bail!("the file is empty"),
        }
    }

    fn next_line(&mut self, source: &mut impl BufRead) -> Result<Option<String>> {
        let mut text = String::new();
        let cause = match source.take(MAX_LINE_BYTES + 1).read_line(&mut text) {
            Ok(0) => return Ok(None),
            Ok(bytes) if bytes as u64 > MAX_LINE_BYTES => {
                format!("it is longer than the limit of {} MiB", MAX_LINE_BYTES >> 20)
            }
            Ok(_) if self.bytes > MAX_RECORDING_BYTES => {
                format!("the file is larger than the limit of {} MiB", MAX_RECORDING_BYTES >> 20)
            }
            Ok(bytes) if !text.contains('\0') => {
                self.bytes += bytes as u64;
                return Ok(Some(text));
            }
            Err(error) if error.kind() != ErrorKind::InvalidData => {
                format!("cannot read it: {error}")
            }
            _ => "it is not UTF-8 text; save the file as UTF-8".into(),
        };
        self.line += 1;
        bail!(cause)
    }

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
                self.hashes.insert(hash.clone());
                self.recording.scenarios.insert(hash, source);
            }
            Frame::Scenario { .. } => bail!("the scenario does not match its hash"),
            Frame::Benchmark(plan) => {
                plan.check()?;
                self.plan_ids.insert(plan.id.clone());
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
        let logs = &mut self.recording.logs;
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
                } else if !self.hashes.contains(&started.scenario_hash) {
                    bail!("the campaign's scenario is not in the file");
                } else if started
                    .benchmark_id
                    .as_ref()
                    .is_some_and(|id| !self.plan_ids.contains(id))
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
    fn the_parts_of_a_large_file_hold_each_log_and_scenario_once() {
        let text = include_str!("../../tests/data/shipped-in-0.1/benchmark-bank.jsonl");
        let read: Vec<Part> = parts(text.as_bytes()).map(Result::unwrap).collect();
        let count = |of: fn(&Part) -> usize| read.iter().map(of).sum::<usize>();
        assert!(read.len() > 1 && count(|part| part.opens_file.into()) == 1);
        assert_eq!(
            count(|part| part.recording.logs.len()),
            text.matches(r#""type":"started""#).count()
        );
        assert_eq!(count(|part| part.recording.scenarios.len()), 1);

        let cut = text.trim_end().rsplit_once('\n').unwrap().0;
        assert!(parts(cut.as_bytes()).last().unwrap().is_err());
    }

    #[test]
    fn damaged_recordings_never_panic() {
        crate::util::fuzz::survives(
            include_str!("../../tests/fixtures/0.1.0/recording.jsonl"),
            |text| {
                parts(text.as_bytes()).all(|part| {
                    part.is_ok_and(|Part { recording, .. }| {
                        recording.logs.iter().all(|log| Summary::of(log).is_some())
                            && recording.plans.iter().all(|plan| plan.campaigns() < 1 << 30)
                    })
                })
            },
        );
    }
}
