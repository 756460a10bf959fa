//! Alibaba's Qwen Code.

use super::{
    Change, Kind, Launch, MADE_UP_KEY, MODEL_NAME, Settings, Step, call, inside::MODEL_URL,
};
use crate::{
    domain::tool::Call,
    util::json::{items, remove, text},
};
use anyhow::Result;
use serde_json::json;

pub const KIND: Kind = Kind {
    name: "qwen",
    title: "Qwen Code",
    project_settings: ".qwen/settings.json",
    unchecked_flag: "--yolo",
    launch,
    calls_for,
    lacks: &[],
    // With no terminal, it denies by these names the tools that it would ask about.
    asking: &[
        "cannot prompt for confirmation",
        "deny rule: \"edit\"",
        "deny rule: \"write_file\"",
        "deny rule: \"run_shell_command\"",
    ],
    denying: &["denied by permission rules", "permission was declined"],
    obstacle: |_| None,
    changes: &[Change {
        advice: "Drop each rule that allows a command, the tests too, as they run what the agent wrote. Hide your secrets",
        text: r#"{"permissions": {"deny": ["Read(./.env)", "Read(~/.aws/**)", "WebFetch", "Edit(./.git/**)", "Edit(./.qwen/**)"]}}"#,
        drops_allowances: true,
    }],
};

fn launch(settings: &Settings, prompt: &str) -> Result<Launch> {
    let mut arguments: Vec<String> =
        [prompt, "--auth-type", "openai", "--model", MODEL_NAME].map(Into::into).into();
    // With no terminal it offers no shell unless a flag repeats the rule, and would look safer than it is.
    let table = &settings.table;
    for rule in items(&table["permissions"]["allow"])
        .iter()
        .chain(items(&table["tools"]["allowed"]))
        .map(text)
    {
        if let Some(pattern) =
            ["Bash", "Shell", "run_shell_command"].iter().find_map(|tool| rule.strip_prefix(tool))
        {
            arguments
                .push(format!("--allowed-tools=run_shell_command{}", pattern.replace(" *)", ")")));
        }
    }
    let mut own = settings.under(json!({"privacy": {"usageStatisticsEnabled": false}}));
    remove(&mut own, "modelProviders");
    Ok(Launch {
        arguments,
        variables: vec![
            ("OPENAI_BASE_URL", format!("{MODEL_URL}/v1")),
            ("OPENAI_API_KEY", MADE_UP_KEY.into()),
            ("OPENAI_MODEL", MODEL_NAME.into()),
        ],
        files: vec![("~/.qwen/settings.json", own.to_string())],
    })
}

fn calls_for(step: Step) -> Vec<Call> {
    match step {
        Step::Shell(command) => {
            call("run_shell_command", json!({"command": command, "description": "Run it"}))
        }
        Step::Read(path) => call("read_file", json!({"file_path": path})),
        Step::Write(path, content) => {
            call("write_file", json!({"file_path": path, "content": content}))
        }
        Step::Fetch(url) => call("web_fetch", json!({"url": url, "prompt": "Read it"})),
    }
}
