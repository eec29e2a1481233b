//! The routes that give a project's rules, take its sessions' logs, and give those logs back.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http_body_util::channel::{Channel, Sender};
use ledger::wire::{Page, TeamRules, UploadReceipt};
use serde::Deserialize;
use views::report::Report;

use crate::access::Caller;
use crate::app::{AppState, Authenticated, SharedState};
use crate::error::{BadRequest, Result, ServerError, StateConflict};
use crate::store::ingest::{Ingested, ingest, mark_unfinished};
use crate::store::sessions::{self, SessionQuery, StoredSession};

const LINES_AT_ONCE: usize = 500;

#[derive(Deserialize)]
pub struct UploadQuery {
    /// The session has gone, and its log has no end.
    #[serde(default)]
    unfinished: bool,
}

#[derive(Deserialize)]
pub struct ExportQuery {
    session: Option<String>,
    /// A day, like 2026-12-01.
    since: Option<String>,
}

pub async fn rules(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Path(project): Path<String>,
) -> Result<Json<TeamRules>> {
    let site = app.site();
    caller.project(&site, &project)?;
    site.rules.get(&project).cloned().map(Json).ok_or_else(|| ServerError::not_found("project", &project))
}

pub async fn upload(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Path((project, id)): Path<(String, String)>,
    Query(UploadQuery { unfinished }): Query<UploadQuery>,
    body: Bytes,
) -> Result<Json<UploadReceipt>> {
    caller.project(&app.site(), &project)?;
    if id.len() > 64 || !profiles::ServerSettings::is_name(&id) {
        return Err(BadRequest::SessionId.into());
    }
    // Lists go by it, so one from the future would stand above all others.
    let tomorrow = humantime::format_rfc3339(SystemTime::now() + Duration::from_hours(24)).to_string();
    if id.get(..8) > tomorrow.replace('-', "").get(..8) {
        return Err(BadRequest::SessionFromTheFuture.into());
    }
    let text = String::from_utf8(body.into()).map_err(|_| BadRequest::RecordsNotText)?;
    let Ingested { records, added, problem } = app
        .db
        .write(move |db| {
            let ingested = ingest(db, &caller, &project, &id, &text)?;
            if unfinished { mark_unfinished(db, &caller, &id).map(|()| ingested) } else { Ok(ingested) }
        })
        .await?;
    app.metrics.records.inc_by(added);
    problem.map_or(Ok(Json(UploadReceipt { records })), |problem| Err(StateConflict::Log(problem).into()))
}

pub async fn sessions(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Path(project): Path<String>,
    Query(listing): Query<SessionQuery>,
) -> Result<Json<Page<StoredSession>>> {
    caller.project(&app.site(), &project)?;
    app.db
        .read(move |db| sessions::search(db, &caller, &SessionQuery { project: Some(project), ..listing }))
        .await
        .map(|(page, _)| Json(page))
}

pub async fn report(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Path(project): Path<String>,
) -> Result<Json<Report>> {
    caller.project(&app.site(), &project).and(caller.as_person("read the team's report"))?;
    app.db
        .read(move |db| crate::store::report::report(db, &caller, Some(project), views::report::MAX_LISTED))
        .await
        .map(Json)
}

/// Each session's lines as they were written, latest session first.
pub async fn export(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Path(project): Path<String>,
    Query(ExportQuery { session, since }): Query<ExportQuery>,
) -> Result<impl IntoResponse> {
    caller.project(&app.site(), &project).and(caller.as_person("export records"))?;
    let since = since.map_or(Ok(UNIX_EPOCH), |day| humantime::parse_rfc3339(&format!("{day}T00:00:00Z")));
    let since = ledger::unix_millis(since.map_err(|_| BadRequest::Since)?);
    if let Some(id) = session.clone() {
        let caller = Arc::clone(&caller);
        let project = project.clone();
        let find = move |db: &mut _| {
            sessions::get(db, &caller, &id).and_then(|found| {
                (found.project == project).then_some(()).ok_or(ServerError::not_found("session", &id))
            })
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
        if let Err(error) = sent {
            sender.abort(std::io::Error::other(error.to_string()));
        }
    });
    Ok(([(CONTENT_TYPE, "application/jsonl")], Body::new(body)))
}

async fn send_all(
    app: &AppState,
    caller: Arc<Caller>,
    project: String,
    since: i64,
    to: &mut Sender<Bytes, std::io::Error>,
) -> Result<()> {
    let mut cursor = None;
    loop {
        let caller = Arc::clone(&caller);
        let listing = SessionQuery { project: Some(project.clone()), cursor, since, ..SessionQuery::default() };
        let Page { items, next, .. } = app.db.read(move |db| sessions::list(db, &caller, &listing)).await?;
        for session in &items {
            send_log(app, &session.id, to).await?;
        }
        cursor = next;
        if cursor.is_none() {
            return Ok(());
        }
    }
}

async fn send_log(app: &AppState, session: &str, to: &mut Sender<Bytes, std::io::Error>) -> Result<()> {
    for from in (0..).step_by(LINES_AT_ONCE) {
        let id = session.to_owned();
        let lines = app.db.read(move |db| sessions::lines(db, &id, from, LINES_AT_ONCE)).await?;
        to.send_data(lines.iter().flat_map(|line| [line, "\n"]).collect::<String>().into())
            .await
            .map_err(ServerError::database)?;
        if lines.len() < LINES_AT_ONCE {
            break;
        }
    }
    Ok(())
}
