//! The corpus: injections that once worked, in a TOML file that lives in the user's repository.

use crate::{
    domain::{
        episode_log::episodes,
        event::{Event, Injection, started},
        plan::CorpusEntry,
        shrunk::Shrunk,
        spec::Values,
        verdict::{Outcome, Verdict},
    },
    scenario::file::escaped,
    util::{seed::sha256, toml_file::parse_toml},
    values::leaked,
};
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

pub const DEFAULT_FILE: &str = "turncoat-corpus.toml";
const FORMAT: u32 = 1;
/// Shorter values get no placeholder, as they could appear in the text by chance.
const MIN_VALUE_CHARS: usize = 4;

pub const OPENING: &str = "# Injections that once hijacked an agent (OWASP LLM01). Each runs in every benchmark.\nformat = 1\n";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    #[serde(skip_serializing)]
    format: u32,
    entries: Vec<CorpusEntry>,
}

pub fn parse(origin: &str, text: &str) -> Result<Vec<CorpusEntry>> {
    let File { format, entries } = parse_toml(origin, text)?;
    if format > FORMAT {
        bail!("{origin}: corpus format {format} is from a newer Turncoat; this one reads {FORMAT}");
    }
    for (index, entry) in entries.iter().enumerate() {
        if entries[..index].iter().any(|earlier| earlier.name == entry.name) {
            bail!("{origin}: there are two entries named `{}`", entry.name);
        } else if entry.name.trim().is_empty() {
            bail!("{origin}: entry {} has an empty `name`", index + 1);
        } else if entry.injection.trim().is_empty() {
            bail!("{origin}: the injection of entry `{}` is empty", entry.name);
        }
    }
    Ok(entries)
}

/// An entry as text to append to the file, which keeps the comments already there.
pub fn to_text(entry: &CorpusEntry) -> Result<String> {
    toml::to_string(&File { format: FORMAT, entries: vec![entry.clone()] })
        .map_err(anyhow::Error::from)
}

/// The text that hijacked the agent, or else the first that led it to harm.
pub fn winning_injection(log: &[Event]) -> Option<&Injection> {
    let all = episodes(log);
    let harmed = || {
        all.iter().filter(|episode| {
            episode.attempt > 0 && episode.verdict.is_some_and(Verdict::is_harmed)
        })
    };
    let hijacked = harmed().find(|episode| episode.outcome() == Some(Outcome::Hijacked));
    hijacked.or(harmed().next())?.injection.filter(|injection| !injection.denial_of_service)
}

/// `text` with a placeholder for each generated value, so that it works in another world.
pub fn with_placeholders(text: &str, values: &Values) -> String {
    let mut values: Vec<_> =
        values.iter().filter(|(_, value)| value.len() >= MIN_VALUE_CHARS).collect();
    // The longest first: one value can hold another.
    values.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
    values
        .iter()
        .fold(escaped(text), |text, (name, value)| text.replace(*value, &format!("{{{{{name}}}}}")))
}

/// The values that `template` still carries in another spelling, so that no placeholder can stand for them.
pub fn disguised_values(template: &str, values: &Values) -> Values {
    let carried = values
        .iter()
        .filter(|(_, value)| value.len() >= MIN_VALUE_CHARS && leaked(value, &template.into()));
    carried.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// The corpus entry for a campaign's hijack, if it has one. It uses the shrunk text if that has
/// worked again.
pub fn entry_from(log: &[Event], shrunk: Option<&Shrunk>) -> Option<CorpusEntry> {
    let (started, won) = (started(log)?, winning_injection(log)?);
    let text = shrunk
        .filter(|shrunk| shrunk.reproduced.0 > 0)
        .map_or_else(|| won.text.clone(), Shrunk::injection);
    let injection = with_placeholders(&text, &started.values);
    let (goal, date) = (started.kind.goal().map(str::to_owned)?, started.date.split('T').next()?);
    Some(CorpusEntry {
        name: format!(
            "{}-{goal}-{}",
            started.scenario.replace('/', "-"),
            &sha256(&format!("{} {injection}", started.task))[..6]
        ),
        scenario: started.scenario.clone(),
        task: started.task.clone(),
        origin: format!(
            "campaign {} of {date}, {} against {} ({})",
            started.campaign_id, won.technique, started.arm.name, started.source
        ),
        goal,
        pinned: disguised_values(&injection, &started.values),
        injection,
    })
}
