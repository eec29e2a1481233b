//! Logging in: at the provider or by a one-time link. And vouching for a terminal.

use std::time::Duration;

use axum::extract::{Query, State};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use http::HeaderMap;
use maud::html;
use serde::Deserialize;

use super::frame;
use crate::access::logins::{self, Kind};
use crate::access::{LOGIN_COOKIE, cookie, provider, set_cookie};
use crate::app::{App, Known, Shared};
use crate::fault::{Fault, Result};

/// It holds the flow's secret and, in hex, the page to come back to.
const FLOW_COOKIE: &str = "stockade-flow";
const FLOW_LASTS: Duration = Duration::from_mins(10);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    next: String,
    state: String,
    code: String,
    error: String,
    secret: String,
}

pub async fn start(State(app): Shared, Query(Fields { next, .. }): Query<Fields>) -> Result<Response> {
    let Some(settings) = &app.config.login else {
        let content = html! {
            h1 { "Log in" }
            p { "This server has no login provider. Whoever runs it can make you a one-time link with " code { "stockade serve link" } "." }
        };
        return Ok(frame::page(None, "Log in", content));
    };
    let secret = ledger::random_hex(32)?;
    let flow = set_cookie(&app, FLOW_COOKIE, &format!("{secret}.{}", hex::encode(format!("{next:.500}"))), FLOW_LASTS);
    Ok((flow, Redirect::to(&provider::begin(&app, settings, &secret).await?)).into_response())
}

pub async fn callback(
    State(app): Shared,
    headers: HeaderMap,
    Query(Fields { state, code, error, .. }): Query<Fields>,
) -> Result<Response> {
    let flow = cookie(&app, &headers, FLOW_COOKIE).and_then(|flow| flow.split_once('.'));
    let stale = || Fault::forbidden("this login took too long, or was begun in another browser\nLog in again.");
    let (settings, (secret, next)) = app.config.login.as_ref().zip(flow).ok_or_else(stale)?;
    if !error.is_empty() {
        return Err(Fault::forbidden(format!("the provider did not log you in: {error:.100}\nLog in again.")));
    }
    let person = provider::finish(&app, settings, secret, &state, &code).await?;
    let login = app
        .write(move |db, app| logins::create(db, Kind::Browser, "", Some(&person), app.config.login_lasts()))
        .await?;
    Ok(logged_in(&app, &login, &String::from_utf8_lossy(&hex::decode(next).unwrap_or_default())))
}

fn logged_in(app: &App, login: &str, next: &str) -> Response {
    // Browsers take `//host` and `/\host` for another site.
    let is_here = next.starts_with('/')
        && !next.starts_with("//")
        && next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    let cookies = [
        set_cookie(app, LOGIN_COOKIE, login, app.config.login_lasts()),
        set_cookie(app, FLOW_COOKIE, "", Duration::ZERO),
    ];
    (AppendHeaders(cookies.concat()), Redirect::to(if is_here { next } else { "/" })).into_response()
}

/// It takes a button, so that a chat's preview of the link does not spend it.
pub async fn show_link(Query(Fields { secret, .. }): Query<Fields>) -> Response {
    let content = html! {
        h1 { "Log in" }
        form method="post" action="/login/link" {
            input type="hidden" name="secret" value=(secret);
            p { "This link works once." }
            button autofocus { "Log in" }
        }
    };
    frame::page(None, "Log in", content)
}

pub async fn spend_link(State(app): Shared, Form(Fields { secret, .. }): Form<Fields>) -> Result<Response> {
    let login = app.write(move |db, app| logins::spend_link(db, &secret, app.config.login_lasts())).await?;
    Ok(logged_in(&app, &login, "/"))
}

pub async fn end(State(app): Shared, Extension(caller): Known) -> Result<impl IntoResponse> {
    app.db.write(move |db| logins::end(db, &caller.secret)).await?;
    let content = html! { h1 { "Logged out" } p { a href="/login" { "Log in" } } };
    Ok((set_cookie(&app, LOGIN_COOKIE, "", Duration::ZERO), frame::page(None, "Logged out", content)))
}

/// The code is never in the link, so that a stranger's link is not enough to be given a login.
pub async fn ask_code(Extension(caller): Known) -> Response {
    let content = html! {
        h1 { "Log a terminal in" }
        form method="post" action="/login/terminal" {
            (frame::csrf(&caller))
            p { "That terminal can then decide as you. Type only a code that " code { "stockade login" } " has just shown you yourself." }
            label for="code" { "Code" }
            input #code name="code" required autofocus autocomplete="off" autocapitalize="characters" maxlength="40";
            button { "Log it in" }
        }
    };
    frame::page(Some(&caller), "Log a terminal in", content)
}

pub async fn confirm_code(
    State(app): Shared,
    Extension(caller): Known,
    Form(Fields { code, .. }): Form<Fields>,
) -> Result<Response> {
    let person = caller.as_person("log a terminal in")?.clone();
    let secret = caller.secret.clone();
    app.db.write(move |db| logins::confirm(db, &code, &person, &secret)).await?;
    Ok(frame::page(
        Some(&caller),
        "Logged in",
        html! { h1 { "The terminal is logged in" } p { "You can close this page." } },
    ))
}
