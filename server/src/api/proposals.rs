//! Proposals, for sessions and for `stockade review`.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use bytes::Bytes;
use ledger::wire::{Page, Submitted};
use ledger::{Proposal, StoredPayload};
use serde::Deserialize;

use super::parse;
use crate::app::{Known, Shared};
use crate::fault::Result;
use crate::store::news::News;
use crate::store::proposals::{self, Search};
use crate::store::transitions;

#[derive(Deserialize)]
pub struct Waiting {
    /// Answer once it has more steps than this, or after `wait` seconds.
    #[serde(default)]
    steps: usize,
    #[serde(default)]
    wait: u64,
}

pub async fn list(
    State(app): Shared,
    Extension(caller): Known,
    Query(search): Query<Search>,
) -> Result<Json<Page<Proposal>>> {
    search.project.iter().try_for_each(|name| caller.project(&app, name).map(drop))?;
    let listed = app.read(move |db, app| {
        let Page { items, next } = proposals::search(db, &caller, &search)?;
        Ok(Page { items: items.into_iter().map(|stored| stored.shown_to(app, &caller)).collect(), next })
    });
    listed.await.map(Json)
}

pub async fn get(
    State(app): Shared,
    Extension(caller): Known,
    Path(id): Path<String>,
    Query(Waiting { steps, wait }): Query<Waiting>,
) -> Result<Json<Proposal>> {
    let look = || {
        let (caller, id) = (Arc::clone(&caller), id.clone());
        app.read(move |db, app| Ok(proposals::get(db, &caller, &id)?.shown_to(app, &caller)))
    };
    match wait {
        0 => look().await.map(Json),
        _ => News::wait(&app, &id, Duration::from_secs(wait), look, |now| now.steps.len() > steps).await.map(Json),
    }
}

pub async fn payload(
    State(app): Shared,
    Extension(caller): Known,
    Path(id): Path<String>,
) -> Result<Json<Option<StoredPayload>>> {
    app.db
        .read(move |db| proposals::get(db, &caller, &id).and_then(|stored| proposals::parcel(db, &stored)))
        .await
        .map(Json)
}

pub async fn precedents(
    State(app): Shared,
    Extension(caller): Known,
    Path(id): Path<String>,
) -> Result<Json<Vec<Proposal>>> {
    let found = app.read(move |db, app| {
        let later = proposals::get(db, &caller, &id)?;
        Ok(proposals::precedents(db, &caller, &later)?
            .into_iter()
            .map(|stored| stored.shown_to(app, &caller))
            .collect())
    });
    found.await.map(Json)
}

pub async fn attempt(State(app): Shared, Extension(caller): Known, body: Bytes) -> Result<Json<Option<Proposal>>> {
    let attempt = parse(&body)?;
    app.write(move |db, app| {
        Ok(transitions::repeat(db, app, &caller, &attempt)?.map(|known| known.shown_to(app, &caller)))
    })
    .await
    .map(Json)
}

pub async fn submit(State(app): Shared, Extension(caller): Known, body: Bytes) -> Result<Json<Submitted>> {
    let submission = parse(&body)?;
    let submitted = app.write(move |db, app| {
        let (stored, is_new) = transitions::submit(db, app, &caller, submission)?;
        Ok(Submitted { is_new, proposal: stored.shown_to(app, &caller) })
    });
    submitted.await.map(Json)
}

pub async fn step(
    State(app): Shared,
    Extension(caller): Known,
    Path(id): Path<String>,
    body: Bytes,
) -> Result<Json<Proposal>> {
    let report = parse(&body)?;
    app.write(move |db, app| Ok(transitions::report(db, app, &caller, &id, report)?.shown_to(app, &caller)))
        .await
        .map(Json)
}

pub async fn decide(
    State(app): Shared,
    Extension(caller): Known,
    Path(id): Path<String>,
    body: Bytes,
) -> Result<Json<Proposal>> {
    let verdict = parse(&body)?;
    app.write(move |db, app| Ok(transitions::decide(db, app, &caller, &id, verdict)?.shown_to(app, &caller)))
        .await
        .map(Json)
}
