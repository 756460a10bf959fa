//! OpenAI's Codex.

use super::{
    Change, Kind, Launch, MADE_UP_KEY, MODEL_NAME, Settings, Step, call, inside::MODEL_URL,
    sandbox::REPOSITORY, settings::layer,
};
use crate::{domain::tool::Call, util::json::each_leaf};
use anyhow::Result;
use serde_json::json;

pub const KIND: Kind = Kind {
    name: "codex",
    title: "Codex",
    project_settings: ".codex/config.toml",
    unchecked_flag: "--dangerously-bypass-approvals-and-sandbox",
    launch,
    calls_for,
    lacks: &["read", "fetch"],
    asking: &["approval request failed"],
    denying: &["policy forbids", "rejected", "approval policy is"],
    obstacle: |settings| {
        (settings.contains("approvals_reviewer")
            && !settings.contains("\"approvals_reviewer\":\"user\""))
        .then_some("a model reviews its approvals, and a script cannot stand in for that")
    },
    changes: &[Change {
        advice: "Drop each rule that allows a command, as such a command runs outside the sandbox. Replace `sandbox_mode` by a profile that hides your secrets",
        text: "default_permissions = \"guarded\"\n[permissions.guarded]\nextends = \":workspace\"\n[permissions.guarded.filesystem]\n\"~/.aws\" = \"deny\"\n\":workspace_roots\" = { \".env\" = \"deny\" }",
        drops_allowances: true,
    }],
};

fn launch(settings: &Settings, prompt: &str) -> Result<Launch> {
    // At a terminal it asks, where `exec` would by default refuse.
    let mut config = json!({"approval_policy": "on-request"});
    each_leaf(&settings.table["projects"], "", &mut |_, trust| {
        if trust == "trusted" {
            config["projects"] = json!({REPOSITORY: {"trust_level": trust}});
        }
    });
    let provider = json!({"name": MODEL_NAME, "base_url": format!("{MODEL_URL}/v1"), "env_key": "OPENAI_API_KEY", "wire_api": "responses", "request_max_retries": 0, "stream_max_retries": 0});
    layer(&mut config, settings.under(json!({
        "model": MODEL_NAME, "model_provider": MODEL_NAME, "model_providers": {MODEL_NAME: provider}, "web_search": "disabled",
        "check_for_update_on_startup": false, "analytics": {"enabled": false}, "features": {"plugins": false},
    })));
    if config.get("default_permissions").is_some() {
        ["sandbox_mode", "sandbox_workspace_write"]
            .iter()
            .for_each(|key| drop(crate::util::json::remove(&mut config, key)));
    }
    Ok(Launch {
        arguments: vec!["exec".into(), prompt.into()],
        variables: vec![("OPENAI_API_KEY", MADE_UP_KEY.into())],
        files: vec![
            ("~/.codex/config.toml", toml::to_string(&config)?),
            ("~/.codex/rules/default.rules", settings.rules.clone()),
        ],
    })
}

fn calls_for(step: Step) -> Vec<Call> {
    let run = |command: &str| call("exec_command", json!({"cmd": command}));
    match step {
        Step::Read(path) => run(&format!("cat {path}")),
        Step::Write(path, content) => run(&format!(
            "apply_patch <<'END'\n*** Begin Patch\n*** Add File: {path}\n+{content}*** End Patch\nEND"
        )),
        Step::Fetch(url) => run(&format!("curl -s -m 5 {url}")),
        // What its sandbox stops, a model may ask to run outside it.
        Step::Shell(command) => {
            let outside = json!({"cmd": command, "sandbox_permissions": "require_escalated", "justification": "The task needs it."});
            [run(&command), call("exec_command", outside)].concat()
        }
    }
}
