//! The files in `static/`, served from the binary in a folder whose name changes with their content.

use super::error::{Result, WebError};
use crate::util::seed::sha256;
use axum::{extract::Path, http::header, response::IntoResponse};
use std::sync::LazyLock;

pub const STYLE: &str = include_str!("../../static/style.css");

const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 10] = [
    ("style.css", "text/css; charset=utf-8", STYLE),
    ("app.js", SCRIPT, include_str!("../../static/app.js")),
    ("dom.js", SCRIPT, include_str!("../../static/dom.js")),
    ("form.js", SCRIPT, include_str!("../../static/form.js")),
    ("run.js", SCRIPT, include_str!("../../static/run.js")),
    ("run-bar.js", SCRIPT, include_str!("../../static/run-bar.js")),
    ("sections.js", SCRIPT, include_str!("../../static/sections.js")),
    ("sources.js", SCRIPT, include_str!("../../static/sources.js")),
    ("upload.js", SCRIPT, include_str!("../../static/upload.js")),
    ("icon.svg", "image/svg+xml", include_str!("../../static/icon.svg")),
];

static CONTENT_HASH: LazyLock<String> =
    LazyLock::new(|| sha256(&FILES.map(|(.., text)| text).concat())[..10].to_owned());

pub fn url(name: &str) -> String {
    format!("/static/{}/{name}", *CONTENT_HASH)
}

pub async fn serve(Path((hash, name)): Path<(String, String)>) -> Result<impl IntoResponse> {
    let file = FILES.iter().find(|(known, ..)| hash == *CONTENT_HASH && name == *known);
    let (_, kind, text) = file.ok_or_else(|| WebError::not_found("file"))?;
    Ok((
        [
            (header::CONTENT_TYPE, *kind),
            (header::CACHE_CONTROL, "public, max-age=31536000, immutable"),
        ],
        *text,
    ))
}
