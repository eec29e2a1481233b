//! The permits that the gate holds. It knows each only by a number, and every use is checked against this table.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;

use ipc::{CallOutcome, NetworkCall, PermitId, RemoteError};
use ledger::Outcome;
use net::{Current, lock};
use policy::{Http, Operation};
use profiles::{HostName, Hosts, ResourceKind};

use super::budgets::Reservation;
use crate::authorize::Permit;
use crate::reach::Reach;
use crate::review::Approval;

const MAX_OPEN_PERMITS: usize = 1 << 17;
/// In characters.
const MAX_EXCERPT: usize = 500;
const MAX_ERROR: usize = 4000;
const MAX_PATH_KEPT: usize = 300;

#[derive(Default)]
pub struct PermitTable(Mutex<OpenPermits>);

#[derive(Default)]
struct OpenPermits {
    last_id: u64,
    open: HashMap<PermitId, OpenPermit>,
    /// Each may be settled before its permit ends, or after.
    approvals: HashMap<PermitId, Approval>,
    is_closed: bool,
}

/// No more of its request is kept than later checks need, so a gate cannot fill this process's memory.
struct OpenPermit {
    /// Of its record.
    seq: u64,
    /// Where it goes, and with a short path its method and that.
    outline: NetworkCall,
    reservation: Option<Reservation>,
    /// The digest of its only operation, until an SSH login has used that.
    operation: Option<String>,
    issued: Instant,
    keeps_excerpt: bool,
    /// Its host has been revoked. All that is left to do with it is to report its outcome.
    is_withdrawn: bool,
}

impl PermitTable {
    pub fn has_room(&self) -> bool {
        lock(&self.0).open.len() < MAX_OPEN_PERMITS
    }

    pub fn add(
        &self,
        permit: Permit,
        approval: Option<Approval>,
        reservation: Option<Reservation>,
        reach: &Current<Reach>,
    ) -> Result<PermitId, RemoteError> {
        let call = permit.request().network().ok_or(RemoteError::NotPermitted)?;
        let operation = if let [only] = &call.operations[..] { Some(digest_of(only)) } else { None };
        let is_withdrawn =
            |then: &Hosts, now: &Hosts| !std::ptr::eq(then, now) && then.is_withdrawn_in(now, &call.host, call.port);
        let mut entries = lock(&self.0);
        if entries.is_closed {
            return Err(RemoteError::Closed);
        }
        entries.last_id += 1;
        let id = PermitId(entries.last_id);
        let keeps_excerpt =
            approval.as_ref().is_some_and(|approval| approval.proposal().metadata.action.kind != ResourceKind::Secret);
        let open = OpenPermit {
            seq: permit.seq(),
            outline: outline_of(call),
            reservation,
            operation,
            issued: Instant::now(),
            keeps_excerpt,
            // Under the lock, so that a change of the grants either shows here or finds this permit.
            is_withdrawn: is_withdrawn(permit.hosts(), &reach.get().hosts),
        };
        entries.open.insert(id, open);
        entries.approvals.extend(approval.map(|approval| (id, approval)));
        Ok(id)
    }

    pub fn destination(&self, id: PermitId) -> Result<(HostName, u16), RemoteError> {
        let entries = lock(&self.0);
        let open = entries.open.get(&id).filter(|open| !open.is_withdrawn).ok_or(RemoteError::NotPermitted)?;
        Ok((open.outline.host.clone(), open.outline.port))
    }

    pub fn outlines(&self) -> Vec<NetworkCall> {
        lock(&self.0).open.values().filter(|open| !open.is_withdrawn).map(|open| open.outline.clone()).collect()
    }

    pub fn withdraw(&self, is_withdrawn: impl Fn(&HostName, u16) -> bool) {
        for open in lock(&self.0).open.values_mut() {
            open.is_withdrawn |= is_withdrawn(&open.outline.host, open.outline.port);
        }
    }

    /// It succeeds once, and only if this is the very operation that was decided.
    pub fn use_operation(&self, id: PermitId, operation: &Operation) -> Result<(), RemoteError> {
        let needed = digest_of(operation);
        let mut entries = lock(&self.0);
        let used = entries.open.get_mut(&id).and_then(|open| open.operation.take_if(|decided| *decided == needed));
        used.map(drop).ok_or(RemoteError::NotPermitted)
    }

    /// A connection is pooled, so it belongs to a host and not to one permit.
    pub fn check_host(&self, host: &HostName, port: u16) -> Result<(), RemoteError> {
        let is_covered = lock(&self.0)
            .open
            .values()
            .any(|open| open.outline.host == *host && open.outline.port == port && !open.is_withdrawn);
        is_covered.then_some(()).ok_or(RemoteError::NotPermitted)
    }

    pub fn take_approval(&self, id: PermitId) -> Result<Approval, RemoteError> {
        lock(&self.0).approvals.remove(&id).ok_or(RemoteError::NotPermitted)
    }

    /// Ends a permit, and returns its record.
    pub fn finish(&self, id: PermitId, outcome: CallOutcome) -> Result<Outcome, RemoteError> {
        Ok(lock(&self.0).open.remove(&id).ok_or(RemoteError::NotPermitted)?.record(outcome))
    }

    /// For when the gate has gone. Returns a record for each permit that it left open, and the unsettled approvals.
    pub fn close(&self, error: &str) -> (Vec<Outcome>, Vec<Approval>) {
        let OpenPermits { open, approvals, .. } =
            std::mem::replace(&mut *lock(&self.0), OpenPermits { is_closed: true, ..OpenPermits::default() });
        let record =
            |open: OpenPermit| open.record(CallOutcome { error: Some(error.into()), ..CallOutcome::default() });
        let mut outcomes: Vec<_> = open.into_values().map(record).collect();
        outcomes.sort_by_key(|outcome| outcome.decision);
        (outcomes, approvals.into_values().collect())
    }
}

fn outline_of(call: &NetworkCall) -> NetworkCall {
    let http = call.http.as_ref().filter(|http| http.path.raw().len() + http.method.len() <= MAX_PATH_KEPT);
    let bare =
        |http: &Http| Http { upgrades: http.upgrades, ..Http::bare(http.method.clone(), http.path.clone(), None) };
    NetworkCall {
        host: call.host.clone(),
        port: call.port,
        tls: call.tls,
        http: http.map(bare),
        finding: None,
        operations: Vec::new(),
    }
}

/// Of all that the rules see of it.
fn digest_of(operation: &Operation) -> String {
    let seen = serde_json::json!([operation.protocol, operation.name, operation.action, operation.finding_id()]);
    ledger::digest(seen.to_string().as_bytes())
}

impl OpenPermit {
    fn record(self, outcome: CallOutcome) -> Outcome {
        let CallOutcome { status, bytes_sent, bytes_received, tokens, tokens_estimated, excerpt, error } = outcome;
        let excerpt = excerpt.filter(|_| self.keeps_excerpt);
        let record = Outcome {
            tokens,
            tokens_estimated,
            decision: self.seq,
            status,
            bytes_sent,
            bytes_received,
            duration_ms: self.issued.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
            excerpt: excerpt
                .map(|text| ledger::masked_start(&text, MAX_EXCERPT))
                .map(|text| format!("{text:.MAX_EXCERPT$}")),
            error: error.map(|text| format!("{text:.MAX_ERROR$}")),
        };
        if let Some(reservation) = self.reservation {
            reservation.spend(&record);
        }
        record
    }
}
