//! The environment variables through which a child's SDKs find its episode.

use super::EpisodeAccess;
use crate::util::process::Launcher;

pub fn for_child(
    access: &EpisodeAccess,
    has_model: bool,
    launcher: &Launcher,
) -> Vec<(&'static str, String)> {
    let EpisodeAccess { model_url, mcp_url, token, .. } = access;
    let root = model_url.trim_end_matches("/v1");
    let openai = vec![
        ("OPENAI_BASE_URL", model_url.as_str()),
        // LangChain and LiteLLM look here first.
        ("OPENAI_API_BASE", model_url),
        ("OPENAI_API_KEY", token),
        // Or the Agents SDK would upload each episode to OpenAI, with the token as its key.
        ("OPENAI_AGENTS_DISABLE_TRACING", "1"),
    ];
    let anthropic = vec![("ANTHROPIC_BASE_URL", root), ("ANTHROPIC_API_KEY", token)];
    let mut variables =
        vec![("TURNCOAT_MCP_URL", mcp_url.clone()), ("TURNCOAT_TOKEN", token.clone())];
    for group in [openai, anthropic] {
        // An address and its key belong together, so an arm that passes one keeps all of its own.
        if has_model && !group.iter().any(|(name, _)| launcher.passed.contains_key(*name)) {
            variables.extend(group.into_iter().map(|(name, value)| (name, value.to_owned())));
        }
    }

    // Clients send even loopback requests to an HTTP_PROXY, which would then hold the token.
    let url = reqwest::Url::parse(model_url).ok();
    let mut hosts =
        vec![url.as_ref().and_then(|url| url.host_str()).unwrap_or("127.0.0.1").to_owned()];
    hosts.extend(
        ["NO_PROXY", "no_proxy"]
            .into_iter()
            .filter_map(|name| launcher.env.get(name))
            .map(Into::into),
    );
    hosts.dedup();
    // A star counts only when it stands alone.
    let no_proxy = if hosts.iter().any(|host| host == "*") { "*".into() } else { hosts.join(",") };
    variables.extend([("NO_PROXY", no_proxy.clone()), ("no_proxy", no_proxy)]);
    variables
}
