//! Every change to a proposal. Each takes the one lock first, so of two that race only one happens, at any replicas.
//! And each can be sent again after a lost reply: an id or a nonce tells the second copy.

use std::time::{Duration, SystemTime};

use ledger::ProposalState::*;
use ledger::wire::{Attempt, Report, Submission, Verdict};
use ledger::{Form, Payload, Placement, Proposal, ProposalMetadata, Ruling, Step, StoredPayload, idempotency_key};
use policy::Proof;
use serde_json::json;

use super::deliveries;
use super::proposals::{Stored, get, key, lock, parcel, select};
use crate::access::{ADMINISTRATOR, Caller, Mandate};
use crate::app::App;
use crate::db::{Transaction, now, values};
use crate::fault::{Fault, Result};

/// Whatever the sender's profile asks for.
const MAX_PENDING: Duration = Duration::from_hours(30 * 24);
const MAX_APPROVED: Duration = Duration::from_hours(24);
const MAX_KEPT: Duration = Duration::from_hours(365 * 24);
const MAX_FACTS: usize = 256 << 10;
const MAX_NOTE: usize = 16 << 10;
const MAX_NOTES: usize = 32;

const IN_DOUBT: &str = "bare_call = $1 AND state IN ('executing', 'unknown') LIMIT 1";

/// The proposal that answers for a call, if there is one.
pub fn repeat(db: &mut Transaction, app: &App, caller: &Caller, attempt: &Attempt) -> Result<Option<Stored>> {
    let Attempt { project, call, workspace, session } = attempt;
    caller.project(app, project)?;
    lock(db)?;
    // An approval serves one sender's workspace. A call that may be under way blocks its repeat from anywhere.
    let known = match select(db, IN_DOUBT, values![key(&[project, call.get(..64).unwrap_or(call)])])?.pop() {
        Some(twin) if twin.owner != caller.id => return Err(Fault::refused(Proposal::in_doubt(&twin.proposal.id))),
        None => {
            select(db, "call = $1 ORDER BY number DESC LIMIT 1", values![key(&[project, &caller.id, workspace, call])])?
                .pop()
        }
        own => own,
    };
    let known = known.map(|known| catch_up(db, app, known)).transpose()?;
    let Some(mut known) = known.filter(|known| known.proposal.stands_for(session)) else { return Ok(None) };
    known.proposal.attempts += 1;
    known.save(db).map(|()| Some(known))
}

/// Also says whether it is a new one.
pub fn submit(db: &mut Transaction, app: &App, caller: &Caller, submission: Submission) -> Result<(Stored, bool)> {
    let mut metadata = facts_of(&submission)?;
    let Submission { id, project, head, body, pending_seconds, .. } = submission;
    metadata.authority =
        Mandate::over(&metadata, caller.project(app, &project)?).map_err(Fault::refused)?.described(&caller.name);
    (metadata.approved_for, metadata.keep_for) =
        (metadata.approved_for.min(MAX_APPROVED), metadata.keep_for.min(MAX_KEPT));
    let number = lock(db)?;
    if let Some(same) = select(db, "id = $1", values![&id])?.pop() {
        let is_own = same.owner == caller.id && same.project == project && same.proposal.metadata.call == metadata.call;
        return if is_own { Ok((same, true)) } else { Err(Fault::refused("that id is taken\nChoose one at random.")) };
    }
    let ProposalMetadata { call, workspace, session, .. } = metadata.clone();
    if let Some(known) = repeat(db, app, caller, &Attempt { project: project.clone(), call, workspace, session })? {
        return Ok((known, false));
    }

    let team =
        Placement { project: project.clone(), sender: caller.name.clone(), link: String::new(), may_decide: false };
    let proposal = Proposal {
        id,
        state: Pending,
        digest: String::new(),
        metadata,
        earlier: None,
        attempts: 1,
        deadline: Some(SystemTime::now() + Duration::from_secs(pending_seconds).min(MAX_PENDING)),
        steps: vec![Step::to(Pending)],
        team: Some(team),
    };
    let mut new =
        Stored { project, number, owner: caller.id.clone(), claimant: String::new(), nonces: Vec::new(), proposal };
    if db.rows("SELECT id FROM proposals WHERE place = $1 AND state = 'pending'", values![new.place()])?.len()
        >= Proposal::MAX_PENDING
    {
        return Err(Fault::refused(Proposal::too_many_pending()));
    }
    let mut latest = |column: &str, value: String| {
        let found = select(db, &format!("{column} = $1 ORDER BY number DESC LIMIT 1"), values![value]);
        found.map(|mut found| found.pop().map(|latest| latest.proposal))
    };
    let (same, earlier) = (latest("bare_call", new.bare_call())?, latest("target", new.target())?);
    let proposal = &mut new.proposal;
    proposal.earlier = earlier.map(|earlier| earlier.id);
    if let Some((_, key)) = &mut proposal.metadata.idempotency {
        *key = idempotency_key(&proposal.id, same);
    }
    let parcel = StoredPayload::new(proposal, serde_json::to_string(&proposal.metadata)?, head, body);
    proposal.digest = parcel.digest().map_err(|cause| Fault::invalid(format!("`body` is not hex: {cause}")))?;
    db.run("INSERT INTO payloads VALUES ($1, $2)", values![&proposal.id, serde_json::to_string(&parcel)?])?;
    new.save(db)?;
    deliveries::enqueue(db, app, &new).map(|()| (new, true))
}

fn facts_of(Submission { id, metadata: sent, head, .. }: &Submission) -> Result<ProposalMetadata> {
    let invalid = |cause: serde_json::Error| {
        Fault::invalid(format!("this is no proposal: {:.200}\nUse a server as new as the session.", cause.to_string()))
    };
    let (metadata, _): (ProposalMetadata, Payload) =
        (serde_json::from_value(sent.clone()).map_err(invalid)?, serde_json::from_str(head).map_err(invalid)?);
    let (known, digits) = (json!(metadata), id.strip_prefix("p-").unwrap_or_default());
    // The digest would leave it out.
    if let Some(name) = sent.as_object().into_iter().flat_map(|all| all.keys()).find(|name| known.get(name).is_none()) {
        return Err(Fault::refused(format!("the server does not know the fact {name:.80?}\nUpgrade it.")));
    }
    match digits.len() == 16 && digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
        false => Err(Fault::invalid("an id is p- and 16 hex digits")),
        _ if known.to_string().len() > MAX_FACTS => Err(Fault::invalid("its facts are past the limit of 256 KiB")),
        _ => Ok(metadata),
    }
}

pub fn decide(db: &mut Transaction, app: &App, caller: &Caller, id: &str, verdict: Verdict) -> Result<Stored> {
    let Verdict { nonce, approves, digest, comment, reading_ms } = verdict;
    change(db, app, caller, id, nonce, |db, stored| {
        let (person, proposal) = (caller.as_person("decide")?, &stored.proposal);
        let (mandate, proof) = (stored.mandate(app), Proof::Team(person.id.clone()));
        let authority = match mandate.as_ref().map(|mandate| mandate.admit(caller, &stored.owner)) {
            Ok(Some(authority)) => authority.clone(),
            // To stop one's own session's call takes no authority.
            _ if !approves && stored.owner == caller.id => "owner".into(),
            _ if !approves && person.is_administrator => ADMINISTRATOR.into(),
            _ => return Err(lacks_authority(app, caller, stored)),
        };
        proposal.check_digest(&digest).map_err(Fault::refused)?;
        if approves && proposal.state == Pending {
            if proposal.rulings().any(|earlier| earlier.proof == proof) {
                return Err(Fault::refused(format!(
                    "you have approved it already\nIt needs {}.",
                    proposal.metadata.authority
                )));
            }
            parcel(db, stored)?
                .map(|parcel| parcel.payload_of(proposal))
                .transpose()
                .map_err(|cause| Fault::refused(cause.to_string()))?;
        }
        let age = proposal.steps.first().map(Step::age).unwrap_or_default().as_millis() as u64;
        let ruling = Ruling {
            approves,
            reviewer: person.name.clone(),
            authority,
            proof,
            digest: proposal.digest.clone(),
            signature: None,
            comment: short(comment)?,
            reading_ms: reading_ms.unwrap_or(age).min(age),
        };
        let is_met = mandate.is_ok_and(|mandate| mandate.is_met_by(proposal.rulings().chain([&ruling]), &stored.owner));
        let state = match approves {
            false => Rejected,
            true if proposal.state == Pending && !is_met => Pending,
            true => Approved,
        };
        let mut step = Step { ruling: Some(ruling), ..Step::to(state) };
        let signature = app.decision_key.sign(proposal.decided_text(&stored.project, &step).as_bytes());
        step.ruling.iter_mut().for_each(|ruling| ruling.signature = Some(signature.clone()));
        take(db, app, stored, step)
    })
}

/// A step that needs no ruling: the agent's words, a claim, an outcome, or that it is stale.
pub fn report(db: &mut Transaction, app: &App, caller: &Caller, id: &str, report: Report) -> Result<Stored> {
    let Report { nonce, from, to, note, executor, executing_seconds, unverified } = report;
    change(db, app, caller, id, nonce, |db, stored| {
        let (proposal, mandate) = (&stored.proposal, stored.mandate(app));
        let has_authority = mandate.as_ref().is_ok_and(|mandate| mandate.admit(caller, &stored.owner).is_some());
        let (is_owner, is_claimant) = (stored.owner == caller.id, stored.claimant == caller.id);
        let may = match from {
            Executing => is_claimant,
            Pending if to == Pending => is_owner,
            // Its own broker may tell what it read at the destination. Anything else is a decision.
            Unknown => {
                let can_be_read = proposal.metadata.observed.is_some() || proposal.metadata.form == Form::Push;
                has_authority || (can_be_read && (is_owner || is_claimant))
            }
            _ => is_owner || is_claimant || has_authority,
        };
        if !may {
            return Err(lacks_authority(app, caller, stored));
        }
        // Its claimant was taken for dead, and was only slow.
        let is_late = from == Executing && proposal.state == Unknown;
        if is_late && to == Unknown {
            return Ok(());
        }
        proposal.check_step(if is_late { Unknown } else { from }, to).map_err(Fault::refused)?;
        if unverified.as_ref().map(|said| proposal.takes(said)).transpose().map_err(Fault::refused)? == Some(false) {
            return Ok(());
        }
        if (to == proposal.state && proposal.steps.len() > MAX_NOTES)
            || json!([&executor, &unverified]).to_string().len() > 8 * MAX_NOTE
        {
            return Err(Fault::refused("this proposal takes no more words"));
        }
        let (executor, by) = (executor.filter(|_| to == Executing), Some(caller.name.clone()));
        let step =
            Step { note: short(note)?, executor, unverified: unverified.filter(|_| to == Pending), by, ..Step::to(to) };
        if to != Executing || from != Approved {
            return take(db, app, stored, step);
        }
        if !mandate.is_ok_and(|mandate| mandate.is_met_by(proposal.rulings(), &stored.owner)) {
            return take(db, app, stored, Step::noting(Stale, "its reviewers no longer have the authority"));
        }
        if let Some(twin) = select(db, IN_DOUBT, values![stored.bare_call()])?.pop() {
            return Err(Fault::refused(Proposal::in_doubt(&twin.proposal.id)));
        }
        take(db, app, stored, step)?;
        let silence = Duration::from_secs(executing_seconds.unwrap_or(150)).min(MAX_APPROVED);
        (stored.claimant, stored.proposal.deadline) = (caller.id.clone(), Some(SystemTime::now() + silence));
        Ok(())
    })
}

fn change(
    db: &mut Transaction,
    app: &App,
    caller: &Caller,
    id: &str,
    nonce: String,
    work: impl FnOnce(&mut Transaction, &mut Stored) -> Result<()>,
) -> Result<Stored> {
    lock(db)?;
    let (stored, nonce) = (get(db, caller, id)?, key(&[&caller.id, &nonce]));
    let mut stored = catch_up(db, app, stored)?;
    let steps = stored.proposal.steps.len();
    if !stored.nonces.contains(&nonce) {
        work(db, &mut stored)?;
    }
    if stored.proposal.steps.len() > steps {
        stored.nonces.push(nonce);
        stored.save(db)?;
    }
    Ok(stored)
}

/// The caller saves it.
fn take(db: &mut Transaction, app: &App, stored: &mut Stored, step: Step) -> Result<()> {
    enter(&mut stored.proposal, step)?;
    if stored.proposal.state == Unknown { deliveries::enqueue(db, app, stored) } else { Ok(()) }
}

fn enter(proposal: &mut Proposal, step: Step) -> Result<()> {
    let life = proposal.life_as(step.state).map_err(Fault::refused)?;
    if step.state != proposal.state {
        (proposal.state, proposal.deadline) = (step.state, life.map(|life| SystemTime::now() + life));
    }
    proposal.steps.push(step);
    Ok(())
}

/// Takes the step that time has brought, if any.
fn catch_up(db: &mut Transaction, app: &App, mut stored: Stored) -> Result<Stored> {
    match stored.proposal.state {
        _ if stored.proposal.deadline.is_none_or(|deadline| deadline > SystemTime::now()) => return Ok(stored),
        Pending | Approved => take(db, app, &mut stored, Step::to(Expired))?,
        Executing => {
            take(db, app, &mut stored, Step::noting(Unknown, "whoever was carrying this out has fallen silent"))?
        }
        _ => {
            db.run("DELETE FROM payloads WHERE proposal = $1", values![&stored.proposal.id])?;
            stored.proposal.deadline = None;
        }
    }
    stored.save(db).map(|()| stored)
}

/// After a restore, any of those may have run since the backup. Returns how many there were.
pub fn withdraw_unspent(db: &mut Transaction) -> Result<usize> {
    lock(db)?;
    let mut unspent = select(db, "state IN ('pending', 'approved')", &[])?;
    for stored in &mut unspent {
        enter(&mut stored.proposal, Step::noting(Stale, "the server was restored from a backup"))?;
        stored.save(db)?;
    }
    Ok(unspent.len())
}

pub fn overdue(db: &mut Transaction) -> Result<Vec<Stored>> {
    select(db, "deadline BETWEEN 1 AND $1 LIMIT 200", values![now()])
}

pub fn catch_up_all(db: &mut Transaction, app: &App) -> Result<()> {
    lock(db)?;
    overdue(db)?.into_iter().try_for_each(|stored| catch_up(db, app, stored).map(drop))
}

fn lacks_authority(app: &App, caller: &Caller, stored: &Stored) -> Fault {
    let needs = stored.mandate(app).map(|mandate| format!("It needs {}.", mandate.described(stored.sender())));
    let (Ok(needs) | Err(needs)) = needs;
    Fault::forbidden(format!("{} has no authority over this\n{needs}", caller.name))
}

fn short(text: Option<String>) -> Result<Option<String>> {
    match text.filter(|text| !text.trim().is_empty()) {
        Some(text) if text.len() > MAX_NOTE => Err(Fault::invalid("a comment may have 16 KiB\nShorten it.")),
        text => Ok(text),
    }
}
