//! The last check before an approved request's effect. It trusts no earlier one, and takes only the proposal's id.

use ipc::{GateOrder, Inspection, RemoteError};
use ledger::{Form, Payload, Proposal, ProposalMetadata, ProposalState, Step, StoreError};
use policy::{Authority, Bounds, Call, Decision, Proof, Verdict};
use profiles::Review;
use serde_json::Value;

use super::approval::Approval;
use super::draft::{delivery, leads_to, state_digest, state_url};
use super::error::{ReviewError, Staleness};
use super::store::StoreBackend;
use super::target_state::differences;
use super::{Redeemed, Requester, ReviewService, Terms};
use crate::async_thread;
use crate::request::Request;

enum RedeemFailure {
    /// What was approved is no longer so, and the proposal ends.
    Changed(Staleness),
    /// It cannot be told now. The approval is kept.
    Unclear(ReviewError),
}

impl From<Staleness> for RedeemFailure {
    fn from(change: Staleness) -> Self {
        Self::Changed(change)
    }
}

impl From<ReviewError> for RedeemFailure {
    fn from(error: ReviewError) -> Self {
        Self::Unclear(error)
    }
}

impl ReviewService {
    pub fn redeem(&self, id: &str, requester: &dyn Requester) -> Result<Redeemed, ReviewError> {
        let proposal = self.store.get(id)?;
        if proposal.state != ProposalState::Approved {
            return Err(ReviewError::NotApproved { id: id.into(), state: proposal.state });
        }
        let (request, current, payload) = match self.check(&proposal, requester) {
            Ok(checked) => checked,
            Err(RedeemFailure::Unclear(error)) => return Err(error),
            Err(RedeemFailure::Changed(change)) => {
                let step = Step::noting(ProposalState::Stale, change.to_string());
                self.store.advance(id, ProposalState::Approved, step)?;
                return Err(ReviewError::Stale { id: id.into(), change });
            }
        };
        let mut decision = Decision::approved(id, proposal.metadata.action.clone());
        if request.network().is_some() {
            decision = Decision { operation: current.operation, others: current.others, ..decision };
        }
        self.pause.wait();
        let approval = Approval::claim(&self.store, &self.unsettled, &self.decider.actor.session, proposal, payload)?;
        Ok(Redeemed { request, decision, approval })
    }

    /// Returns the stored request, what this session's rules say of it now, and its payload.
    fn check(
        &self,
        proposal: &Proposal,
        requester: &dyn Requester,
    ) -> Result<(Request, Decision, Payload), RedeemFailure> {
        let payload = self.unaltered_payload(proposal)?;
        let terms = self.current_terms(proposal, &payload)?;
        self.check_rulings(proposal, &terms.review)?;
        let (request, decision) = match &payload.local {
            Some(call) => {
                let request = Request::Local(call.clone());
                let decision = self.decide_for_certain(&request)?;
                check_rules(&proposal.metadata, &decision)?;
                check_rules(&proposal.metadata, &terms.rules.decide_local(call))?;
                requester.check_state(proposal, &payload)?;
                (request, decision)
            }
            None => self.check_network_call(&proposal.metadata, &payload, &terms)?,
        };
        Ok((request, decision, payload))
    }

    fn unaltered_payload(&self, proposal: &Proposal) -> Result<Payload, RedeemFailure> {
        match self.store.with(|store| store.payload(proposal)) {
            Ok(payload) => Ok(payload.ok_or(Staleness::PayloadGone)?),
            Err(altered @ StoreError::Altered) => Err(Staleness::Altered(altered).into()),
            Err(error) => Err(ReviewError::from(error).into()),
        }
    }

    fn current_terms(&self, proposal: &Proposal, payload: &Payload) -> Result<Terms, RedeemFailure> {
        let Proposal { id, metadata, .. } = proposal;
        let host = &self.settings.host;
        let actor = &self.decider.actor;
        let StoreBackend::Team(team) = &self.store.backend else {
            if metadata.workspace != actor.workspace {
                return Err(ReviewError::OtherWorkspace(id.clone()).into());
            }
            return Ok(host.current_terms(metadata).map_err(Staleness::Reported)?);
        };
        if let Some(placement) = proposal.team.as_ref().filter(|placement| placement.project != team.settings.project())
        {
            return Err(ReviewError::OtherProject { id: id.clone(), project: placement.project.clone() }.into());
        }
        // An edit is applied with no client that asks for it again.
        let is_from_here = metadata.workspace == actor.workspace
            && (metadata.form != Form::Edit || team.has_run_here(&metadata.session));
        if !(is_from_here || metadata.can_be_replayed(payload)) {
            return Err(ReviewError::OtherMachine(id.clone()).into());
        }
        // Its metadata comes from another machine, so that does not choose the profile: this session's own counts.
        let own = ProposalMetadata {
            origin: host.origin().map_err(ReviewError::Host)?,
            session: actor.session.clone(),
            requester: actor.user.clone(),
            ..metadata.clone()
        };
        Ok(host.current_terms(&own).map_err(ReviewError::Host)?)
    }

    /// The approvals must be of this digest, and enough both as the profile was then and as it is now.
    fn check_rulings(&self, proposal: &Proposal, review: &Review) -> Result<(), Staleness> {
        match &self.store.backend {
            StoreBackend::Team(team) => {
                team.verify_approval(proposal).map_err(|error| Staleness::Reported(error.into()))?
            }
            StoreBackend::Local(_) => self.check_reviewers(proposal, review)?,
        }
        match proposal.steps.iter().rfind(|step| step.ruling.is_some()) {
            Some(step) if step.is_in_the_future() => Err(Staleness::FromTheFuture),
            Some(step) if step.age() < super::approval_lasts(proposal.metadata.form, review) => Ok(()),
            _ => Err(Staleness::TooOld),
        }
    }

    fn check_reviewers(&self, proposal: &Proposal, review: &Review) -> Result<(), Staleness> {
        let ProposalMetadata { action, requester, authority: then, .. } = &proposal.metadata;
        for ruling in proposal.rulings() {
            if !ruling.approves || ruling.digest != proposal.digest {
                return Err(Staleness::OtherContent { reviewer: ruling.reviewer.clone() });
            }
            if let Proof::Key(key) = &ruling.proof {
                let signature = ruling.signature.as_deref().unwrap_or_default();
                let verified = self.settings.host.verify_signature(key, &proposal.signed_text(true), signature);
                verified.map_err(Staleness::Reported)?;
            }
        }
        let now = Authority::over(action, review, requester).ok_or(Staleness::NoReviewer)?;
        let is_unmet = |needed: &&Authority| !needed.is_met_by(proposal.rulings().map(|ruling| &ruling.proof));
        [then, &now]
            .into_iter()
            .find(is_unmet)
            .map_or(Ok(()), |unmet| Err(Staleness::Unauthorized(unmet.clone().into())))
    }

    /// A server's silence is no reason to end a proposal.
    fn decide_for_certain(&self, request: &Request) -> Result<Decision, ReviewError> {
        let decision = self.decider.decide(request);
        if decision.is_for_now() { Err(ReviewError::Undecided { why: decision.why }) } else { Ok(decision) }
    }

    fn check_network_call(
        &self,
        metadata: &ProposalMetadata,
        payload: &Payload,
        terms: &Terms,
    ) -> Result<(Request, Decision), RedeemFailure> {
        let Inspection { call: stored, fields } = self.inspect(metadata, payload)?;
        let request = Request::Network(stored.clone());

        // This session's own grant, and then the one that it would get today.
        let reach = self.decider.reach.get();
        let call = stored.under(&reach.hosts);
        if !leads_to(&payload.url, &call) {
            return Err(Staleness::Misdirected.into());
        }
        let decision = self.decide_for_certain(&request)?;
        check_call(metadata, &call, &decision, &reach.scopes, &reach.bounds)?;
        let mut today = Call { grant: terms.hosts.find(call.host, call.port), ..call.clone() };
        if terms.rules.needs_body(&today) {
            match (fields, &mut today.http) {
                (Ok(fields), Some(http)) => http.body = Some(fields),
                (Ok(_), None) => {}
                (Err(finding), _) => today.finding = Some(finding),
            }
        }
        check_call(metadata, &today, &terms.rules.decide(&today), &terms.scopes, &terms.bounds)?;

        // A mint that fails must not spend the approval.
        if let Some(slot) = call.credential().and_then(|name| self.credentials.slots().get(name).cloned()) {
            let minted = async_thread::block_on(slot.ready()).map_err(|error| ReviewError::Mint(error.into()))?;
            minted.map_err(|error| ReviewError::Mint(error.into()))?;
        }
        if let Some(before) = &metadata.observed {
            let now = self.observe(&before.url, payload)?;
            let differences = differences(before, payload.observed.as_deref().unwrap_or_default(), &now);
            if !differences.is_empty() {
                return Err(Staleness::Target { differences }.into());
            }
        }
        Ok((request, decision))
    }

    fn inspect(&self, metadata: &ProposalMetadata, payload: &Payload) -> Result<Inspection, RedeemFailure> {
        // A push names its commits, and the server checks the old ones. The other forms have just been derived.
        let derives_operations = metadata.form == Form::Network && metadata.method.is_some();
        let order =
            GateOrder::Inspect { method: metadata.method.clone(), payload: payload.clone().into(), derives_operations };
        self.gate.ask(&order, &[]).map_err(|error| match error {
            RemoteError::Failed(_) => Staleness::Reported(error.into()).into(),
            error => ReviewError::from(error).into(),
        })
    }
}

fn check_rules(metadata: &ProposalMetadata, decision: &Decision) -> Result<(), Staleness> {
    let is_new_class = |asked: &policy::Action| metadata.actions().all(|known| known.class() != asked.class());
    match (decision.verdict, decision.rules().into_iter().find(|rule| !metadata.rules.contains(rule)).map(Into::into)) {
        (Verdict::Deny, _) => Err(Staleness::NowDenied(decision.rule.clone())),
        (Verdict::Review, Some(rule)) => Err(Staleness::FurtherRule(rule)),
        (Verdict::Review, None) if decision.asked().any(is_new_class) => Err(Staleness::OtherClass),
        _ => Ok(()),
    }
}

fn check_call(
    metadata: &ProposalMetadata,
    call: &Call<'_>,
    decision: &Decision,
    scopes: &Value,
    bounds: &Bounds,
) -> Result<(), Staleness> {
    check_rules(metadata, decision)?;
    let mut actions = decision.others.iter().map(|other| &other.action).chain([&decision.action]);
    if state_digest(&call.operations) != metadata.state_digest {
        Err(Staleness::Operations)
    } else if actions.all(|action| *action != metadata.action) {
        Err(Staleness::OtherAction)
    } else if delivery(call, scopes, bounds) != metadata.delivery {
        Err(Staleness::OtherDelivery)
    } else if state_url(call).as_ref() != metadata.observed.as_ref().map(|seen| &seen.url) {
        Err(Staleness::OtherStateUrl)
    } else {
        Ok(())
    }
}
