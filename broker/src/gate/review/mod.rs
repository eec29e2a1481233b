//! A call that a rule asks about: it becomes a proposal, is held for a decision, and is carried out once.
//!
//! `payload` takes the call down, and `target` reads the state that it would change. `executor` checks an approval
//! again and claims it, and `outcome` spends the claim. `desk` is the way to the store.
//! What the watch asks about takes the same steps, in `local`. `tool` adds what a call to an MCP tool needs.

mod desk;
mod executor;
mod inside;
mod local;
mod outcome;
mod payload;
mod target;
mod tool;

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ledger::{Delivery, Form, Proposal, ProposalMetadata, ProposalState, Proposed};
use policy::{Action, Bounds, Call, Decision, Operation, RuleId, word};
use serde_json::Value;

pub use self::desk::{Desk, Office, ReviewSettings, StoreBackend, Terms};
pub use self::inside::{OWN_HOST, answer_inside};
pub use self::local::Inquiry;
use self::outcome::Approved;
pub use self::outcome::{Claim, Leave, execute};
pub use self::payload::{Asked, Replay, STATEMENT_HEADERS, STORED};
pub use self::target::check_destination;
pub use self::tool::{Questions, call_tool};
use super::{Dialled, Gate};
use crate::Notice;
use crate::permit::{Refusal, Ruled};

/// How often a held call looks for news of its proposal, and for its client.
const POLL: Duration = Duration::from_millis(20);

const MAX_OPERATIONS_NAMED: usize = 4;

/// Says whether a call is still being held.
pub struct Hold(Weak<()>);

impl Hold {
    pub fn lasts(&self) -> bool {
        self.0.strong_count() > 0
    }
}

/// For a call that its own protocol carries out. `asked` is awaited only if a rule asks.
pub async fn obtain(
    gate: &Arc<Gate>,
    dialled: &Dialled,
    call: &Call<'_>,
    asked: impl Future<Output = Asked>,
) -> Result<Leave, Refusal> {
    match gate.judge.authorize(call).await? {
        Ruled::Permitted(permit) => Ok(Leave { permit, claim: None }),
        Ruled::NeedsReview(decision) => {
            Box::pin(async { seek(gate, dialled, call, decision, asked.await).await }).await.map(Leave::from)
        }
    }
}

pub async fn seek(
    gate: &Arc<Gate>,
    dialled: &Dialled,
    call: &Call<'_>,
    mut decision: Decision,
    mut asked: Asked,
) -> Result<Approved, Refusal> {
    let statement = asked.statement.take();
    let (Gate { judge, desk, .. }, action) = (gate.as_ref(), decision.action.clone());
    let deny = |problem: String| judge.refuse(call, review_failed(&problem, &action));
    let (mut proposal, is_new) = propose(gate, call, &decision, asked).await.map_err(deny)?;
    let id = proposal.id.clone();
    decision.remedy = Some(format!("It needs {}.", proposal.metadata.authority));
    judge.record(call, decision.clone(), Some(&id))?;
    if let Some(statement) = statement {
        // One that comes too late, or is one too many, changes nothing for the call.
        let _ = inside::attach(gate, &id, statement).await;
    }
    if is_new {
        desk.ask_programs(&proposal).await;
    }
    proposal = hold(desk, dialled, &id).await.map_err(deny)?;
    if proposal.state == ProposalState::Approved {
        let problem = match executor::approve(gate, &id).await {
            Ok(approved) => return Ok(approved),
            Err(problem) => problem,
        };
        proposal = desk.get(&id).await.map_err(deny)?;
        if proposal.state == ProposalState::Approved {
            return Err(deny(format!("the approval of {id} cannot be used now: {problem}")));
        }
    }
    decision.remedy = Some(next_step(&proposal));
    // The user hears of those that are still open in any case.
    if proposal.state.has_ended() {
        judge.notices.add(Notice::Refused {
            method: proposal.metadata.method,
            decision: decision.clone().into(),
            addition: None,
        });
    }
    Err(Refusal::Decided(Box::new(decision), Some(id)))
}

fn review_failed(problem: &str, action: &Action) -> Decision {
    let (cause, next) = problem.split_once('\n').unwrap_or((problem, "Tell the user."));
    Decision::denial(RuleId::ReviewFailed, format!("This needs review, but {cause}."), next, action)
}

/// The proposal that answers for this call, and whether it is a new one.
async fn propose(
    gate: &Gate,
    call: &Call<'_>,
    decision: &Decision,
    mut asked: Asked,
) -> Result<(Proposal, bool), String> {
    let (desk, actor, action) = (&gate.desk, &gate.judge.actor, &decision.action);
    let (review, method) = (&desk.settings.review, call.http.as_ref().map(|http| http.method.clone()));
    // A protocol may have added evidence of its own.
    if asked.payload.operations.is_empty() {
        asked.payload.operations.clone_from(&call.operations);
    }
    let digest = payload::digest_of_call(method.as_deref(), &asked);
    let Asked { mut payload, form, .. } = asked;
    let (same, workspace, session) = (digest.clone(), actor.workspace.clone(), actor.session.clone());
    if let Some(mut known) = desk.run(move |store| store.repeat(&same, &workspace, &session)).await? {
        // With no verdict from the destination, it stays unknown.
        if known.state == ProposalState::Unknown && check_destination(gate, &known.id).await.is_ok() {
            known = desk.get(&known.id).await?;
        }
        if known.state != ProposalState::Failed {
            return Ok((known, false));
        }
    }

    let (own, asked) = (Arc::clone(desk), decision.clone());
    let metadata = desk::aside(move || own.metadata(&asked, digest)).await?;
    let (route, state) = call.route_and_state().unzip();
    let observed = match state.flatten() {
        Some(path) => Some(target::observe(gate, &(call.origin() + &path), &payload).await?),
        None => None,
    };
    let (observed, text) = observed.unzip();
    payload.observed = text;
    let usual_effect = || match &method {
        _ if !call.operations.is_empty() => effect_of(&call.operations),
        Some(method) => format!("{}: one {method} request to {}", word(action.verb), call.host),
        None => format!("one connection to {}, which can carry anything", call.host),
    };
    let metadata = ProposalMetadata {
        effect: route.and_then(|route| route.effect.clone()).unwrap_or_else(usual_effect),
        method,
        form,
        state_digest: payload::state_digest(&call.operations),
        delivery: delivery(call, &desk.settings.scopes, &gate.bounds),
        observed,
        idempotency: route.and_then(|route| route.idempotency.clone()).map(|header| (header, String::new())),
        ..metadata
    };
    let pending_for = review.pending_for();
    Ok(match desk.run(move |store| store.propose(metadata, &payload, pending_for)).await? {
        Proposed::New(proposal) => (proposal, true),
        Proposed::Known(proposal) => (proposal, false),
    })
}

fn effect_of(operations: &[Operation]) -> String {
    let more = operations.len().checked_sub(MAX_OPERATIONS_NAMED + 1).map(|more| format!("and {} more", more + 1));
    operations.iter().take(MAX_OPERATIONS_NAMED).map(Operation::summary).chain(more).collect::<Vec<_>>().join("; ")
}

fn delivery(call: &Call<'_>, scopes: &Value, bounds: &Bounds) -> Delivery {
    let bounds = || serde_json::json!([bounds.summary(), call.grant.map(|(_, host)| &host.mcp)]).to_string();
    Delivery {
        address: call.grant.and_then(|(_, host)| host.address).map(|address| address.to_string()),
        credential: call.credential().map(str::to_owned),
        scope: call.credential().map(|name| scopes[name].clone()),
        bounds: (!call.operations.is_empty()).then(|| ledger::digest(bounds().as_bytes())),
    }
}

/// Returns the proposal as it last was while its client waited.
async fn hold(desk: &Arc<Desk>, dialled: &Dialled, id: &str) -> Result<Proposal, String> {
    let (mut proposal, since) = (desk.get(id).await?, Instant::now());
    let may_wait = proposal.state == ProposalState::Pending && desk.holds_calls();
    let Some(_place) = desk.held.try_acquire().ok().filter(|_| may_wait) else { return Ok(proposal) };
    let (held, mut departure) = (Arc::new(()), std::pin::pin!(dialled.closes()));
    desk.settings.office.announce(&proposal, Hold(Arc::downgrade(&held)));
    let (own, watched) = (Arc::clone(desk), proposal.clone());
    let mut has_news = desk::aside(move || own.watch(&watched)).await?;
    while proposal.state == ProposalState::Pending && since.elapsed() < desk.settings.wait {
        // Its retry will want the approval.
        if tokio::time::timeout(POLL, &mut departure).await.is_ok() {
            break;
        }
        if has_news() {
            proposal = desk.get(id).await?;
        }
    }
    Ok(proposal)
}

/// For the agent.
fn next_step(proposal: &Proposal) -> String {
    use ProposalState::*;
    let Proposal { id, state, metadata, .. } = proposal;
    let comment = proposal.remark().map(|text| format!(" ({text})")).unwrap_or_default();
    let (again, noun) = match metadata.form {
        Form::Network => ("send the same request", "request"),
        Form::Push => ("push the same commits", "push"),
        Form::Statement => ("run the same statement", "statement"),
        Form::Tool => ("make the same call", "call"),
        Form::Command | Form::Secret | Form::Edit => ("run the same command", "command"),
    };
    let way = match &proposal.team {
        Some(team) => format!("Ask a reviewer to open {}", team.link),
        None => "Ask the user to run `stockade review` outside the session".into(),
    };
    match state {
        Pending | Approved => format!(
            "This needs review, and {id} is pending: it waits for {}. {way}, \
             then {again} again. http://{OWN_HOST}/proposals/{id} gives its state.",
            metadata.authority
        ),
        Rejected => format!("{id} was rejected{comment}. Do not repeat it, or look for a way round."),
        Unknown => format!(
            "The outcome of {id} is unknown{comment}. It may have taken effect, so it cannot be repeated until \
             the user runs `stockade review resolve {id}`."
        ),
        Executing | Done | Failed => {
            format!("This call was sent already: {id} is {state}{comment}. An approval serves once.")
        }
        Expired | Stale => {
            format!("{id} is {state}{comment}, and will never run. The same {noun} makes a new proposal.")
        }
    }
}
