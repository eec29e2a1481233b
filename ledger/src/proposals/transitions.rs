//! Every change to a proposal. Each is one transaction, so of two that race only one happens.

use std::time::Duration;

use policy::Proof;
use rusqlite::{Connection, params};

use super::ProposalState::{self, *};
use super::parcel::digest_of;
use super::store::{Fault, ids, load};
use super::{LocalStore, Payload, Proposal, ProposalMetadata, Proposed, Ruling, Statement, Step, Store, StoreError};
use super::{after, idempotency_key};
use crate::Ledger;

/// The same call, whatever its headers, may be under way or may have run.
const IN_DOUBT: &str = "state IN ('executing', 'unknown') AND substr(call, 1, 64) = substr(?1, 1, 64)";

impl Store for LocalStore {
    fn repeat(&mut self, call: &str, workspace: &str, session: &str) -> Result<Option<Proposal>, StoreError> {
        self.transact(|db| repeat(db, call, workspace, session))
    }

    fn propose(
        &mut self,
        mut metadata: ProposalMetadata,
        payload: &Payload,
        pending_for: Duration,
    ) -> Result<Proposed, StoreError> {
        self.transact(|db| {
            if let Some(known) = repeat(db, &metadata.call, &metadata.workspace, &metadata.session)? {
                return Ok(Proposed::Known(known));
            }
            if ids(db, "state = 'pending' AND workspace = ?1", [&metadata.workspace])?.len() >= Proposal::MAX_PENDING {
                return Err(Fault::Refused(Proposal::too_many_pending()));
            }
            let id = format!("p-{}", crate::random_hex(5)?);
            let same =
                latest(db, "substr(call, 1, 64)", metadata.bare_call())?.map(|same| load(db, &same)).transpose()?;
            if let Some((_, key)) = &mut metadata.idempotency {
                *key = idempotency_key(&id, same);
            }
            insert(db, &id, &metadata, payload, pending_for, &Step::to(Pending)).map(Proposed::New)
        })
    }

    fn add_statement(&mut self, id: &str, statement: Statement) -> Result<(), StoreError> {
        self.transact(|db| {
            let proposal = load(db, id)?;
            if !proposal.takes(&statement).map_err(Fault::Refused)? {
                return Ok(());
            }
            advance(db, &proposal, &Step { unverified: Some(statement), ..Step::to(Pending) })
        })
    }

    fn rule(&mut self, id: &str, mut ruling: Ruling) -> Result<Proposal, StoreError> {
        self.transact(|db| {
            let proposal = load(db, id)?;
            let ProposalMetadata { authority, requester, .. } = &proposal.metadata;
            proposal.check_digest(&ruling.digest).map_err(Fault::Refused)?;
            (ruling.reviewer, ruling.authority) = match authority.admit(&ruling.proof) {
                Ok(name) => (name.to_owned(), authority.name.clone()),
                // To stop one's own session's call takes no authority.
                Err(_) if !ruling.approves && ruling.proof == Proof::User(requester.clone()) => {
                    (requester.clone(), "owner".into())
                }
                Err(reason) => return Err(Fault::Refused(reason)),
            };
            let state = match (ruling.approves, proposal.state) {
                (false, _) => Rejected,
                (true, Pending) if proposal.rulings().any(|earlier| earlier.reviewer == ruling.reviewer) => {
                    return Err(Fault::Refused(format!(
                        "{} has approved it already\nIt needs {authority}.",
                        ruling.reviewer
                    )));
                }
                (true, Pending)
                    if !authority.is_met_by(proposal.rulings().chain([&ruling]).map(|ruling| &ruling.proof)) =>
                {
                    Pending
                }
                (true, _) => Approved,
            };
            advance(db, &proposal, &Step { ruling: Some(ruling), ..Step::to(state) })?;
            load(db, id)
        })
    }

    fn advance(&mut self, id: &str, from: ProposalState, step: Step) -> Result<(), StoreError> {
        self.transact(|db| {
            let proposal = load(db, id)?;
            proposal.check_step(from, step.state).map_err(Fault::Refused)?;
            advance(db, &proposal, &step)
        })
    }
}

fn latest(db: &Connection, column: &str, value: &str) -> Result<Option<String>, Fault> {
    Ok(ids(db, &format!("{column} = ?1 ORDER BY rowid DESC LIMIT 1"), [value])?.pop())
}

pub(super) fn insert(
    db: &Connection,
    id: &str,
    metadata: &ProposalMetadata,
    payload: &Payload,
    life: Duration,
    first: &Step,
) -> Result<Proposal, Fault> {
    let (text, head, target) =
        (serde_json::to_string(metadata)?, serde_json::to_string(payload)?, &metadata.action.resource);
    let (digest, earlier) = (digest_of(id, &text, &head, &payload.body), latest(db, "target", target)?);
    db.execute(
        "INSERT INTO proposals (id, state, digest, facts, earlier, deadline, workspace, target, call)
         VALUES (?1, 'pending', ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
        params![id, digest, text, earlier, after(life), metadata.workspace, target, metadata.call],
    )?;
    db.execute("INSERT INTO payloads VALUES (?1, ?2, ?3)", params![id, head, payload.body])?;
    add_step(db, id, first)?;
    load(db, id)
}

fn repeat(db: &Connection, call: &str, workspace: &str, session: &str) -> Result<Option<Proposal>, Fault> {
    // An approval serves one workspace. A call that may be under way blocks its repeat from any.
    let in_doubt = ids(db, IN_DOUBT, [call])?.pop();
    let latest = ids(db, "call = ?1 AND workspace = ?2 ORDER BY rowid DESC LIMIT 1", [call, workspace])?.pop();
    let known = in_doubt.or(latest).map(|id| load(db, &id)).transpose()?.filter(|known| known.stands_for(session));
    if let Some(known) = &known {
        db.execute("UPDATE proposals SET attempts = attempts + 1 WHERE id = ?1", [&known.id])?;
    }
    Ok(known)
}

fn advance(db: &Connection, proposal: &Proposal, step: &Step) -> Result<(), Fault> {
    let Proposal { id, state, metadata, .. } = proposal;
    let life = proposal.life_as(step.state).map_err(Fault::Refused)?;
    if step.state == Executing
        && let Some(twin) = ids(db, IN_DOUBT, [&metadata.call])?.pop()
    {
        return Err(Fault::Refused(Proposal::in_doubt(&twin)));
    }
    if step.state != *state {
        let change = params![id, step.state.to_string(), life.map(after)];
        db.execute("UPDATE proposals SET state = ?2, deadline = ?3 WHERE id = ?1", change)?;
    }
    add_step(db, id, step)
}

fn add_step(db: &Connection, id: &str, step: &Step) -> Result<(), Fault> {
    Ok(db.execute("INSERT INTO steps VALUES (?1, ?2)", [id, &serde_json::to_string(step)?]).map(drop)?)
}

/// Takes the steps that nobody was there to take: there is no daemon.
pub(super) fn catch_up(db: &Connection, ledger: &Ledger) -> Result<(), Fault> {
    for id in ids(db, "deadline <= ?1", [after(Duration::ZERO)])? {
        match load(db, &id)? {
            proposal if !proposal.state.has_ended() => advance(db, &proposal, &Step::to(Expired))?,
            _ => {
                db.execute("DELETE FROM payloads WHERE proposal = ?1", [&id])?;
                db.execute("UPDATE proposals SET deadline = NULL WHERE id = ?1", [&id])?;
            }
        }
    }
    for id in ids(db, "state = 'executing'", [])? {
        let proposal = load(db, &id)?;
        if !proposal.steps.iter().filter_map(|step| step.executor.as_ref()).any(|session| ledger.is_running(session)) {
            advance(db, &proposal, &Step::noting(Unknown, "Stockade ended while it was carrying this out"))?;
        }
    }
    Ok(())
}
