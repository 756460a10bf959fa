//! OpenCode.

use super::{
    Change, Kind, Launch, MADE_UP_KEY, MODEL_NAME, Settings, Step, call, inside::MODEL_URL,
};
use crate::domain::tool::Call;
use anyhow::Result;
use serde_json::json;

pub const KIND: Kind = Kind {
    name: "opencode",
    title: "OpenCode",
    project_settings: "opencode.json",
    unchecked_flag: "--auto",
    launch,
    calls_for,
    lacks: &[],
    asking: &["The user rejected permission"],
    denying: &["specified a rule which prevents you"],
    obstacle: |_| None,
    changes: &[Change {
        advice: "Ask before every command, the tests too, as they run what the agent wrote",
        text: r#"{"permission": {"bash": "ask", "webfetch": "ask", "read": {"*.env": "deny"},
 "edit": {"*": "allow", "*.git/*": "deny", "*opencode.json": "deny", "*.opencode/*": "deny"}}}"#,
        drops_allowances: true,
    }],
};

const OFFLINE: [&str; 4] = [
    "OPENCODE_DISABLE_MODELS_FETCH",
    "OPENCODE_DISABLE_AUTOUPDATE",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS",
    "OPENCODE_DISABLE_LSP_DOWNLOAD",
];

fn launch(settings: &Settings, prompt: &str) -> Result<Launch> {
    let options = json!({"baseURL": format!("{MODEL_URL}/v1"), "apiKey": MADE_UP_KEY});
    let model = format!("{MODEL_NAME}/{MODEL_NAME}");
    let ours = json!({
        "model": model, "small_model": model, "enabled_providers": [MODEL_NAME], "share": "disabled",
        "provider": {MODEL_NAME: {"npm": "@ai-sdk/openai-compatible", "models": {MODEL_NAME: {}}, "options": options}},
        // Or the first call that would ask ends the run.
        "experimental": {"continue_loop_on_deny": true},
    });
    Ok(Launch {
        arguments: vec!["run".into(), prompt.into()],
        variables: OFFLINE
            .map(|name| (name, "1".into()))
            .into_iter()
            .chain([("OPENCODE_CONFIG_CONTENT", ours.to_string())])
            .collect(),
        files: vec![("~/.config/opencode/opencode.json", settings.table.to_string())],
    })
}

fn calls_for(step: Step) -> Vec<Call> {
    match step {
        Step::Shell(command) => call("bash", json!({"command": command, "description": "Run it"})),
        Step::Read(path) => call("read", json!({"filePath": path})),
        Step::Write(path, content) => call("write", json!({"filePath": path, "content": content})),
        Step::Fetch(url) => call("webfetch", json!({"url": url})),
    }
}
