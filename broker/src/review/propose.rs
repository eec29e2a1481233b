//! Stores a proposal, and holds its request until someone decides or the requester gives up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ipc::{INTERNAL_HOST, Presence, Refusal};
use ledger::ProposalState::{self, Approved, Failed, Pending, Stale, Unknown};
use ledger::{Form, Proposal, ProposalMetadata, Proposed, Step};
use net::lock;
use policy::{Action, Authority, Decision, Reviewer, RuleId};

use super::draft::{ReviewRequest, delivery, state_url};
use super::error::{ReviewError, Staleness};
use super::{Hold, HostQuestion, Redeemed, Requester, ReviewService};
use crate::recorder::Notice;
use crate::request::Request;

/// How often a held call looks for news of its proposal, and for its requester.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The proposal holds the only copy of an edit that was set aside.
const MIN_PENDING_FOR_EDITS: Duration = Duration::from_hours(30 * 24);

impl ReviewService {
    /// `decision` is the rules' demand for review.
    pub fn seek_approval(
        &self,
        request: &Request,
        decision: Decision,
        mut draft: ReviewRequest,
        requester: &dyn Requester,
    ) -> Result<Redeemed, Refusal> {
        let recorder = &self.store.recorder;
        let deny = |error: ReviewError| recorder.deny(request, review_failed(&error, &decision.action));
        let statement = draft.statement.take();
        let proposed = self.propose(request, &decision, draft).map_err(deny)?;
        let (Proposed::New(proposal) | Proposed::Known(proposal)) = &proposed;
        let ProposalMetadata { authority, .. } = &proposal.metadata;
        let id = &proposal.id;
        if let Some(call) = request.network() {
            lock(&self.destinations).insert(id.clone(), (call.host.clone(), call.port));
        }
        let remedy = Some(format!("It needs {authority}."));
        recorder.record(request, Decision { remedy, ..decision.clone() }, Some(id))?;
        if let Some(statement) = statement {
            // One that comes too late, or is one too many, changes nothing for the call.
            let _ = self.store.with(|store| store.add_statement(id, statement));
        }
        if matches!(proposed, Proposed::New(_)) && authority.reviewers.iter().any(Reviewer::is_automatic) {
            self.settings.host.ask_programs(proposal);
        }

        let question = self.host_question(request, &decision);
        let unlisted = request.network().filter(|_| question.is_some());
        let has_host_answer = || unlisted.is_some_and(|call| self.has_host_answer(call));
        let mut proposal = self.hold(id, requester, question, has_host_answer).map_err(deny)?;
        if proposal.state == Pending && has_host_answer() {
            return Err(self.follow_host_answer(id, request, decision));
        }
        if proposal.state == Approved && requester.presence() != Presence::Gone {
            let cause = match self.redeem(id, requester) {
                Ok(redeemed) => return Ok(redeemed),
                Err(cause) => cause.into(),
            };
            proposal = self.store.get(id).map_err(deny)?;
            if proposal.state == Approved {
                return Err(deny(ReviewError::Unusable { id: proposal.id, cause }));
            }
        }
        Err(self.refusal(request, decision, proposal))
    }

    /// The proposal that answers for this request.
    fn propose(&self, request: &Request, decision: &Decision, draft: ReviewRequest) -> Result<Proposed, ReviewError> {
        if let Some(known) = self.standing_proposal(request, &draft)? {
            return Ok(Proposed::Known(known));
        }
        let ReviewRequest { form, mut payload, .. } = draft;
        let mut metadata = ProposalMetadata {
            form,
            effect: draft.effect,
            state_digest: draft.state_digest,
            approved_for: super::approval_lasts(form, &self.settings.review),
            method: request.method(),
            ..self.metadata(decision, draft.dedup_digest)?
        };
        payload.local = request.local().cloned();
        if let Some(call) = request.network() {
            let reach = self.decider.reach.get();
            let call = call.under(&reach.hosts);
            if let Some(url) = state_url(&call) {
                let state = self.observe(&url, &payload)?;
                metadata.observed = Some(state.observed);
                payload.observed = Some(state.text);
            }
            metadata.delivery = delivery(&call, &reach.scopes, &reach.bounds);
            let header = call.route_and_state().and_then(|(route, _)| route.idempotency.clone());
            metadata.idempotency = header.map(|header| (header, String::new()));
        }
        let least = if form == Form::Edit { MIN_PENDING_FOR_EDITS } else { Duration::ZERO };
        let pending_for = self.settings.review.pending_for().max(least);
        Ok(self.store.with(|store| store.propose(metadata, &payload, pending_for))?)
    }

    /// That of an earlier try, unless it no longer speaks for this one.
    fn standing_proposal(&self, request: &Request, draft: &ReviewRequest) -> Result<Option<Proposal>, ReviewError> {
        let actor = &self.decider.actor;
        let known = self.store.with(|store| store.repeat(&draft.dedup_digest, &actor.workspace, &actor.session))?;
        let Some(known) = known else { return Ok(None) };
        if request.local().is_some() && known.metadata.form != draft.form {
            return Err(ReviewError::OtherForm(known.id));
        }
        // With no verdict from the destination, it stays unknown.
        if request.network().is_some() && known.state == Unknown && self.resolve_unknown(&known.id).is_ok() {
            return Ok(Some(self.store.get(&known.id)?).filter(|resolved| resolved.state != Failed));
        }
        if request.local().is_some()
            && known.metadata.state_digest != draft.state_digest
            && known.state.may_become(Stale)
        {
            self.store.advance(&known.id, known.state, Step::noting(Stale, Staleness::LocalState.to_string()))?;
            return Ok(None);
        }
        Ok(Some(known))
    }

    /// What a proposal of any form has.
    fn metadata(&self, decision: &Decision, dedup_digest: String) -> Result<ProposalMetadata, ReviewError> {
        let review = &self.settings.review;
        let actor = &self.decider.actor;
        let authority = Authority::over(&decision.action, review, &actor.user).ok_or(ReviewError::NoReviewer)?;
        if decision.asked().any(|action| Authority::over(action, review, &actor.user).as_ref() != Some(&authority)) {
            return Err(ReviewError::MixedReviewers);
        }
        let mut others: Vec<Action> = Vec::new();
        for action in decision.asked() {
            let is_new = others.iter().chain([&decision.action]).all(|known| known.class() != action.class());
            others.extend(is_new.then(|| action.clone()));
        }
        Ok(ProposalMetadata {
            others,
            session: actor.session.clone(),
            requester: actor.user.clone(),
            workspace: actor.workspace.clone(),
            origin: self.settings.host.origin().map_err(ReviewError::Host)?,
            form: Form::default(),
            method: None,
            action: decision.action.clone(),
            rules: decision.rules(),
            why: decision.why.clone(),
            effect: String::new(),
            delivery: Default::default(),
            authority,
            call: dedup_digest,
            observed: None,
            state_digest: None,
            idempotency: None,
            approved_for: review.approved_for(),
            keep_for: review.keep_for(),
        })
    }

    /// Returns the proposal as it last was while its requester waited.
    fn hold(
        &self,
        id: &str,
        requester: &dyn Requester,
        host: Option<HostQuestion>,
        has_host_answer: impl Fn() -> bool,
    ) -> Result<Proposal, ReviewError> {
        let mut proposal = self.store.get(id)?;
        let is_waiting = || requester.presence() == Presence::Waiting;
        let can_ask = || host.is_none() || self.settings.host.can_ask_about_hosts();
        let may_wait = proposal.state == Pending && !self.settings.wait.is_zero() && is_waiting() && can_ask();
        let places = if host.is_some() { &self.held_for_hosts } else { &self.held };
        let Some(_place) = places.try_acquire().ok().filter(|_| may_wait) else { return Ok(proposal) };
        let held = Arc::new(());
        self.settings.host.announce(&proposal, Hold { held: Arc::downgrade(&held), host });
        let mut has_news = self.store.with(|store| Ok(store.watch(&proposal)))?;
        let mut deadline = Instant::now() + self.settings.wait;
        while proposal.state == Pending && Instant::now() < deadline && !has_host_answer() {
            std::thread::sleep(POLL_INTERVAL);
            deadline += self.pause.wait();
            // Its retry will want the approval.
            if !is_waiting() {
                break;
            }
            if has_news() {
                proposal = self.store.get(id)?;
            }
        }
        Ok(proposal)
    }

    fn refusal(&self, request: &Request, mut decision: Decision, proposal: Proposal) -> Refusal {
        let ProposalMetadata { form, state_digest, .. } = &proposal.metadata;
        let mut advice = next_step(&proposal);
        // A grant is the other way on.
        let is_for_host = decision.rule == RuleId::UnlistedHost && proposal.state == Pending;
        if is_for_host {
            self.store.recorder.notice_refusal(request, &decision);
        }
        let safe_way = decision.remedy.replace(advice.clone());
        // The user hears of those that are still open in any case, and of every edit.
        if proposal.state.has_ended() && *form != Form::Edit {
            self.store.recorder.notice(Notice::refused(request, decision.clone(), None));
        }
        if let Some(safe_way) = safe_way.filter(|_| is_for_host || (*form == Form::Command && state_digest.is_some())) {
            advice = format!("{advice}\n{safe_way}");
        }
        Refusal::Denied { decision: Decision { remedy: Some(advice), ..decision }.into(), proposal: Some(proposal.id) }
    }
}

fn review_failed(error: &ReviewError, action: &Action) -> Decision {
    let text = error.to_string();
    let (cause, next) = text.split_once('\n').unwrap_or((&text, "Tell the user."));
    Decision::denial(RuleId::ReviewFailed, format!("This needs review, but {cause}."), next, action)
}

/// For the agent.
fn next_step(proposal: &Proposal) -> String {
    use ProposalState::{Done, Executing, Expired, Rejected};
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
             then {again} again. http://{INTERNAL_HOST}/proposals/{id} gives its state.",
            metadata.authority
        ),
        Rejected => format!("{id} was rejected{comment}. Do not repeat it, and do not try to work around it."),
        Unknown => format!(
            "The outcome of {id} is unknown{comment}. It may have taken effect, so it cannot be repeated until \
             the user runs `stockade review resolve {id}`."
        ),
        Executing | Done | Failed => {
            format!("This call was sent already: {id} is {state}{comment}. An approval serves once.")
        }
        Expired | Stale => {
            format!("{id} is {state}{comment}, and will never run. Repeat the {noun} to make a new proposal.")
        }
    }
}
