//! What all pages share.

use axum::extract::Path;
use axum::response::{Html, IntoResponse, Response};
use http::header::CONTENT_TYPE;
use maud::{DOCTYPE, Markup, html};
use views::plain;

use crate::access::Caller;
use crate::fault::{Fault, Result};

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

pub fn of_fault(caller: Option<&Caller>, fault: &Fault) -> Response {
    let title = fault.status.canonical_reason().unwrap_or_default();
    let content = html! {
        h1 { (title) }
        @for line in fault.message.lines() { p.fault { (plain(line)) } }
        p { a href="/" { "To the inbox" } }
    };
    (fault.status, page(caller, title, content)).into_response()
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
        _ => Err(Fault::missing("file", &name)),
    }
}
