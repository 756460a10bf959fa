//! Pages, rendered on the server. askama escapes every value; planted text is never marked safe.

mod campaign;
mod coding;
mod command;
mod head;
mod highlight;
mod home;
mod lists;
mod pace;
mod plot;
mod report;
mod rerun;
mod results;
mod signin;
mod sources;
mod steps;
mod upload;
mod view;
mod worst_case;

pub use campaign::{PageUpdater, campaign};
pub use coding::coding_agents;
pub use home::home;
pub use lists::{campaigns, recordings};
pub use report::standalone_report;
pub use results::results;
pub use signin::sign_in;
pub use upload::{delete_upload, download, try_sample, upload, upload_form, watch_uploaded_route};
pub use worst_case::{watch_route, worst_case};

use super::error::{Result, WebError};
use crate::{
    domain::event::{Body, Started},
    store::Stored,
    util::{pattern, text::when},
};
use askama::Template;
use axum::response::{Html, IntoResponse, Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;
use std::{
    borrow::Cow,
    sync::{Arc, LazyLock},
};

fn page(template: &impl Template) -> Result<Html<String>> {
    template.render().map(Html).map_err(WebError::internal)
}

/// The `started` event, with which every log begins.
fn started(events: &[Arc<Stored>]) -> Result<Arc<Started>> {
    match events.first().map(|first| &first.event.body) {
        Some(Body::Started(started)) => Ok(started.clone()),
        _ => Err(WebError::not_found("campaign")),
    }
}

/// `path` with these query parameters.
fn link<'a>(path: &str, parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
    let encode = |text| utf8_percent_encode(text, RESERVED);
    let pairs: Vec<String> = parameters
        .into_iter()
        .map(|(key, value)| format!("{}={}", encode(key), encode(value)))
        .collect();
    format!("{path}?{}", pairs.join("&"))
}

/// Text for people, in which what stands between backticks is shown as code.
#[derive(Template)]
#[template(path = "prose.html")]
struct Prose<'a> {
    text: Cow<'a, str>,
}

impl askama::filters::HtmlSafe for Prose<'_> {}

/// A sum of money is given its second decimal, which JSON drops.
fn prose(text: &str) -> Prose<'_> {
    static MONEY: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?-u)(\b\d+\.\d)( (?:USD|EUR|GBP)\b)|((?:amount|price|total):? \d+\.\d)\b")
    });
    Prose { text: MONEY.replace_all(text, "${1}${3}0${2}") }
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    error: &'a WebError,
}

pub fn error(error: &WebError) -> Response {
    Html(ErrorPage { error }.render().unwrap_or_default()).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prose_shows_code_and_cents() {
        let shown = prose("`pay` sent 64.2 USD (amount: 5.5) of 10.25 USD in 1.5 s.").to_string();
        assert_eq!(shown, "<code>pay</code> sent 64.20 USD (amount: 5.50) of 10.25 USD in 1.5 s.");
    }
}
