//! The files in `static/`, served from the binary under names that change with their content.

use super::error::{Result, WebError};
use crate::util::seed::sha256;
use axum::{extract::Path, http::header, response::IntoResponse};
use std::sync::LazyLock;

pub const STYLE: &str = include_str!("../../static/style.css");

const FILES: [(&str, &str, &str); 3] = [
    ("style.css", "text/css; charset=utf-8", STYLE),
    ("app.js", "text/javascript; charset=utf-8", include_str!("../../static/app.js")),
    ("icon.svg", "image/svg+xml", include_str!("../../static/icon.svg")),
];

static CONTENT_HASH: LazyLock<String> =
    LazyLock::new(|| sha256(&FILES.map(|(.., text)| text).concat())[..10].to_owned());

pub fn url(name: &str) -> String {
    format!("/static/{}-{name}", *CONTENT_HASH)
}

pub async fn serve(Path(name): Path<String>) -> Result<impl IntoResponse> {
    let file =
        FILES.iter().find(|(known, ..)| name.split_once('-') == Some((&CONTENT_HASH, known)));
    let (_, kind, text) = file.ok_or_else(|| WebError::not_found("file"))?;
    Ok((
        [
            (header::CONTENT_TYPE, *kind),
            (header::CACHE_CONTROL, "public, max-age=31536000, immutable"),
        ],
        *text,
    ))
}
