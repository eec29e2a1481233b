//! The stop button: who may pause, resume or stop which sessions. An order is written on each session's row, where its
//! heartbeat finds it, at any replica and however late.

use ledger::wire::{Order, OrderAction};
use policy::word;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::sessions::{self, SessionState};
use super::{proposals, transitions};
use crate::access::Caller;
use crate::db::{SqlParameters, Transaction};
use crate::error::{BadRequest, Forbidden, Result};
use crate::site::Site;
use crate::telemetry::log;

const MAX_REASON: usize = 200;

/// It names one session, or a person, a project or both.
#[derive(Deserialize)]
pub struct OrderRequest {
    pub action: OrderAction,
    pub session: Option<String>,
    pub person: Option<String>,
    pub project: Option<String>,
    pub reason: Option<String>,
}

#[derive(Serialize)]
pub struct OrderReceipt {
    /// Those that were running or paused.
    pub sessions: usize,
    /// Those that are lost or killed. They obey if they are heard from again.
    pub out_of_reach: usize,
    /// Those that send no heartbeat, and so hear no order.
    pub too_old: usize,
}

pub fn give(db: &mut Transaction, site: &Site, caller: &Caller, request: OrderRequest) -> Result<OrderReceipt> {
    let OrderRequest { action, session, person, project, reason } = request;
    let reason =
        reason.map(|text| text.split_whitespace().collect::<Vec<_>>().join(" ")).filter(|text| !text.is_empty());
    if action == OrderAction::Unknown || (session.is_none() && person.is_none() && project.is_none()) {
        return Err(BadRequest::Order.into());
    }
    if reason.as_ref().is_some_and(|text| text.chars().count() > MAX_REASON) {
        return Err(BadRequest::ReasonTooLong { limit: MAX_REASON }.into());
    }
    caller.check_project(site, project.as_ref())?;
    let operated =
        Vec::from_iter(caller.projects_within(project.as_deref()).filter(|name| caller.operates(site, name)));
    let may = match (&session, &person) {
        (Some(id), _) => {
            let found = sessions::find(db, id)?
                .filter(|one| caller.sees(&one.project, &one.owner) || operated.contains(&&one.project));
            let found = found.ok_or_else(|| crate::ServerError::not_found("session", id))?;
            let is_anothers_pause =
                found.order.as_ref().is_some_and(|order| order.by != caller.name) && action == OrderAction::Resume;
            operated.contains(&&found.project) || (found.owner == caller.id && !is_anothers_pause)
        }
        (None, person) => !operated.is_empty() || person.as_ref() == Some(&caller.name),
    };
    if !may {
        return Err(Forbidden::NotAnOperator { caller: caller.name.clone() }.into());
    }

    let order = Order { number: proposals::lock(db)?, action, by: caller.name.clone(), reason };
    let mut parameters = SqlParameters::default();
    let [number, name, by, document] = [
        parameters.add(order.number),
        parameters.add(word(action)),
        parameters.add(&caller.id),
        parameters.add(json!(order).to_string()),
    ];
    // Nobody lifts another's pause from their own session, not even by first making it their own.
    let own = match action {
        OrderAction::Stop => format!("owner = {by}"),
        _ => format!("(owner = {by} AND (order_action <> 'pause' OR order_by = {by}))"),
    };
    let whose = Vec::from_iter(operated.iter().map(|name| format!("project = {}", parameters.add(*name))).chain([own]));
    let named = [("id", &session), ("sender", &person), ("project", &project)];
    let named = named
        .into_iter()
        .filter_map(|(column, value)| Some(format!(" AND {column} = {}", parameters.add(value.as_ref()?))));
    let named: String = named.collect();
    let statement = format!(
        "UPDATE sessions SET order_number = {number}, order_action = {name}, order_by = {by}, order_document = {document}
         WHERE status < 0 AND beat <> 'unfinished' AND order_action {} AND ({}){named} RETURNING beat, {} AS state",
        if action == OrderAction::Resume { "= 'pause'" } else { "<> 'stop'" },
        whose.join(" OR "),
        SessionState::in_sql(&mut parameters),
    );
    let mut receipt = OrderReceipt { sessions: 0, out_of_reach: 0, too_old: 0 };
    for row in db.rows(&statement, &parameters.0)? {
        *match (row.text("state")?, row.text("beat")?) {
            ("running" | "paused", _) => &mut receipt.sessions,
            (_, "") => &mut receipt.too_old,
            _ => &mut receipt.out_of_reach,
        } += 1;
    }
    if action == OrderAction::Stop {
        transitions::withdraw_of_stopped(db, &order)?;
    }
    log("order", json!({"order": order, "session": session, "person": person, "project": project, "reached": receipt}));
    Ok(receipt)
}
