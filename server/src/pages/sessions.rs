//! The sessions, each one's timeline, and the near misses of them all.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Path, Query, State};
use axum::response::Response;
use ledger::wire::Page;
use ledger::{Event, Record};
use maud::{Markup, html};
use serde::Deserialize;
use views::plain;

use super::layout;
use crate::access::Caller;
use crate::app::{Authenticated, SharedState};
use crate::error::Result;
use crate::store::sessions::{self, SESSIONS_REPORTED, SessionQuery, StoredSession};

const RECORDS: usize = 200;

#[derive(Deserialize)]
pub struct TimelineQuery {
    #[serde(default)]
    cursor: u32,
}

pub async fn list(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Query(listing): Query<SessionQuery>,
) -> Result<Response> {
    if let Some(name) = &listing.project {
        caller.project(&app.site, name)?;
    }
    let own = Arc::clone(&caller);
    let project = listing.project.clone();
    let Page { items, next } = app.db.read(move |db| sessions::list(db, &own, &listing)).await?;
    let content = html! {
        h1 { "Sessions" }
        (choice_of_project(&caller, "/sessions", project.as_deref()))
        @if items.is_empty() { p.empty { "No session has sent its log. Give a profile a [server] table." } }
        ul.cards {
            @for session in &items {
                li class=[session.problem.as_ref().map(|_| "unknown")] {
                    a.row href={ "/sessions/" (session.id) } { b { (summary_field(session, "command")) } (summary(session)) }
                }
            }
        }
        (layout::more(&project.map_or("/sessions?".into(), |name| format!("/sessions?project={name}&")), next.as_ref(), "Earlier"))
    };
    Ok(layout::page(Some(&caller), "Sessions", content))
}

pub async fn timeline(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Path(id): Path<String>,
    Query(TimelineQuery { cursor }): Query<TimelineQuery>,
) -> Result<Response> {
    let own = Arc::clone(&caller);
    let read =
        app.db.read(move |db| Ok((sessions::get(db, &own, &id)?, sessions::lines(db, &id, cursor.into(), RECORDS)?)));
    let (session, lines) = read.await?;
    let next =
        Some(u64::from(cursor) + RECORDS as u64).filter(|next| *next < session.records).map(|next| next.to_string());
    let content = html! {
        p.crumb { "Session " (session.id) }
        h1.call { (summary_field(&session, "command")) }
        p { (summary(&session)) }
        p { a download={ (session.id) ".jsonl" } href={ "/api/v1/projects/" (session.project) "/records?session=" (session.id) } { "Download as JSON Lines" } }
        ol.timeline { @for record in lines.iter().filter_map(|line| serde_json::from_str(line).ok()) { (entry(&record)) } }
        (layout::more(&format!("/sessions/{}?", session.id), next.as_ref(), "Later"))
    };
    Ok(layout::page(Some(&caller), &session.id, content))
}

pub async fn report(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Query(SessionQuery { project, .. }): Query<SessionQuery>,
) -> Result<Response> {
    if let Some(name) = &project {
        caller.project(&app.site, name)?;
    }
    let own = Arc::clone(&caller);
    let only = project.clone();
    let report = app.db.read(move |db| sessions::report(db, &own, only)).await?;
    let content = html! {
        h1 { "Near misses" }
        (choice_of_project(&caller, "/report", project.as_deref()))
        p.crumb { "Of the latest sessions, up to " (SESSIONS_REPORTED) "." }
        (views::report::html::content(&report))
    };
    Ok(layout::page(Some(&caller), "Near misses", content))
}

fn choice_of_project(caller: &Caller, path: &str, chosen: Option<&str>) -> Markup {
    html! {
        @if caller.projects.len() > 1 {
            nav aria-label="Project" {
                a href=(path) aria-current=[chosen.is_none().then_some("true")] { "All projects" }
                @for name in caller.projects.keys() {
                    a href={ (path) "?project=" (name) } aria-current=[(chosen == Some(name)).then_some("true")] { (name) }
                }
            }
        }
    }
}

fn summary_field(session: &StoredSession, field: &str) -> String {
    plain(session.summary[field].as_str().unwrap_or_default())
}

fn summary(session: &StoredSession) -> Markup {
    html! {
        small {
            span.tag { (session.status.map_or("no end yet".into(), |status| format!("exit {status}"))) }
            @if session.refused > 0 { span.tag.refused { (session.refused) " refused" } }
            (session.project) ", from " (plain(&session.sender)) " in " (summary_field(session, "workspace")) ", "
            (layout::time(&summary_field(session, "started"))) ", " (session.records) " records"
        }
        @if let Some(problem) = &session.problem { span.alert { "Its machine later sent a log that differs: " (problem) "." } }
    }
}

fn entry(record: &Record) -> Markup {
    let (label, lines) = views::record::describe_record(record);
    let (class, proposal) = match &record.event {
        Event::Decision(decided) if label == "deny" => ("refused".into(), decided.proposal.as_ref()),
        Event::Decision(decided) if label == "review" => ("asked".into(), decided.proposal.as_ref()),
        Event::Review(reviewed) => (reviewed.step.state.to_string(), Some(&reviewed.proposal)),
        _ => (String::new(), None),
    };
    html! {
        li class=(class) {
            (layout::time(&record.time)) " " b { (label) }
            @if let Some(id) = proposal.filter(|id| profiles::ServerSettings::is_name(id)) { " " a href={ "/proposals/" (id) } { (id) } }
            @for line in lines.iter().take(20) { p { (ledger::masked_start(line, 1000)) } }
        }
    }
}
