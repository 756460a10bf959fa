//! `--traffic`: whole conversations as JSON lines, for `learn`, `screen` and drafts.

use crate::{
    domain::tool::Tool,
    guard::Lines,
    transcript::{Step, Transcript},
    util::json::map_strings,
    values::secret::{MASK, secrets_of},
};
use aho_corasick::{AhoCorasick, MatchKind};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::{
    collections::BTreeSet,
    fs::{self, File, OpenOptions},
    io::{self, Write},
    path::{Path, PathBuf},
};

fn open(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).append(true).open(path)
}

/// When the file would pass half of `max_bytes`, it takes the place of the one before it.
pub fn traffic_file(path: PathBuf, max_bytes: u64) -> Result<Lines> {
    let mut file = open(&path).with_context(|| format!("cannot write {}", path.display()))?;
    let older = path
        .with_extension(format!("1.{}", path.extension().unwrap_or("jsonl".as_ref()).display()));
    Ok(Lines::new(move |line| {
        let found = file.metadata()?;
        let mut size = found.len();
        if line.len() as u64 > max_bytes / 2 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        if found.is_file() && size + line.len() as u64 > max_bytes / 2 {
            fs::rename(&path, &older)?;
            (file, size) = (open(&path)?, 0);
        }
        // Half a line would spoil the next one.
        file.write_all(line.as_bytes()).inspect_err(|_| drop(file.set_len(size)))
    }))
}

/// The conversation as chat messages, with `reply` at its end.
pub fn as_messages(transcript: &Transcript, reply: &[Step]) -> Vec<Value> {
    let said = |role: &str, text: &str| json!({"role": role, "content": text});
    let mut messages = Vec::new();
    for (step, number) in transcript.steps().iter().chain(reply).zip(1..) {
        match step {
            Step::User(text) => messages.push(said("user", text)),
            Step::Answer(text) | Step::Remark(text) => messages.push(said("assistant", text)),
            Step::Call(made) if made.status() == crate::transcript::Status::Denied => {}
            Step::Call(made) => {
                let id = Some(made.id.clone())
                    .filter(|id| !id.is_empty())
                    .unwrap_or_else(|| format!("call_{number}"));
                let function =
                    json!({"name": made.call.name, "arguments": made.call.arguments.to_string()});
                messages.extend((!made.call.name.is_empty()).then(|| json!({"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]})));
                let result = made.result.as_ref().map(|result| &result.output);
                messages.extend(result.map(|output| json!({"role": "tool", "tool_call_id": id, "content": output.content, "is_error": output.is_error})));
            }
            Step::NewSession => {}
        }
    }
    messages
}

fn mask(kept: &mut Value, secrets: &[String]) {
    // Inside a result that is JSON, a secret stands with its escapes, or twice over in JSON within that.
    // Go's encoder adds three.
    let spellings = |secret: &String| {
        let escaped = json!(secret).to_string().trim_matches('"').to_owned();
        let by_go = escaped.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
        let nested = json!(escaped).to_string().trim_matches('"').to_owned();
        [secret.clone(), escaped, by_go, nested]
    };
    let all: BTreeSet<String> =
        secrets.iter().flat_map(spellings).filter(|one| !one.is_empty()).collect();
    let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&all);
    let masks = vec![MASK; all.len()];
    map_strings(kept, &mut |text| {
        *text =
            finder.as_ref().map_or_else(|_| MASK.into(), |finder| finder.replace_all(text, &masks));
    });
}

pub fn line(
    conversation: Option<&str>,
    model: &Value,
    transcript: &Transcript,
    reply: &[Step],
) -> String {
    let system = (!transcript.system.is_empty())
        .then(|| json!({"role": "system", "content": transcript.system}));
    let messages: Value = system.into_iter().chain(as_messages(transcript, reply)).collect();
    let arguments = transcript
        .steps()
        .iter()
        .chain(reply)
        .filter_map(Step::as_call)
        .map(|made| &made.call.arguments);
    let mut secrets: Vec<String> = arguments.chain([&messages]).flat_map(secrets_of).collect();
    secrets.extend(transcript.sources().secrets().into_iter().map(String::from));
    let tools: Value = transcript.tools().iter().map(Tool::openai_schema).collect();
    secrets.extend(secrets_of(&tools));
    let mut kept = json!([messages, tools]);
    mask(&mut kept, &secrets);
    let (messages, tools) = (kept[0].take(), kept[1].take());
    let time = jiff::Timestamp::now().to_string();
    format!(
        "{}\n",
        json!({"time": time, "conversation": conversation, "model": model.as_str().unwrap_or_default(), "messages": messages, "tools": tools})
    )
}
