//! A project's rules and records.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http_body_util::channel::{Channel, Sender};
use ledger::wire::{Page, Received, TeamRules};
use serde::Deserialize;
use views::report::Report;

use crate::access::Caller;
use crate::app::{App, Known, Shared};
use crate::fault::{Fault, Result};
use crate::store::ingest::{Ingested, ingest};
use crate::store::sessions::{self, Listing, Session};

const LINES_AT_ONCE: usize = 500;

#[derive(Deserialize)]
pub struct Exported {
    session: Option<String>,
    /// A day, like 2026-12-01.
    since: Option<String>,
}

pub async fn rules(
    State(app): Shared,
    Extension(caller): Known,
    Path(project): Path<String>,
) -> Result<Json<TeamRules>> {
    let project = caller.project(&app, &project)?;
    Ok(Json(TeamRules {
        files: project.rule_files.clone(),
        offline_seconds: project.offline_for().as_secs(),
        key: app.decision_key.public(),
    }))
}

pub async fn upload(
    State(app): Shared,
    Extension(caller): Known,
    Path((project, id)): Path<(String, String)>,
    body: Bytes,
) -> Result<Json<Received>> {
    caller.project(&app, &project)?;
    if id.len() > 64 || !profiles::Server::is_name(&id) {
        return Err(Fault::invalid("this is no session's id"));
    }
    // Lists go by it, so one from the future would stand above all others.
    let tomorrow = humantime::format_rfc3339(SystemTime::now() + Duration::from_hours(24)).to_string();
    if id.get(..8) > tomorrow.replace('-', "").get(..8) {
        return Err(Fault::invalid(
            "a session's id starts with its day, and this one's has not come\nCheck that machine's clock.",
        ));
    }
    let text =
        String::from_utf8(body.into()).map_err(|_| Fault::invalid("records are UTF-8, one JSON object a line"))?;
    let Ingested { records, added, problem } =
        app.db.write(move |db| ingest(db, &caller, &project, &id, &text)).await?;
    app.metrics.records.inc_by(added);
    problem.map_or(Ok(Json(Received { records })), |problem| {
        Err(Fault::refused(format!("the log does not continue the server's copy: {problem}\nThe server keeps its own, and has marked the session.")))
    })
}

pub async fn sessions(
    State(app): Shared,
    Extension(caller): Known,
    Path(project): Path<String>,
    Query(listing): Query<Listing>,
) -> Result<Json<Page<Session>>> {
    caller.project(&app, &project)?;
    app.db.read(move |db| sessions::list(db, &caller, &Listing { project: Some(project), ..listing })).await.map(Json)
}

pub async fn report(State(app): Shared, Extension(caller): Known, Path(project): Path<String>) -> Result<Json<Report>> {
    caller.project(&app, &project).and(caller.as_person("read the team's report"))?;
    app.db.read(move |db| sessions::report(db, &caller, Some(project))).await.map(Json)
}

/// Each session's lines as they were written, latest session first.
pub async fn export(
    State(app): Shared,
    Extension(caller): Known,
    Path(project): Path<String>,
    Query(Exported { session, since }): Query<Exported>,
) -> Result<impl IntoResponse> {
    caller.project(&app, &project).and(caller.as_person("export records"))?;
    let since = since.map_or(Ok(UNIX_EPOCH), |day| humantime::parse_rfc3339(&format!("{day}T00:00:00Z")));
    let since = since.map_err(|_| Fault::invalid("`since` is not a day\nWrite it like 2026-12-01."))?;
    let since = since.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
    if let Some(id) = session.clone() {
        let (caller, project) = (Arc::clone(&caller), project.clone());
        let find = move |db: &mut _| {
            sessions::get(db, &caller, &id)
                .and_then(|found| (found.project == project).then_some(()).ok_or(Fault::missing("session", &id)))
        };
        app.db.read(find).await?;
    }
    let (mut sender, body) = Channel::<Bytes, std::io::Error>::new(1);
    tokio::spawn(async move {
        let sent = match session {
            Some(id) => send_log(&app, &id, &mut sender).await,
            None => send_all(&app, caller, project, since, &mut sender).await,
        };
        // The client must not take a part for the whole.
        if let Err(fault) = sent {
            sender.abort(std::io::Error::other(fault.message));
        }
    });
    Ok(([(CONTENT_TYPE, "application/jsonl")], Body::new(body)))
}

async fn send_all(
    app: &App,
    caller: Arc<Caller>,
    project: String,
    since: i64,
    to: &mut Sender<Bytes, std::io::Error>,
) -> Result<()> {
    let mut cursor = None;
    loop {
        let (caller, listing) =
            (Arc::clone(&caller), Listing { project: Some(project.clone()), cursor, limit: None, since });
        let Page { items, next } = app.db.read(move |db| sessions::list(db, &caller, &listing)).await?;
        for session in &items {
            send_log(app, &session.id, to).await?;
        }
        cursor = next;
        if cursor.is_none() {
            return Ok(());
        }
    }
}

async fn send_log(app: &App, session: &str, to: &mut Sender<Bytes, std::io::Error>) -> Result<()> {
    for from in (0..).step_by(LINES_AT_ONCE) {
        let id = session.to_owned();
        let lines = app.db.read(move |db| sessions::lines(db, &id, from, LINES_AT_ONCE)).await?;
        to.send_data(lines.iter().flat_map(|line| [line, "\n"]).collect::<String>().into()).await?;
        if lines.len() < LINES_AT_ONCE {
            break;
        }
    }
    Ok(())
}
