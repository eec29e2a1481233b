//! The routes for running many sessions: their heartbeats, the stop button, searches, and the feed.

use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use bytes::Bytes;
use ledger::wire::{HEARTBEAT_WAIT, Heartbeat, HeartbeatReply, Page};
use serde::Deserialize;

use super::parse;
use crate::app::{Authenticated, SharedState};
use crate::db::values;
use crate::error::{Forbidden, Result, ServerError};
use crate::store::feed::{self, FeedPage};
use crate::store::near_misses::{self, MissQuery, StoredMiss};
use crate::store::orders::{self, OrderReceipt};
use crate::store::sessions::{self, SessionQuery, StoredSession};

/// For a session whose first records are still on their way.
const NOT_YET_KNOWN: Duration = Duration::from_millis(200);

#[derive(Deserialize)]
pub struct FeedQuery {
    cursor: Option<String>,
    limit: Option<usize>,
}

/// It answers once there is a newer order, or other rules.
pub async fn heartbeat(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Path((project, id)): Path<(String, String)>,
    body: Bytes,
) -> Result<Json<HeartbeatReply>> {
    let known: Heartbeat = parse(&body)?;
    let rules_of = |site: &crate::site::Site| {
        site.rules.get(&project).and_then(|rules| rules.signature.clone()).unwrap_or_default()
    };
    let (mut orders, mut sites, own) = (app.heartbeats.orders_for(&id), app.site.subscribe(), id.clone());
    let query = "SELECT project, owner, listener, order_document FROM sessions WHERE id = $1";
    let row = app.db.read(move |db| db.row(query, values![own])).await?;
    let is_own = row.as_ref().is_some_and(|row| row.text("owner").is_ok_and(|owner| owner == caller.id));
    // Its owner may have left the project since.
    if !is_own {
        caller.project(&app.site(), &project)?;
    }
    let Some(row) = row else {
        tokio::time::sleep(NOT_YET_KNOWN).await;
        return Ok(Json(HeartbeatReply { order: None, rules: rules_of(&app.site()) }));
    };
    match (row.text("project")? == project, is_own) {
        (false, _) => return Err(ServerError::not_found("session", &id)),
        (_, false) => return Err(Forbidden::OtherSender.into()),
        _ => {}
    }
    let (own, listener) = (id.clone(), ledger::digest(caller.secret.as_bytes()));
    if row.text("listener")? != listener {
        app.db
            .write(move |db| db.run("UPDATE sessions SET listener = $2 WHERE id = $1", values![own, listener]))
            .await?;
    }
    let held = app.heartbeats.hold(&id, known.paused);
    let is_new = |order: &Option<ledger::wire::Order>| order.as_ref().is_some_and(|order| order.number > known.order);
    let mut order = row.json("order_document")?;
    if !is_new(&order) {
        tokio::select! {
            Ok(given) = orders.wait_for(is_new) => order = given.clone(),
            _ = sites.wait_for(|site| rules_of(site) != known.rules) => {}
            () = tokio::time::sleep(HEARTBEAT_WAIT) => {}
            () = app.changes.closed() => {}
        }
    }
    held.answer();
    Ok(Json(HeartbeatReply { order, rules: rules_of(&app.site()) }))
}

pub async fn order(
    State(app): SharedState,
    Extension(caller): Authenticated,
    body: Bytes,
) -> Result<Json<OrderReceipt>> {
    let request = parse(&body)?;
    app.write(move |db, site| orders::give(db, site, &caller, request)).await.map(Json)
}

pub async fn sessions(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Query(query): Query<SessionQuery>,
) -> Result<Json<Page<StoredSession>>> {
    caller.check_project(&app.site(), query.project.as_ref())?;
    app.db.read(move |db| sessions::search(db, &caller, &query)).await.map(|(page, _)| Json(page))
}

pub async fn near_misses(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Query(query): Query<MissQuery>,
) -> Result<Json<Page<StoredMiss>>> {
    caller.check_project(&app.site(), query.project.as_ref()).and(caller.as_person("search records"))?;
    app.db.read(move |db| near_misses::search(db, &caller, &query)).await.map(Json)
}

pub async fn feed(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Path(project): Path<String>,
    Query(FeedQuery { cursor, limit }): Query<FeedQuery>,
) -> Result<Json<FeedPage>> {
    caller.check_export(&app.site(), &project)?;
    feed::next_page(&app.db, Some(project), cursor, limit.unwrap_or(1000).clamp(1, 1000)).await.map(Json)
}
