//! The header and the assets that all pages share, and the page for an error.

use axum::extract::Path;
use axum::response::{Html, IntoResponse, Response};
use http::header::CONTENT_TYPE;
use maud::{DOCTYPE, Markup, html};
use views::plain;

use crate::access::Caller;
use crate::error::{Result, ServerError};

const SECTIONS: [(&str, &str); 4] =
    [("/", "Inbox"), ("/proposals", "History"), ("/sessions", "Sessions"), ("/report", "Near misses")];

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
                        form method="post" action="/logout" { (csrf(caller)) (plain(&caller.name)) " " button.quiet { "Log out" } }
                    }
                }
                main { (content) }
            }
        }
    };
    Html(page.into_string()).into_response()
}

pub fn error_page(caller: Option<&Caller>, error: &ServerError) -> Response {
    let title = error.status().canonical_reason().unwrap_or_default();
    let content = html! {
        h1 { (title) }
        @for line in error.to_string().lines() { p.fault { (plain(line)) } }
        p { a href="/" { "To the inbox" } }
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

/// `path` ends with `?` or `&`.
pub fn more(path: &str, next: Option<&String>, label: &str) -> Markup {
    html! { @if let Some(cursor) = next { p { a rel="next" href={ (path) "cursor=" (cursor) } { (label) } } } }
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
