//! Every change to a proposal at the server. `ledger::machine` decides what a change does. This module decides who may
//! ask for it, bounds what they send, and saves the result.
//!
//! Each change takes the one lock first, so of two that race only one happens, at any replicas. Each can be sent again
//! after a lost reply: an id or a nonce tells the second copy.

use std::time::{Duration, SystemTime};

use ledger::ProposalState::*;
use ledger::machine::{self, Expiry, ProposalDraft};
use ledger::wire::{AttemptRequest, Order, RulingRequest, StepRequest, Submission};
use ledger::{Form, Payload, Placement, ProposalMetadata, Ruling, Step, TransitionError};
use policy::Proof;
use serde_json::json;

use super::deliveries;
use super::proposals::{self, StoredProposal, key, lock, select};
use crate::access::{ADMINISTRATOR, ApprovalPolicy, Caller};
use crate::db::{SqlValue, Transaction, now, values};
use crate::error::{BadRequest, Forbidden, Result, StateConflict};
use crate::site::Site;

/// Whatever the sender's profile asks for.
const MAX_PENDING_FOR: Duration = Duration::from_hours(30 * 24);
const MAX_APPROVED_FOR: Duration = Duration::from_hours(24);
const MAX_KEEP_FOR: Duration = Duration::from_hours(365 * 24);

/// In bytes.
const MAX_METADATA: usize = 256 << 10;
const MAX_NOTE: usize = 16 << 10;

/// The proposal that answers for a call, if there is one.
pub fn repeat(
    db: &mut Transaction,
    site: &Site,
    caller: &Caller,
    attempt: &AttemptRequest,
) -> Result<Option<StoredProposal>> {
    let AttemptRequest { project, call, workspace, session } = attempt;
    caller.project(site, project)?;
    lock(db)?;
    // An approval serves one sender's workspace. A call that may be under way blocks its repeat from anywhere.
    let known = match in_doubt(db, key(&[project, call.get(..64).unwrap_or(call)]))? {
        Some(twin) if twin.owner != caller.id => return Err(TransitionError::InDoubt { twin: twin.proposal.id }.into()),
        None => latest(db, "call", key(&[project, &caller.id, workspace, call]))?,
        own => own,
    };
    let mut known = known.map(|known| catch_up(db, site, known)).transpose()?;
    let known = known.take_if(|known| machine::repeat(&mut known.proposal, session, SystemTime::now()));
    known.map(|known| known.save(db).map(|()| known)).transpose()
}

/// Also says whether it is a new one.
pub fn submit(
    db: &mut Transaction,
    site: &Site,
    caller: &Caller,
    submission: Submission,
) -> Result<(StoredProposal, bool)> {
    let mut metadata = parse_metadata(&submission)?;
    let Submission { id, project, head, body, pending_seconds, .. } = submission;
    let policy =
        ApprovalPolicy::over(&metadata, caller.project(site, &project)?).map_err(StateConflict::NoReviewers)?;
    metadata.authority = policy.described(&caller.name);
    metadata.approved_for =
        metadata.approved_for.min(if metadata.form == Form::Edit { MAX_PENDING_FOR } else { MAX_APPROVED_FOR });
    metadata.keep_for = metadata.keep_for.min(MAX_KEEP_FOR);
    let number = lock(db)?;
    if let Some(same) = select(db, "id = $1", values![&id])?.pop() {
        let is_own = same.owner == caller.id && same.project == project && same.proposal.metadata.call == metadata.call;
        return if is_own { Ok((same, true)) } else { Err(StateConflict::IdTaken.into()) };
    }
    let ProposalMetadata { call, workspace, session, .. } = metadata.clone();
    if let Some(known) =
        repeat(db, site, caller, &AttemptRequest { project: project.clone(), call, workspace, session })?
    {
        return Ok((known, false));
    }

    // One that is overdue has expired, though nothing may have recorded that yet.
    let waiting = "SELECT id FROM proposals WHERE place = $1 AND state = 'pending' AND deadline > $2";
    let pending = db.rows(waiting, values![proposals::place_key(&project, &caller.id, &metadata), now()])?.len();
    let same_call = latest(db, "bare_call", proposals::bare_call_key(&project, &metadata))?.map(|same| same.proposal);
    let draft = ProposalDraft {
        id,
        earlier: latest(db, "target", proposals::target_key(&project, &metadata))?.map(|earlier| earlier.proposal.id),
        metadata,
        head,
        body: hex::decode(body).map_err(BadRequest::PayloadBody)?,
        pending_for: Duration::from_secs(pending_seconds).min(MAX_PENDING_FOR),
        note: None,
    };
    let (mut proposal, payload) = machine::propose(draft, pending, same_call.as_ref(), SystemTime::now())?;
    proposal.team = Some(Placement {
        project: project.clone(),
        sender: caller.name.clone(),
        link: String::new(),
        may_decide: false,
        needs: None,
    });
    let sealed = db.seal(&proposal.id, &serde_json::to_string(&payload)?)?;
    db.run("INSERT INTO payloads VALUES ($1, $2)", values![&proposal.id, sealed])?;
    let new = StoredProposal {
        project,
        number,
        owner: caller.id.clone(),
        claimant: String::new(),
        nonces: Vec::new(),
        proposal,
    };
    new.save(db)?;
    new.save_search_columns(db)?;
    deliveries::enqueue(db, site, &new).map(|()| (new, true))
}

fn parse_metadata(Submission { id, metadata: sent, head, .. }: &Submission) -> Result<ProposalMetadata> {
    let metadata: ProposalMetadata = serde_json::from_value(sent.clone()).map_err(BadRequest::Proposal)?;
    serde_json::from_str::<Payload>(head).map_err(BadRequest::Proposal)?;
    let known = json!(metadata);
    // The digest would leave it out.
    if let Some(name) = sent.as_object().into_iter().flat_map(|all| all.keys()).find(|name| known.get(name).is_none()) {
        return Err(StateConflict::UnknownMetadata { name: name.clone() }.into());
    }
    let digits = id.strip_prefix("p-").unwrap_or_default();
    match digits.len() == 16 && digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
        false => Err(BadRequest::ProposalId.into()),
        _ if known.to_string().len() > MAX_METADATA => Err(BadRequest::MetadataTooLarge.into()),
        _ => Ok(metadata),
    }
}

/// Approves or rejects, and signs that decision.
pub fn rule(
    db: &mut Transaction,
    site: &Site,
    caller: &Caller,
    id: &str,
    request: RulingRequest,
) -> Result<StoredProposal> {
    let RulingRequest { nonce, approves, digest, comment, reading_ms } = request;
    change(db, site, caller, id, nonce, |db, stored| {
        let person = caller.as_person("decide")?;
        let authority = match stored.authority_of(site, caller) {
            Some(authority) => authority,
            // To stop one's own session's call takes no authority.
            _ if !approves && stored.owner == caller.id => "owner".into(),
            _ if !approves && person.is_administrator => ADMINISTRATOR.into(),
            _ => return Err(lacks_authority(site, caller, stored).into()),
        };
        let age = stored.proposal.steps.first().map(Step::age).unwrap_or_default().as_millis() as u64;
        let ruling = Ruling {
            approves,
            reviewer: person.name.clone(),
            authority,
            proof: Proof::Team(person.id.clone()),
            digest,
            signature: None,
            comment: bounded(comment)?,
            reading_ms: reading_ms.unwrap_or(age).min(age),
        };
        let payload = if approves { proposals::payload(db, stored)? } else { None };
        let quorum = stored.quorum(site);
        machine::rule(&mut stored.proposal, ruling, payload.as_ref(), &quorum, SystemTime::now())?;
        sign_last_ruling(site, stored);
        Ok(())
    })
}

fn sign_last_ruling(site: &Site, StoredProposal { project, proposal, .. }: &mut StoredProposal) {
    let text = proposal.steps.last().map(|step| proposal.decided_text(project, step));
    if let (Some(text), Some(Step { ruling: Some(ruling), .. })) = (text, proposal.steps.last_mut()) {
        ruling.signature = Some(site.decision_key.sign(text.as_bytes()));
    }
}

/// A step that needs no ruling: the agent's words, a claim, an outcome, or that it is stale.
pub fn advance(
    db: &mut Transaction,
    site: &Site,
    caller: &Caller,
    id: &str,
    request: StepRequest,
) -> Result<StoredProposal> {
    let StepRequest { nonce, from, to, note, executor, executing_seconds, unverified } = request;
    change(db, site, caller, id, nonce, |db, stored| {
        let metadata = &stored.proposal.metadata;
        let has_authority = stored.authority_of(site, caller).is_some();
        let is_owner = stored.owner == caller.id;
        let is_claimant = stored.claimant == caller.id;
        let may = match from {
            Executing => is_claimant,
            Pending if to == Pending => is_owner,
            // Its own broker may tell what it read at the destination. Anything else is a decision.
            Unknown => {
                let can_be_read = metadata.observed.is_some() || metadata.form == Form::Push;
                has_authority || (can_be_read && (is_owner || is_claimant))
            }
            _ => is_owner || is_claimant || has_authority,
        };
        if !may {
            return Err(lacks_authority(site, caller, stored).into());
        }
        if json!([&executor, &unverified]).to_string().len() > 8 * MAX_NOTE {
            return Err(TransitionError::TooManySteps.into());
        }
        let step = Step { note: bounded(note)?, executor, unverified, by: Some(caller.name.clone()), ..Step::to(to) };
        let twin = in_doubt(db, proposals::bare_call_key(&stored.project, metadata))?.map(|twin| twin.proposal.id);
        let quorum = stored.quorum(site);
        let now = SystemTime::now();
        machine::advance(&mut stored.proposal, from, step, twin.as_deref(), &quorum, now)?;
        if stored.proposal.state == Executing {
            // The server cannot see its claimant end, so silence stands for that.
            let silence = Duration::from_secs(executing_seconds.unwrap_or(150)).min(MAX_APPROVED_FOR);
            stored.claimant.clone_from(&caller.id);
            stored.proposal.deadline = Some(now + silence);
        }
        Ok(())
    })
}

fn change(
    db: &mut Transaction,
    site: &Site,
    caller: &Caller,
    id: &str,
    nonce: String,
    work: impl FnOnce(&mut Transaction, &mut StoredProposal) -> Result<()>,
) -> Result<StoredProposal> {
    lock(db)?;
    let stored = proposals::get(db, caller, id)?;
    let mut stored = catch_up(db, site, stored)?;
    let nonce = key(&[&caller.id, &nonce]);
    let steps = stored.proposal.steps.len();
    if !stored.nonces.contains(&nonce) {
        work(db, &mut stored)?;
    }
    if stored.proposal.steps.len() > steps {
        stored.nonces.push(nonce);
        save_step(db, site, &stored)?;
    }
    Ok(stored)
}

fn save_step(db: &mut Transaction, site: &Site, stored: &StoredProposal) -> Result<()> {
    if stored.proposal.state == Unknown {
        deliveries::enqueue(db, site, stored)?;
    }
    stored.save(db)
}

fn catch_up(db: &mut Transaction, site: &Site, mut stored: StoredProposal) -> Result<StoredProposal> {
    match machine::expire(&mut stored.proposal, SystemTime::now())? {
        Expiry::NotDue => {}
        Expiry::StateChanged => save_step(db, site, &stored)?,
        Expiry::PayloadExpired => {
            db.run("DELETE FROM payloads WHERE proposal = $1", values![&stored.proposal.id])?;
            stored.save(db)?;
        }
    }
    Ok(stored)
}

/// After a restore, any of those may have run since the backup. Returns how many there were.
pub fn withdraw_unspent(db: &mut Transaction) -> Result<usize> {
    lock(db)?;
    withdraw(db, "1 = 1", &[], "the server was restored from a backup")
}

/// Those of the sessions that this order has just stopped.
pub fn withdraw_of_stopped(db: &mut Transaction, order: &Order) -> Result<usize> {
    let stopped = "EXISTS (SELECT 1 FROM sessions WHERE sessions.id = proposals.session AND sessions.owner = proposals.owner AND order_number = $1)";
    withdraw(db, stopped, values![order.number], &format!("its session was stopped by {}", order.by))
}

fn withdraw(db: &mut Transaction, condition: &str, values: &[SqlValue], why: &str) -> Result<usize> {
    let mut unspent = select(db, &format!("state IN ('pending', 'approved') AND {condition}"), values)?;
    for stored in &mut unspent {
        machine::interrupt(&mut stored.proposal, Stale, why, SystemTime::now())?;
        stored.save(db)?;
    }
    Ok(unspent.len())
}

pub fn overdue(db: &mut Transaction) -> Result<Vec<StoredProposal>> {
    select(db, "deadline BETWEEN 1 AND $1 LIMIT 200", values![now()])
}

pub fn catch_up_all(db: &mut Transaction, site: &Site) -> Result<()> {
    lock(db)?;
    overdue(db)?.into_iter().try_for_each(|stored| catch_up(db, site, stored).map(drop))
}

fn latest(db: &mut Transaction, column: &str, key: String) -> Result<Option<StoredProposal>> {
    Ok(select(db, &format!("{column} = $1 ORDER BY number DESC LIMIT 1"), values![key])?.pop())
}

/// The proposal for this call, whatever its headers, that may be under way or may have run.
fn in_doubt(db: &mut Transaction, bare_call: String) -> Result<Option<StoredProposal>> {
    Ok(select(db, "bare_call = $1 AND state IN ('executing', 'unknown') LIMIT 1", values![bare_call])?.pop())
}

fn lacks_authority(site: &Site, caller: &Caller, stored: &StoredProposal) -> Forbidden {
    let caller = caller.name.clone();
    match stored.approval_policy(site) {
        Ok(policy) => Forbidden::NoAuthority { caller, needs: policy.described(stored.sender()).into() },
        Err(why) => Forbidden::NobodyHasAuthority { caller, why },
    }
}

fn bounded(text: Option<String>) -> Result<Option<String>, BadRequest> {
    if text.as_ref().is_some_and(|text| text.len() > MAX_NOTE) { Err(BadRequest::CommentTooLong) } else { Ok(text) }
}
