//! The routes that read and change proposals, for sessions and for `stockade review`.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use bytes::Bytes;
use ledger::wire::{Page, Submitted};
use ledger::{Proposal, StoredPayload};
use serde::Deserialize;

use super::parse;
use crate::app::{Authenticated, SharedState};
use crate::error::Result;
use crate::store::proposals::{self, ProposalQuery};
use crate::store::transitions;

#[derive(Deserialize)]
pub struct WaitQuery {
    /// Answer once it has more steps than this, or after `wait` seconds.
    #[serde(default)]
    steps: usize,
    #[serde(default)]
    wait: u64,
}

pub async fn list(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Query(search): Query<ProposalQuery>,
) -> Result<Json<Page<Proposal>>> {
    caller.check_project(&app.site(), search.project.as_ref())?;
    app.read(move |db, site| proposals::shown_page(db, site, &caller, &search)).await.map(Json)
}

pub async fn get(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Path(id): Path<String>,
    Query(WaitQuery { steps, wait }): Query<WaitQuery>,
) -> Result<Json<Proposal>> {
    let read = || {
        let caller = Arc::clone(&caller);
        let id = id.clone();
        app.read(move |db, site| Ok(proposals::get(db, &caller, &id)?.shown_to(site, &caller)))
    };
    match wait {
        0 => read().await.map(Json),
        _ => app.changes.wait(&id, Duration::from_secs(wait), read, |now| now.steps.len() > steps).await.map(Json),
    }
}

pub async fn payload(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Path(id): Path<String>,
) -> Result<Json<Option<StoredPayload>>> {
    app.db
        .read(move |db| proposals::get(db, &caller, &id).and_then(|stored| proposals::payload(db, &stored)))
        .await
        .map(Json)
}

pub async fn precedents(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Path(id): Path<String>,
) -> Result<Json<Vec<Proposal>>> {
    let found = app.read(move |db, site| {
        let later = proposals::get(db, &caller, &id)?;
        Ok(proposals::precedents(db, &caller, &later)?
            .into_iter()
            .map(|stored| stored.shown_to(site, &caller))
            .collect())
    });
    found.await.map(Json)
}

pub async fn attempt(
    State(app): SharedState,
    Extension(caller): Authenticated,
    body: Bytes,
) -> Result<Json<Option<Proposal>>> {
    let attempt = parse(&body)?;
    app.write(move |db, site| {
        Ok(transitions::repeat(db, site, &caller, &attempt)?.map(|known| known.shown_to(site, &caller)))
    })
    .await
    .map(Json)
}

pub async fn submit(State(app): SharedState, Extension(caller): Authenticated, body: Bytes) -> Result<Json<Submitted>> {
    let submission = parse(&body)?;
    let submitted = app.write(move |db, site| {
        let (stored, is_new) = transitions::submit(db, site, &caller, submission)?;
        Ok(Submitted { is_new, proposal: stored.shown_to(site, &caller) })
    });
    submitted.await.map(Json)
}

pub async fn step(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Path(id): Path<String>,
    body: Bytes,
) -> Result<Json<Proposal>> {
    let request = parse(&body)?;
    app.write(move |db, site| Ok(transitions::advance(db, site, &caller, &id, request)?.shown_to(site, &caller)))
        .await
        .map(Json)
}

pub async fn decide(
    State(app): SharedState,
    Extension(caller): Authenticated,
    Path(id): Path<String>,
    body: Bytes,
) -> Result<Json<Proposal>> {
    let request = parse(&body)?;
    app.write(move |db, site| Ok(transitions::rule(db, site, &caller, &id, request)?.shown_to(site, &caller)))
        .await
        .map(Json)
}
