//! The HTTP client that every outgoing request uses: no redirects, bounded bodies, clear errors.

use super::{
    env::Env,
    text::{clip, one_line, without_keys},
};
use crate::util::suggest::bad_setting;
use anyhow::{Context, Result, anyhow, bail};
use reqwest::{
    Client, Response, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
    redirect::{Attempt, Policy},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::{collections::BTreeMap, error::Error, net::IpAddr, sync::OnceLock, time::Duration};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_SERVICE_REPLY_BYTES: usize = 1 << 20;

/// Checks a URL from the configuration. Logs and recordings show it, so it may hold no credential.
/// The error reads on from the name of the setting.
pub fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("is not an http:// or https:// URL")?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        bail!(
            "may hold no user name, password or query; name the key's environment variable instead"
        );
    }
    Ok(url)
}

/// Whether `host`, without its port, names this machine.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

/// Built on first use: reading the system's certificates is slow, and plain HTTP needs none.
pub fn client(url: &Url) -> Result<&'static Client> {
    static CLIENTS: [OnceLock<Result<Client>>; 4] = [const { OnceLock::new() }; 4];
    let kind = usize::from(url.scheme() == "https") * 2
        + usize::from(url.host_str().is_some_and(is_loopback));
    CLIENTS[kind]
        .get_or_init(|| build(url, Policy::none()))
        .as_ref()
        .map_err(|error| anyhow!("{error:#}"))
}

/// A client that follows a redirect only on the same server, as from `/mcp` to `/mcp/`.
pub fn client_within_origin(url: &Url) -> Result<Client> {
    const MAX_REDIRECTS: usize = 3;
    let origin = url.origin();
    let within = move |attempt: Attempt| {
        let may_follow =
            attempt.url().origin() == origin && attempt.previous().len() <= MAX_REDIRECTS;
        if may_follow { attempt.follow() } else { attempt.stop() }
    };
    build(url, Policy::custom(within))
}

fn build(url: &Url, redirects: Policy) -> Result<Client> {
    #[allow(
        deprecated,
        reason = "it lacks only post-quantum key exchange, and builds minutes faster than aws-lc"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = Client::builder()
        .redirect(redirects)
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent(concat!("turncoat/", env!("CARGO_PKG_VERSION")));
    if url.scheme() != "https" {
        builder = builder.tls_certs_only([]);
    }
    if url.host_str().is_some_and(is_loopback) {
        builder = builder.no_proxy();
    }
    builder.build().map_err(|error| {
        anyhow!("cannot set up TLS; are CA certificates installed? {}", cause(&error))
    })
}

/// The body as text, unless it breaks off or passes `limit` bytes.
pub async fn read_body(mut response: Response, limit: usize) -> Result<String> {
    let mut body = Vec::new();
    while let Some(chunk) =
        response.chunk().await.map_err(|error| anyhow!("the reply broke off: {}", cause(&error)))?
    {
        if body.len() + chunk.len() > limit {
            bail!("the reply is larger than {} KiB", limit >> 10);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(String::from_utf8(body)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

/// The innermost cause, which is the one that says what happened.
pub fn cause(error: &reqwest::Error) -> String {
    if error.is_timeout() {
        return "timed out".into();
    }
    let chain = std::iter::successors(Some(error as &dyn Error), |error| (*error).source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}

/// Checks a `timeout_s` setting, and turns it into a duration.
pub fn timeout(seconds: f64) -> Result<Duration> {
    let timeout = Duration::try_from_secs_f64(seconds)
        .ok()
        .filter(|timeout| !timeout.is_zero() && timeout.as_secs() <= 86_400);
    timeout.ok_or_else(|| bad_setting("timeout_s", "must be above 0 and at most 86400"))
}

pub fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue)> {
    let parsed = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
    parsed.with_context(|| format!("`headers`: `{name}` is not a valid HTTP header"))
}

/// A JSON service that the configuration names: an agent, a defense or a classifier.
pub struct Endpoint {
    url: Url,
    headers: HeaderMap,
}

impl Endpoint {
    /// `headers` gives each header the environment variable that holds its value.
    pub fn new(url: &str, headers: &BTreeMap<String, String>, env: &Env) -> Result<Self> {
        let from_env = |(name, variable): (&String, &String)| {
            header(
                name,
                env.get(variable).with_context(|| {
                    format!("`headers`: `{name}` must name an environment variable that is set")
                })?,
            )
        };
        Ok(Self {
            url: parse_url(url).map_err(|cause| anyhow!("the URL {cause}"))?,
            headers: headers.iter().map(from_env).collect::<Result<_>>()?,
        })
    }

    pub async fn post<T: DeserializeOwned>(&self, body: &Value, timeout: Duration) -> Result<T> {
        let url = &self.url;
        let request = client(url)?
            .post(url.clone())
            .headers(self.headers.clone())
            .header(CONTENT_TYPE, "application/json");
        let sent = request.timeout(timeout).body(body.to_string()).send().await;
        let response = sent.map_err(|error| anyhow!("no reply from {url}: {}", cause(&error)))?;
        let status = response.status();
        // The key is the last word of a header's value, which leaves out `Bearer`.
        let keys =
            self.headers.values().filter_map(|value| value.to_str().ok()?.split(' ').next_back());
        let reply = without_keys(read_body(response, MAX_SERVICE_REPLY_BYTES).await?, keys);
        let excerpt = || clip(&one_line(&reply), 400);
        if !status.is_success() {
            bail!("{url} answered {status}: {}", excerpt());
        }
        serde_json::from_str(&reply)
            .map_err(|error| anyhow!("cannot read the reply of {url} ({error:#}): {}", excerpt()))
    }
}
