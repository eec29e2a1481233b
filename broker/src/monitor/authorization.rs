//! The gate's requests about rules and proposals, in the terms of the [`crate::Authorizer`].

use std::time::Instant;

use ipc::{
    ApprovedCall, Base64, CallDraft, GateOrder, INTERNAL_USAGE, IssuedPermit, NetworkCall, OnReview, Presence,
    ProposalStatus, Refusal, RemoteError, RuleCheck,
};
use ledger::ProposalState::{self, Done, Failed, Stale, Unknown};
use ledger::{Form, Payload, Proposal, Statement, StoreError};
use net::lock;
use policy::{Decision, Finding, LocalCall, Operation, OperationFinding, RuleId, Verdict};
use profiles::{Environment, ResourceKind};
use serde_json::Value;

use super::Monitor;
use super::budgets::Reservation;
use crate::authorize::{Escalation, Permit, Receipt};
use crate::request::Request;
use crate::review::{Approval, Requester, ReviewRequest, Staleness};

const MAX_NOTE: usize = 2000;

/// An approved call to a tool, whose server may still ask the client for input.
pub struct SpentTool {
    receipt: Receipt,
    tool: String,
    at: Instant,
}

/// A client of the gate.
struct GateClient<'a> {
    monitor: &'a Monitor,
    request: u64,
    /// Over stdio, its message.
    message: Option<Vec<u8>>,
}

type Authorized<T> = Result<Result<T, Refusal>, RemoteError>;

impl Monitor {
    pub(super) fn authorize(&self, id: u64, mut call: NetworkCall, on_review: OnReview) -> Authorized<IssuedPermit> {
        if !self.permits.has_room() {
            return Err(RemoteError::Busy);
        }
        let hosts = &self.authorizer.decider.hosts();
        let reservation = self.budgets.reserve(hosts, &call).unwrap_or_else(|budget| {
            call.finding.get_or_insert(Finding::OverBudget(budget));
            None
        });
        let prepare = |request: &Request, draft| ReviewRequest::network(&request.network()?.under(hosts), draft);
        let client = GateClient { monitor: self, request: id, message: None };
        match self.escalate(Request::Network(call), on_review, prepare, &client)? {
            Ok(permit) => self.issue(permit, reservation).map(Ok),
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    /// From here on the gate holds it.
    pub fn issue(&self, mut permit: Permit, reservation: Option<Reservation>) -> Result<IssuedPermit, RemoteError> {
        let slot = permit.request().network().and_then(|call| self.slot(&call.host, call.port));
        let credential_version = slot.and_then(|slot| slot.current_version());
        let approval = permit.take_approval();
        let approved = approval.as_ref().map(|approval| self.approved_call(approval));
        let reach = &self.authorizer.decider.reach;
        let id = self.permits.add(permit, approval, reservation, reach)?;
        Ok(IssuedPermit { id, grants_version: reach.get().version, credential_version, approved })
    }

    /// The gate can ask about nothing local but a message to the session's own MCP server.
    pub(super) fn authorize_tool(
        &self,
        id: u64,
        operation: Operation,
        on_review: OnReview,
    ) -> Authorized<Option<ApprovedCall>> {
        let (server, settings) = self.stdio_server.get().ok_or(RemoteError::NotPermitted)?;
        if operation.action.kind != ResourceKind::Tool {
            return Err(RemoteError::NotPermitted);
        }
        let message = match &on_review {
            OnReview::Propose(draft) => Some(Payload::from(draft.payload.clone()).body),
            _ => None,
        };
        let prepare = |_: &Request, draft: CallDraft| {
            let dedup_key = format!("{server} {}", draft.dedup_key?);
            let effect = format!("the server gets one call to {}", operation.name);
            let local = ReviewRequest::local(Form::Tool, effect, dedup_key.as_bytes(), operation.evidence.clone());
            Some(local.resting_on(state_digest(&operation)).with_body(Payload::from(draft.payload).body))
        };
        let call = LocalCall::of_operation(operation.clone(), settings.environment.unwrap_or(Environment::Local));
        let client = GateClient { monitor: self, request: id, message };
        Ok(self.escalate(Request::Local(call), on_review, prepare, &client)?.map(|mut permit| {
            let approval = permit.take_approval()?;
            let approved = self.approved_call(&approval);
            approval.settle(Done, "it was let through");
            Some(approved)
        }))
    }

    fn escalate(
        &self,
        request: Request,
        on_review: OnReview,
        prepare: impl FnOnce(&Request, CallDraft) -> Option<Box<ReviewRequest>>,
        client: &GateClient<'_>,
    ) -> Authorized<Permit> {
        Ok(match on_review {
            OnReview::Return => self.authorizer.authorize(request, Escalation::Return),
            OnReview::Resume(proposal) => match self.receipt_for(&proposal, &request) {
                Some(receipt) => self.authorizer.authorize(request, Escalation::Resume(&receipt)),
                None => self.authorizer.authorize(request, Escalation::Return),
            },
            OnReview::Propose(mut draft) => {
                let definition = draft.definition.take();
                let is_tool = draft.form == Form::Tool;
                let unfit = || RemoteError::Malformed("its proposal is not of its call".into());
                let draft = prepare(&request, *draft).ok_or_else(unfit)?;
                let ruled = self.authorizer.authorize(request, Escalation::Propose(draft, client));
                if let Some(permit) = ruled.as_ref().ok().filter(|_| is_tool) {
                    self.remember_tool_approval(permit, definition);
                }
                ruled
            }
        })
    }

    fn remember_tool_approval(&self, permit: &Permit, definition: Option<(String, Value)>) {
        let Some(receipt) = permit.receipt() else { return };
        let request = permit.request();
        let is_its_server = |server: &str| match request.network() {
            Some(call) => server
                .parse()
                .is_ok_and(|url| net::destination(&url).is_ok_and(|at| at == (call.host.clone(), call.port))),
            None => self.stdio_server.get().is_some_and(|(own, _)| own == server),
        };
        // The approval covers the operation's `state`, which is the tool's definition.
        let was_reviewed = |(server, definition): &(String, Value)| {
            let is_its_change = |tool: &Operation| {
                tool.finding == Some(OperationFinding::ChangedTool) && tool.state == definition.to_string().as_str()
            };
            is_its_server(server) && request.operations().any(is_its_change)
        };
        if let Some((server, definition)) = definition.filter(was_reviewed)
            && let Err(error) = self.tools.accept_change(&server, definition)
        {
            self.authorizer.recorder.failed(&error);
        }
        let mut spent = lock(&self.spent_tools);
        spent.retain(|_, spent| self.is_recent(spent));
        let proposal = receipt.proposal().to_owned();
        spent.insert(proposal, SpentTool { receipt, tool: digest_of_tool(request), at: Instant::now() });
    }

    /// Only for the very tool that was approved, on the same host, and only while the approval would have lasted.
    fn receipt_for(&self, proposal: &str, request: &Request) -> Option<Receipt> {
        let spent = lock(&self.spent_tools);
        let spent = spent.get(proposal).filter(|spent| self.is_recent(spent))?;
        (spent.tool == digest_of_tool(request)).then(|| spent.receipt.clone())
    }

    fn is_recent(&self, spent: &SpentTool) -> bool {
        spent.at.elapsed() < self.authorizer.review.settings.review.approved_for()
    }

    fn approved_call(&self, approval: &Approval) -> ApprovedCall {
        let Proposal { id, metadata, .. } = approval.proposal();
        let mut payload = approval.payload().clone();
        // The client's own precondition was approved with the rest. Its own idempotency key may differ at its next try.
        let is_free = |name: &str| payload.headers.iter().all(|(known, value)| known != name || value == "*");
        let precondition = metadata.precondition(&payload).filter(|(name, _)| is_free(name));
        let precondition = precondition.map(|(name, value)| (name.to_owned(), value.to_owned()));
        for (name, value) in precondition.into_iter().chain(metadata.idempotency.clone()) {
            payload.headers.retain(|(known, _)| !known.eq_ignore_ascii_case(&name));
            payload.headers.push((name, value));
        }
        ApprovedCall {
            proposal: id.clone(),
            form: metadata.form,
            method: metadata.method.clone(),
            payload: payload.into(),
            timeout: self.authorizer.review.settings.review.timeout(),
        }
    }

    pub(super) fn check(&self, call: NetworkCall, records_denial: bool) -> RuleCheck {
        let request = Request::Network(call);
        let rules_version = self.authorizer.decider.rules.version();
        let decision = self.authorizer.decider.decide(&request);
        let verdict = decision.verdict;
        let is_recorded = records_denial && verdict == Verdict::Deny;
        RuleCheck {
            verdict,
            rules_version,
            refusal: is_recorded.then(|| self.authorizer.recorder.deny(&request, decision)),
        }
    }

    pub(super) fn refuse(&self, call: NetworkCall, misuse: Option<String>) -> Refusal {
        let Some(misuse) = misuse else { return self.authorizer.refuse(&Request::Network(call)) };
        let action = call.under(&self.authorizer.decider.hosts()).action();
        let why = format!("A session cannot decide a proposal{misuse:.300}.");
        let denial = Decision::denial(RuleId::InsideReview, why, INTERNAL_USAGE, &action);
        self.authorizer.recorder.deny(&Request::Network(call), denial)
    }

    /// Those of other workspaces do not exist here.
    pub(super) fn proposal_status(
        &self,
        id: &str,
        statement: Option<Statement>,
    ) -> Result<Option<ProposalStatus>, RemoteError> {
        let store = &self.authorizer.review.store;
        let proposal = match store.with(|store| store.get(id)) {
            Err(StoreError::NotFound { .. }) => return Ok(None),
            found => found.map_err(RemoteError::failed)?,
        };
        if proposal.metadata.workspace != self.authorizer.decider.actor.workspace {
            return Ok(None);
        }
        statement.as_ref().map(ipc::check_statement).transpose().map_err(RemoteError::failed)?;
        let added = statement.map(|statement| store.with(|store| store.add_statement(id, statement)));
        Ok(Some(ProposalStatus {
            state: proposal.state,
            note: proposal.remark().cloned(),
            action: proposal.metadata.action,
            statement_error: added.and_then(Result::err).map(|error| error.to_string()),
        }))
    }
}

pub fn settle(approval: Approval, state: ProposalState, note: &str) -> Result<(), RemoteError> {
    if ![Done, Failed, Unknown, Stale].contains(&state) {
        approval.settle(Unknown, "the gate reported no outcome");
        return Err(RemoteError::NotPermitted);
    }
    approval.settle(state, &format!("{note:.MAX_NOTE$}"));
    Ok(())
}

/// Of where a call goes, and of each tool that it names, with its definition.
fn digest_of_tool(request: &Request) -> String {
    let destination = request.network().map(|call| (&call.host, call.port));
    let tools: Vec<_> = request.operations().map(|tool| (&tool.action.resource, &tool.state)).collect();
    ledger::digest(serde_json::json!([destination, request.method(), tools]).to_string().as_bytes())
}

fn state_digest(operation: &Operation) -> Option<String> {
    let finding = operation.finding_id();
    Some(ledger::digest(format!("{finding} {}", operation.state).as_bytes()))
}

impl Requester for GateClient<'_> {
    fn presence(&self) -> Presence {
        lock(&self.monitor.presence).get(&self.request).copied().unwrap_or(Presence::Gone)
    }

    fn check_state(&self, proposal: &Proposal, _: &Payload) -> Result<(), Staleness> {
        let message = self.message.clone().ok_or(Staleness::LocalState)?;
        let now: Result<Operation, _> =
            self.monitor.channel.ask(&GateOrder::InspectTool { message: Base64(message) }, &[]);
        let is_same = now.is_ok_and(|operation| state_digest(&operation) == proposal.metadata.state_digest);
        is_same.then_some(()).ok_or(Staleness::LocalState)
    }
}
