//! The one road to any effect: decide, ask a reviewer if a rule says so, record, and only then make a [`Permit`].
//!
//! Commands, changes to files, calls to tools and network calls all take it. It runs in the supervisor, and may block.

use std::sync::Arc;

use ipc::Refusal;
use ledger::{Proposal, ProposalState};
use policy::terraform::{Coverage, Plan};
use policy::{Action, Decision, LocalCall, Verdict};
use profiles::Hosts;

use crate::decide::{Decider, is_routine};
use crate::recorder::Recorder;
use crate::request::Request;
use crate::review::{Approval, ApprovedPlan, Redeemed, Requester, ReviewError, ReviewRequest, ReviewService};

pub struct Authorizer {
    pub(crate) decider: Arc<Decider>,
    pub(crate) recorder: Arc<Recorder>,
    pub(crate) review: ReviewService,
}

/// What to do if a rule asks for review.
pub enum Escalation<'a> {
    /// Return [`Refusal::NeedsReview`], since a proposal is costly to prepare.
    Return,
    /// Nobody can be asked about this.
    Deny,
    /// Store a proposal, and wait for a decision for as long as the requester does.
    Propose(Box<ReviewRequest>, &'a dyn Requester),
    /// It is the next step of a call that was approved, such as the real program behind a wrapper.
    Resume(&'a Receipt),
}

/// Leave for one request, which is on the record. Only this module makes one.
pub struct Permit {
    request: Request,
    /// As they were before it was decided.
    hosts: Arc<Hosts>,
    /// Of its record.
    seq: u64,
    approval: Option<Approval>,
}

/// Shows that this session has spent an approval.
#[derive(Clone)]
pub struct Receipt {
    proposal: String,
}

impl Authorizer {
    pub fn authorize(&self, request: Request, escalation: Escalation<'_>) -> Result<Permit, Refusal> {
        let hosts = self.decider.hosts();
        let mut decision = self.decider.decide(&request);
        self.review.refuse_if_unaskable(&request, &mut decision);
        if let Some(proposal) =
            (decision.verdict != Verdict::Allow).then(|| self.review.covering_plan(&request, &decision)).flatten()
        {
            return self.permit(request, hosts, approved_by(&proposal, decision), Some(&proposal), None);
        }
        match (decision.verdict, escalation) {
            (Verdict::Allow, _) => self.permit(request, hosts, decision, None, None),
            (Verdict::Deny, _) | (Verdict::Review, Escalation::Deny) => {
                Err(self.recorder.deny(&request, Decision { verdict: Verdict::Deny, ..decision }))
            }
            (Verdict::Review, Escalation::Return) => Err(Refusal::NeedsReview(decision.into())),
            (Verdict::Review, Escalation::Propose(draft, requester)) => {
                self.spend(self.review.seek_approval(&request, decision, *draft, requester)?, hosts)
            }
            (Verdict::Review, Escalation::Resume(Receipt { proposal })) => {
                self.permit(request, hosts, approved_by(proposal, decision), Some(proposal), None)
            }
        }
    }

    /// For a proposal that was approved after its requester had gone. It gets the same checks as one that was held.
    pub fn redeem(&self, id: &str, requester: &dyn Requester) -> Result<Permit, ReviewError> {
        let hosts = self.decider.hosts();
        Ok(self.spend(self.review.redeem(id, requester)?, hosts)?)
    }

    fn spend(&self, Redeemed { request, decision, approval }: Redeemed, hosts: Arc<Hosts>) -> Result<Permit, Refusal> {
        let id = approval.proposal().id.clone();
        self.permit(request, hosts, decision, Some(&id), Some(approval))
    }

    fn permit(
        &self,
        request: Request,
        hosts: Arc<Hosts>,
        decision: Decision,
        proposal: Option<&str>,
        approval: Option<Approval>,
    ) -> Result<Permit, Refusal> {
        // A command that only reads would bury the rest.
        let is_unlogged = matches!(request, Request::Command { .. })
            && decision.action.tier == 0
            && proposal.is_none()
            && decision.audit.is_empty();
        let recorded = if is_unlogged { Ok(0) } else { self.recorder.record(&request, decision, proposal) };
        match recorded {
            Ok(seq) => Ok(Permit { request, hosts, seq, approval }),
            Err(refusal) => {
                if let Some(approval) = approval {
                    approval.settle(ProposalState::Failed, "it was not sent, because that could not be recorded");
                }
                Err(refusal)
            }
        }
    }

    /// From now on, and for as long as the approved apply runs, the calls that its plan accounts for are let through.
    pub fn cover_plan(
        &self,
        receipt: &Receipt,
        action: Action,
        plan: Plan,
        is_running: impl Fn() -> bool + Send + 'static,
    ) {
        let (proposal, coverage) = (receipt.proposal.clone(), Coverage::of(plan));
        net::lock(&self.review.plans).push(ApprovedPlan {
            proposal,
            action,
            coverage,
            is_running: Box::new(is_running),
        });
    }

    pub fn hosts(&self) -> Arc<Hosts> {
        self.decider.hosts()
    }

    pub fn rules(&self) -> Result<Arc<policy::Rules>, Arc<profiles::Error>> {
        self.decider.rules.rules()
    }

    /// Whether a rule has a say in this change to a file. Most changes are never put to the rules.
    pub fn judges_change(&self, verb: profiles::Verb, path: &str) -> bool {
        self.decider.rules.judges_change(verb, path)
    }

    /// What the rules alone say, as if none were in audit mode. It records nothing, and never blocks.
    pub fn verdict(&self, call: &LocalCall) -> Verdict {
        self.decider.rules.decide_local(call).unaudited().0
    }

    /// Whether `authorize` would permit this command with no wait.
    pub fn is_routine(&self, command: &LocalCall) -> bool {
        is_routine(&self.decider.rules.decide_local(command))
    }

    /// For a request that is faulty, or that never came whole. It is denied whatever the rules say.
    pub(crate) fn refuse(&self, request: &Request) -> Refusal {
        self.recorder.deny(request, self.denial(request))
    }

    /// For what the walls refuse by themselves.
    pub fn record_denial(&self, request: &Request) {
        // If this fails, the user hears of it.
        let _ = self.recorder.record(request, self.denial(request), None);
    }

    fn denial(&self, request: &Request) -> Decision {
        let decision = self.decider.by_rules(request);
        // Audit mode lifts no such refusal, so its record names the rule behind it.
        match decision.audit.first().filter(|_| decision.verdict == Verdict::Allow).cloned() {
            Some(policy::Audited { rule, why, .. }) => {
                Decision { verdict: Verdict::Deny, rule, why, audit: Vec::new(), ..decision }
            }
            None => Decision { verdict: Verdict::Deny, ..decision },
        }
    }

    pub fn proposal(&self, id: &str) -> Result<Proposal, ReviewError> {
        self.review.store.get(id)
    }

    /// For the user, if the command fails.
    pub fn report(&self, problem: &str) {
        self.recorder.failed(&problem);
    }
}

fn approved_by(proposal: &str, Decision { action, operation, others, audit, .. }: Decision) -> Decision {
    Decision { operation, others, audit, ..Decision::approved(proposal, action) }
}

impl Permit {
    pub fn request(&self) -> &Request {
        &self.request
    }

    pub(crate) fn hosts(&self) -> &Hosts {
        &self.hosts
    }

    pub(crate) fn seq(&self) -> u64 {
        self.seq
    }

    pub fn receipt(&self) -> Option<Receipt> {
        self.approval.as_ref().map(|approval| Receipt { proposal: approval.proposal().id.clone() })
    }

    /// Whoever takes it must settle it.
    pub fn take_approval(&mut self) -> Option<Approval> {
        self.approval.take()
    }

    /// For a request whose effect is out of Stockade's sight from here on.
    pub fn let_through(self) {
        if let Some(approval) = self.approval {
            approval.settle(ProposalState::Done, "it was let through");
        }
    }
}

impl Receipt {
    pub fn proposal(&self) -> &str {
        &self.proposal
    }
}
