//! The last check before an approved call's effect. It trusts no earlier one, and takes only the proposal's id.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};
use ledger::{Form, Payload, Proposal, ProposalMetadata, ProposalState, Step};
use policy::{Authority, Bounds, Call, Decision, Proof, Verdict};
use profiles::Review;
use serde_json::Value;

use super::outcome::{Approved, Claim};
use super::payload::{Replay, state_digest};
use super::{Desk, StoreBackend, Terms, delivery, desk, target};
use crate::gate::request::fields_of;
use crate::gate::{Gate, push, reply};

pub(super) enum Hitch {
    /// What was approved is no longer so.
    Changed(String),
    /// It cannot be told now. The approval is kept.
    Unclear(String),
}
use Hitch::{Changed, Unclear};

pub async fn approve(gate: &Arc<Gate>, id: &str) -> Result<Approved, String> {
    let (own, named) = (Arc::clone(gate), id.to_owned());
    let (proposal, payload, today) = desk::aside(move || standing_approval(&own, &named)).await?;
    let (desk, id) = (Arc::clone(&gate.desk), id.to_owned());
    match check_and_claim(gate, &proposal, payload, today).await {
        Ok(approved) => Ok(approved),
        Err(hitch) => desk::aside(move || Err(hitch.note(&desk, &id))).await,
    }
}

impl Hitch {
    /// Returns what to tell whoever asked.
    pub(super) fn note(self, desk: &Desk, id: &str) -> String {
        match self {
            Unclear(problem) => problem,
            Changed(what) => {
                let step = Step::noting(ProposalState::Stale, &what);
                let noted = desk.run_here(|store| store.advance(id, ProposalState::Approved, step));
                noted.err().unwrap_or(format!("{id} is stale: {what}"))
            }
        }
    }
}

/// The checks that every form of proposal gets: it is approved, unaltered, and by those who may approve it today.
pub(super) fn standing_approval(gate: &Gate, id: &str) -> Result<(Proposal, Payload, Terms), String> {
    let (desk, proposal) = (&gate.desk, gate.desk.get_here(id)?);
    if proposal.state != ProposalState::Approved {
        return Err(format!("{id} is {}, and only an approved proposal runs", proposal.state));
    }
    let (office, stale) = (desk.settings.office.as_ref(), |what: String| Changed(what).note(desk, id));
    let payload = match desk.run_here(|store| Ok(store.payload(&proposal)))? {
        Err(altered @ ledger::StoreError::Altered) => return Err(stale(altered.to_string())),
        payload => payload.map_err(|error| error.to_string())?.ok_or_else(|| stale("its payload is gone".into()))?,
    };
    let ProposalMetadata { workspace, session, .. } = &proposal.metadata;
    let today = match (&desk.settings.backend, &proposal.team) {
        (StoreBackend::Team(team), Some(placement)) if placement.project != team.settings.project() => {
            return Err(format!("{id} belongs to the project {}", placement.project));
        }
        // Its facts come from another machine, so they do not choose the profile: this session's own counts.
        (StoreBackend::Team(team), _) => {
            // An edit is applied with no client that asks for it again.
            let is_from_here = *workspace == gate.judge.actor.workspace
                && (proposal.metadata.form != Form::Edit || team.has_run_here(session));
            if !(is_from_here || proposal.metadata.can_be_replayed(&payload)) {
                return Err(format!("{id} can be carried out only where it was proposed"));
            }
            let actor = &gate.judge.actor;
            let (origin, session, requester) = (office.origin()?, actor.session.clone(), actor.user.clone());
            office.terms_today(&ProposalMetadata { origin, session, requester, ..proposal.metadata.clone() })?
        }
        _ if *workspace != gate.judge.actor.workspace => return Err(format!("{id} belongs to another workspace")),
        _ => office.terms_today(&proposal.metadata).map_err(stale)?,
    };
    check_rulings(&proposal, &today.review, desk).map_err(stale)?;
    Ok((proposal, payload, today))
}

async fn check_and_claim(
    gate: &Arc<Gate>,
    proposal: &Proposal,
    payload: Payload,
    today: Terms,
) -> Result<Approved, Hitch> {
    let (Gate { desk, judge, .. }, metadata) = (gate.as_ref(), &proposal.metadata);
    // This session's own grant, and then the one that it would get today.
    let (endpoint, mut replay) = Replay::of(gate, metadata.method.as_deref(), &payload).map_err(Changed)?;
    // A push names its commits, and the server checks the old ones. The other forms have just been derived.
    let operations = if metadata.form == Form::Network { Vec::new() } else { payload.operations.clone() };
    let call = replay.call(gate, &endpoint, operations).await;
    let own = judge.decide(&call).await;
    if own.is_for_now() {
        return Err(Unclear(own.why));
    }
    check_decision(metadata, &call, &own, &desk.settings.scopes, &gate.bounds).map_err(Changed)?;
    let mut again = Call { grant: endpoint.call(&today.hosts).grant, ..call.clone() };
    if today.rules.needs_body(&again) {
        match fields_of(&replay.request, &payload.body) {
            Ok(fields) => again.http.iter_mut().for_each(|http| http.body = Some(fields.clone())),
            Err(finding) => again.finding = Some(finding),
        }
    }
    check_decision(metadata, &again, &today.rules.decide(&again), &today.scopes, &today.bounds).map_err(Changed)?;

    // A mint that fails must not spend the approval.
    if let Some(slot) = gate.slot(&call) {
        slot.ready().await.map_err(|problem| Unclear(format!("its credential cannot be minted: {problem}")))?;
    }
    if let Some(before) = &metadata.observed {
        let now = target::observe(gate, &before.url, &payload).await.map_err(Unclear)?;
        target::changes(before, payload.observed.as_deref().unwrap_or_default(), &now)
            .map_or(Ok(()), |what| Err(Changed(what)))?;
    }
    add_conditions(replay.request.headers_mut(), metadata, &payload);

    let (own, id, session) = (Arc::clone(desk), proposal.id.clone(), judge.actor.session.clone());
    let claim = desk::aside(move || Claim::take(&own, &id, &session)).await.map_err(Unclear)?;
    match judge.authorize_approved(&call, &claim) {
        Ok(permit) => Ok(Approved {
            gate: Arc::clone(gate),
            origin: call.origin(),
            claim,
            permit,
            replay,
            push: push::stored(metadata, &payload),
            payload,
        }),
        Err(refusal) => {
            claim.settle(ProposalState::Failed, "it was not sent, because that could not be recorded").await;
            Err(Unclear(reply::text_of(&refusal)))
        }
    }
}

/// The approvals must be of this digest, and enough both as the profile was then and as it is now.
fn check_rulings(proposal: &Proposal, today: &Review, desk: &Desk) -> Result<(), String> {
    match &desk.settings.backend {
        StoreBackend::Team(team) => team.verify_approval(proposal).map_err(|error| error.to_string())?,
        StoreBackend::Local(_) => check_reviewers(proposal, today, desk.settings.office.as_ref())?,
    }
    match proposal.steps.iter().rfind(|step| step.ruling.is_some()) {
        Some(step) if step.is_in_the_future() => Err("by this machine's clock, its approval is yet to be given".into()),
        Some(step) if step.age() < today.approved_for() => Ok(()),
        _ => Err("its approval is too old".into()),
    }
}

fn check_reviewers(proposal: &Proposal, today: &Review, office: &dyn super::Office) -> Result<(), String> {
    let ProposalMetadata { action, requester, authority: then, .. } = &proposal.metadata;
    for ruling in proposal.rulings() {
        if !ruling.approves || ruling.digest != proposal.digest {
            return Err(format!("{} did not approve this content", ruling.reviewer));
        }
        if let Proof::Key(key) = &ruling.proof {
            office.verify_signature(
                key,
                &proposal.signed_text(true),
                ruling.signature.as_deref().unwrap_or_default(),
            )?;
        }
    }
    let now = Authority::over(action, today, requester).ok_or("the profile no longer names a reviewer for it")?;
    if let Some(unmet) =
        [then, &now].into_iter().find(|needed| !needed.is_met_by(proposal.rulings().map(|ruling| &ruling.proof)))
    {
        return Err(format!("its reviewers lack the authority: it needs {unmet}"));
    }
    Ok(())
}

pub(super) fn check_rules(metadata: &ProposalMetadata, decision: &Decision) -> Result<(), String> {
    match (decision.verdict, decision.rules().into_iter().find(|rule| !metadata.rules.contains(rule))) {
        (Verdict::Deny, _) => Err(format!("the rule `{}` now denies it", decision.rule)),
        (Verdict::Review, Some(rule)) => Err(format!("the rule `{rule}` now asks about it too")),
        (Verdict::Review, _)
            if decision.asked().any(|asked| metadata.actions().all(|known| known.class() != asked.class())) =>
        {
            Err("the profile now gives it another verb, kind or environment".into())
        }
        _ => Ok(()),
    }
}

fn check_decision(
    metadata: &ProposalMetadata,
    call: &Call<'_>,
    decision: &Decision,
    scopes: &Value,
    bounds: &Bounds,
) -> Result<(), String> {
    check_rules(metadata, decision)?;
    match call.route_and_state().and_then(|(_, path)| Some(call.origin() + &path?)) {
        _ if state_digest(&call.operations) != metadata.state_digest => {
            Err("its target has changed since the reviewer saw it".into())
        }
        _ if decision.asked().all(|action| *action != metadata.action)
            && decision.others.iter().all(|other| other.action != metadata.action) =>
        {
            Err("the profile now gives it another verb, kind, environment or reversibility".into())
        }
        _ if delivery(call, scopes, bounds) != metadata.delivery => {
            Err("the profile now gives its host another address or credential, or other bounds".into())
        }
        state_url if state_url.as_ref() != metadata.observed.as_ref().map(|seen| &seen.url) => {
            Err("its route now has another `state`".into())
        }
        _ => Ok(()),
    }
}

/// These let the server close the gap between the last read and the effect, and drop a repeat.
fn add_conditions(headers: &mut HeaderMap, metadata: &ProposalMetadata, payload: &Payload) {
    // The client's own was approved with the rest.
    if let Some((name, value)) = metadata.precondition(payload)
        && headers.get(name).is_none_or(|own| own == "*")
        && let Ok(value) = HeaderValue::try_from(value)
    {
        headers.insert(name, value);
    }
    // A client's own key may differ at its next try.
    if let Some((Ok(name), Ok(key))) =
        metadata.idempotency.as_ref().map(|(name, key)| (HeaderName::try_from(name), key.parse()))
    {
        headers.insert(name, key);
    }
}
