//! The routes behind `stockade login`: they offer a terminal a login, say who it is, and end it.

use axum::extract::State;
use axum::{Extension, Json};
use ledger::wire::{self, LoginOffer};
use serde_json::{Value, json};

use crate::access::logins;
use crate::app::{Authenticated, SharedState};
use crate::error::Result;

pub async fn offer(State(app): SharedState) -> Result<Json<LoginOffer>> {
    app.write(|db, site| logins::offer(db, &site.url)).await.map(Json)
}

pub async fn caller(Extension(caller): Authenticated) -> Json<wire::CallerInfo> {
    Json(wire::CallerInfo {
        name: caller.name.clone(),
        kind: if caller.person.is_some() { "person" } else { "workload" }.into(),
        groups: caller.person.iter().flat_map(|person| person.groups.clone()).collect(),
        projects: caller.projects.keys().cloned().collect(),
    })
}

pub async fn end(State(app): SharedState, Extension(caller): Authenticated) -> Result<Json<Value>> {
    caller.as_person("log out")?;
    app.db.write(move |db| logins::end(db, &caller.secret)).await.map(|()| Json(json!({})))
}
