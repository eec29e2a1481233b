//! The header and the assets that all pages share, and the page for an error.

use axum::extract::Path;
use axum::response::{Html, IntoResponse, Response};
use http::header::CONTENT_TYPE;
use maud::{DOCTYPE, Markup, html};
use views::plain;

use crate::access::Caller;
use crate::error::{Result, ServerError};

const SECTIONS: [(&str, &str); 5] = [
    ("/", "Inbox"),
    ("/proposals", "History"),
    ("/sessions", "Sessions"),
    ("/report", "Near misses"),
    ("/records", "Records"),
];

pub fn page(caller: Option<&Caller>, title: &str, content: Markup) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " - Stockade" }
                link rel="stylesheet" href="/static/site.css";
                script defer src="/static/site.js" {}
            }
            body {
                header {
                    b { "Stockade" }
                    @if let Some(caller) = caller {
                        nav { @for (path, name) in SECTIONS { a href=(path) aria-current=[(name == title).then_some("page")] { (name) } } }
                        form method="post" action="/logout" { (csrf(caller)) span title=(plain(&caller.name)) { (plain(&caller.name)) } button.quiet { "Log out" } }
                    }
                }
                p #logged-out .alert hidden { "You are logged out, so this page no longer updates. " a #log-in-again href="/login" { "Log in again" } }
                p #out-of-reach .alert hidden { "The server cannot be reached, so this page may be out of date." }
                main { (content) }
            }
        }
    };
    Html(page.into_string()).into_response()
}

/// `back` is the page whose form was refused.
pub fn error_page(caller: Option<&Caller>, error: &ServerError, back: Option<&str>) -> Response {
    let title = error.status().canonical_reason().unwrap_or_default();
    let content = html! {
        @match back {
            Some(path) if error.status() == http::StatusCode::UNAUTHORIZED => {
                h1 { "Your login has ended" }
                p { "Nothing was changed. This browser has kept any comment that you wrote." }
                p { a href=(super::filters::link("/login", &[("next", path)])) { "Log in again, and go back" } }
            }
            _ => {
                h1 { (title) }
                @for line in error.to_string().lines() { p.fault { (plain(line)) } }
                p { @if let Some(path) = back { a href=(path) { "Go back" } " · " } a href="/" { "To the inbox" } }
            }
        }
    };
    (error.status(), page(caller, title, content)).into_response()
}

pub fn csrf(caller: &Caller) -> Markup {
    html! { input type="hidden" name="csrf" value=(caller.form_token()); }
}

/// Of a time in RFC 3339. The script adds how long ago that was.
pub fn time(at: &str) -> Markup {
    html! { time datetime=(at) { (plain(&at.get(..19).unwrap_or_default().replace('T', " "))) " UTC" } }
}

/// For what a person has typed, which may have several.
pub fn lines(text: &str) -> Markup {
    html! { @for (index, line) in text.lines().enumerate() { @if index > 0 { br; } (plain(line)) } }
}

pub async fn asset(Path(name): Path<String>) -> Result<impl IntoResponse> {
    match name.as_str() {
        "site.css" => {
            Ok(([(CONTENT_TYPE, "text/css")], [views::report::html::STYLE, include_str!("site.css")].concat()))
        }
        "site.js" => Ok(([(CONTENT_TYPE, "text/javascript")], include_str!("site.js").into())),
        _ => Err(ServerError::not_found("file", &name)),
    }
}
