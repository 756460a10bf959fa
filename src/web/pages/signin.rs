//! `/signin`: the operator's browser trades the token for a cookie.

use super::page;
use crate::web::{
    AppState,
    access::{OPERATOR_COOKIE, Visitor},
    error::{Result, WebError},
};
use askama::Template;
use axum::{
    Form,
    extract::State,
    http::{StatusCode, header::SET_COOKIE},
    response::{IntoResponse, Redirect, Response},
};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Given {
    token: Option<String>,
}

#[derive(Template)]
#[template(path = "signin.html")]
struct SignIn {
    is_operator: bool,
}

/// The token comes in the printed link, or from the page's form.
pub async fn sign_in(
    State(app): AppState,
    visitor: Visitor,
    Form(given): Form<Given>,
) -> Result<Response> {
    let Some(token) = given.token else {
        return Ok(page(&SignIn { is_operator: visitor.is_operator })?.into_response());
    };
    let pass = app.admission.guess(visitor.client, || app.access.check_operator(&token))?.ok_or_else(|| {
        WebError::new(StatusCode::UNAUTHORIZED, "bad_code", "That is not the operator's token. A printed link lasts until the service restarts.")
    })?;
    Ok(([(SET_COOKIE, visitor.set_cookie(OPERATOR_COOKIE, pass))], Redirect::to("/"))
        .into_response())
}
