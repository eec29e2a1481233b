//! Asks the supervisor to authorize a call. Only that makes a [`Permitted`], which owns the request that may be sent.

use std::sync::Arc;
use std::time::Duration;

use ipc::{
    CallDraft, CallOutcome, GateRequest, IssuedPermit, NetworkCall, OnReview, PermitId, Presence, Refusal, RemoteError,
    RuleCheck,
};
use ledger::{Form, Payload, ProposalState};
use policy::{Call, Finding, Verdict};
use profiles::HostName;

use crate::Gate;
use crate::connection::Connection;
use crate::meter::ByteCounter;
use crate::supervisor::Supervisor;
use crate::usage::UsageReader;

/// In bytes. The supervisor masks this much of a reply before it cuts it, so a secret across the cut is still seen.
const EXCERPT_LENGTH: usize = 8000;

pub struct Permitted<R> {
    request: R,
    ticket: Ticket,
    approval: Option<ApprovalTicket>,
}

/// Stands for a permit in the supervisor's table. Dropping it ends that permit, and records its outcome.
pub struct Ticket {
    supervisor: Arc<Supervisor>,
    pub id: PermitId,
    grants_version: u64,
    pub host: HostName,
    pub port: u16,
    pub origin: String,
    pub credential: Option<String>,
    pub credential_version: Option<u64>,
    /// Its credential is made into a token for this cluster.
    pub eks_cluster: Option<String>,
    pub sent: ByteCounter,
    pub received: ByteCounter,
    pub status: Option<u16>,
    pub has_token_budget: bool,
    pub usage: Option<UsageReader>,
    /// All of the reply has been read.
    pub is_whole: bool,
    /// The start of the reply to an approved call.
    excerpt: Option<Vec<u8>>,
    error: Option<String>,
}

/// Stands for an approval that the supervisor has claimed. If it is dropped unsettled, the outcome is unknown.
pub struct ApprovalTicket {
    supervisor: Arc<Supervisor>,
    permit: PermitId,
    pub proposal: String,
    pub form: Form,
    pub method: Option<String>,
    /// For the server's reply.
    pub timeout: Duration,
    /// What is reported if it is dropped.
    fallback: Option<(ProposalState, &'static str)>,
}

/// With the stored payload, if it took an approval.
type Issued = Permitted<Option<Payload>>;

/// A refusal gives the request back, to be proposed or drained.
pub async fn authorize<R>(gate: &Gate, call: &Call<'_>, request: R) -> Result<Permitted<R>, (Refusal, R)> {
    match ask(gate, None, call, OnReview::Return).await {
        Ok(issued) => Ok(issued.map(|_| request)),
        Err(refusal) => Err((refusal, request)),
    }
}

/// For a call that needs review. What may be sent is the stored payload, and not the client's retry.
pub async fn propose(
    gate: &Gate,
    client: &Connection,
    call: &Call<'_>,
    draft: CallDraft,
) -> Result<Permitted<Payload>, Refusal> {
    let own = draft.payload.clone();
    let issued = ask(gate, Some(client), call, OnReview::Propose(draft.into())).await?;
    // The rules may have changed since they asked.
    Ok(issued.map(|stored| stored.unwrap_or_else(|| own.into())))
}

/// For the answer to a question that a tool asked about the approved call of `proposal`.
pub async fn resume<R>(gate: &Gate, call: &Call<'_>, proposal: &str, request: R) -> Result<Permitted<R>, Refusal> {
    Ok(ask(gate, None, call, OnReview::Resume(proposal.into())).await?.map(|_| request))
}

/// For what a client does on a connection that it holds open. `draft` is awaited only if a rule asks.
pub async fn authorize_or_propose(
    gate: &Gate,
    client: &Connection,
    call: &Call<'_>,
    draft: impl Future<Output = CallDraft>,
) -> Result<Permitted<()>, Refusal> {
    match authorize(gate, call, ()).await {
        Err((Refusal::NeedsReview(_), ())) => {
            Ok(Box::pin(async { propose(gate, client, call, draft.await).await }).await?.map(drop))
        }
        ruled => ruled.map_err(|(refusal, ())| refusal),
    }
}

/// For a call that is faulty, or that never came whole. No reviewer is asked about those.
pub async fn refuse(gate: &Gate, call: &Call<'_>) -> Refusal {
    match gate.supervisor.ask(&GateRequest::Refuse { call: call.into(), misuse: None }).await {
        Ok(refusal) => refusal,
        Err(error) => refuse_unsent(gate, call, error).await,
    }
}

pub async fn refuse_for(gate: &Gate, call: &mut Call<'_>, finding: Finding) -> Refusal {
    call.finding = Some(finding);
    refuse(gate, call).await
}

/// What the rules say. It permits nothing, and if the supervisor cannot tell, that is a denial.
pub async fn check(gate: &Gate, call: &Call<'_>, records_denial: bool) -> RuleCheck {
    match gate.supervisor.ask(&GateRequest::Check { call: call.into(), records_denial }).await {
        Ok(check) => check,
        Err(error) => {
            let refusal = if records_denial { Some(refuse_unsent(gate, call, error).await) } else { None };
            RuleCheck { verdict: Verdict::Deny, rules_version: u64::MAX, refusal }
        }
    }
}

/// The supervisor did not take the call whole. Its bare outline still goes on the record.
async fn refuse_unsent(gate: &Gate, call: &Call<'_>, error: RemoteError) -> Refusal {
    let finding = Some(Finding::Malformed(error.to_string()));
    let http = call.http.clone().map(|http| policy::Http { body: None, ..http });
    let call =
        NetworkCall { host: call.host.clone(), port: call.port, tls: call.tls, http, finding, operations: Vec::new() };
    let refused = gate.supervisor.ask(&GateRequest::Refuse { call, misuse: None }).await;
    refused.unwrap_or_else(|error| Refusal::Unrecorded { cause: error.to_string() })
}

async fn ask(
    gate: &Gate,
    client: Option<&Connection>,
    call: &Call<'_>,
    on_review: OnReview,
) -> Result<Issued, Refusal> {
    gate.check_entry(call)?;
    let accept = acceptor(gate, call);
    let request = GateRequest::Authorize { call: call.into(), on_review };
    let (id, reply) = gate.supervisor.begin(&request, |ruled: Result<IssuedPermit, Refusal>, _| ruled.map(accept));
    let reply = match client {
        None => {
            gate.supervisor.expect_reply();
            reply.await
        }
        Some(client) => {
            let held = HeldRequest::new(&gate.supervisor, id);
            let leaves = async {
                client.closes().await;
                held.hang_up(Presence::HalfClosed);
                std::future::pending().await
            };
            let reply = tokio::select! { reply = reply => reply, never = leaves => never };
            held.answered();
            reply
        }
    };
    let mut issued = match reply {
        Ok(ruled) => ruled?,
        Err(error) => return Err(refuse_unsent(gate, call, error).await),
    };
    // An approved call has just been derived again.
    if issued.approval.is_none() {
        gate.catch_up(issued.ticket.grants_version).await;
        gate.check_entry(call).inspect_err(|_| issued.ticket.interrupted("not sent: its grants had changed".into()))?;
    }
    Ok(issued.delivered())
}

/// For a permit that comes with an order.
pub fn accept(gate: &Gate, call: &Call<'_>, issued: IssuedPermit) -> Issued {
    acceptor(gate, call)(issued).delivered()
}

fn acceptor(gate: &Gate, call: &Call<'_>) -> impl FnOnce(IssuedPermit) -> Issued + use<> {
    let supervisor = Arc::clone(&gate.supervisor);
    let host = call.host.clone();
    let port = call.port;
    let origin = call.origin();
    let credential = call.credential().map(str::to_owned);
    let eks_cluster = call.grant.and_then(|(_, host)| host.eks_cluster.clone());
    let hosts = gate.newest_hosts();
    let sent = gate.uploads.counter(&hosts, call.host, port);
    let has_token_budget = hosts.budgets(call.host, port).any(|(_, budget)| budget.tokens.is_some());
    move |IssuedPermit { id, grants_version, credential_version, approved }| {
        let approval = approved.as_ref().map(|approved| ApprovalTicket {
            supervisor: Arc::clone(&supervisor),
            permit: id,
            proposal: approved.proposal.clone(),
            form: approved.form,
            method: approved.method.clone(),
            timeout: approved.timeout,
            fallback: Some((ProposalState::Failed, "it was not sent: its client had gone")),
        });
        let ticket = Ticket {
            supervisor,
            id,
            grants_version,
            host,
            port,
            origin,
            credential,
            credential_version,
            eks_cluster,
            sent,
            has_token_budget,
            usage: None,
            is_whole: false,
            received: ByteCounter::default(),
            status: None,
            excerpt: approved.is_some().then(Vec::new),
            error: None,
        };
        Permitted { request: approved.map(|approved| approved.payload.into()), ticket, approval }
    }
}

/// A request that the supervisor may be holding. If its caller is dropped, an approval is kept for the retry.
pub struct HeldRequest<'a> {
    supervisor: &'a Supervisor,
    id: Option<u64>,
}

impl<'a> HeldRequest<'a> {
    pub fn new(supervisor: &'a Supervisor, id: u64) -> Self {
        Self { supervisor, id: Some(id) }
    }

    fn hang_up(&self, presence: Presence) {
        if let Some(request) = self.id {
            self.supervisor.tell(&GateRequest::HangUp { request, presence });
        }
    }

    pub fn answered(mut self) {
        self.id = None;
    }
}

impl Drop for HeldRequest<'_> {
    fn drop(&mut self) {
        self.hang_up(Presence::Gone);
    }
}

impl<R> Permitted<R> {
    fn delivered(mut self) -> Self {
        if let Some(approval) = &mut self.approval {
            approval.fallback = Some((ProposalState::Unknown, "the session ended before the reply came"));
        }
        self
    }

    pub fn request(&self) -> &R {
        &self.request
    }

    /// Puts the same request in another form.
    pub fn map<S>(self, convert: impl FnOnce(R) -> S) -> Permitted<S> {
        Permitted { request: convert(self.request), ticket: self.ticket, approval: self.approval }
    }

    pub fn ticket(&mut self) -> &mut Ticket {
        &mut self.ticket
    }

    pub fn approval(&self) -> Option<&ApprovalTicket> {
        self.approval.as_ref()
    }

    pub fn take_approval(&mut self) -> Option<ApprovalTicket> {
        self.approval.take()
    }

    /// Records the outcome of its approval, if it has one.
    pub async fn settle(&mut self, state: ProposalState, note: &str) {
        if let Some(approval) = self.approval.take() {
            approval.settle(state, note).await;
        }
    }

    pub fn into_parts(self) -> (R, Ticket) {
        (self.request, self.ticket)
    }
}

impl Ticket {
    pub fn saw(&mut self, reply: &[u8]) {
        if let Some(usage) = &mut self.usage {
            usage.feed(reply);
        }
        if let Some(kept) = &mut self.excerpt {
            kept.extend(reply.iter().take(EXCERPT_LENGTH - kept.len()));
        }
    }

    /// For the outcome alone.
    pub fn interrupted(&mut self, problem: String) {
        self.error = Some(problem);
    }

    /// For the outcome, and for the user.
    pub fn failed(&mut self, problem: &str) {
        self.supervisor.report(&problem);
        self.error = Some(problem.to_owned());
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let bytes = self.sent.total() + self.received.total();
        let usage = self.usage.as_ref().and_then(|usage| usage.finish(bytes, self.has_token_budget, self.is_whole));
        let outcome = CallOutcome {
            tokens: usage.as_ref().map(|usage| usage.tokens),
            tokens_estimated: usage.is_some_and(|usage| usage.is_estimate),
            status: self.status,
            bytes_sent: self.sent.total(),
            bytes_received: self.received.total(),
            excerpt: self.excerpt.take().map(|kept| String::from_utf8_lossy(&kept).into()),
            error: self.error.take(),
        };
        self.supervisor.tell(&GateRequest::Finish { permit: self.id, outcome });
    }
}

impl ApprovalTicket {
    /// Returns once it is in the store, so that a client's next call finds it there.
    pub async fn settle(mut self, state: ProposalState, note: &str) {
        self.fallback = None;
        // If this fails, the supervisor tells the user.
        let _ = self.supervisor.ask::<()>(&GateRequest::Settle { permit: self.permit, state, note: note.into() }).await;
    }
}

impl Drop for ApprovalTicket {
    fn drop(&mut self) {
        if let Some((state, note)) = self.fallback {
            self.supervisor.tell(&GateRequest::Settle { permit: self.permit, state, note: note.into() });
        }
    }
}
