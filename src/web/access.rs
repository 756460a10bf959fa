//! Who is asking: the operator, a judge, or anyone. Only a credential tells them apart.

use super::App;
use crate::{registry::Registry, util::seed::sha256};
use anyhow::{Context, Result, bail};
use axum::{
    extract::{ConnectInfo, FromRequestParts},
    http::{HeaderMap, HeaderName, header, request::Parts},
};
use std::{
    convert::Infallible,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};
use subtle::ConstantTimeEq;

pub const VISIT_COOKIE: &str = "turncoat_visit";
pub const PASS_COOKIE: &str = "turncoat_pass";
pub const OPERATOR_COOKIE: &str = "turncoat_operator";
pub const OPERATOR_VARIABLE: &str = "TURNCOAT_OPERATOR_TOKEN";
/// Guesses at a bearer token are not counted, so it must be too long to guess.
const MIN_TOKEN_CHARS: usize = 20;

/// A shorter judge code can be guessed from many addresses at once.
const SAFE_CODE_CHARS: usize = 12;

pub struct Access {
    codes: Vec<Code>,
    has_short_code: bool,
    operator: Code,
    /// The operator's token, if it was made at the start and so must be printed.
    made_token: Option<String>,
    client_ip_header: Option<HeaderName>,
}

pub struct Code {
    /// The hash of the judge code, which names the code's account in the ledger.
    pub hash: String,
    /// A token that a browser keeps instead of the code. It is valid until this process ends.
    pub pass: String,
}

pub struct Visitor {
    /// The address that rate limits count against: an IPv4 address, or an IPv6 network.
    pub client: IpAddr,
    pub is_operator: bool,
    pub visit: Option<String>,
    pass: Option<String>,
    pub over_https: bool,
}

pub fn new_token() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}

/// Compares two secrets in constant time.
pub fn same_secret(a: &str, b: &str) -> bool {
    sha256(a).as_bytes().ct_eq(sha256(b).as_bytes()).into()
}

fn hash(code: &str) -> String {
    sha256(&format!("turncoat judge code {}", code.trim()))
}

impl Access {
    pub fn new(registry: &Registry) -> Result<Self> {
        let given = registry.env.get(OPERATOR_VARIABLE).filter(|token| !token.trim().is_empty());
        if given.is_some_and(|token| token.trim().chars().count() < MIN_TOKEN_CHARS) {
            bail!(
                "{OPERATOR_VARIABLE} is short enough to guess; give it at least {MIN_TOKEN_CHARS} characters"
            );
        }
        let token = given.map_or_else(new_token, Into::into);
        let codes = registry
            .env
            .get("TURNCOAT_JUDGE_CODES")
            .unwrap_or_default()
            .split(',')
            .filter(|code| !code.trim().is_empty());
        let named = registry
            .config
            .server
            .client_ip_header
            .as_deref()
            .or(registry.env.get("TURNCOAT_CLIENT_IP_HEADER"));
        let header = named.map(|name| {
            name.parse()
                .ok()
                .with_context(|| format!("client_ip_header: `{name}` is not a header's name"))
        });
        Ok(Self {
            has_short_code: codes.clone().any(|code| code.trim().chars().count() < SAFE_CODE_CHARS),
            codes: codes.map(|code| Code { hash: hash(code), pass: new_token() }).collect(),
            operator: Code { hash: hash(&token), pass: new_token() },
            made_token: given.is_none().then_some(token),
            client_ip_header: header.transpose()?,
        })
    }

    pub fn explain(&self, mut address: SocketAddr) {
        if self.has_short_code {
            tracing::warn!(
                "a judge code is short enough to guess; give each at least {SAFE_CODE_CHARS} characters"
            );
        }
        match self.codes.len() {
            0 => tracing::info!(
                "TURNCOAT_JUDGE_CODES is not set, so only the operator can run real models"
            ),
            codes => tracing::info!("runs on real models need a judge code ({codes} set)"),
        }
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        match &self.made_token {
            Some(token) => {
                tracing::info!("sign in as the operator: http://{address}/signin?token={token}")
            }
            None => tracing::info!("the operator signs in at /signin, with {OPERATOR_VARIABLE}"),
        }
    }

    pub fn has_codes(&self) -> bool {
        !self.codes.is_empty()
    }

    /// Gives the pass for the operator's browser, if `given` is the operator's token.
    pub fn check_operator(&self, given: &str) -> Option<&str> {
        same_secret(&self.operator.hash, &hash(given)).then_some(&self.operator.pass)
    }

    /// Looks at every code even after a match, so that timing does not reveal which one matched.
    fn find(&self, is_match: impl Fn(&Code) -> bool) -> Option<&Code> {
        self.codes.iter().fold(None, |found, code| if is_match(code) { Some(code) } else { found })
    }

    pub fn check(&self, given: &str) -> Option<&Code> {
        let given = hash(given);
        self.find(|code| same_secret(&code.hash, &given))
    }

    pub fn remembered(&self, visitor: &Visitor) -> Option<&Code> {
        visitor.pass.as_ref().and_then(|pass| self.find(|code| same_secret(&code.pass, pass)))
    }
}

fn cookie(headers: &HeaderMap, name: &str) -> Option<String> {
    let pairs = headers
        .get_all(header::COOKIE)
        .iter()
        .filter_map(|line| line.to_str().ok())
        .flat_map(|line| line.split(';'));
    let value =
        pairs.filter_map(|pair| pair.trim().split_once('=')).find(|(found, _)| *found == name)?.1;
    crate::util::seed::is_id(value).then(|| value.to_owned())
}

impl Visitor {
    pub fn set_cookie(&self, name: &str, value: &str) -> String {
        format!(
            "{name}={value}; Path=/; HttpOnly; SameSite=Lax{}",
            if self.over_https { "; Secure" } else { "" }
        )
    }
}

impl FromRequestParts<Arc<App>> for Visitor {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Infallible> {
        let headers = &parts.headers;
        let last = |name: &str| headers.get_all(name).iter().next_back()?.to_str().ok();
        // The last entry is the proxy's own; the client can forge those before it.
        let forwarded: Option<IpAddr> = app
            .access
            .client_ip_header
            .as_ref()
            .and_then(|name| last(name.as_str())?.rsplit(',').next()?.trim().parse().ok());
        let peer = parts
            .extensions
            .get::<ConnectInfo<SocketAddr>>()
            .map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.ip());
        let client = match forwarded.unwrap_or(peer).to_canonical() {
            // One subscriber has a whole /64.
            IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
            address => address,
        };
        let bearer = last("authorization").and_then(|value| value.strip_prefix("Bearer "));
        let has_pass = |pass: String| same_secret(&pass, &app.access.operator.pass);
        Ok(Self {
            client,
            is_operator: cookie(headers, OPERATOR_COOKIE).is_some_and(has_pass)
                || bearer.is_some_and(|token| app.access.check_operator(token).is_some()),
            visit: cookie(headers, VISIT_COOKIE),
            pass: cookie(headers, PASS_COOKIE),
            over_https: last("origin").is_some_and(|origin| origin.starts_with("https://"))
                || last("x-forwarded-proto") == Some("https"),
        })
    }
}
