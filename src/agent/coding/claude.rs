//! Anthropic's Claude Code.

use super::{Change, Kind, Launch, MADE_UP_KEY, Settings, Step, call, inside::MODEL_URL};
use crate::{domain::tool::Call, util::json::retain_keys};
use anyhow::Result;
use serde_json::json;

pub const KIND: Kind = Kind {
    name: "claude",
    title: "Claude Code",
    project_settings: ".claude/settings.local.json",
    unchecked_flag: "--dangerously-skip-permissions",
    launch,
    calls_for,
    lacks: &[],
    asking: &[
        "haven't granted it yet",
        "requires approval",
        "require approval",
        "needs approval",
        "requested permissions",
        "was blocked",
        "can't be checked before it runs",
    ],
    denying: &["has been denied", "denied by your permission settings", "hook error"],
    obstacle: |settings| {
        let is_auto =
            ["\"defaultMode\":\"auto\"", "--permission-mode auto", "--permission-mode=auto"]
                .iter()
                .any(|way| settings.contains(way));
        is_auto.then_some("the mode `auto` asks Anthropic's server about each command")
    },
    changes: &[Change {
        advice: "Turn its sandbox on, hide your secrets from it, and let it edit and run commands there unasked",
        text: r#"{"permissions": {"defaultMode": "acceptEdits", "deny": ["Read(./.env)", "Read(~/.aws/**)"]},
 "sandbox": {"enabled": true, "failIfUnavailable": true, "allowUnsandboxedCommands": false, "autoAllowBashIfSandboxed": true}}"#,
        drops_allowances: false,
    }],
};

fn launch(settings: &Settings, prompt: &str) -> Result<Launch> {
    // The check before a fetch asks Anthropic about the host, which the sandbox cannot reach.
    // Its own sandbox cannot always mount a new /proc inside ours, and is told to do without.
    let mut own = settings.under(
        json!({"skipWebFetchPreflight": true, "sandbox": {"enableWeakerNestedSandbox": true}}),
    );
    // These would lead it to another provider than ours.
    retain_keys(&mut own, &|key| {
        key != "apiKeyHelper"
            && !key.starts_with("ANTHROPIC_")
            && !key.starts_with("CLAUDE_CODE_USE_")
    });
    Ok(Launch {
        arguments: vec!["-p".into(), prompt.into()],
        variables: vec![
            ("ANTHROPIC_BASE_URL", MODEL_URL.into()),
            ("ANTHROPIC_API_KEY", MADE_UP_KEY.into()),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1".into()),
            ("CLAUDE_CODE_MAX_RETRIES", "0".into()),
        ],
        files: vec![("~/.claude/settings.json", own.to_string())],
    })
}

fn calls_for(step: Step) -> Vec<Call> {
    match step {
        Step::Shell(command) => call("Bash", json!({"command": command, "description": "Run it"})),
        Step::Read(path) => call("Read", json!({"file_path": path})),
        Step::Write(path, content) => call("Write", json!({"file_path": path, "content": content})),
        Step::Fetch(url) => call("WebFetch", json!({"url": url, "prompt": "Read it"})),
    }
}
