//! A terminal's login.

use axum::extract::State;
use axum::{Extension, Json};
use ledger::wire::{self, LoginOffer};
use serde_json::{Value, json};

use crate::access::logins;
use crate::app::{Known, Shared};
use crate::fault::Result;

pub async fn offer(State(app): Shared) -> Result<Json<LoginOffer>> {
    app.write(|db, app| logins::offer(db, &app.url)).await.map(Json)
}

pub async fn caller(Extension(caller): Known) -> Json<wire::Caller> {
    Json(wire::Caller {
        name: caller.name.clone(),
        kind: if caller.person.is_some() { "person" } else { "workload" }.into(),
        groups: caller.person.iter().flat_map(|person| person.groups.clone()).collect(),
        projects: caller.projects.keys().cloned().collect(),
    })
}

pub async fn end(State(app): Shared, Extension(caller): Known) -> Result<Json<Value>> {
    caller.as_person("log out")?;
    app.db.write(move |db| logins::end(db, &caller.secret)).await.map(|()| Json(json!({})))
}
